"""Finds the matmuls and vector ops that could be one mixed kernel.

A group is a chain of vector ops, with the matmuls whose products only it uses, or the matmul whose
left operand it is, or both. It says nothing of whether the kernel fits or pays.
"""

from __future__ import annotations

from collections.abc import Container, Hashable, Iterator, Mapping
from dataclasses import dataclass
from heapq import heappop, heappush

from xdsl.ir import SSAValue

from ....tile_dialect.ops.copy import L0cCopyOutOp
from ....tile_dialect.ops.matmul import MatmulOp
from ....tile_dialect.ops.vector import VectorOp
from ....tile_dialect.types.shaped import Shape, Shaped, is_tensor
from ..graph import Node, TensorGraph, structure_of

_LONGEST_CHAIN = 64
"""Each op of a chain is emitted for both vector cores, and in every sweep that needs it."""


@dataclass(frozen=True, eq=False)
class Group:
    firsts: tuple[Node, ...]
    """The matmuls before the chain."""
    chain: tuple[Node, ...]
    """In program order. The last gives the chain's results."""
    last: Node | None
    """The matmul after the chain."""
    store: Node | None
    """What takes the last product straight from l0c into a memref."""
    own: frozenset[Node]
    """The nodes that nothing else needs. Other kernels compute the rest of the chain too."""

    @property
    def end(self) -> Node:
        """The node at whose place the kernel is emitted."""
        return self.store or self.last or self.chain[-1]

    @property
    def matmuls(self) -> tuple[Node, ...]:
        return (*self.firsts, self.last) if self.last else self.firsts

    @property
    def extents(self) -> Shape:
        """Of the tensors that pass between the cores: batch axes, rows and columns."""
        return (self.firsts[0] if self.firsts else self.chain[-1]).sig.results[0].shape

    @property
    def structure(self) -> Hashable:
        nodes = (*self.firsts, *self.chain, *filter(None, (self.last, self.store)))
        return len(self.firsts), len(self.chain), structure_of(nodes)


def groups_ending_in(
    tail: Node, graph: TensorGraph, stored: Container[Node], order: Mapping[Node, int]
) -> Iterator[Group]:
    """The groups whose chain ends in `tail`, a vector op that would be stored."""
    last, store = _matmul_after(tail, graph) or (None, None)
    seen: list[tuple[Node, ...]] = []
    # A reduction that is stored for its long lines can join after all, as columns are divided here.
    for takes_stored in (True, False):
        firsts, chain, own = _behind(tail, graph, stored, order, takes_stored)
        if chain in seen or len(chain) > _LONGEST_CHAIN or any(x.is_dynamic for x in chain):
            continue
        seen.append(chain)
        for before, after in dict.fromkeys(((firsts, last), (firsts, None), ((), last))):
            ends = after, after and store
            group = Group(before, chain, *ends, frozenset({*own, *before, *filter(None, ends)}))
            if group.matmuls and _is_aligned(group):
                yield group


def _is_plain_matmul(node: Node) -> bool:
    if not isinstance(node.op, MatmulOp) or node.is_dynamic or node.op.factors(node.inputs).scales:
        return False
    whole = all(x.dtype.packing == 1 and 0 not in x.shape for x in node.sig.inputs)
    return whole and all(map(is_tensor, node.inputs))


def _matmul_after(tail: Node, graph: TensorGraph) -> tuple[Node, Node | None] | None:
    """With the store that drains its product, if one does."""
    uses = [use for value in tail.op.outputs for use in value.uses]
    if len(uses) != 1 or len(tail.op.outputs) != 1 or uses[0].index != 0:
        return None
    node = graph.nodes.get(uses[0].operation)
    if node is None or node.op.parent is not tail.op.parent or not _is_plain_matmul(node):
        return None
    assert isinstance(node.op, MatmulOp)
    users = [use.operation for use in node.op.result.uses]
    if node.op.transposes(node.sig)[0]:
        return None
    if not any(isinstance(user, L0cCopyOutOp) for user in users):
        return node, None
    store = graph.nodes.get(users[0])
    if store is None or len(users) > 1 or store.op.parent is not node.op.parent:
        return None
    assert isinstance(store.op, L0cCopyOutOp)
    is_plain = len(store.inputs) == 2 and not store.op.parts.offsets[0]
    return (node, store) if is_plain and store.op.swapped_axes(store.sig) is None else None


def _behind(
    tail: Node,
    graph: TensorGraph,
    stored: Container[Node],
    order: Mapping[Node, int],
    takes_stored: bool,
) -> tuple[tuple[Node, ...], tuple[Node, ...], set[Node]]:
    """The matmuls before the chain, the chain, and its nodes that nothing else needs."""
    firsts: list[Node] = []
    chain, own, reached = [tail], {tail}, {tail}
    pending: list[tuple[int, Node]] = []

    def reach(values: tuple[SSAValue, ...]) -> None:
        for node in filter(None, map(graph.producer, values)):
            if node not in reached:
                reached.add(node)
                heappush(pending, (-order[node], node))

    reach(tail.inputs)
    while pending and len(chain) <= _LONGEST_CHAIN:
        _, node = heappop(pending)
        users = (graph.nodes.get(use.operation) for x in node.op.outputs for use in x.uses)
        is_own = node.op.parent is tail.op.parent and all(user in own for user in users)
        if node.needs is None:
            firsts += [node] if is_own and _is_plain_matmul(node) else []
        elif node not in stored or (is_own and takes_stored):
            chain.append(node)
            own.update([node] if is_own else [])
            reach(node.inputs)
    return tuple(reversed(firsts)), tuple(reversed(chain)), own


def _is_aligned(group: Group) -> bool:
    """Whether all that passes between the cores, and the results, have the same rows."""
    extents = group.extents
    given = [Shaped.of(value) for value in group.chain[-1].op.outputs]
    return (
        0 not in extents
        and any(isinstance(node.op, VectorOp) for node in group.chain)
        and all(node.sig.results[0].shape == extents for node in group.firsts)
        and all(x.shape[:-1] == extents[:-1] and x.dtype.packing == 1 for x in given)
        and given[0].shape[-1] in (extents[-1], extents[-1] if group.last else 1)
        and (group.last or group.chain[-1]).sig.results[0].shape[:-1] == extents[:-1]
    )
