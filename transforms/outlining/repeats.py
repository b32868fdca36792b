"""Finds the kernels that repeat an earlier one on other tensors, as the layers of a model do.

A kernel is a subgraph with the root's loops around it. Only the first of equal kernels is analysed
and outlined. The others become copies of its loops and its call.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

from xdsl.dialects import arith, func, memref, scf
from xdsl.ir import Block, Operation, SSAValue

from ...tile_dialect.ops.options import SUBGRAPH
from ...tile_dialect.program import storage_of
from ...tile_dialect.types.scalars import SCALAR_OPS
from ...tile_dialect.types.shaped import is_memref
from ..analysis.footprints import Footprints
from ..analysis.subgraphs import Subgraph, blocks_of, defined_by, outermost_ops
from .pattern import Vocabulary

_LOOP_OPS = frozenset((scf.ForOp, scf.YieldOp, *SCALAR_OPS))


class Kernel(NamedTuple):
    subgraph: Subgraph
    tops: Sequence[Operation]
    """In the function's own block: the outermost loop, or the subgraph's ops if there is none."""
    ops: Sequence[Operation]
    """Those and all that they hold, in program order."""
    operands: Sequence[SSAValue]
    """What it takes from outside, in order of first use."""


class Repeat(NamedTuple):
    kernel: Kernel
    model: Kernel

    def values(self) -> dict[SSAValue, SSAValue]:
        """What it has for each operand of the model."""
        return dict(zip(self.model.operands, self.kernel.operands))

    def ops(self) -> dict[Operation, Operation]:
        return dict(zip(self.model.ops, self.kernel.ops))


def find_repeats(
    function: func.FuncOp, subgraphs: Sequence[Subgraph], footprints: Footprints
) -> list[Repeat]:
    """`footprints` has the root's ops. A model comes before its repeats."""
    reader, models = _Reader(footprints), dict[Hashable, Kernel]()
    repeats: list[Repeat] = []
    for kernel in _kernels(function, subgraphs) if len(subgraphs) > 1 else ():
        key = reader.key(kernel)
        if key is not None and (model := models.setdefault(key, kernel)) is not kernel:
            repeats.append(Repeat(kernel, model))
    return repeats


def _kernels(function: func.FuncOp, subgraphs: Sequence[Subgraph]) -> Iterator[Kernel]:
    """Those that give no value to others, and whose loops do nothing else."""
    for subgraph in subgraphs:
        tops = subgraph.ops
        if tops[0].parent_op() is not function:
            loop = function.body.block.find_ancestor_op_in_block(tops[0])
            if loop is None or not _only_runs(loop, subgraph):
                continue
            tops = (loop,)
        ops = list(Subgraph(subgraph.id, tops).walk())
        users = {use.operation for top in tops for result in top.results for use in result.uses}
        if users.issubset(ops):
            inner = defined_by(ops)
            operands = dict.fromkeys(x for op in ops for x in op.operands if x not in inner)
            yield Kernel(subgraph, tops, ops, list(operands))


def _only_runs(loop: Operation, subgraph: Subgraph) -> bool:
    return type(loop) is scf.ForOp and all(
        type(op) in _LOOP_OPS if number is None else number == subgraph.id
        for op, number in outermost_ops(loop)
    )


class _Reader:
    def __init__(self, footprints: Footprints) -> None:
        self._footprints, self._vocabulary = footprints, Vocabulary()

    def key(self, kernel: Kernel) -> Hashable | None:
        """Equal for kernels that differ only in ids, names, locations and which memrefs they take.

        None for one that takes anything but constants and static memrefs of its own rank.
        """
        storages: dict[SSAValue, int] = {}
        key: list[Hashable] = [self._operand(value, storages) for value in kernel.operands]
        if None in key:
            return None
        numbers = {value: number for number, value in enumerate(kernel.operands)}
        number_of = self._vocabulary.number_of
        for op in kernel.ops:
            blocks = blocks_of(op) if op.regions else ()
            values = (*op.results, *(value for block in blocks for value in block.args))
            key.append((
                type(op),
                *[numbers[value] for value in op.operands],
                *[
                    (name, None if name == SUBGRAPH.name else number_of(attribute))
                    for name, attribute in (*op.attributes.items(), *op.properties.items())
                ],
                tuple([number_of(value.type) for value in values]),
                tuple([len(region.blocks) for region in op.regions]),
            ))  # fmt: skip
            for value in values:
                numbers[value] = len(numbers)
        return tuple(key)

    def _operand(self, value: SSAValue, storages: dict[SSAValue, int]) -> Hashable | None:
        if not is_memref(value):
            if not isinstance(value.owner, arith.ConstantOp):
                return None
            return self._vocabulary.number_of(value.owner.value)
        storage = storage_of(value, on_any_rank=False)
        if not isinstance(storage.owner, Block | memref.AllocOp):
            return None
        sizes, is_exact = self._footprints.known_shape(value)
        if not all(isinstance(size, int) for size in sizes):
            return None
        alias = storages.setdefault(storage, len(storages))
        return self._vocabulary.number_of(value.type), alias, sizes, is_exact
