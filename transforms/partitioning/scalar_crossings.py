"""Brings scalars, and names for parts of memrefs, to the subgraphs and root ops that use them.

What follows from the root's own values moves to the root. What depends on something that a
subgraph reads or computes is computed again by each user, from a new read or else through gm.
"""

from __future__ import annotations

from collections.abc import Iterator

from xdsl.dialects import func, memref, scf
from xdsl.dialects.builtin import IndexType
from xdsl.ir import Block, Operation, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter
from xdsl.traits import IsTerminator, is_side_effect_free

from ...tile_dialect.chips import Chip
from ...tile_dialect.diagnostics import CompileError, value_name
from ...tile_dialect.dtypes import DType
from ...tile_dialect.hardware.units import Space
from ...tile_dialect.ops.control import GetDataOp
from ...tile_dialect.ops.copy import CopyOutOp
from ...tile_dialect.ops.generate import VecDupOp
from ...tile_dialect.types.attributes import TokenType
from ...tile_dialect.types.shaped import Shaped, is_memref, is_tensor
from ..analysis.carries import Carry, carries, channels
from ..analysis.subgraphs import defined_by, outer_operands, outermost_ops
from .editing import builder_at, erase_unused, new_workspace, set_subgraph
from .rereads import Rereads, UseSite
from .roles import cube_subgraphs, defining_subgraph


def bring_scalars(function: func.FuncOp, chip: Chip) -> None:
    for op, _ in outermost_ops(function):
        if isinstance(op, memref.AllocOp):
            set_subgraph(op, None)
    bringer = _Bringer(function, chip)
    for op, subgraph in list(outermost_ops(function)):
        bringer.visit(UseSite(op, subgraph))
    bringer.finish()


def _uses(op: Operation, subgraph: int | None) -> Iterator[tuple[Operation, SSAValue]]:
    uses = ((op, value) for value in op.operands) if subgraph is None else outer_operands(op)
    return (use for use in uses if _is_scalar(use[1]))


def _is_scalar(value: SSAValue) -> bool:
    return not is_tensor(value) and not isinstance(value.type, TokenType)


def _is_pure(op: Operation) -> bool:
    """Whether it only computes scalars, or a memref on the same storage, from such values."""
    if op.regions or not op.results or any(map(is_tensor, (*op.operands, *op.results))):
        return False
    return is_side_effect_free(op)


class _Bringer:
    """Changes no operand until `finish`, so that it copies ops as they were written."""

    def __init__(self, function: func.FuncOp, chip: Chip) -> None:
        self._function, self._chip = function, chip
        self._rereads = Rereads(function)
        self._derived: set[SSAValue] = set()
        """The values that the root could not compute from its own."""
        self._local: dict[tuple[SSAValue, int | None, Block | None], SSAValue] = {}
        self._stored: dict[SSAValue, SSAValue] = {}
        self._deferred: list[SSAValue] = []
        """What the root derives. Users compute it for themselves, and it may have none."""
        self._cube: set[int] | None = None
        self._new_operands: list[tuple[Operation, SSAValue, SSAValue]] = []

    def finish(self) -> None:
        for user, old, new in self._new_operands:
            user.operands = [new if value is old else value for value in user.operands]
        replaced = (value for _, *values in self._new_operands for value in values)
        erase_unused([*self._deferred, *replaced])

    def visit(self, site: UseSite) -> None:
        op, subgraph = site
        if _is_pure(op):
            if any(value in self._derived for value in op.operands):
                self._derived.update(op.results)
                if subgraph is None:
                    self._deferred += op.results
                    return
        elif subgraph is not None:
            self._derived.update(filter(_is_scalar, op.results))
        pending = [(user, value, op) for user, value in _uses(op, subgraph)]
        while pending:
            user, value, first = pending.pop()
            definer = defining_subgraph(value)
            if value not in self._derived:
                if definer not in (None, subgraph):
                    _move_to_root(value)
            elif definer is None or definer != subgraph:
                key = (value, subgraph, op.parent)
                if key not in self._local:
                    made, self._local[key] = self._again(value, site)
                    set_subgraph(made, subgraph)
                    Rewriter.insert_op(made, InsertPoint.before(first))
                    pending += [(*use, made) for use in outer_operands(made) if _is_scalar(use[1])]
                self._new_operands.append((user, value, self._local[key]))

    def _again(self, value: SSAValue, site: UseSite) -> tuple[Operation, SSAValue]:
        """An op that gives `value` at the site, not yet inserted, and that result."""
        producer = value.owner
        assert isinstance(producer, Operation)
        reads = isinstance(producer, GetDataOp) and is_memref(producer.operands[0])
        if _is_pure(producer) or (reads and self._rereads.allows(producer, site)):
            copies: dict[SSAValue, SSAValue] = {}
            return producer.clone(copies), copies[value]
        if producer.regions and (needed := _scalar_slice(producer, value)) is not None:
            return _sliced(producer, value, needed)
        read = GetDataOp.get([self._spill(value, producer)], [value.type], offsets=[(0,)])
        read.location, read.result.name_hint = producer.location, value.name_hint
        return read, read.result

    def _spill(self, value: SSAValue, producer: Operation) -> SSAValue:
        """A tensor of one element, which a vector core fills with the scalar."""
        if value not in self._stored:
            if self._cube is None:
                self._cube = cube_subgraphs(self._function)
            dtype = DType.I64 if isinstance(value.type, IndexType) else DType.of(value.type)
            on_cube = defining_subgraph(value) in self._cube
            if dtype is None or (on_cube and (Space.L1, Space.UB) not in self._chip.paths):
                why = (
                    f"a cube core of {self._chip} cannot store a scalar"
                    if dtype
                    else f"no tensor holds {value.type}"
                )
                raise CompileError.at(
                    producer,
                    f"{value_name(value)} is used outside subgraph {defining_subgraph(value)}",
                    f"it cannot be computed again, and {why}",
                )
            tile = Shaped((1,), dtype, Space.UB)
            self._stored[value] = new_workspace(producer, tile, value.name_hint)
            builder = builder_at(InsertPoint.after(producer), producer, defining_subgraph(value))
            filled = builder.op(VecDupOp, [value], tile).result
            builder.op(CopyOutOp, [filled, self._stored[value]], offsets=[(), (0,)])
        return self._stored[value]


def _move_to_root(value: SSAValue) -> None:
    pending = [value]
    while pending:
        value = pending.pop()
        if isinstance(value.owner, Operation) and defining_subgraph(value) is not None:
            set_subgraph(value.owner, None)
            pending += filter(_is_scalar, value.owner.operands)


def _scalar_slice(op: Operation, result: SSAValue) -> set[SSAValue] | None:
    """The values in a loop or branch that a result depends on. None unless all are pure."""
    inner = defined_by(op.walk())
    carried: dict[SSAValue, tuple[Operation, Carry]] = {
        target: (nested, carry)
        for nested in op.walk()
        for carry in carries(nested)
        for target in carry.targets
    }
    needed: set[SSAValue] = set()
    pending = [result]
    while pending:
        value = pending.pop()
        if value in needed or value not in inner:
            continue
        needed.add(value)
        if value in carried:
            control, carry = carried[value]
            pending += (*carry.targets, *carry.values, *_steering(control))
        elif isinstance(value.owner, Operation):
            if not _is_pure(value.owner):
                return None
            pending += value.owner.operands
    return needed


def _steering(op: Operation) -> list[SSAValue]:
    """What decides how often the blocks of a loop or branch run."""
    if isinstance(op, scf.WhileOp):
        return [end.condition for end in op.before_region.ops if isinstance(end, scf.ConditionOp)]
    return list(op.operands[: 3 if isinstance(op, scf.ForOp) else 1])


def _sliced(op: Operation, result: SSAValue, needed: set[SSAValue]) -> tuple[Operation, SSAValue]:
    """A copy of a loop or branch that computes the needed values and nothing else."""
    copies: dict[SSAValue, SSAValue] = {}
    copy = op.clone(copies)
    kept = {copies[value] for value in needed}
    for nested in reversed(list(copy.walk())):
        if not nested.has_trait(IsTerminator) and kept.isdisjoint(nested.results):
            Rewriter.erase_op(nested, safe_erase=False)
        elif nested is not copy:
            set_subgraph(nested, None)
    for nested in copy.walk():
        for channel in channels(nested):
            channel.drop(lambda carry: carry.targets[0] not in kept)
    return copy, copies[result]
