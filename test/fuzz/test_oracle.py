"""The fuzzer's own idea of the right values: neither wrong nor too forgiving."""

import numpy as np
import pytest

from fuzz.elements import BF16, E2M1, E4M3, E5M2, F16, F32, converted
from fuzz.oracle import Known, UnfitError, continuous, moved, summed

INEXACT_ZERO = Known(np.float32([0, 1]), np.array([1e-6, 1e-6]))


def test_only_a_sum_that_could_round_may_differ():
    total = summed(lambda x: x.sum(keepdims=True), 100)
    assert total(Known(np.full(100, 0.5, F32))).error is None
    tenths = total(Known(np.full(100, 0.1, F32)))
    assert tenths.mismatch(np.full(100, 0.1, F32).cumsum()[-1:]) is None
    assert tenths.mismatch(np.float32([10.0001])) is not None


@pytest.mark.parametrize("due", [np.nan, np.inf, -np.inf, 1])
def test_nothing_else_passes_for_a_nan_or_an_infinity(due):
    third = continuous(lambda x: x / 3)(Known(np.float32([1, 3 * due])))
    passed = [
        given
        for given in (np.nan, np.inf, -np.inf, 1, 3e38)
        if third.mismatch(np.float32([1 / 3, given])) is None
    ]
    np.testing.assert_array_equal(passed, [due])


@pytest.mark.parametrize("meaning", [continuous(np.multiply), summed(np.dot, 2)])
def test_an_infinity_times_what_may_be_zero_is_unfit(meaning):
    with pytest.raises(UnfitError), np.errstate(invalid="ignore"):
        meaning(INEXACT_ZERO, Known(np.float32([np.inf, 1])))


def test_a_fill_is_exact():
    padded = moved(lambda x: np.pad(x, (0, 1), constant_values=5))(INEXACT_ZERO)
    assert padded.error.tolist() == [1e-6, 1e-6, 0]


@pytest.mark.parametrize("dtype", [F16, BF16, E4M3, E5M2, E2M1], ids=str)
def test_rounding_by_table_agrees_with_ml_dtypes(dtype):
    x = np.outer(np.arange(-4096, 4097), 2.0 ** np.arange(-36, 8)).astype(F32)
    with np.errstate(over="ignore"):
        due = x.astype(dtype)
    np.testing.assert_array_equal(converted(x, dtype).astype(F32), due.astype(F32))
