"""What scheduling wins, as simulated time and as barriers."""

import numpy as np
import pytest

from support.leaves import leaf
from support.running import compiled, profiled, simulated
from tilec.lowering import npu
from tilec.tile_dialect.hardware.units import Pipe


def loop(rows, iterations, body):
    """One task that runs `body` on tiles `%x` and `%y`, and stores `%z`."""
    return f"""
        !gm = memref<{rows * iterations}x1024xf32>
        !ub = tensor<{rows}x1024xf32, #tile.space<ub>>
        func.func @f(%a: !gm, %b: !gm, %out: !gm) {{
          %c0 = arith.constant 0 : index
          %step = arith.constant {rows} : index
          %end = arith.constant {rows * iterations} : index
          scf.for %row = %c0 to %end step %step {{
            %x = tile.copy_in %a[%row, 0] : (!gm) -> !ub
            %y = tile.copy_in %b[%row, 0] : (!gm) -> !ub
            {body}
            tile.copy_out %z, %out[%row, 0] : (!ub, !gm) -> ()
          }} {{subgraph = 0}}
          func.return
        }}"""


def run(module, *inputs):
    """The last output, and the task's time over that of its busiest pipe."""
    outputs, report = profiled(module, *inputs)
    busiest = max(use.max_cycles for use in report.pipes["AIV"].values())
    return outputs[-1], (report.cycles - report.launch_cycles) / busiest


def barriers(module, pipe):
    return sum(isinstance(op, npu.BarrierOp) and op.pipe is pipe for op in module.walk())


def data(*shape):
    return np.random.default_rng(0).integers(-9, 9, shape).astype(np.float32)


@pytest.mark.parametrize("rows", [2, 7, 8])
def test_an_add_keeps_its_loads_busy_even_with_room_for_only_five_tiles(rows):
    a, b, out = data(3, rows * 100, 1024)
    total, idling = run(
        compiled(loop(rows, 100, "%z = tile.add %x, %y : (!ub, !ub) -> !ub")), a, b, out
    )
    np.testing.assert_array_equal(total, a + b)
    assert idling < 1.3


def test_loads_stay_ahead_of_an_iteration_that_overfills_the_queue():
    column = "tensor<4x1xf32, #tile.space<ub>>"
    body = [
        "%w = tile.add %x, %y : (!ub, !ub) -> !ub",
        f"%v0 = tile.rowmax_single %w {{axis = -1}} : (!ub) -> {column}",
        *(
            f"%v{n + 1} = tile.adds %v{n} {{scalar = 1.0}} : ({column}) -> {column}"
            for n in range(20)
        ),
        f"%z = tile.sub %w, %v20 : (!ub, {column}) -> !ub",
    ]
    a, b, out = data(3, 4 * 21, 1024)
    result, idling = run(compiled(loop(4, 21, "\n".join(body))), a, b, out)
    np.testing.assert_array_equal(result, a + b - (a + b).max(-1, keepdims=True) - 20)
    assert idling < 1.2


def test_independent_chains_share_their_barriers():
    lines = [f"%{x}0 = vec_dup {{scalar = {n}.0}} -> ub<4x64xf32>" for n, x in enumerate("abcd")]
    for n, x in enumerate("abcd"):
        lines += [f"%{x}{k + 1} = adds %{x}{k} {{scalar = 1.0}} -> ub<4x64xf32>" for k in range(5)]
        lines.append(f"copy_out %{x}5, %in0[{4 * n}, 0]")
    out = data(16, 64)
    module = compiled(leaf("\n".join(lines), [out], 0))
    np.testing.assert_array_equal(run(module, out)[0][::4, 0], [5, 6, 7, 8])
    assert barriers(module, Pipe.V) == 5


def test_a_straight_line_of_tiles_overlaps_like_a_loop():
    lines = []
    for n in range(24):
        lines += [
            f"%x{n} = copy_in %in0[{4 * n}, 0] -> ub<4x1024xf32>",
            f"%y{n} = abs %x{n} -> ub<4x1024xf32>",
            f"copy_out %y{n}, %in1[{4 * n}, 0]",
        ]
    x, out = data(2, 96, 1024)
    result, idling = run(compiled(leaf("\n".join(lines), [x, out], 0)), x, out)
    np.testing.assert_array_equal(result, abs(x))
    assert idling < 1.5


def test_the_rows_of_a_gather_do_not_wait_for_one_another():
    text = """
        !table = memref<64x32xf32>
        !out = memref<16x32xf32>
        !ub = tensor<16x32xf32, #tile.space<ub>>
        func.func @f(%table: !table, %out: !out) {
          %c0 = arith.constant 0 : index
          %c1 = arith.constant 1 : index
          %c3 = arith.constant 3 : index
          %c16 = arith.constant 16 : index
          %zeros = tile.vec_dup {scalar = 0.0, subgraph = 0} : () -> !ub
          %rows = scf.for %i = %c0 to %c16 step %c1 iter_args(%t = %zeros) -> (!ub) {
            %row = arith.muli %i, %c3 : index
            %next = tile.copy_in %table[%row, 0], %t[%i, 0] valid [1, 32] : (!table, !ub) -> !ub
            scf.yield %next : !ub
          } {subgraph = 0}
          tile.copy_out %rows, %out[0, 0] {subgraph = 0} : (!ub, !out) -> ()
          func.return
        }"""
    module, table = compiled(text), data(64, 32)
    np.testing.assert_array_equal(run(module, table, data(16, 32))[0], table[:48:3])
    assert barriers(module, Pipe.MTE2) == 0


def test_more_buffers_than_event_ids_still_overlap():
    """Eight loads in two slots each would need sixteen flags from V to MTE2."""
    body = ["%s0 = tile.add %x, %y : (!ub, !ub) -> !ub"]
    for n in range(6):
        body += [
            f"%at{n} = arith.constant {n} : index",
            f"%t{n} = tile.copy_in %b[%at{n}, 0] : (!gm) -> !ub",
            f"%s{n + 1} = tile.add %s{n}, %t{n} : (!ub, !ub) -> !ub",
        ]
    a, b, out = data(3, 120, 1024)
    text = loop(2, 60, "\n".join([*body, "%z = tile.abs %s6 : (!ub) -> !ub"]))
    result, idling = run(compiled(text), a, b, out)
    extra = np.tile(sum(b[n : n + 2] for n in range(6)), (60, 1))
    np.testing.assert_array_equal(result, abs(a + b + extra))
    assert idling < 1.25


def test_a_loop_whose_work_never_runs():
    text = loop(1, 4, "%z = tile.add %x, %y : (!ub, !ub) -> !ub")
    text = text.replace("%x = ", "scf.for %never = %c0 to %c0 step %step { %x = ")
    a, b, out = data(3, 4, 1024)
    (result,) = simulated(compiled(text.replace("-> ()", "-> () }")), a, b, out)
    np.testing.assert_array_equal(result, out)
