"""Leaves that signal, wait or clear counters, and the record of which signals each wait saw."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple, cast

from xdsl.dialects import func
from xdsl.ir import Operation

from ...lowering import npu
from ...tile_dialect.diagnostics import OpError
from ...tile_dialect.hardware.units import Core, Pipe, Space
from ...tile_dialect.host.lazy import Array, np
from ...tile_dialect.ops.opcode import Signature
from ...tile_dialect.ops.shmem import CounterOp, ShmemSetOp, ShmemSignalOp, ShmemWaitUntilOp
from ...tile_dialect.ranks.windows import NOT_SHARED
from ..execution.leaf import Leaf
from ..execution.machine import Machine
from ..execution.routine import Action, Registers, located
from ..state.memory import WRITE, OutOfBoundsError, Storage, StorageWindow, View
from ..state.steps import Work
from ..state.task_graph import Node


class Request(NamedTuple):
    """What a task asks of one window of counters."""

    op: CounterOp
    sig: Signature
    window: StorageWindow

    @property
    def values(self) -> Array:
        return cast(Array, self.window.array)


class CounterLeaf(Leaf):
    """Running it only lists its requests. A leaf of waits has no core: the AICPU polls."""

    def __init__(self, function: func.FuncOp, machine: Machine) -> None:
        self.kind = next(type(op) for op in function.walk() if isinstance(op, CounterOp))
        self.requests: list[Request] = []
        super().__init__(function, machine, frozenset())
        self.core = None if self.kind is ShmemWaitUntilOp else Core.AIV

    def decode(self, op: Operation) -> Action | None:
        if isinstance(op, CounterOp | npu.Instruction) and type(op) is not self.kind:
            raise OpError(f"cannot be in one leaf with {self.kind.name}")
        return self._decode_request(op) if isinstance(op, CounterOp) else super().decode(op)

    def _decode_request(self, op: CounterOp) -> Action:
        static, (inputs, (offsets, *_), _, _) = op.signature, op.parts
        tensor, scalar, rank = self.slot(inputs[0]), self.reader(inputs[1:]), static.inputs[0].rank
        place = self.reader((*(offsets or (0,) * rank), *(1,) * rank))
        signature = cache(static.with_scalar)
        work = Work(op, op.opcode, Pipe.S, self.machine.chip.gm_issue, (), in_order=True)
        work.global_mode = op.merge(static) or WRITE
        if isinstance(op, ShmemSetOp):
            work.cycles = self.machine.chip.paths[Space.UB, Space.GM].latency

        def run(registers: Registers) -> None:
            sig = signature(*scalar(registers)) if op.scalar else static
            try:
                for view in _copies(op, sig, registers[tensor]):
                    window = view.window(place(registers)) if op.takes_offsets else view.clipped()
                    if not isinstance(window.array, np.ndarray):
                        raise OpError(f"needs the contents of {view.storage.name} as i32 values")
                    self.requests.append(Request(op, sig, window))
                    if self.kind is not ShmemWaitUntilOp:
                        self._issue(work, window)
            except OutOfBoundsError as error:
                self.report_out_of_bounds(op, op.opcode, error)
            except OpError as error:
                raise located(op, error) from None

        return run


def _copies(op: CounterOp, sig: Signature, view: View) -> Iterator[View]:
    if (copies := view.storage.copies) is None:
        raise OpError(NOT_SHARED)
    if isinstance(op, ShmemSignalOp):
        return map(view.on_rank, op.targets(sig, len(copies.storages)))
    return iter([view])


@dataclass(frozen=True, eq=False)
class Signal:
    node: Node
    op: Operation
    before: int
    after: int
    adds: bool
    previous: Match | None
    """The last wait on its counter that was met before it came."""


@dataclass(frozen=True, eq=False)
class Match:
    """A wait that was met, and the signals that its counter had got since the last."""

    node: Node
    op: Operation
    counter: str
    expected: int
    resets: bool
    signals: list[Signal]


@dataclass
class _Counter:
    last: Match | None = None
    signals: list[Signal] = field(default_factory=list[Signal])


class SignalLog:
    def __init__(self) -> None:
        self.signals: dict[Node, list[Signal]] = {}
        self.matches: dict[Node, Match] = {}
        self._counters: dict[tuple[Storage, int], _Counter] = {}

    def signal(self, node: Node, request: Request, op: Operation) -> None:
        """Changes a counter."""
        before, counter = request.values.item(), self._counter(request.window)
        after = request.values[...] = ShmemSignalOp.applied(request.sig, before)
        adds = ShmemSignalOp.merge(request.sig) is not None
        counter.signals.append(Signal(node, op, before, after, adds, counter.last))
        self.signals.setdefault(node, []).append(counter.signals[-1])

    def meet(self, node: Node, request: Request, op: Operation, name: str) -> None:
        """Ends a wait."""
        counter, resets = self._counter(request.window), request.sig.options["reset"]
        match = Match(node, op, name, request.values.item(), resets, counter.signals)
        counter.last, counter.signals, self.matches[node] = match, [], match
        if resets:
            request.values[...] = 0

    def _counter(self, window: StorageWindow) -> _Counter:
        assert window.region is not None
        return self._counters.setdefault((window.storage, window.region.start), _Counter())
