"""Looking through what a function captures must not disturb it."""

import numpy as np
import pytest

import tilec.frontend as tl
from tilec.frontend.tracing.reach import Reach

X = np.arange(8, dtype=np.float32)


def test_a_frozen_dict_is_not_asked_to_change():
    class Frozen(dict):
        def __setitem__(self, key, value):
            raise TypeError("frozen")

    weights = Frozen(w=X + 1)
    np.testing.assert_array_equal(tl.jit(lambda x: x * weights["w"])(X), X * (X + 1))
    assert type(weights["w"]) is np.ndarray


def test_an_object_is_not_asked_for_attributes_that_it_lacks():
    class Config:
        __slots__ = ()

        def __getattr__(self, key):
            return {"scale": 3}[key]

    config = Config()
    np.testing.assert_array_equal(tl.jit(lambda x: x * config.scale)(X), X * 3)


def test_a_vocabulary_is_one_visit_and_a_change_to_it_still_shows():
    vocabulary = {str(n): n for n in range(1000)}

    def body(i, value):
        vocabulary["7"] += 1
        return value

    assert len(list(Reach([body]))) < 20
    with pytest.raises(tl.CompileError, match="changes 'vocabulary'"):
        tl.jit(lambda x: tl.fori_loop(0, 2, body, x))(X)


@pytest.mark.filterwarnings("ignore:NumPy computes")
def test_small_arguments_are_not_lost_in_f32():
    with pytest.raises(tl.CompileError, match="f32 changes a result"):
        tl.jit(lambda x: (x + np.float64(100)) - 100)(X * 1e-7)
