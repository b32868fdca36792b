"""Layer norm in plain NumPy, compiled once and run at several numbers of rows."""

import numpy as np

import tilec.frontend as tl


@tl.jit(arch=2201, dynamic={"x": 0})
def layer_norm(x, gain, bias, epsilon=1e-5):
    centred = x - x.mean(-1, keepdims=True)
    variance = np.mean(centred**2, -1, keepdims=True)
    return centred / np.sqrt(variance + epsilon) * gain + bias


if __name__ == "__main__":
    random = np.random.default_rng(0)
    gain, bias = random.standard_normal((2, 768), np.float32)
    for rows in (0, 1, 300):
        x = random.standard_normal((rows, 768), np.float32)
        expected = layer_norm.__wrapped__(x, gain, bias)
        np.testing.assert_allclose(layer_norm(x, gain, bias), expected, 1e-5, 1e-5, strict=True)
        print(f"{rows} rows: {layer_norm.profile(x, gain, bias).cycles} simulated cycles")
