"""`npu-plan-memory`: gives each buffer an aligned address within its memory.

    %t = npu.buffer : !ub_buffer    becomes    %t = npu.buffer {address = 4096} : !ub_buffer

It needs converted leaves. It guarantees that buffers which are live together do not overlap, or
it fails with the buffers that are live where the memory is fullest.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from ..tile_dialect.diagnostics import CompileError
from ..tile_dialect.hardware import Space
from ..transforms.addresses import (
    Lifetime,
    assign_addresses,
    extent,
    fullest_step,
    overflow_error,
)
from .leaves import Leaf, LeafPass
from .lifetimes import Buffer, Lifetimes
from .stages import Stage

_RESTS = (96, 24, 6, 0)
"""How many ops a buffer's memory rests after its last use, by preference.

Reusing at once what another pipe has just read costs a flag, and makes the two take turns.
"""


@dataclass(frozen=True)
class NpuPlanMemory(LeafPass):
    """Assigns addresses to the buffers of each leaf."""

    name = "npu-plan-memory"
    stage = Stage.PLANNED
    requires = (Stage.CONVERTED, "convert-tile-to-npu")

    def lower(self, leaf: Leaf) -> None:
        lifetimes = Lifetimes(leaf.function)
        for space, buffers in lifetimes.by_space.items():
            for buffer, address in zip(buffers, _addresses(leaf, lifetimes, space)):
                buffer.op.set_address(address)


def _addresses(leaf: Leaf, lifetimes: Lifetimes, space: Space) -> list[int]:
    buffers, memory = lifetimes.by_space[space], leaf.chip.memories[space]
    needed = 0
    for rest in _RESTS:
        rested = _rested(buffers, rest)
        if rest == 0 or fullest_step(rested)[1] <= memory.free:
            addresses = assign_addresses(rested, memory.alignment)
            if (needed := extent(rested, addresses)) <= memory.free:
                return addresses
    raise _overflow(leaf, lifetimes, space, needed)


def _rested(buffers: Sequence[Buffer], rest: int) -> list[Lifetime]:
    return [
        lifetime._replace(last=lifetime.last + rest) if crosses and not spans_loop else lifetime
        for _, lifetime, crosses, spans_loop in buffers
    ]


def _overflow(leaf: Leaf, lifetimes: Lifetimes, space: Space, needed: int) -> CompileError:
    buffers = lifetimes.by_space[space]
    step, _ = fullest_step([buffer.lifetime for buffer in buffers])
    live = [
        (op.result.name_hint, lifetime.size)
        for op, lifetime, _, _ in buffers
        if lifetime.first <= step <= lifetime.last
    ]
    advice = "use smaller tiles, or split the subgraph"
    return overflow_error(lifetimes.positions.ops[step], leaf.chip, space, needed, live, advice)
