"""Hazards and time across ranks. Each program runs in two orders, which must agree."""

from dataclasses import replace

import numpy as np
import pytest

from support import parse
from support.ranks import compiled_for_ranks, reference_on, simulation_on
from tilec.simulator.state.hazard import HazardKind
from tilec.tile_dialect.chips import CHIP_2201
from tilec.tile_dialect.diagnostics import CompileError
from tilec.tile_dialect.hardware.units import Space
from tilec.tile_dialect.ranks.lockstep import DeadlockError

RANKS = 4
X = np.random.default_rng(0).standard_normal((RANKS, 2, 8), np.float32)
FIRST_LINE = 15


def program(*lines):
    return """!x = memref<2x8xf32>
        !ub = tensor<2x8xf32, #tile.space<ub>>
        !sig = memref<16xi32>
        !t = !tile.token
        func.func @f(%x: !x, %y: !x) {
          %c0 = arith.constant 0 : index
          %c1 = arith.constant 1 : index
          %me = tile.rank : () -> index
          %size = tile.group_size : () -> index
          %sum = arith.addi %me, %c1 : index
          %next = arith.remsi %sum, %size : index
          %win = tile.bind_tensor : () -> !x
          %sig = tile.bind_tensor : () -> !sig
          %own = tile.copy_in %x[0, 0] : (!x) -> !ub
        """ + "\n".join([*lines, "func.return }"])


def store(options="", to="%next", after=""):
    return (
        f"%sent = tile.shmem_store %own, %win[0, 0], {to} after [{after}] {{{options}}} "
        ": (!ub, !x, index) -> !t"
    )


def signal(options='atomic = "add"', after="%sent", at=0, to="%next", name=None):
    ends = (f"{name} = ", "!t") if name else ("", "()")
    return (
        f"{ends[0]}tile.shmem_signal %sig[{at}], {to} after [{after}] {{{options}}} "
        f": (!sig, index) -> {ends[1]}"
    )


def wait(expected=1, after="", at=0, name="%ready", options=""):
    return (
        f"{name} = tile.shmem_wait_until %sig[{at}] after [{after}] "
        f"{{expected = {expected}{options}}} : (!sig) -> !t"
    )


def load(after="%ready"):
    return f"""%got = tile.shmem_load %win[0, 0], %me after [{after}] : (!x, index) -> !ub
        %both = tile.add %got, %own : (!ub, !ub) -> !ub
        tile.copy_out %both, %y[0, 0] : (!ub, !x) -> ()"""


def agreed(text):
    """The hazards, outputs and report, which are the same in either order."""
    compiled = compiled_for_ranks(text)
    first, outputs = simulation_on(RANKS, compiled, X, 0 * X)
    shuffled, others = simulation_on(RANKS, compiled, X, 0 * X, shuffle=1)
    assert (shuffled.hazards, shuffled.report) == (first.hazards, first.report)
    if not first.hazards:
        assert [x.tobytes() for x in others] == [x.tobytes() for x in outputs]
    return first.hazards, outputs, first.report


TO_ALL = 'notify_all, atomic = "add"'
RING = X + np.roll(X, 1, 0)
SOUND = {
    "a ring": ([store(), signal(), wait(), load()], RING),
    "a wait before the signal that meets it": ([wait(), load(), store(), signal()], RING),
    "nops that join a store with a later wait": (
        [store(), signal(), wait(), "%join = tile.nop after [%sent, %ready] : () -> !t",
         "%again = tile.nop after [%join] : () -> !t", load("%again")],
        RING,
    ),
    "other counters for the two directions": (
        [store(), signal(at="%me"), "%back = arith.subi %size, %c1 : index",
         "%far = arith.addi %me, %back : index", "%last = arith.remsi %far, %size : index",
         wait(at="%last"), load()],
        RING,
    ),
    "a path through a third rank": (
        [store(), signal(to="%me", at=8), wait(at=8, name="%mine"), signal(TO_ALL, "%mine"),
         wait(RANKS), load()],
        RING,
    ),
    "a counter that is reset and used again after an answer": (
        [signal(TO_ALL, ""), wait(RANKS, name="%one", options=", reset"),
         signal(TO_ALL, "%one", at=8), wait(RANKS, at=8, name="%two"),
         store(after="%two"), signal(), wait(), load()],
        RING,
    ),
    "a task that picks its peers in a loop": (
        ["""%none = tile.nop : () -> !t
            %sent = scf.for %p = %c0 to %size step %c1 iter_args(%last = %none) -> (!t) {""",
         store('atomic = "add"', "%p", "%last").replace("%sent", "%one"),
         "scf.yield %one : !t } {subgraph = 0}", signal(TO_ALL), wait(RANKS), load()],
        X + np.cumsum(X, 0)[-1],
    ),
    "atomic stores": (
        [store('atomic = "add"', to="%c0"), signal(TO_ALL), wait(RANKS), load()],
        X + np.stack([((X[0] + X[1]) + X[2]) + X[3], *0 * X[1:]]),
    ),
}  # fmt: skip


@pytest.mark.parametrize("name", SOUND)
def test_sound_programs(name):
    lines, expected = SOUND[name]
    hazards, (y,), _ = agreed(program(*lines))
    assert hazards == []
    np.testing.assert_array_equal(y, expected)
    np.testing.assert_array_equal(reference_on(RANKS, parse(program(*lines)), X, 0 * X)[0], y)


RACE, OVERSHOOT, DEADLOCK = HazardKind.RANK_RACE, HazardKind.OVERSHOOT, HazardKind.DEADLOCK
# The lines, the one kind of hazard, words of its message, and the lines that it names.
FAULTY = {
    "a read with no wait": ([store(), load("")], RACE, "no signal orders", {0, 1}),
    "a read with no token": ([store(), signal(), wait(), load("")], RACE, "%win", {0, 3}),
    "a signal with no token": ([store(), signal(after=""), wait(), load()], RACE, "%win", {0, 3}),
    "a wait that the first zero meets": ([store(), wait(0), load()], RACE, "%win", {0, 2}),
    "two plain writes": ([store(to="%c0")], RACE, "of rank 0", {0}),
    "a plain write and an atomic one": (
        [store(), store('atomic = "add"', to="%me").replace("%sent", "%more")],
        RACE, "atomically updates", {0, 1},
    ),
    "a write after a read": (
        [store(), signal(), wait(), store(after="%ready").replace("%sent", "%more"), load()],
        RACE, "%win", {3, 4},
    ),
    "signals that set one counter": (
        [signal("", "", to="%c0")], RACE, "%sig", {0},
    ),
    "no signal": ([store(), wait(), load()], DEADLOCK, "equal 1, and it stays at 0", {1}),
    "all wait first": ([wait(), signal(after="%ready")], DEADLOCK, "rank 3 waits here", {0}),
    "too many signals": ([signal(TO_ALL, ""), wait(3)], DEADLOCK, "overshoots to 4", {1}),
    "a second signal that may come too soon": (
        [signal(after=""), wait(), signal(after="%ready")], OVERSHOOT, "%sig[0]", {1, 2},
    ),
    "a barrier that reuses its counter at once": (
        [signal(TO_ALL, ""), wait(RANKS, options=", reset"), signal(TO_ALL, "%ready"),
         wait(RANKS, name="%again")],
        OVERSHOOT, "before the wait has seen", {1, 2},
    ),
    "signals that cancel": (
        [signal(after=""), signal(after="", to="%me"), signal('atomic = "add", value = -1', ""),
         wait()],
        OVERSHOOT, "before or after the counter has that value", None,
    ),
    "a signal that may undo a reset": (
        [signal("", "", name="%one"), signal("", "%one"), wait(options=", reset")],
        OVERSHOOT, "before or after the reset", {1, 2},
    ),
}  # fmt: skip


@pytest.mark.parametrize("name", FAULTY)
def test_faulty_programs(name):
    lines, kind, words, named = FAULTY[name]
    hazards, _, _ = agreed(program(*lines))
    assert [hazard.kind for hazard in hazards] == [kind]
    report = hazards[0].diagnostic
    assert words in report.render()
    found = {x.position.line - FIRST_LINE for x in (report, *report.notes) if x.position}
    assert named is None or found == named


def test_the_reference_finds_a_deadlock_and_says_who_has_finished():
    text = program(signal(after="", to="%c0"), wait(RANKS))
    with pytest.raises(DeadlockError, match="3 of 4 rank") as caught:
        reference_on(RANKS, parse(text), X, X)
    assert "the ranks that have finished are 0" in str(caught.value)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (store(to="%size"), "there is no rank 4: the group has 4"),
        ("%a = memref.alloc() : !x\n" + store().replace("%win", "%a"), "is not shared"),
        (
            """%first = arith.cmpi eq, %me, %c0 : index
            scf.if %first { %a = tile.bind_tensor : () -> !x }
            %b = tile.bind_tensor : () -> !sig""",
            "must bind the same tensors in the same order",
        ),
    ],
)
def test_undefined_uses(line, message):
    with pytest.raises(CompileError, match=message):
        reference_on(RANKS, parse(program(line)), X, X)
    with pytest.raises(CompileError, match=message):
        simulation_on(RANKS, compiled_for_ranks(program(line)), X, X)


def test_a_missing_rank_is_not_blamed_on_an_op_that_the_program_lacks():
    with pytest.raises(CompileError, match=f":{FIRST_LINE}:\\d+: error: there is no rank 4"):
        simulation_on(RANKS, compiled_for_ranks(program(store(to="%size"))), X, X)


def test_a_signal_takes_the_link_and_a_wait_no_core():
    chip = CHIP_2201
    compiled = compiled_for_ranks(program(signal(after=""), wait()))
    alone, ring = (simulation_on(n, compiled, X[:n], X[:n])[0].report for n in (1, RANKS))
    pickups = 2 * chip.cycles(chip.task_pickup_us)
    due = alone.launch_cycles + pickups + chip.gm_issue + chip.paths[Space.UB, Space.GM].latency
    assert alone.cycles == pytest.approx(due, abs=1)
    assert ring.cycles == alone.cycles + chip.link_latency
    assert (ring.cores_used, ring.messages, ring.link_bytes) == ({"AIC": 0, "AIV": 1}, 4, 16)


def test_copies_share_the_link_and_overlap_with_compute():
    def time(*lines):
        compiled = compiled_for_ranks(f"""
            !x = memref<512x1024xf32>
            !a = tensor<1024x1024xf16>
            func.func @f(%x: !x, %a: !a) -> !a {{
              %me = tile.rank : () -> index
              %one = arith.constant 1 : index
              %other = arith.subi %one, %me : index
              %win = tile.bind_tensor : () -> !x
              {" ".join(lines)} : !a
            }}""")
        pair = replace(compiled, ranks=2)
        report = pair.time([(2, 512, 1024), (2, 1024, 1024)]).report
        return report.cycles - report.launch_cycles

    put = "tile.shmem_put %x, %win[0, 0], %other : (!x, !x, index) -> ()"
    matmul = "%c = tile.a_mul_b %a, %a : (!a, !a) -> !a func.return %c"
    sending, computing = time(put, "func.return %a"), time(matmul)
    on_the_wire = 2 * 2**20 / CHIP_2201.link_rate
    fixed = CHIP_2201.cycles(CHIP_2201.task_pickup_us) + CHIP_2201.link_latency
    # The rest is the first load, before which the link is idle.
    assert on_the_wire + fixed < sending < on_the_wire + 2 * fixed
    assert time(put, matmul) < max(sending, computing) + 0.2 * min(sending, computing)
