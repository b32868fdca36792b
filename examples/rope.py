"""Rotary position embedding in plain NumPy. The tables are captured, and indexed by position."""

import numpy as np

import tilec.frontend as tl

HEADS, WIDTH, CONTEXT = 4, 64, 256
ANGLES = np.outer(np.arange(CONTEXT), 10000.0 ** (-np.arange(0, WIDTH, 2) / WIDTH))
COS, SIN = np.cos(ANGLES).astype(np.float32), np.sin(ANGLES).astype(np.float32)


@tl.jit
def rope(x, positions):
    """Rotates each pair of neighbours in `x[token, head, :]` by the angles of its position."""
    cos, sin = (tl.asarray(table)[positions, None] for table in (COS, SIN))
    even, odd = x[..., ::2], x[..., 1::2]
    return np.stack([even * cos - odd * sin, even * sin + odd * cos], -1).reshape(x.shape)


if __name__ == "__main__":
    random = np.random.default_rng(0)
    x = random.standard_normal((48, HEADS, WIDTH), np.float32)
    positions = random.integers(0, CONTEXT, 48)
    rotated = x.view(np.complex64) * np.exp(1j * ANGLES[positions, None]).astype(np.complex64)
    np.testing.assert_allclose(
        rope(x, positions), rotated.view(np.float32), 1e-5, 1e-5, strict=True
    )
    print(f"{rope.profile(x, positions).cycles} simulated cycles")
