"""Random tile graphs without spaces or ids, written as MLIR and evaluated by NumPy side by side.

All values are small whole numbers, so every order of evaluation gives exactly the same result.
"""

from dataclasses import dataclass

import numpy as np

ROWS = 4
"""How many tiles each memref is high."""
_LIMIT = 2.0**20


@dataclass(frozen=True)
class Tile:
    name: str
    data: np.ndarray
    """The valid part. All columns are valid."""
    shape: tuple[int, int]

    @property
    def type(self):
        return tile_type(self.shape)


def tile_type(shape):
    return f"tensor<{shape[0]}x{shape[1]}xf32>"


class RandomGraph:
    """A function of `%x`, which is only read, `%y` and `%z`, and a run-time height `%h`."""

    def __init__(self, seed, steps, arch=2201):
        self._random = np.random.default_rng(seed)
        self._side = self._pick([16, 32, 96])
        self._square = (self._side, self._side)
        shape = (ROWS * self._side, self._side)
        self._memref = f"memref<{shape[0]}x{shape[1]}xf32>"
        self._height = int(self._random.integers(1, self._side + 1))
        self._memory = {n: self._random.integers(-2, 3, shape).astype(np.float32) for n in "xyz"}
        self.inputs = [*(array.copy() for array in self._memory.values()), self._height]
        self._lines, self._tiles = [], []
        moves = [self._load] * 3 + [self._binary, self._matmul, self._store] * 2
        moves += [self._fill, self._unary, self._reduce, self._halves, self._loop, self._branch]
        self._load()
        for _ in range(steps):
            self._pick(moves)()
        for target, tile in zip("yzyz", self._tiles[::-1] * 2):
            self._store(tile, target)
        self.expected = [self._memory["y"], self._memory["z"]]
        arguments = ", ".join(f"%{name}: {self._memref}" for name in "xyz")
        self.text = "\n".join(
            [
                f"module attributes {{tile.arch = {arch}}} {{",
                f"func.func @graph({arguments}, %h: index) {{",
                *(f"%c{n} = arith.constant {n} : index" for n in range(4)),
                f"%side = arith.constant {self._side} : index",
                *self._lines,
                "func.return\n}\n}",
            ]
        )

    def _pick(self, choices):
        return choices[self._random.integers(len(choices))]

    def _tile(self):
        return self._pick(self._tiles[-self._pick([1, 3, 20]) :])

    def _emit(self, text, operand_types, data, shape=None):
        tile = Tile(f"%t{len(self._lines)}", data, shape or self._square)
        self._lines.append(
            f"{tile.name} = tile.{text} : ({', '.join(operand_types)}) -> {tile.type}"
        )
        return tile

    def _op(self, name, tiles, data, suffix="", shape=None):
        text = f"{name} {', '.join(tile.name for tile in tiles)}{suffix}"
        return self._emit(text, [tile.type for tile in tiles], data, shape)

    def _keep(self, tile):
        if np.abs(tile.data).max(initial=0) < _LIMIT / self._side:
            self._tiles.append(tile)

    def _row(self):
        return int(self._random.integers(2 * ROWS - 1)) * self._side // 2

    def _load(self):
        source, row = self._pick("xxyz"), self._row()
        height, valid = self._pick(
            [(self._side, "")] * 4
            + [(self._height, f" valid [%h, {self._side}]"), (9, f" valid [9, {self._side}]")]
        )
        data = self._memory[source][row : row + height].copy()
        self._keep(self._emit(f"copy_in %{source}[{row}, 0]{valid}", [self._memref], data))

    def _store(self, tile=None, target=None):
        tile, target, row = tile or self._tile(), target or self._pick("yz"), self._row()
        self._memory[target][row : row + len(tile.data)] = tile.data
        self._lines.append(
            f"tile.copy_out {tile.name}, %{target}[{row}, 0] : ({tile.type}, {self._memref}) -> ()"
        )

    def _fill(self):
        self._keep(self._emit("vec_dup {scalar = 1.0}", [], np.ones(self._square, np.float32)))

    def _unary(self):
        a = self._tile()
        name, data = self._pick([("abs", np.abs(a.data)), ("relu", np.maximum(a.data, 0))])
        self._keep(self._op(name, [a], data))

    def _combined(self, a, b):
        name, ufunc = self._pick([("add", np.add), ("sub", np.subtract), ("maximum", np.maximum)])
        return self._op(name, [a, b], _on_valid(ufunc, a.data, b.data)), ufunc

    def _binary(self):
        self._keep(self._combined(self._tile(), self._tile())[0])

    def _reduce(self):
        a = self._tile()
        most = self._op("rowmax_single", [a], a.data.max(1, keepdims=True), shape=(self._side, 1))
        self._keep(self._op("sub", [a, most], a.data - most.data))

    def _matmul(self):
        a, b = self._tile(), self._tile()
        if len(b.data) < self._side or np.abs(a.data).max() * np.abs(b.data).max() > 4096:
            return
        transposed = self._pick([False, True])
        data = a.data @ (b.data.T if transposed else b.data)
        product = self._op("a_mul_bt" if transposed else "a_mul_b", [a, b], data)
        if self._pick([False, True]):
            addend = self._pick([product, product, self._tile()])
            data = _on_valid(np.add, a.data @ b.data, addend.data)
            product = self._op("a_mulacc_b", [a, b, addend], data)
        self._keep(product)

    def _halves(self):
        """Puts the left half of one tile into the right half of another."""
        a, b, half = self._tile(), self._tile(), self._side // 2
        if len(a.data) != len(b.data):
            return
        left = self._op("view", [a], a.data[:, :half], "[0, 0]", (self._side, half))
        data = np.hstack([b.data[:, :half], left.data])
        self._keep(self._op("assemble_ssa", [left, b], data, f"[0, {half}]"))

    def _loop(self):
        """Folds tiles of x into one that it carries, in some loops after a matmul."""
        start, outer, iterations = self._tile(), self._tile(), self._pick([0, 1, 3])
        n, type_ = len(self._lines), start.type
        multiplies = len(outer.data) == self._side and np.abs(outer.data).max() < 64
        multiplies = multiplies and self._pick([False, True])
        height, valid = self._pick([(self._side, ""), (self._height, f"valid [%h, {self._side}]")])
        self._lines += [
            f"%t{n} = scf.for %i{n} = %c0 to %c{iterations} step %c1 "
            f"iter_args(%a{n} = {start.name}) -> ({type_}) {{",
            f"%r{n} = arith.muli %i{n}, %side : index",
        ]
        step = self._emit(f"copy_in %x[%r{n}, 0] {valid}", [self._memref], start.data)
        if multiplies:
            step = self._op("a_mul_b", [step, outer], start.data)
        total, ufunc = self._combined(Tile(f"%a{n}", start.data, self._square), step)
        self._lines += [f"scf.yield {total.name} : {type_}", "}"]
        data = start.data
        for iteration in range(iterations):
            part = self._memory["x"][iteration * self._side :][:height]
            data = _on_valid(ufunc, data, part @ outer.data if multiplies else part)
        self._keep(Tile(f"%t{n}", data, self._square))

    def _branch(self):
        a, b, n = self._tile(), self._tile(), len(self._lines)
        predicate, taken = self._pick([("sgt", True), ("slt", False)])
        self._lines += [
            f"%p{n} = arith.cmpi {predicate}, %h, %c0 : index",
            f"%t{n} = scf.if %p{n} -> ({a.type}) {{",
        ]
        negated = self._op("neg", [a], -a.data)
        self._lines += [f"scf.yield {negated.name} : {a.type}", "} else {"]
        self._lines += [f"scf.yield {b.name} : {b.type}", "}"]
        self._keep(Tile(f"%t{n}", negated.data if taken else b.data, self._square))


def _on_valid(ufunc, a, b):
    rows = min(len(a), len(b))
    return ufunc(a[:rows], b[:rows])
