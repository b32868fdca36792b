"""Programs whose addresses are read at run time."""

import numpy as np
import pytest

from support import parse, reference, show
from support.opcode_cases import on_tensors
from support.running import compiled, simulated, simulation
from tilec.tile_dialect.diagnostics import CompileError

TABLE = np.arange(64 * 32, dtype=np.float32).reshape(64, 32)
ROWS = np.array([63, 0, 7, 7, 31, 2, 40, 1], np.int32)

LOADED_INDICES = """
    !ub = tensor<8x32xf32, #tile.space<ub>>
    !i = tensor<8xi32, #tile.space<ub>>
    func.func @f(%x: memref<64x32xf32>, %i: memref<8xi32>, %out: memref<8x32xf32>) {
      %t = tile.copy_in %i[0] : (memref<8xi32>) -> !i
      %r = tile.gather %x, %t {axis = 0} : (memref<64x32xf32>, !i) -> !ub
      tile.copy_out %r, %out[0, 0] : (!ub, memref<8x32xf32>) -> ()
      func.return
    }"""


def complaint(module, *inputs):
    """The first hazard or error of a run."""
    try:
        return simulation(module, *inputs)[1].hazards[0].diagnostic.render()
    except CompileError as error:
        return str(error)


def test_the_scalar_unit_waits_for_its_indices():
    module, out = compiled(LOADED_INDICES), np.zeros((8, 32), np.float32)
    np.testing.assert_array_equal(simulated(module, TABLE, ROWS, out)[0], TABLE[ROWS])
    lines = show(module).splitlines()
    unsynchronised = parse("\n".join(line for line in lines if "<MTE2, S," not in line))
    assert "get_data" in complaint(unsynchronised, TABLE, ROWS, out)


@pytest.mark.parametrize("index", [64, -1])
def test_a_row_outside_the_table_is_a_located_error(index):
    inputs = TABLE, np.where(ROWS == 31, index, ROWS), np.zeros((8, 32), np.float32)
    with pytest.raises(CompileError, match=rf"test.mlir:6:.*index {index} is out of bounds"):
        reference(parse(LOADED_INDICES), *inputs)
    message = complaint(compiled(LOADED_INDICES), *inputs)
    assert message.startswith("test.mlir:6:")
    assert f"[{index}, 0]" in message


@pytest.mark.parametrize("index", [60_000, -3])
@pytest.mark.parametrize(
    "line",
    [
        "%r = tile.gather %part, %i : (!part, !i) -> !i",
        "%r = tile.gather_element %part, %i {axis = 0} : (!part, !i) -> !i",
        "%r = tile.scatter %part, %i, %i {axis = 0} : (!part, !i, !i) -> !part",
        "tile.index_put %window, %i, %i : (!window, !i, !i) -> ()",
        "tile.index_add %window, %i, %i : (!window, !i, !i) -> ()",
    ],
    ids=lambda line: line.split("tile.")[1].split()[0],
)
def test_an_index_cannot_leave_a_window_for_the_tensor_around_it(line, index):
    result = line.split("-> ")[1].strip("()")
    text = f"""
        !i = tensor<2xi32>
        !part = tensor<60000xi32>
        !window = memref<60000xi32, strided<[1], offset: 8>>
        func.func @f(%x: tensor<60016xi32>, %m: memref<60016xi32>, %i: !i) -> ({result}) {{
          %part = tile.view %x[8] : (tensor<60016xi32>) -> !part
          %window = tile.view %m[8] {{inplace}} : (memref<60016xi32>) -> !window
          {line}
          func.return {result and f"%r : {result}"}
        }}"""
    x = np.zeros(60_016, np.int32)
    message = complaint(compiled(text), x, x, np.array([5, index], np.int32))
    assert message.startswith("test.mlir:8:")
    assert f"[{index}]" in message


def test_a_negative_index_is_in_no_page():
    text = """
        func.func @f(%x: tensor<64x32xf32>, %i: tensor<1x8xi32>, %table: tensor<1x4xi32>)
            -> tensor<8x32xf32> {
          %r = tile.gather_in_ub %x, %i, %table {block_size = 16}
            : (tensor<64x32xf32>, tensor<1x8xi32>, tensor<1x4xi32>) -> tensor<8x32xf32>
          func.return %r : tensor<8x32xf32>
        }"""
    table = np.array([[1, 2, 3, 0]], np.int32)
    assert "out of bounds" in complaint(compiled(text), TABLE, ROWS[None] - 1, table)


def test_a_store_reads_its_source_before_it_overwrites_it():
    text = """
        !x = memref<64x32xf32>
        func.func @f(%x: !x, %i: tensor<64xi32>) {
          tile.index_put %x, %x, %i : (!x, !x, tensor<64xi32>) -> ()
          func.return
        }"""
    (x,) = simulated(compiled(text, vec_tile=(4, 32)), TABLE, np.arange(63, -1, -1, np.int32))
    np.testing.assert_array_equal(x, TABLE[::-1])


@pytest.mark.parametrize(
    ("shape", "taken", "axis", "dtype", "index_type"),
    [
        ((3, 70005), (2, 9003), 1, np.float32, np.int32),
        ((7000, 21), (900, 19), 0, np.float16, np.int64),
        ((2, 6500, 5), (2, 300, 5), 1, np.int32, np.int32),
    ],
)
def test_elements_of_lines_that_do_not_fit_in_ub(shape, taken, axis, dtype, index_type):
    rng = np.random.default_rng(0)
    x, source = (rng.integers(-9, 9, size).astype(dtype) for size in (shape, taken))
    i = rng.integers(shape[axis], size=taken).astype(index_type)
    i.flat[:2] = 0, shape[axis] - 1
    places = list(np.indices(taken))
    places[axis] = i
    added, filled = x.copy(), x.copy()
    np.add.at(added, tuple(places), source)
    filled[tuple(places)] = 7
    for opcode, inputs, attributes, expected in (
        ("gather_element", [x, i], "", x[tuple(places)]),
        ("scatter", [x, i, source], ', reduce = "add"', added),
        ("scatter_element", [x, i], ", scalar = 7", filled),
    ):
        module = compiled(
            on_tensors(opcode, inputs, f"{{axis = {axis}{attributes}}}", expected).text
        )
        assert "get_data" not in show(module), "no copy for each index"
        np.testing.assert_array_equal(simulated(module, *inputs)[0], expected)
        for wrong in (-1, shape[axis]):
            inputs[1] = np.where(i == 0, wrong, i).astype(index_type)
            assert "out of bounds" in complaint(module, *inputs)
