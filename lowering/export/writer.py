"""The walk over a leaf that both targets share, and the form of their tables of opcodes."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import ChainMap
from collections.abc import Callable, Generator, Hashable, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, TypeVar

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, SSAValue

from ...tile_dialect.chips import chip_of
from ...tile_dialect.diagnostics import CompileError
from ...tile_dialect.dtypes import DType
from ...tile_dialect.hardware.units import Core, Pipe, Space
from ...tile_dialect.ops.distributed import uses_ranks
from ...tile_dialect.program import calls_by_leaf, functions
from ...tile_dialect.types.indices import Index, Indices, fold
from ...transforms.analysis.bounds import Bounds
from .. import npu
from ..leaves import Leaf
from .names import Names
from .refusals import Refusals, UnsupportedError
from .uses import Subview, Use

Writer = TypeVar("Writer", bound="LeafWriter", contravariant=True)


@dataclass(frozen=True)
class Rule(Generic[Writer]):
    """How a target writes one opcode."""

    instructions: str
    """The target's names for it, for the docs."""
    write: Callable[[Writer, Use], None]
    types: frozenset[DType]
    types_3510: frozenset[DType] = frozenset()
    """What 3510 adds to `types`."""


def by_opcode(rows: Mapping[str, Rule[Writer]]) -> dict[str, Rule[Writer]]:
    """Each key of `rows` names one or more opcodes, with spaces between them."""
    return {opcode: rule for opcodes, rule in rows.items() for opcode in opcodes.split()}


def leaves_of(module: ModuleOp) -> list[Leaf]:
    if uses_ranks(module):
        raise CompileError.at(module, "a program of several ranks cannot be exported")
    chip, table = chip_of(module), functions(module)
    calls = calls_by_leaf(module)
    for name, own in calls.items():
        if name not in table:
            raise CompileError.at(own[0], f"the leaf '{name}' has no body to export")
    return [Leaf(function, calls[name], chip) for name, function in table.items() if name in calls]


def core_of(leaf: Leaf) -> Core | None:
    """None for a mixed leaf. One with no instruction is given to a vector core."""
    if npu.programs_of(leaf.function):
        return None
    cores = {op.core for op in leaf.function.walk() if isinstance(op, npu.Instruction)} - {None}
    if len(cores) > 1:
        raise CompileError.at(leaf.function, "this leaf needs both kinds of core")
    return Core.AIC if Core.AIC in cores else Core.AIV


class LeafWriter(ABC):
    """Writes one leaf as lines of text. What it cannot write goes to `refusals`."""

    packed_axes: ClassVar[dict[Space, tuple[int, ...]]] = {Space.L0C: (0,)}
    """The axes whose valid size decides where the elements of a matrix lie."""

    def __init__(self, leaf: Leaf, rules: Mapping[str, Rule[Any]], refusals: Refusals) -> None:
        self.leaf = leaf
        self.bounds = Bounds.of_callee(leaf.function, leaf.calls)
        self.names = Names()
        self.lines: list[str] = []
        self.rules = rules
        self._refusals = refusals
        self._last_written: dict[SSAValue, Subview] = {}
        self._declared = ChainMap[Hashable, str]()

    @abstractmethod
    def write_op(self, op: Operation) -> None:
        """Any op but an instruction or a terminator. Raises `UnsupportedError`."""

    @abstractmethod
    def write_barrier(self, pipe: Pipe | None) -> None: ...

    @abstractmethod
    def write_if_positive(self, sizes: Sequence[SSAValue], write: Callable[[], None]) -> None:
        """Calls `write`, whose instructions are to run only if all of `sizes` are above zero."""

    @abstractmethod
    def _name(self, value: SSAValue) -> str:
        """What stands for a scalar in the text."""

    def term(self, index: Index) -> int | str:
        index = fold(index)
        return index if isinstance(index, int) else self._name(index)

    def line(self, text: str) -> None:
        self.lines.append("  " * len(self._declared.maps) + text)

    @contextmanager
    def indented(self) -> Generator[None]:
        """A scope: what is declared inside is forgotten after it."""
        self._declared = self._declared.new_child()
        try:
            yield
        finally:
            self._declared = self._declared.parents

    @contextmanager
    def braces(self, opening: str) -> Generator[None]:
        self.line(f"{opening} {{".lstrip())
        with self.indented():
            yield
        self.line("}")

    def once(self, key: Hashable, declare: Callable[[], str]) -> str:
        """The name that `declare` gives, which is called unless this scope has seen `key`."""
        if key not in self._declared:
            self._declared[key] = declare()
        return self._declared[key]

    def write_block(self, block: Block) -> Sequence[SSAValue]:
        """Writes all but the terminator, and gives its operands."""
        *ops, last = block.ops
        for op in ops:
            with self.refusing(op):
                if isinstance(op, npu.Instruction):
                    self.write_instruction(op)
                elif isinstance(op, npu.BarrierOp):
                    self.write_barrier(op.pipe)
                else:
                    self.write_op(op)
        return last.operands

    @contextmanager
    def refusing(self, op: Operation) -> Generator[None]:
        try:
            yield
        except UnsupportedError as error:
            self._refusals.add(op, error)

    def write_instruction(self, op: npu.Instruction) -> None:
        use = Use.of(op)
        self.carry_out(op.opcode.opcode, use)
        self._check_packing(use)

    def _check_packing(self, use: Use) -> None:
        """The cube packs a matrix in l0 by its valid shape, which a reader must therefore share."""
        written = [self._last_written.get(window.memref, window) for window in use.ins]
        self._last_written.update((window.memref, window) for window in use.outs)
        for read, before in zip(use.ins, written):
            for axis in self.packed_axes.get(read.space, ()):
                if not self.bounds.are_equal(read.sizes[axis], before.sizes[axis]):
                    raise UnsupportedError(
                        f"it reads {read.space} only in the shape that was written"
                    )

    def carry_out(self, opcode: str, use: Use) -> None:
        """Writes an opcode on the operands of `use`, by its rule."""
        if (rule := self.rules.get(opcode)) is None:
            raise UnsupportedError
        chip = self.leaf.chip
        types = rule.types | rule.types_3510 if chip.arch == 3510 else rule.types
        if use.dtype not in types:
            raise UnsupportedError(f"it has no form for {use.dtype} on {chip}")
        self.unless_empty(use.out.sizes, lambda: rule.write(self, use.when_not_empty()))

    def unless_empty(self, sizes: Indices, write: Callable[[], None]) -> None:
        """An empty window does nothing in `npu`, but is an error in both targets."""
        doubtful = dict.fromkeys(size for size in sizes if not self.bounds.is_positive(size))
        values = [size for size in doubtful if not isinstance(size, int)]
        if len(values) == len(doubtful):
            self.write_if_positive(values, write)
