"""Every elementwise op and cast rounds to its stated type, so NumPy gives the same bits."""

import ml_dtypes
import numpy as np
import pytest

import tilec.frontend as tl
from support import parse
from tilec.tile_dialect.building import Builder

TYPES = {"f16": np.float16, "bf16": ml_dtypes.bfloat16, "f32": np.float32}
on_both_chips = pytest.mark.parametrize("arch", [2201, 3510])

CANCELLATION = """
    !x = tensor<4xTYPE>
    func.func @f(%x: !x) -> !x {
      %sum = tile.adds %x {scalar = 1536.0} : (!x) -> !x
      %y = tile.subs %sum {scalar = 1536.0} : (!x) -> !x
      func.return %y : !x
    }"""


def assert_same_bits(found, due):
    assert found.dtype == due.dtype
    found, due = (np.where(np.isnan(x), np.nan, x.astype(np.float64)) for x in (found, due))
    np.testing.assert_array_equal(found.view(np.uint64), due.view(np.uint64))


def operands(dtype):
    x, y = (3 * np.random.default_rng(0).standard_normal((2, 9, 70))).astype(dtype)
    limits = ml_dtypes.finfo(dtype)
    x[0, :6] = 0.0, -0.0, np.inf, np.nan, limits.max, limits.smallest_subnormal
    return x, y


def chains(x, y):
    """For arrays, tracers and the builder's tensors alike."""
    return [
        (x + 1536.0) - 1536.0,
        x * y + x,
        (x * 3e4) / 3e4,
        (0.7 - x / 3.0) * 0.1,
        3.0 / (x * y) / y,
        -x * 0.0 + 0.0,
        -x * 0.0 + -0.0,
    ]


@on_both_chips
@pytest.mark.parametrize(("name", "due"), [("f16", 1), ("bf16", 0)])
def test_only_excess_precision_skips_a_rounding(arch, name, due):
    module, x = parse(CANCELLATION.replace("TYPE", name)), np.full(4, 1.3, TYPES[name])
    assert tl.run(module, x, arch=arch).tolist() == [due] * 4
    assert_same_bits(tl.compile(module, arch=arch, excess_precision=True)(x), x)


@on_both_chips
@pytest.mark.parametrize("name", TYPES)
def test_chains_from_the_builder(arch, name):
    x, y = operands(TYPES[name])
    b = Builder()
    with b.function("f") as f:
        b.return_(*chains(f.tensor("x", x.shape, name), f.tensor("y", y.shape, name)))
    with np.errstate(all="ignore"):
        expected = chains(x, y)
    for found, due in zip(tl.run(b.module(), x, y, arch=arch), expected, strict=True):
        assert_same_bits(found, due)


@on_both_chips
@pytest.mark.parametrize("dtype", TYPES.values())
def test_chains_and_casts_from_jit(arch, dtype):
    def f(x, y):
        wide = x.astype(np.float32)
        return [
            *chains(x, y),
            (x * y).T[1:] + x.T[1:],
            np.maximum(x * y, 0.3) * y,
            (x * y).astype(np.float32) + wide,
            (wide / 3).astype(np.float16).astype(ml_dtypes.bfloat16).astype(np.float32) * wide,
        ]

    x, y = operands(dtype)
    with np.errstate(all="ignore"):
        for found, due in zip(tl.jit(f, arch=arch)(x, y), f(x, y), strict=True):
            assert_same_bits(found, due)


@on_both_chips
@pytest.mark.parametrize("name", ["f16", "bf16"])
def test_a_narrow_product_is_rounded_before_its_bias_and_its_scale(arch, name):
    dtype, rng = TYPES[name], np.random.default_rng(0)
    # Sums of these integers are exact in f32, and most are too large for 16 bits.
    a, w = rng.integers(1, 20, (2, 48, 48)).astype(dtype)
    bias = rng.uniform(-9, 9, (1, 48)).astype(dtype)
    b = Builder()
    with b.function("f") as f:
        left, right, row = (f.tensor(n, x.shape, name) for n, x in zip("awb", (a, w, bias)))
        b.return_(b.relu(b.a_mul_b(left, right, dtype=name) + row) * 0.375)
    product = (a.astype(np.float32) @ w.astype(np.float32)).astype(dtype)
    due = np.maximum(product + bias, dtype(0)) * dtype(0.375)
    assert_same_bits(tl.run(b.module(), a, w, bias, arch=arch), due)


@on_both_chips
@pytest.mark.parametrize("name", ["f16", "bf16"])
def test_a_sum_of_tensors_is_formed_in_f32(arch, name):
    module = parse(f"""
        !x = tensor<4x{name}>
        func.func @f(%large: !x, %one: !x, %negative: !x) -> !x {{
          %y = tile.reduce_acc %large, %one, %negative : (!x, !x, !x) -> !x
          func.return %y : !x
        }}""")
    terms = [np.full(4, term, TYPES[name]) for term in (4096, 1, -4096)]
    for run in (tl.interpret, tl.run):
        assert run(module, *terms, arch=arch).tolist() == [1] * 4


def test_a_block_broadcast_between_widened_ops_keeps_its_shape():
    x, b = np.arange(-4, 4).reshape(8, 1).astype(ml_dtypes.bfloat16), Builder()
    with b.function("f") as f:
        b.return_(b.brcb(b.abs(f.tensor("x", x.shape, "bf16"))) * 3.0)
    assert_same_bits(tl.run(b.module(), x), np.tile(abs(x) * 3.0, 16))
