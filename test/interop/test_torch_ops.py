"""ATen ops against PyTorch. Each group is one graph, since a trace costs more than its ops."""

import math

import pytest
import torch
from torch.nn import functional as F

from support.pytorch import Function, assert_close, imported, interpreted, normal


def check(function, *inputs, simulate=True):
    model = imported(Function(function), *inputs)
    assert_close(model(*inputs) if simulate else interpreted(model, *inputs), function(*inputs))


def in_types(always, other):
    types = [always, pytest.param(other, marks=pytest.mark.exhaustive)]
    return pytest.mark.parametrize("dtype", types, ids=str)


def indices(high, *shape):
    return torch.randint(high, shape, generator=torch.Generator().manual_seed(high))


@in_types(torch.float32, torch.float16)
def test_activations(dtype):
    def activations(x):
        plain = F.relu, F.relu6, F.gelu, F.silu, F.elu, F.selu, F.mish, F.softplus, F.leaky_relu
        others = F.hardswish, F.hardsigmoid, F.logsigmoid, F.glu, torch.sigmoid, torch.tanh
        return [
            *(f(x) for f in (*plain, *others)),
            F.gelu(x, approximate="tanh"),
            F.prelu(x, x[0]),
            x.softmax(0),
            x.log_softmax(-1),
            x.softmax(-1, dtype=torch.float32),
        ]

    check(activations, 4 * normal(5, 12, dtype=dtype), simulate=False)


@pytest.mark.exhaustive
def test_arithmetic_and_promotion():
    def arithmetic(x, h, n, scale):
        return [
            *(torch.add(x, h, alpha=3), 1 - x, 2 / x, x**3, 2**x, x.abs() ** -0.5, x.fmod(0.7)),
            *(h * scale, h / 1e6 * 1e5, h + n, n / 3, n * 0.5, n.sqrt(), h > 0.3, n < 1.5, x >= h),
            *(n // -3, n % -3, n.fmod(3), n.div(-3, rounding_mode="trunc"), n**2, -n, n << 2),
            *(
                x.clamp(-h.abs(), h),
                n.clamp(-2.5, 2),
                n.clamp(max=1),
                x.sign(),
                x.round(decimals=1),
            ),
            *((n > 0) & ~(x > 0), (n > 0) + (x > 0), torch.logical_xor(x, n), n.bool(), x.long()),
            *(
                torch.where(n > 0, h, 1.0),
                torch.where(x > 0, n, 7),
                h.masked_fill(n > 0, -math.inf),
            ),
            *(n.to(torch.uint8) + 200, torch.lerp(x, x * x, 0.25), x.log().nan_to_num(), x.isnan()),
        ]

    inputs = normal(3, 7), normal(7, dtype=torch.float16), indices(19, 3, 7) - 9, torch.tensor(0.1)
    check(arithmetic, *inputs, simulate=False)


@pytest.mark.exhaustive
def test_reductions():
    def reductions(x, n):
        return [
            *(
                x.sum(),
                x.sum((0, 2)),
                x.mean(-1, True),
                x.mean(),
                x.prod(1),
                x.amax((0, 1)),
                x.min(),
            ),
            *(*x.max(1), *x.min(-1, True), x.argmax(), x.argmin(0), x.cumsum(1), x.cumprod(-1)),
            *(x.var(1), x.std((1, 2), correction=0), *torch.var_mean(x, 0), x.logsumexp(-1)),
            *(
                x.norm(dim=-1),
                F.normalize(x, p=1),
                F.cosine_similarity(x, x.cos()),
                x[0, 0, 0].sum(),
            ),
            *((x > 1).any(1), (x > -1).all(-1), (x > 0).sum(-1), n.sum(0), n.cumsum(-1), n.max()),
            *(*x.topk(2), *x.topk(2, 1, largest=False), *x.sort(descending=True), x.argsort(0)),
            *n.sort(stable=True, descending=True),
            torch.cdist(x, x[:, 1:], p=1),
        ]

    check(reductions, normal(3, 4, 6), indices(5, 2, 9), simulate=False)


@pytest.mark.exhaustive
def test_views_and_making():
    def views(x):
        return [
            *(x.permute(2, 0, 1).reshape(-1, 4), x[1, 1:, ::2], x[..., -1], x[:, None].squeeze()),
            *(*x.split([1, 3], 1), *x.unbind(), torch.stack([x, -x], -1), x.flip(0, 2), x[:, 4:]),
            *(torch.cat([x, x.half(), x.new_zeros(0)], 1), x.roll(2, -1), x.repeat(2, 1, 1, 2)),
            *(x[:, :1].expand(2, -1, 3, -1), x.repeat_interleave(2, 1), x.tril(1), x.triu(-1)),
            *(F.pad(x, (1, -2, 0, 2), value=3), F.pad(x, (2, 1), "reflect"), x.unfold(2, 3, 2)),
            *(
                F.pad(x, (1, 2, 2, 1), "replicate"),
                F.pad(x, (1, 2), "circular"),
                x.diagonal(1, 2, 1),
            ),
            *(x.as_strided((2, 3), (5, 2), 1), F.pixel_shuffle(x.transpose(0, 1), 2), torch.eye(3)),
            *(torch.arange(9, 0, -2), torch.arange(0, 1, 0.3), torch.linspace(-1, 1, 5)),
            *(torch.full((2,), 7), torch.ones_like(x, dtype=torch.bool), torch.tensor([3.0, 1, 2])),
        ]

    check(views, normal(3, 4, 6), simulate=False)


@pytest.mark.exhaustive
def test_indexing_and_writing():
    def indexing(x, rows, picks):
        y, z, w, m = x.clone(), x.clone(), x.clone(), x.clone()
        y[1:, ::2] = 5
        y[0] += x[2]
        z[:, rows - 4] = x[:, :2] * 2
        w[rows // 2, :, rows] = x[0, :, 0]
        m[x > 0] = 0
        return [
            *(y, z, w, m, x[rows - 3], x[:, rows, picks[0, 0]], x[rows // 2, :, rows]),
            *(F.embedding(picks, x[0]), x.index_select(1, rows), x.gather(2, picks)),
            *(x.scatter(1, picks, 9), x.scatter_add(2, picks, x), x.index_add(1, rows, x[:, 2:])),
            *(x.index_copy(1, rows, x[:, 2:]), F.one_hot(picks, 4), rows[rows // 2]),
            x.masked_scatter(x[0] > 0, -x),
            x.scatter_reduce(2, picks, x, "mean", include_self=False),
        ]

    check(indexing, normal(3, 4, 6), torch.tensor([3, 1]), indices(4, 2, 3, 2), simulate=False)


@in_types(torch.bfloat16, torch.float32)
def test_products_and_norms(dtype):
    def layers(x, w, b):
        v, g = b[:6], b[:4]
        return [
            *(F.linear(x, w, b), F.linear(x, w), x @ x.mT, x @ v, v @ v, w.T @ w),
            *(torch.addmm(b, x[0], w.T, beta=2, alpha=0.5), torch.einsum("bij,kj->kbi", x, w)),
            *(torch.baddbmm(g, x, x.mT), F.layer_norm(x, (6,), v, v), F.layer_norm(x, (4, 6))),
            *(F.rms_norm(x, (6,), v), F.group_norm(x, 2, g, g), F.instance_norm(x)),
            F.batch_norm(x, g, g.abs() + 1, g, g),
        ]

    inputs = (normal(*shape, dtype=dtype) for shape in [(3, 4, 6), (7, 6), (7,)])
    check(layers, *inputs, simulate=False)


@in_types(torch.float16, torch.float32)
def test_attention(dtype):
    def attention(q, k, v, seen, bias):
        attend, own = F.scaled_dot_product_attention, q[:, :2]
        return [
            attend(own, k, v, seen),
            attend(own, k, v, bias, scale=0.5),
            attend(q, k, v, is_causal=True, enable_gqa=True),
            attend(own[0], k[0], v[0, ..., :3], seen[0]),
        ]

    seen = normal(2, 1, 5, 7) > 0
    seen[0, 0, 1] = False  # PyTorch gives zeros for such a row
    q, k, v = normal(2, 4, 5, 8), normal(2, 2, 7, 8), normal(2, 2, 8, 7).mT.contiguous()
    check(
        attention,
        *(x.to(dtype) for x in (q, k, v)),
        seen,
        normal(5, 7, dtype=dtype),
        simulate=False,
    )


@in_types(torch.bfloat16, torch.float32)
def test_convolutions(dtype):
    def convolutions(x, w, b):
        return [
            F.conv2d(x, w[:, :2], b, stride=(2, 1), padding=(1, 2), dilation=(1, 2), groups=2),
            F.conv2d(x, w[:4, :1], padding="same", groups=4),
            F.conv2d(x, w, b, stride=3),
            F.conv1d(x[:, :, 0], w[:, :, 0], b, padding=1),
            F.conv_transpose2d(x, w[:4, :3], b, stride=2, padding=1, output_padding=1, groups=2),
            F.conv3d(x[:, None], w[:, None, :2], b),
        ]

    inputs = (normal(*shape, dtype=dtype) for shape in [(2, 4, 7, 10), (6, 4, 3, 3), (6,)])
    check(convolutions, *inputs, simulate=dtype is torch.bfloat16)


@pytest.mark.exhaustive
def test_narrow_types_are_rounded_once():
    """PyTorch's own kernels for these round each step, and are further from the truth."""

    def layers(x, w, grid):
        return F.conv_transpose3d(x, w, stride=2), F.grid_sample(x, grid, align_corners=False)

    shapes = (2, 3, 4, 20), (2, 2, 3, 3, 3), (2, 3, 3, 2)
    inputs = [normal(*shape, dtype=torch.bfloat16) for shape in shapes]
    found = interpreted(imported(Function(layers), *inputs), *inputs)
    for x, exact in zip(found, layers(*(x.double() for x in inputs)), strict=True):
        torch.testing.assert_close(torch.tensor(x.astype(float)), exact, rtol=2**-8, atol=1e-5)


@pytest.mark.exhaustive
def test_pooling_and_resizing():
    def pooling(x):
        return [
            *(F.max_pool2d(x, 3, 2, 1), F.max_pool2d(x, 2, ceil_mode=True), F.max_pool1d(x[0], 3)),
            *(F.max_pool2d(x, 2, 1, dilation=2), F.max_pool3d(x, 2), F.adaptive_max_pool2d(x, 3)),
            *(F.avg_pool2d(x, 2), F.avg_pool2d(x, 3, 2, 1, ceil_mode=True), F.avg_pool1d(x[0], 2)),
            *(
                F.avg_pool2d(x, 3, 1, 1, count_include_pad=False),
                F.avg_pool2d(x, 2, divisor_override=3),
            ),
            *(F.adaptive_avg_pool2d(x, 1), F.adaptive_avg_pool2d(x, (3, 4))),
            *(F.interpolate(x, scale_factor=2), F.interpolate(x, (5, 13), mode="bilinear")),
        ]

    check(pooling, normal(2, 3, 7, 10) - 2, simulate=False)


def test_pooling_and_indexing_on_the_simulator():
    def some(x, picks):
        pooled = F.max_pool2d(x, 3, 2, 1), F.avg_pool2d(x, 3, 2, 1, ceil_mode=True)
        return *pooled, x.scatter_add(3, picks, x), x[:, picks[0, 0, 0]]

    check(some, normal(2, 3, 7, 10) - 2, indices(3, 2, 3, 2, 2))


def test_corners_where_numpy_and_the_chip_have_other_rules():
    def corners(x, n):
        y = torch.ones(2, 3, 4)
        y.diagonal(-1, 2, 0).add_(x[:3, None])
        z = torch.diagonal_scatter(x.expand(3, 5), x[:3] * 2, 1)
        return [*x.topk(3), *x.sort(descending=True), n > -1, n < 256, y, z.nan_to_num()]

    x, n = torch.tensor([1, math.inf, 3, math.nan, -2]), torch.tensor([0, 7], dtype=torch.uint8)
    model = imported(Function(corners), x, n)
    torch.testing.assert_close(model(x, n), corners(x, n), rtol=0, atol=0, equal_nan=True)
