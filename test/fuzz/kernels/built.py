"""Random builder programs, each written a second time in plain NumPy.

They change variables and windows by augmented assignment. Now and then one rebinds a name instead,
which the builder must refuse unless it gives what Python gives.
"""

import itertools
from textwrap import indent

import numpy as np

import tilec.frontend as tl
from tilec.tile_dialect.building import Builder

from .outcome import Outcome, difference

SHAPE = 8, 8

_BUILT = """\
with b.function("f") as f:
    raw, n = f.raw_tensor("raw", (8, 8), "f32"), f.scalar("n")
    u, v = (b.variable(b.load(raw, (at, 0), (2, 8))) for at in (0, 2))
    w = b.window(raw, (4, 0), (2, 8))
    row, k, s, fixed, plain = b.variable(0), b.variable(n), b.variable(1.5), n + 1, 1
{}
    b.return_(u, v, row + fixed + plain, k, s)
"""
_PLAIN = """\
def f(raw, n):
    u, v, w = raw[0:2].copy(), raw[2:4].copy(), raw[4:6]
    row, k, s, fixed, plain = 0, n, np.float32(1.5), n + 1, 1
{}
    return u, v, row + fixed + plain, k, s, raw
"""
_REBINDINGS = "fixed += 1", "plain += 2", "k = k + 1", "u = u + v", "plain = 5", "fixed = n - 1"


class _Writer:
    """Each method gives the source for the builder, and that for NumPy."""

    def __init__(self, random):
        self.random, self.names = random, itertools.count()
        self.rebinds = False

    def block(self, depth, in_loop):
        count = self.random.randint(1, 3)
        pairs = [self.statement(depth, in_loop) for _ in range(count)]
        return [indent("\n".join(lines), "    ") for lines in zip(*pairs)]

    def statement(self, depth, in_loop):
        choice, draw = self.random.choice, self.random.random()
        if draw < (0.6, 0.25, 0)[depth]:
            return self.region(depth, in_loop)
        kind = choice(["tensor", "tensor", "window", "integer", "offset", "float"])
        if depth and draw > 0.96:
            self.rebinds = True
            return [choice(_REBINDINGS)] * 2
        if in_loop and draw > 0.9:
            test, jump = self.condition(), choice(["break", "continue"])
            return f"with b.if_({test}):\n    b.{jump}_()", f"if {test}:\n    {jump}"
        if kind == "window":
            at, change = f"(row + {choice(['0', 'fixed', 'plain'])}) % 7", self.change("part")
            return (
                f"part = b.window(raw, ({at}, 0), (2, 8))\n{change}",
                f"part = raw[{at} :][:2]\n{change}",
            )
        if kind == "tensor":
            return [self.change(choice("uvw"))] * 2
        if kind == "offset":
            return [f"row += {choice(['1', '4', 'k % 3'])}"] * 2
        if kind == "float":
            return [f"s {choice('+-*/')}= {choice(['2', '0.5', '-3'])}"] * 2
        symbol = choice(["+", "-", "*", "//", "%", "<<", ">>", "&", "|", "^"])
        return [f"k {symbol}= {choice(['2', '3', 'row % 2 + 1'])}\nk %= 1000"] * 2

    def change(self, target):
        if self.random.random() < 0.2:
            return f"{target} /= {self.random.choice(['2', '-4'])}"
        operand = self.random.choice(["u", "v", "w", "s", "3"])
        return f"{target} {self.random.choice('+-*')}= {operand}"

    def condition(self):
        return self.random.choice(["k % 2 == 0", "row < 3", "n > 1", "s > 1"])

    def region(self, depth, in_loop):
        kind, name = self.random.choice(["for", "while", "if", "else"]), f"i{next(self.names)}"
        stop, test = self.random.choice(["2", "n"]), self.condition()
        built, plain = self.block(depth + 1, in_loop or kind in ("for", "while"))
        if kind == "for":
            return f"with b.for_({stop}):\n{built}", f"for _ in range({stop}):\n{plain}"
        if kind == "while":
            step = f"\n    {name} += 1\n"
            return (
                f"{name} = b.variable(0)\nwith b.while_(lambda: {name} < {stop}):{step}{built}",
                f"{name} = 0\nwhile {name} < {stop}:{step}{plain}",
            )
        built, plain = f"with b.if_({test}):\n{built}", f"if {test}:\n{plain}"
        if kind == "if":
            return built, plain
        other = self.block(depth + 1, in_loop)
        return f"{built}\nwith b.else_():\n{other[0]}", f"{plain}\nelse:\n{other[1]}"


def check(random, seed):
    writer, scope = _Writer(random), {"np": np, "b": Builder()}
    built, plain = writer.block(0, False)
    source = _BUILT.format(built)
    exec(_PLAIN.format(plain), scope)
    function = scope["f"]
    try:
        exec(compile(source, f"<builder {seed}>", "exec"), scope)
    except tl.CompileError as error:
        return Outcome(source, None if writer.rebinds else str(error), is_refused=True)
    executable = tl.compile(scope["b"].module(), arch=random.choice([2201, 3510]))
    raw = np.random.default_rng(seed).integers(-9, 10, SHAPE).astype(np.float32)
    # Storage is an output only if the program writes it.
    found = [x for n in (0, 3) for x in (*executable(raw, n), raw)[:6]]
    return Outcome(source, difference(found, [x for n in (0, 3) for x in function(raw.copy(), n)]))
