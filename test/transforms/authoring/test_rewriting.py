"""Writing, checking and chaining passes through the public API."""

import subprocess
import sys

import numpy as np
import pytest
from xdsl.dialects import scf
from xdsl.traits import IsTerminator

import tilec.transforms
from support import EXAMPLES, reference
from tilec.lowering.context import new_context
from tilec.lowering.tile_compile import TileCompile
from tilec.tile_dialect.diagnostics import Position
from tilec.transforms import (
    Calc,
    CompileError,
    Fact,
    Family,
    Pipeline,
    WrongPassError,
    check_pass,
    matches,
    parse,
    rewrite,
    sole_producer,
    subgraph_of,
)

TILES = """!gm = memref<8x64xf32>
!ub = tensor<8x64xf32, #tile.space<ub>>
func.func @f(%x: !gm, %y: !gm, %z: !gm) {
  %a = tile.copy_in %x[0, 0] {subgraph = 0} : (!gm) -> !ub
  %go = tile.copy_out %a, %z[0, 0] {subgraph = 0} : (!ub, !gm) -> !tile.token
  %b = tile.copy_in %x[0, 0] {subgraph = 1} : (!gm) -> !ub
  %n = tile.neg %b {subgraph = 1, label = "flip"} : (!ub) -> !ub
  %done = tile.copy_out %n, %y[0, 0] after [%go] {subgraph = 1} : (!ub, !gm) -> !tile.token
  %c = tile.copy_in %y[0, 0] after [%done] {subgraph = 2} : (!gm) -> !ub
  tile.copy_out %c, %z[0, 0] {subgraph = 2} : (!ub, !gm) -> ()
  func.return
}
"""


def chain(*names):
    ops = [f"%v{n + 1} = tile.{name} %v{n} : (!x) -> !x" for n, name in enumerate(names)]
    head, tail = "func.func @f(%v0: !x) -> !x {", f"func.return %v{len(names)} : !x }}"
    return "\n".join(["!x = tensor<4x8xf32>", head, *ops, tail])


def found(module, *selectors):
    return [op for op in module.walk() if matches(op, *selectors)]


def names(module):
    return [op.opcode for op in found(module, tilec.transforms.Opcode)]


@rewrite("neg")
def neg_to_muls(op, b):
    return b.muls(b.muls(op.inputs[0], scalar=-2.0), scalar=0.5)


@rewrite("neg")
def cancel_negs(op, b):
    inner = sole_producer(op.inputs[0], "neg")
    return inner and inner.inputs[0]


@rewrite("neg", name="careless")
def drop_neg(op, b):
    return op.inputs[0]


def test_every_export_exists_and_none_loads_early():
    assert all(getattr(tilec.transforms, name) for name in tilec.transforms.__all__)
    code = "import sys, tilec.transforms; assert 'xdsl' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize(
    ("selector", "count"),
    [
        ("neg", 1),
        ("tile.neg", 1),
        ("func.return", 1),
        (scf.ForOp, 0),
        (IsTerminator, 1),
        (Family("copy"), 6),
        (Fact.COPY_OUT, 3),
        (Calc.MOVE_IN, 3),
    ],
)
def test_selectors(selector, count):
    assert len(found(parse(TILES), selector)) == count


def test_a_misspelt_selector_fails_at_once():
    for name in ("expp", "tile.expp"):
        with pytest.raises(LookupError, match="did you mean 'EXP'"):
            rewrite(name)
    with pytest.raises(LookupError, match="did you mean 'unary'"):
        Family("unry")


def test_new_ops_keep_location_id_label_and_name():
    module = check_pass(neg_to_muls, parse(TILES, "t.mlir"))
    new = found(module, "muls")
    assert [Position.of(op) for op in new] == [Position("t.mlir", 7, 8)] * 2
    assert [(subgraph_of(op), op.attributes["label"].data) for op in new] == [(1, "flip")] * 2
    assert new[-1].result.name_hint == "n"
    x = np.arange(512, dtype=np.float32).reshape(8, 64)
    np.testing.assert_array_equal(reference(module, x, x, x)[0], -x)


def test_a_new_store_keeps_its_place_between_tokens():
    @rewrite("copy_out")
    def again(op, b):
        b.copy_out(*op.inputs, offsets=op.parts.offsets)
        return []

    module = check_pass(Pipeline([again]), TILES)
    first, second, _ = found(module, "copy_out")
    for store, waiter in ((first, second), (second, found(module, "copy_in")[-1])):
        (token,) = waiter.parts.after
        assert store.result in token.owner.parts.after
    check_pass(TileCompile, module)


def test_dead_producers_go_and_long_chains_need_no_recursion():
    module = parse(chain(*["neg"] * 1501))
    cancel_negs.apply(new_context(), module)
    assert names(module) == ["neg"]


def test_a_shared_value_or_another_subgraph_is_no_sole_producer():
    (neg,) = found(parse(TILES), "neg")
    assert sole_producer(neg.inputs[0]).name == "tile.copy_in"
    assert sole_producer(neg.inputs[0], "exp") is None
    apart = TILES.replace("subgraph = 1, label", "subgraph = 0, label")
    shared = TILES.replace("copy_out %c", "copy_out %b")
    waiting = TILES.replace("%b = tile.copy_in %x[0, 0]", "%b = tile.copy_in %x[0, 0] after [%go]")
    for text in (apart, shared, waiting):
        assert sole_producer(found(parse(text), "neg")[0].inputs[0]) is None


def test_declining_takes_back_what_was_built():
    @rewrite("neg")
    def hesitant(op, b):
        b.exp(b.abs(op.inputs[0]))

    assert str(check_pass(hesitant, TILES)) == str(parse(TILES))


def test_new_ops_are_offered_only_on_request():
    def same(op, b):
        return b.neg(op.inputs[0])

    assert names(check_pass(rewrite("neg")(same), chain("neg"))) == ["neg"]
    with pytest.raises(CompileError, match="same still changes this function"):
        check_pass(rewrite("neg", repeat=True)(same), chain("neg"))


def test_a_replacement_of_another_type_is_refused():
    @rewrite("neg")
    def narrow(op, b):
        return b.rowmax_single(op.inputs[0], axis=-1)

    with pytest.raises(TypeError, match=r"its replacement gives \(tensor<4x1xf32>\)"):
        check_pass(narrow, chain("neg"))


def test_check_pass_names_the_wrong_pass_and_element():
    x = np.zeros((4, 8), np.float32)
    x[2, 5] = 3
    module = parse(chain("neg"))
    message = r"'careless' changed .* 1 of 32 elements, first at \[2, 5\]: it is 3.0, not -3.0"
    with pytest.raises(WrongPassError, match=message):
        check_pass(TileCompile().pipeline.insert_after("auto-cast", drop_neg), module, x)
    assert names(module) == ["neg"]


def test_a_pass_that_is_right_only_for_zero_and_one_is_caught():
    with pytest.raises(WrongPassError):
        check_pass(
            rewrite("mul")(lambda op, b: op.inputs[0]),
            chain("mul %v0,").replace("f32", "i32").replace("(!x) ->", "(!x, !x) ->"),
        )


def test_a_seeded_zero_divisor_does_not_stop_the_check():
    text = chain("rem %v0,").replace("f32", "i32").replace("(!x) ->", "(!x, !x) ->")
    with pytest.raises(WrongPassError):
        check_pass(rewrite("rem")(lambda op, b: op.inputs[0]), text)


def test_pipelines_extend_without_changing():
    base = Pipeline([neg_to_muls, cancel_negs])
    assert base.insert_before("cancel-negs", drop_neg).names[1] == "careless"
    assert base.insert_after("cancel-negs", drop_neg).names[2] == "careless"
    assert base.replace("neg-to-muls").names == ("cancel-negs",)
    assert base.names == ("neg-to-muls", "cancel-negs")
    with pytest.raises(ValueError, match="did you mean 'cancel-negs'"):
        base.insert_after("cancel-neg", drop_neg)
    with pytest.raises(ValueError, match="more than once"):
        Pipeline([drop_neg, drop_neg]).replace("careless")


def test_an_extended_tile_compile_resumes_where_the_module_is():
    pipeline = TileCompile().pipeline.insert_before("auto-cast", neg_to_muls)
    lowered = check_pass(pipeline.replace("npu-insert-sync"), chain("neg"))
    assert "npu.vector muls" in str(lowered)
    assert [step.name for step in pipeline.passes(lowered)] == ["npu-insert-sync"]


def test_the_example_agrees_with_numpy():
    subprocess.run([sys.executable, "-W", "error", EXAMPLES / "fuse_plugin.py"], check=True)
