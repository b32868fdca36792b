"""The valid shape of every tile, as constants and as formulas that can be emitted on demand."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from xdsl.dialects import func
from xdsl.ir import Block, Operation, SSAValue
from xdsl.rewriter import InsertPoint

from ...tile_dialect.diagnostics import CompileError, OpError
from ...tile_dialect.ops.index_lists import INDEX
from ...tile_dialect.ops.opcode import Opcode, Placement
from ...tile_dialect.types.indices import Index, IndexMath, Indices, fold
from ...tile_dialect.types.scalars import IntegerOp
from ...tile_dialect.types.shaped import Shaped, is_tensor
from ..analysis.carries import Carry, Channel, channels, send
from ..analysis.subgraphs import blocks_of
from .editing import builder_at


class _Applied(NamedTuple):
    kind: type[IntegerOp]
    a: Index
    b: Index


class _Extent(NamedTuple):
    memref: SSAValue
    axis: int


class _Carried(NamedTuple):
    """A size that differs from iteration to iteration, or from arm to arm."""

    target: SSAValue
    axis: int


_Term = _Applied | _Extent | _Carried


class _Formulas(IndexMath):
    """Arithmetic that emits nothing. Each distinct term gets a value that is in no function."""

    def __init__(self) -> None:
        self.terms: dict[SSAValue, _Term] = {}
        self._symbols: dict[tuple[type, _Term], SSAValue] = {}

    def symbol(self, term: _Term) -> SSAValue:
        key = (type(term), term)
        if key not in self._symbols:
            self._symbols[key] = Block(arg_types=[INDEX]).args[0]
            self.terms[self._symbols[key]] = term
        return self._symbols[key]

    def _emit(self, kind: type[IntegerOp], a: Index, b: Index) -> Index:
        return self.symbol(_Applied(kind, a, b))


class ValidShapes:
    """Holds until the function changes, but for the copies that it is told of."""

    def __init__(self, scope: func.FuncOp | Sequence[Operation]) -> None:
        """The scope may be some ops of one block, if no tile enters them."""
        self._math = _Formulas()
        self._valid: dict[SSAValue, Indices] = {}
        self._varying: set[tuple[SSAValue, int]] = set()
        self._carries: dict[SSAValue, tuple[Channel, Carry, list[SSAValue]]] = {}
        """For each target: its carry, and what the sources supplied at first."""
        self._carried_sizes: dict[_Carried, SSAValue] = {}
        self._unsent: deque[tuple[Operation, Index]] = deque()
        self._visit(scope.body.ops if isinstance(scope, func.FuncOp) else scope)

    def same(self, copy: SSAValue, original: SSAValue) -> None:
        self._valid[copy] = self._valid[original]

    def emit(self, tile: SSAValue, point: InsertPoint, like: Operation) -> Indices:
        """The valid shape at a point where `tile` is visible. Loops carry the sizes that vary."""
        sizes = tuple(self._emit(size, point, like) for size in self._valid[tile])
        while self._unsent:
            sender, size = self._unsent.popleft()
            before = InsertPoint.before(sender)
            send(sender, builder_at(before, sender, None).value(self._emit(size, before, sender)))
        return sizes

    def _emit(self, size: Index, point: InsertPoint, like: Operation) -> Index:
        builder = builder_at(point, like, None)
        emitted: dict[Index, Index] = {}
        pending = [size]
        while pending:
            index = pending[-1]
            match None if isinstance(index, int) else self._math.terms.get(index):
                case _ if index in emitted:
                    pass
                case None:
                    emitted[index] = index
                case _Extent(memref, axis):
                    emitted[index] = builder.extents(memref)[axis]
                case _Carried() as term:
                    emitted[index] = self._carry_size(term)
                case _Applied(kind, a, b) if a in emitted and b in emitted:
                    operands = builder.value(emitted[a]), builder.value(emitted[b])
                    emitted[index] = builder.insert(kind(*operands)).result
                case _Applied(_, a, b):
                    pending += (b, a)
                    continue
            pending.pop()
        return emitted[size]

    def _carry_size(self, term: _Carried) -> SSAValue:
        if term not in self._carried_sizes:
            channel, carry, supplied = self._carries[term.target]
            for target, size in zip(carry.targets, channel.extend(INDEX)):
                self._carried_sizes[_Carried(target, term.axis)] = size
            for use, value in zip(carry.sources, supplied):
                self._unsent.append((use.operation, self._valid[value][term.axis]))
        return self._carried_sizes[term]

    def _visit(self, ops: Iterable[Operation]) -> None:
        for op in ops:
            if op.regions:
                self._visit_control(op)
            elif isinstance(op, Opcode) and op.results and is_tensor(op.result):
                self._visit_opcode(op)

    def _visit_opcode(self, op: Opcode) -> None:
        sig, (inputs, offsets, valid, _) = op.signature, op.parts
        at = Placement(tuple(map(self._sizes, inputs[: len(sig.inputs)])), offsets, valid)
        try:
            footprint = op.footprint(sig, at, self._math)
        except OpError as error:
            raise CompileError.at(op, f"{op.name}: {error}") from None
        for number, result in enumerate(op.outputs):
            self._valid[result] = tuple(map(fold, footprint.valid_of(number)))

    def _sizes(self, value: SSAValue) -> Indices:
        return self._valid.get(value) or tuple(
            size if size >= 0 else self._math.symbol(_Extent(value, axis))
            for axis, size in enumerate(Shaped.of(value).shape)
        )

    def _visit_control(self, op: Operation) -> None:
        """Supposes that no carried size varies, and tries again for as long as more turn out to."""
        known = -1
        while known < len(self._varying):
            known = len(self._varying)
            for block in blocks_of(op):
                self._yield_sizes(op)
                self._visit(block.ops)
            self._yield_sizes(op)

    def _yield_sizes(self, op: Operation) -> None:
        for channel in channels(op):
            for carry in channel.carries():
                shapes = [self._valid[value] for value in carry.values if value in self._valid]
                if not shapes:
                    continue
                for axis, sizes in enumerate(zip(*shapes)):
                    # What only one block sends may be computed in it, out of the targets' sight.
                    hidden = len(carry.sources) == 1 and not isinstance(sizes[0], int)
                    if hidden or len(set(sizes)) > 1:
                        self._varying.add((carry.targets[0], axis))
                for target in carry.targets:
                    self._carries[target] = (channel, carry, carry.values)
                    self._valid[target] = tuple(
                        self._math.symbol(_Carried(target, axis))
                        if (carry.targets[0], axis) in self._varying
                        else size
                        for axis, size in enumerate(shapes[0])
                    )
