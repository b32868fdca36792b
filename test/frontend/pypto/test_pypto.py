"""Graphs that PyPTO wrote give NumPy's values, and what we do not understand is refused."""

import gzip
import json
import random
from pathlib import Path

import numpy as np
import pytest

from support import parse, show
from tilec.frontend.driver.compile_and_run import Mode, compile_and_run
from tilec.frontend.io.source import Source
from tilec.frontend.program.inputs import bind_inputs
from tilec.frontend.program.runnable import Runnable
from tilec.frontend.pypto.expressions import evaluate, parse_expression
from tilec.frontend.pypto.reader import read_dump
from tilec.lowering import npu
from tilec.lowering.tile_compile import TileCompile
from tilec.tile_dialect.diagnostics import CompileError
from tilec.tile_dialect.host.limits import limits
from tilec.tile_dialect.program import own_subgraph
from tilec.tile_dialect.types.indices import IndexMath
from tilec.tools.opt import tile_opt
from tilec.tools.run import tile_run

DATA = Path(__file__).with_name("data")


def softmax(x):
    exp = np.exp(x - x.max(-1, keepdims=True))
    return exp / exp.sum(-1, keepdims=True)


FORMULAS = {
    "add_tail": np.add,
    "attention": lambda q, k, v: softmax(q @ k.T / np.sqrt(32)).astype(np.float16) @ v,
    "concat": lambda a, b: np.exp(np.hstack([2 * a, b])),
    "cumsum": lambda a, b: (a + b).cumsum(1),
    "gather": lambda a, i: np.take_along_axis(a, i.astype(int), 1),
    "linear_relu": lambda x, w, bias: np.maximum(x @ w + bias, 0),
    "looped_matmul": np.matmul,
    "matmul": np.matmul,
    "matmul_tail": np.matmul,
    "matmul_transposed": lambda a, b: a.T @ b.T,
    "nested_loops": np.subtract,
    "ragged_loop": np.add,
    "reshape": lambda a, b: 2 * a.reshape(32, 32) + b,
    "rmsnorm_bf16": lambda x, gamma: x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-6) * gamma,
    "row_dots": lambda a, b: (a * b).sum(-1),
    "slice": lambda a, b: np.exp(a)[8:, 16:48] + b,
    "softmax": softmax,
    "softmax_tail": lambda a, b: softmax(a + b),
    "two_loops": lambda a, b: np.exp(a) * b,
    "where": lambda a, b: np.where(a > b, a, 2 * b),
    "where_scalar": lambda a, b: np.where(a < 0, 0, b),
    "whole_ub": np.add,
}
# PyPTO forgets the name of a tensor whose logarithm is taken.
WITH_LOGARITHMS = {
    "half_written": lambda a, c: (c := np.vstack([2 * a[:16], c[16:]]), np.log(c)),
    "log_first": lambda in0, in1: [np.log(in0) - in1],
    "logs": lambda z, b, a: [np.log(z) - b / np.log(a)],
    "temporaries": lambda a, b: [np.log(a) - b, np.log(a) + np.log(b)],
}
PYPTO_LEAVES = {
    "add_tail": 4,
    "attention": 3,
    "linear_relu": 2,
    "loop_add": 1,
    "matmul": 1,
    "matmul_tail": 2,
    "rmsnorm_bf16": 2,
    "softmax": 1,
}
DUMPS = [path.name.removesuffix(".json.gz") for path in sorted(DATA.glob("*.gz"))]


def load(name):
    return json.loads(gzip.decompress((DATA / f"{name}.json.gz").read_bytes()))


def imported(dump):
    return Runnable.of(read_dump(Source("dump.json", json.dumps(dump))))


def checked_run(program, *given):
    inputs = bind_inputs(program.function, given)
    return inputs, compile_and_run(program, inputs, TileCompile(), Mode.CHECK)


def ops_of(dump, graphtype):
    return [op for f in dump["functions"] if f["graphtype"] == graphtype for op in f["operations"]]


def first(dump, opcode):
    ops = ops_of(dump, 3) + ops_of(dump, 1)
    return next(op for op in ops if op["opcode"] == opcode)


@pytest.mark.parametrize("name", [name for name in DUMPS if name.split(".")[0] in FORMULAS])
def test_values_hazards_and_leaves(name):
    kernel = name.split(".")[0]
    # Going through text shows that the import prints and parses.
    inputs, run = checked_run(Runnable.of(parse(show(imported(load(name)).module))))
    assert [hazard.diagnostic.render() for hazard in run.hazards] == []
    assert run.comparison.mismatches == ()
    expected = FORMULAS[kernel](*(x.astype(np.float64) for x in inputs))
    # Half a unit in the last place of bf16; for attention, a flipped last bit of an f16 weight.
    rtol, atol = {"rmsnorm_bf16": (2**-8, 0), "attention": (0, 2**-11)}.get(kernel, (1e-5, 1e-5))
    np.testing.assert_allclose(run.outputs[0].astype(np.float64), expected, rtol, atol, strict=True)
    if kernel in PYPTO_LEAVES:
        assert run.report.leaves <= PYPTO_LEAVES[kernel]


@pytest.mark.parametrize("name", [name for name in DUMPS if name.split(".")[0] in WITH_LOGARITHMS])
def test_parameters_are_found_whatever_their_names(name):
    formula, program = WITH_LOGARITHMS[name.split(".")[0]], imported(load(name))
    assert len(program.function.args) == formula.__code__.co_argcount
    shape = len(program.function.args), 32, 32
    inputs = np.random.default_rng(0).uniform(2, 9, shape).astype(np.float32)
    _, run = checked_run(program, *inputs)
    assert run.is_clean
    results = run.outputs[: len(program.function.function_type.outputs)]
    np.testing.assert_allclose(results, formula(*inputs.astype(np.float64)), 1e-5, 1e-5)


@pytest.mark.parametrize("index", [0, 1, 2])
def test_a_loop_body_takes_its_index_last(index):
    a, b = np.random.default_rng(0).standard_normal((2, 32, 32), np.float32)
    run = compile_and_run(imported(load("loop_add.graph")), [a, b, index], TileCompile())
    expected, rows = np.full_like(a, np.nan), slice(16 * index, 16 * index + 16)
    expected[rows] = (a + b)[rows]
    np.testing.assert_array_equal(run.outputs[0], expected)
    assert run.is_clean
    assert run.report.leaves == PYPTO_LEAVES["loop_add"]


def test_a_graph_keeps_its_ids():
    dump = load("attention.graph")
    ids = [own_subgraph(op) for op in imported(dump).module.walk() if op.dialect_name() == "tile"]
    assert ids == [op["subgraphid"] for op in ops_of(dump, 1)]


def test_ops_and_inputs_may_be_listed_in_any_order():
    dump = load("linear_relu.graph")
    for key in ("operations", "incasts"):
        random.Random(0).shuffle(dump["functions"][0][key])
    shuffled, ordered = imported(dump), imported(load("linear_relu.graph"))
    inputs = bind_inputs(ordered.function, [])
    assert [value.name_hint for value in shuffled.function.args] == ["in0", "in1", "in2"]
    np.testing.assert_array_equal(shuffled.interpret(inputs), ordered.interpret(inputs))


def test_a_program_keeps_its_order_addresses_and_flags():
    program = imported(load("linear_relu.program"))
    assert TileCompile().passes(program.module) == []
    lines = show(program.module.body.block.last_op).splitlines()
    words = [line.split(" ins(")[0].split(" : ")[0].split(" = npu.")[-1].strip() for line in lines]
    assert words[1:-2] == [
        "buffer {address = 0",
        "npu.copy copy_in",
        "npu.set_flag <MTE2, V, 0>",
        "npu.wait_flag <MTE2, V, 0>",
        "buffer {address = 128",
        "npu.vector expand",
        "buffer {address = 4224",
        "npu.copy copy_in",
        "npu.set_flag <MTE2, V, 1>",
        "npu.wait_flag <MTE2, V, 1>",
        "npu.barrier <V>",
        "buffer {address = 4224",
        "npu.vector add",
        "npu.barrier <V>",
        "buffer {address = 4224",
        "npu.vector relu",
        "npu.set_flag <V, MTE3, 0>",
        "npu.wait_flag <V, MTE3, 0>",
        "npu.copy copy_out",
    ]


def sync_groups(module):
    """Each barrier, and each flag of a leaf with all its sets and waits."""
    groups = {}
    for op in module.walk():
        if isinstance(op, npu.SyncOp):
            key = (op.parent, op.flag) if isinstance(op, npu.FlagOp) else op
            groups.setdefault(key, []).append(op)
    return list(groups.values())


@pytest.mark.parametrize(("name", "count"), [("softmax", 12), ("linear_relu", 13)])
def test_deleting_any_flag_or_barrier_is_caught(name, count):
    original = imported(load(f"{name}.program"))
    shapes = bind_inputs(original.function, [], values=False)
    assert len(sync_groups(original.module)) == count
    for number in range(count):
        module = original.module.clone()
        for op in sync_groups(module)[number]:
            op.parent.erase_op(op)
        assert Runnable.of(module).time(shapes).hazards, number


def test_both_commands_read_dumps_and_point_into_them(tmp_path, capsys):
    dump, path = load("softmax.program"), tmp_path / "program.json"
    path.write_text(json.dumps(dump))
    assert tile_opt.main([str(path), "-f", "pypto"]) == 0
    assert tile_run.main([str(path), "-f", "pypto", "--check"]) == 0
    first(dump, "SYNC_DST")["opcode"] = "PHASE2"
    path.write_text(json.dumps(dump, indent=1))
    assert tile_run.main([str(path), "-f", "pypto"]) == 3
    assert '"opcode": "PAIRMAX"' in capsys.readouterr().err


@pytest.mark.parametrize("kind", ["graph", "program"])
@pytest.mark.parametrize(
    ("opcode", "change", "message"),
    [
        ("RELU", {"opcode": "GELU"}, "GELU: this opcode is not supported"),
        ("RELU", {"op_attr": {"op_attr_slope": 2}}, "RELU: the attribute 'op_attr_slope' is not"),
        ("A_MUL_B", {"op_attr": {"op_attr_has_bias": True}}, "'op_attr_has_bias' is supported"),
        ("COPY_OUT", {"op_attr": {"op_attr_scale_value": {"value": 3}}}, "'op_attr_scale_value'"),
        ("L1_TO_L0A", {"op_attr": {"op_attr_l1_to_l0_transpose": True}}, "contradicts"),
        ("COPY_IN", {"attr": [0, 0, 2]}, "COPY_IN: a list of attributes ends too early"),
        ("ADD", {"ioperands": [99999]}, "ADD: tensor 99999 is not known"),
    ],
)
def test_refusals_name_their_cause(kind, opcode, change, message):
    dump = load(f"linear_relu.{kind}")
    first(dump, opcode).update(change)
    with pytest.raises(CompileError, match=rf"dump.json:1:\d+: error: .*{message}"):
        imported(dump)


def test_conditions_are_refused():
    with pytest.raises(CompileError, match=r"a loop with conditions \('paths'\)"):
        imported(load("condition.program"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "1:1: error: this is not JSON"),
        ('{"version":\n "2.0",', "2:8: error: this is not JSON"),
        ("[]", "a PyPTO dump is a JSON object"),
        ('{"version": "3.0"}', "version 3.0 is not supported"),
        ('{"version": "2.0", "functions": [3]}', "each of 'functions' must be an object"),
        ('{"version": "2.0", "functions": [{"graphtype": 0}]}', "before SubgraphToFunction"),
    ],
)
def test_what_is_no_dump(text, message):
    with pytest.raises(CompileError, match=message):
        read_dump(Source("dump.json", text))


def places(node):
    for key in list(node) if isinstance(node, dict) else range(len(node)):
        yield node, key
        if isinstance(node[key], dict | list):
            yield from places(node[key])


@pytest.mark.parametrize("name", ["loop_add.graph", "ragged_loop.program"])
def test_a_damaged_dump_raises_nothing_but_compile_errors(name):
    dump, chance, refused = load(name), random.Random(0), 0
    for node, key in chance.sample(list(places(dump)), 150):
        kept, node[key] = node[key], chance.choice([None, -1, 0, 3, 2**70, 0.5, "x", [], [0], {}])
        try:
            imported(dump)
        except CompileError:
            refused += 1
        node[key] = kept
    assert refused > 20


@pytest.mark.parametrize(
    ("items", "value"),
    [
        ([0, 2**64 - 3], -3),
        ([2, 3, 2, 5, 1, "i", 0, 16, 0, 8], 88),
        ([2, 7, 0, 17, 1, "i"], 2),
        ([2, 1, 2, 6, 0, 17, 1, "i"], -3),
        ([2, 17, 3, 0, 9, 1, "i", 0, 7], 5),
        ([2, 16, 4, 1, "RUNTIME_GetViewValidShapeDim", 0, 8, 1, "i", 0, 4], 3),
    ],
)
def test_expressions_where_i_is_5(items, value):
    assert evaluate(parse_expression(items), IndexMath(), {"i": 5}.__getitem__) == value


def test_a_transpose_of_other_axes_is_refused():
    dump = load("cumsum.graph")
    first(dump, "TRANSPOSE_VNCHWCONV")["op_attr"]["op_attr_shape"] = [0, 0]
    with pytest.raises(CompileError, match="only a swap of the last two axes"):
        imported(dump)


def test_the_limit_on_ops_holds_for_a_dump():
    with limits(ops=5), pytest.raises(CompileError, match=r"this dump has \d+ ops"):
        imported(load("add_tail.graph"))
