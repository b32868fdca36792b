"""Races in random leaves, against reachability between all pairs of instructions."""

import random
from itertools import combinations, product

import pytest

from support.npu_programs import buffer, kinds, one_task, run
from tilec.simulator.state.hazard import HazardKind

BUFFERS = {"%a": (0, 16), "%b": (128, 8), "%c": (256, 24), "%d": (640, 8)}
"""The address and the width of buffers of four rows of f32. Some of them overlap."""
PIPES = ("MTE2", "V", "MTE3")


def window(rng, names):
    """The text of a 2x8 window, and the elements under it."""
    name = rng.choice(names)
    address, width = BUFFERS.get(name, (1 << 20, 16))
    row, column = rng.randrange(3), rng.randrange(0, width, 8)
    places = product(range(row, row + 2), range(column, column + 8))
    return f"{name}[{row}, {column}] size [2, 8]", {
        address + 4 * (r * width + c) for r, c in places
    }


def random_leaf(rng):
    """Lines of text, and the pairs of lines that conflict with nothing to order them."""
    lines, work, raised = [], [], {}
    started = {pipe: set() for pipe in PIPES}
    finished = {pipe: set() for pipe in PIPES}
    while len(work) < 5:
        pipe, other = rng.sample(PIPES, 2)
        choice = rng.random()
        if choice < 0.06:
            source, read = window(rng, ["%x"] if pipe == "MTE2" else list(BUFFERS))
            target, written = window(rng, ["%x"] if pipe == "MTE3" else list(BUFFERS))
            opcode = {"MTE2": "copy_in", "V": "copy_ub_to_ub", "MTE3": "copy_out"}[pipe]
            work.append((len(lines), read, written, set(finished[pipe])))
            started[pipe].add(len(lines))
            lines.append(f"npu.copy {opcode} ins({source}) outs({target})")
        elif choice < 0.2:
            finished[pipe] |= started[pipe]
            lines.append(f"npu.barrier <{pipe}>")
        elif (pipe, other) in raised:
            finished[other] |= raised.pop((pipe, other))
            lines.append(f"npu.wait_flag <{pipe}, {other}, 0>")
        else:
            raised[pipe, other] = started[pipe] | finished[pipe]
            lines.append(f"npu.set_flag <{pipe}, {other}, 0>")
    races = {
        (first, second)
        for (first, read, written, _), (second, reads, writes, after) in combinations(work, 2)
        if first not in after and (written & (reads | writes) or read & writes)
    }
    return lines, races


@pytest.mark.parametrize("seed", range(4))
def test_a_race_is_reported_if_and_only_if_there_is_one(seed):
    rng = random.Random(seed)
    buffers = [buffer(name, f"4x{width}xf32", at) for name, (at, width) in BUFFERS.items()]
    first_line = len(buffers) + 2
    outcomes = set()
    for _ in range(20):
        lines, races = random_leaf(rng)
        simulation = run(one_task({"%x": "memref<4x16xf32>"}, *buffers, *lines), values=False)
        errors = [x.diagnostic for x in simulation.hazards if x.kind is HazardKind.RACE]
        reported = {
            (error.notes[0].position.line - first_line, error.position.line - first_line)
            for error in errors
        }
        assert reported <= races
        assert (HazardKind.RACE in kinds(simulation)) == bool(races)
        outcomes.add(bool(races))
    assert outcomes == {False, True}
