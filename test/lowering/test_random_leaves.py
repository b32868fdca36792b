"""Random hand-tiled leaves with nested loops of both kinds, branches and carried tiles.

Loads and stores go to overlapping windows of the same tensors, so that the leaf needs flags and
barriers for global memory as well as for its buffers. Some leaves keep their few rows in tiles so
large that they must be spilled, and some are compiled for a chip whose queues are so short that
their loops must prefetch.
"""

import random
from dataclasses import replace

import numpy as np
import pytest

from support.running import compiled_with_few_ids
from tilec.simulator.simulate import simulate
from tilec.tile_dialect.chips import CHIP_2201, CHIPS
from tilec.tile_dialect.program import entry_function

ROWS, HEIGHT, WIDTH = 64, 4, 16
HEADER = """
!gm = memref<64x16xi32>
!ub = tensor<{}x16xi32, #tile.space<ub>>
func.func @f(%a: !gm, %b: !gm, %fixed: !gm, %n: index) {{
"""


class RandomLeaf:
    """Writes each statement twice: as MLIR, and as Python on NumPy arrays."""

    sources = ("a", "b", "fixed")

    def __init__(self, seed, tile_rows=HEIGHT):
        self.tile_rows = tile_rows
        self.rng, self.count = random.Random(seed), 0
        self.mlir = [f"%c{n} = arith.constant {n} : index" for n in range(ROWS)]
        self.python, self.depth = [], 0
        self.line("scf.for %once = %c0 to %c1 step %c1 {", "for once in range(1):")
        self.depth += 1
        for tile in self.outermost()[-2:]:
            self.store(tile, [])
        self.mlir.append("} {subgraph = 0}")

    def outermost(self):
        return self.block([self.load([])], [], 9)

    @property
    def text(self):
        return HEADER.format(self.tile_rows) + "\n".join(self.mlir) + "\nfunc.return\n}"

    def expected(self, a, b, fixed, n):
        names = {"a": a.copy(), "b": b.copy(), "fixed": fixed, "n": n}
        names.update({f"c{k}": k for k in range(ROWS)})
        exec("\n".join(self.python), names)
        return names["a"], names["b"]

    def line(self, mlir, python):
        self.mlir.append(mlir)
        self.python.append("    " * self.depth + python)

    def name(self):
        self.count += 1
        return f"v{self.count}"

    def row(self, positions):
        row = f"c{self.rng.randrange(0, 16, 2)}"
        for position in positions:
            if self.rng.random() < 0.7:
                scaled, total, factor = self.name(), self.name(), self.rng.choice([1, 4, 4])
                self.line(f"%{scaled} = arith.muli %{position}, %c{factor} : index", "")
                self.line(
                    f"%{total} = arith.addi %{row}, %{scaled} : index",
                    f"{total} = {row} + {position} * {factor}",
                )
                row = total
        return row

    def load(self, positions):
        tile, tensor, row = self.name(), self.rng.choice(self.sources), self.row(positions[-2:])
        self.line(
            f"%{tile} = tile.copy_in %{tensor}[%{row}, 0] valid [{HEIGHT}, {WIDTH}] : (!gm) -> !ub",
            f"{tile} = {tensor}[{row} : {row} + {HEIGHT}].copy()",
        )
        return tile

    def gather(self, tiles, positions):
        """Replaces the first rows of a tile one by one; in some, each iteration reads them all."""
        start, tensor = self.rng.choice(tiles[-3:]), self.rng.choice(self.sources)
        result, position, carried, filled = (self.name() for _ in range(4))
        end = self.rng.choice(["c2", "c3", "c4"])
        self.line("", f"{result} = {filled} = {start}.copy()")
        self.line(
            f"%{result} = scf.for %{position} = %c0 to %{end} step %c1"
            f" iter_args(%{carried} = %{start}) -> (!ub) {{",
            f"for {position} in range({end}):",
        )
        self.depth += 1
        row, target = (
            self.row([*positions[-1:], position]),
            self.rng.choice([position] * 3 + ["c1"]),
        )
        self.line(
            f"%{filled} = tile.copy_in %{tensor}[%{row}, 0], %{carried}[%{target}, 0]"
            f" valid [1, {WIDTH}] : (!gm, !ub) -> !ub",
            f"{filled}[{target}] = {tensor}[{row}]",
        )
        if self.rng.random() < 0.3:
            self.store(filled, [position])
        self.line(f"scf.yield %{filled} : !ub }}", "")
        self.depth -= 1
        return result

    def store(self, tile, positions):
        tensor, row = self.rng.choice("abb"), self.row(positions[-2:])
        self.line(
            f"tile.copy_out %{tile}, %{tensor}[%{row}, 0] : (!ub, !gm) -> ()",
            f"{tensor}[{row} : {row} + {HEIGHT}] = {tile}",
        )

    def compute(self, tiles):
        tile, x, y = self.name(), self.rng.choice(tiles[-3:]), self.rng.choice(tiles)
        opcode, sign = self.rng.choice([("add", "+"), ("sub", "-")])
        self.line(
            f"%{tile} = tile.{opcode} %{x}, %{y} : (!ub, !ub) -> !ub", f"{tile} = {x} {sign} {y}"
        )
        return tile

    def block(self, tiles, positions, length):
        tiles = list(tiles)
        for _ in range(self.rng.randint(1, length)):
            choice = self.rng.random() * (1 if self.depth < 4 else 0.75)
            if choice < 0.03:
                tiles.append(self.gather(tiles, positions))
            elif choice < 0.25:
                tiles.append(self.load(positions))
            elif choice < 0.55:
                tiles.append(self.compute(tiles))
            elif choice < 0.75:
                self.store(self.rng.choice(tiles[-2:]), positions)
            elif choice < 0.8:
                tiles += self.while_loop(tiles, positions)
            elif choice < 0.9:
                tiles += self.loop(tiles, positions)
            else:
                tiles += self.branch(tiles, positions)
        return tiles

    def results(self):
        names = [self.name() for _ in range(self.rng.randint(0, 2))]
        assigned = f"{', '.join('%' + name for name in names)} = " if names else ""
        return names, assigned, ", ".join(["!ub"] * len(names))

    def body(self, tiles, positions, targets, types):
        self.depth += 1
        inner = self.block(tiles, positions, 5)
        chosen = [self.rng.choice(inner[-4:]) for _ in targets]
        self.line(
            f"scf.yield {', '.join('%' + x for x in chosen)} : {types}" if targets else "",
            f"[{', '.join(targets)}] = [{', '.join(chosen)}]",
        )
        self.depth -= 1

    def loop(self, tiles, positions):
        names, assigned, types = self.results()
        position, end = self.name(), self.rng.choice(["n", "n", "c1", "c2", "c3", "c4"])
        carried = {self.name(): self.rng.choice(tiles[-3:]) for _ in names}
        pairs = ", ".join(f"%{name} = %{start}" for name, start in carried.items())
        self.line("", f"[{', '.join(carried)}] = [{', '.join(carried.values())}]")
        self.line(
            f"{assigned}scf.for %{position} = %c0 to %{end} step %c1 "
            + (f"iter_args({pairs}) -> ({types}) {{" if names else "{"),
            f"for {position} in range({end}):",
        )
        self.body([*tiles, *carried], [*positions, position], list(carried), types)
        self.line("}", f"[{', '.join(names)}] = [{', '.join(carried)}]")
        return names

    def while_loop(self, tiles, positions):
        """Its test does work too, and it runs up to n times."""
        count, next_count, test, tile, seen, counted, result = (self.name() for _ in range(7))
        start = self.rng.choice(tiles[-3:])
        self.line("", f"{count}, {tile} = 0, {start}")
        self.line(
            f"%{result}_, %{result} = scf.while (%{count} = %c0, %{tile} = %{start})"
            " : (index, !ub) -> (index, !ub) {",
            "while True:",
        )
        self.depth += 1
        forwarded = self.rng.choice(self.block([*tiles, tile], positions, 2)[-2:])
        self.line(f"%{test} = arith.cmpi slt, %{count}, %n : index", f"{result} = {forwarded}")
        self.line(
            f"scf.condition(%{test}) %{count}, %{forwarded} : index, !ub",
            f"if {count} >= n: break",
        )
        self.line(
            f"}} do {{ ^bb0(%{counted}: index, %{seen}: !ub):",
            f"{counted}, {seen} = {count}, {forwarded}",
        )
        last = self.rng.choice(self.block([*tiles, seen], [*positions, counted], 4)[-3:])
        self.line(f"%{next_count} = arith.addi %{counted}, %c1 : index", "")
        self.line(
            f"scf.yield %{next_count}, %{last} : index, !ub }}",
            f"{count}, {tile} = {counted} + 1, {last}",
        )
        self.depth -= 1
        return [result]

    def branch(self, tiles, positions):
        names, assigned, types = self.results()
        test, left, right = self.name(), self.rng.choice([*positions, "n"]), self.rng.randint(0, 2)
        self.line(f"%{test} = arith.cmpi ne, %{left}, %c{right} : index", "")
        self.line(f"{assigned}scf.if %{test} -> ({types}) {{", f"if {left} != {right}:")
        self.body(tiles, positions, names, types)
        if names or self.rng.random() < 0.5:
            self.line("} else {", "else:")
            self.body(tiles, positions, names, types)
        self.mlir.append("}")
        return names


class StreamingLeaf(RandomLeaf):
    """One loop that makes all of its loads first, from memory that it does not write."""

    sources = ("fixed",)

    def outermost(self):
        return self.loop([self.load([])], [])

    def block(self, tiles, positions, length):
        if self.depth == 2:
            tiles = [*tiles, self.load(positions), self.load(positions)]
            self.load = lambda positions: self.compute(tiles)
            self.gather = lambda tiles, positions: self.compute(tiles)
            self.store(self.compute(tiles[-2:]), positions)
        return super().block(tiles, positions, length)


def check(leaf, seed, event_ids=7):
    """Gives the names of the compiled values, which show what the passes had to do."""
    module = compiled_with_few_ids(leaf.text, event_ids)
    a, b, fixed = np.random.default_rng(seed).integers(-999, 999, (3, ROWS, WIDTH), np.int32)
    for iterations in (0, 1, 2, 5):
        arrays = [a.copy(), b.copy()]
        run = simulate(module, entry_function(module), [*arrays, fixed, iterations], CHIP_2201)
        assert [hazard.diagnostic.render() for hazard in run.hazards] == []
        np.testing.assert_array_equal(
            arrays, leaf.expected(a, b, fixed, iterations), err_msg=leaf.text
        )
    return {result.name_hint for op in module.walk() for result in op.results}


@pytest.mark.parametrize("seed", range(24))
def test_values_and_flags_hold_on_every_path(seed):
    check(RandomLeaf(seed), seed, event_ids=(7, 7, 2, 1)[seed % 4])


def test_with_room_for_three_or_four_tiles():
    leaves = {seed: RandomLeaf(seed, tile_rows=(960, 720)[seed % 2]) for seed in range(100, 110)}
    assert sum("spill" in check(leaf, seed) for seed, leaf in leaves.items()) >= 3


def test_with_queues_so_short_that_loops_prefetch(monkeypatch):
    monkeypatch.setitem(CHIPS, 2201, replace(CHIP_2201, queue_depth=1))
    names = [check(StreamingLeaf(seed), seed, (7, 3)[seed % 2]) for seed in range(200, 208)]
    assert sum("next" in each for each in names) >= 3
