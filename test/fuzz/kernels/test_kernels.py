"""A quick slice of `python -m fuzz.kernels`."""

import pytest

from fuzz.kernels.checking import outcome_of


@pytest.mark.parametrize("seed", range(30))
def test_a_program_gives_what_numpy_gives(seed):
    source, problem, _ = outcome_of(seed)
    assert problem is None, source
