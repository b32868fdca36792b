"""Quantised and grouped products, and attention however it is spelt, against PyTorch."""

import math

import pytest
import torch
from torch.nn import functional as F
from xdsl.context import Context

import tilec.frontend as tl
from support.pytorch import Function, assert_close, normal
from tilec.tile_dialect.chips import CHIPS, record_chip
from tilec.tile_dialect.ops.matmul import MatmulOp
from tilec.transforms.fold_into_matmuls import FoldIntoMatmuls
from tilec.transforms.simplify_tensors import SimplifyTensors

bf16, f16, e4m3, e5m2 = torch.bfloat16, torch.float16, torch.float8_e4m3fn, torch.float8_e5m2
on_both_chips = pytest.mark.parametrize("arch", [2201, 3510])


def checked(function, *inputs, arch=2201):
    """The tensor graph as it is about to be tiled."""
    model = tl.from_torch(torch.export.export(Function(function), inputs), arch=arch)
    assert_close(model(*inputs), function(*inputs))
    module = model.module.clone()
    record_chip(module, CHIPS[arch])
    for step in SimplifyTensors(), FoldIntoMatmuls():
        step.apply(Context(), module)
    return module


def operand_types(module):
    return [str(op.signature.inputs[0].dtype) for op in module.walk() if isinstance(op, MatmulOp)]


def integers(*shape, dtype=torch.int8):
    limits, generator = torch.iinfo(dtype), torch.Generator().manual_seed(sum(shape))
    return torch.randint(limits.min, limits.max + 1, shape, generator=generator, dtype=dtype)


def test_int8_products_run_on_the_cube():
    def products(a, w, x, scales):
        return torch._int_mm(a, w.T), a.int() @ w.int().T, torch._weight_int8pack_mm(x, w, scales)

    inputs = integers(19, 64), integers(24, 64), normal(3, 64, dtype=bf16), normal(24, dtype=bf16)
    assert operand_types(checked(products, *inputs)) == ["i8", "bf16"]


def test_fp8():
    def products(a, b, wide, one, rows, columns, bias):
        return [
            torch._scaled_mm(a, b.T, one, one * 3, out_dtype=torch.float32),
            torch._scaled_mm(a, b.T, rows, columns, bias, out_dtype=bf16),
            torch._scaled_mm(a, a.T, one, one, scale_result=one * 0.5, out_dtype=e4m3).float(),
            F.scaled_mm(a, b.T, one, F.ScalingType.TensorWise, one, F.ScalingType.TensorWise),
            *(wide.to(e4m3).float(), wide[:5].to(e5m2).view(torch.uint8), a.to(f16)),
        ]

    a, b = normal(16, 32).to(e4m3), normal(48, 32).to(e5m2)
    wide = torch.tensor([0.3, -470, 1e4, 7e4, math.inf, math.nan, 1e-3])
    scales = torch.tensor(0.25), normal(16, 1), normal(1, 48), normal(48, dtype=bf16)
    assert set(operand_types(checked(products, a, b, wide, *scales, arch=3510))) == {"f8E4M3FN"}


def test_fp8_passes_in_and_out_and_is_refused_where_the_chip_has_none():
    x = normal(4, 32).to(e5m2)
    program = torch.export.export(Function(lambda x: x.T.to(e4m3)), (x,))
    y = tl.from_torch(program, arch=3510)(x)
    assert y.dtype == e4m3
    assert torch.equal(y.float(), x.T.to(e4m3).float())
    with pytest.raises(tl.CompileError, match="2201 has no f8E5M2"):
        tl.from_torch(program, arch=2201)


@on_both_chips
def test_bit_operations_on_bytes_stay_narrow(arch):
    def bits(*pair):
        return [y for x in pair for y in (x & 15, x >> 3, x << 4 >> 4, ~x, x ^ x >> 1, x | 0x41)]

    every = torch.arange(256, dtype=torch.uint8)
    assert "i32" not in str(checked(bits, every, every.clone().view(torch.int8), arch=arch))


@on_both_chips
def test_nibbles_are_unpacked_with_no_concatenation(arch):
    def unpacked(u, s):
        return [
            torch.stack((u & 15, u >> 4), -1).flatten(1).to(bf16) - 8,
            torch.stack((u // 16, u % 16), -1).half(),
            torch.stack((s << 4 >> 4, s >> 4), -1),
            torch.stack(((s & 15).float() - 7, (s >> 4 & 15).float() - 7), -1),
        ]

    every = torch.arange(256, dtype=torch.uint8).view(4, 64)
    assert "concat" not in str(checked(unpacked, every, every.clone().view(torch.int8), arch=arch))


@on_both_chips
def test_a_linear_layer_with_four_bit_weights(arch):
    def linear(x, packed, scales):
        nibbles = torch.stack((packed & 15, packed >> 4), -1).view(len(packed), -1, 64)
        return F.linear(x, ((nibbles.to(x.dtype) - 8) * scales).flatten(1)), nibbles.half() * 0.5

    packed, scales = integers(200, 96, dtype=torch.uint8), normal(200, 3, 1, dtype=bf16) / 16
    checked(linear, normal(3, 192, dtype=bf16), packed, scales, arch=arch)
    checked(lambda *given: linear(*given)[0], normal(3, 192, dtype=bf16), packed, scales, arch=arch)


def test_other_stacks_of_bits_stay():
    def stacked(u, v):
        return (
            torch.stack((u & 15, u >> 5), -1),
            torch.stack((u & 15, v >> 4), -1),
            (255 // v).half(),
        )

    u = integers(2, 32, dtype=torch.uint8)
    assert str(checked(stacked, u, u.flip(0) | 1)).count("concat") == 2


def test_scales_of_quantised_weights_move_behind_the_product():
    def linears(x, w, scales, bias):
        by_group = (
            w.to(f16).view(24, 2, 32) * bias[:, None, None].expand(24, 2, 1).cumsum(1)
        ).flatten(1)
        return F.linear(x, (w.to(f16) - 3) * scales, bias), F.linear(x, by_group)

    scales = normal(24, 1, dtype=f16).sign() / 64
    module = checked(linears, normal(3, 64, dtype=f16), integers(24, 64), scales, scales[:, 0] / 2)
    products = [op.signature.results[0] for op in module.walk() if isinstance(op, MatmulOp)]
    assert [str(x.dtype) for x in products] == ["f32", "f16"]


def hidden(scores):
    return torch.ones(scores.shape[-2:]).tril(2) == 0


def by_reciprocal(scores, v):
    terms = (scores - scores.amax(-1, keepdim=True)).exp()
    return (terms * (1 / terms.sum(-1, keepdim=True))).to(v.dtype) @ v


def with_bias(scores, v):
    bias = torch.full(scores.shape[-2:], -math.inf).triu(1)
    return (scores + bias).softmax(-1).to(v.dtype) @ v


SPELLINGS = {
    "masked_fill": lambda s, v: s.masked_fill(hidden(s), -math.inf).softmax(-1).to(v.dtype) @ v,
    "reciprocal": by_reciprocal,
    "bias": with_bias,
    "einsum": lambda s, v: torch.einsum("bhqk,bhkd->bqhd", s.to(v.dtype).softmax(-1), v),
    "transposed": lambda s, v: v.mT @ s.mT.softmax(-2).to(v.dtype),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_the_division_of_a_softmax_moves_behind_the_product(spelling):
    scores, v = 3 * normal(1, 2, 20, 40), normal(1, 2, 40, 16, dtype=f16)
    text = str(checked(SPELLINGS[spelling], scores, v, arch=3510))
    before = text[: text.index("_mul_b")]
    assert not any(f"tile.{name} " in before for name in ("div", "mul", "add", "where_tt"))


def test_attention_for_which_pytorch_has_no_fused_kernel():
    def attention(q, k, mask):
        return [
            F.scaled_dot_product_attention(q, k, k[..., :8], enable_gqa=True, is_causal=True),
            F.scaled_dot_product_attention(q[0], k[0, :1], k[0, :1], mask, scale=0.2),
            F.scaled_dot_product_attention(q[0, :2], k[0], k[0]).transpose(0, 1).flatten(1),
        ]

    mask = (normal(4, 5, 24) > 0).index_fill(1, torch.tensor([2]), False)
    module = checked(
        attention, normal(2, 4, 5, 16, dtype=bf16), normal(2, 2, 24, 16, dtype=bf16), mask
    )
    assert set(operand_types(module)) == {"bf16"}
    assert "expand" not in str(module)


@pytest.mark.parametrize("ends", [[8, 8, 40, 64], [0, 24, 56, 56]], ids=["all", "some"])
def test_grouped_products(ends):
    def grouped(a, b, weights, stack, ends):

        return [
            torch._grouped_mm(a, weights.mT, ends)[:last],
            torch._grouped_mm(stack, b.T, ends)[:, :last],
            torch._grouped_mm(a.T, b, ends),
            torch._grouped_mm(stack, weights.mT),
        ]

    last = ends[-1]  # PyTorch leaves the rest unwritten
    a, b = normal(64, 32, dtype=bf16), normal(64, 32, dtype=bf16).flip(0)
    weights, stack = normal(4, 24, 32, dtype=bf16), normal(4, 16, 32, dtype=bf16)
    module = checked(grouped, a, b, weights, stack, torch.tensor(ends, dtype=torch.int32))
    assert "permute" not in str(module)


def test_histograms():
    def histograms(x, same):
        return (
            x.histc(7),
            x.histc(8, -1, 1),
            x.histc(300, -2, 2),
            same.histc(4),
            same.histc(4, 0, 3),
        )

    checked(histograms, normal(3, 50), torch.full((5,), 3.0))
