"""Runs the functions that make tasks. Each task computes when it is made, in program order."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation

from ...lowering import npu
from ...tile_dialect.diagnostics import OpError
from ...tile_dialect.hardware.units import Core, Pipe
from ...tile_dialect.host.limits import too_deep
from ...tile_dialect.ops.base import TileOp
from ...tile_dialect.ops.call import CallOp, DeclaredWindow
from ...tile_dialect.ops.control import GetDataOp, NopOp
from ...tile_dialect.program import Effects, callee_of, functions
from ..state.memory import READ, WRITE, Mode, Storage, StorageWindow, View, common_modes
from ..state.steps import Access, GlobalAccess, Work
from ..state.task_graph import Node, Part, TaskGraph
from .leaf import Course, Leaf
from .machine import Machine
from .mixed_leaf import MixedLeaf
from .replay import Replay
from .routine import Action, Registers, Routine
from .steering import Outputs
from .traffic import Traffic


class Program:
    """A module's decoded functions, and the tasks that they have made."""

    def __init__(
        self,
        module: ModuleOp,
        machine: Machine,
        on_task: Callable[[], object],
        graph: TaskGraph | None = None,
    ) -> None:
        self.machine = machine
        self._on_task = on_task
        self.graph = graph or TaskGraph()
        self.traffic = Traffic(machine.log)
        self.tasks: Counter[Leaf] = Counter()
        self.arithmetic: dict[Core, float] = dict.fromkeys(Core, 0.0)
        self._functions = functions(module)
        self._effects = Effects(self._functions)
        self._leaves: dict[tuple[str, Outputs], Leaf] = {}
        self._roots: dict[func.FuncOp, Root] = {}
        self._last_read: Node | None = None

    def call(self, function: func.FuncOp, arguments: Sequence[Any]) -> tuple[Any, ...]:
        if function not in self._roots:
            self._roots[function] = self.new_root(function)
        try:
            return self._roots[function].call(arguments)
        except RecursionError:
            raise too_deep(function) from None

    def new_root(self, function: func.FuncOp) -> Root:
        return Root(function, self)

    def new_leaf(self, function: func.FuncOp, outputs: Outputs) -> Leaf:
        return (MixedLeaf if npu.programs_of(function) else Leaf)(function, self.machine, outputs)

    def function(self, name: str) -> func.FuncOp:
        if name not in self._functions:
            raise OpError(f"the function '{name}' has no body")
        return self._functions[name]

    def leaf(self, name: str, outputs: Outputs) -> Leaf:
        if (name, outputs) not in self._leaves:
            self._leaves[name, outputs] = self.new_leaf(self.function(name), outputs)
        return self._leaves[name, outputs]

    def windows(self, call: CallOp) -> list[DeclaredWindow]:
        if declared := call.windows:
            return declared
        effects = self._effects.of_function(self.function(call.callee))
        return [DeclaredWindow(*effect) for effect in effects]

    def run_task(
        self,
        op: CallOp,
        leaf: Leaf,
        arguments: Sequence[Any],
        windows: Iterable[tuple[StorageWindow, bool]],
        tokens: Iterable[Node | None],
    ) -> Node:
        with self.machine.log.in_task(leaf.function, op):
            course, accesses = leaf.run(arguments)
            outline = accesses.outline if isinstance(accesses, Replay) else accesses
            stores = common_modes((x.storage, x.mode) for x in outline if x.mode != READ)
            node = self.add_task(op, leaf, windows, stores, tokens)
            self.record(node, leaf, course, accesses)
        return node

    def add_task(
        self,
        op: CallOp,
        leaf: Leaf,
        windows: Iterable[tuple[StorageWindow, bool]],
        stores: Mapping[Storage, Mode],
        tokens: Iterable[Node | None],
    ) -> Node:
        """`stores` has the modes of the written windows: atomic ones of a kind need no order."""
        declared = [
            Access(x.storage, x.region, stores.get(x.storage, WRITE) if writes else READ)
            for x, writes in windows
            if x.region is not None
        ]
        node = self.graph.add(declared, [*tokens, self._last_read])
        node.op, node.core = op, leaf.core
        return node

    def record(
        self, node: Node, leaf: Leaf, course: Course, accesses: list[GlobalAccess] | Replay
    ) -> None:
        """Notes what a task has done."""
        if isinstance(accesses, Replay):
            self.traffic.record_replay(accesses)
            by_core, node.outline, node.samples = (
                accesses.by_core,
                accesses.outline,
                accesses.samples,
            )
            node.gm_bytes = accesses.read_bytes + accesses.written_bytes
        else:
            self.record_traffic(accesses)
            by_core, node.outline, node.samples = course.by_core(accesses), accesses, accesses
            node.gm_bytes = sum(access.region.size for access in accesses)
        (node.trace, node.accesses), *node.partners = map(Part, course.traces, by_core)
        node.work = course.work
        self.tasks[leaf] += 1
        for core, cycles in course.work.items():
            self.arithmetic[core] += cycles
        self._on_task()

    def record_traffic(self, accesses: Sequence[GlobalAccess]) -> None:
        self.traffic.record(accesses)

    def stop_for(self, tokens: Iterable[Node | None]) -> None:
        self._last_read = next(iter(self.graph.join([self._last_read, *tokens])), None)

    def read_in_root(self, op: GetDataOp, window: StorageWindow) -> None:
        """The root stops until the element is written, and so do the tasks it has yet to make."""
        node = self.add_read(op, window)
        self.traffic.check_written(node.accesses[0])

    def add_read(self, op: GetDataOp, window: StorageWindow) -> Node:
        assert window.region is not None
        access = Access(window.storage, window.region, READ)
        work = Work(op, "get_data", Pipe.S, 0, (), in_order=True)
        node = self._last_read = self.graph.add([access], [self._last_read])
        node.op = op
        node.accesses = node.outline = [GlobalAccess(*access, work)]
        return node


class Root(Routine):
    """Here the value of a token is the node that it comes after, or None."""

    def __init__(self, function: func.FuncOp, program: Program) -> None:
        self._program = program
        super().__init__(function, program.machine)

    def decode(self, op: Operation) -> Action | None:
        match op:
            case CallOp():
                return self._decode_task(op)
            case func.CallOp():
                callee = self._program.function(callee_of(op))
                read, write = self.reader(op.operands), self.writer(op.res)
                call = self._program.call
                return lambda registers: write(registers, call(callee, read(registers)))
            case npu.BufferOp() | npu.Instruction() | npu.SyncOp():
                raise OpError("runs only in a leaf, which a tile.call starts")
            case TileOp() if len(op.results) > len(op.outputs):
                return self._with_token(op, self.decode_own(op))
            case _:
                return self.decode_own(op)

    def decode_own(self, op: Operation) -> Action | None:
        """What the root itself does for an op, less giving its token."""
        action = super().decode(op)
        if action is None or not isinstance(op, GetDataOp) or not op.parts.after:
            return action
        tokens = self.reader(op.parts.after)

        def run(registers: Registers) -> None:
            self._program.stop_for(tokens(registers))
            action(registers)

        return run

    def read_element(self, op: GetDataOp, window: StorageWindow) -> None:
        self._program.read_in_root(op, window)

    def _decode_task(self, op: CallOp) -> Action:
        program = self._program
        outputs = self.slice.outputs[op] if self.slice else frozenset[int]()
        leaf, read = program.leaf(op.callee, outputs), self.reader(op.arguments)
        tokens, write = self.reader(op.after), self.writer(op.results)
        declared = [
            (number, writes, self.reader(offsets), self.reader(sizes))
            for number, writes, offsets, sizes in program.windows(op)
        ]

        def run(registers: Registers) -> None:
            arguments = read(registers)
            windows = [
                (arguments[number].clipped(offsets(registers), sizes(registers)), writes)
                for number, writes, offsets, sizes in declared
            ]
            write(registers, [program.run_task(op, leaf, arguments, windows, tokens(registers))])

        return run

    def _with_token(self, op: TileOp, action: Action | None) -> Action:
        graph, token, after = self._program.graph, self.slot(op.results[-1]), op.parts.after
        tokens, awaited = self.reader(after), self.reader(op.inputs if type(op) is NopOp else ())

        def run(registers: Registers) -> None:
            if action is not None:
                action(registers)
            windows = [view.clipped() for view in awaited(registers) if isinstance(view, View)]
            writers = [n for x in windows if x.region for n in graph.writers(x.storage, x.region)]
            registers[token] = next(iter(graph.join([*tokens(registers), *writers])), None)

        return run
