"""Masks that bound the loops of attention and of other reductions, against NumPy in f32."""

import re
from collections import Counter
from functools import partial

import numpy as np
import pytest
from xdsl.interpreter import Interpreter

import tilec.frontend as tl
from support import parse, reference, show
from support.attention import fuse_by_hand, in_small_tiles
from support.mixed import is_mixed
from support.running import compiled, profiled, simulation
from support.schedules import compiled_until, compiled_with, kernels_of
from support.tracing import floats
from tilec.tile_dialect.chips import chip_of
from tilec.tile_dialect.hardware.units import Core
from tilec.tile_dialect.program import entry_function
from tilec.tile_dialect.types.schedule import Residence

ROWS, KEYS, WIDTH = 70, 150, 8
LEAST = np.finfo(np.float32).min
CHIPS = pytest.mark.parametrize("arch", [2201, 3510])


def places(s):
    return (np.arange(size, dtype=np.int32, like=s) for size in s.shape[-2:])


def attention(mask, change=lambda s, i, j: s, is_safe=False):
    """`mask` takes a column of rows, a row of keys, and the arguments after the values."""

    def function(q, k, v, *more):
        s = q @ k.swapaxes(-1, -2)
        i, j = places(s)
        s = np.where(mask(i[:, None], j, *more), change(s, i[:, None], j), -np.inf)
        top = s.max(-1, keepdims=True)
        e = np.exp(s - (np.maximum(top, LEAST) if is_safe else top))
        total = e.sum(-1, keepdims=True)
        return (e @ v) / (np.maximum(total, 1) if is_safe else total)

    return function


def operands(*batch, rows=ROWS, keys=KEYS):
    return [floats(*batch, n, WIDTH, seed=seed) for seed, n in enumerate((rows, keys, keys))]


def scheduled(function, inputs, arch, with_masks=True, **sizes):
    module = tl.jit(function, arch=arch).lower(*inputs)
    fuse_by_hand(module, with_masks)
    compiled_until(module, "schedule-kernels")
    kernel = kernels_of(module)[-1]
    kernel.schedule = in_small_tiles(kernel.schedule, **sizes)
    return parse(show(module))


def forced(function, inputs, arch, with_masks=True, **sizes):
    module = compiled(show(scheduled(function, inputs, arch, with_masks, **sizes)))
    assert is_mixed(module) or arch == 2201
    return module


def check(module, function, inputs, clean=None):
    """`clean` are the inputs without what must not be read."""
    (output,), report = profiled(module, *inputs)
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(output, function(*clean or inputs), 1e-4, 2e-5)
    return report


def spoilt(x, place):
    x = x.copy()
    x[place] = np.nan
    return x


MASKS = {
    "causal": (lambda i, j: j <= i, np.s_[ROWS:]),
    "negated": (lambda i, j: ~(i + 9 < j), np.s_[ROWS + 9 :]),
    "window": (lambda i, j: (i - j + 80 >= 0) & (i - j + 80 < 40), np.s_[:32]),
    "band": (lambda i, j: abs(j - i - 60) <= 19.5, np.s_[:32]),
    "sinks": (lambda i, j: (j < 4) | ((j > i) & (j <= i + 20)), np.s_[ROWS + 20 :]),
    "strided": (lambda i, j: 3 * j >= 2 * i + 200, np.s_[:64]),
    "diagonal": (lambda i, j: j == i + 33, np.s_[:32]),
    "clamped": (lambda i, j: j < np.minimum(i + 1, 50), np.s_[50:]),
}


@pytest.mark.parametrize("name", MASKS)
@CHIPS
def test_keys_that_a_mask_rules_out_are_not_read(name, arch):
    (mask, unread), (q, k, v) = MASKS[name], operands()
    function, number = attention(mask), list(MASKS).index(name)
    module = forced(function, (q, k, v), arch, number % 3 < 2, lag=number % 4 < 3)
    check(module, function, (q, spoilt(k, unread), spoilt(v, unread)), (q, k, v))


@pytest.mark.parametrize("is_safe", [False, True])
@CHIPS
def test_rows_and_whole_tiles_without_a_key_come_out_as_written(is_safe, arch):
    function, inputs = attention(lambda i, j: j < i - 37, is_safe=is_safe), operands()
    with np.errstate(all="ignore"):
        assert np.isnan(function(*inputs)[:38]).all() != is_safe
    check(forced(function, inputs, arch), function, inputs)


@CHIPS
def test_scores_may_rise_be_large_and_be_nan_or_infinite_where_they_are_seen(arch):
    function, (q, k, v) = attention(lambda i, j: j <= i + 80), operands()
    module = forced(function, (q, k, v), arch, stays=Residence.BLOCK)
    rising = np.linspace(0, 40, KEYS, dtype=np.float32)[:, None].round()
    check(module, function, (np.ones_like(q), np.broadcast_to(rising, k.shape).copy(), v))
    check(module, function, ((q * 100).round(), (k * 100).round(), v))
    q, k = abs(q), k.copy()
    k[:40], k[120], k[140] = -np.inf, np.inf, np.nan
    check(module, function, (q, k, v))


CHANGES = {
    "soft cap": lambda s, i, j: 3 * np.tanh(s / 3),
    "alibi": lambda s, i, j: s + (j - i).astype(np.float32) / 8,
}


@pytest.mark.parametrize("name", CHANGES)
@CHIPS
def test_scores_may_be_changed_before_the_mask(name, arch):
    function, (q, k, v) = attention(lambda i, j: j - i <= 0, CHANGES[name]), operands(2)
    module = forced(function, (q, k, v), arch, strips=1 + (arch == 2201), rows=32, block=64)
    check(module, function, (q, k, spoilt(v, np.s_[:, ROWS:])), (q, k, v))


@CHIPS
def test_a_bias_after_the_mask_is_not_read_where_that_rules(arch):
    def function(q, k, v, bias):
        i, j = places(s := q @ k.T)
        s = np.where(j > i[:, None], -np.inf, s) * 0.5 + bias
        e = np.exp(s - s.max(-1, keepdims=True))
        return e @ v / e.sum(-1, keepdims=True)

    *inputs, bias = *operands(), floats(ROWS, KEYS)
    module = forced(function, (*inputs, bias), arch)
    check(module, function, (*inputs, spoilt(bias, np.s_[:, ROWS:])), (*inputs, bias))


@pytest.mark.parametrize(("dtype", "lag"), [(np.int32, 0), (np.int64, 1)])
@CHIPS
def test_each_sequence_stops_at_its_length(dtype, lag, arch):
    function = attention(lambda i, j, n: j < n[:, None, None], is_safe=lag)
    lengths = np.array(
        [0, 1, 64, 77, -5, KEYS + 1, np.iinfo(dtype).max, np.iinfo(dtype).min], dtype
    )
    q, k, v = operands(len(lengths), rows=5)
    beyond = np.arange(KEYS) >= lengths[:, None]
    beyond[-1] = False  # a length that large bounds nothing
    module = forced(function, (q, k, v, lengths), arch, lag=lag)
    check(module, function, (q, spoilt(k, beyond), spoilt(v, beyond), lengths), (q, k, v, lengths))


@CHIPS
def test_a_position_moves_the_window_and_wraps_as_written(arch):
    def mask(i, j, position):
        return (j <= i + position) & (j > i + position - 40)

    function, (q, k, v) = attention(mask, is_safe=True), operands(rows=20)
    module = forced(function, (q, k, v, np.zeros(1, np.int32)), arch)
    for position, unread in ((3, np.s_[23:]), (110, np.s_[:64]), (400, np.s_[:])):
        at = np.array([position], np.int32)
        check(module, function, (q, k, spoilt(v, unread), at), (q, k, v, at))

    function = attention(lambda i, j, n: j + n < 0, is_safe=True)
    inputs = q, k, v, np.array([2**31 - 100], np.int32)
    assert function(*inputs).all()
    check(forced(function, inputs, arch), function, inputs)


def test_a_length_that_is_overwritten_is_read_first():
    module = compiled(
        """!x = tensor<2x600xf32>
        !n = tensor<1x1xi32>
        func.func @f(%x: !x, %n: !n, %shift: index) -> (!n, tensor<2x1xf32>)
            attributes {tile.overwrites = array<i64: 1, -1>} {
          %limit = tile.cast %n : (!n) -> tensor<1x1xf32>
          %next = tile.subs %n {scalar = 100} : (!n) -> !n
          %at = tile.range %shift : (index) -> tensor<600xf32>
          %row = tile.reshape %at : (tensor<600xf32>) -> tensor<1x600xf32>
          %seen = tile.cmp %row, %limit {predicate = "lt"}
            : (tensor<1x600xf32>, tensor<1x1xf32>) -> tensor<1x600xi1>
          %sum = tile.kernel {schedule = #tile.schedule<loops [i0 = 2 tile 2, r0 = 600 tile 64]>}
              -> (tensor<2x1xf32>) {
            %kept = tile.where_ts %seen, %x {scalar = 0.0} : (tensor<1x600xi1>, !x) -> !x
            %own = tile.rowsum_single %kept : (!x) -> tensor<2x1xf32>
            tile.yield %own : (tensor<2x1xf32>) -> ()
          }
          func.return %next, %sum : !n, tensor<2x1xf32>
        }"""
    )
    x = floats(2, 600)
    (following, total, *_), report = profiled(module, x, np.array([[210]], np.int32), 10)
    assert following == 110
    np.testing.assert_allclose(total[:, 0], x[:, :200].sum(1), 1e-5)
    assert report.gm_read_bytes < x.nbytes + 600 * 4


@pytest.mark.parametrize(("arch", "dtype"), [(2201, np.int32), (3510, np.int64)])
def test_a_position_for_each_row_bounds_by_the_least_and_the_greatest(arch, dtype):
    function = attention(lambda i, j, at: (j <= at[:, None]) & (j > 9))
    (q, k, v), at = operands(rows=20), np.random.default_rng(0).integers(40, 100, 20, dtype)
    module = forced(function, (q, k, v, at), arch)
    check(module, function, (q, k, spoilt(v, np.s_[at.max() + 1 :]), at), (q, k, v, at))
    at[7] = np.iinfo(dtype).max
    check(module, function, (q, k, v, at))


def test_indices_that_round_bound_nothing():
    def mask(i, j):
        return (j + 2**26).astype(np.float32) <= (i + 2**26).astype(np.float32)

    assert mask(np.array(0), np.arange(KEYS))[4]
    function, inputs = attention(mask), operands()
    check(forced(function, inputs, 3510), function, inputs)


def test_a_mask_of_unknown_values_leaves_the_bounds_of_the_other():
    function, (q, k, v) = attention(lambda i, j, seen: seen & (j <= i)), operands()
    seen = np.arange(KEYS) % 3 == 0
    module = forced(function, (q, k, v, seen), 3510)
    check(module, function, (q, k, spoilt(v, np.s_[ROWS:]), seen), (q, k, v, seen))


@pytest.mark.parametrize("stays", [Residence.STREAMED, Residence.BLOCK])
@CHIPS
def test_a_triangle_bounds_a_matmul_without_a_softmax(stays, arch):
    def function(q, k, v):
        return np.triu(q @ k.T, 100) @ v

    q, k, v = operands()
    module = forced(function, (q, k, v), arch, stays=stays, lag=stays is Residence.BLOCK)
    check(module, function, (q, k, spoilt(v, np.s_[:96])), (q, k, v))


@pytest.mark.parametrize(
    ("reduce", "fill"), [(np.sum, 0), (np.max, -np.inf), (np.min, np.inf), (np.sum, 1)]
)
def test_a_vector_reduction_skips_only_its_identity(reduce, fill):
    def function(x):
        i, j = places(x)
        return reduce(np.where(j < 4 * i[:, None] - 40, x, np.float32(fill)), -1)

    x = floats(ROWS, 600)
    module = tl.jit(function).lower(x)
    fuse_by_hand(module, with_masks=True)
    report = check(compiled(show(module), vec_tile=(8, 64)), function, [x])
    assert (report.gm_read_bytes < x.nbytes / 2) == (fill != 1)


@pytest.mark.parametrize("with_masks", [False, True])
def test_only_the_edges_are_masked(with_masks):
    function, inputs = attention(lambda i, j: j <= i), operands(rows=128, keys=128)
    module = scheduled(function, inputs, 3510, with_masks, rows=32, block=128)
    compiled_until(module, "emit-tiles")
    ran = Counter()

    class Listener(Interpreter.Listener):
        def will_interpret_op(self, op, args):
            ran[op.name] += 1

    reference(module, *inputs, listeners=[Listener()])
    # For each vector core: 1 + 2 + 3 + 4 tiles of scores, of which four lie on the diagonal.
    assert (ran["tile.rowmax_single"], ran["tile.where_ts"]) == (2 * 10, 2 * 4)


def test_the_bound_counts_what_the_mask_leaves_whatever_the_tiles():
    def bound(mask, **sizes):
        function, inputs = attention(mask), operands(rows=128, keys=128)
        module = scheduled(function, inputs, 3510, **sizes)
        compiled_until(module, "emit-tiles")
        return entry_function(module).attributes["tile.cube_work"].value.data

    causal, full = bound(lambda i, j: j <= i), bound(lambda i, j: j != i)
    assert causal == bound(lambda i, j: j <= i, rows=48, keys=128, lag=0)
    assert causal == pytest.approx(full * 129 / 256, rel=0.02)


@CHIPS
def test_long_causal_attention_is_shared_evenly(arch):
    def function(q, k, v):
        s = q.astype(np.float32) @ k.astype(np.float32).T
        i, j = places(s)
        s = np.where(j <= i[:, None], s, -np.inf)
        e = np.exp(s - s.max(-1, keepdims=True))
        return (e / e.sum(-1, keepdims=True)).astype(v.dtype) @ v

    module = tl.jit(function, arch=arch).lower(*[np.empty((16384, 128), np.float16)] * 3)
    compiled_until(module, "schedule-kernels")
    loops = {loop.name: loop for loop in kernels_of(module)[-1].schedule.loops}
    # With one block for each core, the last would take twice as long as the mean.
    assert len(range(0, 16384, loops["m"].block)) >= 2 * chip_of(module).cores[Core.AIC]
    assert loops["k"].tile <= 1024


@pytest.mark.parametrize(
    "mask", [lambda i, j: j <= i, lambda i, j: j >= i], ids=["rising", "falling"]
)
def test_the_longest_tasks_start_first(mask):
    function, inputs = attention(mask), operands(rows=256, keys=256)
    _, run = simulation(forced(function, inputs, 3510, block=64), *inputs)
    lengths = [task.end - task.start for task in run.timeline if len(task.cores) == 3]
    assert len(lengths) == 4
    assert lengths == sorted(lengths, reverse=True)


def test_the_bits_that_two_indices_share_are_no_flag():
    text = """!x = tensor<8x256xf32>
    !n = tensor<8x256xi16>
    !mask = tensor<8x256xi1>
    func.func @f(%x: !x, %bits: !n) -> tensor<8x1xf32> {
      %range = tile.range : () -> tensor<256xf32>
      %row = tile.reshape %range : (tensor<256xf32>) -> tensor<1x256xf32>
      %j = tile.cast %row : (tensor<1x256xf32>) -> tensor<1x256xi16>
      %shared = tile.bitwiseand %bits, %j : (!n, tensor<1x256xi16>) -> !n
      %wide = tile.cast %shared : (!n) -> !x
      %mask = tile.cmps %wide {predicate = "eq", scalar = 2.0} : (!x) -> !mask
      %kept = tile.where_ts %mask, %x {scalar = 0.0} : (!mask, !x) -> !x
      %y = tile.rowsum_single %kept : (!x) -> tensor<8x1xf32>
      func.return %y : tensor<8x1xf32>
    }"""
    module = compiled_with(
        text, "loops [i0 = 256 tile 256]", "loops [i0 = 8 tile 8, r0 = 256 tile 64]"
    )

    def function(x, bits):
        return np.where(bits & np.arange(256) == 2, x, 0).sum(-1, keepdims=True)

    check(module, function, (floats(8, 256), np.full((8, 256), 3, np.int16)))


def test_exponentials_that_are_rounded_to_whole_numbers_are_not_rescaled():
    def function(q, k, v, rounded=np.rint):
        s = q @ k.T
        return rounded(np.exp(s - s.max(-1, keepdims=True))) @ v + q

    inputs = [x.round() for x in operands()]
    text = show(scheduled(partial(function, rounded=np.abs), inputs, 3510))
    text = re.sub(r"tile\.abs (%\w+)", r'tile.cast \1 {mode = "rint"}', text)
    check(compiled(text), function, inputs)
