"""Windows as the library's tiles, which have two axes. Any further axes become loops."""

from __future__ import annotations

from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from math import prod

from ....tile_dialect.dtypes import BLOCK_BYTES, DType
from ....tile_dialect.hardware.units import FRACTAL_ROWS, Space
from ....tile_dialect.types.indices import Index
from ....tile_dialect.types.shaped import Shape, Shaped, round_up
from ... import npu
from ..refusals import UnsupportedError
from ..uses import Subview, Use
from .expressions import Term, element_type, product, total
from .kernel import KernelWriter

PRELUDE = """\
// R x C is the room that a tile takes, and VR x VC its valid part. A valid size of -1 is given to
// the constructor: that is how an edge tile shares its code with the full ones.
template <typename T, int R, int C, int VR = R, int VC = C>
using UbTile = Tile<TileType::Vec, T, R, C, BLayout::RowMajor, VR, VC>;
template <typename T, int R, int C, int VR = R, int VC = C>
using L1Tile = Tile<TileType::Mat, T, R, C, BLayout::ColMajor, VR, VC, SLayout::RowMajor>;
// The bytes of an L1Tile<T, C, R>, read as its transpose.
template <typename T, int R, int C, int VR = R, int VC = C>
using L1Transposed = Tile<TileType::Mat, T, R, C, BLayout::RowMajor, VR, VC, SLayout::ColMajor>;
template <TileType Space, typename T, int R, int C, int VR = R, int VC = C>
using PlainTile = Tile<Space, T, R, C, BLayout::RowMajor, VR, VC>;
// R x C elements of global memory. The distance between rows is given to the constructor.
template <typename T, int R, int C>
using GmWindow = GlobalTensor<T, Shape<1, 1, 1, R, C>, Stride<1, 1, 1, -1, 1>>;
"""

LOAD_PART = """\
// A TLOAD that leaves the rest of the buffer alone, which that of the CPU backend does not.
// An L1Tile is filled from `row` on: each row takes one block in each of its columns of blocks.
template <typename T, typename Window>
AICORE inline void LoadPart(T tile, Window &window, int64_t row) {
#if defined(__CPU_SIM)
  for (int64_t r = 0; r < tile.GetValidRow(); ++r)
    for (int64_t c = 0; c < tile.GetValidCol(); ++c)
      tile.SetElement(row + r, c, window.data()[r * window.GetStride(3) + c]);
#else
  TASSIGN(tile, reinterpret_cast<uint64_t>(tile.data()) + row * 32);
  TLOAD(tile, window);
#endif
}
"""

REQUIRE_DEPTH = """\
// The cube has no matmul of depth 0. It would leave the accumulator as it was, not clear it.
AICORE inline void RequireDepth(int64_t depth) {
#if !defined(__CPU_SIM)
  if (depth <= 0) trap();
#endif
}
"""

_L0_TILES = {Space.L0A: "TileLeft", Space.L0B: "TileRight", Space.L0C: "TileAcc"}


@dataclass(frozen=True)
class Plane:
    """Rows and columns that lie row-major in ub or in global memory."""

    hint: str | None
    space: Space
    dtype: DType
    start: Term
    """In ub its address, and in global memory a pointer."""
    pitch: Term
    """Elements from one row to the next."""
    room: int
    """The most rows that it can have."""
    rows: Term
    columns: Term

    def row_range(self, first: Term, rows: Term, room: int) -> Plane:
        unit = self.dtype.size if self.space is Space.UB else 1
        start = total(self.start, product(first, product(self.pitch, unit)))
        return replace(self, start=start, rows=rows, room=room)


def _strides(writer: KernelWriter, window: Subview) -> Sequence[Term]:
    if window.space is Space.GM:
        return writer.tensor(window.memref).strides
    shape = window.shaped.padded_shape
    return [prod(shape[axis + 1 :]) for axis in range(len(shape))]


def require_multiple(writer: KernelWriter, offset: Index, unit: int, space: Space) -> None:
    if not writer.bounds.is_multiple(offset, unit):
        raise UnsupportedError(f"an offset in {space} may not be a multiple of {unit}")


def plane(
    writer: KernelWriter, window: Subview, row_axis: int | None, moved: Sequence[Term] = ()
) -> Plane:
    """The last axis of a window and at most one other. `moved` adds to its offsets."""
    strides, size = _strides(writer, window), window.dtype.size
    offsets = map(total, map(writer.term, window.offsets), moved or [0] * len(strides))
    if window.space is Space.GM:
        start = total(writer.tensor(window.memref).pointer, *map(product, offsets, strides))
        pitch = writer.term(window.sizes[-1]) if row_axis is None else strides[row_axis]
    else:
        require_multiple(writer, window.offsets[-1], window.dtype.c0, window.space)
        steps = (product(stride, size) for stride in strides)
        start = total(window.address, *map(product, offsets, steps))
        pitch = window.shaped.padded_shape[-1] if row_axis is None else strides[row_axis]
    rows = 1 if row_axis is None else writer.term(window.sizes[row_axis])
    room = rows if isinstance(rows, int) else _room(writer, window, row_axis or 0)
    columns = writer.term(window.sizes[-1])
    return Plane(
        window.memref.name_hint, window.space, window.dtype, start, pitch, room, rows, columns
    )


def _room(writer: KernelWriter, window: Subview, axis: int) -> int:
    """A tile in the corner keeps the rows of its buffer, so that tiles of one shape stay alike."""
    extent = window.shaped.shape[axis]
    return writer.bounds.at_most(window.sizes[axis], extent) if window.offsets[axis] else extent


@contextmanager
def counting(writer: KernelWriter, end: Term, step: int = 1) -> Generator[str]:
    i = writer.names.of_value("i")
    with writer.braces(f"for (int64_t {i} = 0; {i} < {end}; {i} += {step})"):
        yield i


@contextmanager
def planes(
    writer: KernelWriter,
    windows: Sequence[Subview],
    axes: Sequence[Sequence[int | None]],
    rows: Sequence[int | None] | None = None,
) -> Generator[list[Plane]]:
    """Each window as a plane, inside as many loops as that takes.

    An entry of `axes` names the axis of each window that move together, with None for a window
    that stays. The last entry gives the rows, unless `rows` does.
    """
    if rows is None:
        *axes, rows = axes or [[None] * len(windows)]
    moved: list[list[Term]] = [[0] * window.shaped.rank for window in windows]
    with ExitStack() as loops:
        for together in axes:
            size = next(x.sizes[axis] for x, axis in zip(windows, together) if axis is not None)
            index = loops.enter_context(counting(writer, writer.term(size)))
            for offsets, axis in zip(moved, together):
                if axis is not None:
                    offsets[axis] = index
        yield [plane(writer, *given) for given in zip(windows, rows, moved)]


@contextmanager
def bands(writer: KernelWriter, given: Sequence[Plane], most: float) -> Generator[Sequence[Plane]]:
    """The planes in bands of at most so many rows. One with a single row is the same in each."""
    whole = max(given, key=lambda x: (x.space is Space.UB, x.room))
    if whole.room <= most:
        yield given
        return
    step = int(most)
    with counting(writer, whole.rows, step) as first:
        rows = 1 if step == 1 else least(writer, f"{whole.rows} - {first}", step)
        yield [x if x.rows == 1 else x.row_range(first, rows, step) for x in given]


def least(writer: KernelWriter, a: Term, b: int) -> str:
    name = writer.names.of_value("count")
    writer.line(f"const int64_t {name} = {a} < {b} ? {a} : {b};")
    return name


def reserved(writer: KernelWriter, dtype: DType, pitch: int | None = None) -> Plane:
    """The end of ub, which our planner leaves free: in rows of `pitch`, or as one row."""
    memory = writer.leaf.chip.memories[Space.UB]
    if not writer.leaves_reserved_free:
        raise UnsupportedError(
            f"it needs the last {memory.reserved} bytes of ub for scratch, and a buffer lies there"
        )
    return _spare(memory.free, memory.reserved, dtype, pitch or memory.reserved // dtype.size)


def scratch(writer: KernelWriter, use: Use, dtype: DType, pitch: int, rows: int) -> Plane:
    """The instruction's scratch, unless that is short of so many rows and `reserved` has more."""
    spares = [_spare(x.address, x.shaped.storage_bytes, dtype, pitch) for x in use.scratch]
    room = max((x.room for x in spares), default=0)
    if room == 0 or (room < rows and writer.leaves_reserved_free):
        spares.append(reserved(writer, dtype, pitch))
    if (spare := max(spares, key=lambda x: x.room)).room == 0:
        raise UnsupportedError("its scratch is too small")
    return spare


def spare_block(writer: KernelWriter, use: Use, dtype: DType) -> Plane:
    return scratch(writer, use, dtype, BLOCK_BYTES // dtype.size, 1).row_range(0, 1, 1)


def _spare(address: int, size: int, dtype: DType, pitch: int) -> Plane:
    rows = size // (pitch * dtype.size)
    return Plane("scratch", Space.UB, dtype, address, pitch, rows, rows, pitch)


def declared(writer: KernelWriter, x: Plane) -> str:
    """The name of a tile, or of a window of global memory, that stands for a plane."""
    if x.space is not Space.GM:
        assert isinstance(x.pitch, int)
        return tile(writer, x.hint, "ub", "UbTile<", x.dtype, (x.room, x.pitch), x, x.start)
    sizes = (x.rows, x.columns)
    kind = f"GmWindow<{element_type(x.dtype)}, {', '.join(_static(sizes))}>"
    arguments = f"({x.start}, {{{', '.join(_dynamic(sizes))}}}, {{{x.pitch}}})"

    def declare() -> str:
        name = writer.names.of_value(x.hint, "gm")
        writer.line(f"{kind} {name}{arguments};")
        return name

    return writer.once((kind, arguments), declare)


def tile(
    writer: KernelWriter,
    hint: str | None,
    role: str,
    opening: str,
    dtype: DType,
    room: Sequence[int],
    valid: Plane | Sequence[Term],
    address: Term,
) -> str:
    """Declares a tile and places it, unless this scope has the same one."""
    sizes = (valid.rows, valid.columns) if isinstance(valid, Plane) else tuple(valid)
    stated = [*map(str, room), *(_static(sizes) if sizes != tuple(room) else ())]
    kind = f"{opening}{element_type(dtype)}, {', '.join(stated)}>"
    arguments = f"({given})" if (given := ", ".join(_dynamic(sizes))) else ""

    def declare() -> str:
        name = writer.names.of_value(hint, role)
        writer.line(f"{kind} {name}{arguments};")
        writer.line(f"TASSIGN({name}, {address});")
        return name

    return writer.once((hint, kind, arguments, address), declare)


def specialised(function: str, tiles: Sequence[str], modes: Sequence[str]) -> str:
    """The library takes its modes as template arguments, after the types of the operands."""
    types = [f"decltype({name})" for name in tiles]
    return f"{function}<{', '.join([*types, *modes])}>" if modes else function


def is_atomic(use: Use) -> bool:
    if (merge := use.opcode.merge(use.sig)) not in (None, "add"):
        raise UnsupportedError(f"it has no atomic {merge}")
    return merge is not None


def store(writer: KernelWriter, use: Use, out: Plane, source: Plane) -> None:
    names = declared(writer, out), declared(writer, source)
    modes = ["AtomicType::AtomicAdd"] if is_atomic(use) else []
    writer.call(specialised("TSTORE", names[::-1], modes), *names)


def writes_to(window: Subview) -> Iterator[tuple[Subview, npu.Instruction]]:
    """Every window of the same buffer that is written, and what writes it."""
    for op in (use.operation for use in window.memref.uses):
        if isinstance(op, npu.Instruction):
            yield from ((Subview.of(x), op) for x in op.parts.outs if x.memref is window.memref)


def _static(sizes: Sequence[Term]) -> Iterator[str]:
    return (str(size) if isinstance(size, int) else "-1" for size in sizes)


def _dynamic(sizes: Sequence[Term]) -> Iterator[str]:
    return (size for size in sizes if isinstance(size, str))


def l0_tile(writer: KernelWriter, window: Subview) -> str:
    """The cube packs the fractals of an edge tile, which the library calls compact."""
    if any(window.offsets) or window.shaped.rank != 2:
        raise UnsupportedError(f"it takes only the corner of a matrix in {window.space}")
    room, valid = l0_room(window), (*map(writer.term, window.sizes),)
    opening = _L0_TILES[window.space] + ("<" if valid == window.shaped.padded_shape else "Compact<")
    hint, dtype = window.memref.name_hint, window.dtype
    name = tile(writer, hint, window.space, opening, dtype, room, valid, window.address)
    if _has_k_in_squares(writer, window):
        writer.once((name, "K"), lambda: writer.line(f"{name}.SetKAligned(true);") or name)
    return name


def l0_room(window: Subview) -> Shape:
    """A factor's, less its padding to squares: the CPU backend wants a matmul's tiles to agree."""
    rooms: set[Shape] = set()
    for op in (use.operation for use in window.memref.uses):
        if isinstance(op, npu.CubeOp) and window.space is not Space.L0C:
            operands = (*op.parts.ins[:2], op.parts.outs[0])
            a, b, (m, n) = (Shaped.of(x.memref).padded_shape[-2:] for x in operands)
            k = min(a[1], b[0])
            rooms.add((min(a[0], m), k) if window.space is Space.L0A else (k, min(b[1], n)))
    return rooms.pop() if len(rooms) == 1 else window.shaped.padded_shape


def _has_k_in_squares(writer: KernelWriter, window: Subview) -> bool:
    """A transposed left factor of f32 is padded to 16 along K, and 2201's matmul must be told."""
    return (writer.leaf.chip.arch, window.space, window.dtype) == (
        2201,
        Space.L0A,
        DType.F32,
    ) and any(isinstance(op, npu.CopyOp) and op.moves_squares for _, op in writes_to(window))


def _matrix_start(writer: KernelWriter, window: Subview) -> Term:
    """The address of the one matrix of an l1 buffer that a window lies in."""
    if window.shaped.rank < 2 or any(size != 1 for size in window.sizes[:-2]):
        raise UnsupportedError("it takes one matrix of l1 at a time")
    steps = (product(stride, window.dtype.size) for stride in _strides(writer, window))
    return total(window.address, *map(product, map(writer.term, window.offsets[:-2]), steps))


def l1_matrix(
    writer: KernelWriter, window: Subview, *, transposed: bool = False, from_window: bool = False
) -> str:
    """The matrix that a window lies in. `from_window` shifts it to start where the window does."""
    start, (*_, row, column) = _matrix_start(writer, window), window.offsets
    require_multiple(writer, row, FRACTAL_ROWS, Space.L1)
    require_multiple(writer, column, window.dtype.c0, Space.L1)
    if from_window:
        start = total(l1_column(writer, window), product(writer.term(row), BLOCK_BYTES))
    room = window.shaped.padded_shape[-2:][:: -1 if transposed else 1]
    opening = "L1Transposed<" if transposed else "L1Tile<"
    return tile(writer, window.memref.name_hint, "l1", opening, window.dtype, room, room, start)


def l1_column(writer: KernelWriter, window: Subview, moved: Term = 0) -> Term:
    """The address of the column of blocks in which a window starts, or of one further on."""
    start, column = _matrix_start(writer, window), window.offsets[-1]
    require_multiple(writer, column, window.dtype.c0, Space.L1)
    step = window.shaped.padded_shape[-2] * window.dtype.size
    return total(start, product(total(writer.term(column), moved), step))


def l1_part(writer: KernelWriter, window: Subview) -> str:
    """The columns of a window of l1, from row 0 on. They lie as columns of blocks, one by one."""
    start, (rows, columns) = l1_column(writer, window), window.shaped.padded_shape[-2:]
    room = rows, round_up(writer.bounds.at_most(window.sizes[-1], columns), window.dtype.c0)
    valid = (*map(writer.term, window.sizes[-2:]),)
    return tile(writer, window.memref.name_hint, "l1", "L1Tile<", window.dtype, room, valid, start)
