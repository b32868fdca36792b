"""Tensors between kernels share global memory, and small tasks are merged."""

import numpy as np
import pytest

import tilec.frontend as tl

random = np.random.default_rng(0)


def normal(*shape):
    return random.standard_normal(shape, np.float32) / 8


def profiled(function, *inputs, arch=2201):
    kernel = tl.jit(function, arch=arch)
    np.testing.assert_allclose(kernel(*inputs), function(*inputs), rtol=1e-4, atol=1e-6)
    return kernel.profile(*inputs)


def layers(x, *weights):
    for w in weights:
        x = np.tanh(x @ w)
    return x


def test_a_chain_needs_two_intermediates():
    report = profiled(layers, normal(96, 64), *[normal(64, 64)] * 5)
    assert report.workspace_bytes == 2 * 96 * 64 * 4


def test_tensors_of_other_shapes_share_too():
    weights = normal(64, 128), normal(128, 32), normal(32, 96), normal(96, 16)
    assert profiled(layers, normal(96, 64), *weights).workspace_bytes == 2 * 96 * 128 * 4


def test_branches_that_could_run_together_do_not_share():
    def both(x, y, w):
        return np.stack([np.tanh(x @ w), np.tanh(y @ w)])

    report = profiled(both, normal(96, 64), normal(96, 64), normal(64, 64))
    assert report.workspace_bytes >= 2 * 96 * 64 * 4


def test_the_trips_of_a_loop_share():
    def repeated(trips):
        return lambda x, w: tl.fori_loop(0, trips, lambda _, x: layers(x, w, w), x)

    x, w = normal(32, 64), normal(64, 64)
    few, many = (profiled(repeated(trips), x, w).workspace_bytes for trips in (2, 5))
    assert few == many


@pytest.mark.parametrize("arch", [2201, 3510])
def test_small_kernels_become_one_task(arch):
    def reshaped(x):
        y = np.exp(x).reshape(8, 32)
        return (y / y.sum(-1, keepdims=True)).reshape(4, 64) + 1

    assert profiled(reshaped, normal(16, 16), arch=arch).tasks == 1


def test_one_core_serves_only_where_its_shorter_launch_pays():
    def exp(x):
        return np.exp(x)

    assert profiled(exp, normal(64, 128)).tasks == 1
    assert profiled(exp, normal(64, 128), arch=3510).tasks > 1
    assert profiled(exp, normal(480, 1024)).tasks == 48


def test_a_small_layer_takes_one_core_though_its_bias_is_reshaped():
    assert profiled(lambda x, w, b: x @ w + b, normal(48, 40), normal(40, 1), normal(1)).tasks == 1
