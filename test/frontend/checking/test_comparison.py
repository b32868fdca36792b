"""The tolerance accepts sums in any order, and still catches one wrong element."""

import ml_dtypes
import numpy as np
import pytest

from support import EXAMPLES, parse
from tilec.frontend.checking.comparison import compare_with_reference
from tilec.frontend.program.inputs import bind_inputs
from tilec.frontend.program.runnable import Runnable
from tilec.lowering.tile_compile import TileCompile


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


def test_a_rounding_may_not_be_skipped():
    program = Runnable.of(
        parse("""!t = tensor<1xbf16>
        func.func @f(%x: !t) -> !t {
          %more = tile.adds %x {scalar = 0.25} : (!t) -> !t
          %less = tile.sub %more, %x : (!t, !t) -> !t
          func.return %less : !t
        }""")
    )
    x, rounded, unrounded = (np.array([y], ml_dtypes.bfloat16) for y in (256, 0, 0.25))
    assert mismatches(program, [x], rounded) == []
    assert mismatches(program, [x], unrounded) != []


def of_product(result, body):
    """A function of `%p`, a product of 64x512 by 512x256, with inputs for it."""
    program = Runnable.of(
        parse(f"""!p = tensor<64x256xf32>
        !h = tensor<64x256xf16>
        !r = tensor<{result}>
        !a = tensor<64x512xf16>
        !b = tensor<512x256xf16>
        func.func @f(%a: !a, %b: !b) -> !r {{
          %p = tile.a_mul_b %a, %b : (!a, !b) -> !p
          {body}
          func.return %r : !r
        }}"""),
        arch=3510,
    )
    a, b = bind_inputs(program.function, [])
    # Near-equal columns, products near zero and large products put many elements on an edge.
    b[:, 1::2] = b[:, ::2]
    b[0, 1::2] = np.nextafter(b[0, ::2], np.float16(9))
    a[:, 0] /= 64
    a[:8, 256:], b[256:, :16] = -a[:8, :256], b[:256, :16]
    return program, [a, b]


def to_i8(x):
    return np.clip(np.rint(x), -128, 127).astype(np.int8)


def descending(p):
    return np.argsort(-p, kind="stable").astype(np.int32)


DISCONTINUOUS = {
    "round": (
        "64x256xi32",
        """%s = tile.muls %p {scalar = 64.0} : (!p) -> !p
        %r = tile.cast %s {mode = "rint"} : (!p) -> !r""",
        lambda p: np.rint(p * 64).astype(np.int32),
    ),
    "fixed point": (
        "64x256xi32",
        """%s = tile.muls %p {scalar = 1048576.0} : (!p) -> !p
        %r = tile.cast %s {mode = "rint"} : (!p) -> !r""",
        lambda p: np.rint(p * 2**20).astype(np.int32),
    ),
    "floor": (
        "64x256xi32",
        """%f = tile.floor %p : (!p) -> !p
        %r = tile.cast %f {mode = "trunc"} : (!p) -> !r""",
        lambda p: np.floor(p).astype(np.int32),
    ),
    "sign": ("64x256xi1", "%r = tile.signbit %p : (!p) -> !r", np.signbit),
    "argsort": ("64x256xi32", "%r = tile.argsort %p {descending = true} : (!p) -> !r", descending),
    "argsort in f16": (
        "64x256xi32",
        """%h = tile.cast %p : (!p) -> !h
        %r = tile.argsort %h {descending = true} : (!h) -> !r""",
        lambda p: descending(p.astype(np.float16)),
    ),
    "topk": (
        "64x8xi32",
        "%v, %r = tile.topk %p {k = 8, descending = true} : (!p) -> (tensor<64x8xf32>, !r)",
        lambda p: descending(p)[:, :8],
    ),
    "argmax": (
        "64x1xi32",
        "%r = tile.rowargmax_single %p : (!p) -> !r",
        lambda p: descending(p)[:, :1],
    ),
    "int8 from the cube": (
        "64x256xi8",
        "%r = tile.a_mul_b %a, %b {scale = 1048576.0} : (!a, !b) -> !r",
        lambda p: to_i8(p * 2**20),
    ),
    "fp8": (
        "64x256xf8E4M3FN",
        """%s = tile.muls %p {scalar = 2.0} : (!p) -> !p
        %r = tile.cast %s : (!p) -> !r""",
        lambda p: (p * 2).astype(ml_dtypes.float8_e4m3fn),
    ),
}


@pytest.mark.parametrize("name", DISCONTINUOUS)
def test_a_discontinuous_op_after_a_sum_may_go_either_way_but_the_sum_must_be_right(name):
    result, body, formula = DISCONTINUOUS[name]
    program, (a, b) = of_product(result, body)
    output = formula(backwards_matmul(a, b))
    assert (output != program.interpret([a, b])[0]).any()
    assert mismatches(program, [a, b], output) == []
    assert mismatches(program, [a, b], formula(backwards_matmul(a[:, :-1], b[:-1]))) != []


@pytest.mark.parametrize("name", ["round", "floor", "argmax"])
@pytest.mark.parametrize("step", [1, -1])
def test_an_integer_that_is_off_by_one_is_wrong(name, step):
    result, body, formula = DISCONTINUOUS[name]
    program, inputs = of_product(result, body)
    output = formula(backwards_matmul(*inputs))
    assert mismatches(program, inputs, output + step) != []
    output[20, 0] += 2 * step
    (message,) = mismatches(program, inputs, output)
    assert "in 1 of" in message


def test_the_indices_of_different_values_may_not_change_places():
    result, body, formula = DISCONTINUOUS["argsort"]
    program, inputs = of_product(result, body)
    output = formula(backwards_matmul(*inputs))
    output[20, [1, 2]] = output[20, [2, 1]]
    (message,) = mismatches(program, inputs, output)
    assert "in 2 of" in message


def test_an_exact_op_casts_no_doubt():
    body = """%m = tile.rowmax_single %p : (!p) -> tensor<64x1xf32>
    %e = tile.expand %m : (tensor<64x1xf32>) -> !p
    %x = tile.maximum %e, %p : (!p, !p) -> !p
    %d = tile.sub %x, %e : (!p, !p) -> !p
    %r = tile.signbit %d : (!p) -> !r"""
    program, inputs = of_product("64x256xi1", body)
    output = np.zeros((64, 256), bool)
    assert mismatches(program, inputs, output) == []
    output[5, 5] = True
    assert mismatches(program, inputs, output) != []


def test_a_compiled_reference_allows_for_other_orders_too():
    result, body, formula = DISCONTINUOUS["round"]
    program, inputs = of_product(result, body)
    compiled, output = program.compiled(TileCompile()), formula(backwards_matmul(*inputs))
    assert mismatches(compiled, inputs, output) == []
    assert compare_with_reference(compiled, inputs, [output], any_order=False).mismatches


@pytest.mark.parametrize("scales", ["1x8", "64x1"])
def test_only_a_factor_that_is_constant_along_the_sum_may_skip_its_rounding(scales):
    program = Runnable.of(
        parse(f"""!w = tensor<64x8xf16>
        func.func @f(%x: tensor<4x64xf16>, %w: !w, %s: tensor<{scales}xf16>) -> tensor<4x8xf32> {{
          %scaled = tile.mul %w, %s : (!w, tensor<{scales}xf16>) -> !w
          %y = tile.a_mul_b %x, %scaled : (tensor<4x64xf16>, !w) -> tensor<4x8xf32>
          func.return %y : tensor<4x8xf32>
        }}""")
    )
    x, w, s = inputs = bind_inputs(program.function, [])
    unrounded = backwards_matmul(x, w.astype(np.float32) * s)
    assert bool(mismatches(program, inputs, unrounded)) == (scales == "64x1")
    assert mismatches(program, inputs, unrounded * np.float32(1.01))
