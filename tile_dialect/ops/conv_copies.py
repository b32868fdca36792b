"""The loads and stores that make a convolution out of matmuls.

Offsets are in the axes of the memref. A feature map in l1 is `[1, C1, H, W, C0]`, and weights are
`[K1, N1, 16, C0]`. In three dimensions, the depth slices of a window follow one another along C1.
"""

from __future__ import annotations

from collections.abc import Sequence
from math import prod

from ..chips import Chip
from ..diagnostics import OpError, format_shape
from ..hardware.units import FRACTAL_ROWS, Space
from ..host.lazy import Array, np
from ..types.indices import Index, IndexMath, Indices, Window
from ..types.shaped import Shape, Shaped, ceil_div
from .conv_extras import BLOCK, depth_to_space
from .conv_slides import Slide, listed, padded, read_slides, slide_options
from .facts import Calc, Fact
from .layout_formats import zero_padded
from .opcode import Footprint, Opcode, Placement, Signature
from .options import Kind, Option
from .transfer import GLOBAL, RELU, TransferOp, only, require_inside

_IM2COL_LATENCY = 50
_K_START = Option("k_start", Kind.INTEGER, default=0)


class ConvCopyOp(TransferOp):
    """A copy whose two ends differ in rank or in order."""

    clips = False

    @property
    def is_verbatim(self) -> bool:
        return False

    @classmethod
    def swapped_axes(cls, sig: Signature) -> None:
        return None

    @classmethod
    def converts(cls, sig: Signature) -> bool:
        """Whether the end in global memory is plain NCHW."""
        return False

    @classmethod
    def check_chip(cls, sig: Signature, chip: Chip) -> None:
        super().check_chip(sig, chip)
        if cls.converts(sig) and not chip.converts_feature_maps:
            raise OpError(f'{chip} has only the mode "nz2nz"; convert the format in ub')

    def check_indices(self, sig: Signature, offsets: Sequence[Indices], valid: Indices) -> None:
        Opcode.check_indices(self, sig, offsets, valid)
        for operand, given in zip(sig.inputs, offsets):
            require_inside(operand, given, (0,) * operand.rank)


def _require_feature_map(tile: Shaped) -> None:
    if tile.rank != 5 or tile.shape[-1] != tile.dtype.c0:
        raise OpError(f"a feature map in l1 is [1, C1, H, W, {tile.dtype.c0}], not {tile}")


def _require_fractals(tile: Shaped) -> None:
    if tile.rank != 4 or tile.shape[2:] != (FRACTAL_ROWS, tile.dtype.c0):
        raise OpError(f"weights in l1 are [K1, N1, 16, {tile.dtype.c0}], not {tile}")


def _require_at_least(sig: Signature, least: int, *names: str) -> None:
    for name in names:
        if (value := sig.options[name]) is not None and value < least:
            raise OpError(f"'{name}' must be at least {least}, not {value}")


def _left(size: Index, start: int, room: int, math: IndexMath) -> Index:
    return math.min(math.max(math.sub(size, start), 0), room)


class L1CopyInConvOp(ConvCopyOp):
    """Loads a feature map if `is_fmap`, else weights. `mode` dn2nz converts from NCHW or NCDHW."""

    name = "tile.l1_copy_in_conv"
    facts = Fact.COPY_IN
    calc = Calc.MOVE_IN
    sources = GLOBAL
    targets = only(Space.L1)
    options = (
        Option("is_fmap", Kind.FLAG),
        Option("mode", Kind.TEXT, choices=("nz2nz", "dn2nz")),
        Option("depth_stride", Kind.INTEGER, default=1),
    )

    @classmethod
    def _is_map(cls, sig: Signature) -> bool:
        stated = sig.options["is_fmap"]
        return sig.results[0].rank == 5 if stated is None else stated

    @classmethod
    def converts(cls, sig: Signature) -> bool:
        if sig.options["mode"] is None:
            return sig.inputs[0].rank == (4 if cls._is_map(sig) else 5)
        return sig.options["mode"] == "dn2nz"

    @classmethod
    def check_shapes(cls, sig: Signature) -> None:
        (source, tile), is_map = cls.ends(sig), cls._is_map(sig)
        (_require_feature_map if is_map else _require_fractals)(tile)
        _require_at_least(sig, 1, "depth_stride")
        if cls.converts(sig):
            if source.rank not in (4, 5):
                raise OpError(f'the mode "dn2nz" loads from NCHW or NCDHW, not {source}')
            return
        fixed = zip(source.shape[::-1], tile.shape[::-1][: 1 if is_map else 2])
        if source.rank not in ((5, 6) if is_map else (4,)) or any(0 <= a != b for a, b in fixed):
            raise OpError(f'{source} is not in the format of {tile}; the mode "dn2nz" converts')

    @classmethod
    def footprint(cls, sig: Signature, at: Placement, math: IndexMath) -> Footprint:
        source, tile = cls.ends(sig)
        valid, start = at.requested or tile.shape, at.offsets[0] or (0,) * source.rank
        c0 = tile.dtype.c0

        def left(axis: int) -> Index:
            return math.sub(at.valid[0][axis], start[axis])

        def depth(blocks: Index, in_a_slice: Index) -> Index:
            slices = math.div(blocks, math.max(in_a_slice, 1))
            return math.add(
                math.mul(math.sub(math.max(slices, 1), 1), sig.options["depth_stride"]), 1
            )

        sizes = valid
        if cls.converts(sig):
            if cls._is_map(sig):
                first, blocks, *area, _ = valid
            else:
                first = math.min(math.mul(valid[1], FRACTAL_ROWS), left(0))
                area = [left(-2), left(-1)]
                blocks = math.div(valid[0], math.max(math.mul(*area), 1))
            channels = math.min(math.mul(blocks, c0), left(1))
            sizes = (first, channels, *area)
            if source.rank == 5:
                in_a_slice = math.ceil_div(channels, c0)
                sizes = (first, channels, depth(blocks, in_a_slice), *area)
        elif source.rank == 6:
            in_a_slice = math.min(valid[1], left(2))
            sizes = (valid[0], depth(valid[1], in_a_slice), in_a_slice, *valid[2:])
        return Footprint((Window(start, sizes),), Window.corner(valid), valid)

    @classmethod
    def compute(cls, sig: Signature, inputs: Sequence[Array], shape: Shape) -> Sequence[Array]:
        x, step, c0 = inputs[0], sig.options["depth_stride"], sig.results[0].dtype.c0
        if not cls.converts(sig):
            return ((x[:, ::step] if x.ndim == 6 else x).reshape(shape),)
        x = x[:, :, ::step] if x.ndim == 5 else x[:, :, None]
        n, _, depth, h, w = x.shape
        if cls._is_map(sig):
            x = zero_padded(x, (n, shape[1] // depth * c0, depth, h, w))
            x = x.reshape(n, -1, c0, depth, h, w).transpose(0, 3, 1, 4, 5, 2)
            return (x.reshape(*shape[:-1], c0)[..., : shape[-1]],)
        n, blocks = shape[1] * FRACTAL_ROWS, shape[0] // (depth * h * w)
        x = zero_padded(x, (n, blocks * c0, depth, h, w)).reshape(n, blocks, c0, depth, h, w)
        return (x.transpose(3, 1, 4, 5, 0, 2).reshape(shape),)


class Load3dConvOp(ConvCopyOp):
    """im2col: rows from `m_start`, which may be an operand, and columns from `k_start`."""

    name = "tile.load3d_conv"
    printed = "IMG2COL"
    sources = only(Space.L1)
    targets = only(Space.L0A)
    takes_offsets = False
    runtime_option = "m_start"
    options = (
        *slide_options(2, "filters", "strides", "dilations", "pads"),
        Option("pad_value", Kind.NUMBER, default=0),
        Option("m_start", Kind.INTEGER, default=0),
        _K_START,
        Option("repeat_count", Kind.INTEGER, default=1),
        Option("repeat_stride", Kind.INTEGER, default=0),
        Option("run_length", Kind.INTEGER),
    )

    @classmethod
    def destination(cls, input_count: int) -> None:
        return None

    @classmethod
    def _slides(cls, sig: Signature) -> tuple[Slide, ...]:
        return read_slides(sig.options, listed(sig.options, "filters", 2) or (1, 1))

    @classmethod
    def _run_length(cls, sig: Signature) -> int | None:
        """None unless the rows come in several runs."""
        if (count := sig.options["repeat_count"]) <= 1:
            return None
        return sig.options["run_length"] or max(sig.results[0].shape[0] // count, 1)

    @classmethod
    def check_shapes(cls, sig: Signature) -> None:
        tile, result = cls.ends(sig)
        _require_feature_map(tile)
        _require_at_least(
            sig, 0, "m_start", "k_start", "repeat_count", "repeat_stride", "run_length"
        )
        if tile.shape[0] != 1 or result.rank != 2:
            raise OpError(f"turns one feature map into a matrix, not {tile} into {result}")
        slides, run = cls._slides(sig), cls._run_length(sig)
        rows = prod(map(Slide.steps, slides, tile.shape[2:4]))
        columns = tile.shape[1] * slides[0].filter * slides[1].filter * tile.shape[4]
        if sig.options["m_start"] >= rows or sig.options["k_start"] >= columns:
            raise OpError(f"the window starts outside the {rows}x{columns} im2col matrix")
        if run is not None and run * sig.options["repeat_count"] > result.shape[0]:
            raise OpError(f"{result} cannot hold {sig.options['repeat_count']} runs of {run} rows")

    @classmethod
    def footprint(cls, sig: Signature, at: Placement, math: IndexMath) -> Footprint:
        (sizes,), valid, (down, across) = at.valid, at.requested, cls._slides(sig)
        if not valid:
            m, k = sig.results[0].shape
            if (run := cls._run_length(sig)) is not None:
                rows = run * sig.options["repeat_count"]
            else:
                height = down.steps_at_run_time(sizes[2], math)
                places = math.mul(height, across.steps_at_run_time(sizes[3], math))
                rows = _left(places, sig.options["m_start"], m, math)
            columns = math.mul(sizes[1], down.filter * across.filter * sig.inputs[0].shape[4])
            valid = (rows, _left(columns, sig.options["k_start"], k, math))
        return Footprint((Window.corner(sizes),), Window.corner(valid), valid)

    @classmethod
    def compute(cls, sig: Signature, inputs: Sequence[Array], shape: Shape) -> Sequence[Array]:
        (x,), (m, k), options = inputs[0], shape, sig.options
        down, across = slides = cls._slides(sig)
        (blocks, height, width, c0), first = x.shape, options["k_start"]
        rows = np.arange(m)
        if (run := cls._run_length(sig)) is not None:
            rows = rows // run * options["repeat_stride"] + rows % run
        rows += cls.runtime_value(sig)
        matrix = (
            down.steps(height) * across.steps(width),
            blocks * down.filter * across.filter * c0,
        )
        if rows.min() < 0 or rows.max() >= matrix[0] or first + k > matrix[1]:
            raise OpError(f"the window reaches outside the {format_shape(matrix)} im2col matrix")
        x = padded(x, slides, 1, sig.inputs[0].dtype.scalar(options["pad_value"]))
        pitch, area = x.shape[2], x.shape[1] * x.shape[2]
        ho, wo = np.divmod(rows, across.steps(width))
        columns = np.array(range(first // c0, ceil_div(first + k, c0)))
        block, i, j = np.unravel_index(columns, (blocks, down.filter, across.filter))
        places = ho * down.stride * pitch + wo * across.stride
        shifts = block * area + i * down.dilation * pitch + j * across.dilation
        gathered = x.reshape(-1, c0).take(places[:, None] + shifts, 0).reshape(m, -1)
        return (gathered[:, first % c0 :][:, :k],)

    @classmethod
    def cycles(cls, sig: Signature, chip: Chip, reads: Sequence[Shape], write: Shape) -> float:
        plain = super().cycles(sig, chip, reads, write)
        return plain - chip.paths[cls.path(sig)].latency + _IM2COL_LATENCY


class Load2dConvOp(ConvCopyOp):
    """Weights as the matrix `[K1*C0, N1*16]`, from row `k_start` and column `n_start`."""

    name = "tile.load2d_conv"
    printed = "LOAD2D"
    sources = only(Space.L1)
    targets = only(Space.L0B)
    takes_offsets = False
    options = (_K_START, Option("n_start", Kind.INTEGER, default=0))

    @classmethod
    def _start(cls, sig: Signature) -> tuple[int, int]:
        return sig.options["k_start"], sig.options["n_start"]

    @classmethod
    def check_shapes(cls, sig: Signature) -> None:
        tile, result = cls.ends(sig)
        _require_fractals(tile)
        if result.rank != 2:
            raise OpError(f"gives a matrix, not {result}")
        k1, n1, n0, c0 = tile.shape
        require_inside(Shaped((k1 * c0, n1 * n0), tile.dtype), cls._start(sig), (1, 1))

    @classmethod
    def footprint(cls, sig: Signature, at: Placement, math: IndexMath) -> Footprint:
        ((k1, n1, n0, c0),) = at.valid
        matrix = zip((math.mul(k1, c0), math.mul(n1, n0)), cls._start(sig), sig.results[0].shape)
        valid = at.requested or tuple(_left(*axis, math) for axis in matrix)
        return Footprint((Window.corner(at.valid[0]),), Window.corner(valid), valid)

    @classmethod
    def compute(cls, sig: Signature, inputs: Sequence[Array], shape: Shape) -> Sequence[Array]:
        (k1, n1, n0, c0), (k, n) = inputs[0].shape, cls._start(sig)
        matrix = inputs[0].transpose(0, 3, 1, 2).reshape(k1 * c0, n1 * n0)
        return (matrix[k : k + shape[0], n : n + shape[1]].reshape(shape),)


class L0cCopyOutConvOp(ConvCopyOp):
    """`c[M,N], gm`: element (m, n) goes to channel n, row `m // cut_w` and column `m % cut_w`."""

    name = "tile.l0c_copy_out_conv"
    facts = Fact.COPY_OUT
    calc = Calc.MOVE_OUT
    input_counts = (2,)
    sources = only(Space.L0C)
    targets = only(Space.GM)
    options = (
        Option("cut_w", Kind.INTEGER),
        Option("mode", Kind.TEXT, choices=("nz2nz", "nz2dn")),
        RELU,
    )

    @classmethod
    def converts(cls, sig: Signature) -> bool:
        stated = sig.options["mode"]
        return sig.inputs[1].rank == 4 if stated is None else stated == "nz2dn"

    @classmethod
    def check_shapes(cls, sig: Signature) -> None:
        tile, target = cls.ends(sig)
        _require_at_least(sig, 1, "cut_w")
        ranks, format_ = ((4, 5), "NCHW") if cls.converts(sig) else ((5, 6), "NC1HWC0")
        if tile.rank != 2 or target.rank not in ranks:
            raise OpError(f"stores a matrix as {format_}, not {tile} to {target}")

    def check_indices(self, sig: Signature, offsets: Sequence[Indices], valid: Indices) -> None:
        super().check_indices(sig, offsets, valid)
        if offsets[0]:
            raise OpError("stores the tile from its corner; the offsets belong to the memref")

    @classmethod
    def footprint(cls, sig: Signature, at: Placement, math: IndexMath) -> Footprint:
        """The last row may be short, so the window is the box that a full tile would touch."""
        (m, n), extents, converts = sig.inputs[0].shape, at.valid[1], cls.converts(sig)
        start, sizes = at.offsets[1] or (0,) * len(extents), list[Index]((1,) * len(extents))
        channel, row, column = (1, -2, -1) if converts else (-4, -3, -2)

        def left(axis: int) -> Index:
            return math.max(math.sub(extents[axis], start[axis]), 1)

        def blocks(count: int, unit: Index) -> Index:
            return math.div(math.add(unit, count - 1), unit)

        width = sig.options["cut_w"] or left(column)
        if not converts:
            sizes[-1] = extents[-1]
        sizes[channel] = math.min(n if converts else blocks(n, extents[-1]), left(channel))
        sizes[row] = math.min(blocks(m, width), left(row))
        sizes[column] = math.min(math.min(width, m), left(column))
        read = Window.corner(at.requested or at.valid[0])
        return Footprint((read,), Window(start, tuple(sizes)), extents)

    @classmethod
    def execute(cls, sig: Signature, inputs: Sequence[Array], outputs: Sequence[Array]) -> None:
        x, window = inputs[0], outputs[0]
        if x.size == 0:
            return
        x = cls.ends(sig)[1].dtype.nearest(np.maximum(x, 0) if sig.options[RELU.name] else x)
        if cls.converts(sig):
            blocks = np.moveaxis(window[0, :, 0] if window.ndim == 5 else window[0], 0, -1)[None]
        else:
            blocks = window[(0,) * (window.ndim - 4)]
        (m, n), (count, height, width, c0) = x.shape, blocks.shape
        rows, columns = np.divmod(np.arange(len(x)), sig.options["cut_w"] or width)
        if n > count * c0 or rows[-1] >= height or columns.max() >= width:
            raise OpError(f"the {m} places and {n} channels are out of bounds for the memref")
        for block, first in zip(blocks, range(0, n, c0)):
            block[rows, columns, : n - first] = x[:, first : first + c0]


class L1LoopEnhanceOp(ConvCopyOp):
    """Depth-to-space by `block` inside l1, of a tile in NCHW or in NC1HWC0."""

    name = "tile.l1_loop_enhance"
    sources = targets = only(Space.L1)
    takes_offsets = False
    options = (BLOCK,)

    @classmethod
    def _block(cls, sig: Signature) -> int:
        stated = sig.options[BLOCK.name]
        return sig.results[0].shape[2] // sig.inputs[0].shape[2] if stated is None else stated

    @classmethod
    def check_shapes(cls, sig: Signature) -> None:
        cls.compare_shapes(sig)

    @classmethod
    def infer_shape(cls, sig: Signature, number: int) -> Shape:
        tile, result = cls.ends(sig)
        if tile.rank not in (4, 5) or result.rank != tile.rank:
            raise OpError(f"takes and gives NCHW or NC1HWC0, not {tile} and {result}")
        (n, c, h, w, *c0), block = tile.shape, cls._block(sig)
        if block < 1 or c * prod(c0) % block**2:
            raise OpError(f"the channels of {tile} do not fill blocks of {block} by {block}")
        return (n, ceil_div(c, block**2), h * block, w * block, *c0)

    @classmethod
    def footprint(cls, sig: Signature, at: Placement, math: IndexMath) -> Footprint:
        (tile, result), block = cls.ends(sig), cls._block(sig)
        n, _, h, w, *_ = at.valid[0]
        written = (n, result.shape[1], math.mul(h, block), math.mul(w, block), *tile.shape[4:])
        read = Window.corner((n, tile.shape[1], h, w, *tile.shape[4:]))
        return Footprint((read,), Window.corner(written), at.requested or written)

    @classmethod
    def compute(cls, sig: Signature, inputs: Sequence[Array], shape: Shape) -> Sequence[Array]:
        x, block = inputs[0], cls._block(sig)
        if x.ndim == 4:
            return (depth_to_space(x, block),)
        n, blocks, h, w, c0 = shape
        y = depth_to_space(np.moveaxis(x, -1, 2).reshape(n, -1, *x.shape[2:4]), block)
        return (
            np.moveaxis(zero_padded(y, (n, blocks * c0, h, w)).reshape(n, -1, c0, h, w), 2, -1),
        )
