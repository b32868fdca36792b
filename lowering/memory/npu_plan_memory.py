"""`npu-plan-memory`: gives each buffer an aligned address within its memory.

    %t = npu.buffer : !ub_buffer    becomes    %t = npu.buffer {address = 4096} : !ub_buffer

It needs converted leaves. It guarantees that buffers which are live together do not overlap.
Where they do not fit it runs more in place, and then spills. It fails, with the buffers that are
live there, only where what one instruction needs, and what cannot be spilled, is too much.
"""

from __future__ import annotations

from dataclasses import dataclass

from ...tile_dialect.diagnostics import CompileError
from ...tile_dialect.hardware.units import Space
from ...transforms.analysis.addresses import fullest_step, overflow_error, packed_size
from .. import npu
from ..analysis.lifetimes import Lifetimes
from ..analysis.sites import Sites
from ..conversion.legalization import mark_piecewise_copies, pad_to_whole_squares
from ..leaves import Leaf, LeafPass
from ..scheduling.in_place import Reach, find_hosts, run_in_place
from ..stages import Stage
from .live_range_padding import padded_addresses
from .spilling import spill


@dataclass(frozen=True)
class NpuPlanMemory(LeafPass):
    """Assigns addresses to the buffers of each leaf."""

    name = "npu-plan-memory"
    stage = Stage.PLANNED
    requires = (Stage.CONVERTED, "convert-tile-to-npu")

    def lower(self, leaf: Leaf) -> None:
        pad_to_whole_squares(leaf)  # the leaf may have been written by hand
        sites = Sites(leaf)
        lifetimes = Lifetimes(leaf.function, sites)
        # Repeating a copy from l1 keeps its source live for longer, so l1 comes last.
        for space in sorted(lifetimes.by_space, key=lambda space: space is Space.L1):
            if not _assign(leaf, lifetimes, space):
                lifetimes = _squeeze(sites, lifetimes, space)
        mark_piecewise_copies(leaf)  # spills add copies


def _assign(leaf: Leaf, lifetimes: Lifetimes, space: Space) -> bool:
    buffers, free = lifetimes.by_space.get(space, ()), leaf.chip.memories[space].free
    addresses = padded_addresses(buffers, lifetimes.live_bytes(space), free)
    for buffer, address in zip(buffers, addresses or ()):
        buffer.op.set_address(address)
    return addresses is not None


def _squeeze(sites: Sites, lifetimes: Lifetimes, space: Space) -> Lifetimes:
    """Takes ever dearer measures until the buffers have addresses, and gives their lifetimes."""
    leaf = sites.leaf
    # First only run more in place, then spill what does not fit, and at last all that can go.
    for room in (None, leaf.chip.memories[space].free, 0):
        if room is not None:
            spill(space, lifetimes, sites, room)
            lifetimes = Lifetimes(leaf.function, sites)
        if not room:
            buffers = lifetimes.by_space.get(space, ())
            run_in_place(find_hosts(buffers, lifetimes, sites, Reach.ALL), sites)
            lifetimes = Lifetimes(leaf.function, sites)
        if _assign(leaf, lifetimes, space):
            return lifetimes
    raise _overflow(leaf, lifetimes, space)


def _overflow(leaf: Leaf, lifetimes: Lifetimes, space: Space) -> CompileError:
    buffers = lifetimes.by_space[space]
    spans = [buffer.lifetime for buffer in buffers]
    step, _ = fullest_step(spans)
    live = [buffer for buffer in buffers if buffer.first <= step <= buffer.last]
    if isinstance(lifetimes.ops[step], npu.CopyOp):  # blame what it loads for
        step = min(buffer.last for buffer in live)
    listed = [(buffer.op.result.name_hint, buffer.size) for buffer in live]
    needed, advice = packed_size(spans, 1), "use smaller tiles"
    return overflow_error(lifetimes.ops[step], leaf.chip, space, needed, listed, advice)
