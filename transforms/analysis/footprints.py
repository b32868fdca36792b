"""The windows of global memory that each op of a function touches, as affine expressions.

Offsets are exact. A size is that of a valid shape, which flows from op to op; where the flow
cannot be followed, as through a loop, the whole tile stands in. Sizes are therefore upper bounds.
"""

from __future__ import annotations

from collections.abc import Container, Iterable, Iterator, Sequence
from typing import NamedTuple

from xdsl.dialects import arith, func, memref
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, SSAValue

from ...tile_dialect.diagnostics import OpError
from ...tile_dialect.ops.base import Operands, TileOp
from ...tile_dialect.ops.call import CallOp
from ...tile_dialect.ops.control import GetDataOp, NopOp
from ...tile_dialect.ops.index_lists import INDEX
from ...tile_dialect.ops.opcode import Footprint, Opcode, Placement, Signature
from ...tile_dialect.program import Effects, functions, storage_of
from ...tile_dialect.types.indices import Index, IndexMath, Indices, Window
from ...tile_dialect.types.scalars import IntegerOp
from ...tile_dialect.types.shaped import Shape, Shaped, is_memref
from ...tile_dialect.xdsl_compat.walking import nested_ops
from .affine import ONE, ZERO, AffineExpr
from .bounds import Bounds
from .subgraphs import defined_by

AffineExprs = tuple[AffineExpr, ...]


class Access(NamedTuple):
    """`memref[starts : ends]` is read or written."""

    memref: SSAValue
    writes: bool
    starts: AffineExprs
    ends: AffineExprs


class _Use(NamedTuple):
    at: Placement
    footprint: Footprint
    is_exact: bool


class _Unknown(Exception):
    """A size has no affine expression."""


class _SizeMath(IndexMath):
    """Affine arithmetic. A product may come out too large, and `is_exact` then turns false."""

    def __init__(self, bounds: Bounds) -> None:
        self.is_exact = True
        self._bounds = bounds
        self._symbols: dict[AffineExpr, SSAValue] = {}
        """The rules of an opcode expect values, so each expression gets one in no function."""
        self._symbol_exprs: dict[Index, AffineExpr] = {}

    def index(self, expr: AffineExpr) -> Index:
        if not expr.terms:
            return expr.constant
        if expr not in self._symbols:
            symbol = self._symbols[expr] = Block(arg_types=[INDEX]).args[0]
            self._symbol_exprs[symbol] = expr
        return self._symbols[expr]

    def expr(self, index: Index) -> AffineExpr:
        return self._symbol_exprs.get(index) or self._bounds.expr(index)

    def indices(self, given: Indices) -> Indices:
        return tuple(n if isinstance(n, int) else self.index(self.expr(n)) for n in given)

    def _emit(self, kind: type[IntegerOp], a: Index, b: Index) -> Index:
        expr = self._combine(kind, self.expr(a), self.expr(b))
        if not expr.is_small:
            raise _Unknown
        return self.index(expr)

    def _combine(self, kind: type[IntegerOp], a: AffineExpr, b: AffineExpr) -> AffineExpr:
        if exact := self._bounds.combine(kind, a, b):
            return exact
        match kind:
            case arith.MuliOp if self._bounds.never_exceeds(b, ONE):
                self.is_exact &= self._bounds.never_exceeds(ONE, b)
                return a
            case arith.DivSIOp if not b.terms and b.constant > 0:
                by = b.constant
                rounds_down = a.constant % by == 0 or self._bounds.never_exceeds(AffineExpr(0), a)
                if not rounds_down or any(factor % by for _, factor in a.terms):
                    raise _Unknown
                return AffineExpr(a.constant // by, tuple((atom, n // by) for atom, n in a.terms))
            case _:
                raise _Unknown


class Footprints:
    """Decodes each op of a function once. Moving ops keeps it valid; changing them does not."""

    def __init__(
        self,
        function: func.FuncOp,
        effects: Effects,
        bounds: Bounds,
        ops: Iterable[Operation] | None = None,
    ) -> None:
        """With `ops`, it decodes only those until more are added."""
        self.bounds = bounds
        self.parts: dict[Operation, Operands] = {}
        self.signatures: dict[Operation, Signature] = {}
        self._effects = effects
        self._math = _SizeMath(bounds)
        self._uses: dict[Operation, _Use] = {}
        self._valid: dict[SSAValue, Indices] = {}
        self._exact: set[SSAValue] = set(function.args)
        self.add(nested_ops(function) if ops is None else ops)

    @staticmethod
    def of(function: func.FuncOp) -> Footprints:
        return Footprints(function, effects_around(function), Bounds())

    def add(self, ops: Iterable[Operation]) -> None:
        """Decodes further ops. Each comes after those that make its operands."""
        for op in ops:
            if isinstance(op, TileOp):
                self.parts[op] = op.parts
            if isinstance(op, Opcode):
                self.signatures[op] = op.signature
                if not isinstance(op, NopOp):
                    self._follow(op)
            elif isinstance(op, memref.AllocOp):
                self._exact.add(op.memref)

    def accesses(self, op: Operation) -> Iterator[Access]:
        """Those of `op` itself, without the ops nested in it."""
        if isinstance(op, Opcode) and op in self._uses:
            if not op.is_alias:
                footprint = self._uses[op].footprint
                inputs = self.parts[op].inputs[: len(self.signatures[op].inputs)]
                written, reads = op.written_input, iter(footprint.reads)
                for number, value in enumerate(inputs):
                    window = footprint.write if number == written else next(reads)
                    if is_memref(value):
                        yield self._access(value, number == written, window)
        elif isinstance(op, GetDataOp):
            (source,), (offsets,), _, _ = self.parts[op]
            if is_memref(source):
                yield self._access(source, False, Window(offsets, (1,) * len(offsets)))
        elif isinstance(op, CallOp) and (windows := op.windows):
            for argument, writes, offsets, sizes in windows:
                whole = self.whole(op.operands[argument], writes)
                window = Window(offsets or (0,) * len(whole.ends), sizes)
                access = self._access(whole.memref, writes, window)
                yield access if sizes else access._replace(ends=whole.ends)
        elif isinstance(op, memref.DeallocOp):
            yield self.whole(op.memref, True)
        elif any(map(is_memref, op.operands)) and not isinstance(op, memref.DimOp):
            for value, writes in self._effects.of_op(op):
                yield self.whole(value, writes)

    def outer_accesses(self, op: Operation) -> Iterator[Access]:
        """Those of `op` and its nested ops, over all iterations, to memory from outside it."""
        inner = defined_by(op.walk())
        for nested in op.walk():
            for access in self.accesses(nested):
                if storage_of(access.memref) not in inner:
                    yield self.hull(access, inner)

    def whole(self, tensor: SSAValue, writes: bool) -> Access:
        extents = self._exprs(self._valid_shape(tensor))
        return Access(tensor, writes, (ZERO,) * len(extents), extents)

    def known_shape(self, value: SSAValue) -> tuple[Indices, bool]:
        """A bound on its valid shape, and whether that is exact."""
        return self._valid_shape(value), value in self._exact

    def hull(self, access: Access, varying: Container[SSAValue]) -> Access:
        """A window that holds `access` for all of the `varying` values, and does not name them."""
        while access.memref in varying:
            access = self.in_source(self._bounded(access, varying))
        return self._bounded(access, varying)

    def in_source(self, access: Access) -> Access:
        """An access to an alias, as one to the memref that the alias was made from."""
        alias = access.memref.owner
        assert isinstance(alias, Operation)
        source = alias.operands[0]
        if isinstance(alias, memref.CastOp):
            return access._replace(memref=source)
        if not (isinstance(alias, Opcode) and alias.takes_offsets and alias in self._uses):
            return self.whole(source, access.writes)
        origin = self._exprs(self._uses[alias].footprint.reads[0].offsets)
        dropped = len(origin) - len(access.starts)
        starts = map(AffineExpr.__add__, origin, (ZERO,) * dropped + access.starts)
        ends = map(AffineExpr.__add__, origin, (ONE,) * dropped + access.ends)
        return Access(source, access.writes, tuple(starts), tuple(ends))

    def default_valid(self, op: Operation) -> AffineExprs | None:
        """A `valid [...]` that `op` could state to no effect, if one is known."""
        use = self._uses.get(op)
        if use is None or not use.is_exact:
            return None
        assert isinstance(op, Opcode)
        sig, footprint = self.signatures[op], use.footprint
        valid = footprint.reads[0].sizes if _moves_input(op, sig) else footprint.valid
        self._math.is_exact = True
        same = op.footprint(sig, use.at._replace(requested=valid), self._math) == footprint
        return self._exprs(valid) if same and self._math.is_exact else None

    def window_sizes(self, op: Opcode) -> tuple[list[Shape], Shape]:
        """The largest windows that `op` reads and writes, as far as they are known."""
        sig = self.signatures[op]
        target = sig.results[0] if sig.results else sig.inputs[-1]
        if op not in self._uses:
            return [shaped.shape for shaped in sig.inputs], target.shape

        def largest(window: Window, shaped: Shaped) -> Shape:
            sizes = map(self.bounds.most, self._exprs(window.sizes))
            return tuple(max(full if n is None else n, 0) for n, full in zip(sizes, shaped.shape))

        reads, write, *_ = self._uses[op].footprint
        return list(map(largest, reads, sig.inputs)), largest(write, target)

    def _follow(self, op: Opcode) -> None:
        sig, (inputs, offsets, valid, _), math = self.signatures[op], self.parts[op], self._math
        inputs = inputs[: len(sig.inputs)]
        shapes = tuple(map(self._valid_shape, inputs))
        math.is_exact = all(value in self._exact for value in inputs)
        try:
            if valid:
                # A valid shape never exceeds its tile, which bounds one that is read at run time.
                tile = (sig.inputs if _moves_input(op, sig) else sig.results)[0].shape
                sizes = zip(math.indices(valid), tile)
                valid = tuple(size if full < 0 else math.min(size, full) for size, full in sizes)
            at = Placement(shapes, tuple(map(math.indices, offsets)), valid)
            footprint = op.footprint(sig, at, math)
        except (_Unknown, OpError):
            return
        self._uses[op] = _Use(at, footprint, math.is_exact)
        for n, result in enumerate(op.results[: len(sig.results)]):
            self._valid[result] = footprint.write.sizes if op.is_alias else footprint.valid_of(n)
            if math.is_exact:
                self._exact.add(result)

    def _valid_shape(self, value: SSAValue) -> Indices:
        if value not in self._valid:
            self._valid[value] = tuple(
                size if size >= 0 else self._math.index(self.bounds.extent(value, axis))
                for axis, size in enumerate(Shaped.of(value).shape)
            )
        return self._valid[value]

    def _bounded(self, access: Access, varying: Container[SSAValue]) -> Access:
        if not any(expr.terms for expr in (*access.starts, *access.ends)):
            return access
        extents = self.whole(access.memref, access.writes).ends
        starts = (self.bounds.lower(start, varying) or ZERO for start in access.starts)
        ends = (self.bounds.upper(end, varying) or full for end, full in zip(access.ends, extents))
        return access._replace(starts=tuple(starts), ends=tuple(ends))

    def _access(self, tensor: SSAValue, writes: bool, window: Window) -> Access:
        starts = self._exprs(window.offsets)
        ends = tuple(map(AffineExpr.__add__, starts, self._exprs(window.sizes)))
        return Access(tensor, writes, starts, ends)

    def _exprs(self, indices: Sequence[Index]) -> AffineExprs:
        return tuple(map(self._math.expr, indices))


def _moves_input(op: Opcode, sig: Signature) -> bool:
    """Whether a `valid [...]` on `op` is that of its first input and not of its result."""
    return op.written_input is not None or not sig.results


def effects_around(function: func.FuncOp) -> Effects:
    module = function.parent_op()
    return Effects(functions(module) if isinstance(module, ModuleOp) else {})
