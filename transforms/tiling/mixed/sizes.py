"""The tiles of a mixed kernel, and whether they fit into its three cores."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto

from ....tile_dialect.chips import KIB, Chip
from ....tile_dialect.hardware.device_rules import in_whole_squares
from ....tile_dialect.hardware.units import FRACTAL_ROWS, Space
from ....tile_dialect.ops.matmul import MatmulOp, accumulator_type
from ....tile_dialect.types.shaped import Shape, Shaped, ceil_div
from ...analysis.addresses import Lifetime, packed_size
from ..cube.sizes import depth_axis, row_buffers, step_unit
from ..graph import Node
from ..grid import Grid, balanced
from ..vector.sizes import signature
from ..vector.steps import Tile
from .groups import Group
from .sweeps import Sweep

_PIECE_BYTES = 64 * KIB
"""What one load of an operand that does not stay brings, where l1 has room."""
_MOST_STEPS = 4
"""In one such piece. More fill the queue of MTE1, and the next load is then issued late."""
_WIDEST_RESULT = 256


class Stay(Enum):
    """How long an operand of a matmul stays in l1."""

    STEP = auto()
    """It is loaded piece by piece along K, for each tile anew."""
    ROWS = auto()
    """For one tile of rows, with all of K."""
    BLOCK = auto()
    """For the task's whole block, with all of K."""
    GIVEN = auto()
    """The vector cores put it there."""


@dataclass(frozen=True)
class Product:
    """How one matmul of a mixed kernel makes an m x n tile, from `depth` of its K at a time."""

    node: Node
    m: int
    n: int
    depth: int
    spans: tuple[int, int]
    """The rows of a, and the columns of b, in the task's block."""
    stays: tuple[Stay, Stay] = (Stay.STEP, Stay.STEP)
    k: int = 0
    """What one load brings of an operand that does not stay."""
    k0: int = 0
    """What one matmul instruction takes."""

    @property
    def op(self) -> MatmulOp:
        assert isinstance(self.node.op, MatmulOp)
        return self.node.op

    @property
    def whole_depth(self) -> int:
        return _depth_of(self.node)

    def is_transposed(self, side: int) -> bool:
        return self.op.transposes(self.node.sig)[side]

    def has_k_in_rows(self, side: int) -> bool:
        return self.is_transposed(side) == bool(side)

    def in_l1(self, side: int) -> Shaped:
        stay = self.stays[side]
        own = self.spans[side] if stay is Stay.BLOCK else (self.m, self.n)[side]
        depth = {Stay.STEP: self.k, Stay.GIVEN: self.depth}.get(stay, self.whole_depth)
        shape = (own, depth) if self.has_k_in_rows(side) else (depth, own)
        return Shaped(shape, self.node.sig.inputs[side].dtype, Space.L1)

    def in_l0(self, side: int) -> Shaped:
        shape = (self.k0, self.n) if side else (self.m, self.k0)
        return Shaped(shape, self.node.sig.inputs[side].dtype, (Space.L0A, Space.L0B)[side])

    def steps_in_l0(self, chip: Chip) -> int:
        """How many pairs of operands l0a and l0b hold."""
        sizes = (self._room(self.in_l0(side), side).storage_bytes for side in (0, 1))
        return min(chip.memories[x].free // size for x, size in zip((Space.L0A, Space.L0B), sizes))

    def _room(self, buffer: Shaped, side: int) -> Shaped:
        """An operand whose rows lie across K moves in squares."""
        return buffer if self.has_k_in_rows(side) else in_whole_squares(buffer)

    @property
    def accumulator(self) -> Shaped:
        return Shaped((self.m, self.n), accumulator_type(self.node.sig.inputs[0].dtype), Space.L0C)

    def buffers(self) -> Iterator[Shaped]:
        """Those that it holds outside l0a and l0b, with two of each that is loaded in pieces."""
        for side, stay in enumerate(self.stays):
            yield from [self._room(self.in_l1(side), side)] * (2 if stay is Stay.STEP else 1)
        if (bias := self.op.factors(self.node.sig.inputs).addend) is not None:
            yield from row_buffers(self.n, bias.dtype, Space.BIAS)
        yield self.accumulator


@dataclass(frozen=True)
class MixedPlan:
    group: Group
    grid: Grid
    """Over the group's extents. Each vector core takes half the rows of a tile."""
    sweeps: Sequence[Sweep]
    firsts: Sequence[Product]
    last: Product | None

    @property
    def lagging_axis(self) -> int | None:
        """That of the innermost loop, in which the last matmul lags behind the chain."""
        if self.last is None:
            return None
        rows = len(self.grid.tile) - 2
        looped = (axis for axis in range(rows + 2) if self.grid.trips(axis) > 1)
        return max(looped, default=rows)

    @property
    def products(self) -> list[Product]:
        return [*self.firsts, self.last] if self.last else list(self.firsts)


def half_tile(tile: Shape) -> Shape:
    return (*tile[:-2], tile[-2] // 2, tile[-1])


def fits_ub(sweeps: Sequence[Sweep], tile: Shape, chip: Chip) -> bool:
    """Whether each vector core has room, even if no op runs in place."""
    sizes, memory = half_tile(tile), chip.memories[Space.UB]
    arrivals = {node: x.shaped(sizes) for sweep in sweeps for node, x in sweep.products.items()}
    room = memory.free - sum(shaped.storage_bytes for shaped in arrivals.values())
    for sweep in sweeps:
        lasting = (*sweep.before, *sweep.fold.start, *sweep.fold.finish)
        room -= sum(x.shaped(sizes).storage_bytes for step in lasting for x in step.results)
    for sweep in sweeps:
        steps, lifetimes = sweep.in_loop, list[Lifetime]()
        ends: dict[Tile, int] = {x: n for n, step in enumerate(steps) for x in step.inputs}
        for n, step in enumerate(steps):
            for x in step.results:
                end = len(steps) if x in sweep.results else ends.get(x, len(steps))
                lifetimes.append(Lifetime(n, end, x.shaped(sizes).storage_bytes))
            if step.loads is None and (size := step.opcode.scratch_bytes(signature(step, sizes))):
                lifetimes.append(Lifetime(n, n, size))
        if packed_size(lifetimes, memory.alignment) > room:
            return False
    return True


def plans_for(group: Group, grid: Grid, sweeps: Sequence[Sweep], chip: Chip) -> Iterator[MixedPlan]:
    """Each keeps one more right operand in l1 than the one before. Empty if nothing fits."""
    products = _streaming(group, grid, chip)
    if not products or not _fit(products, chip):
        return

    def keeping(number: int, side: int, stay: Stay) -> list[Product]:
        """The products with that operand staying, if there is room."""
        stays = products[number].stays
        changed = replace(products[number], stays=(stays[0], stay) if side else (stay, stays[1]))
        tried = [*products[:number], changed, *products[number + 1 :]]
        return tried if _fit(tried, chip) else products

    def plan() -> MixedPlan:
        larger = [_with_pieces(product, _PIECE_BYTES) for product in products]
        chosen, count = larger if _fit(larger, chip) else products, len(group.firsts)
        return MixedPlan(group, grid, sweeps, chosen[:count], chosen[-1] if group.last else None)

    more_rows, more_columns = grid.trips(-2) > 1, grid.trips(-1) > 1
    for number, product in enumerate(products[: len(group.firsts)]):
        block = replace(product, stays=(Stay.BLOCK, Stay.STEP)).in_l1(0)
        # Loaded before the right operands, it does not keep the first tile waiting for them.
        if more_rows and block.storage_bytes <= _PIECE_BYTES:
            products = keeping(number, 0, Stay.BLOCK)
        elif more_columns:
            products = keeping(number, 0, Stay.ROWS)
    yield plan()
    for number in range(len(products) if more_rows else 0):
        if (tried := keeping(number, 1, Stay.BLOCK)) is not products:
            products = tried
            yield plan()


def _streaming(group: Group, grid: Grid, chip: Chip) -> list[Product]:
    """The products with the least in l1. Empty if l0a or l0b is too small."""
    (m, n), (rows, columns) = grid.tile[-2:], grid.block[-2:]
    products = [
        Product(node, m, n, _depth_of(node), spans=(rows, columns)) for node in group.firsts
    ]
    if group.last:
        # Across tiles of columns the result is being summed, so all of its row must be in l0c.
        width = group.last.sig.results[0].shape[-1]
        tile = width if n < grid.extents[-1] else balanced(width, _WIDEST_RESULT, FRACTAL_ROWS)
        products.append(Product(group.last, m, tile, n, (rows, width), (Stay.GIVEN, Stay.STEP)))
    deep = [x for product in products if (x := _with_l0_depth(product, chip))]
    return [_with_pieces(x, _PIECE_BYTES // 2) for x in deep] if len(deep) == len(products) else []


def _depth_of(node: Node) -> int:
    assert isinstance(node.op, MatmulOp)
    return node.sig.inputs[0].shape[depth_axis(node.op, node.sig)]


def _with_l0_depth(product: Product, chip: Chip) -> Product | None:
    """The longest step along K of which l0a and l0b hold two, else the shortest if one fits."""
    unit = step_unit(product.node.sig.inputs[0].dtype, has_mx_scales=False)
    if not (units := replace(product, k0=unit).steps_in_l0(chip)):
        return None
    return replace(product, k0=balanced(product.depth, max(units // 2, 1) * unit, unit))


def _with_pieces(product: Product, size: int) -> Product:
    """Loads of about `size` bytes, in whole steps of l0."""
    step = replace(product, k=product.k0)
    loaded = [step.in_l1(side).storage_bytes for side in (0, 1) if step.stays[side] is Stay.STEP]
    if not loaded:
        return replace(product, k=product.depth)
    steps = ceil_div(product.depth, product.k0)
    count = balanced(steps, min(max(1, size // max(loaded)), _MOST_STEPS))
    return replace(product, k=min(product.depth, count * product.k0))


def _fit(products: Sequence[Product], chip: Chip) -> bool:
    buffers = [buffer for product in products for buffer in product.buffers()]
    return all(
        sum(x.storage_bytes for x in buffers if x.space is space) <= chip.memories[space].free
        for space in (Space.L0C, Space.L1, Space.BIAS)
    )
