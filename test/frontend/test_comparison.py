"""The tolerance accepts sums in any order, and still catches one wrong element."""

import ml_dtypes
import numpy as np
import pytest

from support import EXAMPLES, parse
from tilec.frontend.comparison import compare_with_reference
from tilec.frontend.inputs import bind_inputs
from tilec.frontend.runnable import Runnable


def mismatches(program, inputs, output):
    found = compare_with_reference(program, inputs, [output]).mismatches
    return [mismatch.message for mismatch in found]


def identity(element):
    type_ = f"tensor<2x{element}>"
    text = f"func.func @f(%x: {type_}) -> {type_} {{ func.return %x : {type_} }}"
    return Runnable.of(parse(text))


def backwards_matmul(a, b):
    """In f32, one term at a time from the last: an order that no BLAS uses."""
    a, b = a.astype(np.float32), b.astype(np.float32)
    return sum(a[..., k, None] * b[..., None, k, :] for k in reversed(range(a.shape[-1])))


def attention(q, k, v):
    scores = backwards_matmul(q, k.swapaxes(1, 2)) * np.float32(0.08838834764831845)
    exp = np.exp(scores - scores.max(-1, keepdims=True))
    return backwards_matmul((exp / exp.cumsum(-1)[..., -1:]).astype(np.float16), v)


def swiglu(x, w_gate, w_up, w_down):
    gate, up = backwards_matmul(x, w_gate), backwards_matmul(x, w_up)
    with np.errstate(over="ignore"):
        hidden = gate / (np.exp(-gate) + 1) * up
    return backwards_matmul(hidden.astype(np.float16), w_down)


@pytest.mark.parametrize(
    ("name", "formula", "smaller"),
    [
        ("matmul", backwards_matmul, {"1024": "160"}),
        ("attention", attention, {"512": "64"}),
        ("swiglu", swiglu, {"256": "32", "1024": "128", "2048": "256"}),
    ],
)
def test_another_order_passes_and_one_wrong_element_does_not(name, formula, smaller):
    text = (EXAMPLES / f"{name}.mlir").read_text()
    for size, small in smaller.items():
        text = text.replace(f"{size}x", f"{small}x")
    program = Runnable.of(parse(text))
    inputs = bind_inputs(program.function, [])
    output = formula(*inputs)
    assert not np.allclose(output, program.interpret(inputs)[0], rtol=1e-5, atol=0)
    assert mismatches(program, inputs, output) == []

    output.flat[7] += output.std() / 200
    (message,) = mismatches(program, inputs, output)
    assert f"in 1 of {output.size:,} elements, first at [{'0, ' * (output.ndim - 1)}7]" in message


@pytest.mark.parametrize("offset", [0, 1])
def test_a_long_sum_may_be_taken_term_by_term_but_may_not_lose_one(offset):
    program = Runnable.of(
        parse("""func.func @f(%x: tensor<8x9000xf32>) -> tensor<8x1xf32> {
          %s = tile.rowsum_single %x : (tensor<8x9000xf32>) -> tensor<8x1xf32>
          func.return %s : tensor<8x1xf32>
        }""")
    )
    x = np.random.default_rng(1).standard_normal((8, 9000), np.float32)
    x += offset - x.mean(-1, keepdims=True)
    assert mismatches(program, [x], x.cumsum(-1)[:, -1:]) == []
    assert mismatches(program, [x], x.cumsum(-1)[:, -2:-1]) != []


@pytest.mark.parametrize(
    ("element", "dtype", "expected", "near", "far"),
    [
        ("f32", np.float32, 1e-20, 1.000005e-20, 1.00002e-20),
        ("f16", np.float16, 1, 1 + 2**-10, 1 + 2**-9),
        ("f16", np.float16, 0, 2**-24, 2**-23),
        ("bf16", ml_dtypes.bfloat16, 1, 1 + 2**-7, 1 + 2**-6),
        ("f32", np.float32, np.nan, -np.nan, 0),
        ("f32", np.float32, 0, -0.0, np.nan),
        ("f32", np.float32, np.inf, np.inf, -np.inf),
        ("f32", np.float32, np.inf, np.inf, 3e38),
        ("i64", np.int64, 2**60, 2**60, 2**60 + 1),
    ],
)
def test_the_tolerance_of_each_type(element, dtype, expected, near, far):
    inputs = [np.array([expected, expected], dtype)]
    (message,) = mismatches(identity(element), inputs, np.array([near, far], dtype))
    assert "in 1 of 2 elements, first at [1]" in message


def test_every_part_of_a_large_output_is_compared():
    type_ = "tensor<1100x1000xf32>"
    program = Runnable.of(parse(f"func.func @f(%x: {type_}) -> {type_} {{ return %x : {type_} }}"))
    x = np.ones((1100, 1000), np.float32)
    output = x.copy()
    output[3, 4], output[1099, 999] = 5, 2
    comparison = compare_with_reference(program, [x], [output])
    assert "in 2 of 1,100,000 elements, first at [3, 4]" in comparison.mismatches[0].message
    assert comparison.largest_error == 4
