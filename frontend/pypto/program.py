"""program.json, as a finished module: PyPTO's loops and calls around its own leaves."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence

from xdsl.dialects import func
from xdsl.ir import SSAValue

from ...tile_dialect.diagnostics import OpError
from ...tile_dialect.host.limits import Limit
from ...tile_dialect.ops.call import CallOp, DeclaredWindow
from ...tile_dialect.ops.options import SUBGRAPH, to_attribute
from ...tile_dialect.types.indices import Index, Indices
from .entry import ENTRY, Entry, GlobalTensors
from .expressions import Expressions, Variable, evaluate, parse_expression
from .graph import WHICH_DUMP, Cast, Function, Op, look_up, name_hint, writers_first
from .leaf import Call, Leaf, import_leaf
from .records import Record


def import_program(functions: Sequence[Function], entry_hash: str) -> list[func.FuncOp]:
    """The entry function, then the leaves."""
    return _Importer(functions, entry_hash).functions()


def _parameters(kernel: Function) -> tuple[list[Cast], list[Cast]]:
    """The inputs and the outputs, without the temporaries that pass from one loop to another.

    Those are listed as both, and so is a parameter that is read and written. Names cannot tell them
    apart, since a temporary may have one and a parameter may lose its own. But the slots of n
    parameters run from 2n up to 3n, and temporaries come after them.
    """
    inputs, outputs = kernel.incasts, kernel.outcasts
    read, written = ({x for cast in casts for x in cast.slots} for casts in (inputs, outputs))
    end = max(3 * min(read | written, default=0) // 2, max(read ^ written, default=-1) + 1)

    def kept(casts: Sequence[Cast]) -> list[Cast]:
        return [cast for cast in casts if min(cast.slots, default=0) < end]

    return kept(inputs), kept(outputs)


class _Importer:
    def __init__(self, functions: Sequence[Function], entry_hash: str) -> None:
        self._by_hash = {function.record.get("hash", str): function for function in functions}
        self._kernel = self._function(entry_hash)
        by_magic = {function.record.get("funcmagic", int): function for function in functions}
        self._roots = {
            graph: look_up(by_magic, graph.record.get("root_func_magic", int), "function")
            for graph in functions
            if graph.is_tile_graph
        }
        self._graphs = {root: graph for graph, root in self._roots.items()}
        self._calls: dict[Op, Call] = {}
        self._leaves = self._import_leaves()

        self._entry = Entry(self._kernel, *_parameters(self._kernel))
        self._builder = self._entry.builder
        self._slots = {
            slot: argument
            for cast, argument in self._entry.arguments.items()
            for slot in cast.slots
        }
        self._indices: Mapping[Variable, Index] = {}
        self._unfolded = 0

    def functions(self) -> list[func.FuncOp]:
        results = list(map(self._variable, self._entry.outputs))
        # What passes from one loop body to another is allocated outside all loops.
        for graph in self._roots:
            for cast in (*graph.incasts, *graph.outcasts):
                self._variable(cast)
        self._run(self._kernel, depth=0)
        leaves = [leaf.function for leaf in self._leaves.values() if leaf is not None]
        return [self._entry.finish(results), *leaves]

    def _function(self, hash_: str) -> Function:
        if hash_ not in self._by_hash:
            raise OpError(f"no function has the hash {hash_}; {WHICH_DUMP}")
        return self._by_hash[hash_]

    def _callee(self, op: Op) -> Function:
        if op.opcode != "CALL":
            raise OpError("this opcode is not supported outside a leaf")
        return self._function(op.record.get("calleehash", str))

    def _import_leaves(self) -> dict[Function, Leaf | None]:
        calls: defaultdict[Function, list[Call]] = defaultdict(list)
        for op in (op for root in self._graphs for op in root.ops):
            with op.blamed():
                leaf, self._calls[op] = self._callee(op), Call.of(op)
                calls[leaf].append(self._calls[op])
        return {
            leaf: import_leaf(leaf, f"{ENTRY}_leaf{number}", calls[leaf])
            for number, leaf in enumerate(calls)
        }

    def _variable(self, cast: Cast) -> SSAValue:
        known = {self._slots[slot] for slot in cast.slots if slot in self._slots}
        if len(known) > 1 or not cast.slots:
            raise OpError(f"'{cast.raw.symbol}' must stand for one variable of the kernel")
        memref = known.pop() if known else self._entry.allocate(cast.raw)
        self._slots.update(dict.fromkeys(cast.slots, memref))
        return memref

    def _run(self, function: Function, depth: int) -> None:
        if depth > Limit.NESTING.current:
            raise Limit.NESTING.error(function.record.position, f"calls are nested {depth} deep")
        self._unfolded += len(self._roots.get(function, function).ops)
        if self._unfolded > Limit.OPS.current:
            raise Limit.OPS.error(function.record.position, "these calls unfold into too many ops")
        if (root := self._roots.get(function, function)) in self._graphs:
            self._run_tasks(root)
        elif "dynamic" in function.record.fields:
            self._run_loop(function, depth)
        else:
            self._run_calls(function, depth)

    def _run_calls(self, function: Function, depth: int) -> None:
        for op in function.ops:
            with op.blamed():
                self._builder.location = op.record.location
                self._run(self._callee(op), depth + 1)

    def _run_loop(self, function: Function, depth: int) -> None:
        loop = function.record.get("dynamic", Record)
        if "paths" in loop.fields or len(function.ops) != 1:
            raise OpError("a loop with conditions ('paths') is not supported")
        if loop.get("unrollTimes", int, 1) != 1:
            raise OpError("an unrolled loop ('unrollTimes') is not supported")
        bounds = tuple(parse_expression(loop.entries(key)) for key in ("begin", "end", "step"))
        begin, end, step = self._evaluate(bounds)
        name, outer = loop.get("itername", str), self._indices
        if (begin, end, step) == (0, 1, 1):
            self._indices = {**outer, name: 0}
            self._run_calls(function, depth)
        else:
            body = self._builder.loop(begin, end, step).body.block
            body.args[0].name_hint = name_hint(name)
            self._indices = {**outer, name: body.args[0]}
            with self._builder.inside(body):
                self._run_calls(function, depth)
                self._builder.yield_()
        self._indices = outer

    def _run_tasks(self, root: Function) -> None:
        graph, tensors = self._graphs[root], GlobalTensors(self._entry)
        storages: dict[SSAValue, int] = {}
        for cast in (*graph.incasts, *graph.outcasts):
            memref = self._variable(cast)
            # PyPTO gives the new value a buffer of its own, and we keep one for each variable.
            if storages.setdefault(memref, cast.raw.storage) != cast.raw.storage:
                raise OpError(f"a loop body that reads and replaces '{cast.raw.symbol}' is refused")
            tensors.bind(cast.raw, memref)
        for op in writers_first(root.ops):
            with op.blamed():
                if (leaf := self._leaves[self._callee(op)]) is not None:
                    self._builder.location = op.record.location
                    self._builder.insert(self._task(self._calls[op], leaf, tensors))

    def _task(self, call: Call, leaf: Leaf, tensors: GlobalTensors) -> CallOp:
        memrefs = [tensors.memref(tensor.raw) for tensor in call.operands]
        numbers = self._evaluate(tuple(map(call.number, leaf.numbers)))
        windows = [
            DeclaredWindow(n, n >= len(call.op.inputs), *map(self._evaluate, call.window(n)))
            for n in range(len(memrefs))
        ]
        subgraph = to_attribute(call.op.record.get("subgraphid", int))
        arguments = [*memrefs, *map(self._builder.value, numbers)]
        return CallOp.get(
            leaf.function.sym_name.data, arguments, windows, {SUBGRAPH.name: subgraph}
        )

    def _evaluate(self, expressions: Expressions) -> Indices:
        return tuple(evaluate(x, self._builder, self._loop_index) for x in expressions)

    def _loop_index(self, name: Variable) -> Index:
        if name not in self._indices:
            raise OpError(f"'{name}' is not the index of a loop around it")
        return self._indices[name]
