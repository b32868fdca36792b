"""What must hold of an outlined function. It is read back from the IR, and trusts no analysis."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import cast

from xdsl.dialects import func
from xdsl.ir import Attribute

from ...tile_dialect.diagnostics import Diagnostic
from ...tile_dialect.ops.call import CallOp
from ...tile_dialect.ops.options import Kind, Option
from ...tile_dialect.program import own_subgraph
from ...tile_dialect.types.shaped import Shaped, is_shaped
from .topology import PREDECESSOR_COUNT, READY, SUCCESSORS

_SUCCESSORS = Option(SUCCESSORS, Kind.INTEGERS)
_PREDECESSOR_COUNT = Option(PREDECESSOR_COUNT, Kind.INTEGER)


def outlined_faults(
    function: func.FuncOp, subgraphs: Iterable[int], leaves: Mapping[str, func.FuncOp]
) -> Iterator[Diagnostic]:
    calls = [op for op in function.walk() if isinstance(op, CallOp)]
    sites = Counter(map(own_subgraph, calls))
    for subgraph in subgraphs:
        if sites[subgraph] != 1:
            yield Diagnostic.at(function, f"subgraph {subgraph} has {sites[subgraph]} call sites")
    checked: set[tuple[object, ...]] = set()
    for call in calls:
        given = [value.type for value in call.arguments]
        if (key := (call.callee, *map(id, given))) not in checked:
            checked.add(key)
            wanted = leaves[call.callee].function_type.inputs.data
            if len(given) != len(wanted) or not all(map(_may_pass, given, wanted)):
                yield Diagnostic.at(call, f"the arguments do not match those of @{call.callee}")
    if READY in function.attributes and None not in sites:
        yield from _edge_faults([call for call in calls if SUCCESSORS in call.attributes])


def _may_pass(given: Attribute, wanted: Attribute) -> bool:
    if not (is_shaped(given) and is_shaped(wanted)):
        return given == wanted
    a, b = Shaped.of(given), Shaped.of(wanted)
    fits = all(due in (size, min(due, -1)) for size, due in zip(a.shape, b.shape))
    return fits and (a.rank, a.dtype, a.space) == (b.rank, b.dtype, b.space)


def _edge_faults(calls: Sequence[CallOp]) -> Iterator[Diagnostic]:
    """Edges that all lead forward in the program form no cycle."""
    positions = {own_subgraph(call): number for number, call in enumerate(calls)}
    incoming = Counter[int | None]()
    for number, call in enumerate(calls):
        for successor in cast(tuple[int, ...], _SUCCESSORS.read(call.attributes[SUCCESSORS])):
            incoming[successor] += 1
            if positions.get(successor, number) <= number:
                yield Diagnostic.at(call, f"successor {successor} is no later task")
    for call in calls:
        stated = _PREDECESSOR_COUNT.read(call.attributes[PREDECESSOR_COUNT])
        if stated != (found := incoming[own_subgraph(call)]):
            yield Diagnostic.at(call, f"it counts {stated} predecessors, but {found} name it")
