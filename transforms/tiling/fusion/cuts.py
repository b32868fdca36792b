"""Decides which whole tensors go to global memory. All others stay on chip, inside a kernel.

Whether ops may be one kernel is for `body_of` to say. This decides what must be stored for
other reasons, and asks the cost model what pays. Each stored tensor has its reason.
"""

from __future__ import annotations

from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass
from math import inf, prod
from typing import Any

from xdsl.dialects import tensor
from xdsl.ir import SSAValue

from ....tile_dialect.chips import Chip
from ....tile_dialect.hardware.units import Core
from ....tile_dialect.ops.broadcast import ExpandOp
from ....tile_dialect.ops.copy import L0cCopyOutOp
from ....tile_dialect.ops.layout import ConcatOp
from ....tile_dialect.ops.transfer import ATOMIC_ADD
from ....tile_dialect.ops.view import AssembleSsaOp, ReshapeOp, ViewOp, ViewTypeOp
from ....tile_dialect.types.shaped import Shape, Shaped
from ..body.building import body_of
from ..body.regions import interleaves
from ..body.steps import Body, Step, Unfusable
from ..cost.estimate import Rated, repeats, stage_cycles
from ..graph.computation import Group, is_argument, joins_rows
from ..graph.nodes import Node, TensorGraph
from ..indexing.grid import planned, with_rank
from ..search.choice import proposals
from ..search.vector import uncut

_RECOMPUTED_OPS = 8
_RECOMPUTED_TRAFFIC = 3
"""Storing a tensor and loading it twice moves three times its size."""
_WORTH_A_SEARCH = 2
"""A kernel of less than this many times its fixed cost gains nothing by becoming two."""


class Fusion:
    def __init__(self, graph: TensorGraph, chip: Chip, tile: Shape, *, keeps_axes: bool) -> None:
        """`tile` is the user's for vector kernels, or empty."""
        self.graph, self.chip, self._tile, self._keeps_axes = graph, chip, tile, keeps_axes
        self.order = {node: number for number, node in enumerate(graph.nodes.values())}
        self.live = graph.live_nodes()
        self.stored: dict[Node, str] = {}
        """With the reason. The nodes that cannot be fused at all are among them."""
        self.pinned: set[Node] = set()
        """Those that stay stored, whatever a larger kernel would gain."""
        self._groups: dict[tuple[Node, ...], Group] = {}
        self._store_needed()
        count = -1
        while count < len(self.stored):
            self._store_shared()
            count = len(self.stored)
            for node in reversed(self.live):
                while node in self.stored and (cuts := self._cuts(node)):
                    self.stored.update(cuts)

    def members(
        self, starts: Iterable[Node], stored: Container[Node], limit: float = inf
    ) -> list[Node]:
        """The nodes behind `starts` up to stored tensors, in program order."""
        found = dict.fromkeys(starts)
        pending = list(found)
        while pending and len(found) <= limit:
            for producer in map(self.graph.producer, pending.pop().inputs):
                if producer is not None and producer not in stored and producer not in found:
                    found[producer] = None
                    pending.append(producer)
        return sorted(found, key=self.order.__getitem__)

    def group(self, end: Node, stored: Container[Node]) -> Group | None:
        """The kernel that ends in a stored node. None if there is nothing to fuse it with."""
        root = self.graph.producer(end.inputs[0]) if end.is_store else end
        if root is None or root.indexing is None:
            return None
        if end.is_store:
            if root.is_matmul and isinstance(end.op, L0cCopyOutOp):
                if end.op.parts.offsets[0]:
                    return None
            elif root in stored or isinstance(end.op, L0cCopyOutOp):
                return None
        nodes = self.members([root], stored)
        if (key := (*nodes, end)) not in self._groups:
            outputs, store = (end.inputs[:1], end) if end.is_store else (end.results, None)
            self._groups[key] = Group(nodes, outputs, store, keeps_axes=self._keeps_axes)
        return self._groups[key]

    def kernel(self, end: Node) -> Group | None:
        """As `group`, but None also for what only renames memory or has a kernel of its own."""
        group = self.group(end, self.stored)
        return None if group is None or is_bare(group) else group

    def cycles(self, group: Group | None) -> float:
        """Infinite if it is no kernel that fits."""
        if group is None or group.is_empty:
            return 0
        if is_bare(group) and not _transposes(group.end):
            copied = isinstance(group.end.op, ConcatOp) or len(group.nodes) > 1
            return self._copy_cycles(group.outputs[0]) if copied else 0
        try:
            rated = proposals(body_of(group.computation), self.chip)
        except Unfusable:
            return self._copy_cycles(group.outputs[0]) if is_bare(group) else inf
        return rated[0].cycles if rated else inf

    def _copy_cycles(self, value: SSAValue) -> float:
        chip, size = self.chip, _bytes(value)
        return stage_cycles(chip) + size / chip.hbm_rate + size / chip.l2_rate

    # What must be stored

    def _store_needed(self) -> None:
        operands: set[Node] = set()
        """The layout ops through which a matmul loads."""
        for node in reversed(self.live):
            users = list(map(self.graph.nodes.get, node.users))
            if reason := self._need_for(node):
                self.stored[node] = reason
                self.pinned.add(node)
            elif node.is_matmul:
                if not self._leaves_by_store(node):
                    self.stored[node] = "it is made on the cube cores"
            elif any(x in operands and not x.only_moves for x in users if x):
                self.stored[node] = "the cube cores load it as a piece of an operand"
                self.pinned.add(node)
            elif any(to_cube := [x and (x.is_matmul or x in operands) for x in users]):
                source = self.graph.producer(node.inputs[0]) if node.only_moves else None
                narrows = isinstance(node.op, ViewOp) and source and source.is_vector_work
                # Pieces that kernels compute are written straight into their concatenation.
                is_joined = joins_rows(type(node.op), node.sig) and all(to_cube)
                is_joined = is_joined and any(map(is_argument, node.inputs))
                if is_joined or (
                    node.only_moves and not (narrows and node.inputs[0].has_one_use())
                ):
                    operands.add(node)
                else:
                    self.stored[node] = "a matmul takes it, on the cube cores"

    def _leaves_by_store(self, product: Node) -> bool:
        """One of known size keeps a buffer of its own, since its K may then be split."""
        if all(isinstance(user, L0cCopyOutOp) for user in product.users):
            return True
        user = product.op.result.get_user_of_unique_use()
        is_plain = isinstance(user, AssembleSsaOp) and not user.signature.options[ATOMIC_ADD.name]
        return is_plain and product.is_dynamic

    def _need_for(self, node: Node) -> str:
        if node.indexing is None:
            return "it has a kernel of its own"
        if node.has_tokens:
            return "a token orders it"
        for op in node.users:
            user = self.graph.nodes.get(op)
            if isinstance(op, tensor.DimOp):
                continue
            is_drain = isinstance(op, L0cCopyOutOp) and op.operands[0] is node.op.result
            if node.is_matmul and user is not None and is_drain:
                continue
            if user is None:
                return f"{op.name} takes it"
            if op.parent is not node.op.parent:
                return "it is used inside a loop or branch"
            # A store takes its source straight from the chip.
            is_source = user.is_store and not set(node.results) & set(user.inputs[1:])
            if user.indexing is None and not (is_source and self.graph.is_whole_source(user)):
                return f"{op.name} reads it from global memory"
        return ""

    def _store_shared(self) -> None:
        kernels: dict[Node, set[Node]] = {}
        for node in reversed(self.live):
            own = kernels.get(node, set())
            if len(own) > 1 and node not in self.stored and not self._is_cheap(node):
                self.stored[node] = f"{len(own)} kernels use it, and it costs too much to repeat"
            for producer in filter(None, map(self.graph.producer, node.inputs)):
                kernels.setdefault(producer, set()).update({node} if node in self.stored else own)

    def _is_cheap(self, node: Node) -> bool:
        if node.only_moves or node.is_matmul:
            return True
        nodes = self.members([node], self.stored, 4 * _RECOMPUTED_OPS)
        loaded = {x for own in nodes for x in own.inputs} - {
            x for own in nodes for x in own.results
        }
        budget = _RECOMPUTED_TRAFFIC * _bytes(node.op.result)
        is_short = (
            len(nodes) <= 4 * _RECOMPUTED_OPS
            and sum(not x.only_moves for x in nodes) <= _RECOMPUTED_OPS
        )
        return is_short and sum(map(_bytes, loaded)) <= budget

    def _cuts(self, end: Node) -> dict[Node, str]:
        """The nodes of a kernel that must, or had better, end kernels of their own."""
        if (group := self.group(end, self.stored)) is None:
            return {}
        inner = [node for node in group.nodes if node not in self.stored]
        if is_bare(group):
            return self._pin(
                self._feeding(group, end), f"{end.op.name} reads it from global memory"
            )
        if group.is_empty or (len(group.nodes) == 1 and not inner):
            return {}
        try:
            body = body_of(group.computation)
        except Unfusable as error:
            culprit = group.nodes[error.op]
            is_inner = culprit in inner and not (culprit.is_matmul and group.store)
            return self._pin([culprit] if is_inner else self._feeding(group, culprit), error.reason)
        if self._tile and not body.matmuls:
            return dict.fromkeys(
                self._beyond_tile(group, body), "it needs more than the given tile"
            )
        if rated := proposals(body, self.chip):
            return self._cheaper_cuts(end, group, body, rated[0])
        if long := _longest_reductions(group, body):
            return dict.fromkeys(
                set(long) & set(inner), "the axis that it reduces does not fit in ub"
            )
        joins = [x for x in inner if x.indexing and x.indexing.is_piecewise]
        return self._pin(
            joins or (self._feeding(group, end) if body.whole else []),
            "its pieces do not fit in ub together",
        )

    def _feeding(self, group: Group, node: Node) -> list[Node]:
        producers = map(self.graph.producer, node.inputs)
        return [x for x in producers if x is not None and x in group.nodes and x not in self.stored]

    def _pin(self, nodes: Sequence[Node], reason: str) -> dict[Node, str]:
        self.pinned.update(nodes)
        return dict.fromkeys(nodes, reason)

    def _beyond_tile(self, group: Group, body: Body) -> list[Node]:
        sizes = dict(zip(body.axes, with_rank(self._tile, len(body.axes))))
        last = self._tile[-1]
        if all(x.extent <= sizes.get(x, last) for x in uncut(body)):
            return []
        joins = (x for x in group.nodes if x.indexing and x.indexing.is_piecewise)
        nodes = _longest_reductions(group, body) or list(joins)
        return [x for x in nodes if x not in self.stored] or self._feeding(group, group.end)

    # What pays

    def _cheaper_cuts(self, end: Node, group: Group, body: Body, best: Rated) -> dict[Node, str]:
        if best.cycles < _WORTH_A_SEARCH * stage_cycles(self.chip) or body.sizes:
            return {}
        found, least = dict[Node, str](), best.cycles
        for nodes, reason in self._suspects(group, body, best):
            if cuts := dict.fromkeys((x for x in nodes if x not in self.stored), reason):
                stored = Amended(self.stored, cuts)
                cycles = sum(self.cycles(self.group(x, stored)) for x in (end, *cuts))
                if cycles < least:
                    saved = f"{reason}, which would take {best.cycles - cycles:,.0f} more cycles"
                    found, least = dict.fromkeys(cuts, saved), cycles
        return found

    def _suspects(self, group: Group, body: Body, best: Rated) -> Iterable[tuple[list[Node], str]]:
        nodes, plan = group.nodes, best.plan
        if best.plan.tasks * 2 <= self.chip.cores[Core.AIV]:
            yield _longest_reductions(group, body), "fused, its reduction would leave cores idle"
        for node in nodes:
            if _transposes(node) or (node.indexing and node.indexing.is_piecewise):
                yield [node], "folded into the loads, it would shorten their rows"
        repeated = {x.op for x in body.steps if type(x) is Step and repeats(plan, x) > 1}
        again = {nodes[number] for number in repeated if not nodes[number].only_moves}
        last = [x for x in again if not any(self.graph.nodes.get(op) in again for op in x.users)]
        if len(again) > 2:
            yield sorted(last, key=self.order.__getitem__), "fused, it would be computed many times"


@dataclass(frozen=True)
class Amended:
    """A set of nodes with some `more`, and without some, at no cost for a copy."""

    nodes: Container[Node]
    more: Container[Node]
    without: Container[Node] = ()

    def __contains__(self, node: Any) -> bool:
        return node in self.more or (node in self.nodes and node not in self.without)


def is_bare(group: Group) -> bool:
    """Whether its end needs no fused kernel: it renames memory, or a library kernel does it all."""
    end, nodes = group.end, group.nodes
    if isinstance(end.op, ReshapeOp | ViewTypeOp | ConcatOp):
        return group.computation.keeps_axes or not interleaves(type(end.op), end.sig)
    if end.is_store or isinstance(end.op, ExpandOp):
        return False
    if all(x.only_moves and not _transposes(x) and not isinstance(x.op, ExpandOp) for x in nodes):
        return True
    return len(nodes) == 1 and end.has_library_kernel


def _transposes(node: Node) -> bool:
    return node.only_moves and node.has_library_kernel


def _longest_reductions(group: Group, body: Body) -> list[Node]:
    """Of those inside the kernel."""
    final = None if group.store else body.final
    lengths = {
        group.nodes[step.op]: prod(x.extent for x in step.reduces)
        for step in body.steps
        if type(step) is Step and step.reduces and step is not final
    }
    return [node for node, length in lengths.items() if length == max(lengths.values())]


def _bytes(value: SSAValue) -> int:
    return planned(Shaped.of(value)).storage_bytes
