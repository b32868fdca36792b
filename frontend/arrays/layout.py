"""Operations that move elements and change no value: reshapes, broadcasts, transposes, windows."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby, pairwise

from ...tile_dialect.ops import layout as layout_ops
from ...tile_dialect.ops.broadcast import ExpandOp
from ...tile_dialect.ops.view import AssembleSsaOp, ReshapeOp, ViewOp
from ...tile_dialect.types.shaped import spliced
from .graph import Graph
from .sizes import Size, Sizes, bounds_of, exact_quotient, product
from .tensor import MAX_RANK, GraphArray, Refusal


def laid_out(graph: Graph, x: GraphArray, layout: Sizes | None = None) -> GraphArray:
    """`x` with a value of that shape; by default, of its own."""
    layout = (x.shape if layout is None else layout) or (1,)
    if layout == x.layout:
        return x
    value = graph.op(ReshapeOp, [x.value], layout, x.stored, sized=True)
    return replace(x, value=value, layout=layout)


def reshape(graph: Graph, x: GraphArray, shape: Sizes) -> GraphArray:
    """One size may be -1."""
    wanted, unknown = shape, [n for n, size in enumerate(shape) if bounds_of(size).high < 0]
    if len(unknown) > 1:
        raise Refusal("only one size of a shape can be unknown")
    if unknown and (rest := product(spliced(shape, unknown[0]))) != 0:
        size = exact_quotient(x.size, rest)
        size = graph.floor_divide(x.size, rest) if size is None else size
        shape = spliced(shape, unknown[0], size)
    excess = product(shape) - x.size
    if (unknown and shape == wanted) or (isinstance(excess, int) and excess):
        raise Refusal(f"cannot reshape an array of shape {x.shape} to {wanted}")
    # Where the counts may differ, the op is there to compare them at run time.
    return x.shaped(shape) if excess == 0 else laid_out(graph, x.shaped(shape))


def common_size(a: Size, b: Size, what: str) -> Size:
    """Of two axes that must be equal. Two dynamic sizes are compared at run time."""
    if isinstance(a, int) != isinstance(b, int):
        fixed = a if isinstance(a, int) else b
        raise Refusal(
            f"{what}: a dynamic size meets the fixed size {fixed}",
            "make both axes dynamic, or neither",
        )
    if isinstance(a, int) and a != b:
        raise Refusal(f"{what}: the sizes {a} and {b} differ")
    return a


def broadcast_shapes(*shapes: Sizes) -> Sizes:
    rank = max(map(len, shapes))
    result: list[Size] = [1] * rank
    what = f"shapes {' and '.join(map(str, shapes))} do not broadcast"
    for shape in shapes:
        for axis, size in enumerate(padded(shape, rank)):
            if size != 1:
                result[axis] = size if result[axis] == 1 else common_size(result[axis], size, what)
    return tuple(result)


def padded(shape: Sizes, rank: int) -> Sizes:
    return (*[1] * (rank - len(shape)), *shape)


def squeezed(shape: Sizes) -> Sizes:
    return tuple(size for size in shape if size != 1)


def broadcast_to(graph: Graph, x: GraphArray, shape: Sizes) -> GraphArray:
    own, common = padded(x.shape, len(shape)), broadcast_shapes(shape, x.shape)
    if common != shape:
        raise Refusal(f"cannot broadcast shape {x.shape} to {shape}")
    grown = [axis for axis, size in enumerate(own) if size == 1 and shape[axis] != 1]
    x = x.shaped(own)
    if grown and x.rank <= MAX_RANK:
        return _expanded(graph, x, shape)
    for axis in grown:
        flat, middle = collapsed(graph, x, axis)
        flat = _expanded(graph, flat, spliced(flat.shape, middle, shape[axis]))
        x = flat.shaped(spliced(x.shape, axis, shape[axis]))
    return x


def _expanded(graph: Graph, x: GraphArray, shape: Sizes) -> GraphArray:
    return x.moved(
        graph.op(ExpandOp, [laid_out(graph, x).value], shape, x.stored, sized=True), shape
    )


def repeated(graph: Graph, x: GraphArray, axis: int, count: Size, *, inner: bool) -> GraphArray:
    """Each element along an axis `count` times if `inner`, and else the whole axis."""
    length, order = x.shape[axis], 1 if inner else -1
    single = x.shaped(spliced(x.shape, axis, *(length, 1)[::order]))
    grown = broadcast_to(graph, single, spliced(x.shape, axis, *(length, count)[::order]))
    return grown.shaped(spliced(x.shape, axis, length * count))


def collapsed(graph: Graph, x: GraphArray, axis: int) -> tuple[GraphArray, int]:
    """`x` laid out for an op along one axis, and where that axis then is."""
    if x.rank > MAX_RANK:
        after = x.shape[axis + 1 :]
        x = x.shaped((product(x.shape[:axis]), x.shape[axis], *([product(after)] if after else [])))
        axis = 1
    return laid_out(graph, x), axis


def transpose(graph: Graph, x: GraphArray, order: Sequence[int]) -> GraphArray:
    if sorted(order) != list(range(x.rank)):
        raise Refusal(f"the axes {tuple(order)} are no permutation of {x.rank} axes")
    shape = tuple(x.shape[axis] for axis in order)
    real = [axis for axis in range(x.rank) if x.shape[axis] != 1]
    moved = [real.index(axis) for axis in order if axis in real]
    if moved == sorted(moved):
        return x.shaped(shape)
    if x.rank <= layout_ops.MAX_RANK:
        return _permuted(graph, x, tuple(order))
    # Each run of axes that stay together is brought to its place by a transpose of four axes.
    sizes, places = squeezed(x.shape), list(range(len(real)))
    for _, pairs in groupby(enumerate(moved), lambda pair: pair[1] - pair[0]):
        (target, first), *rest = pairs
        start = places.index(first)
        cuts = (0, target, start, start + 1 + len(rest), len(places))
        parts = [places[a:b] for a, b in pairwise(cuts)]
        if parts[1]:
            blocks = tuple(product(sizes[axis] for axis in part) for part in parts)
            x = _permuted(graph, x.shaped(blocks), (0, 2, 1, 3))
            places = [*parts[0], *parts[2], *parts[1], *parts[3]]
    return x.shaped(shape)


def _permuted(graph: Graph, x: GraphArray, order: tuple[int, ...]) -> GraphArray:
    x, shape = laid_out(graph, x), tuple(x.shape[axis] for axis in order)
    value = graph.op(layout_ops.permute_for(order), [x.value], shape, x.stored, {"perm": order})
    return x.moved(value, shape)


def window(graph: Graph, x: GraphArray, axis: int, start: Size, count: Size) -> GraphArray:
    """`count` elements of an axis from `start` on. They must be there at run time."""
    if start == 0 and count == x.shape[axis]:
        return x
    flat, middle = collapsed(graph, x, axis)
    layout, offsets = spliced(flat.shape, middle, count), spliced((0,) * flat.rank, middle, start)
    # Without its sizes stated, a view would stop at the end of its source and report nothing.
    checked = not all(isinstance(size, int) for size in (start, x.shape[axis]))
    value = graph.op(
        ViewOp, [flat.value], layout, x.stored, offsets=[offsets], sized=True, checked=checked
    )
    return x.moved(value, layout).shaped(spliced(x.shape, axis, count))


def with_window(
    graph: Graph, x: GraphArray, axis: int, start: Size, part: GraphArray
) -> GraphArray:
    """`x` with `part`, which is stored in the same type, written along an axis from `start` on."""
    if part.size == 0:
        return x
    (flat, middle), (part, _) = collapsed(graph, x, axis), collapsed(graph, part, axis)
    offsets = [(), spliced((0,) * flat.rank, middle, start)]
    value = graph.op(AssembleSsaOp, [part.value, flat.value], flat.shape, x.stored, offsets=offsets)
    return replace(flat, value=value, shape=x.shape)


def joined(graph: Graph, parts: Sequence[GraphArray], axis: int) -> GraphArray:
    """The concatenation of arrays that are stored in one type. It is described as the first."""
    shape, length = list(parts[0].shape), sum(part.shape[axis] for part in parts)
    for part in parts:
        what = f"shapes {parts[0].shape} and {part.shape} may differ only on axis {axis}"
        for n, size in enumerate(part.shape):
            shape[n] = length if n == axis else common_size(shape[n], size, what)
    filled = [part for part in parts if part.shape[axis] != 0] or parts[:1]
    if len(filled) == 1:
        return filled[0]
    flat = [collapsed(graph, part, axis) for part in filled]
    first, middle = flat[0]
    layout, values = spliced(first.shape, middle, length), [part.value for part, _ in flat]
    value = graph.op(layout_ops.ConcatOp, values, layout, first.stored, {"axis": middle})
    return first.moved(value, layout).shaped(tuple(shape))
