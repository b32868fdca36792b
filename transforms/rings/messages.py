"""Finds the messages of a mixed subgraph: the tiles that copies with `ring` give.

It changes nothing, and raises `CompileError` for a subgraph that breaks a rule of docs/mixed.md.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, cast

from xdsl.dialects import scf
from xdsl.ir import Block, Operation, SSAValue, Use

from ...tile_dialect.diagnostics import CompileError
from ...tile_dialect.hardware.units import Core
from ...tile_dialect.ops.alloc import AllocOp
from ...tile_dialect.ops.sync import sub_blocks_of
from ...tile_dialect.ops.transfer import RING, TransferOp
from ...tile_dialect.ops.view import ViewOp
from ..analysis.carries import Carry, carries
from ..analysis.loops import ancestors


def no_ring(op: Operation, reason: str) -> CompileError:
    message = f"this subgraph cannot pass its tiles through rings: {reason}"
    return CompileError.at(op, message, "docs/mixed.md has the rules")


@dataclass(eq=False)
class Message:
    """Tiles that one kind of core writes, from the op `first` to the op `last` of one block."""

    sender: Core
    first: Operation
    last: Operation
    tiles: list[SSAValue]
    """Each is the result of a copy, or an alloc that copies fill."""


@dataclass(eq=False)
class Ring:
    """The tiles that take its slots in turn, and the carried values that stand for them."""

    values: list[SSAValue] = field(default_factory=list[SSAValue])
    sub_block: int | None = None
    """The vector core that reads it. None if the cube core does."""


class Read(NamedTuple):
    use: Use
    tile: SSAValue
    ready: Operation
    """The op before which the message must have arrived: the user, or a loop around it."""

    @property
    def is_strip(self) -> bool:
        user = self.use.operation
        if not isinstance(user, ViewOp) or len(user.results) > 1:
            return False
        source, target = user.path(user.signature)
        return source is target


def is_send(op: Operation) -> bool:
    return isinstance(op, TransferOp) and bool(op.signature.options.get(RING.name))


class Messages:
    def __init__(self, ops: Sequence[Operation]) -> None:
        """`ops` are all those of the subgraph, the nested ones too, in program order."""
        self._order = {op: number for number, op in enumerate(ops)}
        self._carries = {x: carry for op in ops for carry in carries(op) for x in carry.targets}
        self._sources = {
            (use.operation, use.index): x for x in self._carries.values() for use in x.sources
        }
        self.sends = [op for op in ops if isinstance(op, TransferOp) and is_send(op)]
        self.drafts: dict[SSAValue, SSAValue] = {}
        """The alloc of each version of a tile that is being filled."""
        self.rings: dict[SSAValue, Ring] = {}
        self.messages = self._joined(self._find_messages())
        self._follow_carries()
        self.reads = list(self._find_reads(ops))
        for op in (*self.sends, *(read.use.operation for read in self.reads)):
            if any(isinstance(outer, scf.WhileOp) for outer in self._around(op)):
                raise no_ring(op, "an scf.while can neither send nor read a message")

    def tile(self, value: SSAValue) -> SSAValue:
        return self.drafts.get(value, value)

    def _around(self, op: Operation) -> Iterator[Operation]:
        return (outer for outer in ancestors(op) if outer in self._order)

    def _in_block(self, block: Block | None, op: Operation) -> Operation:
        found = next((outer for outer in self._around(op) if outer.parent is block), None)
        if found is None:
            raise no_ring(op, "this uses a message outside the block or subgraph that makes it")
        return found

    def _find_messages(self) -> list[Message]:
        found: dict[SSAValue, Message] = {}
        for send in self.sends:
            sender = cast(Core, send.core(send.signature))
            into = send.written_input
            tiles = send.outputs if into is None else [self._alloc_of(send, send.inputs[into])]
            if len(send.results) > len(send.outputs):
                raise no_ring(send, "a copy between cores cannot give a token")
            for tile, sub_block in zip(tiles, sub_blocks_of(send.signature)):
                place = self._in_block(cast(Operation, tile.owner).parent, send)
                found.setdefault(tile, Message(sender, place, place, [tile])).last = place
                new = Ring([tile], sub_block if sender is Core.AIC else None)
                if self.rings.setdefault(tile, new).sub_block != new.sub_block:
                    raise no_ring(send, "this writes to a tile of the other vector core")
        self._follow_drafts(found)
        return list(found.values())

    def _alloc_of(self, send: TransferOp, into: SSAValue) -> SSAValue:
        reached, allocs = [into], set[SSAValue]()
        for value in reached:
            owner, earlier = value.owner, list[SSAValue]()
            if value in self._carries:
                earlier = self._carries[value].values
            elif isinstance(owner, AllocOp) and owner in self._order:
                allocs.add(value)
            elif owner in self.sends and (n := cast(TransferOp, owner).written_input) is not None:
                earlier = [cast(TransferOp, owner).inputs[n]]
            else:
                raise no_ring(send, "this writes to a tile that holds more than messages")
            reached += (x for x in dict.fromkeys(earlier) if x not in reached)
        if len(allocs) != 1:
            raise no_ring(send, "each message needs one alloc of its own")
        (alloc,) = allocs
        self.drafts.update(dict.fromkeys((*reached, send.result), alloc))
        return alloc

    def _follow_drafts(self, messages: dict[SSAValue, Message]) -> None:
        """While a tile is filled, loops and branches may yield it, and nothing may read it."""
        pending, passed = list(self.drafts), list[Carry]()
        for value in pending:
            alloc = self.drafts[value]
            last = messages[alloc].last
            for use in value.uses:
                if self._order[self._in_block(last.parent, use.operation)] > self._order[last]:
                    continue
                if (carry := self._sources.get((use.operation, use.index))) is not None:
                    passed.append(carry)
                    pending += (x for x in carry.targets if x not in self.drafts)
                    self.drafts.update(dict.fromkeys(carry.targets, alloc))
                elif not _fills(use.operation, use.index):
                    raise no_ring(use.operation, "this reads a message that is not complete")
        carried = {x for carry in passed for x in carry.targets}
        strays = [x for x in passed if len(set(map(self.tile, (*x.values, *x.targets)))) > 1]
        strays += (self._carries[x] for x in self.drafts if x in self._carries.keys() - carried)
        for carry in strays:
            raise no_ring(carry.sources[0].operation, "this yields a message that is not complete")

    def _joined(self, parts: Iterable[Message]) -> list[Message]:
        """Tiles that are written side by side go as one message."""
        messages: list[Message] = []
        latest: dict[tuple[Block | None, Core], Message] = {}
        for part in sorted(parts, key=lambda part: self._order[part.first]):
            other = latest.get(key := (part.first.parent, part.sender))
            if other is not None and (
                self._order[part.first] <= self._order[other.last]
                or are_halves(other.last, part.first)
            ):
                other.last = max(other.last, part.last, key=self._order.__getitem__)
                other.tiles += part.tiles
            else:
                messages.append(part)
                latest[key] = part
        return messages

    def _follow_carries(self) -> None:
        """A carry that may also take a computed tile holds a tile, and so reads its messages."""
        kept = {x.targets: x for x in self._carries.values() if x.targets[0] not in self.drafts}
        while True:
            held = {*self.rings, *(x for targets in kept for x in targets)}
            mixed = [
                targets
                for targets, carry in kept.items()
                if not all(
                    self.tile(x) in held or isinstance(x.owner, AllocOp) for x in carry.values
                )
            ]
            if not mixed:
                break
            for targets in mixed:
                del kept[targets]
        # A carry of nothing but allocs belongs to the ring that it feeds, as "no message yet".
        size = -1
        while size != len(kept):
            size = len(kept)
            for carry in list(kept.values()):
                linked = [x for x in map(self.tile, (*carry.targets, *carry.values)) if x in held]
                if ring := next((self.rings[x] for x in linked if x in self.rings), None):
                    self._add_to(ring, linked)
                    del kept[carry.targets]

    def _add_to(self, ring: Ring, values: Iterable[SSAValue]) -> None:
        for value in values:
            if (other := self.rings.get(value, Ring([value], ring.sub_block))) is not ring:
                if other.sub_block != ring.sub_block:
                    raise no_ring(self.sends[0], "a carried tile takes turns on both vector cores")
                ring.values += other.values
                self.rings.update(dict.fromkeys(other.values, ring))

    def _find_reads(self, ops: Sequence[Operation]) -> Iterator[Read]:
        for op in ops:
            for number, tile in enumerate(map(self.tile, op.operands)):
                carry = self._sources.get((op, number))
                passes = carry is not None and self.tile(carry.targets[0]) in self.rings
                if tile in self.rings and not passes and not _fills(op, number):
                    buffer = tile.owner if isinstance(tile.owner, Block) else tile.owner.parent
                    top = self._in_block(buffer, op)
                    around = [x for x in self._around(op) if top.is_ancestor(x)]
                    loops = [x for x in around if isinstance(x, scf.ForOp)]
                    yield Read(Use(op, number), tile, loops[-1] if loops else op)


def _fills(op: Operation, number: int) -> bool:
    return isinstance(op, TransferOp) and is_send(op) and number == op.written_input


def are_halves(a: Operation, b: Operation) -> bool:
    """Whether two copies take parts of one product, with no other tile op between them."""
    if not (is_send(a) and is_send(b) and a.operands[0] is b.operands[0]):
        return False
    op = a.next_op
    while op is not None and not op.regions and op.dialect_name() != "tile":
        op = op.next_op
    return op is b
