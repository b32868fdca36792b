"""Mixed subgraphs that are written by hand: their programs, and the flags between them."""

import re

import numpy as np
import pytest

from support import parse, reference, show
from support.mixed import attention, hazards_without, is_mixed, normal, on_3510
from support.running import compiled, simulated
from tilec.lowering import npu
from tilec.lowering.context import new_context
from tilec.lowering.conversion.convert_tile_to_npu import ConvertTileToNpu
from tilec.simulator.state.hazard import HazardKind
from tilec.tile_dialect.diagnostics import CompileError
from tilec.transforms.outline_subgraphs_to_func import OutlineSubgraphsToFunc

TYPES = "\n".join(
    f"!{space} = tensor<{rows}x16xf32, #tile.space<{space.rstrip('2')}>>"
    for space, rows in {"l1": 16, "l0a": 16, "l0b": 16, "l0c": 16, "ub": 8, "ub2": 16}.items()
)
PRODUCT = """
    %t = tile.copy_in %x[0, 0] : (!gm) -> !l1
    %a = tile.l1_to_l0a %t : (!l1) -> !l0a
    %b = tile.l1_to_l0b %t : (!l1) -> !l0b
    %c = tile.a_mul_b %a, %b : (!l0a, !l0b) -> !l0c"""
HALVES = PRODUCT + "\n%u, %v = tile.l0c_copy_ub_dual_dst %c : (!l0c) -> (!ub, !ub)"
(X,) = (np.round(x) for x in normal((16, 16), dtype=np.float32))
C, Y = X @ X, np.ones((16, 16), np.float32)


def program(body, iterations=3):
    """Runs the body in a loop, as one subgraph."""
    return f"!gm = memref<16x16xf32>\n{TYPES}\n" + on_3510(f"""
    func.func @f(%x: !gm, %y: !gm) {{
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %iterations = arith.constant {iterations} : index
      scf.for %i = %c0 to %iterations step %c1 {{
        {body}
      }} {{subgraph = 0}}
      func.return
    }}""")


def check(text, expected, mixed=True):
    module = compiled(text)
    assert is_mixed(module) == mixed
    np.testing.assert_array_equal(simulated(module, X, Y)[0], expected)
    np.testing.assert_array_equal(reference(module, X, Y)[0], expected)
    return module


ROUND_TRIP = f"""{HALVES}
    %one = tile.vec_dup {{scalar = 1.0}} : () -> !ub
    %u1 = tile.add %u, %one : (!ub, !ub) -> !ub
    %v1 = tile.sub %v, %one : (!ub, !ub) -> !ub
    %room = tile.l1_alloc : () -> !l1
    %upper = tile.ub_copy_l1 %u1, %room[0, 0] : (!ub, !l1) -> !l1
    %both = tile.ub_copy_l1 %v1, %upper[8, 0] : (!ub, !l1) -> !l1
    %p = tile.l1_to_l0a %both : (!l1) -> !l0a
    %d = tile.a_mul_b %p, %b : (!l0a, !l0b) -> !l0c
    tile.copy_out %d, %y[0, 0] {{atomic_add}} : (!l0c, !gm) -> ()"""
D = (C + np.repeat([[1], [-1]], 8, 0)) @ X


@pytest.fixture(scope="module")
def round_trip():
    return check(program(ROUND_TRIP), Y + 3 * D)


def test_each_core_gets_its_own_work_and_what_that_needs(round_trip):
    work = {
        core.unit: {op.opcode.opcode for op in core.walk() if isinstance(op, npu.Instruction)}
        for core in round_trip.walk()
        if isinstance(core, npu.CoreOp)
    }
    assert work["AIV0"] == {"vec_dup", "add", "ub_copy_l1"}
    assert work["AIV1"] == {"vec_dup", "sub", "ub_copy_l1"}
    assert {"a_mul_b", "l0c_copy_ub_dual_dst"} < work["AIC"]


def test_the_programs_print_and_parse(round_trip):
    text = show(parse(show(round_trip)))
    assert show(parse(show(round_trip, print_generic_format=True))) == text


def test_a_missing_set_or_wait_is_reported(round_trip):
    ops = [op for op in round_trip.walk() if isinstance(op, npu.CrossFlagOp)]
    assert len({op.flag for op in ops}) == 8
    for op in {(type(op), op.flag): op for op in ops}.values():
        due = (
            HazardKind.DEADLOCK if isinstance(op, npu.SetCrossFlagOp) else HazardKind.FLAG_LEFT_SET
        )
        assert due in hazards_without(round_trip, [op], X, Y)


def test_flags_balance_in_a_loop_that_never_runs_and_in_a_branch():
    check(program(ROUND_TRIP, 0), Y)
    guarded = f"%later = arith.cmpi ne, %i, %c1 : index\nscf.if %later {{ {ROUND_TRIP} }}"
    check(program(guarded), Y + 2 * D)


def test_vector_cores_take_turns_at_a_window_by_way_of_the_cube_core():
    body = f"""{HALVES}
    tile.copy_out %u, %y[0, 0] : (!ub, !gm) -> ()
    tile.copy_out %v, %y[4, 0] : (!ub, !gm) -> ()"""
    module = check(program(body), np.concatenate([C[:4], C[8:], Y[12:]]))
    assert "npu.set_cross_flag <AIC, MTE3, AIV1, MTE3" in show(module)


def test_a_tile_that_two_pipes_read_holds_the_whole_core():
    body = f"""{PRODUCT}
    %u = tile.l0c_copy_ub %c {{sub_block = 1}} : (!l0c) -> !ub
    %n = tile.neg %u : (!ub) -> !ub
    tile.copy_out %u, %y[0, 0] : (!ub, !gm) -> ()
    tile.copy_out %n, %y[8, 0] : (!ub, !gm) -> ()"""
    text = show(check(program(body), np.concatenate([C[:8], -C[:8]])))
    assert "npu.wait_cross_flag <AIC, FIX, AIV1, S" in text
    assert "AIV0" not in text


def test_more_shared_tiles_than_ids_share_their_flags():
    lines = [f"%u{n} = tile.l0c_copy_ub %c[{n}, 0] : (!l0c) -> !ub" for n in range(7)]
    lines += ["%s0 = tile.abs %u0 : (!ub) -> !ub"]
    lines += [f"%s{n} = tile.add %s{n - 1}, %u{n} : (!ub, !ub) -> !ub" for n in range(1, 7)]
    body = "\n".join([PRODUCT, *lines, "tile.copy_out %s6, %y[0, 0] : (!ub, !gm) -> ()"])
    total = abs(C[:8]) + sum(C[n : n + 8] for n in range(1, 7))
    check(program(body), np.concatenate([total, Y[8:]]))


def test_a_loop_may_carry_one_half_of_a_product():
    body = f"""{HALVES}
    %last = scf.for %j = %c0 to %iterations step %c1 iter_args(%p = %u) -> (!ub) {{
      tile.copy_out %p, %y[0, 0] {{atomic_add}} : (!ub, !gm) -> ()
      %next, %other = tile.l0c_copy_ub_dual_dst %c {{relu}} : (!l0c) -> (!ub, !ub)
      tile.copy_out %other, %y[8, 0] : (!ub, !gm) -> ()
      scf.yield %next : !ub
    }}
    tile.copy_out %v, %y[8, 0] {{atomic_add}} : (!ub, !gm) -> ()"""
    later = np.maximum(C, 0)
    check(program(body), np.concatenate([(Y + 3 * (C + 2 * later))[:8], (later + C)[8:]]))


def test_sums_on_both_cores_may_start_from_one_tile():
    body = f"""
    %zero = tile.copy_in %y[0, 0] : (!gm) -> !ub
    %s:2 = scf.for %j = %c0 to %iterations step %c1 iter_args(%p = %zero, %q = %zero) -> (!ub, !ub)
    {{
      {HALVES}
      %p1 = tile.add %p, %u : (!ub, !ub) -> !ub
      %q1 = tile.add %q, %v : (!ub, !ub) -> !ub
      scf.yield %p1, %q1 : !ub, !ub
    }}
    tile.copy_out %s#0, %y[0, 0] : (!ub, !gm) -> ()
    tile.copy_out %s#1, %y[8, 0] : (!ub, !gm) -> ()"""
    expected = Y
    for _ in range(2):
        expected = np.tile(expected[:8], (2, 1)) + 2 * C
    check(program(body, 2), expected)


HANDSHAKE = (
    '{src_core = "AIC", dst_core = "AIV", src_pipe = "FIX", dst_pipe = "MTE2", event_id = 14}'
)
THROUGH_GM = f"""{PRODUCT}
    tile.copy_out %c, %y[0, 0] : (!l0c, !gm) -> ()
    tile.cv_sync_src {HANDSHAKE} : () -> ()
    tile.cv_sync_dst {HANDSHAKE} : () -> ()
    %back = tile.copy_in %y[0, 0] : (!gm) -> !ub2
    %n = tile.neg %back : (!ub2) -> !ub2
    tile.copy_out %n, %y[0, 0] : (!ub2, !gm) -> ()"""


def test_a_handshake_becomes_a_flag_with_an_id_of_its_own():
    text = show(check(program(THROUGH_GM), -C))
    assert set(re.findall(r"cross_flag <(.*), 0>", text)) == {"AIC, FIX, AIV0, MTE2"}


BOTH_HALVES = f"""{HALVES}
    %sum = tile.add %u, %v : (!ub, !ub) -> !ub
    tile.copy_out %sum, %y[0, 0] : (!ub, !gm) -> ()"""


def test_what_cannot_be_one_task_goes_through_global_memory():
    check(program(BOTH_HALVES), np.concatenate([C[:8] + C[8:], Y[8:]]), mixed=False)
    scalar = THROUGH_GM.replace(
        "%n = tile.neg %back : (!ub2)",
        "%e = tile.get_data %back[0, 1] : (!ub2) -> f32\n%n = tile.muls %back, %e : (!ub2, f32)",
    )
    check(program(scalar), C * C[0, 1], mixed=False)


def test_a_leaf_that_cannot_be_one_task_is_refused():
    module = parse(program(BOTH_HALVES))
    OutlineSubgraphsToFunc().apply(new_context(), module)
    with pytest.raises(CompileError, match="cannot be one task: this needs tiles of both"):
        ConvertTileToNpu().apply(new_context(), module)


def test_the_reference_lets_a_set_pass_a_wait_on_another_pipe():
    text, inputs, expected = attention((), 16, 32, 16)
    module = compiled(text)
    sets = (op for op in module.walk() if isinstance(op, npu.SetCrossFlagOp))
    scores_ready = next(op for op in sets if op.place == (npu.Unit.AIC, "FIX"))
    ops = list(scores_ready.parent.ops)
    *_, weights_ready = (op for op in ops if isinstance(op, npu.WaitCrossFlagOp))
    assert ops.index(scores_ready) < ops.index(weights_ready)
    scores_ready.detach()
    weights_ready.parent.insert_op_after(scores_ready, weights_ready)
    for (output,) in (simulated(module, *inputs), reference(module, *inputs)):
        np.testing.assert_allclose(output, expected, atol=2e-3)
