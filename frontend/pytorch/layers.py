"""ATen's matrix products, attention, convolution and pooling."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from ...tile_dialect.ops.conv_slides import Slide
from ...tile_dialect.types.shaped import ceil_div
from ..arrays import windows
from ..arrays.conversion import progression
from ..arrays.groups import grouped_matmul
from ..arrays.layout import padded, transpose
from ..arrays.products import linear, matmul
from ..arrays.tensor import BOOL, FLOAT32, GraphArray, Number, Refusal, is_float
from ..arrays.ufuncs import where
from .axis_ops import softmax
from .call import Call, Rules, sizes

Ints = Sequence[int]


def _matmul(call: Call, a: GraphArray, b: GraphArray) -> GraphArray:
    return matmul(call.graph, call.typed(a), call.typed(b))


def _addmm(
    call: Call, term: GraphArray, a: GraphArray, b: GraphArray, beta: Number, alpha: Number
) -> GraphArray:
    if is_float(call.dtype):
        is_row = a.rank == b.rank == 2 and padded(term.shape, 2) == (1, b.shape[1])
        if is_row and a.size and alpha == beta == 1:
            return linear(call.graph, a, b, term)
        term, a, b = map(call.wide, (term, a, b))
    else:
        alpha, beta = int(alpha), int(beta)
    y = matmul(call.graph, a, b)
    y, term = (x if by == 1 else call(np.multiply, x, by) for x, by in ((y, alpha), (term, beta)))
    return y if beta == 0 else call(np.add, y, term)


def _int8_weights(call: Call, x: GraphArray, weights: GraphArray, scales: GraphArray) -> GraphArray:
    """Each weight is exact in the type of `x`, and the product is scaled before it is rounded."""
    weights = transpose(call.graph, call.typed(weights), (1, 0))
    return call(
        np.multiply, matmul(call.graph, call.wide(x), call.wide(weights)), call.wide(scales)
    )


def _grouped_mm(
    call: Call, a: GraphArray, b: GraphArray, ends: GraphArray | None, *_: object
) -> GraphArray:
    return _matmul(call, a, b) if ends is None else grouped_matmul(call.graph, a, b, ends)


def _scaled_mm(
    call: Call,
    a: GraphArray,
    b: GraphArray,
    by_row: GraphArray,
    by_column: GraphArray,
    bias: GraphArray | None,
    by_result: GraphArray | None,
    *_: object,
) -> GraphArray:
    rows, columns = sizes(a)[0], sizes(b)[1]
    y = matmul(call.graph, call.wide(a), call.wide(b))
    for scale, due in (by_row, (rows, 1)), (by_column, (1, columns)):
        if scale.dtype != FLOAT32 or (scale.size != 1 and scale.shape != due):
            advice = "give one float32 for the tensor, or one for each row and each column"
            raise Refusal("scales for blocks of an operand are not supported", advice)
        y = call(np.multiply, y, scale.shaped(()) if scale.size == 1 else scale)
    y = y if bias is None else call(np.add, y, call.wide(bias))
    return y if by_result is None else call(np.divide, y, by_result.shaped(()))


def _scaled_mm_by_recipe(
    call: Call,
    a: GraphArray,
    b: GraphArray,
    by_row: Sequence[GraphArray],
    row_recipes: Ints,
    row_swizzles: Ints,
    by_column: Sequence[GraphArray],
    column_recipes: Ints,
    column_swizzles: Ints,
    bias: GraphArray | None,
    dtype: object,
    contracted: Ints,
    fast: bool,
) -> GraphArray:
    """The shapes of the scales tell their recipes."""
    if len(by_row) != 1 or len(by_column) != 1 or list(contracted) not in ([], [1, 0]):
        raise Refusal("it takes one scale for each operand, and contracts the inner axes")
    return _scaled_mm(call, a, b, by_row[0], by_column[0], bias, None)


def _attention(
    call: Call,
    query: GraphArray,
    key: GraphArray,
    value: GraphArray,
    dropout: float,
    is_causal: bool,
    mask: GraphArray | None,
    scale: float | None,
) -> list[GraphArray | None]:
    if dropout:
        raise Refusal("dropout is for training", "call model.eval() first")
    (batch, heads, rows, depth), (_, shared, columns, _) = sizes(query), sizes(key)
    # The heads that share their keys are more rows of one product.
    grouped = (batch, shared, heads // shared * rows)
    keys = transpose(call.graph, call.wide(key), (0, 1, 3, 2))
    scores = matmul(call.graph, call.wide(query).shaped((*grouped, depth)), keys)
    scores = scores.shaped((batch, heads, rows, columns))
    scores = call(np.multiply, scores, depth**-0.5 if scale is None else scale)
    if is_causal:
        row, column = (progression(call.graph, 0, 1, count) for count in (rows, columns))
        seen = call(np.less_equal, column, row.shaped((rows, 1)))
        scores = where(call.graph, seen, scores, -math.inf)
    if mask is not None and mask.dtype == BOOL:
        scores = where(call.graph, mask, scores, -math.inf)
    elif mask is not None:
        scores = call(np.add, scores, call.wide(mask))
    weights = call.typed(softmax(call, scores, -1, safe=mask is not None))
    return [matmul(call.graph, weights.shaped((*grouped, columns)), value), None]


def _slides(rank: int, filter_: Ints, strides: Ints, pads: Ints, dilations: Ints) -> list[Slide]:
    """One entry stands for every axis. Without strides, windows lie side by side."""
    lists = (filter_, strides or filter_, dilations, pads, pads)
    return list(map(Slide, *(list(given) * (rank // len(given)) for given in lists)))


def _convolution(
    call: Call,
    x: GraphArray,
    w: GraphArray,
    bias: GraphArray | None,
    strides: Ints,
    pads: Ints,
    dilations: Ints,
    transposed: bool,
    extra: Ints,
    groups: int,
) -> GraphArray:
    slides = _slides(w.rank - 2, sizes(w)[2:], strides, pads, dilations)
    if not transposed:
        return windows.convolution(call.graph, x, w, bias, slides, groups)
    slides = [replace(s, after=s.after - more) for s, more in zip(slides, [*extra] * len(slides))]
    return windows.transposed_convolution(call.graph, x, w, bias, slides, groups)


def _fitted(call: Call, x: GraphArray, slides: Sequence[Slide]) -> list[Slide]:
    """With `ceil_mode`, the last window may reach past the padding."""
    rank = len(slides)
    return list(map(windows.rounded_up, slides, call.shape[-rank:], sizes(x)[-rank:]))


def _max_pool(
    rank: int,
    call: Call,
    x: GraphArray,
    filter_: Ints,
    strides: Ints,
    pads: Ints,
    dilations: Ints,
    ceil_mode: bool,
) -> list[GraphArray | None]:
    slides = _fitted(call, x, _slides(rank, filter_, strides, pads, dilations))
    return [windows.max_pool(call.graph, x, slides), None]


def _average(
    call: Call, x: GraphArray, spans: Sequence[Sequence[Ints]], counts: Sequence[Ints]
) -> GraphArray:
    """For each of the last axes there are its windows, and how many elements each counts as."""
    if not is_float(x.dtype):
        raise Refusal(f"it is not supported on {x.dtype.name}")
    divisors = np.ones((), np.float32)
    for axis, (own, count) in enumerate(zip(spans, counts), x.rank - len(spans)):
        x = windows.pooled(call.graph, x, axis, own, greatest=False)
        divisors = divisors[..., None] * np.asarray(count, np.float32)
    return call(np.divide, x, divisors)


def _avg_pool(
    rank: int,
    call: Call,
    x: GraphArray,
    filter_: Ints,
    strides: Ints,
    pads: Ints,
    ceil_mode: bool,
    counts_padding: bool,
    divisor: int | None,
) -> GraphArray:
    slides, lengths = _fitted(call, x, _slides(rank, filter_, strides, pads, [1])), sizes(x)[-rank:]
    counted = spans = list(map(windows.windows_of, slides, lengths))
    if counts_padding:
        counted = [
            windows.windows_of(replace(s, before=0, after=s.after - s.before), n + 2 * s.before)
            for s, n in zip(slides, lengths)
        ]
    counts = [list(map(len, own)) for own in counted]
    return _average(call, x, spans, counts if divisor is None else [[divisor], *[[1]] * (rank - 1)])


def _adaptive_windows(x: GraphArray, shape: Ints) -> list[list[range]]:
    return [
        [range(n * length // count, ceil_div((n + 1) * length, count)) for n in range(count)]
        for length, count in zip(sizes(x)[-len(shape) :], shape)
    ]


def _adaptive_avg_pool(call: Call, x: GraphArray, shape: Ints) -> GraphArray:
    spans = _adaptive_windows(x, shape)
    return _average(call, x, spans, [list(map(len, own)) for own in spans])


def _adaptive_max_pool(call: Call, x: GraphArray, shape: Ints) -> list[GraphArray | None]:
    for axis, spans in enumerate(_adaptive_windows(x, shape), x.rank - len(shape)):
        x = windows.pooled(call.graph, x, axis, spans, greatest=True)
    return [x, None]


RULES: Rules = {
    **dict.fromkeys(("mm.default", "bmm.default", "mv", "dot", "_int_mm"), _matmul),
    **dict.fromkeys(("addmm.default", "baddbmm.default", "addmv"), _addmm),
    "_weight_int8pack_mm": _int8_weights,
    "_grouped_mm": _grouped_mm,
    "_scaled_mm.default": _scaled_mm,
    "_scaled_mm_v2.default": _scaled_mm_by_recipe,
    "_scaled_dot_product_flash_attention_for_cpu": _attention,
    "convolution": _convolution,
    **{f"max_pool{rank}d_with_indices": partial(_max_pool, rank) for rank in (2, 3)},
    **{f"avg_pool{rank}d": partial(_avg_pool, rank) for rank in (2, 3)},
    **{f"_adaptive_avg_pool{rank}d": _adaptive_avg_pool for rank in (2, 3)},
    **{f"adaptive_max_pool{rank}d": _adaptive_max_pool for rank in (2, 3)},
}
