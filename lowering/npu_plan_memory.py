"""`npu-plan-memory`: gives each buffer an aligned address within its memory.

    %t = npu.buffer : !ub_buffer    becomes    %t = npu.buffer {address = 4096} : !ub_buffer

It needs converted leaves. It guarantees that buffers which are live together do not overlap, or
it fails with the buffers that are live where the memory is fullest.
"""

from __future__ import annotations

from dataclasses import dataclass

from ..tile_dialect.diagnostics import CompileError
from ..tile_dialect.hardware import Space
from ..transforms.addresses import fullest_step, overflow_error, packed_size
from .in_place import Reach, find_hosts, run_in_place
from .leaves import Leaf, LeafPass
from .lifetimes import Lifetimes
from .resting import rested_addresses
from .sites import Sites
from .stages import Stage


@dataclass(frozen=True)
class NpuPlanMemory(LeafPass):
    """Assigns addresses to the buffers of each leaf."""

    name = "npu-plan-memory"
    stage = Stage.PLANNED
    requires = (Stage.CONVERTED, "convert-tile-to-npu")

    def lower(self, leaf: Leaf) -> None:
        sites = Sites(leaf)
        lifetimes = Lifetimes(leaf.function, sites)
        for space in list(lifetimes.by_space):
            if not _assign(leaf, lifetimes, space):
                hosts = find_hosts(lifetimes.by_space[space], lifetimes, sites, Reach.ALL)
                run_in_place(hosts, sites)
                lifetimes = Lifetimes(leaf.function, sites)
                if not _assign(leaf, lifetimes, space):
                    raise _overflow(leaf, lifetimes, space)


def _assign(leaf: Leaf, lifetimes: Lifetimes, space: Space) -> bool:
    buffers, free = lifetimes.by_space[space], leaf.chip.memories[space].free
    addresses = rested_addresses(buffers, lifetimes.live_bytes(space), free)
    for buffer, address in zip(buffers, addresses or ()):
        buffer.op.set_address(address)
    return addresses is not None


def _overflow(leaf: Leaf, lifetimes: Lifetimes, space: Space) -> CompileError:
    buffers = lifetimes.by_space[space]
    spans = [buffer.lifetime for buffer in buffers]
    step, _ = fullest_step(spans)
    live = [(b.op.result.name_hint, b.size) for b in buffers if b.first <= step <= b.last]
    advice = "use smaller tiles, or split the subgraph"
    needed = packed_size(spans, 1)
    return overflow_error(lifetimes.ops[step], leaf.chip, space, needed, live, advice)
