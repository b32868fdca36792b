"""Software-pipelines a loop whose body goes back and forth between the two kinds of core.

Each change of core starts a stage, and stage s works on the iteration that is s behind:

    scf.for %i = 0 to n + 3 {
      scf.if %i < n           { scores = q @ k[%i] }
      scf.if 0 <= %i - 1 < n  { weights = softmax(scores) }
      scf.if 0 <= %i - 2 < n  { partial = weights @ v[%i - 2] }
      scf.if 0 <= %i - 3      { sum = sum * decay + partial }
    }

What a later stage needs of an earlier one, the loop carries in a queue. What follows from the
index alone, such as a load, is made anew in each stage that needs it.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence

from xdsl.dialects import arith, scf
from xdsl.ir import Operation, SSAValue

from ...tile_dialect.hardware.units import Space
from ...tile_dialect.ops.alloc import L1AllocOp, UbAllocOp
from ...tile_dialect.ops.generate import VecDupOp
from ...tile_dialect.ops.index_lists import INDEX
from ...tile_dialect.program import Effects, storage_of
from ...tile_dialect.tile_builder import TileBuilder
from ...tile_dialect.types.shaped import Shaped, is_tensor
from ..partitioning.editing import replace
from .candidates import changes_core

_MOST_STAGES = 8
"""Beyond that, a carried value probably goes round through both kinds of core."""


def lag_stages(loop: scf.ForOp, effects: Effects) -> None:
    """Leaves a loop alone whose stages cannot overlap."""
    stages = _Stages(loop, effects)
    if stages.settle() and stages.can_lag():
        _Pipeline(loop, stages).emit()


class _Stages:
    def __init__(self, loop: scf.ForOp, effects: Effects) -> None:
        self.index, *self.state = list[SSAValue](loop.body.block.args)
        *self.ops, end = loop.body.block.ops
        self.yielded = list(end.operands)
        self.of_op: dict[Operation, int] = {}
        """An op without a stage follows from the index alone."""
        self.of_value: dict[SSAValue, int] = dict.fromkeys(self.state, 0)
        self._accesses = {
            op: {(storage_of(x), writes) for o in op.walk() for x, writes in effects.of_op(o)}
            for op in self.ops
        }

    @property
    def count(self) -> int:
        return max(self.of_op.values(), default=0) + 1

    def settle(self) -> bool:
        """A carried value is used no earlier than in the stage that makes its next one."""
        while max(self.of_value.values()) < _MOST_STAGES:
            for op in self.ops:
                ready = [self._ready(x) for x in _operands(op) if x in self.of_value]
                if ready or changes_core(op) or any(writes for _, writes in self._accesses[op]):
                    self.of_op[op] = max(ready, default=0)
                    self.of_value.update(dict.fromkeys(op.results, self.of_op[op]))
            late = {
                old: self._ready(new)
                for old, new in zip(self.state, self.yielded)
                if new in self.of_value and self._ready(new) > self.of_value[old]
            }
            if not late:
                return True
            self.of_value.update(late)
        return False

    def _ready(self, value: SSAValue) -> int:
        owner = value.owner
        return self.of_value[value] + (isinstance(owner, Operation) and changes_core(owner))

    def needs(self) -> Iterator[tuple[SSAValue, int]]:
        """Each use of a value of the body, with its stage."""
        yield from ((x, stage) for op, stage in self.of_op.items() for x in _operands(op))
        yield from ((new, self.of_value[old]) for old, new in zip(self.state, self.yielded))

    def queues(self) -> dict[SSAValue, int]:
        """For how many iterations each value must be kept."""
        lengths: dict[SSAValue, int] = {}
        for value, stage in self.needs():
            if (lag := stage - self.of_value.get(value, stage)) > 0:
                lengths[value] = max(lengths.get(value, 0), lag)
        return lengths

    def can_lag(self) -> bool:
        users: dict[SSAValue, set[int | None]] = defaultdict(set)
        for op, accesses in self._accesses.items():
            for storage, _ in accesses:
                users[storage].add(self.of_op.get(op))
        written = {x for accesses in self._accesses.values() for x, writes in accesses if writes}
        nested = (inner for op in self.ops if op.regions for inner in op.walk())
        return (
            self.index.type == INDEX
            and not any(map(changes_core, nested))
            and all(len(users[storage]) == 1 for storage in written)
            and all(_is_message(x) or _is_in_ub(x) for x in self.queues())
        )


def _operands(op: Operation) -> Iterator[SSAValue]:
    return (value for inner in op.walk() for value in inner.operands)


def _is_message(value: SSAValue) -> bool:
    return isinstance(value.owner, Operation) and changes_core(value.owner)


def _is_in_ub(value: SSAValue) -> bool:
    return is_tensor(value) and Shaped.of(value).space is Space.UB


class _Pipeline:
    def __init__(self, loop: scf.ForOp, stages: _Stages) -> None:
        self._loop, self._stages, self._builder = loop, stages, TileBuilder.before(loop)

    def emit(self) -> None:
        builder, old, stages = self._builder, self._loop, self._stages
        places = [(x, lag) for x, length in stages.queues().items() for lag in range(1, length + 1)]
        start = [*old.iter_args, *(self._placeholder(value) for value, _ in places)]
        end = builder.add(old.ub, builder.mul(old.step, stages.count - 1))
        loop = builder.loop(old.lb, end, old.step, start)
        index, *carried = list[SSAValue](loop.body.block.args)
        index.name_hint = stages.index.name_hint
        state = dict(zip(stages.state, carried))
        queued = dict(zip(places, carried[len(state) :]))
        with builder.inside(loop.body.block):
            following = dict(state)
            for stage in range(stages.count):
                following |= self._stage(stage, index, state, queued)
            builder.yield_(*following.values(), *(queued[x, lag - 1] for x, lag in places))
        replace(old, loop.results[: len(state)])

    def _placeholder(self, like: SSAValue) -> SSAValue:
        """What a queue holds while it is not full. A tile in ub is copied along, so is written."""
        shaped = Shaped.of(like)
        if not _is_message(like):
            return self._builder.op(VecDupOp, [], shaped, attributes={"scalar": 0}).result
        return self._builder.op(UbAllocOp if _is_in_ub(like) else L1AllocOp, [], shaped).result

    def _stage(
        self,
        stage: int,
        index: SSAValue,
        state: dict[SSAValue, SSAValue],
        queued: dict[tuple[SSAValue, int], SSAValue],
    ) -> dict[SSAValue, SSAValue]:
        """Adds what it makes to `queued`, with a lag of 0. Gives the state that it carries on."""
        builder, loop, stages = self._builder, self._loop, self._stages
        own = {old: new for old, new in zip(state, stages.yielded) if stages.of_value[old] == stage}
        kept = [x for x, lag in queued if lag == 1 and stages.of_value[x] == stage]
        at = builder.value(builder.sub(index, builder.mul(loop.step, stage)))
        bounds = builder.compare("sge", at, loop.lb), builder.compare("slt", at, loop.ub)
        is_due = builder.insert(arith.AndIOp(*bounds)).result
        branch = builder.branch(is_due, [value.type for value in (*own, *kept)])
        values: dict[SSAValue, SSAValue] = {stages.index: at, **{old: state[old] for old in own}}
        values |= {x: new for (x, lag), new in queued.items() if stages.of_value[x] + lag == stage}
        with builder.inside(branch.true_region.block):
            for op in self._ops_of(stage, list(own.values())):
                builder.location = op.location
                builder.insert(op.clone(values))
            builder.location = loop.location
            builder.yield_(*(values.get(x, x) for x in (*own.values(), *kept)))
        if branch.results:
            with builder.inside(branch.false_region.block):
                builder.yield_(*map(state.__getitem__, own), *map(self._placeholder, kept))
        queued.update(((x, 0), new) for x, new in zip(kept, branch.results[len(own) :]))
        return dict(zip(own, branch.results))

    def _ops_of(self, stage: int, yielded: Sequence[SSAValue]) -> list[Operation]:
        stages, needed, ops = self._stages, set(yielded), list[Operation]()
        for op in reversed(stages.ops):
            is_wanted = op not in stages.of_op and not needed.isdisjoint(op.results)
            if is_wanted or stages.of_op.get(op) == stage:
                ops.append(op)
                needed.update(_operands(op))
        return ops[::-1]
