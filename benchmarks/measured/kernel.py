"""Writes a hand-scheduled kernel: a leaf with its own addresses and flags, and a task per core."""

from collections import Counter
from contextlib import contextmanager

from xdsl.dialects import func, scf
from xdsl.dialects.builtin import ModuleOp, UnknownLoc
from xdsl.ir import Block, Region
from xdsl.rewriter import InsertPoint

from tilec.lowering import npu
from tilec.tile_dialect.chips import record_chip
from tilec.tile_dialect.hardware.units import Pipe
from tilec.tile_dialect.ops.call import CallOp, DeclaredWindow
from tilec.tile_dialect.ops.index_lists import INDEX
from tilec.tile_dialect.ops.opcode import OPCODES
from tilec.tile_dialect.ops.options import to_attribute
from tilec.tile_dialect.program import RING_MARK
from tilec.tile_dialect.tile_builder import TileBuilder
from tilec.tile_dialect.types.shaped import Shaped, round_up


class CannotRebuildError(Exception):
    """A row describes something that no program here can be."""


class Ring:
    """One or two slots that a producing pipe fills and a consuming pipe empties, in turn.

    A turn is `claim`, the producer's work, `filled`, `wait`, the consumer's work, and `emptied`.
    With `unit_flag` the two follow one another a fractal at a time.
    """

    def __init__(self, kernel, producer, consumer, number, slots, unit_flag):
        self._kernel, self.slots, self._unit_flag = kernel, slots, unit_flag
        self._full = npu.Flag(producer, consumer, number)
        self.empty = [npu.Flag(consumer, producer, 2 * number + slot) for slot in range(slots)]
        self.slot = 0
        for flag in self.empty:
            kernel.insert(npu.SetFlagOp.get(flag))

    def buffer(self, space, shape, dtype, *, reuses=False):
        """A buffer with one slot below the other. Gives a function for windows of the turn's."""
        kernel, height = self._kernel, Shaped(shape, dtype, space).padded_shape[0]
        whole = Shaped((self.slots * height, *shape[1:]), dtype, space)
        buffer = kernel.buffer(whole, reuses=reuses)

        def window(sizes, offsets=None):
            row, *rest = offsets or [0] * len(sizes)
            row = kernel.add(kernel.mul(self.slot, height), row)
            return npu.Operand(buffer, (row, *rest), tuple(sizes))

        return window

    def cases(self):
        """Each slot that the turn may have, with the builder inside a branch for it."""
        if self.slots == 1:
            yield 0
            return
        for is_first in self._kernel.zero_or_not(self.slot):
            yield 0 if is_first else 1

    def claim(self):
        for slot in self.cases():
            self._kernel.insert(npu.WaitFlagOp.get(self.empty[slot], unit_flag=self._unit_flag))

    def filled(self):
        self._kernel.insert(npu.SetFlagOp.get(self._full))

    def wait(self):
        self._kernel.insert(npu.WaitFlagOp.get(self._full, unit_flag=self._unit_flag))

    def hand_over(self):
        self.filled()
        self.wait()

    def emptied(self):
        for slot in self.cases():
            self._kernel.insert(npu.SetFlagOp.get(self.empty[slot]))
        self.slot = self._kernel.sub(1, self.slot) if self.slots == 2 else 0


class Kernel(TileBuilder):
    """Builds a leaf that takes some tensors, its `rings` in gm, and numbers that tell its share."""

    def __init__(self, chip, tensors, indices, rings=()):
        self._chip, self._types = chip, [tensor.memref() for tensor in tensors]
        self._in_gm = rings
        signature = [*self._types, *(ring.memref() for ring in rings), *[INDEX] * indices], []
        self._leaf = func.FuncOp("leaf", signature, visibility="private")
        self.arguments = self._leaf.args
        self._begin(self._leaf.body.block)

    def _begin(self, block, unit=None):
        super().__init__(InsertPoint.at_end(block), UnknownLoc())
        self.unit = unit
        self._used, self._latest = Counter(), {}
        self._events = Counter()
        self._rings = []

    def _end(self, terminator):
        for ring in self._rings:
            for flag in ring.empty:
                self.insert(npu.WaitFlagOp.get(flag))
        self.insert(terminator)

    @contextmanager
    def core(self, unit):
        """The program of one core of a mixed leaf, with its own memories and flags."""
        self._begin(block := Block(), unit)
        yield
        self._end(npu.EndOp.create())
        self._begin(self._leaf.body.block)
        self.insert(npu.CoreOp.get(unit, Region(block)))

    def buffer(self, shaped, *, reuses=False):
        """One that `reuses` lies on the latest of its space."""
        space, memory = shaped.space, self._chip.memories[shaped.space]
        address = self._latest[space] if reuses else round_up(self._used[space], memory.alignment)
        self._latest[space] = address
        self._used[space] = address + shaped.storage_bytes
        if self._used[space] > memory.addressable:
            raise CannotRebuildError(f"its tiles do not fit in {space}")
        return self.insert(npu.BufferOp.get(shaped, address)).result

    def ring(self, producer, consumer, slots, *, unit_flag=False):
        pair = frozenset((producer, consumer))
        self._rings.append(Ring(self, producer, consumer, self._events[pair], slots, unit_flag))
        self._events[pair] += 1
        return self._rings[-1]

    def run(self, opcode, ins, *outs, scratch=(), scalars=(), **options):
        attributes = {name: to_attribute(value) for name, value in options.items()}
        kind = npu.instruction_for(OPCODES[opcode])
        self.insert(kind.get(opcode, npu.InstructionParts(ins, outs, scratch, scalars), attributes))

    def compute(self, opcode, ins, out, **options):
        """A vector instruction that is finished before the next starts."""
        self.run(opcode, ins, out, **options)
        self.insert(npu.BarrierOp.get(Pipe.V))

    def remainder(self, index, divisor):
        return self.sub(index, self.mul(self.div(index, divisor), divisor))

    @contextmanager
    def when(self, predicate, a, b):
        with self.inside(self.branch(self.compare(predicate, a, b)).true_region.block):
            yield
            self.yield_()

    @contextmanager
    def each(self, start, end, step, rings=None):
        """A loop in which these rings turn, or all."""
        rings = [ring for ring in (self._rings if rings is None else rings) if ring.slots == 2]
        loop = self.loop(start, end, step, [self.value(ring.slot) for ring in rings])
        index, *slots = loop.body.block.args
        with self.inside(loop.body.block):
            for ring, slot in zip(rings, slots):
                ring.slot = slot
            yield index
            self.yield_(*(self.value(ring.slot) for ring in rings))
        for ring, slot in zip(rings, loop.results):
            ring.slot = slot

    def zero_or_not(self, index):
        """True and then False, with the builder inside a branch for whether `index` is 0."""
        arms = Region(Block()), Region(Block())
        self.insert(scf.IfOp(self.compare("eq", index, 0), [], *arms))
        for arm, is_zero in zip(arms, (True, False)):
            with self.inside(arm.block):
                yield is_zero
                self.yield_()

    def extent(self, at, end, size):
        """Of the tile at `at`, in a loop up to `end` that starts at a multiple of `size`."""
        whole = isinstance(end, int) and end % size == 0
        return size if whole else self.min(size, self.sub(end, at))

    def module(self, tasks):
        """Ends the leaf, and calls it for each pair of indices and declared windows."""
        self._end(func.ReturnOp())
        main = func.FuncOp("main", (self._types, []))
        root = TileBuilder(InsertPoint.at_end(main.body.block), self.location)
        for indices, windows in tasks:
            rings = list(map(root.alloc, self._in_gm))
            for number, ring in enumerate(rings):
                ring.owner.attributes[RING_MARK] = to_attribute(number)
            own = [DeclaredWindow(len(main.args) + n, True) for n in range(len(rings))]
            arguments = [*main.args, *rings, *map(root.value, indices)]
            root.insert(CallOp.get("leaf", arguments, [*windows, *own]))
        root.insert(func.ReturnOp())
        module = ModuleOp([self._leaf, main])
        record_chip(module, self._chip)
        return module
