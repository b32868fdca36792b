"""A program that is being written, as MLIR and as NumPy side by side."""

import re
from collections.abc import Callable
from contextlib import contextmanager
from math import prod
from typing import NamedTuple

import numpy as np

from tilec.tile_dialect.registry import lookup

from .elements import (
    BOOL,
    E8M0,
    F16,
    F32,
    FLOATS,
    FP4,
    HIF8,
    I4,
    I16,
    I32,
    SPELLING,
    cast_route,
    converted,
    is_float,
)
from .oracle import (
    Known,
    UnfitError,
    continuous,
    finite,
    moved,
    require,
    traced_factor,
    with_constant,
)

NON_FINITE = -np.inf, np.nan, np.inf


class Value(NamedTuple):
    name: str
    type: str
    shape: tuple = ()
    dtype: np.dtype | None = None

    @property
    def rank(self):
        return len(self.shape)

    @property
    def size(self):
        return prod(self.shape)


class Statement(NamedTuple):
    text: str
    run: Callable[[dict], None]
    """Does the same on a table of `Known`s and numbers by name."""


def names(values):
    return ", ".join(x.name for x in values)


def types(values):
    return ", ".join(x.type for x in values)


def text_of(block):
    return "\n".join("  " + line for statement in block for line in statement.text.splitlines())


def mentions(text):
    return re.findall(r"%\w+", text)


def run_block(block, table):
    for statement in block:
        statement.run(table)


def _attribute(value):
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float) and not np.isfinite(value):
        return f"0x{np.float32(value).view(np.uint32):08X} : f32"
    if isinstance(value, float):
        return np.format_float_positional(value, trim="0")
    return f'"{value}"' if isinstance(value, str) else str(value)


class Draft:
    def __init__(self, choices, arch, room):
        self.integer, self.chance, self.pick = choices.integer, choices.chance, choices.pick
        self.shuffled, self.seed = choices.shuffled, choices.seed
        self.arch = arch
        self.room = room
        """The most elements that a tensor may have."""
        self.unknown = None
        """The size that the program writes as `?`."""
        self.has_non_finite = False
        """Whether arguments and scalars may be NaN or infinite."""
        self.moves, self.shapes, self.functions = [], [], []
        self.arguments, self.inputs, self.table = [], {}, {}
        self.block, self.values, self.counters, self.written = [], [], [], []
        self.results = []
        """What the function returns besides its last value."""
        self.updated = {}
        """For each value that comes from another by updates, that other."""
        self._count = 0

    # Values

    def name(self):
        self._count += 1
        return f"%v{self._count}"

    def value(self, data, name=None):
        require(0 < data.size <= 2 * self.room)
        self.shapes.append(data.shape)
        sizes = "".join("?x" if size == self.unknown else f"{size}x" for size in data.shape)
        type_ = f"tensor<{sizes}{SPELLING[data.dtype]}>"
        return Value(name or self.name(), type_, data.shape, data.dtype)

    def random(self):
        return np.random.default_rng([self.seed, len(self.arguments)])

    def parameter(self, value, content):
        self.arguments.append(value)
        self.table[value.name] = self.inputs[value.name] = content
        return value

    def given(self, data):
        """A new argument."""
        value = self.value(data, f"%in{len(self.arguments)}")
        return self.parameter(value, Known(np.ascontiguousarray(data), has_signed_zeros=True))

    def argument(self, *description, **stated):
        return self.given(self.contents(*description, **stated))

    def contents(self, shape, dtype=F32, low=-4, high=4, is_finite=False):
        """Mostly of small numbers with few bits, which keep what follows exact."""
        require(prod(shape) <= 2 * self.room)
        if dtype == E8M0:
            data = 2.0 ** self.random().integers(low, high + 1, shape)
        elif is_float(dtype) and self.chance(0.15):
            data = self.random().uniform(low, high, shape)
        else:
            steps = 2 if is_float(dtype) else 1
            low = max(low, 0) if dtype.kind == "u" else low
            data = self.random().integers(low * steps, high * steps + 1, shape) / steps
        if is_float(dtype) and self.has_non_finite and not is_finite:
            self._spoil(data)
        with np.errstate(all="ignore"):
            return data.astype(dtype) if dtype in (*FLOATS, BOOL) else converted(data, dtype)

    def _spoil(self, data):
        """Puts NaNs or infinities in single places, in the last, or in the start of a line."""
        rng = self.random().spawn(1)[0]
        for _ in range(self.integer(0, 3) if self.arguments else self.integer(1, 3)):
            number, place = self.pick(NON_FINITE), [*rng.integers(data.shape)]
            match self.pick(["one", "last", "line", "start", "many"]):
                case "last":
                    place[rng.integers(data.ndim)] = place[-1] = -1
                case "line":
                    place[rng.integers(data.ndim)] = slice(None)
                case "start":
                    place[-1] = slice(place[-1] + 1)
                case "many":
                    place = [rng.random(data.shape) < 0.3 / max(data.shape)]
            data[*place] = number

    def number(self, dtype):
        """For an attribute."""
        if dtype not in FLOATS:
            return self.integer(0, 5)
        if self.has_non_finite and self.chance(0.3):
            return self.pick(NON_FINITE)
        return self.integer(-6, 6) / 4

    def index(self, number):
        """A constant, or an argument."""
        if self.chance(0.5):
            return self.parameter(Value(f"%in{len(self.arguments)}", "index"), number)
        return self.scalar(f"arith.constant {number} : index", "index", lambda: number)

    def size(self, most):
        """A ragged size, or now and then a round one."""
        size = self.integer(1, most)
        return size - size % 16 if self.chance(0.3) and size > 16 else size

    def partner(self, x, broadcasts=True):
        """Another operand for x: an earlier value if one fits, or a new argument."""

        def fits(y):
            pairs = zip(x.shape, y.shape)
            same = all(a == b or (broadcasts and b == 1) for a, b in pairs)
            return y.dtype == x.dtype and y.rank == x.rank and same

        if self.chance(0.5):
            return self.pick([x, *filter(fits, self.values)])
        shape = [1 if broadcasts and self.chance(0.3) else size for size in x.shape]
        return self.argument(shape, x.dtype)

    def window(self, shape):
        sizes = [self.integer(1, size) if self.chance(0.6) else size for size in shape]
        offsets = [self.integer(0, full - size) for full, size in zip(shape, sizes)]
        return offsets, tuple(slice(at, at + size) for at, size in zip(offsets, sizes))

    # Statements

    def add(self, text, run=lambda table: None):
        run(self.table)
        self.block.append(Statement(text, run))

    def scalar(self, text, type_, semantics, *operands):
        result = Value(self.name(), type_)

        def run(table):
            table[result.name] = semantics(*(table[x.name] for x in operands))

        self.add(f"{result.name} = {text}", run)
        return result

    def op(
        self, opcode, operands, semantics, at="", *, offsets=(), into=None, region="", **attributes
    ):
        """Adds `tile.opcode`, and gives its results, or writes the memref `into`.

        `at` follows the operands. The semantics takes them, and then the `offsets` that `at` names.
        """

        def evaluate(table):
            results = traced_factor(opcode, semantics)(
                *(table[x.name] for x in (*operands, *offsets))
            )
            return results if isinstance(results, list) else [results]

        def run(table):
            table.update(zip((x.name for x in targets), evaluate(table)))

        knowns = evaluate(self.table)
        results = [] if into else [self.value(known.data) for known in knowns]
        targets = results or [into]
        self.table.update(zip((x.name for x in targets), knowns))
        self.written += [into] if into else []
        stated = ", ".join(f"{key} = {_attribute(value)}" for key, value in attributes.items())
        use = f"tile.{opcode} {names(operands)}{at}" + (f" {{{stated}}}" if stated else "")
        text = f"{use} : ({types(operands)}) -> ({types(results)}){region}"
        self.block.append(Statement(f"{names(results)} = {text}" if results else text, run))
        return results[0] if len(results) == 1 else results

    @contextmanager
    def nested(self):
        """Gives a new block to write in. Its effects are undone at the end."""
        outer = self.block, self.results, self.values, self.counters, self.table
        self.block, self.results = [], []
        self.values, self.counters, self.table = (x.copy() for x in outer[2:])
        try:
            yield self.block
        finally:
            self.block, self.results, self.values, self.counters, table = outer
            self.table = self.inputs | table

    def attempt(self, move, x):
        """The move's result. If it is unfit, None, and it leaves no trace."""
        lists = self.arguments, self.block, self.values, self.written, self.shapes, self.functions
        lists += (self.results,)
        lengths, inputs, table = [*map(len, lists)], self.inputs.copy(), self.table.copy()
        try:
            with np.errstate(all="ignore"):
                y = self.tamed(self.ranked(move(self, x), 1, 4))
            # NaNs that spread everywhere would hide every later fault.
            require(y.size < 8 or np.isnan(self.table[y.name].wide).mean() < 0.7)
            return y
        except UnfitError:
            for entries, length in zip(lists, lengths):
                del entries[length:]
            self.inputs, self.table = inputs, table
            return None

    # What moves need of their operands

    def tamed(self, x):
        """Keeps floats small, so that nothing overflows however the moves are stacked."""
        if x.dtype not in FLOATS or (peak := abs(finite(self.table[x.name].wide)).max()) <= 32:
            return x
        scale = 2.0 ** -int(np.log2(peak) - 2)
        return self.op("muls", [x], with_constant(np.multiply, scale), scalar=scale)

    def cast(self, x, dtype):
        """By steps that both chips have."""
        if x.dtype == dtype:
            return x
        if x.dtype == BOOL:
            semantics = moved(lambda c: c.astype(F32))
            return self.cast(
                self.op("where_ss", [x], semantics, true_value=1, false_value=0), dtype
            )
        require(route := cast_route(self.arch, x.dtype, dtype))
        for step in route:
            x = self.cast_once(x, step, mode="none" if step == HIF8 else "rint")
        return x

    def cast_once(self, x, dtype, **stated):
        def semantics(x):
            if x.error is None:
                require(is_float(x.data.dtype) or abs(x.wide).max() < 2**53)
                return Known(converted(x.data, dtype, **stated), None, x.is_bitwise)
            require(dtype in FLOATS and stated["mode"] in ("none", "rint"))
            return continuous(lambda x: x, dtype=dtype)(x)

        return self.op("cast", [x], semantics, **stated)

    def typed(self, x, opcode):
        """x, cast if need be to a type that the opcode is declared to take on this chip."""
        declared = lookup(opcode)
        taken = {*map(str, declared.types if self.arch == 3510 else declared.op.types)}
        return self.cast(x, next(y for y in (x.dtype, F32, I32, I16) if SPELLING[y] in taken))

    def in_whole_bytes(self, x):
        """For the ops that address single elements."""
        return self.cast(x, F16) if x.dtype in (I4, *FP4) else x

    def floating(self, x):
        return x if x.dtype in FLOATS else self.cast(x, F32)

    def reshaped(self, x, shape):
        if x.shape == tuple(shape):
            return x
        require(self.unknown not in (*x.shape, *shape))
        return self.op("reshape", [x], moved(lambda x: x.reshape(shape)))

    def factors(self, size, rank):
        shape = []
        for _ in range(rank - 1):
            shape.append(self.pick(n for n in range(1, 60) if size % n == 0))
            size //= shape[-1]
        return self.shuffled([*shape, size]) if self.chance(0.3) else sorted([*shape, size])

    def ranked(self, x, low, high):
        """x, reshaped if need be to a rank between these."""
        if low <= x.rank <= high:
            return x
        return self.reshaped(x, self.factors(x.size, low if x.rank < low else high))

    def view(self, x, window):
        require(self.unknown is None)
        offsets = [part.start or 0 for part in window]
        return self.op("view", [x], moved(lambda x: x[window]), offsets)

    def refilled(self, x, shape):
        """The first elements of x in this shape, or an argument if it has too few."""
        if x.size < prod(shape):
            return self.argument(shape, x.dtype)
        return self.reshaped(self.view(self.reshaped(x, [x.size]), (slice(prod(shape)),)), shape)

    def exactly(self, x):
        """x if it has no error, else an argument like it."""
        return x if self.table[x.name].error is None else self.argument(x.shape, x.dtype)
