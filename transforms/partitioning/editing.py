"""Small changes that the passes on tile graphs share."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from xdsl.dialects import func
from xdsl.dialects.builtin import IntegerAttr
from xdsl.ir import Attribute, Operation, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter
from xdsl.transforms.dead_code_elimination import is_trivially_dead
from xdsl.utils.hints import isa

from ...tile_dialect.diagnostics import CompileError, OpError, value_name
from ...tile_dialect.ops.opcode import Opcode
from ...tile_dialect.ops.options import SUBGRAPH, to_attribute
from ...tile_dialect.program import own_subgraph
from ...tile_dialect.tile_builder import TileBuilder
from ...tile_dialect.types.shaped import Shaped, is_tensor
from ...tile_dialect.xdsl_compat.walking import nested_ops
from ..analysis.subgraphs import SUBGRAPH_COUNT


def require_tile_graph(function: func.FuncOp) -> None:
    """Refuses a function that still takes or returns tensors."""
    for op in (function, *(op for op in function.body.ops if isinstance(op, func.ReturnOp))):
        for value in filter(is_tensor, function.args if op is function else op.operands):
            raise CompileError.at(
                op,
                f"{value_name(value)} is a tensor, and a tile graph takes and returns memrefs",
                "expand-to-tiles turns whole tensors into memrefs",
            )


def require_spaces(function: func.FuncOp) -> None:
    """Refuses a function with a tensor that is not on chip."""
    require_tile_graph(function)
    for op in function.walk():
        for value in filter(lacks_space, op.results):
            message = f"{value_name(value)} has no space; run assign-memory-spaces first"
            raise CompileError.at(op, message)


def lacks_space(value: SSAValue) -> bool:
    return is_tensor(value) and Shaped.of(value).space is None


def builder_at(point: InsertPoint, like: Operation, subgraph: int | None) -> TileBuilder:
    builder = TileBuilder(point, like.location)
    builder.subgraph = subgraph
    return builder


def new_workspace(near: Operation, shaped: Shaped, name: str | None = None) -> SSAValue:
    """A tensor in gm, made at the top of the block. In a loop, each iteration thus has its own."""
    assert near.parent is not None
    return builder_at(InsertPoint.at_start(near.parent), near, None).alloc(shaped, name)


def set_subgraph(op: Operation, subgraph: int | None) -> None:
    if subgraph is None:
        op.attributes.pop(SUBGRAPH.name, None)
    else:
        op.attributes[SUBGRAPH.name] = to_attribute(subgraph)


def attributes_for(opcode: type[Opcode], op: Opcode) -> dict[str, Attribute]:
    """The attributes of `op`, less the options that `opcode` does not have."""
    foreign = {option.name for option in op.options} - {option.name for option in opcode.options}
    return {name: value for name, value in op.attributes.items() if name not in foreign}


def checked(op: Opcode, written: Operation) -> Opcode:
    """`op` if it is well formed. Otherwise an error at the op that it was made from."""
    try:
        op.verify_()
    except OpError as error:
        raise CompileError.at(written, f"{written.name}: {error}") from None
    return op


def replace(op: Operation, results: Sequence[SSAValue]) -> None:
    """Erases `op`, whose results and their names pass to `results`."""
    for old, new in zip(op.results, results, strict=True):
        new.name_hint = new.name_hint or old.name_hint
        old.replace_all_uses_with(new)
    Rewriter.erase_op(op)


def erase_unused(values: Iterable[SSAValue]) -> list[Operation]:
    """Erases the producers of these values where nothing needs them, and then theirs."""
    pending, erased = list(values), list[Operation]()
    while pending:
        op = pending.pop().owner
        if isinstance(op, Operation) and op.parent is not None and is_trivially_dead(op):
            pending += (value for nested in op.walk() for value in nested.operands)
            Rewriter.erase_op(op)
            erased.append(op)
    return erased


class SubgraphIds:
    """Hands out ids after those in use, and keeps the function's count in step."""

    def __init__(self, function: func.FuncOp) -> None:
        self._function = function
        ids = map(own_subgraph, nested_ops(function))
        self._used = {number for number in ids if number is not None}
        self._next = max(0, max(self._used, default=-1) + 1)

    def new(self) -> int:
        # A count that the given ids exceed stays too small, for check-aic-aiv-split to report.
        self._recount(min(self._count(), self._next) + 1)
        self._used.add(self._next)
        self._next += 1
        return self._next - 1

    def close_gaps(self) -> None:
        """A stated count allows no empty subgraph, so the ids above one that emptied move down."""
        if SUBGRAPH_COUNT not in self._function.attributes:
            return
        remaining = set(map(own_subgraph, self._function.walk()))
        renamed: dict[int, int] = {}
        lost = 0
        for number in sorted(self._used):
            if number in remaining:
                renamed[number] = number - lost
            else:
                lost += 1
        if lost:
            self._rename(renamed)
            self._recount(self._count() - lost)
            self._used, self._next = set(renamed.values()), self._next - lost

    def _rename(self, renamed: Mapping[int, int]) -> None:
        for op in self._function.walk():
            if (number := own_subgraph(op)) is not None:
                set_subgraph(op, renamed[number])

    def _count(self) -> int:
        count = self._function.attributes.get(SUBGRAPH_COUNT)
        return count.value.data if isa(count, IntegerAttr) else self._next

    def _recount(self, count: int) -> None:
        if isa(self._function.attributes.get(SUBGRAPH_COUNT), IntegerAttr):
            self._function.attributes[SUBGRAPH_COUNT] = to_attribute(count)
