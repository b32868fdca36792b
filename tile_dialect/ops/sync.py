"""The sync family: flags and barriers written by hand. They have no operands and change no value.

They stay where they are written and lower to their `npu` counterparts. `npu-insert-sync` adds
whatever else the leaf needs, on other event ids.
"""

from __future__ import annotations

from typing import ClassVar

from ..diagnostics import OpError
from ..hardware.units import CORE_PIPES, EVENT_IDS, Core, Pipe
from .control import NopOp
from .facts import Calc, Fact
from .opcode import Signature
from .options import Kind, Option

CROSS_CORE_IDS = 16
MOST_OUTSTANDING = 15
"""A flag between cores counts in four bits."""

SUB_BLOCK = Option("sub_block", Kind.INTEGER)
"""On a load or store of ub in a mixed subgraph: the vector core that makes it."""

FLAG_OPTIONS = (
    Option("src_pipe", Kind.TEXT, required=True, choices=tuple(Pipe)),
    Option("dst_pipe", Kind.TEXT, required=True, choices=tuple(Pipe)),
    Option("event_id", Kind.INTEGER, required=True),
)


def check_flag(source: str, target: str, event: int) -> None:
    if source == target:
        raise OpError(f"a flag joins two pipes; inside {source} use a barrier")
    if not 0 <= event < EVENT_IDS:
        raise OpError(f"event ids run from 0 to {EVENT_IDS - 1}, not {event}")


def check_cross_flag(
    source: tuple[Core, str], target: tuple[Core, str], event: int, ids: int
) -> None:
    """Each end is a kind of core and its pipe."""
    if source[0] is target[0]:
        raise OpError("joins an AIC and an AIV, not two cores of one kind")
    for core, pipe in (source, target):
        if pipe not in CORE_PIPES[core]:
            raise OpError(f"an {core} has no pipe {pipe}")
    if source[1] == Pipe.S:
        raise OpError("the scalar unit cannot signal another core")
    if not 0 <= event < ids:
        raise OpError(f"ids run from 0 to {ids - 1}, not {event}")


def sub_blocks_of(sig: Signature) -> tuple[int, ...]:
    """Which vector core gets each result of a copy from a cube core."""
    if len(sig.results) == 2:
        return 0, 1
    return (sig.options.get("sub_block", 0),)


def check_sub_block(sig: Signature) -> None:
    if (block := sig.options.get(SUB_BLOCK.name)) not in (None, 0, 1):
        raise OpError(f"'{SUB_BLOCK.name}' must be 0 or 1, not {block}")


def _core_with(*pipes: str) -> Core | None:
    cores = [core for core, own in CORE_PIPES.items() if set(pipes) <= set(own)]
    if not cores:
        raise OpError(f"no core has both {' and '.join(pipes)}")
    return cores[0] if len(cores) == 1 else None


class SyncOp(NopOp):
    calc = Calc.SYNC
    input_counts = (0,)


class PipeSyncOp(SyncOp):
    """Orders the pipes of one core, and so belongs to one subgraph."""

    is_fence = True


class FlagOp(PipeSyncOp):
    options = FLAG_OPTIONS
    raises: ClassVar[bool]

    @classmethod
    def check(cls, sig: Signature) -> None:
        check_flag(*sig.options.values())
        cls.core(sig)

    @classmethod
    def core(cls, sig: Signature) -> Core | None:
        return _core_with(sig.options["src_pipe"], sig.options["dst_pipe"])


class SyncSrcOp(FlagOp):
    """Raises a flag once `src_pipe` has finished its earlier ops."""

    name = "tile.sync_src"
    facts = Fact.SYNC
    raises = True


class SyncDstOp(FlagOp):
    """Holds `dst_pipe` until the flag is up, then lowers it."""

    name = "tile.sync_dst"
    facts = Fact.SYNC
    raises = False


class BarrierOp(PipeSyncOp):
    drains: ClassVar[Pipe | None]
    """None for all pipes."""

    @classmethod
    def core(cls, sig: Signature) -> Core | None:
        return None if cls.drains is None else _core_with(cls.drains)


class BarVOp(BarrierOp):
    """Later ops of pipe V start only when its earlier ones are complete."""

    name = "tile.bar_v"
    printed = "BAR.V"
    drains = Pipe.V


class BarMOp(BarrierOp):
    """Later ops of pipe M start only when its earlier ones are complete."""

    name = "tile.bar_m"
    printed = "BAR.M"
    drains = Pipe.M


class BarAllOp(BarrierOp):
    """Later ops of the core start only when all of its earlier ones are complete."""

    name = "tile.bar_all"
    printed = "BAR.ALL"
    drains = None


class CrossCoreOp(SyncOp):
    """One half of a handshake between a cube core and a vector core.

    Inside one mixed subgraph it becomes a flag between its cores. Between two tasks it compiles to
    nothing, as their declared windows already order all that they share.
    """

    options = (
        *FLAG_OPTIONS,
        Option("src_core", Kind.TEXT, required=True, choices=tuple(Core)),
        Option("dst_core", Kind.TEXT, required=True, choices=tuple(Core)),
    )
    is_fence = True
    raises: ClassVar[bool]

    @property
    def handshake(self) -> tuple[object, ...]:
        """What its two halves have in common."""
        return tuple(self.signature.options.values())

    @classmethod
    def check(cls, sig: Signature) -> None:
        given = sig.options
        if given["src_core"] == given["dst_core"]:
            raise OpError("joins an AIC and an AIV; inside one core use tile.sync_src")
        source, target = ((Core(given[f"{x}_core"]), given[f"{x}_pipe"]) for x in ("src", "dst"))
        check_cross_flag(source, target, given["event_id"], CROSS_CORE_IDS)


class CvSyncSrcOp(CrossCoreOp):
    """Signals the other kind of core once `src_pipe` has finished its earlier ops."""

    name = "tile.cv_sync_src"
    raises = True


class CvSyncDstOp(CrossCoreOp):
    """Holds `dst_pipe` until the other kind of core has signalled."""

    name = "tile.cv_sync_dst"
    raises = False


class Phase1Op(SyncOp):
    """Marks the start of a kernel's opening loads. It compiles to nothing."""

    name = "tile.phase1"


class Phase2Op(SyncOp):
    """Marks the end of a kernel's opening loads. It compiles to nothing."""

    name = "tile.phase2"
