"""The values of a program are the same after each of the three passes around outlining."""

import numpy as np
import pytest

from support import SAMPLES, parse, show
from support.outlining import assert_computes, load, matrices, move, program, store
from tilec.lowering.context import new_context
from tilec.tile_dialect.diagnostics import CompileError
from tilec.tile_dialect.ops.copy import CopyOutOp
from tilec.transforms.check_aic_aiv_split import CheckAicAivSplit
from tilec.transforms.outline_subgraphs_to_func import OutlineSubgraphsToFunc
from tilec.transforms.view_to_copy_in import CopyInToView, ViewToCopyIn

PASSES = (CheckAicAivSplit, ViewToCopyIn, OutlineSubgraphsToFunc, CopyInToView)
PART = "memref<32x16xf32, strided<[16, 1], offset: ?>>"


def run(pass_, module):
    pass_().apply(new_context(), module)
    return parse(show(module))


def assert_each_step_computes(text, inputs, *expected):
    module = parse(text)
    for pass_ in PASSES:
        module = run(pass_, module)
        assert_computes(module, inputs, *expected)
    return module


def test_sample_inplace_view():
    x, y = matrices(shape=(32, 64))
    expected = np.concatenate([y[:16], np.exp(x[:16])])
    assert_each_step_computes((SAMPLES / "inplace_view.mlir").read_text(), [x, y], expected)


def test_sample_two_alike():
    x, y = matrices(shape=(32, 64))
    text = (SAMPLES / "two_alike.mlir").read_text()
    module = assert_each_step_computes(text, [x, y[:16]], np.exp(x[:16]) + np.exp(x[16:]))
    assert [op.sym_name.data for op in module.ops][1:] == ["two_alike_leaf0", "two_alike_leaf2"]


@pytest.mark.parametrize("rows", [0, 5, 64, 150])
def test_sample_rolled(rows):
    x, y = matrices(shape=(rows, 64))
    assert_each_step_computes((SAMPLES / "rolled.mlir").read_text(), [x, y], np.exp(x))


def test_the_tensor_is_written_between_the_view_and_its_use():
    body = (
        f"%w = tile.view %y[32, 0] {{inplace, subgraph = 1}} : (!gm) -> {PART}\n"
        + move(0, "x", 0, "y", 32)
        + f"%t = tile.view %w[0, 0] {{subgraph = 1}} : ({PART}) -> !ub\n"
        + store("t", "y", 0, 1)
    )
    x, y = matrices()
    expected = y.copy()
    expected[:16] = expected[32:48] = -x[:16]
    assert_each_step_computes(program(body), [x, y], expected)


@pytest.mark.parametrize(("row", "rows"), [(8, 16), (40, 8), (48, 0)])
def test_a_load_stops_where_a_view_that_overruns_does(row, rows):
    body = (
        f"%w = tile.view %x[%row, 0] {{inplace, subgraph = 0}} : (!gm) -> {PART}\n"
        + f"%t = tile.view %w[16, 0] {{subgraph = 0}} : ({PART}) -> !ub\n"
        + store("t", "y", 0, 0)
    )
    x, y = matrices()
    expected = y.copy()
    expected[:rows] = x[row + 16 : row + 16 + rows]
    assert_each_step_computes(program(body, "%x: !gm, %y: !gm, %row: index"), [x, y, row], expected)


def test_a_view_that_another_subgraph_uses_is_restored_in_the_root():
    body = (
        f"%w = tile.view %y[32, 0] {{inplace, subgraph = 0}} : (!gm) -> {PART}\n"
        + load("a", "x", 0, 0)
        + store("a", "w", 0, 0, type_=PART)
        + load("b", "x", 16, 1)
        + store("b", "w", 16, 1, type_=PART)
    )
    x, y = matrices()
    module = assert_each_step_computes(program(body), [x, y], np.concatenate([y[:32], x[:32]]))
    assert show(module).count("%w = tile.view %y[32, 0] {inplace}") == 2


def test_a_view_stays_for_an_op_on_shared_memory(monkeypatch):
    monkeypatch.setattr(CopyOutOp, "shares_memory", True)
    module = run(ViewToCopyIn, parse((SAMPLES / "inplace_view.mlir").read_text()))
    assert "%bottom = tile.view" in show(module)


def test_a_view_into_a_space_that_no_load_reaches():
    body = "%t = tile.view %x[0, 0] {subgraph = 0} : (!gm) -> tensor<16x16xf32, #tile.space<l0c>>"
    with pytest.raises(CompileError, match="nothing loads from gm into l0c"):
        run(ViewToCopyIn, parse(program(body)))


@pytest.mark.parametrize("sample", ["two_alike", "rolled", "inplace_view"])
def test_no_pass_changes_what_is_already_outlined(sample):
    module = parse((SAMPLES / f"{sample}.mlir").read_text())
    for pass_ in PASSES:
        module = run(pass_, module)
    outlined = show(module)
    for pass_ in PASSES:
        assert show(run(pass_, module)) == outlined
