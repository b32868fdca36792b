"""Each traced call gives NumPy's values, shape and type, compiled and on the simulator."""

import ml_dtypes
import numpy as np
import pytest
import scipy.special

import tilec.frontend as tl
from support.tracing import check, floats, integers

EDGES = [0, 1, -1, 2**24, 2**24 + 1, 2**31 - 1, -(2**31), 2**31 - 2]
ARRAYS = {
    "x": floats(6, 20),
    "y": floats(6, 20, seed=1),
    "v": floats(20),
    "w": floats(20, 5),
    "t": floats(2, 3, 8),
    "r": floats(2, 3, 1, 2, 3, 4),
    "s": np.float32(1.5),
    "e": floats(0, 20),
    "h": floats(6, 20, dtype=np.float16),
    "g": floats(6, 20, dtype=ml_dtypes.bfloat16),
    "n": np.array([0.0, -0.0, np.nan, np.inf, -np.inf, 0.5, 2.5, -1.5], np.float32),
    "i": integers(6, 20),
    "j": np.array(EDGES, np.int32),
    "k": integers(4, low=-6, high=6, dtype=np.int64),
    "l": np.array([*EDGES, 2**32, -(2**32) - 5, 2**62 + 12345, -(2**63)], np.int64),
    "b": integers(6, 20, low=-128, high=128, dtype=np.int8),
    "u": integers(6, 20, low=0, high=256, dtype=np.uint8),
    "m": floats(6, 20, seed=2) > 0,
}
CAPTURED = {"W": floats(20, 7), "np": np, "tl": tl, "special": scipy.special, "f32": np.float32}

EXPRESSIONS = """
x + y, x - v, 2 * x, 1 - x, x / y, 3 / x, -x, +x, abs(x), x * s, x + W[:, 0]
x ** 2, abs(x) ** 0.5, x ** -1, abs(x) ** y, 2 ** x, x ** 3, x % 0.75, x // 0.3, np.fmod(x, y)
np.exp(x), np.log(abs(x)), np.tanh(x), np.sin(x), np.arctan2(x, y), np.square(x), np.hypot(x, 1)
np.log2(abs(x)), np.log10(abs(x)), np.logaddexp(x, y), special.erf(x), special.expit(x)
np.isnan(n), np.isinf(n), np.isfinite(n), np.signbit(n), np.sign(n), np.rint(n), np.floor(n)
np.fmax(n, 1), np.minimum(n, 1), np.nan_to_num(n), np.logaddexp(n, n), n // 0, np.round(x, 2)
x > y, x <= 0, 0.5 < x, x == x, n != n, h >= x, g < 0, i > 0.3, i == 3, b < u, u > -1, b < 300
j[:, None] < j, j[:, None] >= j, j[:, None] == j, j > 2**24, 2**24 >= j, j != 2**31 - 1
m & (x > 0), m | (x > 0), m ^ (x > 0), ~m, m + m, m * x, m * 2, np.logical_or(x, i), m == m[0]
h + h, h * 2.5, h + x, h + b, g * g, g + x, np.exp(h), np.sin(g), np.sqrt(u), h.sum(-1), g.max(0)
i + 1, i * i, i // 4, i % -3, -i, abs(i), i ** 3, np.sign(i), j + j, j * 3, np.maximum(i, b)
b + b, b * u, u - 7, -u, ~u, abs(b), b // 3, u >> 2, b << 3, j & 0xFF0, j ^ j[::-1], u | 1, ~j
l[:, None] + l, l[:, None] - l, l[:, None] * l, -l, l + 1, l // 7, l % 32768, l >> 3
g @ g.T, np.clip(g, 0.0, 1.0), m ** 2, s.cumsum(-1), np.roll(x, (1, -2), (0, 1))
l[:, None] < l, l == 2**32, l > 0, np.maximum(l, 7), np.where(l > 1, l, -1), l.max(), l.min()
x.astype(np.float16), (x * 9).astype(np.int32), (x * 9).astype(np.int8), i.astype(f32)
x.astype(bool)
j.astype(np.int8), j.astype(np.uint8), l.astype(np.int32), b.astype(int), m.astype(np.int8)
g.astype(np.float16)
x.sum(), x.sum(0), x.max(-1, keepdims=True), t.min((0, 2)), t.prod(1), t.sum(()), np.ptp(x, 1)
x.mean(), t.mean((0, -1), keepdims=True), x.var(1), np.std(x, 0, ddof=1), h.mean(1), i.mean(1, f32)
j.sum(), i.sum(0), u.sum(1), b.sum(dtype=np.int8), m.sum(), l.sum(), i.max(1), b.min(), m.max(0)
m.any(), m.all(0), np.any(x > 2, 1), np.count_nonzero(i, 1), np.add.reduce(x)
np.maximum.reduce(x, 1)
np.linalg.norm(x), np.linalg.norm(x, axis=1, keepdims=True), np.linalg.norm(v, 1)
np.linalg.norm(v, np.inf)
x.cumsum(1), np.cumsum(x), np.cumsum(j), m.cumsum(0), np.cumprod(t, 1), np.diff(x), np.diff(i, 2, 0)
x.argmax(), x.argmin(0), np.argmax(t, 1, keepdims=True), i.argmax(1), j.argmax(), m.argmax(1)
n.argmax()
np.sort(x), np.sort(t, 1), np.argsort(x, 0), np.sort(n), np.argsort(b, kind="stable"), np.sort(g)
np.sort(j), np.argsort(l, kind="stable")
x @ w, x @ y.T, x.T @ y, x @ W, v @ w, x @ v, v @ v, h @ h.T, np.dot(x, w), t @ t.mT, t @ w[:8]
b.astype(np.int32) @ b.T.astype(np.int32), b @ b.T, i @ i.T, m @ m.T, h @ w, np.outer(v, v)
np.einsum("bij,bkj->bik", t, t), np.einsum("ij,ij->i", x, y), np.einsum("...j,jk", t, w[:8])
np.einsum("ij->j", x)
np.tensordot(t, t, ([0, 2], [0, 2])), np.inner(x, y), np.dot(x[:, :3], t), np.subtract.outer(v, v)
np.where(m, x, y), np.where(m, x, 0), np.where(x > 0, 1, h), np.where(m, 1, 0)
np.where(m, 0.0, -np.inf)
np.clip(x, -1, 1), x.clip(min=0), np.clip(x, v, None), np.clip(u, -5, 100), np.triu(x)
np.tril(t, -1)
x.reshape(-1), x.reshape(2, -1, 5), x.T, t.transpose(1, 0, 2), np.swapaxes(t, 0, 2)
np.moveaxis(t, 0, -1), m.T
x[..., None], np.expand_dims(v, (0, 2)), r.squeeze(), x.flatten(), np.broadcast_to(v, (3, 20)), x, x
x[1], x[-1, 3], x[1:4, 5:], x[:, ::2], x[..., 1::4], x[:, 1::3], x[::-1], x[:, 15:2:-4]
x[None, 2:99, -2]
x[k], x[:, k], x[k, k], x[[0, -1]], t[0, :, k], t[:, [[0], [2]], k], x[k[0]], x[ARRAY_MASK]
np.take(x, k, 1), np.take_along_axis(x, np.argsort(y), 1), x[np.arange(6), x.argmax(1)]
tl.asarray(W)[k]
np.concatenate([x, y]), np.concatenate([x, h, e.T[:6]], 1), np.stack([x, y], -1), np.hstack([v, s])
np.vstack([v, x])
np.split(x, 2, 1), np.array_split(v, 3), np.split(v, [2, 9]), np.flip(t), np.roll(x, 3, 1)
np.diagonal(x, 1)
np.tile(v, (2, 2)), np.repeat(x, 2, 1), np.pad(x, ((1, 0), (2, 3))), np.stack([x.sum(), s])
np.zeros_like(x), np.ones_like(i, f32), np.full_like(h, 2), np.zeros((2, 3), f32, like=x)
np.arange(5, like=x)
x * np.arange(20, dtype=f32), i + np.arange(20), k[:, None] == np.arange(6), s * 2, x.sum() / x.size
r + r[0, :, :, :1, :, :1], r.sum((1, 4)), r.transpose(5, 0, 3, 1, 4, 2), r @ r.mT, r[..., 1, ::2]
r.argmax(3)
e + 1, e.sum(0), e.sum(1), e @ w, e.T @ e, x[3:3], e.any()
"""


def function_of(text):
    names = [name for name in compile(text, "<case>", "eval").co_names if name in ARRAYS]
    scope = {**CAPTURED, "ARRAY_MASK": ARRAYS["m"]}
    return eval(f"lambda {', '.join(names)}: ({text})", scope), [ARRAYS[name] for name in names]


@pytest.mark.parametrize("text", EXPRESSIONS.strip().splitlines())
def test_against_numpy(text):
    function, arguments = function_of(text)
    check(function, *arguments)
