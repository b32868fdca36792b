"""Whole tensors that the root's loops and branches yield. Each gets one place in global memory.

    %r = scf.for ... iter_args(%x = %start) {        copy %start to %place
      scf.yield %next                       becomes  scf.for ... { ...; copy %next to %place }
    }

No copy is made where `%next` is `%x` itself, or `%x` updated in place.
"""

from __future__ import annotations

from functools import reduce

from xdsl.dialects import memref, scf, tensor
from xdsl.ir import Block, Operation, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter
from xdsl.traits import is_speculatable

from ....tile_dialect.diagnostics import CompileError, value_name
from ....tile_dialect.ops.index_lists import INDEX
from ....tile_dialect.program import storage_of
from ....tile_dialect.types.indices import Index, Indices
from ....tile_dialect.types.shaped import is_shaped
from ...analysis.buffers import GmBuffer
from ...analysis.carries import Carry, channels, send
from ..emit.emitter import Target
from .buffers import Emission, in_gm


class CarriedTensors:
    def __init__(self, emission: Emission) -> None:
        self._emission = emission
        self._sent: dict[Operation, list[tuple[Carry, SSAValue]]] = {}
        """For each loop, yield and condition, the carries that it supplies, and with what."""
        self._choices: dict[Index, Indices] = {}
        """For each size that a branch gives, others whose greatest it does not exceed."""
        for carry in emission.graph.carries:
            for use, value in zip(carry.sources, carry.values):
                self._sent.setdefault(use.operation, []).append((carry, value))

    def is_sender(self, op: Operation, number: int) -> bool:
        carries = (carry for carry, _ in self._sent.get(op, ()))
        return any((use.operation, use.index) == (op, number) for c in carries for use in c.sources)

    def send(self, sender: Operation) -> None:
        """Puts what `sender` yields in its places, all as if at once."""
        emission, sent = self._emission, self._sent.get(sender, ())
        for carry, value in sent:
            self._place(carry, value, sender)
        emission.builder.move_before(sender)
        moves = [(value, carry.targets[0]) for carry, value in sent]
        moves = [
            (x, target) for x, target in moves if emission.buffers[x] != emission.buffers[target]
        ]
        overwritten = {emission.buffers[target].memref for _, target in moves}
        sources = [
            emission.copy(value, sender)
            if storage_of(emission.buffers[value].memref) in overwritten
            else emission.buffers[value]
            for value, _ in moves
        ]
        for carry, value in sent:
            if not isinstance(sender.parent_op(), scf.IfOp) or sender.regions:
                for a, b in zip(emission.sizes.of(value), emission.sizes.of(carry.targets[0])):
                    emission.sizes.require("eq", a, b, "a tensor in a loop must keep its size")
        for (value, target), source in zip(moves, sources):
            place = emission.buffers[target]
            if sender.regions and all(map(emission.is_all_of_memref, (value, target))):
                emission.copy_later(value, source.memref, place.memref)
            else:
                emission.transfer(value, sender, source, Target(place))

    def drop(self) -> None:
        """Takes the tensors out of the loops and branches, once nothing else uses them."""
        targets = {carry.targets[0] for carry in self._emission.graph.carries}
        for op in dict.fromkeys(map(_control_op, self._emission.graph.carries)):
            for channel in channels(op):
                channel.drop(lambda carry: carry.targets[0] in targets)

    def _place(self, carry: Carry, value: SSAValue, sender: Operation) -> None:
        emission, op, target = self._emission, _control_op(carry), carry.targets[0]
        if target in emission.buffers:
            if isinstance(op, scf.IfOp):
                self._join(op, carry)
            return
        sizes = emission.sizes.of(value)
        forwarded = isinstance(sender, scf.ConditionOp) and value.owner is sender.parent
        if forwarded:  # the test of a while only passes it through
            buffer = emission.buffers[value]
        else:
            limits = [self._limit_before(op, size) for size in sizes]
            sizes = tuple(limit for limit in limits if limit is not None)
            if len(sizes) < len(limits):
                name = value_name(target)
                raise CompileError.at(op, f"the size of {name} must be known before this {op.name}")
            emission.builder.move_before(op)
            buffer = GmBuffer.of(emission.builder.alloc(in_gm(target), target.name_hint, sizes))
        for receiver in carry.targets:
            emission.sizes.set(receiver, sizes)
            emission.adopt(receiver, buffer, owned=not isinstance(op, scf.WhileOp))

    def _limit_before(self, op: Operation, size: Index) -> Index | None:
        """The most that a size can be, worked out before a loop or branch, if that can be done."""
        found, seen = [size], {size}
        for known in found:
            choices = self._choices.get(known, ()) if _is_inside(op, known) else ()
            found.extend(choice for choice in choices if choice not in seen)
            seen.update(choices)
        found = [known for known in found if not (known in self._choices and _is_inside(op, known))]
        if not all(_hoisted(op, known) for known in found):
            return None
        self._emission.builder.move_before(op)
        return reduce(self._emission.builder.max, found)

    def _join(self, branch: scf.IfOp, carry: Carry) -> None:
        """The place grows to hold what either arm gives, and the result is a corner of it."""
        emission, builder, (target,) = self._emission, self._emission.builder, carry.targets
        first, second = map(emission.sizes.of, carry.values)
        if first == second == emission.sizes.of(target):
            return
        (channel,) = channels(branch)
        sizes, limits = list(first), list(emission.sizes.of(target))
        for axis, limit in enumerate(limits):
            if first[axis] == second[axis] == limit:
                continue
            (sizes[axis],) = channel.extend(INDEX)
            if (other := self._limit_before(branch, second[axis])) is not None:
                limits[axis] = builder.max(limit, other)
                self._choices[sizes[axis]] = first[axis], second[axis]
            else:
                builder.move_before(channel.senders[1][0])
                message = "a size that is found inside a branch must not exceed its first arm's"
                emission.sizes.require("sle", second[axis], limit, message)
                self._choices[sizes[axis]] = (first[axis],)
            for (end, _), given in zip(channel.senders, (first, second)):
                send(end, builder.value(given[axis]))
        builder.move_before(branch)
        small = emission.buffers[target].memref
        place = builder.alloc(in_gm(target), target.name_hint, tuple(limits))
        small.replace_all_uses_with(place)
        assert isinstance(small.owner, Operation)
        Rewriter.erase_op(small.owner)
        emission.sizes.set(target, tuple(sizes))
        emission.move_to_corner(target, GmBuffer.of(place))


def _control_op(carry: Carry) -> Operation:
    owner = carry.targets[0].owner
    op = owner.parent_op() if isinstance(owner, Block) else owner
    assert op is not None
    return op


def _is_inside(op: Operation, size: Index) -> bool:
    return not isinstance(size, int) and any(r.is_ancestor(size.owner) for r in op.regions)


def _hoisted(op: Operation, size: Index) -> bool:
    """Moves the arithmetic for a size out of a loop or branch, if it can run before it."""
    needed: set[Operation] = set()
    pending = [] if isinstance(size, int) else [size]
    while pending:
        value = pending.pop()
        if value.owner not in needed and _is_inside(op, value):
            if isinstance(value.owner, Block) or not _can_run_early(value.owner):
                return False
            needed.add(value.owner)
            pending.extend(value.owner.operands)
    for inner in [inner for inner in op.walk() if inner in needed] if needed else ():
        inner.detach()
        Rewriter.insert_op(inner, InsertPoint.before(op))
    return True


def _can_run_early(op: Operation) -> bool:
    is_scalar = not op.regions and not any(is_shaped(value.type) for value in op.results)
    return isinstance(op, tensor.DimOp | memref.DimOp) or (is_scalar and is_speculatable(op))
