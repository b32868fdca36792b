"""Random functions for `tl.jit`, with Python state that they and their caller change.

The source is run twice, for two worlds that start alike. One calls the function as it is, and the
other jitted. No op rounds differently from NumPy, so results and state must be equal bit for bit.
"""

import itertools
from textwrap import indent
from types import SimpleNamespace

import numpy as np

import tilec.frontend as tl

from .outcome import Outcome, difference

SHAPE = 4, 8

_TEMPLATE = """\
GLOBAL, WEIGHTS = 2, array()

class Model:
    def __init__(self):
        self.w, self.count = array(), 0

def world():
    free, table, model, log = 3, array(), Model(), []
    nested, steps = {{"rows": (array(),)}}, itertools.count(1)

    def kernel(x, ids, config):
        nonlocal free
        a, b = x.copy(), x + 1
{body}
        return a, b

    def change(config):
        global GLOBAL, WEIGHTS
        nonlocal free, table
{changes}

    def state():
        return free, table, model.w, model.count, len(log), next(steps), rng.integers(99)

    return kernel, change, state
"""

_NUMBERS = "3", "GLOBAL", "free", "config.scale", "model.count"
_ARRAYS = "x", "WEIGHTS", "table", "model.w", "config.bias", "nested['rows'][0]"
_DRAWS = "next(steps)", "int(rng.integers(1, 5))"
_EFFECTS = "table[1] += 1", "model.w *= 2", "model.count += 1", "log.append(0)"
_CHANGES = (
    "GLOBAL += 1",
    "free += 2",
    "config.scale += 1",
    "WEIGHTS = array()",
    "WEIGHTS[2] = 7",
    "table = array()",
    "table[:] = 1",
    "table *= -1",
    "model.w = array()",
    "config.bias[0, 0] += 1",
    "nested['rows'] = (array(),)",
)


class _Writer:
    def __init__(self, random, dtype):
        self.random, self.names = random, itertools.count()
        self.is_float = dtype == "float32"
        self.has_effect_in_region = False

    def block(self, depth, index):
        count = self.random.randint(1, 2 if depth else 3)
        return "\n".join(self.statement(depth, index) for _ in range(count))

    def statement(self, depth, index):
        draw = self.random.random()
        if draw < 0.25 and depth < 2:
            return self.region(depth, index)
        if draw > (0.97 if depth else 0.85):
            self.has_effect_in_region |= depth > 0
            return self.random.choice([*_EFFECTS, *(f"a += {draw}" for draw in _DRAWS)])
        part = self.random.choice(["", "", "[1:3]", "[:, :4]", f"[{index}]"])
        target = self.random.choice("ab") + part
        if self.random.random() < 0.25:
            symbols = ["/"] if self.is_float else ["//", "%", "<<", ">>"]
            symbol = self.random.choice([*symbols, "**"])
            return f"{target} {symbol}= {2 if symbol == '**' else self.random.randint(2, 4)}"
        symbol = self.random.choice(["+", "-", "*", *([] if self.is_float else "&|^")])
        return f"{target} {symbol}= {self.operand(part)}"

    def operand(self, part):
        if self.random.random() < 0.3:
            return self.random.choice(_NUMBERS)
        array = self.random.choice([*_ARRAYS, "a", "b"])
        return array + "[ids]" * (self.random.random() < 0.25) + part

    def region(self, depth, index):
        name, kind = f"f{next(self.names)}", self.random.choice(["for", "while", "cond"])

        def function(head, index, result="a, b"):
            body = f"a, b = s[:2]\n{self.block(depth + 1, index)}\nreturn {result}"
            return f"def {head}:\n{indent(body, '    ')}\n"

        stop = self.random.choice(["0", "3", "ids[0]"])
        if kind == "for":
            loop = f"tl.fori_loop(0, {stop}, {name}, (a, b))"
            return f"{function(f'{name}(i, s)', 'i')}a, b = {loop}"
        if kind == "while":
            loop = f"tl.while_loop(lambda s: s[2] < {stop}, {name}, (a, b, 0))"
            return f"{function(f'{name}(s)', index, 'a, b, s[2] + 1')}a, b, _ = {loop}"
        test = self.random.choice(["x[0, 0] > 0", "ids[1] < free % 4", f"{index} == 1"])
        arms = function(f"{name}(s)", index) + function(f"{name}_else(s)", index)
        return f"{arms}a, b = tl.cond({test}, {name}, {name}_else, (a, b))"


def _calls(source, seed, dtype, decorate):
    """The results of three calls, each with the state after it."""
    rng = np.random.default_rng(seed)

    def array():
        return rng.integers(-9, 10, SHAPE).astype(dtype)

    scope = {"np": np, "tl": tl, "itertools": itertools, "rng": rng, "array": array}
    exec(compile(source, f"<kernel {seed}>", "exec"), scope)
    (kernel, change, state), config = scope["world"](), SimpleNamespace(scale=2, bias=array())
    kernel, seen = decorate(kernel), []
    for changes in (True, False, False):
        results = kernel(array(), rng.integers(0, SHAPE[0], SHAPE[0], np.int32), config)
        seen += map(np.array, (*results, *state()))
        if changes:
            change(config)
    return seen


def check(random, seed):
    dtype, arch = random.choice(["float32", "int32"]), random.choice([2201, 3510])
    writer = _Writer(random, dtype)
    body, changes = writer.block(0, "1"), "\n".join(random.sample(_CHANGES, 4))
    source = _TEMPLATE.format(body=indent(body, " " * 8), changes=indent(changes, " " * 8))
    due = _calls(source, seed, dtype, lambda kernel: kernel)
    try:
        found = _calls(source, seed, dtype, tl.jit(arch=arch))
    except tl.CompileError as error:
        is_due = writer.has_effect_in_region and "its function changes" in str(error)
        return Outcome(source, None if is_due else str(error), is_refused=True)
    return Outcome(source, difference(found, due))
