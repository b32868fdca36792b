"""The shmem family: reading, writing and signalling in the shared tensors of other ranks."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise

from xdsl.ir import Operation

from ..chips import Chip
from ..diagnostics import OpError
from ..dtypes import DType
from ..hardware.units import Space
from ..types.indices import IndexMath, Indices, Window
from ..types.shaped import Shaped
from .cast import CAST_PAIRS, CastOp
from .copy import CopyInOp, CopyOutOp
from .distributed import GROUP, I32, DistributedOp, Role
from .facts import Fact
from .opcode import Footprint, Placement, Signature
from .options import Kind, Option, read_options
from .transfer import INPLACE, require_inside, with_leading_ones

_RANK = Option("rank", Kind.INTEGER)
_ATOMIC = Option.choice("atomic", "set", "add")
_SOURCE = Role("win", is_shared=True)
_TARGET = Role("win", is_shared=True, is_written=True)
_SIGNAL = Role("sig", I32, is_shared=True, is_written=True)

_COUNTER_RANGE = range(-(2**31), 2**31)


class BindTensorOp(DistributedOp):
    """`-> win`: a region of the group's shared window, placed alike on all ranks, and zero."""

    name = "tile.bind_tensor"
    facts = Fact.DISTRIBUTED
    shares_memory = False
    usual_core = None
    gives = (_TARGET,)

    @classmethod
    def check_sizes(cls, named: dict[str, Shaped]) -> None:
        if not named["win"].is_static:
            raise OpError("a shared tensor needs a static shape")


class ShmemTransferOp(DistributedOp):
    """Moves x to or from a window of the copy of `win` on `rank`, and converts it on the way."""

    takes_offsets = True
    runtime_option = _RANK.name

    @classmethod
    def ends(cls, sig: Signature) -> tuple[Shaped, Shaped]:
        """The source and the target."""
        return sig.inputs[0], (*sig.inputs[1:], *sig.results)[0]

    @classmethod
    def casts(cls, sig: Signature) -> list[Signature]:
        """The uses of `tile.cast` that convert x: by way of f32, where some chip needs that."""
        source, target = (end.dtype for end in cls.ends(sig))
        if source is target:
            return []
        types = [source, target]
        if not _on_every_chip(source, target) and _on_every_chip(source, DType.F32, target):
            types.insert(1, DType.F32)
        shape, options = cls.named(sig)["x"].shape, read_options(CastOp.options, {})
        return [
            Signature((Shaped(shape, a),), (Shaped(shape, b),), options) for a, b in pairwise(types)
        ]

    @classmethod
    def check(cls, sig: Signature) -> None:
        super().check(sig)
        for cast in cls.casts(sig):
            CastOp.check_types(cast)
        if cls.merge(sig):
            tile = sig.inputs[0]._replace(dtype=sig.inputs[1].dtype, space=Space.UB)
            CopyOutOp.check(Signature((tile, sig.inputs[1]), (), _ADDING))

    @classmethod
    def check_chip(cls, sig: Signature, chip: Chip) -> None:
        for cast in cls.casts(sig):
            CastOp.check_chip(cast, chip)

    @classmethod
    def check_sizes(cls, named: dict[str, Shaped]) -> None:
        x, window = named["x"], named["win"]
        sizes = zip(x.shape[::-1], window.shape[::-1])
        if x.rank > window.rank or any(0 <= limit < size for size, limit in sizes):
            raise OpError(f"{x} does not fit in the shared tensor {window}")

    def check_indices(self, sig: Signature, offsets: Sequence[Indices], valid: Indices) -> None:
        super().check_indices(sig, offsets, valid)
        for operand, given in zip(sig.inputs, offsets):
            require_inside(operand, given, with_leading_ones(valid or (0,), operand.rank))

    @classmethod
    def footprint(cls, sig: Signature, at: Placement, math: IndexMath) -> Footprint:
        """That of a plain store or load."""
        copy = CopyOutOp if len(sig.inputs) == 2 else CopyInOp
        return copy.footprint(sig._replace(options=read_options(copy.options, {})), at, math)

    @classmethod
    def destination(cls, input_count: int) -> int | None:
        return 1 if input_count == 2 else None

    @classmethod
    def merge(cls, sig: Signature) -> str | None:
        return "add" if sig.options.get(_ATOMIC.name) == "add" else None


_ADDING = read_options(CopyOutOp.options, {}) | {"atomic_add": True}


def _on_every_chip(*types: DType) -> bool:
    return all(pair in pairs for pair in pairwise(types) for pairs in CAST_PAIRS.values())


class ShmemPutOp(ShmemTransferOp):
    """`x, win ->`: `win[rank] = x`, or `+=` by `atomic`, with x in gm."""

    name = "tile.shmem_put"
    facts = Fact.COPY_OUT | Fact.DISTRIBUTED
    options = (GROUP, _RANK, _ATOMIC)
    takes = (Role("x"), _TARGET)


class ShmemStoreOp(ShmemTransferOp):
    """`x, win ->`: `win[rank] = x`, or `+=` by `atomic`, with x in ub."""

    name = "tile.shmem_store"
    facts = Fact.COPY_OUT | Fact.DISTRIBUTED
    options = (GROUP, _RANK, _ATOMIC)
    takes = (Role("x", space=Space.UB), _TARGET)


class ShmemGetOp(ShmemTransferOp):
    """`win -> x`: `win[rank]`, into gm. With `inplace`, a memref on that rank's own copy."""

    name = "tile.shmem_get"
    facts = Fact.COPY_OUT | Fact.DISTRIBUTED
    options = (GROUP, _RANK, INPLACE)
    takes = (_SOURCE,)
    gives = (Role("x"),)

    def verify_(self) -> None:
        super().verify_()
        if self.is_alias:
            _, offsets, valid, after = self.parts
            window, alias = self.ends(self.signature)
            sizes = zip(window.shape, alias.shape)
            is_same = window.rank == alias.rank and all(a == b or min(a, b) < 0 for a, b in sizes)
            if any(offsets) or valid or not is_same or window[1:] != alias[1:]:
                raise OpError("'inplace' gives all of win, as a memref of its shape and type")
            if after or len(self.results) > 1:
                raise OpError("'inplace' moves no data, so it has no tokens")

    @property
    def is_alias(self) -> bool:
        given = self.attributes.get(INPLACE.name)
        return given is not None and bool(INPLACE.read(given))


class ShmemLoadOp(ShmemTransferOp):
    """`win -> x`: `win[rank]`, into ub."""

    name = "tile.shmem_load"
    facts = Fact.COPY_IN | Fact.DISTRIBUTED
    options = (GROUP, _RANK)
    takes = (_SOURCE,)
    gives = (Role("x", space=Space.UB),)


class CounterOp(DistributedOp):
    """Works on the counters of a signal tensor. It is in a task with nothing but its like."""

    @classmethod
    def destination(cls, input_count: int) -> int:
        return 0

    @classmethod
    def check(cls, sig: Signature) -> None:
        super().check(sig)
        for name, value in sig.options.items():
            if type(value) is int and value not in _COUNTER_RANGE:
                raise OpError(f"'{name}' does not fit in an i32")

    def check_indices(self, sig: Signature, offsets: Sequence[Indices], valid: Indices) -> None:
        if valid:
            raise OpError("takes no valid shape")
        super().check_indices(sig, offsets, valid)
        require_inside(sig.inputs[0], offsets[0], (1,) * sig.inputs[0].rank)

    @classmethod
    def footprint(cls, sig: Signature, at: Placement, math: IndexMath) -> Footprint:
        rank = sig.inputs[0].rank
        sizes = (1,) * rank if cls.takes_offsets else at.valid[0]
        return Footprint((), Window(at.offsets[0] or (0,) * rank, sizes), sizes)


def has_counter_ops(leaf: Operation) -> bool:
    return any(isinstance(op, CounterOp) for op in leaf.walk())


class ShmemSetOp(CounterOp):
    """`win ->`: clears this rank's copy. `is_data` tells a data tensor from a signal tensor."""

    name = "tile.shmem_set"
    facts = Fact.COPY_OUT | Fact.DISTRIBUTED
    options = (GROUP, Option("is_data", Kind.FLAG, default=True))
    takes = (_TARGET,)

    @classmethod
    def check(cls, sig: Signature) -> None:
        super().check(sig)
        if not sig.options["is_data"]:
            _SIGNAL.check(sig.inputs[0])


class ShmemSignalOp(CounterOp):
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

    @classmethod
    def targets(cls, sig: Signature, size: int) -> Sequence[int]:
        """The ranks that it signals, in a group of this size."""
        return range(size) if sig.options["notify_all"] else [cls.runtime_value(sig)]

    @classmethod
    def merge(cls, sig: Signature) -> str | None:
        return "add" if sig.options[_ATOMIC.name] == "add" else None

    @classmethod
    def applied(cls, sig: Signature, counter: int) -> int:
        """What a counter becomes. It wraps."""
        total = sig.options["value"] + (counter if cls.merge(sig) else 0)
        return (total + 2**31) % 2**32 - 2**31


class ShmemWaitUntilOp(CounterOp):
    """`sig ->`: waits until this rank's counter equals `expected`, then zeroes it if `reset`."""

    name = "tile.shmem_wait_until"
    task_kind = "AICPU"
    usual_core = None
    takes_offsets = True
    options = (GROUP, Option("expected", Kind.INTEGER), Option.flag("reset"))
    runtime_option = "expected"
    takes = (_SIGNAL,)

    def writes(self, role: Role) -> bool:
        """Its window counts as written all the same, which keeps the waits on it in order."""
        return self.signature.options["reset"]
