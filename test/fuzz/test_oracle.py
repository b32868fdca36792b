"""The fuzzer's own idea of the right values: neither wrong nor too forgiving."""

import numpy as np
import pytest

from fuzz.elements import BF16, E2M1, E4M3, E5M2, F16, F32, converted
from fuzz.oracle import Known, UnfitError, arithmetic, continuous, moved, summed

INEXACT_ZERO = Known(np.float32([0, 1]), np.array([1e-6, 1e-6]))


def test_only_a_sum_that_could_round_may_differ():
    total = summed(lambda x: x.sum(keepdims=True), 100)
    assert total(Known(np.full(100, 0.5, F32))).error is None
    tenths = total(Known(np.full(100, 0.1, F32)))
    assert tenths.mismatch(np.full(100, 0.1, F32).cumsum()[-1:]) is None
    assert tenths.mismatch(np.float32([10.0001])) is not None


@pytest.mark.parametrize("semantics", [arithmetic, continuous])
def test_a_skipped_rounding_is_wrong(semantics):
    x, large = Known(np.float16([1.3])), Known(np.float16([1536]))
    y = semantics(np.subtract)(semantics(np.add)(x, large), large)
    assert y.mismatch(np.float16([1])) is None
    assert y.mismatch(np.float16([1.3])) is not None
    assert y.mismatch(np.float16([1 + 2**-10])) is not None


def test_the_sign_of_a_zero_counts_unless_a_maximum_chose_it():
    zero, negative = Known(np.float32([0]), has_signed_zeros=True), Known(np.float32([-2]))
    assert arithmetic(np.multiply)(zero, negative).mismatch(np.float32([-0.0])) is None
    assert arithmetic(np.multiply)(zero, negative).mismatch(np.float32([0])) is not None
    chosen = continuous(np.maximum)(zero, negative)
    assert arithmetic(np.multiply)(chosen, negative).mismatch(np.float32([0])) is None


def test_a_bias_may_be_summed_first_only_in_f32():
    a, b = Known(np.float32([[4096, -4096]])), Known(np.float32([[1], [1]]))
    bias = np.float32([[0.1]])
    first = (bias + 4096) - 4096
    assert arithmetic(np.add)(summed(np.matmul, 2)(a, b), Known(bias)).mismatch(first) is None
    narrow = arithmetic(np.add)(summed(np.matmul, 2, F16)(a, b), Known(bias.astype(F16)))
    assert narrow.mismatch(first.astype(F16)) is not None


@pytest.mark.parametrize("due", [np.nan, np.inf, -np.inf, 1])
def test_nothing_else_passes_for_a_nan_or_an_infinity(due):
    third = continuous(lambda x: x / 3)(Known(np.float32([1, 3 * due])))
    passed = [
        given
        for given in (np.nan, np.inf, -np.inf, 1, 3e38)
        if third.mismatch(np.float32([1 / 3, given])) is None
    ]
    np.testing.assert_array_equal(passed, [due])


@pytest.mark.parametrize("semantics", [continuous(np.multiply), summed(np.dot, 2)])
def test_an_infinity_times_what_may_be_zero_is_unfit(semantics):
    with pytest.raises(UnfitError), np.errstate(invalid="ignore"):
        semantics(INEXACT_ZERO, Known(np.float32([np.inf, 1])))


def test_a_fill_is_exact():
    padded = moved(lambda x: np.pad(x, (0, 1), constant_values=5))(INEXACT_ZERO)
    assert padded.error.tolist() == [1e-6, 1e-6, 0]


@pytest.mark.parametrize("dtype", [F16, BF16, E4M3, E5M2, E2M1], ids=str)
def test_rounding_by_table_agrees_with_ml_dtypes(dtype):
    x = np.outer(np.arange(-4096, 4097), 2.0 ** np.arange(-36, 8)).astype(F32)
    with np.errstate(over="ignore"):
        due = x.astype(dtype)
    np.testing.assert_array_equal(converted(x, dtype).astype(F32), due.astype(F32))
