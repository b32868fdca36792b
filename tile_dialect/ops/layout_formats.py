"""The ops of the layout family that convert to and from the formats of convolutions.

    %r = op %x                      all of x, converted
    op %tile, %dst[offsets]         the tile's part of a converted tensor

Offsets are those of the tile in the tensor that it was cut from. For a feature map, a list with as
many entries as dst has axes is in dst's own coordinates. A tile starts at a whole block of
channels, and of 16 filters; a run-time offset that does not is rounded down. Where the place of an
element depends on the length of an axis, the tile must span that axis: H and W of weights, C of
3-D weights, and the axes that `groups` divides.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto
from math import prod
from typing import ClassVar

from ..diagnostics import OpError
from ..dtypes import BLOCK_BYTES, FLOATS, INTS, DType
from ..hardware.units import FRACTAL_ROWS
from ..host.lazy import Array, np
from ..types.indices import IndexMath, Indices, fold
from ..types.shaped import Shape, Shaped, ceil_div, round_up
from .facts import Fact
from .layout import RearrangingStoreOp
from .opcode import Signature
from .options import Kind, Option

_GROUPS = Option("groups", Kind.INTEGER, default=1)


class Direction(Enum):
    SPLIT = auto()
    """A feature map's channels are cut into blocks, and the place in a block becomes last."""
    JOIN = auto()
    """The reverse."""
    FRACTAL = auto()
    """Weights become fractals of 16 filters by one block of channels."""
    KEEP = auto()


@dataclass(frozen=True)
class Conversion:
    """A change of format for one tile or tensor."""

    direction: Direction
    source: Shaped
    groups: int

    @property
    def c0(self) -> int:
        return self.source.dtype.c0

    def units(self) -> Shape:
        """For each source axis, what an offset is a multiple of. 0 where the tile must span it."""
        rank, free = self.source.rank, int(self.groups == 1)
        match self.direction:
            case Direction.SPLIT:
                return (*[1] * (rank - 3), self.c0 * free, 1, 1)
            case Direction.JOIN:
                return (*[1] * (rank - 1), 0)
            case Direction.FRACTAL if rank == 4:
                return (FRACTAL_ROWS * free, self.c0 * free, 0, 0)
            case Direction.FRACTAL:
                return (FRACTAL_ROWS * free, 0, free, 0, 0)
            case Direction.KEEP:
                return (1,) * rank

    @property
    def grouped_axis(self) -> int | None:
        return {Direction.SPLIT: self.source.rank - 3, Direction.FRACTAL: 0}.get(self.direction)

    def sizes(self, valid: Indices, math: IndexMath) -> Indices:
        groups, c0 = self.groups, self.c0
        match self.direction:
            case Direction.SPLIT:
                *outer, c, h, w = valid
                return (*outer, math.mul(math.ceil_div(math.div(c, groups), c0), groups), h, w, c0)
            case Direction.JOIN:
                *outer, c1, h, w, _ = valid
                return (*outer, math.mul(c1, c0), h, w)
            case Direction.FRACTAL:
                n, c, *depth, _, _ = valid
                rows = math.mul(math.ceil_div(c, c0), groups * prod(self.source.shape[-2:]))
                rows = math.mul(rows, depth[0] if depth else 1)
                return (rows, math.ceil_div(math.div(n, groups), FRACTAL_ROWS), FRACTAL_ROWS, c0)
            case Direction.KEEP:
                return valid

    def place(self, offsets: Indices, math: IndexMath) -> Indices:
        match self.direction:
            case Direction.SPLIT:
                *outer, c, h, w = offsets
                return (*outer, math.div(c, self.c0), h, w, 0)
            case Direction.JOIN:
                *outer, c1, h, w, _ = offsets
                return (*outer, math.mul(c1, self.c0), h, w)
            case Direction.FRACTAL:
                n, c, *depth, _, _ = offsets
                per_depth = ceil_div(self.source.shape[1], self.c0)
                block = math.mul(depth[0], per_depth) if depth else math.div(c, self.c0)
                row = math.mul(block, prod(self.source.shape[-2:]))
                return (row, math.div(n, FRACTAL_ROWS), 0, 0)
            case Direction.KEEP:
                return offsets

    def apply(self, x: Array) -> Array:
        """The elements of the result, in its order."""
        self._require_spanned(x.shape)
        groups, c0 = self.groups, self.c0
        match self.direction:
            case Direction.SPLIT:
                *_, c, h, w = x.shape
                padded = _padded(x.reshape(-1, c // groups, h * w), (1, c0, 1))
                return padded.reshape(-1, c0, h * w).swapaxes(1, 2)
            case Direction.JOIN:
                return np.moveaxis(x, -1, -3)
            case Direction.FRACTAL:
                n, c, *_, h, w = x.shape
                split = x.reshape(groups, n // groups, c, -1, h * w)
                padded = _padded(split, (1, FRACTAL_ROWS, c0, 1, 1))
                blocked = padded.reshape(*padded.shape[:2], -1, c0, *padded.shape[3:])
                return blocked.transpose(0, 4, 2, 5, 1, 3)
            case Direction.KEEP:
                return x

    def _require_spanned(self, valid: Shape) -> None:
        """Channels that only fall short inside the last block are padded like any others."""
        for axis, (unit, size, full) in enumerate(zip(self.units(), valid, self.source.shape)):
            is_channels = self.direction is Direction.FRACTAL and axis == 1
            step = self.c0 if is_channels else 1
            if unit == 0 and ceil_div(size, step) != ceil_div(full, step):
                raise OpError(f"all {full} elements of axis {axis} must be valid, not {size}")


def zero_padded(x: Array, shape: Shape) -> Array:
    """`x` in the corner of a larger array of zeros."""
    padded = np.zeros(shape, x.dtype)
    padded[tuple(map(slice, x.shape))] = x
    return padded


def _padded(x: Array, units: Shape) -> Array:
    return zero_padded(x, tuple(map(round_up, x.shape, units)))


class FormatOp(RearrangingStoreOp):
    types = FLOATS | INTS | {DType.I8}
    options = (_GROUPS,)
    converts: ClassVar[tuple[str, str]]
    """From which format, and to which."""
    direction: ClassVar[Direction]
    rank: ClassVar[int]
    """Of the source."""

    @classmethod
    def conversion(cls, sig: Signature) -> Conversion:
        x, groups = sig.inputs[0], sig.options[_GROUPS.name]
        if x.rank != cls.rank:
            raise OpError(f"takes {cls.converts[0]}, of rank {cls.rank}, not {x}")
        return Conversion(cls.direction, x, groups)

    @classmethod
    def check_shapes(cls, sig: Signature) -> None:
        conversion = cls.conversion(sig)
        x, groups, axis = conversion.source, conversion.groups, conversion.grouped_axis
        if groups < 1:
            raise OpError(f"'groups' must be at least 1, not {groups}")
        if axis is not None and x.shape[axis] % groups:
            raise OpError(f"axis {axis} of {x} cannot be cut into {groups} equal groups")
        if conversion.direction is Direction.JOIN and x.shape[-1] != conversion.c0:
            raise OpError(f"the last axis of {x} must be one block of {conversion.c0} channels")
        super().check_shapes(sig)
        target = cls.ends(sig)[1]
        sizes = conversion.sizes(x.shape, IndexMath())
        fixed = {Direction.SPLIT: 1, Direction.FRACTAL: 2}.get(conversion.direction, 0)
        ends = zip(target.shape[::-1][:fixed], sizes[::-1])
        if target.rank != len(sizes) or any(0 <= found != due for found, due in ends):
            raise OpError(f"{target} is not in the format that {x} is converted to")

    @classmethod
    def check_offsets(cls, sig: Signature, offsets: Sequence[Indices]) -> None:
        source, target = cls.ends(sig)
        if all(offsets):
            raise OpError("takes one list of offsets")
        given = offsets[0] or offsets[1]
        if len(given) == source.rank:
            for axis, (unit, at) in enumerate(zip(cls.conversion(sig).units(), map(fold, given))):
                if unit == 0 and at != 0:
                    raise OpError(f"the tile must span axis {axis}, so the offset there must be 0")
                if unit and isinstance(at, int) and at % unit:
                    raise OpError(f"the offset {at} on axis {axis} is no multiple of {unit}")
        elif given and len(offsets[1]) != target.rank:
            raise OpError(f"{source} needs {source.rank} offsets, not {len(given)}")

    @classmethod
    def sizes(cls, sig: Signature, valid: Indices, math: IndexMath) -> Indices:
        return cls.conversion(sig).sizes(valid, math)

    @classmethod
    def place(cls, sig: Signature, offsets: Sequence[Indices], math: IndexMath) -> Indices:
        given = offsets[0] or offsets[1]
        if len(given) == sig.inputs[0].rank:
            return cls.conversion(sig).place(given, math)
        return super().place(sig, offsets, math)

    @classmethod
    def scratch_bytes(cls, sig: Signature) -> int:
        """Room for the converted tile, on its way out."""
        conversion = cls.conversion(sig)
        if conversion.direction is Direction.KEEP:
            return 0
        sizes = conversion.sizes(conversion.source.shape, IndexMath())
        elements = prod(size for size in sizes if isinstance(size, int))
        return round_up(conversion.source.dtype.bytes_of(elements), BLOCK_BYTES)

    @classmethod
    def compute(cls, sig: Signature, inputs: Sequence[Array], shape: Shape) -> Sequence[Array]:
        return (cls.conversion(sig).apply(inputs[0]).reshape(shape),)


class Nchw2Nc1hwc0Op(FormatOp):
    """`x[N,C,H,W] -> [N,C1,H,W,C0]`. The channels of each of the `groups` are padded with zeros."""

    name = "tile.nchw2nc1hwc0"
    facts = Fact.COPY_OUT | Fact.DYNAMIC_UNALIGNED
    converts = ("NCHW", "NC1HWC0")
    direction, rank = Direction.SPLIT, 4


class Nc1hwc02NchwOp(FormatOp):
    """`x[N,C1,H,W,C0] -> [N,C1*C0,H,W]`. Padding channels stay."""

    name = "tile.nc1hwc02nchw"
    facts = Fact.COPY_OUT | Fact.DYNAMIC_UNALIGNED
    converts = ("NC1HWC0", "NCHW")
    direction, rank = Direction.JOIN, 5


class Nchw2FractalZOp(FormatOp):
    """`w[N,C,H,W] -> [C1*H*W,N1,16,C0]`, padded with zeros. The `groups` are joined on axis 0."""

    name = "tile.nchw2fractal_z"
    printed = "NCHW2Fractal_Z"
    facts = Fact.COPY_OUT | Fact.DYNAMIC_UNALIGNED
    converts = ("NCHW", "Fractal_Z")
    direction, rank = Direction.FRACTAL, 4


class Ncdhw2Ndc1hwc0Op(FormatOp):
    """`x[N,D,C,H,W] -> [N,D,C1,H,W,C0]`. C and D of the source are already swapped."""

    name = "tile.ncdhw2ndc1hwc0"
    facts = Fact.COPY_OUT | Fact.DYNAMIC_UNALIGNED
    converts = ("NCDHW", "NDC1HWC0")
    direction, rank = Direction.SPLIT, 5


class Ndc1hwc02NcdhwOp(FormatOp):
    """`x[N,D,C1,H,W,C0] -> [N,D,C1*C0,H,W]`. D and C of the result are still to be swapped."""

    name = "tile.ndc1hwc02ncdhw"
    facts = Fact.COPY_OUT | Fact.DYNAMIC_UNALIGNED
    converts = ("NDC1HWC0", "NCDHW")
    direction, rank = Direction.JOIN, 6


class Ncdhw2FractalZ3dOp(FormatOp):
    """`w[N,C,D,H,W] -> [D*C1*H*W,N1,16,C0]`, zero-padded. The `groups` are joined on axis 0."""

    name = "tile.ncdhw2fractal_z_3d"
    facts = Fact.COPY_OUT | Fact.DYNAMIC_UNALIGNED
    converts = ("NCDHW", "FRACTAL_Z_3D")
    direction, rank = Direction.FRACTAL, 5


_CONVERTERS = {
    (op.converts[0].upper(), op.converts[1].upper()): op for op in FormatOp.__subclasses__()
}
_PLAIN = ("ND", "NCHW", "NCDHW")
_FORMATS = tuple(dict.fromkeys((*_PLAIN, "NZ", *(name for pair in _CONVERTERS for name in pair))))


class FakeTransOp(FormatOp):
    """`x -> r`: the format op from `in_format` to `out_format`, or a copy if none is needed."""

    name = "tile.fake_trans"
    registers_spaces = False
    options = (
        Option("in_format", Kind.TEXT, required=True),
        Option("out_format", Kind.TEXT, required=True),
        _GROUPS,
    )

    @classmethod
    def conversion(cls, sig: Signature) -> Conversion:
        names: list[str] = [sig.options[option].upper() for option in ("in_format", "out_format")]
        for name in names:
            if name not in _FORMATS:
                raise OpError(f'there is no format "{name}"; the formats are {", ".join(_FORMATS)}')
        # NZ is a matter of storage, and changes no element's place in the tensor.
        if names[0] == names[1] or all(name in (*_PLAIN, "NZ") for name in names):
            return Conversion(Direction.KEEP, sig.inputs[0], 1)
        for pair, op in _CONVERTERS.items():
            if all(a == b or (a == "ND" and b in _PLAIN) for a, b in zip(names, pair)):
                return op.conversion(sig)
        raise OpError(f"nothing converts {names[0]} to {names[1]}")
