"""A breach of the chip's rules is a located hazard, and a piecewise copy pays for its pieces."""

import numpy as np
import pytest

from support.npu_programs import buffer, flag, kinds, line_at, one_task, run
from tilec.simulator.state.hazard import HazardKind as Kind
from tilec.tile_dialect.chips import CHIP_2201, CHIP_3510


def l1_load(pitch, rows=16, attribute=""):
    return one_task(
        {"%x": f"memref<16x{pitch}xf16>"},
        buffer("%a", "16x16xf16", 0, "l1"),
        f"npu.copy copy_in ins(%x size [{rows}, 16]) outs(%a size [{rows}, 16]) {attribute}",
    )


def ub_load(rows, column=0, attribute=""):
    return one_task(
        {"%x": f"memref<{rows}x2xf16>"},
        buffer("%t", f"{rows}x16xf16", 0),
        f"npu.copy copy_in ins(%x) outs(%t[0, {column}] size [{rows}, 2]) {attribute}",
    )


def move(opcode, dtype, in_l1, in_l0):
    """Of a window of 8x8."""
    return one_task(
        {"%x": f"memref<8x8x{dtype}>"},
        buffer("%a", f"{in_l1}x{dtype}", 0, "l1"),
        buffer("%b", f"{in_l0}x{dtype}", 0, "l0a" if opcode[-2:] in ("0a", "at") else "l0b"),
        "npu.copy copy_in ins(%x) outs(%a size [8, 8])",
        flag("MTE2", "MTE1"),
        f"npu.copy {opcode} ins(%a size [8, 8]) outs(%b size [8, 8])",
    )


def row_sum(columns, scratch):
    return one_task(
        {"%x": f"memref<4x{columns}xf32>"},
        buffer("%t", f"4x{columns}xf32", 0),
        buffer("%sum", "4x1xf32", 8192),
        buffer("%s", f"{scratch}xui8", 16384),
        "npu.copy copy_in ins(%x) outs(%t)",
        flag("MTE2", "V"),
        "npu.vector rowsum_single ins(%t) outs(%sum) scratch(%s)",
    )


BREACHES = {
    "a long pitch": (l1_load(65536), Kind.BEYOND_LIMIT, "65536 elements apart"),
    "many rows": (ub_load(4096), Kind.BEYOND_LIMIT, "4096 rows, and 2201 takes at most 4095"),
    "short scratch": (row_sum(256, 1024), Kind.BEYOND_LIMIT, "needs 2048 bytes of scratch"),
    "inside a block": (ub_load(4, 3), Kind.MISALIGNED, "starts at byte 6 of ub"),
    "i8 into l0b": (move("l1_to_l0b", "i8", "32x32", "32x48"), Kind.PARTIAL_SQUARE, "%b has"),
    "i8 out of l1": (move("l1_to_l0b", "i8", "48x32", "32x32"), Kind.PARTIAL_SQUARE, "%a has"),
    "f32 into l0a": (move("l1_to_l0_at", "f32", "16x16", "16x8"), Kind.PARTIAL_SQUARE, "16x16"),
}
LEGAL = {
    "the longest pitch": l1_load(65535),
    "one row of any pitch": l1_load(65536, rows=1),
    "the most rows": ub_load(4095),
    "half of each row": row_sum(256, 2048),
    "one repeat for three": row_sum(255, 1024),
    "whole squares": move("l1_to_l0b", "i8", "20x8", "8x20"),
    "no transposing into l0a": move("l1_to_l0a", "f32", "16x8", "16x8"),
    "no transposing into l0b": move("l1_to_l0_bt", "i8", "16x32", "32x16"),
}


@pytest.mark.parametrize("name", BREACHES)
def test_a_breach_is_reported_at_its_instruction(name):
    text, kind, words = BREACHES[name]
    (hazard,) = run(text).hazards
    assert (hazard.kind, words in hazard.diagnostic.message) == (kind, True)
    last = [line for line in text.splitlines() if line.startswith("npu.")][-1]
    assert line_at(text, hazard.diagnostic.position) == last.strip()
    assert kinds(run(text, values=False)) == [kind]


@pytest.mark.parametrize("name", BREACHES)
def test_3510_has_the_rules_of_blocks_and_squares_alone(name):
    text, kind, _ = BREACHES[name]
    assert kinds(run(text, chip=CHIP_3510)) == [kind] * (kind is not Kind.BEYOND_LIMIT)


@pytest.mark.parametrize("name", LEGAL)
def test_what_is_just_legal(name):
    assert kinds(run(LEGAL[name])) == []


def test_one_load_meets_tensors_of_two_pitches():
    text = l1_load("?")
    for pitch, due in ((64, []), (70000, [Kind.BEYOND_LIMIT])):
        assert kinds(run(text, np.zeros((16, pitch), np.float16))) == due


def cycles(text):
    simulation = run(text)
    assert kinds(simulation) == []
    return simulation.report.cycles


def test_a_piecewise_copy_pays_only_for_the_pieces_that_it_needs():
    pieces = "{piecewise}"
    assert cycles(l1_load(65024, 16, pieces)) == cycles(l1_load(65024))
    rows = 16 * (CHIP_2201.gm_issue - CHIP_2201.gm_row_cycles)
    assert cycles(l1_load(65536, 16, pieces)) == pytest.approx(cycles(l1_load(65024)) + rows, abs=1)
    assert cycles(ub_load(4, 0, pieces)) == cycles(ub_load(4))
    assert cycles(ub_load(4, 3, pieces)) > cycles(ub_load(4))
    assert cycles(ub_load(4096, 0, pieces)) >= cycles(ub_load(4095))
