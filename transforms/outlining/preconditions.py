"""What must hold of a function before its subgraphs can become leaves."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from xdsl.dialects import func, memref
from xdsl.dialects.builtin import IntegerAttr
from xdsl.ir import Operation, SSAValue
from xdsl.utils.hints import isa

from ...tile_dialect.diagnostics import CompileError, Diagnostic, Note, value_name
from ...tile_dialect.ops.call import CallOp
from ...tile_dialect.ops.control import NopOp
from ...tile_dialect.ops.options import SUBGRAPH
from ...tile_dialect.program import own_subgraph
from ...tile_dialect.types.attributes import TokenType
from ...tile_dialect.types.shaped import Shaped, is_tensor
from ...tile_dialect.xdsl_compat.walking import nested_ops
from ..analysis.subgraphs import SUBGRAPH_COUNT, Subgraph, needs_subgraph, outermost_ops

_LISTED_IDS = 8


def id_faults(function: func.FuncOp) -> Iterator[Diagnostic]:
    """The ops that lack an id, have one out of range, or contradict the loop around them."""
    count = _subgraph_count(function)
    for op, subgraph in outermost_ops(function):
        if subgraph is None:
            if SUBGRAPH.name in op.attributes and own_subgraph(op) is None:
                yield Diagnostic.at(op, f"{op.name}: '{SUBGRAPH.name}' must be an integer")
            elif needs_subgraph(op):
                yield Diagnostic.at(op, f"{op.name} has no subgraph id")
        elif subgraph < 0:
            yield Diagnostic.at(op, f"subgraph id {subgraph} is negative")
        elif count is not None and subgraph >= count:
            yield Diagnostic.at(
                op, f"subgraph id {subgraph} is out of range: {SUBGRAPH_COUNT} is {count}"
            )
        if subgraph is not None and op.regions:
            for inner in nested_ops(op):
                if (own := own_subgraph(inner)) not in (None, subgraph):
                    yield Diagnostic.at(
                        inner,
                        f"{inner.name} has subgraph id {own} inside subgraph {subgraph}",
                        Note.at(op, f"this {op.name} goes whole into subgraph {subgraph}"),
                    )


def _subgraph_count(function: func.FuncOp) -> int | None:
    count = function.attributes.get(SUBGRAPH_COUNT)
    if count is None:
        return None
    if not isa(count, IntegerAttr) or count.value.data < 0:
        raise CompileError.at(function, f"{SUBGRAPH_COUNT} must be an integer of at least 0")
    return count.value.data


def empty_faults(function: func.FuncOp) -> Iterator[Diagnostic]:
    """Ids below the stated count that no op has. Needs all ids to be in range."""
    count = _subgraph_count(function) or 0
    used = {own_subgraph(op) for op, _ in outermost_ops(function)} if count else set[int]()
    empty = (number for number in range(count) if number not in used)
    for number, _ in zip(empty, range(_LISTED_IDS)):
        yield Diagnostic.at(function, f"subgraph {number} is empty: {SUBGRAPH_COUNT} is {count}")


def site_faults(function: func.FuncOp, subgraphs: Sequence[Subgraph]) -> Iterator[Diagnostic]:
    """The subgraphs that one call cannot stand for."""
    calls = {own_subgraph(op): op for op, _ in outermost_ops(function) if isinstance(op, CallOp)}
    for subgraph in subgraphs:
        first = subgraph.ops[0]
        if subgraph.id in calls:
            note = Note.at(calls[subgraph.id], "this is its call")
            yield Diagnostic.at(first, f"subgraph {subgraph.id} is already outlined", note)
        if stray := next((op for op in subgraph.ops if op.parent is not first.parent), None):
            yield Diagnostic.at(
                stray,
                f"subgraph {subgraph.id} lies on both sides of a loop or branch of the root",
                Note.at(first, "it starts here"),
                "give that loop or branch the id too, or use two ids",
            )
        for op in subgraph.walk():
            if isinstance(op, CallOp | func.ReturnOp | memref.AllocOp):
                yield Diagnostic.at(op, f"this {op.name} cannot be part of subgraph {subgraph.id}")


def crossing_faults(function: func.FuncOp, subgraphs: Sequence[Subgraph]) -> Iterator[Diagnostic]:
    """The values that enter or leave a subgraph other than through global memory."""
    definers: dict[SSAValue, int] = {
        value: s.id for s in subgraphs for op in s.ops for value in op.results
    }
    reported: set[SSAValue] = set()
    for top, subgraph in outermost_ops(function):
        nested = subgraph is not None and bool(top.regions)
        for op in (top, *nested_ops(top)) if nested else (top,):
            for value in () if isinstance(op, NopOp) else op.operands:
                definer = definers.get(value)
                if definer == subgraph or isinstance(value.type, TokenType) or value in reported:
                    continue
                if definer is not None or (is_tensor(value) and not top.is_ancestor(value.owner)):
                    reported.add(value)
                    yield _crossing(op, value, definer, subgraph)


def _crossing(user: Operation, value: SSAValue, definer: int | None, to: int | None) -> Diagnostic:
    source, target = ("the root" if end is None else f"subgraph {end}" for end in (definer, to))
    if not is_tensor(value):
        what, advice = f"as {value.type}", "store it to a memref and read it with tile.get_data"
    else:
        space = Shaped.of(value).space
        what = "as a tensor" if space is None else f"in {space}"
        advice = "adapt-subgraph-boundaries inserts the store and the load"
    owner = value.owner
    return Diagnostic.at(
        user,
        f"{value_name(value)} crosses from {source} to {target} {what}, "
        "but only global memory can cross",
        *([Note.at(owner, "it is defined here")] if isinstance(owner, Operation) else []),
        advice,
    )
