"""Ops as simpler ones, where PyTorch has no such form, or one that drops a check."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from .internals import decompositions_of

_PADDING_MASK = 1
"""Of `mask_type`. Such a mask is `[batch, keys]`, and the others broadcast against the scores."""
_MOST_COMPARED_BINS = 256
"""With no more, comparing each value with each bin is faster than adding them one by one."""


def _multi_head_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    width: int,
    heads: int,
    in_weight: Tensor,
    in_bias: Tensor,
    out_weight: Tensor,
    out_bias: Tensor,
    mask: Tensor | None = None,
    need_weights: bool = True,
    average_weights: bool = True,
    mask_type: int | None = None,
) -> tuple[Tensor, Tensor | None]:
    q, k, v = (
        functional.linear(x, weight, bias).reshape(*x.shape[:2], heads, -1).transpose(1, 2)
        for x, weight, bias in zip((query, key, value), in_weight.chunk(3), in_bias.chunk(3))
    )
    scores = q * (width // heads) ** -0.5 @ k.mT
    if mask is not None:
        mask = mask[:, None, None] if mask_type == _PADDING_MASK else mask
        # The fast path takes any number but zero to hide a key.
        scores = scores.masked_fill(mask.to(torch.bool), -math.inf)
    weights = scores.softmax(-1)
    y = functional.linear((weights @ v).transpose(1, 2).flatten(2), out_weight, out_bias)
    if not need_weights:
        return y, None
    return y, weights.mean(1) if average_weights else weights


def unfused_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """`scaled_dot_product_attention` of any shapes, with the roundings of the fused kernel."""

    def product(x: Tensor, y: Tensor) -> Tensor:
        """The heads that share a matrix are more rows of one product."""
        if min(x.ndim, y.ndim) < 3 or not (enable_gqa or y.shape[-3] == 1):
            return x @ y
        heads, rows, depth = x.shape[-3:]
        z = x.reshape(*x.shape[:-3], y.shape[-3], -1, depth) @ y
        return z.reshape(*z.shape[:-3], heads, rows, -1)

    scores = product(query.float(), key.float().mT)
    scores = scores * (query.shape[-1] ** -0.5 if scale is None else scale)
    if is_causal:
        row, column = (torch.arange(n, device=scores.device) for n in scores.shape[-2:])
        scores = torch.where(column <= row[:, None], scores, -math.inf)
    if attn_mask is not None and attn_mask.dtype == torch.bool:
        scores = torch.where(attn_mask, scores, -math.inf)
    elif attn_mask is not None:
        scores = scores + attn_mask
    weights = scores.softmax(-1) if attn_mask is None else _aten._safe_softmax(scores, -1)
    return product(weights.to(value.dtype), value).contiguous()


def _encoder_layer(
    x: Tensor,
    width: int,
    heads: int,
    in_weight: Tensor,
    in_bias: Tensor,
    out_weight: Tensor,
    out_bias: Tensor,
    use_gelu: bool,
    norm_first: bool,
    eps: float,
    first_scale: Tensor,
    first_shift: Tensor,
    second_scale: Tensor,
    second_shift: Tensor,
    up_weight: Tensor,
    up_bias: Tensor,
    down_weight: Tensor,
    down_bias: Tensor,
    mask: Tensor | None = None,
    mask_type: int | None = None,
) -> Tensor:
    def attend(y: Tensor) -> Tensor:
        projections = in_weight, in_bias, out_weight, out_bias
        options = mask, False, False, mask_type
        return _multi_head_attention(y, y, y, width, heads, *projections, *options)[0]

    def feed_forward(y: Tensor) -> Tensor:
        y = functional.linear(y, up_weight, up_bias)
        y = functional.gelu(y) if use_gelu else y.relu()
        return functional.linear(y, down_weight, down_bias)

    for block, scale, shift in (
        (attend, first_scale, first_shift),
        (feed_forward, second_scale, second_shift),
    ):
        if norm_first:
            x = x + block(functional.layer_norm(x, (width,), scale, shift, eps))
        else:
            x = functional.layer_norm(x + block(x), (width,), scale, shift, eps)
    return x


def _require(condition: Tensor, message: str = "the asserted value is zero") -> None:
    """PyTorch drops an assertion that has no message as dead code."""
    _aten._assert_async.msg(condition.all(), message)


def _binary_cross_entropy(x: Tensor, target: Tensor, *options: Any) -> Tensor:
    for name, y in ("input", x), ("target", target):
        _require((y >= 0) & (y <= 1), f"binary_cross_entropy: the {name} must be between 0 and 1")
    return _decomposed(_aten.binary_cross_entropy.default, x, target, *options)


def _max_unpool(op: Any, x: Tensor, indices: Tensor, *sizes: Any) -> Tensor:
    _require(
        (indices >= 0) & (indices < math.prod(sizes[0])), "max_unpool: an index is out of bounds"
    )
    return _decomposed(op, x, indices, *sizes)


def _decomposed(op: Any, *arguments: Any) -> Tensor:
    """By PyTorch's own decomposition, which leaves out the checks that its kernel makes."""
    return decompositions_of([op])[op](*arguments)


def _distances(a: Tensor, b: Tensor, p: float, mode: int | None = None) -> Tensor:
    return _aten.linalg_vector_norm(a.unsqueeze(-2) - b.unsqueeze(-3), p, [-1])


def _masked_scatter(x: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    mask = mask.expand_as(x)
    if not source.numel():
        _require(~mask, "masked_scatter: the source has too few elements")
        return x.clone()
    places = (mask.flatten().cumsum(0) - 1).clamp(min=0)
    return torch.where(mask, source.flatten()[places].reshape(x.shape), x)


def _diagonal_scatter(x: Tensor, new: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Any:
    """PyTorch's own decomposition writes in place, which a captured graph may not."""
    steps = torch.arange(new.shape[-1], device=x.device)
    keys = [*[None] * (x.ndim - 2), steps + max(-offset, 0), steps + max(offset, 0)]
    matrices = _aten.index_put(x.movedim((dim1, dim2), (-2, -1)), keys, new.to(x.dtype))
    return matrices.movedim((-2, -1), (dim1, dim2))


def _histogram(x: Tensor, bins: int = 100, low: Any = 0, high: Any = 0) -> Tensor:
    values = x.flatten().float()
    if low == high and x.numel():
        low, high = values.min(), values.max()
        _require(low.isfinite() & high.isfinite(), "histc: the range of the values is not finite")
        low, high = low - (low == high).float(), high + (low == high).float()
    is_counted = (values >= low) & (values <= high)
    places = (
        torch.where(is_counted, (values - low) * bins / (high - low), 0).floor().clamp(max=bins - 1)
    )
    if bins > _MOST_COMPARED_BINS:
        return values.new_zeros(bins).index_add(0, places.int(), is_counted.float()).to(x.dtype)
    hits = is_counted & (places == torch.arange(bins, device=x.device)[:, None])
    return hits.float().sum(1).to(x.dtype)


def _scatter_reduce(
    x: Tensor, dim: int, indices: Tensor, source: Tensor, merge: str, *, include_self: bool = True
) -> Any:
    if merge not in ("sum", "mean") or not x.is_floating_point():
        return NotImplemented
    sums = (x if include_self else x.scatter(dim, indices, 0)).scatter_add(dim, indices, source)
    if merge == "sum":
        return sums
    counts = torch.full_like(x, include_self).scatter_add(dim, indices, torch.ones_like(source))
    return sums / counts.clamp(min=1)


_aten: Any = torch.ops.aten
DECOMPOSITIONS: dict[Any, Callable[..., Any]] = {
    _aten._assert_async.default: _require,
    _aten.binary_cross_entropy.default: _binary_cross_entropy,
    **{
        op: partial(_max_unpool, op)
        for op in (_aten.max_unpool2d.default, _aten.max_unpool3d.default)
    },
    _aten._cdist_forward.default: _distances,
    _aten.diagonal_scatter.default: _diagonal_scatter,
    _aten.histc.default: _histogram,
    _aten.masked_scatter.default: _masked_scatter,
    _aten.scatter_reduce.two: _scatter_reduce,
    _aten._native_multi_head_attention.default: _multi_head_attention,
    _aten._transformer_encoder_layer_fwd.default: _encoder_layer,
}
