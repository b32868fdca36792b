"""Newton's method for square roots: a `while` that breaks as soon as the whole tensor has settled.

How many iterations it takes depends on the data.
"""

import numpy as np

import tilec.frontend as tl
from tilec.tile_dialect.building import Builder

SHAPE = (64, 256)
TOLERANCE = 1e-3

b = Builder()
with b.function("square_root") as f:
    x = f.tensor("x", SHAPE, "f32")
    limit = f.scalar("limit")
    with b.while_(lambda root, iterations: iterations < limit, carried=(x, b.scalar(0))) as loop:
        root, iterations = loop.carried
        better = (root + x / root) * 0.5
        change = b.rowmaxline(b.rowmax_single(b.abs(better - root)), axis=0)
        with b.if_(change[0, 0] < TOLERANCE):
            b.break_(better, iterations + 1)
        b.yield_(better, iterations + 1)
    b.return_(*loop.results)


def square_root(x, limit):
    root, iterations = x, 0
    while iterations < limit:
        root, last, iterations = (root + x / root) * 0.5, root, iterations + 1
        if np.abs(root - last).max() < TOLERANCE:
            break
    return root, iterations


kernel = tl.compile(b.module())
for largest, most in ((2, 50), (1000, 50), (1000, 3), (1000, 0)):
    data = np.random.default_rng(0).uniform(1, largest, SHAPE).astype(np.float32)
    (roots, count), (due, due_count) = kernel(data, most), square_root(data, most)
    np.testing.assert_allclose(roots, due, rtol=1e-6)
    assert count == due_count
    print(f"roots of 1 to {largest} match NumPy after {count} of at most {most} iterations")
