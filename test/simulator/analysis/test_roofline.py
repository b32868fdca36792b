"""The roofline against hand calculations."""

import pytest

from support.npu_programs import buffer, one_task
from support.timelines import (
    CHAIN,
    LOAD,
    TASK_CYCLES,
    TILE,
    WARM_TASK_CYCLES,
    program,
    recorded,
)
from tilec.simulator.analysis.roofline import active_cycles, roofline
from tilec.tile_dialect.chips import CHIP_2201
from tilec.tile_dialect.hardware.units import Core


def test_the_roofline_of_a_vector_leaf():
    timeline = recorded(program(*CHAIN, calls=["ab", "cd", "be"]))
    (point,) = roofline(timeline, CHIP_2201)
    assert (point.core, point.operations, point.gm_bytes) == (Core.AIV, 3 * 32 * 128, 6 * TILE)
    assert point.cycles == pytest.approx(TASK_CYCLES + WARM_TASK_CYCLES)
    # A core takes two cycles for the exp of 64 floats.
    assert point.peak == 48 * 64 / 2


@pytest.mark.parametrize(("operand", "total", "depth"), [("f16", "f32", 16), ("i8", "i32", 32)])
def test_the_roofline_of_a_matmul(operand, total, depth):
    body = (
        buffer("%a", f"32x64x{operand}", 0, "l0a"),
        buffer("%b", f"64x96x{operand}", 0, "l0b"),
        buffer("%c", f"32x96x{total}", 0, "l0c"),
        "npu.cube a_mul_b ins(%a, %b) outs(%c)",
    )
    (point,) = roofline(recorded(one_task({}, *body)), CHIP_2201)
    assert (point.core, point.operations) == (Core.AIC, 2 * 32 * 64 * 96)
    assert point.peak == 24 * 2 * 16 * 16 * depth


def test_a_copy_has_no_point():
    assert roofline(recorded(program(LOAD)), CHIP_2201) == []


def test_time_between_tasks_is_not_active():
    first, _, third = recorded(program(*CHAIN, calls=["ab", "bc", "cd"]))
    assert active_cycles([first, third]) == pytest.approx(first.end + third.end - third.picked)
    assert active_cycles([first, first]) == pytest.approx(TASK_CYCLES)
