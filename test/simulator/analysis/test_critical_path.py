"""Critical paths against hand calculations."""

from dataclasses import replace

import pytest

from support.npu_programs import flag
from support.timelines import (
    CHAIN,
    EXP,
    EXP_CYCLES,
    LOAD,
    LOAD_CYCLES,
    LOAD_LATENCY,
    PICKUP,
    STORE,
    STORE_CYCLES,
    STORE_LATENCY,
    TASK_CYCLES,
    WARM_TASK_CYCLES,
    program,
    recorded,
)
from tilec.simulator.analysis.critical_path import Cause, critical_path, folded
from tilec.simulator.state.task_graph import Node
from tilec.simulator.timing.schedule import schedule
from tilec.tile_dialect.chips import CHIP_2201
from tilec.tile_dialect.hardware.units import Core

LOADED = [("copy_in", LOAD_CYCLES), (Cause.LATENCY, LOAD_LATENCY)]
STORED = [("copy_out", STORE_CYCLES), (Cause.LATENCY, STORE_LATENCY)]
STARTED = [(Cause.PICKUP, PICKUP), (Cause.ISSUE, 1)]
FLAG = [(Cause.SYNC, 1), (Cause.SYNC, 1)]


def lengths(timeline):
    return [
        (x.step.name if x.cause is Cause.WORK else x.cause, pytest.approx(x.end - x.start))
        for x in critical_path(timeline)
    ]


def path_of(*body, chip=CHIP_2201):
    return lengths(recorded(program(*body), chip))


def test_a_chain_is_all_critical():
    assert path_of(*CHAIN) == [*STARTED, *LOADED, *FLAG, ("exp", EXP_CYCLES), *FLAG, *STORED]


def test_work_in_the_shadow_of_other_work_is_not():
    assert path_of(*[EXP] * 10, LOAD) == [*STARTED, *[("exp", EXP_CYCLES)] * 10]
    assert path_of(EXP, LOAD) == [(Cause.PICKUP, PICKUP), (Cause.ISSUE, 2), *LOADED]


def test_a_wait_whose_flag_is_up_leaves_the_path_on_its_pipe():
    path = path_of(LOAD, *[EXP] * 6, flag("MTE2", "V"), EXP)
    exp = ("exp", EXP_CYCLES)
    assert path == [(Cause.PICKUP, PICKUP), (Cause.ISSUE, 2), *[exp] * 6, (Cause.SYNC, 1), exp]


def test_barriers():
    assert path_of(LOAD, "npu.barrier <MTE2>", LOAD)[2:5] == [*LOADED, ("copy_in", LOAD_CYCLES)]
    after = [(Cause.SYNC, 1), (Cause.ISSUE, 1), *STORED]
    assert path_of(LOAD, EXP, "npu.barrier <ALL>", STORE) == [*STARTED, *LOADED, *after]


def test_a_wait_on_the_scalar_unit_holds_up_the_issue():
    path = path_of(LOAD, flag("MTE2", "S"), STORE)
    assert path == [*STARTED, *LOADED, *FLAG, (Cause.ISSUE, 1), *STORED]


def test_a_full_queue_holds_up_another_pipe():
    # With two places, the fourth exp is issued when the second starts, and the load after it.
    path = path_of(*[EXP] * 4, LOAD, chip=replace(CHIP_2201, queue_depth=2))
    assert path == [*STARTED, ("exp", EXP_CYCLES), (Cause.ISSUE, 2), *LOADED]


def tasks_on_path(calls, chip=CHIP_2201):
    path = critical_path(recorded(program(*CHAIN, calls=calls), chip))
    return list(dict.fromkeys(x.task.node.number for x in path)), path[-1].end


def test_the_path_follows_edges():
    assert tasks_on_path(["ab", "cd", "be"]) == (
        [0, 2],
        pytest.approx(TASK_CYCLES + WARM_TASK_CYCLES),
    )


def test_the_path_follows_a_core_that_tasks_queue_for():
    chip = replace(CHIP_2201, cores={Core.AIC: 1, Core.AIV: 1})
    assert tasks_on_path(["ab", "cd", "ef"], chip)[0] == [0, 1, 2]


def test_the_path_crosses_ranks():
    (sent,) = recorded(program(EXP))
    signal = Node(1, [sent.node], delay=700)
    received = Node(2, [signal], core=Core.AIV, trace=sent.node.trace, rank=1)
    timeline = schedule([sent.node, signal, received], CHIP_2201, record=True)
    task = [*STARTED, ("exp", EXP_CYCLES)]
    assert lengths(timeline) == [*task, (Cause.SIGNAL, 700), *task]
    assert critical_path(timeline)[-1].core.rank == 1


def test_no_tasks_make_no_path():
    assert critical_path([]) == []


def test_folding_keeps_the_whole_time_and_the_longest_causes():
    path = critical_path(recorded(program(*CHAIN)))
    short = folded(path, 2)
    assert [x.cause for x in short] == [Cause.PICKUP, Cause.LATENCY]
    assert [(x.start, x.end) for x in short] == [(0, PICKUP), (PICKUP, path[-1].end)]
    assert folded(path, len(path)) == path
