"""Lifetimes of buffers against hand calculations."""

from math import inf

import pytest

from support.npu_programs import buffer, flag
from support.timelines import (
    CHAIN,
    EXP,
    EXP_CYCLES,
    LOAD,
    LOAD_CYCLES,
    LOAD_LATENCY,
    PICKUP,
    STORE_CYCLES,
    TILE,
    program,
    recorded,
)
from tilec.simulator.analysis.lifetimes import lifetimes
from tilec.simulator.analysis.links import instructions

ALL = "npu.barrier <ALL>"
UB = "memref<32x128xf32, #tile.space<ub>>"


def lives_of(*body):
    return lifetimes(instructions(*recorded(program(*body))))


def names(*body):
    return [life.buffer.op.result.name_hint for life in lives_of(*body)]


def half(row):
    return f"npu.copy copy_in ins(%x size [16, 128]) outs(%t[{row}, 0] size [16, 128])"


def test_a_tile_lives_from_its_write_to_its_last_read():
    loaded = PICKUP + 1 + LOAD_CYCLES + LOAD_LATENCY
    computed = loaded + 2 + EXP_CYCLES
    t, e = lives_of(*CHAIN)
    assert [(x.buffer.address, x.buffer.size) for x in (t, e)] == [(0, TILE), (TILE, TILE)]
    assert (t.start, t.written, t.first_read, t.end) == pytest.approx(
        (PICKUP + 1, loaded, loaded + 2, computed)
    )
    assert (e.start, e.written, e.first_read, e.end) == pytest.approx(
        (loaded + 2, computed, computed + 2, computed + 2 + STORE_CYCLES)
    )


def test_a_buffer_is_free_between_tiles():
    assert names(*CHAIN, ALL, *CHAIN) == ["t", "e", "t", "e"]


def test_a_tile_that_nothing_reads():
    (t,) = lives_of(LOAD)
    assert (t.first_read, t.end) == (inf, t.written)


def test_pieces_and_updates_make_one_tile():
    assert names(half(0), half(16), ALL, EXP) == ["t", "e"]
    assert names(LOAD, ALL, "npu.vector exp ins(%t) outs(%t)", ALL, EXP) == ["t", "e"]


def test_a_tile_that_is_partly_overwritten_lives_on():
    t, *rest = lives_of(LOAD, ALL, EXP, ALL, half(0), ALL, EXP)
    assert [x.buffer.address for x in rest] == [TILE]
    assert t.end == rest[0].end


def test_buffers_at_one_address_are_told_apart():
    reuse = buffer("%u", "32x128xf32", 0), "npu.vector exp ins(%t) outs(%u)"
    assert names(LOAD, flag("MTE2", "V"), *reuse) == ["t", "u"]


def test_a_buffer_is_found_through_a_branch():
    choose = (
        "%no = arith.constant false",
        f"%p = scf.if %no -> ({UB}) {{ scf.yield %t : {UB} }} else {{ scf.yield %e : {UB} }}",
        f"npu.copy copy_in ins(%x size [32, 128]) outs(%p) : (memref<32x128xf32>, {UB})",
    )
    assert names(*choose) == ["e"]
