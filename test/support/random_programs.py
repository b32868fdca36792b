"""Random tensor programs, each written down as MLIR and evaluated with plain NumPy side by side."""

from dataclasses import dataclass
from math import prod

import numpy as np
from ml_dtypes import bfloat16

from . import tensor_type

F32, F16, I32 = np.float32, np.float16, np.int32

UNARY = {
    "abs": np.abs,
    "neg": np.negative,
    "relu": lambda x: np.maximum(x, 0),
    "tanh": np.tanh,
    "atan": np.arctan,
}
BINARY = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "maximum": np.maximum,
    "minimum": np.minimum,
}
WITH_SCALAR = {"adds": np.add, "subs": np.subtract, "muls": np.multiply, "maxs": np.maximum}
REDUCE = {"sum": np.sum, "max": np.max, "min": np.min}


@dataclass
class Value:
    name: str
    data: np.ndarray
    error: float = 0.0
    """How far a correct compiler may be from `data`, for its order of summing and its rounding."""

    @property
    def type(self):
        return tensor_type(self.data)

    @property
    def peak(self):
        return float(np.abs(self.data.astype(np.float64)).max())


def ulp(dtype):
    return {F32: 2.0**-23, F16: 2.0**-10, bfloat16: 2.0**-7}[np.dtype(dtype).type]


class RandomProgram:
    """Has `text`, `inputs`, `results`, and tile sizes that may be empty."""

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.arguments, self.values, self.lines, self.names = [], [], [], 0
        self.values.append(self.argument(self.shape(self.integer(1, 4))))
        moves = [self.unary, self.binary, self.binary, self.with_scalar, self.reduce, self.softmax]
        moves += [self.matmul, self.narrow, self.view, self.reshape, self.assemble, self.expand]
        moves += [self.scan, self.loop, self.branch]
        for _ in range(self.integer(2, 8)):
            x = self.values[-1] if self.chance(0.7) else self.pick(self.values)
            self.values.append(self.tame(self.pick(moves)(x)))
        self.results = [self.values[-1], *(v for v in self.values[:-1] if self.chance(0.15))]
        if self.chance(0.2):
            self.results += self.argmax(self.arguments[0])
        self.inputs = [argument.data for argument in self.arguments]
        self.vec_tile = (self.integer(1, 24), self.integer(8, 90)) if self.chance(0.5) else ()
        self.cube_tile = tuple(self.integer(5, 70) for _ in "mnk") if self.chance(0.5) else ()

    @property
    def text(self):
        parameters = ", ".join(f"{x.name}: {x.type}" for x in self.arguments)
        names = ", ".join(x.name for x in self.results)
        types = ", ".join(x.type for x in self.results)
        body = "\n  ".join([*self.lines, f"func.return {names} : {types}"])
        return f"func.func @f({parameters}) -> ({types}) {{\n  {body}\n}}\n"

    def check(self, outputs):
        assert len(outputs) == len(self.results)
        for output, result in zip(outputs, self.results):
            assert (output.shape, output.dtype) == (result.data.shape, result.data.dtype)
            got, due = output.astype(np.float64), result.data.astype(np.float64)
            np.testing.assert_allclose(got, due, rtol=0, atol=result.error, err_msg=self.text)

    def name(self):
        self.names += 1
        return f"%v{self.names}"

    def integer(self, low, high):
        return int(self.rng.integers(low, high + 1))

    def chance(self, probability):
        return self.rng.random() < probability

    def pick(self, options):
        options = list(options)
        return options[self.integer(0, len(options) - 1)]

    def shape(self, rank):
        longest = {1: 3000, 2: 170, 3: 40, 4: 14}[rank]
        return tuple(self.integer(1, longest) for _ in range(rank))

    def argument(self, shape, dtype=F32):
        data = self.rng.standard_normal(shape).astype(dtype)
        self.arguments.append(Value(f"%in{len(self.arguments)}", data))
        return self.arguments[-1]

    def emit(self, opcode, operands, data, error, attributes="", offsets=None):
        """`error` is what the operands' errors become. This op's own rounding is added to it."""
        result = Value(self.name(), np.ascontiguousarray(data))
        result.error = error + (
            2 * ulp(data.dtype) * result.peak if error or opcode in UNARY else 0
        )
        names = ", ".join(x.name for x in operands) + (str(list(offsets)) if offsets else "")
        types = ", ".join(x.type for x in operands)
        self.lines.append(
            f"{result.name} = tile.{opcode} {names} {attributes} : ({types}) -> {result.type}"
        )
        return result

    def tame(self, x):
        """Keeps values near 1, so that nothing overflows however the ops are stacked."""
        if x.peak < 8:
            return x
        scale = 2.0 ** -np.ceil(np.log2(x.peak))
        return self.emit(
            "muls", [x], x.data * F32(scale), x.error * scale, f"{{scalar = {scale:.17e}}}"
        )

    def unary(self, x):
        opcode = self.pick(UNARY)
        return self.emit(opcode, [x], UNARY[opcode](x.data), x.error)

    def binary(self, x):
        def matches(y):
            pairs = zip(x.data.shape, y.data.shape)
            same_rank = y.data.ndim == x.data.ndim
            small = same_rank and prod(map(max, x.data.shape, y.data.shape)) < 50_000
            return small and all(a == b or 1 in (a, b) for a, b in pairs)

        y = self.pick([*filter(matches, self.values), x])
        if self.chance(0.5):
            y = self.argument([1 if self.chance(0.3) else size for size in x.data.shape])
        a, b = (x, y) if self.chance(0.5) else (y, x)
        opcode = self.pick(BINARY)
        error = a.error * b.peak + b.error * a.peak if opcode == "mul" else a.error + b.error
        return self.emit(opcode, [a, b], BINARY[opcode](a.data, b.data), error)

    def with_scalar(self, x):
        opcode, scalar = self.pick(WITH_SCALAR), self.integer(-6, 6) / 4
        reverse = self.chance(0.3)
        data = WITH_SCALAR[opcode](*(x.data, F32(scalar))[:: -1 if reverse else 1])
        attributes = f"{{scalar = {scalar}, reverse = {str(reverse).lower()}}}"
        return self.emit(opcode, [x], data, 1.5 * x.error, attributes)

    def reduce(self, x, kind=None, axis=None):
        kind = kind or self.pick(REDUCE)
        axis = self.integer(-x.data.ndim, x.data.ndim - 1) if axis is None else axis
        last = axis % x.data.ndim == x.data.ndim - 1
        opcode = f"row{kind}_single" if last or self.chance(0.5) else f"row{kind}line"
        data = REDUCE[kind](x.data.astype(np.float64), axis, keepdims=True).astype(F32)
        error = self.summing_error(x, axis) if kind == "sum" else x.error
        return self.emit(opcode, [x], data, error, f"{{axis = {axis}}}")

    def summing_error(self, x, axis):
        total = float(np.abs(x.data).sum(axis).max())
        return x.data.shape[axis] * x.error + 32 * ulp(F32) * total

    def scan(self, x):
        axis = self.integer(0, x.data.ndim - 1)
        data = np.cumsum(x.data, axis, np.float64).astype(F32)
        return self.emit("cum_sum", [x], data, self.summing_error(x, axis), f"{{axis = {axis}}}")

    def softmax(self, x):
        axis = self.integer(0, x.data.ndim - 1)
        top = self.reduce(x, "max", axis)
        shifted = self.emit("sub", [x, top], x.data - top.data, 2 * x.error)
        e = self.emit("exp", [shifted], np.exp(shifted.data), 1.1 * shifted.error + ulp(F32))
        total = self.reduce(e, "sum", axis)
        return self.emit("div", [e, total], e.data / total.data, e.error + total.error)

    def argmax(self, x):
        axis = self.integer(0, x.data.ndim - 1)
        data = np.argmax(x.data, axis, keepdims=True).astype(I32)
        return [self.emit("rowargmax_single", [x], data, 0, f"{{axis = {axis}}}")]

    def cast(self, x, dtype):
        if x.data.dtype == dtype:
            return x
        return self.emit("cast", [x], x.data.astype(dtype), x.error, '{mode = "rint"}')

    def narrow(self, x):
        x = self.cast(x, self.pick([F16, bfloat16]))
        doubled = (x.data.astype(F32) * 2).astype(x.data.dtype)
        return self.cast(self.emit("add", [x, x], doubled, 2 * x.error), F32)

    def matmul(self, x):
        if x.data.ndim == 1:
            x = self.emit("reshape", [x], x.data.reshape(1, -1), x.error)
        x = self.cast(x, self.pick([F16, F16, bfloat16, F32]))
        swap_a, swap_b, x_is_a = self.chance(0.3), self.chance(0.4), self.chance(0.7)
        k = x.data.shape[-2 if (swap_a if x_is_a else not swap_b) else -1]
        batch = [1 if self.chance(0.3) else size for size in x.data.shape[:-2]]
        rest = prod(x.data.shape) // k
        other = (k, self.integer(1, max(1, min(150, 40_000 // rest))))
        other = other[::-1] if (swap_b if x_is_a else not swap_a) else other
        y = self.argument([*batch[self.integer(0, len(batch)) :], *other], x.data.dtype)
        a, b = (x, y) if x_is_a else (y, x)
        left, right = (
            v.data.astype(np.float64).swapaxes(-1, -2) if swap else v.data.astype(np.float64)
            for v, swap in ((a, swap_a), (b, swap_b))
        )
        error = k * x.error * y.peak + 32 * ulp(F32) * float((np.abs(left) @ np.abs(right)).max())
        opcode = f"a{'t' * swap_a}_mul_b{'t' * swap_b}"
        return self.emit(opcode, [a, b], (left @ right).astype(F32), error)

    def nested(self, x, moves):
        """The text and the result of some moves, apart from the program's own lines."""
        outer, self.lines = self.lines, []
        for move in moves:
            x = move(x)
        inner, self.lines = self.lines, outer
        return " ".join(inner), x

    def loop(self, x):
        """Carries x and another tensor, which change places at each trip."""
        trips, other, opcode = self.integer(0, 3), self.argument(x.data.shape), self.pick(UNARY)
        offsets, window = self.window(x.data.shape)
        a, b, error, name = x.data, other.data, x.error, self.name()
        for _ in range(trips):
            changed = UNARY[opcode](a).copy()
            changed[window] = b[window] - a[window]
            a, b, error = b, changed, 2 * error + 8 * ulp(F32) * float(np.abs(changed).max())
        whole, part = x.type, tensor_type(x.data[window])
        self.lines.append(f"""
          {name}_0 = arith.constant 0 : index
          {name}_1 = arith.constant 1 : index
          {name}_n = arith.constant {trips} : index
          {name}_a, {name} = scf.for %i = {name}_0 to {name}_n step {name}_1
              iter_args(%a = {x.name}, %b = {other.name}) -> ({whole}, {whole}) {{
            %changed = tile.{opcode} %a : ({whole}) -> {whole}
            %difference = tile.sub %b, %a : ({whole}, {whole}) -> {whole}
            %part = tile.view %difference{offsets} : ({whole}) -> {part}
            %next = tile.assemble_ssa %part, %changed{offsets} : ({part}, {whole}) -> {whole}
            scf.yield %b, %next : {whole}, {whole}
          }}""")
        return Value(name, b, error)

    def branch(self, x):
        """Chooses by the sign of an input's first element."""
        decider, name = self.arguments[0], self.name()
        moves = [self.unary, self.with_scalar, self.softmax, self.narrow, self.assemble]
        arms = [self.nested(x, [self.pick(moves) for _ in range(self.integer(0, 2))]) for _ in "ab"]
        bodies = (f"{{ {lines} scf.yield {y.name} : {x.type} }}" for lines, y in arms)
        self.lines.append(f"""
          {name}_x = tile.get_data {decider.name}{[0] * decider.data.ndim} : ({decider.type}) -> f32
          {name}_0 = arith.constant 0.0 : f32
          {name}_if = arith.cmpf ogt, {name}_x, {name}_0 : f32
          {name} = scf.if {name}_if -> ({x.type}) {" else ".join(bodies)}""")
        taken = arms[0 if decider.data.flat[0] > 0 else 1][1]
        return Value(name, taken.data, taken.error)

    def window(self, shape):
        sizes = [self.integer(1, size) if self.chance(0.6) else size for size in shape]
        offsets = [self.integer(0, full - size) for full, size in zip(shape, sizes)]
        return offsets, tuple(slice(at, at + size) for at, size in zip(offsets, sizes))

    def view(self, x):
        offsets, window = self.window(x.data.shape)
        return self.emit("view", [x], x.data[window], x.error, offsets=offsets)

    def assemble(self, x):
        offsets, window = self.window(x.data.shape)
        part = self.unary(self.argument(x.data[window].shape))
        if self.chance(0.5):
            corner = tuple(map(slice, part.data.shape))
            part = self.emit("view", [x], x.data[corner], x.error, offsets=[0] * x.data.ndim)
        data = x.data.copy()
        data[window] = part.data
        return self.emit("assemble_ssa", [part, x], data, max(x.error, part.error), offsets=offsets)

    def reshape(self, x):
        shape, left = [], x.data.size
        for _ in range(self.integer(0, 3)):
            shape.append(self.pick(n for n in range(1, 60) if left % n == 0))
            left //= shape[-1]
        shape.insert(self.integer(0, len(shape)), left)
        return self.emit("reshape", [x], x.data.reshape(shape), x.error)

    def expand(self, x):
        x = self.reduce(x) if 1 not in x.data.shape else x
        shape = list(x.data.shape)
        shape[shape.index(1)] = self.integer(1, max(1, min(40, 40_000 // x.data.size)))
        return self.emit("expand", [x], np.broadcast_to(x.data, shape), x.error)
