"""Tells the whole tensors of a function from its tiles.

A tensor is whole if it is an argument, or comes from whole tensors by loops, branches and ops
that have no subgraph id, no space and no valid shape. Anything else the user has tiled by hand, and
it is left alone.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Container, Mapping
from dataclasses import dataclass
from functools import cached_property

from xdsl.dialects import func, scf
from xdsl.ir import Attribute, BlockArgument, Operation, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from ....tile_dialect.chips import Chip
from ....tile_dialect.hardware.units import Space
from ....tile_dialect.ops.base import TOKEN
from ....tile_dialect.ops.control import NopOp
from ....tile_dialect.ops.copy import CopyOutOp, L0cCopyOutOp
from ....tile_dialect.ops.generate import PadOp
from ....tile_dialect.ops.index import GatherMaskOp
from ....tile_dialect.ops.index_global import IndexedStoreOp
from ....tile_dialect.ops.kernel import KernelOp
from ....tile_dialect.ops.layout import PermutingLoadOp, TransposeMoveoutOp, TransposeVnchwconvOp
from ....tile_dialect.ops.matmul import MatmulOp
from ....tile_dialect.ops.opcode import Opcode, Signature
from ....tile_dialect.ops.view import AssembleOp, AssembleSsaOp, AtomicRmwOp, ViewOp
from ....tile_dialect.program import Effects, storage_of, subgraph_of
from ....tile_dialect.types.indexing_maps import Indexing
from ....tile_dialect.types.indices import Indices, fold
from ....tile_dialect.types.shaped import Shaped, is_tensor
from ....tile_dialect.xdsl_compat.walking import nested_ops
from ...analysis.affine import AffineExpr
from ...analysis.bounds import Bounds
from ...analysis.carries import Carry, carries
from ...authoring.matching import chip_for
from ..indexing.grid import UNBOUNDED, planned

STORES = (AssembleOp, AssembleSsaOp, AtomicRmwOp, CopyOutOp, L0cCopyOutOp)
_ALSO_IN_LIBRARY = (PermutingLoadOp, TransposeVnchwconvOp, TransposeMoveoutOp, PadOp, GatherMaskOp)


@dataclass(frozen=True, eq=False)
class Node:
    """An op on whole tensors, decoded once."""

    op: Opcode
    sig: Signature
    """With `UNBOUNDED` for each `?`."""
    inputs: tuple[SSAValue, ...]
    """Without a run-time scalar."""
    offsets: tuple[Indices, ...]
    results: tuple[SSAValue, ...]
    """Without a token."""
    has_scalar: bool
    indexing: Indexing | None
    """None unless it can be fused."""

    @cached_property
    def attributes(self) -> dict[str, Attribute]:
        return self.op.option_attributes()

    @property
    def users(self) -> list[Operation]:
        return [use.operation for result in self.results for use in result.uses]

    @property
    def has_tokens(self) -> bool:
        return len(self.op.results) > len(self.results) or bool(self.op.parts.after)

    @property
    def is_matmul(self) -> bool:
        return isinstance(self.op, MatmulOp) and self.indexing is not None

    @property
    def only_moves(self) -> bool:
        return self.indexing is not None and self.indexing.only_moves

    @property
    def is_vector_work(self) -> bool:
        return self.indexing is not None and not (self.only_moves or self.is_matmul)

    @property
    def has_library_kernel(self) -> bool:
        """Whether, though it can be fused, it has a better kernel for when it stands alone."""
        return isinstance(self.op, _ALSO_IN_LIBRARY)

    @cached_property
    def is_dynamic(self) -> bool:
        """Whether a tensor that it takes or gives, or a memref that it stores, has a `?`."""
        stored = self.inputs[:1] if self.is_store else ()
        tensors = (*filter(is_tensor, self.inputs), *stored, *self.results)
        return not all(Shaped.of(value).is_static for value in tensors)

    @property
    def is_store(self) -> bool:
        """Whether it puts its first input into its second, and so can take it straight from ub."""
        return isinstance(self.op, STORES)

    @staticmethod
    def of(op: Opcode) -> Node:
        sig, parts = op.signature, op.parts
        inputs = parts.inputs[: len(sig.inputs)]
        offsets = tuple(
            tuple(map(fold, given)) or (0,) * shaped.rank
            for given, shaped in zip(parts.offsets, sig.inputs)
        )
        known = [tuple(n for n in given if isinstance(n, int)) for given in offsets]
        if isinstance(op, STORES) or any(map(_has_unknown_size, (*sig.inputs, *sig.results))):
            sig = Signature(
                tuple(map(planned, sig.inputs)), tuple(map(planned, sig.results)), sig.options
            )
        is_fusable = known == list(offsets) and all(map(is_tensor, inputs))
        indexing = op.indexing(sig, known) if is_fusable else None
        return Node(op, sig, inputs, offsets, op.outputs, len(inputs) < len(parts.inputs), indexing)


def whole_node(op: Opcode) -> Node | None:
    """None if it works on tiles."""
    node = Node.of(op)
    is_tiled = any(x.on_chip for x in (*node.sig.inputs, *node.sig.results))
    return None if is_tiled or subgraph_of(op) is not None else node


def _has_unknown_size(shaped: Shaped) -> bool:
    return shaped.space is None and not shaped.is_static


class TensorGraph:
    def __init__(
        self,
        function: func.FuncOp,
        table: Mapping[str, func.FuncOp],
        has_tiler: Callable[[Opcode], bool],
        *,
        decompose: bool = True,
    ) -> None:
        """Finds the nodes. With `decompose`, first breaks up the ops that are tiled as others."""
        self._has_tiler, self._bounds = has_tiler, Bounds()
        effects = Effects(table)
        accesses = (access for op in function.walk() for access in effects.of_op(op))
        self._written = {storage_of(memref) for memref, writes in accesses if writes}
        self.whole: set[SSAValue] = set()
        self.carries: list[Carry] = []
        """The whole tensors that loops and branches yield."""
        ops = self._classify(function)
        if edges := {op for op in ops if isinstance(op, ViewOp) and self._may_overrun(op)}:
            whole, ops = set(ops), self._classify(function, edges)
            if not _are_small_tiles(whole.difference(ops), chip_for(function)):
                ops = self._classify(function)
        self.nodes: dict[Operation, Node] = {}
        """In program order."""
        for part in (part for op in ops for part in (decomposed(op) if decompose else [op])):
            self.nodes[part] = Node.of(part)
            self.whole.update(part.outputs)
        self._function = function

    @property
    def ops(self) -> list[Operation]:
        """All of the function, in program order."""
        return nested_ops(self._function)

    def live_nodes(self, kept: Container[Node] = ()) -> list[Node]:
        """Those that are `kept`, or whose results or effects are needed, in program order."""
        live: dict[Node, None] = {}
        for node in reversed(self.nodes.values()):
            users = [self.nodes.get(user) for user in node.users]
            is_used = any(user is None or user in live for user in users)
            if is_used or not node.results or node in kept:
                live[node] = None
        return list(reversed(live))

    def _classify(self, function: func.FuncOp, tiles: Container[Operation] = ()) -> list[Opcode]:
        """Takes each carried tensor for whole, until a tile turns out to be yielded as it."""
        self.carries = [carry for op in function.walk() for carry in _open_carries(op)]
        while True:
            self.whole = set(filter(is_tensor, function.args))
            self.whole.update(target for carry in self.carries for target in carry.targets)
            ops: list[Opcode] = []
            for op in function.walk():
                if isinstance(op, KernelOp | func.CallOp):
                    self.whole.update(filter(is_tensor, op.results))
                elif isinstance(op.parent_op(), KernelOp):
                    continue
                if isinstance(op, Opcode) and op not in tiles and self._is_whole(op):
                    ops.append(op)
                    self.whole.update(op.outputs)
            kept = [carry for carry in self.carries if self.whole.issuperset(carry.values)]
            if len(kept) == len(self.carries):
                return ops
            self.carries = kept

    def producer(self, value: SSAValue) -> Node | None:
        owner = value.owner
        return self.nodes.get(owner) if isinstance(owner, Operation) else None

    def is_whole_source(self, store: Node) -> bool:
        """Whether a store takes all of a whole tensor or a memref, and not a tile."""
        source, parts = store.inputs[0], store.op.parts
        if is_tensor(source) and (source not in self.whole or store.sig.inputs[0].on_chip):
            return False
        return not parts.offsets[0] and _is_all(parts.valid, store.sig.inputs[0])

    def is_written(self, memref: SSAValue) -> bool:
        return storage_of(memref) in self._written

    def _is_whole(self, op: Opcode) -> bool:
        inputs, _, valid, _ = op.parts
        if isinstance(op, AssembleSsaOp) and inputs[1] in self.whole:
            # Also a tile that is put into a whole tensor gives a whole tensor.
            return subgraph_of(op.parent_op()) is None and not Shaped.of(inputs[1]).on_chip
        if subgraph_of(op) is not None or op.is_alias or isinstance(op, NopOp):
            return False
        if any(is_tensor(value) and value not in self.whole for value in inputs):
            return isinstance(op, IndexedStoreOp) and inputs[op.target] in self.whole
        node = Node.of(op)
        operands = (*node.sig.inputs, *node.sig.results)
        if any(shaped.on_chip for shaped in operands):
            return False
        if not _is_all(valid, (node.sig.results or node.sig.inputs)[0]):
            return False
        if node.is_store and not node.sig.results:
            return self.is_whole_source(node)
        if isinstance(op, ViewOp):
            return not self._overruns(node)
        return node.indexing is not None or self._has_tiler(op) or _may_decompose(op)

    def _overruns(self, view: Node) -> bool:
        """Whether it is seen to reach past the end, so that part of it is not valid."""
        return any(
            (self._bounds.most(at) or 0) + size > extent for at, size, extent in self._axes(view)
        )

    def _may_overrun(self, view: Opcode) -> bool:
        """Whether a loop of unknown length moves it along, so that its last place is an edge."""
        return any(
            size > 1
            and (extent == UNBOUNDED or self._bounds.most(at) is None)
            and any(_is_counter(value) for atom, _ in at.terms for value in atom.values)
            for at, size, extent in self._axes(Node.of(view))
        )

    def _axes(self, view: Node) -> list[tuple[AffineExpr, int, int]]:
        """The offset, the size and the source's extent on each axis of known size."""
        shapes = (shaped.shape[::-1] for shaped in (view.sig.results[0], view.sig.inputs[0]))
        axes = zip(map(self._bounds.expr, view.offsets[0][::-1]), *shapes)
        return [(at, size, extent) for at, size, extent in axes if size != UNBOUNDED]


def _is_counter(value: SSAValue) -> bool:
    parent = value.block.parent_op() if isinstance(value, BlockArgument) else None
    return isinstance(parent, scf.ForOp | scf.WhileOp)


def _are_small_tiles(ops: Collection[Opcode], chip: Chip) -> bool:
    """Whether a vector core can run all these as they stand, however little its buffers share."""
    if not all(
        isinstance(op, (ViewOp, *STORES)) or op.needs(op.signature) is not None for op in ops
    ):
        return False
    taken = (x for op in ops if not isinstance(op, (ViewOp, *STORES)) for x in op.inputs)
    made = (x for op in ops for x in op.outputs)
    tiles = [Shaped.of(x)._replace(space=Space.UB) for x in {*taken, *made} if is_tensor(x)]
    if not all(tile.is_static for tile in tiles):
        return False
    return sum(tile.storage_bytes for tile in tiles) <= chip.memories[Space.UB].free


def _may_decompose(op: Opcode) -> bool:
    return type(op).decompose is not Opcode.decompose


def _open_carries(op: Operation) -> list[Carry]:
    """The tensors without a space that a loop or branch of the root yields."""
    if not op.regions or subgraph_of(op) is not None:
        return []
    tensors = (carry for carry in carries(op) if is_tensor(carry.targets[0]))
    return [carry for carry in tensors if not Shaped.of(carry.targets[0]).on_chip]


def _is_all(valid: Indices, shaped: Shaped) -> bool:
    """On a `?` axis, the valid size is the size."""
    return all(n == UNBOUNDED or n == fold(size) for size, n in zip(valid, shaped.shape))


def decomposed(op: Opcode) -> list[Opcode]:
    parts = op.decompose()
    if parts is None:
        return [op]
    for part in parts:
        part.location = op.location
        Rewriter.insert_op(part, InsertPoint.before(op))
    results = [result for part in parts for result in part.outputs]
    del results[: len(results) - len(op.outputs)]
    if len(results) < len(op.results):
        token = NopOp.get([], [TOKEN])
        token.location = op.location
        Rewriter.insert_op(token, InsertPoint.before(op))
        results.append(token.result)
    Rewriter.replace_op(op, [], results)
    return [simple for part in parts for simple in decomposed(part)]
