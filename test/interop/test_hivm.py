"""`bishengir-opt` accepts what `-t hivm` writes."""

from itertools import islice

import pytest

from support import EXAMPLES, parse
from support.examples import resized
from support.exporting import exported, for_chip
from support.npu_programs import buffer, one_task, with_types
from support.vendor import BISHENGIR_OPT, run_opt
from tilec.lowering.context import new_context
from tilec.lowering.export.hivm.rules import RULES
from tilec.lowering.export.hivm.source import source_text
from tilec.lowering.tile_compile import TileCompile
from tilec.tile_dialect.diagnostics import CompileError
from tilec.tile_dialect.ops.opcode import OPCODES
from tilec.tile_dialect.ops.vector import VectorOp

WORKLOADS = {
    "add": "vadd",
    "attention": "mmadL1",
    "linear_relu": "mmadL1",
    "matmul": "mmadL1",
    "rmsnorm": "vreduce",
    "rmsnorm_bf16": "vcast",
    "softmax": "vreduce",
    "swiglu": "vexp",
}
RAGGED = {128: 72, 256: 131, 512: 203, 1024: 777, 2048: 1001}
OPTIONS = {
    "scalar": "scalar = 1",
    "predicate": 'predicate = "lt"',
    "true_value": "true_value = 1, false_value = 0",
}


def one_leaf(body):
    stages = 'npu.stages = ["converted", "synchronised"], tile.arch = 3510'
    return f"builtin.module attributes {{{stages}}} {{{with_types(one_task({}, *body))}}}"


def accepted(text):
    done = run_opt(BISHENGIR_OPT, text)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


@pytest.mark.parametrize(
    ("name", "ragged", "arch"),
    [
        *((name, False, 2201) for name in WORKLOADS),
        *((name, True, (2201, 3510)[n % 2]) for n, name in enumerate(WORKLOADS)),
        ("attention", True, 2201),
        ("linear_relu", True, 3510),
    ],
)
def test_workload(name, ragged, arch):
    module = for_chip(resized(name, RAGGED if ragged else {}), arch)
    if arch == 3510:
        TileCompile().apply(new_context(), module)  # with mixed leaves, which the target avoids
    printed = accepted(exported(module, "hivm"))
    for op in (WORKLOADS[name], "pointer_cast", "set_flag", "wait_flag"):
        assert f"hivm.hir.{op}" in printed


def forms(opcode, dtype):
    """Candidates for one instruction on padded tiles, of which our verifier picks one."""
    like, one = f"8x40x{dtype}", f"8x1x{dtype}"
    mask, positions = "8x40xi1", "8x40xi32"
    options = {option.name for option in opcode.options}
    attributes = ", ".join(text for name, text in OPTIONS.items() if name in options)
    for ins, outs in [
        ([like, like if opcode.opcode in ("bitwisexor", "pow") else one], [like]),
        ([like, like], [like]),
        ([like, like], [mask]),
        ([like, positions], [like]),
        *(([mask, *[like] * count], [like]) for count in range(3)),
        ([like], [like]),
        ([like], [mask]),
        ([like], [one]),
        ([like], [one, "8x1xi32"]),
        ([like], [f"1x40x{dtype}"]),
        ([like], [f"1x40x{dtype}", "1x40xi32"]),
        ([like], [f"40x8x{dtype}"]),
        ([], [f"40x{dtype}"]),
    ]:
        if len(ins) not in opcode.input_counts:
            continue
        shapes = {f"%{opcode.opcode}_{dtype}_{n}": shape for n, shape in enumerate([*ins, *outs])}
        names = list(shapes)
        operands = f"ins({', '.join(names[: len(ins)])}) outs({', '.join(names[len(ins) :])})"
        buffers = [buffer(name, shape, 4096 * n) for n, (name, shape) in enumerate(shapes.items())]
        for axis in ("axis = -1", "axis = 0") if "axis" in options else ("",):
            stated = ", ".join(filter(None, [attributes, axis]))
            yield [*buffers, f"npu.vector {opcode.opcode} {operands} {{{stated}}}"]


def is_valid(body):
    try:
        parse(one_leaf(body))
    except CompileError:
        return False
    return True


@pytest.mark.exhaustive
def test_every_vector_opcode_of_the_table_in_every_type():
    lines = []
    for name, rule in RULES.items():
        if issubclass(opcode := OPCODES[name], VectorOp) and name not in ("brcb", "concat"):
            types = sorted(rule.types & (opcode.types | opcode.types_3510), key=str)
            number = next(n for n, body in enumerate(forms(opcode, types[0])) if is_valid(body))
            for dtype in types:
                lines += next(islice(forms(opcode, dtype), number, None))
    printed = accepted(source_text(parse(one_leaf(lines))))
    assert printed.count(" outs(") >= sum("npu.vector" in line for line in lines)


def test_the_verifier_is_awake():
    text = exported(for_chip((EXAMPLES / "add.mlir").read_text(), 2201), "hivm")
    assert "'hivm.hir.vadd' op" in run_opt(BISHENGIR_OPT, text.replace("f32", "bf16")).stderr
