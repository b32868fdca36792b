"""Each call declares windows that hold its accesses, and that keep sibling tasks apart."""

import numpy as np
import pytest

from support import SAMPLES
from support.outlining import compute, declared_windows, load, matrices, outline, program, store

ALL_COLUMNS = (0, 16)


def writes(module, *inputs):
    tasks = declared_windows(module, *inputs)
    return [window[1:] for task in tasks for window in task if window[0] == "writes"]


def in_loop(body, header="%i = %c0 to %c32 step %c16"):
    return f"scf.for {header} {{\n{body}}} {{subgraph = 0}}\n"


def test_sample_rolled_makes_one_task_for_each_64_rows():
    module = outline((SAMPLES / "rolled.mlir").read_text())
    assert declared_windows(module, *matrices(shape=(150, 64))) == [
        [("reads", rows, (0, 64)), ("writes", rows, (0, 64))]
        for rows in [(0, 64), (64, 128), (128, 150)]
    ]


@pytest.mark.parametrize("stated", ["", "valid [%h, 16]"])
def test_blocks_that_the_tile_does_not_divide(stated):
    leaf = (
        "%row = arith.addi %first, %i : index\n"
        "%rest = arith.subi %rows, %i : index\n"
        "%h = arith.minsi %rest, %c16 : index\n"
        + load("t", "x", "%row", valid="valid [%h, 16]")
        + "%m = tile.rowmax_single %t {axis = -1} : (!ub) -> tensor<16x1xf32, #tile.space<ub>>\n"
        + "%d = tile.sub %t, %m : (!ub, tensor<16x1xf32, #tile.space<ub>>) -> !ub\n"
        + store("d", "y", "%row", valid=stated)
    )
    body = (
        "%c22 = arith.constant 22 : index\n"
        "scf.for %first = %c0 to %c64 step %c22 {\n"
        "%left = arith.subi %c64, %first : index\n"
        "%rows = arith.minsi %left, %c22 : index\n"
        + in_loop(leaf, "%i = %c0 to %rows step %c16")
        + "}"
    )
    found = writes(outline(program(body)), *matrices())
    assert found == [(rows, ALL_COLUMNS) for rows in [(0, 22), (22, 44), (44, 64)]]


def test_whole_tiles_end_with_their_block():
    leaf = in_loop(load("t", "x", "%i") + store("t", "y", "%i"), "%i = %first to %end step %c16")
    end = "%end = arith.addi %first, %c32 : index"
    body = f"scf.for %first = %c0 to %c64 step %c32 {{\n{end}\n{leaf}}}"
    found = writes(outline(program(body)), *matrices())
    assert found == [((0, 32), ALL_COLUMNS), ((32, 64), ALL_COLUMNS)]


def test_an_offset_that_counts_down():
    leaf = "%row = arith.subi %c32, %i : index\n" + load("t", "x", 0) + store("t", "y", "%row")
    assert writes(outline(program(in_loop(leaf))), *matrices()) == [((16, 48), ALL_COLUMNS)]


def test_an_offset_that_the_leaf_reads_takes_the_whole_axis_and_a_size_the_whole_tile():
    body = (
        "%n = tile.get_data %ints[0] {subgraph = 0} : (!ints) -> index\n"
        + load("t", "x", 16, 0, "valid [%n, 8]")
        + store("t", "y", "%n", 0)
    )
    module = outline(program(body, "%x: !gm, %y: !gm, %ints: !ints"))
    assert declared_windows(module, *matrices(), np.full(8, 3, np.int32)) == [
        [("reads", (0, 1)), ("reads", (16, 32), (0, 8)), ("writes", (0, 64), (0, 8))]
    ]


def test_a_carried_tile_may_be_valid_in_full():
    body = (
        load("small", "x", 0, 0, "valid [2, 16]")
        + "%r = "
        + in_loop(
            load("t", "x", "%i") + "scf.yield %t : !ub\n",
            "%i = %c0 to %c32 step %c16 iter_args(%v = %small) -> (!ub)",
        )
        + store("r", "y", 16, 0)
    )
    assert writes(outline(program(body)), *matrices()) == [((16, 32), ALL_COLUMNS)]


def test_a_view_in_the_leaf_moves_the_window_and_may_drop_axes():
    cube, face = "memref<4x32x16xf32>", "memref<16x16xf32, strided<[16, 1], offset: ?>>"
    leaf = (
        f"%w = tile.view %y[%i, 8, 0] {{inplace}} : ({cube}) -> {face}\n"
        + load("t", "x", 0, valid="valid [4, 16]")
        + store("t", "w", 2, type_=face)
    )
    module = outline(program(in_loop(leaf, "%i = %c1 to %c4 step %c1"), f"%x: !gm, %y: {cube}"))
    found = writes(module, matrices()[0], np.zeros((4, 32, 16), np.float32))
    assert found == [((1, 4), (10, 14), ALL_COLUMNS)]


def test_equal_windows_are_declared_once():
    body = load("a", "x", 16, 0) + load("b", "x", 16, 0) + compute("c", "add", "ab", 0)
    assert declared_windows(outline(program(body)), *matrices()) == [
        [("reads", (16, 32), ALL_COLUMNS)]
    ]
