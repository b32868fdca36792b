"""Layout and sort ops through the whole path: buffers, raw bits and tasks."""

from itertools import combinations

import numpy as np
import pytest

from support import parse, reference
from support.opcode_cases import on_tensors, on_tiles
from support.running import compiled, profiled, simulated
from tilec.lowering import npu
from tilec.tile_dialect.diagnostics import CompileError
from tilec.tile_dialect.types.shaped import Shaped

rng = np.random.default_rng(0)
LEFT, RIGHT = rng.standard_normal((2, 32, 16)).astype(np.float32)


def check_bits(text, inputs, expected, **tiles):
    module = compiled(text, **tiles)
    for outputs in (reference(parse(text), *inputs), simulated(module, *inputs)):
        for output, due in zip(outputs, expected, strict=True):
            np.testing.assert_array_equal(output.view(np.int32), due.view(np.int32))
    return module


def address_range(operand):
    start = operand.memref.owner.address
    return start, start + Shaped.of(operand.memref).storage_bytes


@pytest.mark.parametrize(
    ("opcode", "xs", "attributes", "expected"),
    [
        ("concat", [LEFT, RIGHT], "{axis = 1}", np.hstack([LEFT, RIGHT])),
        ("transpose_vnchwconv", [LEFT[:8, :8]], "", LEFT[:8, :8].T),
    ],
)
def test_an_op_that_moves_elements_does_not_run_in_place(opcode, xs, attributes, expected):
    case = on_tiles(opcode, xs, [list(x.shape) for x in xs], attributes, expected.shape, expected)
    module = check_bits(case.text, case.inputs, case.expected)
    (op,) = (op for op in module.walk() if isinstance(op, npu.VectorInstructionOp))
    ins, outs, scratch, _ = op.parts
    assert (len(ins), len(outs)) == (len(xs), 1)
    for a, b in combinations(map(address_range, (*ins, *outs, *scratch)), 2):
        assert a[1] <= b[0] or b[1] <= a[0]


def test_index_bits_survive_a_merge_through_global_memory():
    # As floats: signalling and quiet NaNs, denormals, infinity and -0.
    spelled = np.uint32([0x7F800001, 0xFFA12345, 0x7FC00001, 1, 0x807FFFFF, 0x7F800000, 2**31])
    keys, bits = rng.integers(0, 9, 150).astype(np.float32), rng.choice(spelled, 150)

    def row(order):
        return np.stack([keys.view(np.uint32), bits], -1)[order].reshape(1, -1).view(np.float32)

    in_runs = np.lexsort((-keys, np.arange(150) // 32))
    case = on_tensors("mrgsort", [row(in_runs)], "", row(np.argsort(-keys, kind="stable")))
    check_bits(case.text, case.inputs, case.expected, vec_tile=(64,))


def test_nan_comes_last_and_loses_no_element():
    x = rng.choice(np.float32([np.nan, -np.inf, np.inf, 0, 1]), (2, 200))
    case = on_tensors("argsort", [x], "", np.argsort(x, kind="stable").astype(np.int32))
    check_bits(case.text, case.inputs, case.expected, vec_tile=(64,))


def test_a_whole_row_starts_at_an_index_that_is_read_at_run_time():
    text = """
        func.func @f(%x: tensor<1x64xf32>, %start: memref<1xi32>) -> tensor<1x64xi32> {
          %n = tile.get_data %start[0] : (memref<1xi32>) -> i32
          %v, %i = tile.sort %x, %n
            : (tensor<1x64xf32>, i32) -> (tensor<1x64xf32>, tensor<1x64xi32>)
          func.return %i : tensor<1x64xi32>
        }"""
    x = LEFT[:4].reshape(1, 64)
    check_bits(text, [x, np.int32([3])], [(192 + np.argsort(x)).astype(np.int32)], vec_tile=(32,))


def test_equal_subgraphs_store_their_parts_of_a_format_through_one_leaf():
    part = """
          %t{n} = tile.copy_in %x[0, {c}, 0, 0] {{subgraph = {n}}} : (!x) -> !t
          tile.nchw2nc1hwc0 %t{n}, %y[0, {c}, 0, 0] {{subgraph = {n}}} : (!t, !y) -> ()"""
    text = f"""
        !x = memref<1x24x2x3xf32>
        !y = memref<1x3x2x3x8xf32>
        !t = tensor<1x8x2x3xf32, #tile.space<ub>>
        func.func @f(%x: !x, %y: !y) {{
          {"".join(part.format(n=n, c=8 * n) for n in range(3))}
          func.return
        }}"""
    x = np.arange(144, dtype=np.float32).reshape(1, 24, 2, 3)
    due = x.reshape(1, 3, 8, 2, 3).transpose(0, 1, 3, 4, 2)
    inputs = [x, np.zeros(due.shape, np.float32)]
    _, report = profiled(check_bits(text, inputs, [due]), *inputs)
    assert (report.tasks, report.leaves) == (3, 1)


def test_a_permuting_load_of_a_tile_is_refused():
    x = LEFT[:8, :8]
    case = on_tiles("permute_element", [x], [[8, 7]], "{perm = [1, 0]}", (8, 8), x)
    with pytest.raises(CompileError, match="must be in gm"):
        compiled(case.text.replace(", #tile.space<ub>", ""))
