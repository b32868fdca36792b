"""Turns a matmul of the graph into a question for `search`, and the answer into a plan."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from itertools import islice
from math import ceil, prod

from xdsl.ir import Block, SSAValue

from ....tile_dialect.chips import Chip
from ....tile_dialect.dtypes import DType
from ....tile_dialect.hardware.units import Core, Space
from ....tile_dialect.ops.facts import Calc
from ....tile_dialect.ops.matmul import MX_DEPTH, MatmulOp, accumulator_type
from ....tile_dialect.ops.opcode import Signature
from ....tile_dialect.program import storage_of
from ....tile_dialect.types.shaped import Shape, Shaped, ceil_div, round_up
from ..graph import Node, TensorGraph
from ..grid import UNBOUNDED, Grid, planned, with_rank
from .model import Cost, Matmul, Matrix
from .search import ranked, widest_tile
from .sizes import CubeTile, Panel, capacity_error, depth_axis, l0_depth

_TYPICAL_BATCH = 4
_TYPICAL_DEPTH = 1024
_TYPICAL_SIDE_UNIT = 256
_CANDIDATES = 8
_CANDIDATE_SLACK = 1.25
_MOST_SIBLINGS = 4
_MOST_USES = 16
_LONGEST_PREPARATION = 4


@dataclass(frozen=True)
class CubePlan:
    grid: Grid
    """Over the result's axes."""
    tile: CubeTile
    depth: int
    """K."""
    split_depth: int
    """The part of K that one task sums."""
    inner: int
    """The operand that the innermost loop over tiles moves along."""
    new_pitches: tuple[int | None, ...]
    """For a and b: the length of the rows that it is first copied to, if it is."""

    @property
    def splits(self) -> int:
        return ceil_div(self.depth, self.split_depth)


def candidate_tiles(matmul: Matmul) -> list[Shape]:
    """The values of `cube-tile` that the model rates best, with at most two for each M and N."""
    depths: dict[Shape, list[int]] = {}
    tiles: list[Shape] = []
    for choice in (rated.choice for rated in ranked(matmul, (), _CANDIDATE_SLACK)):
        known = depths.setdefault((choice.m, choice.n), [])
        if len(known) < 2 and choice.k not in known:
            known.append(choice.k)
            tiles.append((choice.m, choice.n, choice.k))
    return tiles[:_CANDIDATES]


def describe(
    op: MatmulOp,
    sig: Signature,
    chip: Chip,
    memrefs: Sequence[SSAValue] = (),
    scale_type: DType | None = None,
) -> Matmul:
    """`memrefs` hold a, b and the result. `scale_type` is that of the fixpipe's operand."""
    (a, b, scales, bias), c = op.factors(sig.inputs), sig.results[0]
    transposes = op.transposes(sig)
    depth = a.shape[depth_axis(op, sig)]
    *batch, m, n = _typical(c.shape, chip, a.dtype)
    matrices = [
        Matrix(x.dtype, tuple(map(min, with_rank(x.shape, c.rank), batch)), swap, x.shape[-1])
        for x, swap in zip((a, b, c), (*transposes, False))
    ]
    for number, memref in enumerate(memrefs):
        pitch, is_argument = (
            planned(Shaped.of(memref)).shape[-1],
            isinstance(storage_of(memref).owner, Block),
        )
        matrices[number] = matrices[number]._replace(pitch=pitch, cached=not is_argument)
    is_static = UNBOUNDED not in (*c.shape, depth)
    tables = ((bias and bias.dtype, Space.BIAS), (scale_type, Space.FIXBUF))
    return Matmul(
        chip,
        chip.cores[Core.AIC],
        *(matrices[0], matrices[1], matrices[2]),
        *(m, n, _TYPICAL_DEPTH if depth == UNBOUNDED else depth),
        has_mx_scales=bool(scales),
        rows=tuple((dtype, space) for dtype, space in tables if dtype is not None),
        has_static_depth=depth != UNBOUNDED,
        is_static=is_static,
        may_split=is_static,
    )


def _typical(extents: Shape, chip: Chip, dtype: DType) -> Shape:
    """Sizes for the `?` axes that give each core about one full tile.

    Tiles are then as for a long axis, and the static axes are divided too, for a short one.
    """
    sizes = [*(_TYPICAL_BATCH if n == UNBOUNDED else n for n in extents[:-2]), *extents[-2:]]
    room = chip.cores[Core.AIC] * chip.memories[Space.L0C].free / accumulator_type(dtype).size
    lacking = room / prod(size for size in sizes if size != UNBOUNDED)
    if unknown := sizes.count(UNBOUNDED):
        side = round_up(ceil(lacking ** (1 / unknown)), _TYPICAL_SIDE_UNIT)
        return tuple(side if size == UNBOUNDED else size for size in sizes)
    if UNBOUNDED in extents:
        sizes[extents.index(UNBOUNDED)] = chip.cores[Core.AIC]
    return tuple(sizes)


def plan_matmul(node: Node, sig: Signature, matmul: Matmul, given: Shape) -> CubePlan:
    """`given` is the user's (M, N, K), or empty."""
    extents, dtype, chip = sig.results[0].shape, matmul.a.dtype, matmul.chip
    depth = matmul.k if matmul.has_static_depth else UNBOUNDED
    dtypes, transposes = (dtype, matmul.b.dtype), (matmul.a.transposed, matmul.b.transposed)
    tile = CubeTile(1, 1, 1, 1, dtypes, transposes, matmul.has_mx_scales, matmul.rows)
    if given:
        units = (dtype.packing, dtype.packing, MX_DEPTH if tile.has_mx_scales else dtype.packing)
        m, n, k = map(min, map(round_up, given, units), (*extents[-2:], depth))
        matmul = replace(matmul, m=max(matmul.m, m), n=max(matmul.n, n), k=max(matmul.k, k))
        given = m, n, k = m, min(n, widest_tile(matmul)), k
        k0 = l0_depth(max(m, n), k, dtype, tile.has_mx_scales, chip)
        tile = replace(tile, m=m, n=n, k=k, k0=k0)
        if (space := tile.overflows(chip)) is not None:
            raise capacity_error(node, chip, tile, space)
    _, _, choice, pitches = ranked(matmul, given)[0]
    panel = None if choice.panel is None else Panel(choice.panel, choice.depth, choice.gradual)
    tile = replace(
        tile,
        m=choice.m,
        n=choice.n,
        k=choice.k,
        k0=choice.k0,
        panel=panel,
        is_stepwise=choice.stepwise,
    )
    block = tuple(
        size if extent != UNBOUNDED else ceil_div(extent, ceil_div(typical, size))
        for size, extent, typical in zip(choice.block, extents, matmul.extents)
    )
    return CubePlan(
        Grid(extents, block, (*[1] * len(matmul.c.batch), tile.m, tile.n)),
        tile,
        depth,
        choice.depth if matmul.has_static_depth else depth,
        choice.inner,
        tuple(new if new != x.pitch else None for new, x in zip(pitches, (matmul.a, matmul.b))),
    )


def share_of_cores(node: Node, graph: TensorGraph, chip: Chip) -> int:
    """How many cube cores a matmul should take.

    Matmuls that wait for the same tensor and for nothing else can run side by side, each on a part
    of the cores. They then start once, and have larger blocks, which load that tensor less often.
    """
    cores, siblings = chip.cores[Core.AIC], _siblings(node, graph)
    matmuls = [describe(x.op, x.sig, chip) for x in siblings if isinstance(x.op, MatmulOp)]
    if len(matmuls) < 2:
        return cores
    work = [prod(matmul.extents) * matmul.k for matmul in matmuls]
    shares = [cores * own // sum(work) for own in work]
    if 0 in shares:
        return cores
    parts = [ranked(replace(x, cores=share))[0].cost for x, share in zip(matmuls, shares)]
    together = Cost(max(part.cycles for part in parts), sum(part.traffic for part in parts))
    in_turn = reduce(Cost.plus, (ranked(matmul)[0].cost for matmul in matmuls))
    return shares[siblings.index(node)] if together.score < in_turn.score else cores


def _siblings(node: Node, graph: TensorGraph) -> list[Node]:
    """The matmuls, `node` among them, that multiply one of its operands by something given."""
    for shared in node.inputs[:2]:
        users = [use.operation for use in islice(shared.uses, _MOST_USES + 1)]
        nodes = (graph.nodes.get(op) for op in dict.fromkeys(users) if op.parent is node.op.parent)
        found = [
            other
            for other in filter(None, nodes)
            if other.op.calc is Calc.MATMUL
            and not other.is_dynamic
            and all(0 not in x.shape for x in other.sig.inputs)
            and all(x is shared or _is_given(x, graph) for x in other.inputs)
        ]
        if node in found and 1 < len(found) <= _MOST_SIBLINGS and len(users) <= _MOST_USES:
            return found
    return []


def _is_given(value: SSAValue, graph: TensorGraph) -> bool:
    """Whether it is an argument, or comes from one by a few views, reshapes or casts."""
    for _ in range(_LONGEST_PREPARATION):
        if (producer := graph.producer(value)) is None or len(producer.inputs) != 1:
            break
        value = producer.inputs[0]
    return isinstance(value.owner, Block)
