"""Seeded programs of one kernel or a few, in families that stress each part of the cost model."""

from collections.abc import Callable
from math import exp, log
from random import Random
from typing import NamedTuple

import numpy as np
from ml_dtypes import bfloat16

import tilec.frontend as tl

f16, f32 = np.float16, np.float32
UNARY = (np.exp, np.abs, np.tanh, np.sqrt, np.negative, lambda x: x * 3, lambda x: np.maximum(x, 0))
BINARY = (np.add, np.subtract, np.multiply, np.divide, np.maximum)


class Program(NamedTuple):
    name: str
    function: Callable
    shapes: list
    dtype: type

    def module(self):
        """The arguments take no memory."""
        zero = np.zeros((), self.dtype)
        return tl.jit(self.function).lower(*(np.broadcast_to(zero, x) for x in self.shapes))

    def __str__(self):
        shapes = ", ".join("x".join(map(str, shape)) for shape in self.shapes)
        return f"{self.name} of {shapes} {np.dtype(self.dtype)}"


class Dice(Random):
    def size(self, least, most):
        """Log-uniform. A third are powers of two, a third multiples of 16, and the rest ragged."""
        size = exp(self.uniform(log(least), log(most)))
        unit = 16 if size > 16 else 1
        return self.choice([2 ** round(log(size, 2)), round(size / unit) * unit, round(size)])

    def shape(self, rank, widest=4096):
        """Of 100,000 to 8 million elements."""
        elements, inner = self.size(1e5, 8e6), [self.size(32, widest)]
        for _ in range(rank - 2):
            inner.insert(0, self.size(2, max(3, (elements / np.prod(inner)) ** 0.7)))
        return max(2, round(elements / np.prod(inner))), *inner

    def float(self):
        return self.choice([f16, f32, f32, bfloat16])

    def chain(self, most):
        """A function of one array or more, with up to `most` unary ops."""
        unary = self.choices(UNARY, k=self.randint(1, most))
        binary = self.choices(BINARY, k=3)

        def apply(x, *others):
            for op, other in zip(binary, others):
                x = op(x, other)
            for op in unary:
                x = op(x)
            return x

        return apply


def softmax(x, axis=-1):
    e = np.exp(x - x.max(axis, keepdims=True))
    return e / e.sum(axis, keepdims=True)


def product(a, b, dtype=f32):
    return np.matmul(a, b, dtype=dtype)


def chain(dice):
    shapes = [dice.shape(dice.randint(2, 3))] * dice.randint(1, 3)
    return Program("chain", dice.chain(8), shapes, dice.float())


def broadcast(dice):
    shape = dice.shape(dice.randint(2, 4))
    lacking = (dice.sample(range(len(shape)), dice.randint(1, len(shape) - 1)) for _ in range(2))
    others = [tuple(1 if n in axes else x for n, x in enumerate(shape)) for axes in lacking]
    return Program("broadcast", dice.chain(3), [shape, *others], dice.float())


def reduction(dice):
    shape, before = dice.shape(dice.randint(2, 3)), dice.chain(2)
    axes = tuple(sorted(dice.sample(range(len(shape)), dice.randint(1, len(shape) - 1))))
    op = dice.choice([np.sum, np.max, np.mean])
    return Program(f"{op.__name__} over {axes}", lambda x: op(before(x), axes), [shape], f32)


def long_reduction(dice):
    """Too few results for the cores, so that it must be split."""
    few, many, op = dice.size(1, 24), dice.size(2e4, 3e5), dice.choice([np.sum, np.max])
    shape, axis = dice.choice([((few, many), 1), ((many // 8, few * 8), 0), ((few, many), None)])
    return Program(f"{op.__name__} over {axis}", lambda x: op(x * x, axis), [shape], f32)


def normalization(dice):
    def layer_norm(x, weight):
        centred = x - x.mean(-1, keepdims=True)
        return centred / np.sqrt((centred * centred).mean(-1, keepdims=True) + 1e-5) * weight

    def rms_norm(x, weight):
        wide = x.astype(f32)
        scale = np.sqrt((wide * wide).mean(-1, keepdims=True) + 1e-6)
        return (wide / scale).astype(x.dtype) * weight

    def softmax_of_columns(x):
        return softmax(x, -2)

    function = dice.choice([softmax, softmax_of_columns, layer_norm, rms_norm])
    shape = dice.shape(3 if function is softmax_of_columns else 2, 8192)
    shapes = [shape, shape[-1:]] if function in (layer_norm, rms_norm) else [shape]
    return Program(function.__name__, function, shapes, dice.float())


def layout(dice):
    (a, b, c), work = dice.shape(3, 1024), dice.chain(2)
    name, function, shapes = dice.choice(
        [
            ("transpose", lambda x, y: work(x.T, y), [(a * b, c), (c, a * b)]),
            ("permute", lambda x, y: work(x.swapaxes(0, 1), y), [(a, b, c), (b, a, c)]),
            ("slice", lambda x: work(x[:, :c], x[:, c:]), [(a * b, 2 * c)]),
            ("concat", lambda x, y: work(np.concatenate([-x, y], 1)), [(a * b, c)] * 2),
            ("reshape", lambda x, y: work(np.exp(x).reshape(a, b, c), y), [(a, b * c), (b, 1)]),
        ]
    )
    return Program(name, function, shapes, dice.choice([f16, f32]))


def several_results(dice):
    shape, first, second = dice.shape(2), dice.chain(2), dice.chain(3)
    name, function = dice.choice(
        [
            ("two results", lambda x, y: (first(x, y), second(y, x))),
            ("sum and softmax", lambda x, y: (x + y, softmax(x + y))),
            ("result and its maxima", lambda x, y: (z := first(x, y), z.max(-1))),
        ]
    )
    return Program(name, function, [shape] * 2, dice.float())


def _matmul(dice, name, batch, m, k, n):
    dtype, flips = dice.choice([f16, f16, bfloat16, f32, np.int8]), dice.choices([0, 0, 1], k=2)
    result = np.int32 if dtype is np.int8 else dice.choice([dtype, f32])

    def function(*operands):
        return product(*(x.swapaxes(-1, -2) if f else x for x, f in zip(operands, flips)), result)

    sides = zip((batch, dice.choice([batch, batch, ()])), ((m, k), (k, n)), flips)
    shapes = [(*own, *(sizes[::-1] if flip else sizes)) for own, sizes, flip in sides]
    return Program(f"{name} {''.join('NT'[x] for x in flips)}", function, shapes, dtype)


def matmul(dice):
    return _matmul(dice, "matmul", (), *(dice.size(128, 2048) for _ in range(3)))


def batched_matmul(dice):
    return _matmul(dice, "batched", (dice.size(2, 64),), *(dice.size(32, 512) for _ in range(3)))


def thin_matmul(dice):
    """A few rows, a short K, or so long a K that it must be split."""
    ranges = dice.choice(
        [
            [(1, 64), (512, 4096), (512, 4096)],
            [(512, 4096), (16, 128), (256, 2048)],
            [(16, 256), (2048, 16384), (16, 256)],
        ]
    )
    return _matmul(dice, "thin", (), *(dice.size(*x) for x in ranges))


def attention(dice):
    def function(q, k, v):
        return product(softmax(product(q, k.swapaxes(-1, -2)) * 0.125).astype(f16), v)

    heads, width = dice.size(1, 16), dice.choice([32, 64, 80, 128])
    q, kv = ((heads, dice.size(128, 1024), width) for _ in range(2))
    return Program("attention", function, [q, kv, kv], f16)


def matmul_and_chain(dice):
    (m, k, n), work = (dice.size(*x) for x in ((256, 4096), (64, 512), (128, 1024))), dice.chain(4)
    a, b = (m, k), (k, n)
    name, function, shapes = dice.choice(
        [
            ("epilogue", lambda a, b, c: work(product(a, b), c.astype(f32)), [a, b, (m, n)]),
            ("prologue", lambda a, b: product(work(np.exp(a)), b), [a, b]),
            ("softmax of product", lambda a, b: softmax(product(a, b)), [a, b]),
            (
                "gate",
                lambda a, b, c: (np.tanh(product(a, b)) * product(a, c)).astype(f16),
                [a, b, b],
            ),
            ("mlp", lambda a, b, c: product(np.tanh(product(a, b)).astype(f16), c), [a, b, (n, k)]),
        ]
    )
    return Program(name, function, shapes, f16)


FAMILIES = {
    "vector": [chain, broadcast, reduction, long_reduction, normalization, layout, several_results],
    "cube": [matmul, batched_matmul, thin_matmul],
    "mixed": [attention, matmul_and_chain, matmul_and_chain],
}
