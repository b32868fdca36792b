"""Which earlier ops of a rank an op must follow, because they use the same elements of a memref."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cache
from typing import Any

from xdsl.interpreter import Interpreter
from xdsl.ir import Operation

from ..diagnostics import OpError
from ..host.lazy import Array, np
from ..interpreter.reference import Tile, array_of, resolve
from ..ops import shmem
from ..ops.call import CallOp
from ..ops.control import GetDataOp
from ..ops.opcode import Placement
from ..ops.transfer import TransferOp
from ..program import Effects
from ..types.indices import IndexMath, Window
from ..types.recast import Memory, Recast
from ..types.shaped import Shaped
from .lockstep import Job
from .windows import Windows


class _Mode(Enum):
    READ = auto()
    WRITE = auto()
    POLL = auto()
    """That of a wait. Waits do not hold one another back."""


@dataclass(eq=False, slots=True)
class _Users:
    """The latest jobs that use one part of a storage in one way, and those that they all follow."""

    part: Array
    start: int
    end: int
    mode: _Mode = _Mode.WRITE
    latest: list[Job] = field(default_factory=list[Job])
    earlier: list[Job] = field(default_factory=list[Job])


Use = tuple[object, Array, _Mode]
"""A storage, the part of it that an op uses, and how."""


class MemoryOrder:
    """It remembers only the jobs that have been put off."""

    def __init__(
        self, windows: Windows, effects: Effects, join: Callable[[Iterable[Job]], list[Job]]
    ) -> None:
        self._windows, self._effects, self._join = windows, effects, join
        self._users: dict[object, dict[object, _Users]] = defaultdict(dict)
        self._modes_of = cache(self._modes)

    def uses(self, interpreter: Interpreter, op: Operation, args: Sequence[Any]) -> list[Use]:
        memories = list(args)
        if isinstance(op, shmem.ShmemTransferOp) and not op.is_alias:
            sig = op.signature
            last = len(sig.inputs) - 1
            peer = args[last + 1] if op.scalar else op.runtime_value(sig)
            memories[last] = self._windows.on_rank(args[last], peer)
        if not (modes := self._modes_of(op)):
            return []
        windows: dict[int, list[Window]] = defaultdict(list)
        with suppress(OpError):  # the op itself reports it, when it runs
            for number, window in _windows_of(interpreter, op, args):
                windows[number].append(window)
        return [
            (self._windows.storage(memories[number]), part, mode)
            for number, mode in modes
            for part in _parts(interpreter, memories[number], windows[number])
        ]

    def predecessors(self, uses: Iterable[Use]) -> Iterator[Job]:
        for storage, part, mode in uses:
            start, end = np.lib.array_utils.byte_bounds(part)
            known = self._users[storage]
            for key, users in list(known.items()):
                if users.start < end and start < users.end and np.shares_memory(part, users.part):
                    yield from users.earlier
                    if mode is not users.mode or mode is _Mode.WRITE:
                        users.latest = self._join(users.latest)
                        yield from users.latest
                    if not users.latest and all(job.is_done for job in users.earlier):
                        del known[key]

    def put_off(self, job: Job, uses: Iterable[Use]) -> None:
        for storage, part, mode in uses:
            bounds = np.lib.array_utils.byte_bounds(part)
            key = bounds, part.shape, part.strides
            users = self._users[storage].setdefault(key, _Users(part, *bounds))
            if mode is not users.mode or mode is _Mode.WRITE:
                users.earlier, users.latest = self._join([*users.latest, *users.earlier]), []
            users.mode = mode
            users.latest.append(job)

    def _modes(self, op: Operation) -> list[tuple[int, _Mode]]:
        """For each operand that is used. Only tokens order a signal."""
        kinds = {type(inner) for inner in self._effects.body_of(op).walk()}
        polls = shmem.ShmemWaitUntilOp in kinds
        return [
            (number, _Mode.POLL if polls else _Mode.WRITE if writes else _Mode.READ)
            for value, writes in self._effects.of_op(op)
            for number, operand in enumerate(op.operands)
            if operand is value and not (writes and shmem.ShmemSignalOp in kinds)
        ]


def _windows_of(
    interpreter: Interpreter, op: Operation, args: Sequence[Any]
) -> Iterator[tuple[int, Window]]:
    """By operand. One that gets no window is used as a whole."""
    if isinstance(op, CallOp):
        yield from ((x.argument, Window(x.offsets, x.sizes)) for x in op.windows)
    elif isinstance(op, GetDataOp | shmem.ShmemWaitUntilOp):
        yield 0, Window(op.parts.offsets[0], (1,) * Shaped.of(op.operands[0]).rank)
    elif isinstance(op, TransferOp | shmem.ShmemTransferOp):
        sig, parts = op.signature, op.parts
        # The valid shape of a tensor that is not there yet is at most its static one.
        sizes = [
            x.valid if isinstance(x, Tile) else getattr(array_of(x), "shape", shaped.shape)
            for x, shaped in zip(args, sig.inputs)
        ]
        is_reshaped = op.addressed(sig, list(map(array_of, args)))[0] is not sig
        if min(map(min, sizes)) >= 0 and not is_reshaped:
            offsets = tuple(resolve(interpreter, given) for given in parts.offsets)
            placement = Placement(tuple(sizes), offsets, resolve(interpreter, parts.valid))
            footprint, written = op.footprint(sig, placement, IndexMath()), op.written_input
            yield from zip((n for n in range(len(sizes)) if n != written), footprint.reads)
            if written is not None:
                yield written, footprint.write


def _parts(interpreter: Interpreter, memory: Memory, windows: Sequence[Window]) -> list[Array]:
    if isinstance(memory, Recast):
        return [memory.base]
    parts: list[Array] = []
    for window in windows:
        starts = resolve(interpreter, window.offsets) or (0,) * memory.ndim
        sizes = resolve(interpreter, window.sizes) or memory.shape
        box = (slice(max(at, 0), max(at + size, 0)) for at, size in zip(starts, sizes))
        parts.append(memory[tuple(box)])
    return parts or [memory]
