"""Stalls, traffic, the roofline and the folded task graph, against hand calculations."""

import pytest

from support.npu_programs import buffer, one_task
from support.timelines import (
    CHAIN,
    CHAIN_CYCLES,
    EXP_CYCLES,
    LOAD,
    LOAD_CYCLES,
    LOAD_LATENCY,
    PICKUP,
    STORE_CYCLES,
    STORE_LATENCY,
    TILE,
    program,
    recorded,
)
from tilec.simulator.analysis.links import instructions
from tilec.simulator.analysis.roofline import active_cycles, roofline
from tilec.simulator.analysis.stalls import State, stalls
from tilec.simulator.analysis.task_groups import depths, leaf_of, task_groups
from tilec.simulator.analysis.throughput import throughput
from tilec.tile_dialect.chips import CHIP_2201
from tilec.tile_dialect.hardware import Core, Pipe

TASK = PICKUP + CHAIN_CYCLES
# The wait is the third step, and ends two cycles after the load's bytes have come.
WAIT_FOR_LOAD = 1 + LOAD_CYCLES + LOAD_LATENCY + 2 - 3


def test_each_cycle_of_a_pipe_has_one_state():
    found = stalls(recorded(program(*CHAIN)))
    assert found.pipes[Core.AIV, Pipe.V] == pytest.approx(
        {
            State.PICKUP: PICKUP,
            State.EMPTY: 3,
            Pipe.MTE2: WAIT_FOR_LOAD,
            State.BUSY: EXP_CYCLES,
            State.SYNC: 1,
            State.DONE: 1 + STORE_CYCLES + STORE_LATENCY,
        }
    )
    waits = {(x.held.name, x.reason): cycles for x, cycles in found.waits.items()}
    assert waits == pytest.approx(
        {("exp", Pipe.MTE2): WAIT_FOR_LOAD, ("copy_out", Pipe.V): WAIT_FOR_LOAD + EXP_CYCLES - 1}
    )


def test_stalls_are_means_over_the_cores_that_ran():
    # Two cores run three tasks in two waves.
    states = stalls(recorded(program(*CHAIN, calls=["ab", "cd", "be"]))).pipes[Core.AIV, Pipe.V]
    assert states[State.BUSY] == pytest.approx(1.5 * EXP_CYCLES)
    assert states[State.NO_TASK] == pytest.approx(TASK / 2)
    assert sum(states.values()) == pytest.approx(2 * TASK)


def test_an_instruction_knows_what_it_waited_for():
    load, exp, store = instructions(*recorded(program(*CHAIN)))
    assert (load.stalled, load.producer) == (0, None)
    assert exp.stalled == pytest.approx(WAIT_FOR_LOAD - 1)
    assert (exp.producer.span, store.producer.span) == (load.span, exp.span)


def test_traffic_over_time():
    interval, read, written = throughput(recorded(program(*CHAIN)), 100)
    assert interval == pytest.approx(TASK / 100)
    assert (sum(read) * interval, sum(written) * interval) == pytest.approx((TILE, TILE))
    assert (max(read), max(written)) == pytest.approx((110, 64))
    assert not any(read[: int(PICKUP / interval)])


def test_the_roofline_of_a_vector_leaf():
    timeline = recorded(program(*CHAIN, calls=["ab", "cd", "be"]))
    (point,) = roofline(timeline, CHIP_2201)
    assert (point.core, point.operations, point.gm_bytes) == (Core.AIV, 3 * 32 * 128, 6 * TILE)
    assert point.cycles == pytest.approx(2 * TASK)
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
    assert active_cycles([first, first]) == pytest.approx(TASK)


def test_groups_see_through_meeting_points_and_drop_implied_edges():
    # The last task overwrites %a, so it follows the first two as well as the third.
    timeline = recorded(program(*CHAIN, calls=["ab", "ac", "bd", "da"]))
    depth = depths(timeline)
    assert [depth[x.node.number] for x in timeline if x.cores] == [1, 1, 2, 3]
    groups = task_groups(timeline, lambda task: depth[task.node.number])
    assert [(len(x.tasks), x.after, x.column) for x in groups] == [
        (2, [], 0),
        (1, [0], 1),
        (1, [1], 2),
    ]
    (whole,) = task_groups(timeline, leaf_of)
    assert (len(whole.tasks), whole.after, whole.column) == (4, [0], 0)
