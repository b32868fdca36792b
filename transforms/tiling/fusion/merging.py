"""Joins the kernels that `cuts` has found, where the cost model finds one kernel faster.

A matmul joins the vector work before and behind it, and vector kernels that read the same data
become one with several results.
"""

from __future__ import annotations

from collections.abc import Iterator
from heapq import heappop, heappush
from math import inf, prod
from typing import NamedTuple

from xdsl.ir import SSAValue

from ....tile_dialect.diagnostics import remark
from ....tile_dialect.types.shaped import Shaped
from ..body.building import body_of
from ..body.steps import Unfusable
from ..graph.computation import Group
from ..graph.nodes import Node
from .cuts import Amended, Fusion, is_bare

_MARGIN = 1.03
"""A mixed kernel must win by more than the model can err."""
_LONGEST_CHAIN = 96
"""Each vector op of a mixed kernel is emitted for both cores, and in every pass that needs it."""
_MOST_CHANGES = 3
"""Between the kinds of core: two matmuls, with vector work between them and behind."""
_LEAST_FOR_RINGS = 64
"""In delays of a flag. Shorter work is all filling and draining of the rings, and not searched."""
_MOST_RESULTS = 6
_MOST_RETRIES = 3


class _Offer(NamedTuple):
    gain: float
    end: Node
    absorbed: frozenset[Node]
    cuts: dict[Node, str]


class _Refusal(NamedTuple):
    at: Node
    reason: str
    nodes: frozenset[Node]


def join_matmuls(fusion: Fusion, *, mixes: bool) -> None:
    """Unless it `mixes`, a product takes in only the layout ops behind it."""
    answers = [
        answer
        for end in fusion.live
        if end in fusion.stored and not end.is_dynamic
        for answer in _offers(fusion, end, mixes)
    ]
    offers = (x for x in answers if isinstance(x, _Offer))
    taken: dict[Node, Node] = {}
    """The end of the kernel that each has joined."""
    # A matmul between two chains goes to the one that gains more by it.
    for _, end, absorbed, cuts in sorted(offers, key=lambda offer: -offer.gain):
        if taken.keys().isdisjoint((end, *absorbed)):
            taken.update(dict.fromkeys((end, *absorbed), end))
            fusion.stored.update(cuts)
            for node in absorbed:
                del fusion.stored[node]
    for at, reason, nodes in (x for x in answers if isinstance(x, _Refusal)):
        if len({taken.get(node, node) for node in nodes}) > 1:  # else a larger kernel has them all
            remark(at.op, f"not fused across the cores: {reason}")


def _offers(fusion: Fusion, end: Node, mixes: bool) -> Iterator[_Offer | _Refusal]:
    seen: set[frozenset[Node]] = {frozenset()}
    for changes in range(_MOST_CHANGES if mixes else 1, 0, -1):
        for side in (0, 1) if mixes else (0,):
            every = _absorbable(fusion, end, changes, side)
            choices = [every]
            if changes == 1 and not end.is_matmul:
                # Several products would share l0c, as in SwiGLU. The last alone can fill it.
                products = sorted((x for x in every if x.is_matmul), key=fusion.order.__getitem__)
                choices.append(every.difference(products[:-1]))
            for absorbed in choices:
                if absorbed in seen or not any(x.is_matmul for x in (end, *absorbed)):
                    continue
                seen.add(absorbed)
                if offer := _offer(fusion, end, absorbed, mixes):
                    yield offer


def _offer(
    fusion: Fusion, end: Node, absorbed: frozenset[Node], mixes: bool
) -> _Offer | _Refusal | None:
    chip, cuts, nodes = fusion.chip, dict[Node, str](), absorbed | {end}
    for _ in range(_MOST_RETRIES):
        group = fusion.group(end, Amended(fusion.stored, cuts, absorbed))
        if group is None or is_bare(group) or group.is_empty or len(group.nodes) > _LONGEST_CHAIN:
            return None
        if not (mixes or all(x.only_moves or x.is_matmul for x in group.nodes)):
            return None
        if (
            end.only_moves
            and not end.has_library_kernel
            and all(x.only_moves or x.is_matmul for x in group.nodes)
        ):
            return None
        apart = sum(fusion.cycles(fusion.group(x, fusion.stored)) for x in (end, *absorbed))
        is_mixed = any(node.is_vector_work for node in group.nodes)
        if is_mixed and not chip.joins_cores and apart < _LEAST_FOR_RINGS * chip.cross_core_delay:
            return _Refusal(end, "the work is too short to pay for a ring in gm", nodes)
        try:
            body = body_of(group.computation)
        except Unfusable as error:
            culprit = group.nodes[error.op]
            if (
                culprit in fusion.stored
                or culprit is group.nodes[-1]
                or _leads_to(fusion, culprit, absorbed)
            ):
                return _Refusal(culprit, f"in a kernel with {end.op.name}, {error.reason}", nodes)
            cuts[culprit] = error.reason
            continue
        if body.is_mixed and not mixes:
            return None
        extra = sum(fusion.cycles(fusion.group(x, fusion.stored)) for x in cuts)
        together = fusion.cycles(group) + extra
        if apart > _MARGIN * together:
            return _Offer(apart - _MARGIN * together, end, absorbed, cuts)
        cost = (
            "do not fit"
            if together == inf
            else f"would take {together:,.0f} cycles, not {apart:,.0f}"
        )
        return _Refusal(end, f"{len(group.nodes)} ops as one kernel {cost}", nodes)
    return None


def _leads_to(fusion: Fusion, node: Node, absorbed: frozenset[Node]) -> bool:
    return not absorbed.isdisjoint(fusion.members([node], Amended(fusion.stored, (), absorbed)))


def _absorbable(fusion: Fusion, end: Node, changes: int, side: int) -> frozenset[Node]:
    """The stored nodes that only `end` needs, within so many changes of the kind of core.

    Of a matmul it follows only the operand on that `side`.
    """
    graph, absorbed, own = fusion.graph, set[Node](), {end}
    distances: dict[Node, float] = {}
    pending: list[tuple[int, Node]] = []

    def reach(node: Node, distance: float, is_cube: bool) -> None:
        for number, producer in enumerate(map(graph.producer, node.inputs)):
            if producer is None or producer.indexing is None:
                continue
            is_blocked = (node.is_matmul and number != side) or (node.is_store and number > 0)
            if producer not in distances:
                heappush(pending, (-fusion.order[producer], producer))
            changed = not producer.only_moves and (producer.is_matmul or is_cube)
            changed = changed and not (node.is_store and producer.is_matmul)
            step = inf if is_blocked else distance + changed
            distances[producer] = max(distances.get(producer, 0), step)
            under_cube[producer] = producer.is_matmul or (is_cube and producer.only_moves)

    under_cube: dict[Node, bool] = {}
    reach(end, 0, end.is_matmul)
    while pending and len(distances) <= 2 * _LONGEST_CHAIN:
        _, node = heappop(pending)
        is_own = all(graph.nodes.get(user) in own for user in node.users)
        if node in fusion.stored:
            if not is_own or node in fusion.pinned or node.is_dynamic or distances[node] > changes:
                continue
            absorbed.add(node)
        own.update([node] * is_own)
        reach(node, distances[node], under_cube[node])
    return frozenset(absorbed)


def with_several_results(fusion: Fusion, kernels: list[Group]) -> list[Group]:
    """Each vector kernel takes in earlier ones that make or read its large inputs."""
    positions = {op: number for number, op in enumerate(fusion.graph.ops)}
    fused = {node.op for group in kernels for node in group.nodes}
    # The places at which each tensor is read from global memory.
    readers: dict[SSAValue, list[int]] = {}
    for group in kernels:
        for value in group.inputs:
            readers.setdefault(value, []).append(positions[group.end.op])
        for value in group.outputs if group.store is None else ():
            outside = (use.operation for use in value.uses if use.operation not in fused)
            readers.setdefault(value, []).extend(map(positions.__getitem__, outside))
    done: dict[Group, None] = {}
    latest: dict[SSAValue, Group] = {}
    for group in kernels:
        here = positions[group.end.op]
        for earlier in dict.fromkeys(map(latest.get, _large_inputs(group))):
            if earlier is None or earlier not in done or not _may_join(earlier, group):
                continue
            later = {
                value: [at for at in readers[value] if at != here or _is_destination(value, group)]
                for value in earlier.outputs
            }
            if any(at <= here for places in later.values() for at in places):
                continue
            nodes = sorted({*earlier.nodes, *group.nodes}, key=fusion.order.__getitem__)
            outputs = [*(value for value, places in later.items() if places), *group.outputs]
            made = [value for node in nodes for value in node.results]
            outputs.sort(key=made.index)
            joined = Group(nodes, outputs, group.store, keeps_axes=group.computation.keeps_axes)
            if len(outputs) <= _MOST_RESULTS and fusion.cycles(joined) < fusion.cycles(
                earlier
            ) + fusion.cycles(group):
                del done[earlier]
                for value in earlier.inputs:
                    readers[value].remove(positions[earlier.end.op])
                    readers[value] += [here] * (
                        here not in readers[value] or value not in group.inputs
                    )
                group = joined
        done[group] = None
        latest.update(dict.fromkeys((*group.inputs, *group.outputs), group))
    return list(done)


def _large_inputs(group: Group) -> list[SSAValue]:
    sizes = {value: prod(Shaped.of(value).shape) for value in group.inputs}
    return [value for value, size in sizes.items() if 2 * size >= max(sizes.values())]


def _is_destination(value: SSAValue, group: Group) -> bool:
    return group.store is not None and value in group.store.inputs[1:]


def _may_join(earlier: Group, group: Group) -> bool:
    nodes = (*earlier.nodes, *group.nodes)
    if earlier.store or earlier.end.op.parent is not group.end.op.parent:
        return False
    if earlier.is_empty or group.is_empty or group.nodes[-1] in earlier.nodes:
        return False
    return not any(x.is_matmul or x.is_dynamic or x.has_tokens for x in nodes)
