"""Filters that slide over feature maps: convolution and pooling. All shapes are static."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from math import prod

import numpy as np

from ...tile_dialect.ops.conv import Conv2dOp, Conv3dOp
from ...tile_dialect.ops.conv_extras import MaxPoolOp
from ...tile_dialect.ops.conv_slides import Slide
from ...tile_dialect.ops.layout_formats import Nc1hwc02NchwOp, Nchw2Nc1hwc0Op
from ...tile_dialect.types.shaped import Shape, ceil_div, spliced
from .conversion import as_tensor, astype, bordered
from .graph import Attributes, Graph
from .indexing import Span, gathered, sliced
from .layout import laid_out, transpose, window
from .products import matmul
from .reductions import min_max, total
from .sizes import static_shape
from .storage import held, rounded
from .tensor import FLOAT32, GraphArray, Refusal, is_float, stored_type
from .ufuncs import apply, where

Slides = Sequence[Slide]
"""One for each of the last axes of a map."""


def _steps(x: GraphArray, slides: Slides) -> Shape:
    return tuple(map(Slide.steps, slides, static_shape(x.shape)[-len(slides) :]))


def _attributes(slides: Slides) -> Attributes:
    pads = tuple(width for slide in slides for width in (slide.before, slide.after))
    return {"strides": tuple(slide.stride for slide in slides), "pads": pads}


def convolution(
    graph: Graph, x: GraphArray, w: GraphArray, bias: GraphArray | None, slides: Slides, groups: int
) -> GraphArray:
    """The cross-correlation of `x[N, C, ...]` with `w[Co, C / groups, ...]`."""
    if not is_float(x.dtype):
        raise Refusal(f"it is not supported on {x.dtype.name}")
    shape = (x.shape[0], w.shape[0], *_steps(x, slides))
    if groups == 1 and all(slide == Slide(slide.filter, slide.filter) for slide in slides):
        return _on_patches(graph, x, w, bias, slides).shaped(shape)
    if len(slides) == 1:
        x, w = (y.shaped((*y.shape[:2], 1, y.shape[2])) for y in (x, w))
        return convolution(graph, x, w, bias, (Slide(), *slides), groups).shaped(shape)
    stored = stored_type(x.dtype)
    inputs = [laid_out(graph, held(graph, y, stored)).value for y in (x, w, bias) if y is not None]
    dilations = tuple(slide.dilation for slide in slides)
    attributes = {**_attributes(slides), "dilations": dilations, "groups": groups}
    opcode = Conv2dOp if len(slides) == 2 else Conv3dOp
    return GraphArray.of(graph.op(opcode, inputs, shape, stored, attributes), shape)


def _on_patches(
    graph: Graph, x: GraphArray, w: GraphArray, bias: GraphArray | None, slides: Slides
) -> GraphArray:
    """Windows that tile the map need no im2col, and a matmul no change of format."""
    steps, dtype = _steps(x, slides), x.dtype
    for axis, (slide, count) in enumerate(zip(slides, steps), 2):
        x = window(graph, x, axis, 0, count * slide.filter)
    cut = (size for slide, count in zip(slides, steps) for size in (count, slide.filter))
    x = x.shaped((*x.shape[:2], *cut))
    x = transpose(graph, x, (0, 1, *range(3, x.rank, 2), *range(2, x.rank, 2)))
    depth = prod(static_shape(w.shape)[1:])
    factors = w.shaped((w.shape[0], depth)), x.shaped((x.shape[0], depth, prod(steps)))
    if bias is None:
        return matmul(graph, *factors)
    y = matmul(graph, *(astype(graph, factor, FLOAT32) for factor in factors))
    return rounded(graph, apply(graph, np.add, y, bias.shaped((bias.size, 1))), dtype)


def transposed_convolution(
    graph: Graph, x: GraphArray, w: GraphArray, bias: GraphArray | None, slides: Slides, groups: int
) -> GraphArray:
    """The adjoint of a convolution, with `w[C, Co / groups, ...]`.

    The padding of `slides` is cut from the result, and so may be negative.
    """
    plain: list[Slide] = []
    for axis, slide in enumerate(slides, 2):
        length, reach = static_shape(x.shape)[axis], slide.span - 1
        x = x.shaped(spliced(x.shape, axis, length, 1))
        x = bordered(graph, x, axis + 1, 0, slide.stride - 1, 0)
        x = x.shaped((*x.shape[:axis], length * slide.stride, *x.shape[axis + 2 :]))
        before, after = reach - slide.before, reach - slide.after - (slide.stride - 1)
        x = with_margins(graph, x, axis, before, after, 0)
        plain.append(Slide(slide.filter, 1, slide.dilation))
    channels, filters, *taps = static_shape(w.shape)
    w = w.shaped((groups, channels // groups, filters, prod(taps)))
    w = transpose(graph, sliced(graph, w, 3, Span(prod(taps) - 1, prod(taps), -1)), (0, 2, 1, 3))
    w = w.shaped((groups * filters, channels // groups, *taps))
    return convolution(graph, x, w, bias, plain, groups)


def with_margins(
    graph: Graph, x: GraphArray, axis: int, before: int, after: int, fill: float
) -> GraphArray:
    """Pads an axis, or cuts it where a width is negative."""
    if max(before, after) > 0:
        x = bordered(graph, x, axis, max(before, 0), max(after, 0), fill)
    return window(graph, x, axis, max(-before, 0), x.shape[axis] + min(before, 0) + min(after, 0))


def max_pool(graph: Graph, x: GraphArray, slides: Slides) -> GraphArray:
    """Padding never wins."""
    if len(slides) == 2 and is_float(x.dtype) and all(slide.dilation == 1 for slide in slides):
        return _max_pool_in_blocks(graph, x, slides)
    for axis, slide in enumerate(slides, x.rank - len(slides)):
        x = pooled(graph, x, axis, windows_of(slide, static_shape(x.shape)[axis]), greatest=True)
    return x


def _max_pool_in_blocks(graph: Graph, x: GraphArray, slides: Slides) -> GraphArray:
    """The maps of all images count as the channels of one, so that few are padded."""
    *outer, height, width = static_shape(x.shape)
    maps, steps, stored = prod(outer), _steps(x, slides), x.stored
    blocks, c0 = ceil_div(maps, stored.c0), stored.c0
    value = laid_out(graph, x, (1, maps, height, width)).value
    value = graph.op(Nchw2Nc1hwc0Op, [value], (1, blocks, height, width, c0), stored)
    attributes = {**_attributes(slides), "pools": tuple(slide.filter for slide in slides)}
    value = graph.op(MaxPoolOp, [value], (1, blocks, *steps, c0), stored, attributes)
    layout = (1, blocks * c0, *steps)
    y = x.moved(graph.op(Nc1hwc02NchwOp, [value], layout, stored), layout)
    return window(graph, y, 1, 0, maps).shaped((*outer, *steps))


def windows_of(slide: Slide, length: int) -> list[list[int]]:
    """The positions that the filter meets at each step, without those in the padding."""
    starts = (step * slide.stride - slide.before for step in range(slide.steps(length)))
    met = (range(start, start + slide.span, slide.dilation) for start in starts)
    return [[position for position in taps if 0 <= position < length] for taps in met]


def rounded_up(slide: Slide, steps: int, length: int) -> Slide:
    """The slide with as much padding at the end as it needs to take that many steps."""
    needed = (steps - 1) * slide.stride + slide.span - slide.before - length
    return replace(slide, after=max(slide.after, needed))


def pooled(
    graph: Graph, x: GraphArray, axis: int, windows: Sequence[Sequence[int]], *, greatest: bool
) -> GraphArray:
    """The greatest element, or else the sum in f32, of each window of positions on an axis."""
    if not all(windows):
        raise Refusal("a window lies wholly in the padding")
    count, taps, length = len(windows), max(map(len, windows)), x.shape[axis]
    shape = spliced(x.shape, axis, count)
    table = np.array([[*own, *[own[0]] * (taps - len(own))] for own in windows], np.int32)
    if count * taps == length and np.array_equal(table.ravel(), np.arange(table.size)):
        x = x.shaped(spliced(x.shape, axis, count, taps))
        axis += 1
    else:
        x = gathered(graph, x, as_tensor(graph, table.T), axis)
        real = np.arange(taps)[:, None] < list(map(len, windows))
        if not greatest and not real.all():
            x = where(graph, real.reshape(taps, count, *[1] * (x.rank - axis - 2)), x, 0)
    y = min_max(graph, x, (axis,), greatest=True) if greatest else total(graph, x, (axis,), FLOAT32)
    return y.shaped(shape)
