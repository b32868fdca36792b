"""The ops of a kernel as plain data, so that kernels of equal structure are analysed once."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from xdsl.ir import Attribute, Block, Operation, OpResult, SSAValue

from ....tile_dialect.dtypes import DType
from ....tile_dialect.ops.copy import L0cCopyOutOp, WholeCopyOp
from ....tile_dialect.ops.kernel import KernelOp
from ....tile_dialect.ops.layout import ConcatOp
from ....tile_dialect.ops.matmul import MatmulOp
from ....tile_dialect.ops.opcode import Opcode, Signature
from ....tile_dialect.ops.options import OptionValue, read_options, to_attribute
from ....tile_dialect.ops.view import ReinterpretOp, ViewOp
from ....tile_dialect.types.indexing_maps import Indexing
from ....tile_dialect.types.schedule import UNBOUNDED
from ....tile_dialect.types.shaped import Shaped, is_tensor
from ..indexing.grid import planned
from .mask_tracing import Definition, Tracer
from .nodes import Node

MOST_PIECES = 4
"""Of a concatenation inside a kernel."""


class Op(NamedTuple):
    """Its operands and results are numbers of values."""

    opcode: type[Opcode]
    sig: Signature
    indexing: Indexing
    attributes: Mapping[str, Attribute]
    inputs: tuple[int, ...]
    results: tuple[int, ...]
    has_scalar: bool = False

    @property
    def is_matmul(self) -> bool:
        return issubclass(self.opcode, MatmulOp)

    @property
    def key(self) -> Hashable:
        options = tuple(self.attributes.items())
        return self.opcode, self.indexing, options, self.inputs, self.results, self.has_scalar


@dataclass(frozen=True)
class Computation:
    ops: tuple[Op, ...] = field(compare=False)
    structure: Hashable
    values: tuple[Shaped, ...]
    outputs: tuple[int, ...]
    """What is stored. The last one gives the kernel its iteration space."""
    cached: frozenset[int] = frozenset()
    """The inputs that an earlier kernel has written, and that may still be in L2."""
    has_windows: bool = False
    """Whether an input may be a window of a larger tensor, whose axes cannot be merged."""
    stores_window: bool = False
    """Whether the last output goes into one, and so must keep its axes."""
    scale_type: DType | None = None
    """That of the scales which the fixpipe applies to the last output."""
    keeps_axes: bool = False
    """Whether the user's tile names the axes, so that none may be split."""
    masks: tuple[tuple[int, Definition], ...] = ()
    """The ops whose masks depend on indices, each with what makes that mask."""

    @cached_property
    def _hash(self) -> int:
        return hash((self.structure, self.values, self.outputs))

    def __hash__(self) -> int:
        return self._hash

    @cached_property
    def joined(self) -> dict[int, int]:
        """By result, the concatenations of inputs that only the cube needs, and loads in pieces."""
        made, others = {x for op in self.ops for x in op.results}, set(self.outputs)
        joined: dict[int, int] = {}
        for number, op in reversed(list(enumerate(self.ops))):
            is_for_cube = others.isdisjoint(op.results)
            if is_for_cube and joins_rows(op.opcode, op.sig) and made.isdisjoint(op.inputs):
                joined[op.results[0]] = number
            if not (is_for_cube and op.indexing.only_moves):
                others.update(op.inputs[2 * (op.is_matmul and len(op.inputs) <= 3) :])
        return joined


def joins_rows(opcode: type[Opcode], sig: Signature) -> bool:
    """Whether it puts matrices of known size below one another, as a growing cache does."""
    if not issubclass(opcode, ConcatOp) or not 1 < len(sig.inputs) <= MOST_PIECES:
        return False
    shape, sizes = sig.results[0].shape, [size for x in sig.inputs for size in x.shape]
    return min(sizes) > 0 and max(shape) < UNBOUNDED and opcode.axis(sig) == len(shape) - 2


def chain(
    x: Shaped, steps: Iterable[tuple[type[Opcode], Shaped, Mapping[str, OptionValue]]] = ()
) -> Computation:
    """Ops of one operand each, on a tensor that has just been written. With none it is a copy."""
    values, ops = [x], list[Op]()
    for number, (opcode, result, options) in enumerate(steps):
        attributes = {name: to_attribute(value) for name, value in options.items()}
        sig = Signature((values[-1],), (result,), read_options(opcode.options, attributes))
        indexing = opcode.indexing(sig, [(0,) * values[-1].rank])
        assert indexing is not None
        ops.append(Op(opcode, sig, indexing, attributes, (number,), (number + 1,)))
        values.append(result)
    structure = tuple(op.key for op in ops)
    outputs, cached = (len(ops),), frozenset({0})
    return Computation(tuple(ops), structure, tuple(values), outputs, cached, True, not ops)


class Group:
    """The nodes of one kernel, and the tensors that it must put in global memory."""

    def __init__(
        self,
        nodes: Sequence[Node],
        outputs: Sequence[SSAValue],
        store: Node | None = None,
        *,
        keeps_axes: bool = False,
    ) -> None:
        """`store` takes the last output straight from the chip into its destination."""
        self.nodes, self.outputs, self.store = nodes, outputs, store
        numbers: dict[SSAValue, int] = {}

        def wiring(values: Iterable[SSAValue]) -> tuple[int, ...]:
            return tuple([numbers.setdefault(value, len(numbers)) for value in values])

        ops: list[Op] = []
        for node in nodes:
            assert node.indexing is not None
            wires = wiring(node.inputs), wiring(node.results)
            facts = node.sig, node.indexing, node.attributes
            ops.append(Op(type(node.op), *facts, *wires, node.has_scalar))
        stored = wiring(outputs)
        self.values = list(numbers)
        made = {number for op in ops for number in op.results}
        self.inputs = [value for value, number in numbers.items() if number not in made]
        is_scaled = store and isinstance(store.op, L0cCopyOutOp) and len(store.inputs) > 2
        tracer, reduces = Tracer(), any(op.indexing.reduction for op in ops)
        masks = [(n, x) for n, node in enumerate(nodes) if reduces and (x := tracer.mask_of(node))]
        self.data = list(tracer.data)
        """The run-time integers that its masks may depend on."""
        self.computation = Computation(
            tuple(ops),
            tuple(op.key for op in ops),
            tuple(planned(Shaped.of(value)._replace(space=None)) for value in numbers),
            stored,
            frozenset(numbers[x] for x in self.inputs if not is_argument(x)),
            any(isinstance(_definer(x), ViewOp) for x in self.inputs),
            store is not None,
            store.sig.inputs[1].dtype if store and is_scaled else None,
            keeps_axes,
            tuple(masks),
        )

    @property
    def end(self) -> Node:
        """The kernel stands in its place."""
        return self.store or self.nodes[-1]

    @property
    def is_empty(self) -> bool:
        """Whether it has no element to compute, or a matmul nothing to multiply."""
        last = self.computation.values[self.computation.outputs[-1]]
        return 0 in last.shape or any(op.indexing.reduction == 0 for op in self.computation.ops)

    @property
    def names(self) -> list[str | None]:
        return [value.name_hint for value in self.values]


def _definer(value: SSAValue) -> Operation | Block:
    """The same whether or not it is inside a kernel."""
    if isinstance(value, OpResult) and isinstance(value.op, KernelOp):
        return value.op.yielded[value.index].owner
    return value.owner


def is_argument(value: SSAValue) -> bool:
    """Whether it is one, or only another name for part of one."""
    owner = value.owner
    while isinstance(owner, ViewOp | ReinterpretOp | WholeCopyOp) and is_tensor(owner.operands[0]):
        owner = owner.operands[0].owner
    return isinstance(owner, Block | ViewOp | ReinterpretOp | WholeCopyOp)
