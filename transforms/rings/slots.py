"""Puts the messages of a mixed subgraph into rings in gm, with flags between the cores.

    %s = tile.l0c_copy_ub %c {ring}           %m = arith.addi %sent, %c1
    ...                             becomes   vector: set free;  cube: wait free
    %e = tile.exp %s                          tile.l0c_copy_out %c, %ring[%m mod slots, 0, 0]
                                              cube: set ready
                                              ...
                                              vector: for %seen to %m { wait ready }
                                              %s = tile.ub_copy_in %ring[%m mod slots, 0, 0]
                                              %e = tile.exp %s

A message becomes its number, and every core counts along. The result is still one sequential
program, in whose order no wait blocks, so the cores cannot deadlock whatever path it takes.

Where a message starts, the receiver says that it is done with all but the last `live - 1`. It says
so `Stream.spare` more times at the outset, which lets the sender run ahead by that many.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from functools import partial
from itertools import count
from operator import add
from typing import NamedTuple, cast

from xdsl.dialects import arith, memref
from xdsl.dialects.builtin import UnitAttr
from xdsl.ir import Block, Operation, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from ...tile_dialect.diagnostics import value_name
from ...tile_dialect.hardware.units import Core, Pipe
from ...tile_dialect.ops.alloc import AllocOp
from ...tile_dialect.ops.copy import L0cCopyOutOp, L1CopyInOp, UbCopyInOp, UbCopyOutOp
from ...tile_dialect.ops.copy_special import UbCopyNd2nzOp
from ...tile_dialect.ops.index_lists import INDEX
from ...tile_dialect.ops.opcode import Footprint, Placement
from ...tile_dialect.ops.options import to_attribute
from ...tile_dialect.ops.sync import SUB_BLOCK, CrossCoreOp, CvSyncDstOp, CvSyncSrcOp
from ...tile_dialect.ops.transfer import TransferOp
from ...tile_dialect.program import RING_MARK
from ...tile_dialect.tile_builder import TileBuilder
from ...tile_dialect.types.indices import Index, Indices, Window
from ...tile_dialect.types.shaped import Shaped, spliced
from ..analysis.carries import Carry, channels, send
from ..analysis.subgraphs import Subgraph
from ..partitioning.editing import attributes_for, erase_unused, replace, set_subgraph
from ..partitioning.mixing import obstacle_in, tile_crossings
from ..partitioning.valid_shapes import ValidShapes
from ..partitioning.vector_cores import flows_of, share_out
from .counters import Counter
from .halves import find_halves
from .messages import Message, Messages, Read, Ring, no_ring
from .streams import Stream, find_streams

_NO_MESSAGE = 0
_STORING_PIPES = {Core.AIC: Pipe.FIX, Core.AIV: Pipe.MTE3}


def pass_through_rings(subgraph: Subgraph) -> None:
    """Raises `CompileError`, with nothing changed, if it breaks a rule."""
    ops = list(subgraph.walk())
    if (obstacle := obstacle_in(ops)) is not None:
        raise no_ring(*obstacle)
    for op, tile in tile_crossings(ops):
        raise no_ring(op, f"{value_name(tile)} passes between it and other ops")
    for op in ops:
        if isinstance(op, CrossCoreOp):
            raise no_ring(op, "the rings need all the flags between its cores")
    found = Messages(ops)
    streams = find_streams(subgraph.ops, found)
    block = cast(Block, subgraph.ops[0].parent)
    others = set(block.ops) - set(subgraph.ops)
    _Rewrite(subgraph, found, streams).run()
    for op in block.ops:
        if op not in others and not isinstance(op, memref.AllocOp | arith.ConstantOp):
            set_subgraph(op, subgraph.id)


class _Store(NamedTuple):
    copy: TransferOp
    starts: Sequence[Indices]
    """In its source, and in the fixpipe's table if it has one."""
    tile: SSAValue
    window: Window


class _Rewrite:
    def __init__(self, subgraph: Subgraph, found: Messages, streams: Sequence[Stream]) -> None:
        self._ops, self._found, self._streams = subgraph.ops, found, streams
        self._controls = [op for op in subgraph.walk() if op.regions]
        self._end = cast(Operation, self._ops[-1].next_op)
        self._senders = share_out(list(flows_of(subgraph.walk()))).ops
        self._builder = TileBuilder(InsertPoint.before(self._ops[0]), self._ops[0].location)
        self._halves = find_halves(found)
        self._places: dict[Ring, tuple[SSAValue, Indices]] = {}
        """The memory of each, and where it starts in a slot."""
        self._numbers: dict[SSAValue, Index] = {}
        """The message that each tile, or carried value, stands for."""

    def run(self) -> None:
        found = self._found
        self._allocate()
        reads = found.reads
        for draft, alloc in found.drafts.items():
            if draft is not alloc:
                draft.replace_all_uses_with(alloc)
        valid = ValidShapes(self._ops)
        seconds = {second for first, (_, second) in self._halves.items() if second is not first}
        stores = [
            x for copy in found.sends if copy not in seconds for x in self._stores(copy, valid)
        ]
        windows = [self._window(read, valid) for read in reads]
        ends = [self._number(stream) for stream in self._streams]
        self._carry_numbers()
        for event, (stream, end) in enumerate(zip(self._streams, ends)):
            self._add_flags(stream, 2 * event, reads, end)
        self._load(reads, windows)  # first, since a tile that arrives may be sent straight on
        for store in stores:
            self._store(store)
        self._erase_tiles()

    def _allocate(self) -> None:
        pairs = {halves.first: halves for halves, _ in self._halves.values()}
        seconds, numbers = {halves.second for halves in pairs.values()}, count()
        for stream in self._streams:
            for ring in (ring for ring in stream.rings if ring not in seconds):
                tile, halves = Shaped.of(ring.values[0]), pairs.get(ring)
                origin = (0,) * tile.rank
                beyond = spliced(origin, halves.axis, tile.shape[halves.axis]) if halves else origin
                slots = tile._replace(shape=(stream.slots, *map(add, tile.shape, beyond)))
                memory = self._builder.alloc(slots, f"{ring.values[0].name_hint or 'tile'}_ring")
                cast(Operation, memory.owner).attributes[RING_MARK] = to_attribute(next(numbers))
                self._places[ring] = memory, origin
                if halves:
                    self._places[halves.second] = memory, beyond

    def _footprint(self, op: TransferOp, valid: ValidShapes) -> Footprint:
        self._builder.move_before(op)
        inputs, offsets, requested, _ = op.parts
        shapes = tuple(valid.emit(value, self._builder.point, op) for value in inputs)
        return op.footprint(op.signature, Placement(shapes, offsets, requested), self._builder)

    def _window(self, read: Read, valid: ValidShapes) -> tuple[Indices, Indices]:
        if read.is_strip:
            return self._footprint(cast(TransferOp, read.use.operation), valid).reads[0]
        sizes = valid.emit(read.tile, InsertPoint.before(read.ready), read.ready)
        return (0,) * len(sizes), sizes

    # Numbers and flags

    def _number(self, stream: Stream) -> Index:
        """Numbers the messages. Gives how many there are in the end."""

        def start(message: Message, sent: Index) -> Index:
            number = self._builder.add(sent, 1)
            self._numbers.update(dict.fromkeys(message.tiles, number))
            return number

        counter = Counter(self._builder, "sent")
        for message in stream.messages:
            counter.before(message.first, partial(start, message))
        return counter.emit(self._ops)

    def _add_flags(self, stream: Stream, event: int, reads: Sequence[Read], end: Index) -> None:
        builder, sender = self._builder, stream.sender
        receiver = Core.AIV if sender is Core.AIC else Core.AIC
        ready = partial(self._flag, sender, _STORING_PIPES[sender], receiver, event)
        free = partial(self._flag, receiver, Pipe.MTE2, sender, event + 1)

        def await_up_to(number: Index, seen: Index) -> Index:
            if isinstance(number, int) and isinstance(seen, int):
                for _ in range(seen, number):
                    ready(CvSyncDstOp)
            else:
                with builder.inside(builder.loop(seen, number, 1).body.block):
                    ready(CvSyncDstOp)
                    builder.yield_()
            return builder.max(seen, number)

        def start(message: Message, seen: Index) -> Index:
            # Even if messages go unread, neither counter can then run over.
            seen = await_up_to(builder.sub(self._numbers[message.tiles[0]], stream.live), seen)
            free(CvSyncSrcOp)
            free(CvSyncDstOp)
            return seen

        builder.move_before(self._ops[0])
        for _ in range(stream.spare):
            free(CvSyncSrcOp)
        counter = Counter(builder, "seen")
        for message in stream.messages:
            builder.move_before(message.last)
            builder.point = InsertPoint.after(message.last)
            ready(CvSyncSrcOp)
        awaited: dict[Index, list[Operation]] = defaultdict(list)
        for read in (read for read in reads if self._found.rings[read.tile] in stream.rings):
            number = self._number_of(read.tile)
            if not any(_precedes(earlier, read.ready) for earlier in awaited[number]):
                awaited[number].append(read.ready)
                counter.before(read.ready, partial(await_up_to, number))
        for message in stream.messages:
            counter.before(message.first, partial(start, message))
        seen = counter.emit(self._ops)
        builder.move_before(self._ops[-1])
        builder.point = InsertPoint.before(self._end)
        await_up_to(end, seen)
        for _ in range(stream.spare):
            free(CvSyncDstOp)

    def _flag(
        self,
        source: Core,
        pipe: Pipe,
        target: Core,
        event: int,
        kind: type[CvSyncSrcOp | CvSyncDstOp],
    ) -> None:
        """On 2201 a wait holds the scalar unit, whatever pipe needs the data."""
        ends = {"src_core": source.value, "src_pipe": pipe.value, "dst_core": target.value}
        attributes = {**ends, "dst_pipe": Pipe.S.value, "event_id": event, RING_MARK: UnitAttr()}
        self._builder.op(kind, [], attributes=attributes)

    def _number_of(self, tile: SSAValue) -> Index:
        return self._numbers.get(tile, _NO_MESSAGE)

    def _carry_numbers(self) -> None:
        """Beside the carries of a message comes one of its number, for all of its tiles."""
        carried = [
            (channel, carry)
            for op in self._controls
            for channel in channels(op)
            for carry in channel.carries()
            if carry.targets[0] in self._found.rings
        ]
        classes = _congruent([carry for _, carry in carried], self._numbers)
        added: dict[int, tuple[Carry, Sequence[SSAValue]]] = {}
        for (channel, carry), kind in zip(carried, classes):
            if kind not in added:
                added[kind] = carry, channel.extend(INDEX)
            for target, number in zip(carry.targets, added[kind][1]):
                self._numbers[target], number.name_hint = number, "message"
        for carry, _ in added.values():
            for use, value in zip(carry.sources, carry.values):
                send(use.operation, self._builder.value(self._number_of(value)))

    def _erase_tiles(self) -> None:
        """Erases the carries of messages, and the copies and allocs that gave those."""
        gone, unused = {*self._found.rings, *self._found.drafts}, list[SSAValue]()
        for channel in (channel for op in self._controls for channel in channels(op)):
            unused += (x for c in channel.carries() if c.targets[0] in gone for x in c.values)
            channel.drop(lambda carry: carry.targets[0] in gone)
        for copy in self._found.sends:
            unused += copy.operands
            Rewriter.erase_op(copy)
        erase_unused(x for x in unused if isinstance(x.owner, AllocOp | UbCopyNd2nzOp))

    # Copies

    def _place(self, tile: SSAValue, offsets: Indices) -> tuple[SSAValue, Indices]:
        """Where an element of a message lies."""
        builder, (memory, origin) = self._builder, self._places[self._found.rings[tile]]
        number, slots = self._number_of(tile), Shaped.of(memory).shape[0]
        if isinstance(number, int):
            slot = number % slots
        else:
            slot = builder.insert(arith.RemSIOp(number, builder.value(slots)), "slot").result
        return memory, (slot, *map(builder.add, origin, offsets))

    def _stores(self, copy: TransferOp, valid: ValidShapes) -> list[_Store]:
        footprint, tiles = self._footprint(copy, valid), map(self._found.tile, copy.outputs)
        (read, *tables), builder = footprint.reads, self._builder
        if copy in self._halves:
            sizes = read.sizes
            if self._halves[copy][1] is not copy:
                sizes = valid.emit(copy.inputs[0], builder.point, copy)[0], sizes[1]
            starts = [x.offsets for x in footprint.reads]
            return [_Store(copy, starts, next(tiles), footprint.write._replace(sizes=sizes))]
        stores: list[_Store] = []
        for number, tile in enumerate(tiles):
            window = footprint.write_of(number)
            # Of two results, the second is what ends where the window that was sent ends.
            rest = map(builder.sub, read.sizes, window.sizes if number else read.sizes)
            starts = [tuple(map(builder.add, read.offsets, rest)), *(x.offsets for x in tables)]
            stores.append(_Store(copy, starts, tile, window))
        return stores

    def _store(self, store: _Store) -> None:
        copy, starts, tile, window = store
        self._builder.move_before(copy)
        source, *tables = copy.inputs[: len(starts)]
        if isinstance(source.owner, UbCopyNd2nzOp) and len(source.owner.operands) == 1:
            source = source.owner.operands[0]  # the load into l1 makes the fractals
        opcode = L0cCopyOutOp if copy.core(copy.signature) is Core.AIC else UbCopyOutOp
        attributes = attributes_for(opcode, copy)
        if opcode is UbCopyOutOp:
            attributes[SUB_BLOCK.name] = to_attribute(min(self._senders[copy]))
        memory, place = self._place(tile, window.offsets)
        made = opcode.get(
            [source, *tables, memory],
            attributes=attributes,
            offsets=[*starts, place],
            valid=window.sizes,
            after=copy.parts.after,
        )
        self._builder.insert(made)

    def _load(self, reads: Sequence[Read], windows: Sequence[tuple[Indices, Indices]]) -> None:
        loaded: dict[SSAValue, list[Operation]] = {}
        for read, (offsets, sizes) in zip(reads, windows):
            user, tile = read.use.operation, read.tile
            if read.is_strip:
                strip = self._load_before(user, tile, user.results[0], offsets, sizes)
                replace(user, strip.results)
                continue
            earlier = loaded.setdefault(tile, [])
            load = next((x for x in earlier if _precedes(x, user)), None)
            if load is None:
                earlier.append(load := self._load_before(read.ready, tile, tile, offsets, sizes))
            user.operands[read.use.index] = load.results[0]

    def _load_before(
        self, op: Operation, tile: SSAValue, like: SSAValue, offsets: Indices, sizes: Indices
    ) -> Operation:
        self._builder.move_before(op)
        (memory, place), sub_block = self._place(tile, offsets), self._found.rings[tile].sub_block
        return self._builder.op(
            L1CopyInOp if sub_block is None else UbCopyInOp,
            [memory],
            Shaped.of(like),
            attributes={} if sub_block is None else {SUB_BLOCK.name: sub_block},
            offsets=[place],
            valid=sizes,
            name=like.name_hint,
        )


def _precedes(earlier: Operation, later: Operation) -> bool:
    """Whether an op that comes earlier in the text has run on every path to the other."""
    return earlier.parent is not None and earlier.parent.is_ancestor(later)


def _congruent(carried: Sequence[Carry], numbers: Mapping[SSAValue, Index]) -> list[int]:
    """A class for each carry. Those of one class always hold the same message.

    All carries of one loop or branch start as one class, which their sources then split.
    """
    classes = _numbered(carry.targets[-1].owner for carry in carried)
    while True:
        held: dict[SSAValue, Hashable] = dict(numbers)
        for carry, kind in zip(carried, classes):
            held.update((target, (kind, place)) for place, target in enumerate(carry.targets))
        finer = _numbered((n, *map(held.get, x.values)) for x, n in zip(carried, classes))
        if finer == classes:
            return classes
        classes = finer


def _numbered(keys: Iterable[Hashable]) -> list[int]:
    known: dict[Hashable, int] = {}
    return [known.setdefault(key, len(known)) for key in keys]
