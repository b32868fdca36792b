"""The matmul and conv families, with the chains around them that the compiler folds or fuses."""

import numpy as np

from support.convolution import convolve, in_blocks, max_pool

from ..elements import BF16, E8M0, F16, F32, FLOATS, FP4, FP8, HIF8, I4, I8, I32, is_float
from ..oracle import arithmetic, continuous, exact, moved, require, summed
from . import axis_ops, casts, chains, elementwise, layout
from .axis_ops import centred, reduction, softmax
from .casts import microscaled
from .elementwise import binary, select, transcendental, unary, with_number, with_scalar

_VECTOR_MOVES = [
    *dict.fromkeys(
        [*elementwise.MOVES, *casts.MOVES, *axis_ops.MOVES, layout.generate, layout.view]
    ),
    *[chains.chain] * 4,
]


def _swapped(x, swaps=True):
    return x.swapaxes(-1, -2) if swaps else x


def _plus(semantics):
    """With a last operand that is one more term of the sum."""
    return lambda a, b, term: arithmetic(np.add)(semantics(a, b), term)


def _factor_type(d, x):
    narrow = [I8, *([I4] if d.arch == 2201 else [*FP8, HIF8])]
    if x.dtype in narrow or (d.table[x.name].error is None and d.chance(0.3)):
        return x.dtype if x.dtype in narrow else d.pick(narrow)
    return d.pick([F16, F16, F16, BF16, F32])


def matmul(d, x, columns=None, as_left=False, dtype=None, source=None):
    """`source` makes the other operand from its shape and type. By default it is an argument."""
    x = d.ranked(x, 2, 4)
    dtype = dtype or _factor_type(d, x)
    x, wide = d.cast(x, dtype), F32 if is_float(dtype) else I32
    x_is_b = not as_left and d.chance(0.25)
    swaps_x, swaps_y = not as_left and d.chance(0.25), d.chance(0.4)
    k = x.shape[-1 if swaps_x == x_is_b else -2]
    batch = [1 if d.chance(0.3) else size for size in x.shape[:-2]][d.integer(0, x.rank - 2) :]
    most = min(d.room * k // x.size, d.room // k // int(np.prod(batch)), d.room // 400 + 50)
    other = (k, columns or d.size(most))[:: 1 if swaps_y == x_is_b else -1]
    like = [*batch, *other], d.pick(FP8) if dtype in FP8 else dtype
    y = source(*like) if source else d.argument(*like, -2, 2)
    if dtype != I4 and d.chance(0.2):
        y, swaps_y = d.op("transpose_vnchwconv", [y], moved(_swapped)), not swaps_y
    (a, swaps_a), (b, swaps_b) = [(x, swaps_x), (y, swaps_y)][:: -1 if x_is_b else 1]
    semantics = summed(lambda a, b: _swapped(a, swaps_a) @ _swapped(b, swaps_b), k, wide)
    opcode = f"a{'t' * swaps_a}_mul_b{'t' * swaps_b}"
    m, n = a.shape[-1 - (not swaps_a)], b.shape[-1 - swaps_b]
    if d.chance(0.15):
        return d.op(opcode, [a, b, d.argument([1, n], wide)], _plus(semantics))
    if not swaps_a and d.chance(0.1):
        shape = [*np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), m, n]
        return d.op(
            opcode.replace("mul", "mulacc"), [a, b, d.argument(shape, wide)], _plus(semantics)
        )
    if wide == F32 and d.chance(0.1):
        relu = continuous(lambda c: np.maximum(c, 0), dtype=d.pick(FLOATS))
        return d.op(opcode, [a, b], lambda a, b: relu(semantics(a, b)), relu=True)
    return d.op(opcode, [a, b], semantics)


def scaled_matmul(d, x):
    """With a power of two for each 32 elements along K: given, or from `quant_mx`."""
    require(d.arch == 3510 and d.unknown is None)
    m, n = (d.size(d.room // 1000 + 50) for _ in "mn")
    if d.chance(0.5):
        a, shared = microscaled(d, x, [m])
        a_scales = d.reshaped(shared, [m, a.shape[1] // 64, 2])
    else:
        x = d.refilled(x, [m, 64 * d.integer(1, d.room // 20_000 + 5)])
        a = d.cast(d.exactly(x), d.pick([*FP8, *FP4]))
        a_scales = d.argument([m, a.shape[1] // 64, 2], E8M0, -2, 2)
    k, swaps = a.shape[1], d.chance(0.5)
    b = d.argument([n, k] if swaps else [k, n], d.pick(FP8 if a.dtype in FP8 else FP4), -2, 2)
    b_scales = d.argument([k // 64, n, 2], E8M0, -2, 2)

    def scaled(rows, scales):
        return rows.astype(F32) * scales.astype(F32).reshape(len(rows), -1).repeat(32, -1)

    @exact
    def factors(a, b, a_scales, b_scales):
        return scaled(a, a_scales), scaled(_swapped(b, not swaps), b_scales.swapaxes(0, 1)).T

    def semantics(*operands):
        return summed(np.matmul, k)(*factors(*operands))

    y = d.op("a_mul_bt" if swaps else "a_mul_b", [a, b, a_scales, b_scales], semantics)
    return _epilogue(d, y, -1) if d.chance(0.3) else y


def _epilogue(d, y, axis):
    """Some of what the fixpipe can do, mostly in its order."""

    def bias(y):
        shape = [size if n == axis % y.rank else 1 for n, size in enumerate(y.shape)]
        row = d.given(d.random().integers(-4, 5, shape).astype(y.dtype))
        return d.op("add", d.shuffled([y, row]), arithmetic(np.add))

    def scale(y):
        return with_number(d, "muls", d.floating(y), np.multiply, d.pick([0.125, -0.25, 0.375]))

    def relu(y):
        return with_number(d, "maxs", y, np.maximum, 0)

    def narrow(y):
        return d.cast(y, d.pick([F16, BF16]))

    def transpose(y):
        return d.op("transpose_vnchwconv", [y], moved(_swapped))

    def quantise(y):
        y = with_number(d, "maxs", d.cast(y, F32), np.maximum, -128)
        return d.cast(with_number(d, "mins", y, np.minimum, 127), I8)

    steps = [step for step in (bias, scale, relu, narrow) if d.chance(0.55)]
    steps = d.shuffled([*steps, transpose]) if d.chance(0.25) else steps
    for step in [*steps, *[quantise] * d.chance(0.1)]:
        y = step(y)
    return y


def linear(d, x):
    return _epilogue(d, matmul(d, x), -1)


def dequantised(d, x):
    """Integer weights, with a scale for each row or each column, or one for all."""

    def weights(shape, dtype):
        w = d.cast(d.argument(shape, I8, -100, 100), d.pick([dtype, F32]))
        if d.chance(0.2):
            return d.cast(with_number(d, "muls", w, np.multiply, 3 / 256), dtype)
        part = [1 if d.chance(0.5) else size for size in shape]
        scales = d.given(d.random().uniform(-0.02, 0.02, part).astype(w.dtype))
        return d.cast(d.op("mul", d.shuffled([w, scales]), arithmetic(np.multiply)), dtype)

    return matmul(d, x, dtype=d.pick(FLOATS), source=weights)


def sandwich(d, x):
    """Vector work between two matmuls, as in attention."""
    y = d.tamed(matmul(d, x, as_left=True))
    for _ in range(d.integer(1, 2)):
        moves = [lambda d, y: softmax(d, y, y.rank - 1)] * 4
        y = d.pick([*moves, unary, binary, with_scalar, transcendental, select, centred])(d, y)
    if d.chance(0.15):
        return reduction(d, y, axis=y.rank - 1)
    return matmul(d, y, d.size(140), as_left=True) if d.chance(0.8) else y


def beside_matmuls(d, x):
    """Vector work of any kind after a matmul, before one, or both, as a mixed kernel may hold."""
    before, after = d.pick([(True, True), (True, False), (False, True)])
    y = d.tamed(matmul(d, x, as_left=True)) if before else x
    for _ in range(d.integer(1, 2)):
        y = d.tamed(d.pick(_VECTOR_MOVES)(d, y))
    return matmul(d, y, as_left=True) if after else y


def convolution(d, x):
    require(d.unknown is None)
    rank, groups = d.pick([2, 2, 2, 3]), d.pick([1, 1, 1, 2])
    shape = [d.integer(1, 2), groups * d.size(24), *(d.integer(3, 30 // rank) for _ in range(rank))]
    dtype = d.pick([F16, F16, BF16, F32, I8])
    x = d.refilled(d.cast(x, dtype), shape)
    filter_ = [d.integer(1, 5 - rank) for _ in range(rank)]
    # Whether padding times an infinite weight is NaN or nothing is left open.
    w = d.argument(
        [groups * d.size(24), shape[1] // groups, *filter_], dtype, -2, 2, is_finite=True
    )
    slides = {
        "strides": [d.integer(1, 3) for _ in filter_],
        "pads": [d.integer(0, 2) for _ in 2 * filter_],
        "dilations": [
            d.integer(1, (size - 1) // max(n - 1, 1)) for size, n in zip(shape[2:], filter_)
        ],
        "groups": groups,
    }
    wide = I32 if dtype == I8 else F32
    semantics = summed(lambda x, w: convolve(x, w, **slides), w.size // w.shape[0], wide)
    y = d.op(f"conv{rank}d", [x, w], semantics, **slides)
    return _epilogue(d, y, 1) if rank == 2 else y


def pool(d, x):
    require(d.unknown is None)
    x = d.ranked(d.floating(x), 4, 4)
    c0, (height, width) = 32 // x.dtype.itemsize, x.shape[2:]
    require(
        height * width < 500
        and x.shape[0] * x.shape[1] < 100
        and x.size // x.shape[1] * c0 < d.room
    )
    x = d.op("nchw2nc1hwc0", [x], moved(lambda x: in_blocks(x, c0)))
    window = [d.integer(1, min(size, 4)) for size in (height, width)]
    strides = [d.integer(1, 3) for _ in window]
    pads = [d.integer(0, size - 1) for size in window for _ in "ab"]

    def semantics(x):
        largest = moved(lambda x: max_pool(x, window, strides, pads))(x)
        return largest._replace(has_signed_zeros=False)

    return d.op("max_pool", [x], semantics, pools=window, strides=strides, pads=pads)


MOVES = [
    matmul,
    matmul,
    linear,
    linear,
    sandwich,
    sandwich,
    dequantised,
    scaled_matmul,
    scaled_matmul,
    convolution,
    pool,
]
