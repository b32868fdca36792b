"""The elementwise, reduce and matmul families, on whole tensors."""

import math

import numpy as np
from ml_dtypes import bfloat16

from support.opcode_cases import on_tensors

rng = np.random.default_rng(0)
SHAPE = (11, 70)
X, Y = (rng.standard_normal(SHAPE).astype(np.float32) * 3 for _ in range(2))
POSITIVE, UNIT = np.abs(X) + np.float32(1), np.tanh(X / 4)
COLUMN, BLOCK = Y[:, :1].copy(), Y[:, :8].copy()
SPECIAL = np.resize(np.float32([0.0, -0.0, np.inf, -np.inf, np.nan, -2.5, 1.5]), SHAPE)
INTS = rng.integers(-50, 50, SHAPE, np.int32)
DIVISORS = rng.choice(np.int32([-7, -3, 2, 3, 12]), SHAPE)
SHORTS = rng.integers(-2000, 2000, SHAPE, np.int16)
COUNTS = rng.integers(0, 12, SHAPE, np.int16)
TIES = np.floor(UNIT * 2)
HALF, WEIGHTS = X.astype(np.float16), rng.standard_normal((70, 21)).astype(np.float16)
PRODUCT = HALF.astype(np.float32) @ WEIGHTS.astype(np.float32)
BYTES_A, BYTES_B = (
    rng.integers(-128, 128, SHAPE, np.int8),
    rng.integers(-128, 128, (70, 21), np.int8),
)
S = np.float32(1.5)


def scalar(value, reverse=False):
    return f"{{scalar = {value}{', reverse' * reverse}}}"


def arg(function, x, axis):
    return function(x, axis, keepdims=True).astype(np.int32)


def rowwise(function, x):
    return np.broadcast_to(function(x, -1, keepdims=True), x.shape)


ROWS = [
    ("exp", [X], "", np.exp(X)),
    ("exp", [HALF], "", np.exp(HALF.astype(np.float32)).astype(np.float16)),
    ("ln", [POSITIVE], "", np.log(POSITIVE)),
    ("sqrt", [POSITIVE], "", np.sqrt(POSITIVE)),
    ("reciprocal", [X], "", 1 / X),
    ("rsqrt", [POSITIVE], "", POSITIVE**-0.5),
    ("exp2", [X], "", 2**X),
    ("exp2", [COUNTS], "", (2.0**COUNTS).astype(np.float32)),
    ("expm1", [X], "", np.expm1(X)),
    ("log1p", [POSITIVE], "", np.log1p(POSITIVE)),
    ("neg", [INTS], "", -INTS),
    ("abs", [X], "", np.abs(X)),
    ("relu", [X], "", np.where(X > 0, X, 0)),
    ("ceil", [X], "", np.ceil(X)),
    ("floor", [X], "", np.floor(X)),
    ("floor", [INTS], "", INTS),
    ("trunc", [X], "", np.trunc(X)),
    ("round", [SPECIAL], "", np.rint(SPECIAL)),
    ("round", [X], "{decimals = 1}", np.rint(X * np.float32(10)) / np.float32(10)),
    ("sign", [INTS], "", np.sign(INTS)),
    ("signbit", [SPECIAL], "", np.signbit(SPECIAL)),
    ("isfinite", [SPECIAL], "", np.isfinite(SPECIAL)),
    ("logicalnot", [SPECIAL], "", SPECIAL == 0),
    ("bitwisenot", [SHORTS], "", ~SHORTS),
    *((name, [UNIT], "", getattr(np, name)(UNIT)) for name in ("sin", "cos", "tan")),
    *((name, [UNIT], "", getattr(np, name)(UNIT)) for name in ("sinh", "cosh", "tanh")),
    *(("a" + n, [UNIT], "", getattr(np, "arc" + n)(UNIT)) for n in ("sin", "cos", "tan")),
    *(("a" + n, [UNIT], "", getattr(np, "arc" + n)(UNIT)) for n in ("sinh", "tanh")),
    ("acosh", [POSITIVE], "", np.arccosh(POSITIVE)),
    ("erf", [UNIT], "", np.vectorize(math.erf)(UNIT).astype(np.float32)),
    ("erfc", [UNIT], "", np.vectorize(math.erfc)(UNIT).astype(np.float32)),
    ("cast", [X], "", X.astype(bfloat16)),
    ("cast", [X], '{mode = "floor"}', np.floor(X).astype(np.int32)),
    ("add", [X, COLUMN], "", X + COLUMN),
    ("add", [SHORTS * np.int16(16), SHORTS * np.int16(15)], "", SHORTS * np.int16(31)),
    ("sub", [COLUMN, X[:1]], "", COLUMN - X[:1]),
    ("mul", [INTS, DIVISORS], "", INTS * DIVISORS),
    ("div", [X, Y], "", X / Y),
    ("maximum", [X, Y], "", np.maximum(X, Y)),
    ("minimum", [X, Y], "", np.minimum(X, Y)),
    ("mod", [X, Y], "", np.fmod(X, Y)),
    ("rem", [INTS, DIVISORS], "", INTS % DIVISORS),
    ("floordiv", [INTS, DIVISORS], "", INTS // DIVISORS),
    ("pow", [POSITIVE, UNIT], "", POSITIVE**UNIT),
    (
        "pow",
        [np.int32([2, -1, -1, 1, 3]), np.int32([-1, -3, -2, -5, 4])],
        "",
        np.int32([0, -1, 1, 1, 81]),
    ),
    ("gcd", [INTS, DIVISORS], "", np.gcd(INTS, DIVISORS)),
    ("atan2", [X, Y], "", np.arctan2(X, Y)),
    ("hypot", [X, Y], "", np.hypot(X, Y)),
    ("copysign", [X, Y], "", np.copysign(X, Y)),
    ("expandexpdif", [UNIT, COLUMN], "", np.exp(UNIT - COLUMN)),
    ("axpy", [X, HALF], scalar(1.5), X + S * HALF.astype(np.float32)),
    ("axpy", [X, Y[:1]], scalar(1.5), X + S * Y[:1]),
    ("prelu", [X, Y[0]], "", np.where(X >= 0, X, X * Y[0])),
    ("prelu", [X[None], Y[:, 0]], "", np.where(X >= 0, X, X * COLUMN)[None]),
    ("bitwiseand", [SHORTS, COUNTS], "", SHORTS & COUNTS),
    ("bitwiseor", [SHORTS, COUNTS], "", SHORTS | COUNTS),
    ("bitwisexor", [SHORTS, COUNTS], "", SHORTS ^ COUNTS),
    ("bitwiseleftshift", [SHORTS, COUNTS], "", SHORTS << COUNTS),
    ("bitwiserightshift", [SHORTS, COUNTS], "", SHORTS >> COUNTS),
    ("logicaland", [SPECIAL, TIES], "", (SPECIAL != 0) & (TIES != 0)),
    ("adds", [X], scalar(1.5), X + S),
    ("subs", [X], scalar(1.5), X - S),
    ("subs", [X], scalar(1.5, reverse=True), S - X),
    ("muls", [INTS], scalar(-3), INTS * -3),
    ("divs", [X], scalar(1.5), X / S),
    ("divs", [X], scalar(1.5, reverse=True), S / X),
    ("mods", [X], scalar(1.5), np.fmod(X, S)),
    ("rems", [INTS], scalar(-7), INTS % -7),
    ("remrs", [DIVISORS], scalar(100, reverse=True), 100 % DIVISORS),
    ("floordivs", [INTS], scalar(7), INTS // 7),
    ("pows", [POSITIVE], scalar(1.5), POSITIVE**S),
    ("maxs", [X], scalar(1.5), np.maximum(X, S)),
    ("mins", [X], scalar(1.5), np.minimum(X, S)),
    ("gcds", [INTS], scalar(12), np.gcd(INTS, 12)),
    ("lrelu", [X], scalar(0.25), np.where(X >= 0, X, X / 4)),
    ("bitwiseands", [SHORTS], scalar(0xF0), SHORTS & 0xF0),
    ("bitwiseors", [SHORTS], scalar(0xF0), SHORTS | 0xF0),
    ("bitwisexors", [SHORTS], scalar(0xF0), SHORTS ^ 0xF0),
    ("bitwiseleftshifts", [SHORTS], scalar(3), SHORTS << 3),
    ("bitwiserightshifts", [SHORTS], scalar(3), SHORTS >> 3),
    ("sbitwiseleftshift", [COUNTS], scalar(3), 3 << COUNTS),
    ("sbitwiserightshift", [COUNTS], scalar(-999), -999 >> COUNTS),
    ("expand", [COLUMN], "{expand_dims = array<i64: 1>}", np.repeat(COLUMN, 70, 1)),
    ("brcb", [COLUMN], "", np.repeat(COLUMN, 8, 1)),
    ("add_brc", [X, BLOCK], "", X + COLUMN),
    ("sub_brc", [X, COLUMN], "", X - COLUMN),
    ("mul_brc", [X, BLOCK], "", X * COLUMN),
    ("div_brc", [X, COLUMN], "", X / COLUMN),
    ("max_brc", [X, COLUMN], "", np.maximum(X, COLUMN)),
    ("min_brc", [X, COLUMN], "", np.minimum(X, COLUMN)),
    ("gcd_brc", [INTS, DIVISORS[:, :1]], "", np.gcd(INTS, DIVISORS[:, :1])),
    ("rowsum_single", [POSITIVE], "{axis = -1}", POSITIVE.sum(-1, keepdims=True)),
    ("rowsum_single", [np.ones((2, 700), bfloat16)], "", np.full((2, 1), 700, bfloat16)),
    ("rowsum_single", [INTS], "{axis = 0}", INTS.sum(0, np.int32, keepdims=True)),
    ("rowprod_single", [DIVISORS], "{axis = 1}", DIVISORS.prod(1, np.int32, keepdims=True)),
    ("rowmax_single", [INTS - 99], "{axis = 1}", INTS.max(1, keepdims=True) - 99),
    ("rowmin_single", [POSITIVE], "{axis = 1}", POSITIVE.min(1, keepdims=True)),
    ("rowsumline", [POSITIVE], "{axis = 0}", POSITIVE.sum(0, keepdims=True)),
    ("rowprodline", [POSITIVE], "{axis = 0}", POSITIVE.prod(0, keepdims=True)),
    ("rowmaxline", [HALF], "{axis = -2}", HALF.max(0, keepdims=True)),
    ("rowminline", [SHORTS], "{axis = 0}", SHORTS.min(0, keepdims=True)),
    *((name, [X], "", rowwise(np.max, X)) for name in ("rowexpmax", "rowmax")),
    *((name, [POSITIVE], "", rowwise(np.sum, POSITIVE)) for name in ("rowexpsum", "rowsum")),
    ("rowargmax_single", [TIES], "{axis = 1}", arg(np.argmax, TIES, 1)),
    ("rowargmin_single", [TIES], "{axis = 0}", arg(np.argmin, TIES, 0)),
    *(
        (
            f"rowarg{kind}withvalue_{form}",
            [TIES],
            f"{{axis = {axis}}}",
            (best(TIES, axis, keepdims=True), arg(find, TIES, axis)),
        )
        for kind, best, find in (("max", np.max, np.argmax), ("min", np.min, np.argmin))
        for form, axis in (("single", 1), ("line", 0))
    ),
    ("cum_sum", [POSITIVE], "{axis = 1}", POSITIVE.cumsum(1)),
    ("cum_sum", [INTS], "{axis = 0}", INTS.cumsum(0, np.int32)),
    ("cum_prod", [POSITIVE], "{axis = 0}", POSITIVE.cumprod(0)),
    ("pairsum", [X, Y], "", X + Y),
    ("pairsum", [X, BLOCK], "", np.concatenate([X[:, :8] + BLOCK, X[:, 8:]], 1)),
    ("pairprod", [X, Y], "", X * Y),
    ("pairmax", [X, Y], "", np.maximum(X, Y)),
    ("pairmin", [X, Y], "", np.minimum(X, Y)),
    (
        "pairargmax",
        [TIES, INTS, -TIES, DIVISORS],
        "",
        (np.abs(TIES), np.where(TIES >= 0, INTS, DIVISORS)),
    ),
    (
        "pairargmin",
        [TIES, INTS, -TIES, DIVISORS],
        "",
        (-np.abs(TIES), np.where(TIES <= 0, INTS, DIVISORS)),
    ),
    ("vec_dup", [], "{scalar = 0xFF800000 : f32}", np.full(SHAPE, -np.inf, np.float32)),
    ("reduce_acc", [X, Y, UNIT], "", X + Y + UNIT),
    ("a_mul_b", [HALF, WEIGHTS], "", PRODUCT),
    ("a_mul_b", [HALF, WEIGHTS, Y[:1, :21]], "", PRODUCT + Y[:1, :21]),
    ("a_mul_b", [HALF.T, WEIGHTS.T], "{transpose_a, transpose_b}", PRODUCT),
    ("a_mul_b", [BYTES_A, BYTES_B], "", BYTES_A.astype(np.int32) @ BYTES_B.astype(np.int32)),
    ("a_mul_bt", [HALF, WEIGHTS.T], "", PRODUCT),
    ("at_mul_b", [HALF.T, WEIGHTS], "", PRODUCT),
    ("at_mul_bt", [HALF.T, WEIGHTS.T], "", PRODUCT),
    ("a_mulacc_b", [HALF, WEIGHTS, Y[:, :21]], "", PRODUCT + Y[:, :21]),
    ("a_mulacc_bt", [HALF, WEIGHTS.T, Y[:, :21]], "", PRODUCT + Y[:, :21]),
    ("reshape", [X], "", X.reshape(7, 11, 10)),
    ("view_type", [X], "", X.view(np.int16)),
    ("duplicate", [X], "", X),
    ("register_copy", [X], "", X),
    ("convert", [X], "", X),
]


def case(opcode, inputs, attributes, expected):
    first = expected[0] if isinstance(expected, tuple) else expected
    rtol = 2e-6 if first.dtype == np.float32 else 0
    atol = 3e-5 if rtol and ("mul_b" in opcode or "mulacc" in opcode) else 0
    return on_tensors(opcode, inputs, attributes, expected, rtol=rtol, atol=atol)


CASES = [case(*row) for row in ROWS]


OTHER_COMPLAINTS = {
    "expand": "only axes of size 1 grow",
    "reshape": "the element counts differ",
    "pairargmax": "shaped like 12x70",
    "pairargmin": "shaped like 12x70",
}


def too_long(opcode, inputs, attributes, expected):
    """The same op with a result that is one row too long, or without the scalar that it needs."""
    if not inputs:
        return on_tensors(opcode, inputs, "", expected).text, "needs either the attribute 'scalar'"
    first, *rest = expected if isinstance(expected, tuple) else (expected,)
    longer = np.concatenate([first, first[:1]])
    text = on_tensors(opcode, inputs, attributes, (longer, *rest)).text
    return text, OTHER_COMPLAINTS.get(opcode, "must have shape")


MISUSES = [too_long(*row) for row in {row[0]: row for row in ROWS}.values()]
