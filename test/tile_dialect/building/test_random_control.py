"""Random nests of loops, branches and jumps give what the same statements give in Python."""

import random

import numpy as np
import pytest

from support import parse, reference, show
from support.running import compiled, simulated
from tilec.tile_dialect.building import Builder

SHAPE = (4, 8)
JUMPS = ("break", "continue", "return")


def random_block(rng, depth=0, in_loop=False):
    """Statements over two scalars and two tensors, as nested tuples."""
    block = []
    for _ in range(rng.randint(1, 3)):
        kind = rng.choice(["count", "add", "swap", *["if", "if", "for", "while"] * (depth < 3)])
        which, number = rng.randrange(2), rng.randint(1, 3)
        bodies = []
        if kind in ("if", "for", "while"):
            count = rng.randint(1, 2) if kind == "if" else 1
            bodies = [random_block(rng, depth + 1, in_loop or kind != "if") for _ in range(count)]
        block.append((kind, which, number, bodies))
    if depth and rng.random() < 0.35:
        block.append((rng.choice(JUMPS if in_loop else JUMPS[2:]), 0, 0, []))
    return block


def execute(block, k, t, n):
    """Runs a block in Python, and gives the jump that ended it."""
    for kind, which, number, bodies in block:
        jump = kind if kind in JUMPS else None
        if kind == "count":
            k[which] += k[1 - which] % 3 + number
        elif kind == "add":
            t[which] = t[which] + t[1 - which] * 0.5 + number
        elif kind == "swap":
            t.reverse()
        elif kind == "if":
            jump = execute([*bodies, []][k[which] % (number + 1) != 0], k, t, n)
        elif kind in ("for", "while"):
            for i in range(which, n, number):
                k[0] += i
                if (jump := execute(bodies[0], k, t, n)) in ("break", "return"):
                    break
            jump = jump if jump == "return" else None
        if jump:
            return jump
    return None


def build(b, block, k, t, n):
    """Builds a block, and says whether every path through it jumps."""
    for kind, which, number, bodies in block:
        if kind == "count":
            b.assign(k[which], k[which] + k[1 - which] % 3 + number)
        elif kind == "add":
            b.assign(t[which], t[which] + t[1 - which] * 0.5 + number)
        elif kind == "swap":
            b.assign(t, t[::-1])
        elif kind == "if":
            with b.if_(k[which] % (number + 1) == 0):
                jumps = build(b, bodies[0], k, t, n)
            if bodies[1:]:
                with b.else_():
                    jumps &= build(b, bodies[1], k, t, n)
                if jumps:
                    return True
        elif kind == "for":
            with b.for_(which, n, number) as loop:
                b.assign(k[0], k[0] + loop.index)
                build(b, bodies[0], k, t, n)
        elif kind == "while":
            with b.while_(lambda i: i < n, carried=(which,)) as loop:
                (i,) = loop.carried
                b.assign((k[0], i), (k[0] + i, i + number))
                build(b, bodies[0], k, t, n)
        else:
            getattr(b, f"{kind}_")(*((*k, *t) if kind == "return" else ()))
            return True
    return False


def program(block, rows=SHAPE[0]):
    b = Builder()
    with b.function("f") as f:
        t = [b.variable(f.tensor(name, (rows, SHAPE[1]), "f32")) for name in "xy"]
        n = f.scalar("n")
        k = [b.variable(n), b.variable(1)]
        if not build(b, block, k, t, n):
            b.return_(*k, *t)
    return show(b.module())


def check(block, module, run):
    x, y = np.random.default_rng(0).standard_normal((2, *SHAPE), np.float32)
    for n in (0, 1, 4):
        k, t = [n, 1], [x, y]
        execute(block, k, t, n)
        outputs = run(module, x, y, n)
        assert outputs[:2] == k
        np.testing.assert_array_equal(outputs[2:], t)


@pytest.mark.parametrize("seed", range(40))
def test_interpreted(seed):
    block = random_block(random.Random(seed))
    check(block, parse(program(block)), reference)


@pytest.mark.parametrize("seed", [*range(6), 41, 171, 177])
def test_simulated(seed):
    block = random_block(random.Random(seed))
    check(block, compiled(program(block, "rows" if seed % 2 else SHAPE[0])), simulated)
