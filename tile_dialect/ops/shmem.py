"""The shmem family: reading, writing and signalling in the shared tensors of other ranks."""

from __future__ import annotations

from ..diagnostics import OpError
from ..hardware import Space
from ..shaped import Shaped
from .distributed import GROUP, I32, DistributedOp, Role
from .facts import Fact
from .opcode import Signature
from .options import Kind, Option

_RANK = Option("rank", Kind.INTEGER)
_ATOMIC = Option.choice("atomic", "set", "add")
_WINDOW = Role("win")
_SIGNAL = Role("sig", I32)


class BindTensorOp(DistributedOp):
    """`-> win`: a region of the group's shared window, placed alike on all ranks, and zero."""

    name = "tile.bind_tensor"
    facts = Fact.DISTRIBUTED
    shares_memory = False
    usual_core = None
    gives = (_WINDOW,)

    @classmethod
    def check_sizes(cls, named: dict[str, Shaped]) -> None:
        if not named["win"].is_static:
            raise OpError("a shared tensor needs a static shape")


class _TransferOp(DistributedOp):
    """Moves x to or from the copy of `win` on `rank`, converting where the types differ."""

    takes_offsets = True
    runtime_option = _RANK.name

    @classmethod
    def check_sizes(cls, named: dict[str, Shaped]) -> None:
        x, window = named["x"], named["win"]
        sizes = zip(x.shape[::-1], window.shape[::-1])
        if x.rank > window.rank or any(0 <= limit < size for size, limit in sizes):
            raise OpError(f"{x} does not fit in the shared tensor {window}")


class ShmemPutOp(_TransferOp):
    """`x, win ->`: `win[rank] = x`, or `+=` by `atomic`, with x in gm."""

    name = "tile.shmem_put"
    facts = Fact.COPY_OUT | Fact.DISTRIBUTED
    options = (GROUP, _RANK, _ATOMIC)
    takes = (Role("x"), _WINDOW)


class ShmemStoreOp(_TransferOp):
    """`x, win ->`: `win[rank] = x`, or `+=` by `atomic`, with x in ub."""

    name = "tile.shmem_store"
    facts = Fact.COPY_OUT | Fact.DISTRIBUTED
    options = (GROUP, _RANK, _ATOMIC)
    takes = (Role("x", space=Space.UB), _WINDOW)


class ShmemGetOp(_TransferOp):
    """`win -> x`: `win[rank]`, into gm."""

    name = "tile.shmem_get"
    facts = Fact.COPY_OUT | Fact.DISTRIBUTED
    options = (GROUP, _RANK)
    takes = (_WINDOW,)
    gives = (Role("x"),)


class ShmemLoadOp(_TransferOp):
    """`win -> x`: `win[rank]`, into ub."""

    name = "tile.shmem_load"
    facts = Fact.COPY_IN | Fact.DISTRIBUTED
    options = (GROUP, _RANK)
    takes = (_WINDOW,)
    gives = (Role("x", space=Space.UB),)


class ShmemSetOp(DistributedOp):
    """`win ->`: clears this rank's copy. `is_data` tells a data tensor from a signal tensor."""

    name = "tile.shmem_set"
    facts = Fact.COPY_OUT | Fact.DISTRIBUTED
    options = (GROUP, Option("is_data", Kind.FLAG, default=True))
    takes = (_WINDOW,)

    @classmethod
    def check(cls, sig: Signature) -> None:
        super().check(sig)
        if not sig.options["is_data"]:
            _SIGNAL.check(sig.inputs[0])


class ShmemSignalOp(DistributedOp):
    """`sig ->`: sets or adds `value` on a counter of `rank`, or with `notify_all` of every rank."""

    name = "tile.shmem_signal"
    facts = Fact.COPY_OUT | Fact.DISTRIBUTED
    takes_offsets = True
    options = (
        GROUP,
        Option(_RANK.name, Kind.INTEGER, default=0),
        _ATOMIC,
        Option("value", Kind.INTEGER, default=1),
        Option.flag("notify_all"),
    )
    runtime_option = _RANK.name
    takes = (_SIGNAL,)


class ShmemWaitUntilOp(DistributedOp):
    """`sig ->`: waits until this rank's counter equals `expected`, then zeroes it if `reset`."""

    name = "tile.shmem_wait_until"
    task_kind = "AICPU"
    usual_core = None
    takes_offsets = True
    options = (GROUP, Option("expected", Kind.INTEGER, required=True), Option.flag("reset"))
    takes = (_SIGNAL,)
