"""What pipes and instructions wait for, against hand calculations."""

import pytest

from support.timelines import (
    CHAIN,
    EXP_CYCLES,
    LOAD_CYCLES,
    LOAD_LATENCY,
    PICKUP,
    STORE_CYCLES,
    STORE_LATENCY,
    TASK_CYCLES,
    WARM_TASK_CYCLES,
    program,
    recorded,
)
from tilec.simulator.analysis.links import instructions
from tilec.simulator.analysis.stalls import State, stalls
from tilec.tile_dialect.hardware.units import Core, Pipe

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
    assert states[State.NO_TASK] == pytest.approx(WARM_TASK_CYCLES / 2)
    assert sum(states.values()) == pytest.approx(TASK_CYCLES + WARM_TASK_CYCLES)


def test_an_instruction_knows_what_it_waited_for():
    load, exp, store = instructions(*recorded(program(*CHAIN)))
    assert (load.stalled, load.producer) == (0, None)
    assert exp.stalled == pytest.approx(WAIT_FOR_LOAD - 1)
    assert (exp.producer.span, store.producer.span) == (load.span, exp.span)
