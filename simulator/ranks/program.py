"""Runs the root on each rank. A task computes once those that it follows have, and no sooner."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from typing import Any

from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import BlockArgument, Operation

from ...lowering import npu
from ...tile_dialect.hardware.units import Pipe, Space
from ...tile_dialect.ops.call import CallOp
from ...tile_dialect.ops.control import GetDataOp
from ...tile_dialect.ops.distributed import GroupSizeOp, RankOp
from ...tile_dialect.ops.shmem import (
    BindTensorOp,
    ShmemSetOp,
    ShmemSignalOp,
    ShmemWaitUntilOp,
    has_counter_ops,
)
from ...tile_dialect.program import calls_by_leaf, storage_of
from ...tile_dialect.ranks.lockstep import Job, Lockstep, Wait
from ...tile_dialect.ranks.windows import SharedTensor
from ..execution.leaf import Leaf
from ..execution.machine import Machine
from ..execution.root import Program, Root
from ..execution.routine import Action
from ..execution.steering import Outputs
from ..state.memory import READ, WRITE, Copies, Mode, Storage, StorageWindow, View, common_modes
from ..state.steps import GlobalAccess, Work
from ..state.task_graph import Node
from .counters import CounterLeaf, Request, SignalLog


class Group:
    """What the ranks have in common. One machine serves them all, as tasks compute one by one."""

    def __init__(self, module: ModuleOp, size: int, machine: Machine, shuffle: int | None) -> None:
        self.machine, self.signals = machine, SignalLog()
        self.lockstep = Lockstep(size, machine.budget, shuffle)
        self.leaves: dict[tuple[str, Outputs], Leaf] = {}
        self.finished: list[tuple[int, Node]] = []
        """Each node that has run, with the round in which it did."""
        self.copies, self.store_modes = cache(self._copies), cache(_store_modes)
        self._sharing_a_leaf = {
            call for calls in calls_by_leaf(module).values() if len(calls) > 1 for call in calls
        }

    def blamed(self, task: Node, op: Operation) -> Operation:
        """What a report names for an op of a task. A leaf has the lines of just one call."""
        return task.op if isinstance(task.op, CallOp) and task.op in self._sharing_a_leaf else op

    def _copies(self, tensor: SharedTensor) -> list[View]:
        windows, shaped = self.lockstep.windows, tensor.shaped
        copies, views = Copies(windows, []), list[View]()
        for rank in range(windows.size):
            storage = Storage(tensor.name, Space.GM, shaped.storage_bytes, rank=rank)
            storage.copies = copies
            copies.storages.append(storage)
            views.append(View.at(storage, 0, shaped, tensor.on(rank)))
        return views


class RankProgram(Program):
    def __init__(
        self, module: ModuleOp, group: Group, rank: int, on_task: Callable[[], object]
    ) -> None:
        super().__init__(module, group.machine, on_task)
        self.group, self.rank = group, rank
        self._leaves = group.leaves
        self._jobs: list[Job] = []
        """By node number."""

    def new_root(self, function: func.FuncOp) -> Root:
        return _RankRoot(function, self)

    def new_leaf(self, function: func.FuncOp, outputs: Outputs) -> Leaf:
        if has_counter_ops(function):
            return CounterLeaf(function, self.machine)
        return super().new_leaf(function, outputs)

    def bind(self, op: BindTensorOp) -> View:
        view = self.group.copies(self.group.lockstep.windows.bind(op, self.rank))[self.rank]
        self.machine.allocations.append(view.storage)
        return view

    def run_task(
        self,
        op: CallOp,
        leaf: Leaf,
        arguments: Sequence[Any],
        windows: Iterable[tuple[StorageWindow, bool]],
        tokens: Iterable[Node | None],
    ) -> Node:
        by_number = self.group.store_modes(self.function(op.callee))
        stores: dict[Storage, Mode]
        stores = common_modes((arguments[n].storage, mode) for n, mode in by_number.items())
        # A signal lands on any rank, so the window that its call declares means nothing.
        signals = isinstance(leaf, CounterLeaf) and leaf.kind is ShmemSignalOp
        declared = [(window, writes) for window, writes in windows if not (writes and signals)]
        node = self.add_task(op, leaf, declared, stores, tokens)
        # The order of atomic stores shows in the last bits of a sum.
        is_atomic = any(x.copies is not None and mode != WRITE for x, mode in stores.items())
        self._submit(node, self._task(node, leaf, arguments), in_rank_order=is_atomic)
        return node

    def read_in_root(self, op: GetDataOp, window: StorageWindow) -> None:
        node = self.add_read(op, window)
        self.group.lockstep.finish(self._submit(node, self._finish(node)))
        if window.storage.copies is None:
            self.traffic.check_written(node.accesses[0])

    def record_traffic(self, accesses: Sequence[GlobalAccess]) -> None:
        """Shared tensors start as zeros, and other ranks write them."""
        super().record_traffic([access for access in accesses if access.storage.copies is None])

    def _submit(self, node: Node, steps: Iterator[Wait], *, in_rank_order: bool = False) -> Job:
        """Makes the job of a node, and of the meeting points that the graph has got since."""
        lockstep, jobs = self.group.lockstep, self._jobs
        for new in self.graph.nodes[len(jobs) :]:
            new.rank, after = self.rank, [jobs[earlier.number] for earlier in new.after]
            if new is node:
                jobs.append(lockstep.submit(self.rank, steps, after, in_rank_order=in_rank_order))
            else:
                jobs.append(lockstep.submit(self.rank, self._finish(new), after))
        return jobs[node.number]

    def _finish(self, node: Node) -> Iterator[Wait]:
        self.group.finished.append((self.group.lockstep.round, node))
        yield from ()

    def _task(self, node: Node, leaf: Leaf, arguments: Sequence[Any]) -> Iterator[Wait]:
        assert node.op is not None
        with self.machine.log.in_task(leaf.function, node.op):
            self.record(node, leaf, *leaf.run(arguments))
        if isinstance(leaf, CounterLeaf):
            requests, leaf.requests = leaf.requests, []
            for request in requests:
                if isinstance(request.op, ShmemSignalOp):
                    self.group.signals.signal(node, request, self.group.blamed(node, request.op))
                elif isinstance(request.op, ShmemSetOp):
                    request.values[...] = 0
                else:
                    yield from self._wait(node, request)
            if leaf.core is None:
                node.delay = self.machine.chip.cycles(self.machine.chip.task_pickup_us)
        yield from self._finish(node)

    def _wait(self, task: Node, request: Request) -> Iterator[Wait]:
        """Each wait of a task is a node of its own, between the task and what that followed."""
        (_, sig, window), op = request, self.group.blamed(task, request.op)
        yield Wait(op, request.values, ShmemWaitUntilOp.runtime_value(sig))
        node = Node(task.number, task.after, request.op, rank=self.rank)
        task.after = [node]
        assert window.region is not None
        work = Work(op, request.op.opcode, Pipe.S, 0, (), in_order=True)
        mode = WRITE if sig.options["reset"] else READ
        node.accesses = [GlobalAccess(window.storage, window.region, mode, work)]
        name = self.group.lockstep.windows.describe(request.values)
        self.group.signals.meet(node, request, op, name)
        yield from self._finish(node)


def _store_modes(leaf: func.FuncOp) -> dict[int, Mode]:
    """For each argument that instructions write: the kind of their stores, if all are of one."""
    return common_modes(
        (storage.index, op.opcode.merge(op.signature) or WRITE)
        for op in leaf.walk()
        if isinstance(op, npu.Instruction)
        for operand in op.parts.outs
        if isinstance(storage := storage_of(operand.memref), BlockArgument)
    )


class _RankRoot(Root):
    def __init__(self, function: func.FuncOp, program: RankProgram) -> None:
        self._rank_program = program
        super().__init__(function, program)

    def decode_own(self, op: Operation) -> Action | None:
        match op:
            case BindTensorOp():
                return self.assign(op.result, (), lambda: self._rank_program.bind(op))
            case RankOp():
                return self.preset(op.result, self._rank_program.rank)
            case GroupSizeOp():
                return self.preset(op.result, self._rank_program.group.lockstep.windows.size)
            case _:
                return super().decode_own(op)
