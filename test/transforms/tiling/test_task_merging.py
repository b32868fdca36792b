"""Small kernels take one task, where that is faster."""

import numpy as np
import pytest

from support.tracing import floats, profile_of


@pytest.mark.parametrize("arch", [2201, 3510])
def test_small_kernels_become_one_task(arch):
    def reshaped(x):
        y = np.exp(x).reshape(8, 32)
        return (y / y.sum(-1, keepdims=True)).reshape(4, 64) + 1

    assert profile_of(reshaped, floats(16, 16), arch=arch).tasks == 1


def test_one_core_serves_only_where_its_shorter_launch_pays():
    def exp(x):
        return np.exp(x)

    assert profile_of(exp, floats(64, 128)).tasks == 1
    assert profile_of(exp, floats(64, 128), arch=3510).tasks > 1
    assert profile_of(exp, floats(480, 1024)).tasks == 48


def test_a_small_layer_takes_one_core_though_its_bias_is_reshaped():
    inputs = floats(48, 40) / 8, floats(40, 1) / 8, floats(1)
    assert profile_of(lambda x, w, b: x @ w + b, *inputs).tasks == 1
