"""Questions about a whole program: its functions, subgraph ids and memory accesses."""

from __future__ import annotations

from collections.abc import Generator, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from xdsl.dialects import func, memref
from xdsl.dialects.builtin import DenseArrayBase, IntegerType, ModuleOp, StringAttr, i64
from xdsl.ir import Operation, SSAValue
from xdsl.traits import MemoryEffect, MemoryEffectKind
from xdsl.utils.hints import isa

from .diagnostics import CompileError, Position, suggestion
from .ops.call import CallOp
from .ops.opcode import Opcode
from .ops.options import SUBGRAPH
from .ops.shmem import BindTensorOp, ShmemGetOp
from .types.attributes import is_integer
from .types.shaped import is_memref
from .xdsl_compat.walking import ops_of_kind

CONSTANTS = "tile.constants"
"""On a function: the values of its last arguments, or their names among the weights."""
WEIGHTS = "tile.weights"
"""On a function: the file that holds those weights."""

VECTOR_WORK = "tile.vector_work"
"""On a tiled function: the vector cycles that its tensor graph needs, with nothing recomputed."""
CUBE_WORK = "tile.cube_work"
"""The same for the cube, where a kernel makes a product more than once."""
ONE_CORE = "tile.one_core"
"""On a function whose kernels are scheduled: they are to become one task."""
OUTPUTS = "tile.outputs"
"""On a function: the arguments that are outputs, whether or not a store to them is left."""
OVERWRITES = "tile.overwrites"
"""On a function: for each result, the argument in whose memory it is given back, or -1."""
RING_MARK = "tile.ring"
"""On a `memref.alloc`: it is the ring of that number of whichever cores run its one task. It also
marks the flags that guard rings."""


def functions(module: ModuleOp) -> dict[str, func.FuncOp]:
    """The functions that have a body, by name."""
    return {
        op.sym_name.data: op
        for op in module.ops
        if isinstance(op, func.FuncOp) and not op.is_declaration
    }


def weights_path(function: func.FuncOp) -> Path | None:
    """The file of its weights, beside the one that it was read from. None if it names no such."""
    file, position = function.attributes.get(WEIGHTS), Position.of(function)
    if not isinstance(file, StringAttr) or Path(file.data).name != file.data:
        return None
    return Path(position.file if position else "").parent / file.data


def is_public(function: func.FuncOp) -> bool:
    return function.sym_visibility is None or function.sym_visibility.data == "public"


def callee_of(call: CallOp | func.CallOp) -> str:
    return call.callee if isinstance(call, CallOp) else call.callee.root_reference.data


def called_names(module: ModuleOp) -> set[str]:
    """Those that a `func.call` names."""
    return {callee_of(op) for op in ops_of_kind(module, func.CallOp)}


def calls_by_leaf(module: ModuleOp) -> dict[str, list[CallOp]]:
    """A leaf is a function that a `tile.call` names. These are the calls of each."""
    calls: dict[str, list[CallOp]] = {}
    for op in ops_of_kind(module, CallOp):
        calls.setdefault(op.callee, []).append(op)
    return calls


def roots(module: ModuleOp) -> list[func.FuncOp]:
    """The functions that are no leaves."""
    leaves = calls_by_leaf(module)
    return [function for name, function in functions(module).items() if name not in leaves]


def entry_function(module: ModuleOp, name: str | None = None) -> func.FuncOp:
    """The function of that name, else the only one that could be meant."""
    candidates = {function.sym_name.data: function for function in roots(module)}
    if name is not None:
        if name not in candidates:
            raise CompileError.at(
                module, f"there is no entry function '{name}'{suggestion(name, candidates)}"
            )
        return candidates[name]
    called = called_names(module)
    outermost = {name: f for name, f in candidates.items() if name not in called} or candidates
    public = {
        name: function for name, function in outermost.items() if is_public(function)
    } or outermost
    if not public:
        raise CompileError.at(module, "there is no function to run")
    if len(public) > 1:
        raise CompileError.at(module, f"choose a function with --entry: {', '.join(public)}")
    return next(iter(public.values()))


def own_subgraph(op: Operation) -> int | None:
    attribute = op.attributes.get(SUBGRAPH.name)
    return attribute.value.data if is_integer(attribute) else None


def subgraph_of(op: Operation | None) -> int | None:
    """The id on `op`, else that of the nearest loop or branch around it."""
    while op is not None:
        if (subgraph := own_subgraph(op)) is not None:
            return subgraph
        op = op.parent_op()
    return None


def storage_of(value: SSAValue, *, on_any_rank: bool = True) -> SSAValue:
    """The argument or allocation that a memref names a part of.

    A peer may be this very rank, so its copy of a shared tensor counts as the same storage.
    """
    while True:
        owner = value.owner
        if isinstance(owner, ShmemGetOp) and not on_any_rank:
            return value
        if not (type(owner) is memref.CastOp or (isinstance(owner, Opcode) and owner.is_alias)):
            return value
        value = owner.operands[0]


def ring_number(value: SSAValue) -> int | None:
    """None unless it is a ring between the cores of a task."""
    mark = value.owner.attributes.get(RING_MARK) if type(value.owner) is memref.AllocOp else None
    return mark.value.data if is_integer(mark) else None


class Access(NamedTuple):
    memref: SSAValue
    writes: bool


class Effects:
    """Which memrefs ops read and write, looking through calls. An atomic store is a write."""

    def __init__(self, table: Mapping[str, func.FuncOp]) -> None:
        self._table = table
        self._summaries: dict[func.FuncOp, list[tuple[int, bool]]] = {}

    def of_op(self, op: Operation) -> Iterator[Access]:
        """The accesses of `op` itself, without those of the ops nested in it."""
        if isinstance(op, CallOp) or type(op) is func.CallOp:
            name = callee_of(op)
            if name in self._table:
                for number, writes in self.of_function(self._table[name]):
                    yield Access(op.operands[number], writes)
        elif isinstance(op, BindTensorOp):
            yield Access(op.result, True)  # other ranks write it
        elif not op.regions and (memrefs := dict.fromkeys(filter(is_memref, op.operands))):
            trait = op.get_trait(MemoryEffect)
            effects = trait and trait.get_effects(op)
            touched = {(effect.value, effect.kind) for effect in effects or ()}
            for value in memrefs:
                for kind in (MemoryEffectKind.READ, MemoryEffectKind.WRITE):
                    if (value, kind) in touched:
                        yield Access(value, kind is MemoryEffectKind.WRITE)

    def body_of(self, op: Operation) -> Operation:
        """The function that a call runs. Any other op is its own body."""
        return self._table.get(callee_of(op), op) if isinstance(op, CallOp | func.CallOp) else op

    def of_function(self, function: func.FuncOp) -> list[tuple[int, bool]]:
        """The sorted (argument number, whether written) pairs; one of each for read and written."""
        if function not in self._summaries:
            self._summaries[function] = []
            numbers: dict[SSAValue, int] = {value: n for n, value in enumerate(function.args)}
            self._summaries[function] = sorted(
                {
                    (numbers[storage], access.writes)
                    for op in function.body.walk()
                    for access in self.of_op(op)
                    if (storage := storage_of(access.memref)) in numbers
                }
            )
        return self._summaries[function]


def overwritten_arguments(function: func.FuncOp) -> dict[int, int]:
    """By the number of each result that overwrites an argument, the number of that argument."""
    stated = function.attributes.get(OVERWRITES)
    numbers = stated.get_values() if stated and isa(stated, DenseArrayBase[IntegerType]) else ()
    return {result: argument for result, argument in enumerate(numbers) if argument != -1}


def record_overwritten(function: func.FuncOp, arguments: Mapping[int, int]) -> None:
    if arguments:
        results = range(len(function.function_type.outputs))
        numbers = [arguments.get(result, -1) for result in results]
        function.attributes[OVERWRITES] = DenseArrayBase.from_list(i64, numbers)


def written_arguments(module: ModuleOp, function: func.FuncOp) -> list[int]:
    """The numbers of the memref arguments that the function writes, or states as outputs.

    Those that a result overwrites are not among them, since they are outputs as that result.
    """
    written = {n for n, writes in Effects(functions(module)).of_function(function) if writes}
    written.difference_update(overwritten_arguments(function).values())
    if (stated := function.attributes.get(OUTPUTS)) is None:
        return sorted(written)
    memrefs = {argument.index for argument in function.args if is_memref(argument)}
    if not isa(stated, DenseArrayBase[IntegerType]) or not memrefs >= set(stated.get_values()):
        raise CompileError.at(function, f"{OUTPUTS} must be an array of memref arguments' numbers")
    return sorted(written.union(stated.get_values()))


@contextmanager
def keeping_outputs(module: ModuleOp) -> Generator[None]:
    """An argument whose last store is found dead inside stays one of its function's outputs."""
    with_memrefs = (root for root in roots(module) if any(map(is_memref, root.args)))
    before = {root: (root.args, written_arguments(module, root)) for root in with_memrefs}
    yield
    for root, (arguments, written) in before.items():
        if root.parent is not None and root.args == arguments:
            after = written_arguments(module, root)
            if not set(after) >= set(written):
                root.attributes[OUTPUTS] = DenseArrayBase.from_list(i64, sorted({*written, *after}))
