"""Tensors between kernels share global memory."""

import numpy as np

import tilec.frontend as tl
from support.tracing import profile_of

random = np.random.default_rng(0)


def normal(*shape):
    return random.standard_normal(shape, np.float32) / 8


def layers(x, *weights):
    for w in weights:
        x = np.tanh(x @ w)
    return x


def test_a_chain_needs_two_intermediates():
    report = profile_of(layers, normal(96, 64), *[normal(64, 64)] * 5)
    assert report.workspace_bytes == 2 * 96 * 64 * 4


def test_tensors_of_other_shapes_share_too():
    weights = normal(64, 128), normal(128, 32), normal(32, 96), normal(96, 16)
    assert profile_of(layers, normal(96, 64), *weights).workspace_bytes == 2 * 96 * 128 * 4


def test_branches_that_could_run_together_do_not_share():
    def both(x, y, w):
        return np.stack([np.tanh(x @ w), np.tanh(y @ w)])

    report = profile_of(both, normal(96, 64), normal(96, 64), normal(64, 64))
    assert report.workspace_bytes >= 2 * 96 * 64 * 4


def test_the_trips_of_a_loop_share():
    def repeated(trips):
        return lambda x, w: tl.fori_loop(0, trips, lambda _, x: layers(x, w, w), x)

    x, w = normal(32, 64), normal(64, 64)
    few, many = (profile_of(repeated(trips), x, w).workspace_bytes for trips in (2, 5))
    assert few == many
