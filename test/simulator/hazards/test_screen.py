"""Long loops are screened, and have just the hazards that checking every step finds."""

import random

import numpy as np
import pytest

import tilec.frontend as tl
from fuzz.mutation.mutators import MUTATORS, mutant
from support import parse, show
from support.mixed import attention
from support.npu_programs import buffer, flag, kinds, one_task, run
from support.rings import lagging
from support.running import compiled
from tilec.simulator.hazards import screen
from tilec.simulator.simulate import simulate
from tilec.simulator.state.hazard import HazardKind
from tilec.tile_dialect.chips import CHIP_3510, chip_of, described_chip, record_chip
from tilec.tile_dialect.diagnostics import CompileError
from tilec.tile_dialect.program import entry_function


@pytest.fixture
def verdicts(monkeypatch):
    """For each task that the screen looked at, whether it passed."""
    found, accepts = [], screen._Automaton.accepts

    def noting(*arguments):
        found.append(accepts(*arguments))
        return found[-1]

    monkeypatch.setattr(screen._Automaton, "accepts", noting)
    return found


def traced(function, *shapes, **tiles):
    """With all its work in a few tasks."""
    inputs = [np.zeros(shape, np.float16) for shape in shapes]
    module = tl.jit(function).lower(*inputs)
    record_chip(module, described_chip({"base": "910B1", "cube_cores": 1}))
    return compiled(show(module), **tiles), inputs


def long_product():
    return traced(np.matmul, (32, 4096), (4096, 32), cube_tile=(32, 128, 32))


def stream():
    return traced(lambda x: np.exp(x - x.max(-1, keepdims=True)), (64, 64), vec_tile=(1, 64))


def rings():
    text, inputs, _ = lagging(32, 20 * 64, lag=1)
    return compiled(text), inputs


def mixed():
    text, inputs, _ = attention((), 4096, 256, 32)
    module = parse(text)
    record_chip(module, described_chip({"base": "950PR_9579", "cube_cores": 1}))
    return compiled(show(module)), inputs


def outcome(module, inputs, **options):
    try:
        done = simulate(
            module, entry_function(module), inputs, chip_of(module), values=False, **options
        )
    except CompileError as error:
        return error.diagnostics
    return sorted(x.diagnostic.render() for x in done.hazards) or done.report


@pytest.mark.parametrize("subject", [long_product, stream, rings, mixed])
def test_mutants_of_compiled_loops(subject, verdicts):
    module, inputs = subject()
    assert outcome(module, inputs) == outcome(module, inputs, record=True)
    assert verdicts
    assert all(verdicts)
    rng = random.Random(0)
    for name in [*MUTATORS] * 2:
        if (broken := mutant(module, name, rng)) is not None:
            assert outcome(broken, inputs) == outcome(broken, inputs, record=True), name
    assert not all(verdicts)


def loop(count, *body):
    bounds = [f"%c{n} = arith.constant {n} : index" for n in {0, 1, count}]
    return [*bounds, f"scf.for %i = %c0 to %c{count} step %c1 {{", *body, "}"]


@pytest.mark.parametrize(("ahead", "expected"), [(14, set()), (15, {HazardKind.COUNTER_OVERFLOW})])
def test_a_counter_overflows_only_when_sixteen_sets_may_be_outstanding(ahead, expected, verdicts):
    ready, free = "<AIC, FIX, AIV0, V, 0>", "<AIV0, V, AIC, FIX, 1>"
    cube = [f"npu.set_cross_flag {ready}"] * ahead
    cube += loop(60, f"npu.set_cross_flag {ready}", f"npu.wait_cross_flag {free}")
    vector = loop(60, f"npu.wait_cross_flag {ready}", f"npu.set_cross_flag {free}")
    vector += [f"npu.wait_cross_flag {ready}"] * ahead
    cores = {"AIC": cube, "AIV0": vector}
    programs = (
        f"npu.core <{x}> {{\n" + "\n".join(own) + "\nnpu.end\n}" for x, own in cores.items()
    )
    assert set(kinds(run(one_task({}, *programs), chip=CHIP_3510, values=False))) == expected
    assert verdicts == [not expected]


@pytest.mark.parametrize("rows", [40, 400])
@pytest.mark.parametrize("is_ordered", [False, True])
def test_rows_of_gm_that_are_stored_and_loaded_again(rows, is_ordered, verdicts):
    """The larger has too many windows for the screen to follow, and is checked copy by copy."""
    row = "%x[%i, 0] size [1, 64]"
    body = f"npu.copy copy_out ins(%t) outs({row})", f"npu.copy copy_in ins({row}) outs(%u)"
    text = one_task(
        {"%x": f"memref<{rows}x64xf32>"},
        buffer("%t", "1x64xf32", 0),
        buffer("%u", "1x64xf32", 256),
        "npu.vector vec_dup outs(%t) {scalar = 1.0}",
        flag("V", "MTE3"),
        *loop(rows, body[0], flag("MTE3", "MTE2") * is_ordered, body[1], "npu.barrier <MTE2>"),
    )
    assert kinds(run(text, values=False)) == [HazardKind.RACE] * (not is_ordered)
    assert verdicts == [is_ordered or rows > 256]


def test_tasks_that_differ_in_trip_count_share_what_the_screen_has_learnt(monkeypatch):
    transitions, through = [], screen._Transition.through

    def counting(*arguments):
        transitions.append(arguments)
        return through(*arguments)

    monkeypatch.setattr(screen._Transition, "through", counting)
    counts = []
    for blocks in (24, 48):
        text, inputs, _ = lagging(32 * blocks, 64 * blocks, causal=True)
        assert outcome(compiled(text), inputs).tasks == blocks
        counts.append(len(transitions) - sum(counts))
    assert 0 < counts[1] <= counts[0] * 1.1
