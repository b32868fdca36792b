"""The hand-tuned matmul that all the sources share: `c[m, n] = a[m, k] @ b[n, k].T`.

A core works through blocks of c, one l0c tile at a time. For each tile it loads panels of a and b
into l1, a few steps of k deep, and moves one step at a time into l0. No panel serves two tiles.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import pairwise

from tilec.lowering.npu import BarrierOp, Operand
from tilec.tile_dialect.dtypes import DType
from tilec.tile_dialect.hardware.units import Pipe, Space
from tilec.tile_dialect.ops.call import DeclaredWindow
from tilec.tile_dialect.ops.matmul import MX_DEPTH, accumulator_type, result_fractals
from tilec.tile_dialect.types.shaped import Shaped, ceil_div

from .kernel import CannotRebuildError, Kernel, Ring


@dataclass(frozen=True)
class Gemm:
    dtypes: tuple[DType, DType, DType]
    """Of a, b and c."""
    m: int
    k: int
    n: int
    cores: int
    block: tuple[int, int]
    tile: tuple[int, int, int]
    """The m, n and k of one matmul."""
    steps: tuple[int, ...]
    """How many matmuls one panel serves: for a and b, and then for their MX scales, if any."""
    l1_slots: int = 2
    l0_slots: int = 2
    in_runs: bool = False
    """Whether a core takes consecutive blocks. Otherwise they are dealt out in turn."""
    unit_flag: bool = False

    @property
    def copies(self):
        tiles = ceil_div(self.m, self.tile[0]) * ceil_div(self.n, self.tile[1])
        return tiles * sum(ceil_div(self.k, step * self.tile[2]) for step in self.steps)

    @property
    def laps(self):
        # What cores find in L2 of one another's loads depends on the size.
        is_one_block = self.block[0] >= self.m and self.block[1] >= self.n
        return self.m / self.tile[0] if is_one_block else None

    def cut(self, laps):
        return replace(self, m=laps * self.tile[0])

    def build(self, chip):
        """The function takes a, b, their scales as `[rows, k/64, 2]` if they have any, and c."""
        a, b, c = self.dtypes
        scales = [Shaped((rows, self.k // MX_DEPTH, 2), DType.E8M0) for rows in (self.m, self.n)]
        factors = [Shaped((self.m, self.k), a), Shaped((self.n, self.k), b), *scales]
        tensors = [*factors[: len(self.steps)], Shaped((self.m, self.n), c)]
        kernel = Kernel(chip, tensors, indices=3)
        _Leaf(self, kernel, chip).write()
        reads = [DeclaredWindow(number, False) for number in range(len(self.steps))]
        return kernel.module(
            ((share.start, share.stop, share.step), [*reads, *map(self._window, share)])
            for share in self._shares()
            if share
        )

    @property
    def blocks_across(self):
        return ceil_div(self.n, self.block[1])

    def _shares(self):
        blocks = ceil_div(self.m, self.block[0]) * self.blocks_across
        if not self.in_runs:
            return [range(core, blocks, self.cores) for core in range(self.cores)]
        each, extra = divmod(blocks, self.cores)
        ends = [core * each + min(core, extra) for core in range(self.cores + 1)]
        return [range(*pair) for pair in pairwise(ends)]

    def _window(self, block):
        row, column = divmod(block, self.blocks_across)
        corner = row * self.block[0], column * self.block[1]
        return DeclaredWindow(len(self.steps), True, corner, self.block)


@dataclass(frozen=True)
class _Route:
    """How one factor gets from gm to l0."""

    load: str
    move: str
    space: Space
    is_scale: bool = False
    turned_in_l1: bool = False
    turned_in_l0: bool = False


_ROUTES = (
    _Route("copy_in", "l1_to_l0a", Space.L0A),
    _Route("copy_in", "l1_to_l0_bt", Space.L0B, turned_in_l0=True),
    _Route("l1_copy_in_a_scale", "l1_to_l0a_scale", Space.L0SCALEA, True),
    _Route("l1_copy_in_b_scale", "l1_to_l0b_scale", Space.L0SCALEB, True, True, True),
)


@dataclass
class _Factor:
    route: _Route
    tensor: object
    side: int
    """0 if its rows are those of c, and 1 if they are its columns."""
    depth: int
    """The k of one panel."""
    ring: Ring
    l1: Callable | None = None
    l0: list | None = None
    start: object = None
    """Where along k the panel in l1 starts."""


class _Leaf:
    def __init__(self, gemm, kernel, chip):
        self._gemm, self._kernel = gemm, kernel
        self._l0 = kernel.ring(Pipe.MTE1, Pipe.M, gemm.l0_slots)
        self._l0c = kernel.ring(Pipe.M, Pipe.FIX, slots=1, unit_flag=gemm.unit_flag)
        self._sums = self._l0c.buffer(Space.L0C, gemm.tile[:2], accumulator_type(gemm.dtypes[0]))
        self._factors = list(map(self._factor, range(len(gemm.steps))))
        self._depths = sorted({gemm.tile[2], *(x.depth for x in self._factors)}, reverse=True)
        if any(outer % inner for outer, inner in pairwise(self._depths)):
            raise CannotRebuildError("the depths of its panels do not divide one another")
        edges = [
            min(block % tile or tile, size % block % tile or tile)
            for size, block, tile in zip((gemm.m, gemm.n), gemm.block, gemm.tile)
        ]
        self._may_overlap = result_fractals(edges) < chip.overlapping_matmul_fractals

    def _factor(self, number):
        gemm, route, tensor = self._gemm, _ROUTES[number], self._kernel.arguments[number]
        ring = self._kernel.ring(Pipe.MTE2, Pipe.MTE1, gemm.l1_slots)
        factor = _Factor(route, tensor, number % 2, gemm.steps[number] * gemm.tile[2], ring)
        rows, dtype = gemm.tile[factor.side], Shaped.of(tensor).dtype
        panel = self._axes(route, rows, factor.depth, 2, route.turned_in_l1)
        step = self._axes(route, rows, gemm.tile[2], 2, route.turned_in_l0)
        factor.l1 = ring.buffer(Space.L1, panel, dtype)
        slot = Shaped(step, dtype, route.space)
        factor.l0 = [self._kernel.buffer(slot) for _ in range(gemm.l0_slots)]
        return factor

    def _axes(self, route, rows, k, pair, turned=False):
        """Sizes or offsets of a factor, by its axes."""
        if route.is_scale:
            k = self._kernel.div(k, MX_DEPTH)
        return (*((k, rows) if turned else (rows, k)), *[pair] * route.is_scale)

    def write(self):
        gemm, kernel = self._gemm, self._kernel
        *_, c, first, end, stride = kernel.arguments
        rings = [self._l0, self._l0c, *(factor.ring for factor in self._factors)]
        with kernel.each(first, end, stride, rings) as block:
            down = kernel.div(block, gemm.blocks_across)
            across = kernel.sub(block, kernel.mul(down, gemm.blocks_across))
            top, left = map(kernel.mul, (down, across), gemm.block)
            bottom = kernel.min(kernel.add(top, gemm.block[0]), gemm.m)
            right = kernel.min(kernel.add(left, gemm.block[1]), gemm.n)
            with (
                kernel.each(top, bottom, gemm.tile[0], rings) as row,
                kernel.each(left, right, gemm.tile[1], rings) as column,
            ):
                corner = row, column
                sizes = tuple(map(kernel.extent, corner, (bottom, right), gemm.tile))
                sums = self._sums(sizes)
                self._l0c.claim()
                self._walk(self._depths, 0, gemm.k, corner, sums)
                self._l0c.hand_over()
                kernel.run("copy_out", [sums], Operand(c, corner, sizes))
                self._l0c.emptied()

    def _walk(self, depths, start, end, corner, sums):
        """One loop along k for each depth, which loads the panels of that depth."""
        kernel, (depth, *inner) = self._kernel, depths
        rings = [self._l0, *(x.ring for x in self._factors if x.depth <= depth)]
        loaded = [factor for factor in self._factors if factor.depth == depth]
        with kernel.each(start, end, depth, rings) as k:
            size = kernel.extent(k, self._gemm.k, depth)
            # With one slot each, the library loads all factors before it moves any, and moves all
            # before it loads any: its MTE2 and MTE1 times add up to the whole.
            for batch in [loaded] if self._gemm.l1_slots == 1 else zip(loaded):
                for factor in batch:
                    factor.ring.claim()
                for factor in batch:
                    self._load(factor, corner[factor.side], sums.sizes[factor.side], k, size)
                for factor in batch:
                    factor.ring.filled()
            if inner:
                for factor in loaded:
                    factor.ring.wait()
                self._walk(inner, k, kernel.add(k, size), corner, sums)
                for factor in loaded:
                    factor.ring.emptied()
            else:
                self._step(k, size, sums)

    def _load(self, factor, row, rows, k, depth):
        route = factor.route
        source = Operand(
            factor.tensor, self._axes(route, row, k, 0), self._axes(route, rows, depth, 2)
        )
        target = factor.l1(self._axes(route, rows, depth, 2, route.turned_in_l1))
        options = {"mode": "dn2nz"} if route.turned_in_l1 else {}
        self._kernel.run(route.load, [source], target, **options)
        factor.start = k

    def _step(self, k, depth, sums):
        kernel = self._kernel
        self._l0.claim()
        for factor in self._factors:
            self._move(factor, k, depth, sums)
        self._l0.hand_over()
        if self._may_overlap:
            kernel.insert(BarrierOp.get(Pipe.M))
        for slot in self._l0.cases():
            a, b, *scales = (self._in_l0(x, slot, depth, sums) for x in self._factors)
            for is_first in kernel.zero_or_not(k):
                if is_first:
                    kernel.run("a_mul_b", [a, b, *scales], sums)
                else:
                    kernel.run("a_mulacc_b", [a, b, sums, *scales], sums)
        self._l0.emptied()

    def _move(self, factor, k, depth, sums):
        route, serves_one_step = factor.route, factor.depth == self._gemm.tile[2]
        if serves_one_step:
            factor.ring.wait()
        source = factor.l1(
            self._axes(route, sums.sizes[factor.side], depth, 2, route.turned_in_l1),
            self._axes(route, 0, self._kernel.sub(k, factor.start), 0, route.turned_in_l1),
        )
        for slot in self._l0.cases():
            self._kernel.run(route.move, [source], self._in_l0(factor, slot, depth, sums))
        if serves_one_step:
            factor.ring.emptied()

    def _in_l0(self, factor, slot, depth, sums):
        route = factor.route
        sizes = self._axes(route, sums.sizes[factor.side], depth, 2, route.turned_in_l0)
        return Operand(factor.l0[slot], (0,) * len(sizes), sizes)
