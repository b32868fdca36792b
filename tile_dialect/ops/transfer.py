"""What the view and copy families have in common: they move a window and compute nothing.

    %r = op %source[offsets]                            a load, or a window of a tile
    op %source, %destination[offsets]                   a store into a memref
    %r = op %source[offsets], %destination[offsets]     a tensor with a window replaced

With a destination, `valid [...]` is the size of the window in the source.

A memref may have more axes than the tile. The window then has size 1 on the leading ones.
"""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import ClassVar, TypeVar

from xdsl.dialects import func
from xdsl.dialects.builtin import MemRefType, StridedLayoutAttr
from xdsl.ir import Attribute, Block, SSAValue
from xdsl.utils.hints import isa

from ..chips import Chip
from ..diagnostics import OpError, format_shape
from ..dtypes import FLOATS, DType
from ..hardware.units import PATH_PIPES, Core, Pipe, Space
from ..host.lazy import Array, np
from ..types.indices import Index, IndexMath, Indices, Window, fold
from ..types.shaped import Shape, Shaped, is_tensor
from .facts import Calc
from .opcode import Footprint, Opcode, Placement, Signature
from .options import Option

INPLACE = Option.flag("inplace")
ATOMIC_ADD = Option.flag("atomic_add")
RELU = Option.flag("relu")
BYPASS_L2 = Option.flag("bypass_l2")
RING = Option.flag("ring")
"""On a copy between cores: a chip that lacks its path may pass it through a ring in gm."""

Spaces = frozenset[Space | None]
"""None stands for a tensor without a space."""

ANYWHERE: Spaces = frozenset({None, *Space})
GLOBAL: Spaces = frozenset({None, Space.GM})
TILES: Spaces = ANYWHERE - {Space.GM}

_TRANSPOSING_MODES = ("dn2nz", "nz2dn")
FIXPIPE_ELEMENTS_PER_CYCLE = 64

_T = TypeVar("_T")


def only(*spaces: Space | None) -> Spaces:
    return frozenset(spaces)


class TransferOp(Opcode):
    calc = Calc.MOVE_LOCAL
    takes_offsets = True
    sources: ClassVar[Spaces] = ANYWHERE
    targets: ClassVar[Spaces] = ANYWHERE
    clips: ClassVar[bool] = True
    """Whether the default valid shape stops where the source does. A load's is the whole tile."""
    swaps_axes: ClassVar[bool] = False

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if "pipes" not in vars(cls):
            paths = {
                pipe for (a, b), pipe in PATH_PIPES.items() if a in cls.sources and b in cls.targets
            }
            cls.pipes = tuple(pipe for pipe in Pipe if pipe in paths)

    @classmethod
    def destination(cls, input_count: int) -> int | None:
        return 1 if input_count == 2 else None

    @classmethod
    def result_count(cls, inputs: Sequence[Shaped]) -> int:
        return 0 if len(inputs) == 2 and inputs[1].space is Space.GM else 1

    @classmethod
    def ends(cls, sig: Signature) -> tuple[Shaped, Shaped]:
        """The source and the target."""
        return sig.inputs[0], (*sig.inputs[1:], *sig.results)[0]

    @classmethod
    def path(cls, sig: Signature) -> tuple[Space, Space]:
        """From where to where, taking a tensor without a space to be in global memory."""
        source, target = cls.ends(sig)
        return source.space or Space.GM, target.space or Space.GM

    @classmethod
    def swapped_axes(cls, sig: Signature) -> tuple[int, int] | None:
        """The two axes, counted from the end, that change places on the way."""
        transposes = cls.swaps_axes or sig.options.get("mode") in _TRANSPOSING_MODES
        return (-2, -1) if transposes else None

    @classmethod
    def crossed(cls, sig: Signature, sizes: Sequence[_T]) -> tuple[_T, ...]:
        """Sizes by the axes of one end, as sizes by those of the other."""
        entries = list(sizes)
        if entries and (axes := cls.swapped_axes(sig)):
            a, b = axes
            entries[a], entries[b] = entries[b], entries[a]
        return tuple(entries)

    @property
    def is_verbatim(self) -> bool:
        """Whether a generic load or store of its window in global memory could stand in for it."""
        sig = self.signature
        if self.ends(sig)[0].on_chip and sig.results:
            return True  # a transposing move ends in l0, where no load is asked to go
        fills_tile = len(sig.inputs) == 2 and bool(sig.results) and not self.clips
        return not fills_tile and self.swapped_axes(sig) is None

    @classmethod
    def infer_shape(cls, sig: Signature, number: int) -> Shape:
        """All of the source. A result of another shape is a window of it."""
        if number or cls.written_operand(sig) is not None:
            return super().infer_shape(sig, number)
        source = sig.inputs[0]
        if (axes := cls.swapped_axes(sig)) and source.rank < -axes[0]:
            raise OpError(f"{source} has too few axes to be transposed")
        return cls.crossed(sig, source.shape)

    @classmethod
    def infer_space(cls, sig: Signature) -> Space | None:
        """A view stays where it is."""
        if (destination := cls.written_operand(sig)) is not None:
            return destination.space
        source = sig.inputs[0].space
        if source is Space.GM and cls.aliases(sig):
            return source
        if source in (None, Space.GM) and None in cls.targets:
            return None
        return cls.result_space() or source

    @classmethod
    def check_spaces(cls, sig: Signature) -> None:
        source, target = cls.ends(sig)
        ends = (("source", source, cls.sources), ("target", target, cls.targets))
        for what, end, spaces in ends:
            if end.space not in spaces:
                wanted = " or ".join(space for space in Space if space in spaces)
                found = "has no space" if end.space is None else f"is in {end.space}"
                raise OpError(f"the {what} must be in {wanted or 'no space'}, but {found}")

    @classmethod
    def check(cls, sig: Signature) -> None:
        source, target = cls.ends(sig)
        cls.check_spaces(sig)
        if len(sig.inputs) == 2 and sig.results and sig.results[0] != target:
            raise OpError("the result must have the type of the destination")
        if len(sig.inputs) == 1:
            inplace = bool(sig.options.get(INPLACE.name))
            if inplace and source.space is not Space.GM and source.space is not target.space:
                raise OpError("'inplace' moves no data, so it cannot change the space")
            if target.space is Space.GM and not (source.space is Space.GM and cls.aliases(sig)):
                raise OpError("only an 'inplace' view or a reshape of a memref gives a memref")
            if inplace and source.space is Space.GM and target.space is not Space.GM:
                raise OpError("an 'inplace' view of a memref gives a memref")
        if sig.options.get(RELU.name) and source.space not in (Space.L0C, None):
            raise OpError("only data that leaves l0c can have 'relu'")
        dtype = target.dtype
        if cls.merge(sig) and (dtype.packing > 1 or (dtype.is_float and dtype not in FLOATS)):
            raise OpError(f"there are no atomic stores of {dtype}")
        cls.check_types(source, target)
        cls.check_shapes(sig)

    @classmethod
    def aliases(cls, sig: Signature) -> bool:
        """Whether, given a memref, it may give a memref on the same storage."""
        return bool(sig.options.get(INPLACE.name))

    @classmethod
    def check_types(cls, source: Shaped, target: Shaped) -> None:
        narrows = source.space is Space.L0C and source.dtype is DType.F32 and target.dtype in FLOATS
        widens = target.space is Space.BIAS and source.dtype in FLOATS and target.dtype is DType.F32
        if source.dtype is not target.dtype and not narrows and not widens:
            raise OpError(f"cannot turn {source.dtype} into {target.dtype}; use tile.cast")

    @classmethod
    def check_shapes(cls, sig: Signature) -> None:
        source, target = cls.ends(sig)
        inserts = len(sig.inputs) == 2 and cls.clips
        part, whole = (source, target) if inserts else (target, source)
        if part.rank > whole.rank or (part.rank < whole.rank and whole.on_chip):
            raise OpError(f"{part} and {whole} differ in rank")
        if cls.swaps_axes and source.rank != 2:
            raise OpError(f"takes a matrix, not {source}")
        if (axes := cls.swapped_axes(sig)) and part.rank < -axes[0]:
            raise OpError(f"{part} has too few axes to be transposed")

    def check_indices(self, sig: Signature, offsets: Sequence[Indices], valid: Indices) -> None:
        super().check_indices(sig, offsets, valid)
        source, target = self.ends(sig)
        known = [0] * source.rank
        if len(sig.inputs) == 1 and (valid or not self.clips or self.is_alias):
            sizes = self.crossed(sig, valid or target.shape)
            known = with_leading_ones(sizes, source.rank) if self.takes_offsets else known
        require_inside(source, offsets[0], known)
        if len(sig.inputs) == 2:
            sizes = self.crossed(sig, valid or [0] * source.rank)
            require_inside(target, offsets[1], with_leading_ones(sizes, target.rank))
            if source.space is None and target.space is None and not (offsets[0] or valid):
                try:
                    sizes = self.crossed(sig, source.shape)
                    require_inside(target, offsets[1], with_leading_ones(sizes, target.rank))
                except OpError:
                    if _is_surely_full(self.inputs[0]):
                        raise
        if self.is_alias:
            self.check_layout(offsets[0])

    def check_layout(self, offsets: Indices) -> None:
        """Where the type of an alias states strides or an offset, they must be the real ones."""
        strides, start = _layout(self.inputs[0].type)
        for offset, stride in zip(map(fold, offsets), strides):
            if start is None or stride is None or not isinstance(offset, int):
                start = None
            else:
                start += offset * stride
        if not has_strided_layout(self.result.type):
            return
        stated_strides, stated_start = _layout(self.result.type)
        pairs = [*zip(stated_strides[::-1], strides[::-1]), (stated_start, start)]
        if any(None not in pair and pair[0] != pair[1] for pair in pairs):
            real = StridedLayoutAttr(strides[-len(stated_strides) :], start)
            raise OpError(f"the layout of the result must be {real}")

    @classmethod
    def runs_on(cls, sig: Signature, chip: Chip) -> bool:
        return super().runs_on(sig, chip) or bool(sig.options.get(RING.name))

    @classmethod
    def check_chip(cls, sig: Signature, chip: Chip) -> None:
        source, target = cls.ends(sig)
        if sig.options.get(RING.name):
            return
        if None in (source.space, target.space) or not (source.on_chip or target.on_chip):
            return
        if (path := cls.path(sig)) not in chip.paths:
            raise OpError(f"{chip} has no path from {path[0]} to {path[1]}")

    @classmethod
    def input_space(cls, number: int) -> Space | None:
        return _single(cls.targets if number else cls.sources)

    @classmethod
    def result_space(cls) -> Space | None:
        return _single(cls.targets)

    @classmethod
    def core(cls, sig: Signature) -> Core | None:
        source, target = cls.path(sig)
        return source.core or target.core

    @classmethod
    def pipe(cls, sig: Signature) -> Pipe:
        source, target = cls.path(sig)
        if (source, target) not in PATH_PIPES:
            raise OpError(f"no pipe moves data from {source} to {target}")
        return PATH_PIPES[source, target]

    @classmethod
    def footprint(cls, sig: Signature, at: Placement, math: IndexMath) -> Footprint:
        source, target = cls.ends(sig)
        start = at.offsets[0] or (0,) * source.rank

        def left(axis: int, room: Index | None) -> Index:
            """How much of the source is valid from the offset on, up to `room`."""
            size = math.sub(at.valid[0][axis], start[axis])
            if fold(start[axis]) != 0:
                size = math.max(size, 0)
            ample = isinstance(room, int) and 0 <= source.shape[axis] <= room
            return size if room is None or ample else math.min(size, room)

        if len(sig.inputs) == 1:
            full = cls.crossed(sig, target.shape)
            sizes = cls.crossed(sig, at.requested) or full
            if not at.requested and (cls.clips or cls.aliases(sig) or not target.is_static):
                axes = range(source.rank - target.rank, source.rank)
                sizes = tuple(map(left, axes, [n if n >= 0 else None for n in full]))
            read = Window(start, with_leading_ones(sizes, source.rank))
            arrived = cls.crossed(sig, sizes)
            return Footprint((read,), Window.corner(arrived), arrived)

        place = at.offsets[1] or (0,) * target.rank
        rooms: Sequence[Index | None] = [None] * source.rank
        if (at.offsets[0] and target.on_chip) or not cls.clips:
            free = cls.crossed(sig, tuple(map(math.sub, target.shape, place)))
            rooms = with_leading_ones(free, source.rank)
        sizes = at.requested or tuple(map(left, range(source.rank), rooms))
        write = Window(place, with_leading_ones(cls.crossed(sig, sizes), target.rank))
        valid = tuple(
            size if size == full or target.space is Space.GM else math.max(size, math.add(at_, n))
            for size, full, at_, n in zip(at.valid[1], target.shape, *write)
        )
        return Footprint((Window(start, sizes),), write, valid)

    @classmethod
    def compute(cls, sig: Signature, inputs: Sequence[Array], shape: Shape) -> Sequence[Array]:
        x = inputs[0].swapaxes(*axes) if (axes := cls.swapped_axes(sig)) else inputs[0]
        if x.size != prod(shape):
            raise OpError(f"cannot move {format_shape(x.shape)} into {format_shape(shape)}")
        return ((np.maximum(x, 0) if sig.options.get(RELU.name) else x).reshape(shape),)

    @classmethod
    def merge(cls, sig: Signature) -> str | None:
        return "add" if sig.options.get(ATOMIC_ADD.name) else None

    @classmethod
    def cycles(cls, sig: Signature, chip: Chip, reads: Sequence[Shape], write: Shape) -> float:
        ends, elements = cls.path(sig), prod(write)
        path = chip.paths[ends]
        busy = cls.ends(sig)[1].dtype.bytes_of(elements) / path.rate
        if ends[0] is Space.L0C:
            busy = max(busy, elements / FIXPIPE_ELEMENTS_PER_CYCLE)
        # The latency of global memory passes with the pipe free for the next copy.
        return max(busy, chip.gm_issue) if Space.GM in ends else path.latency + busy


def _single(spaces: Spaces) -> Space | None:
    placed = spaces - {None}
    return next(iter(placed)) if len(placed) == 1 else None


def with_leading_ones(sizes: Sequence[Index], rank: int) -> Indices:
    """The sizes of the same window on more axes, or on fewer."""
    return ((1,) * rank + tuple(sizes))[-rank:]


def require_inside(whole: Shaped, offsets: Indices, sizes: Sequence[Index]) -> None:
    for axis, extent in enumerate(whole.shape):
        offset, size = fold(offsets[axis]) if offsets else 0, fold(sizes[axis])
        start = offset if isinstance(offset, int) else 0
        end = start + (max(size, 0) if isinstance(size, int) else 0)
        if start < 0 or 0 <= extent < end:
            raise OpError(f"elements {start} to {end} of axis {axis} are out of bounds for {whole}")


def _is_surely_full(tensor: SSAValue) -> bool:
    """Whether it comes from arguments, and nothing on the way could leave part of it not valid."""
    reached, seen = [tensor], {tensor}
    for value in reached:
        op = value.owner
        if isinstance(op, Block):
            if not isinstance(op.parent_op(), func.FuncOp):
                return False
        elif not isinstance(op, Opcode) or op.parts.valid or _may_clip(op):
            return False
        else:
            reached += (x for x in op.inputs if is_tensor(x) and x not in seen)
            seen.update(op.inputs)
    return True


def _may_clip(op: Opcode) -> bool:
    return isinstance(op, TransferOp) and op.takes_offsets and op.clips and len(op.inputs) == 1


def has_strided_layout(type_: Attribute) -> bool:
    return isa(type_, MemRefType) and isinstance(type_.layout, StridedLayoutAttr)


def _layout(type_: Attribute) -> tuple[list[int | None], int | None]:
    """The strides and the offset of a memref in elements, None where not known."""
    assert isa(type_, MemRefType)
    if isinstance(type_.layout, StridedLayoutAttr):
        return list(type_.layout.get_strides()), type_.layout.get_offset()
    shape = type_.get_shape()
    inner = (shape[axis + 1 :] for axis in range(len(shape)))
    return [prod(sizes) if min(sizes, default=0) >= 0 else None for sizes in inner], 0
