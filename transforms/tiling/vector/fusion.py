"""Decides which whole tensors go to global memory. All others stay in ub, inside a kernel.

A tensor is stored if something needs it there (a matmul, a reshape, a return, a tile op), if
several kernels use it and it is dear to recompute, or if it is a reduction whose lines do not fit.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from math import prod

from xdsl.dialects import tensor
from xdsl.ir import Operation, SSAValue

from ....tile_dialect.chips import Chip
from ....tile_dialect.diagnostics import CompileError
from ....tile_dialect.hardware.units import Core, Space
from ....tile_dialect.ops.view import ReinterpretOp, ViewOp
from ....tile_dialect.types.shaped import Shape, Shaped
from ..graph import Node, TensorGraph, structure_of
from ..grid import Grid, planned, with_rank
from ..tuned_tiles import TunedTiles
from .kernel import Kernel, line_length
from .model import Estimate, ranked_grids
from .sizes import capacity_error, fits, given_grid, retiled

_RECOMPUTED_OPS = 8
_RECOMPUTED_TRAFFIC = 3
"""Storing a tensor and loading it twice moves three times its size."""
_NAMING = (ReinterpretOp, ViewOp)

_NARROW_TILES = ((32,), (16,), (8,), (4,), (2,), (1,))
"""Rows shorter than the cost model offers, for tiles that must be as tall as a long column."""


@dataclass(frozen=True)
class Plan:
    kernel: Kernel
    grid: Grid


class Fusion:
    def __init__(self, graph: TensorGraph, chip: Chip, tile: Shape, tuned: TunedTiles) -> None:
        """`tile` is the user's, or empty."""
        self._graph, self._chip, self._tile = graph, chip, tile
        self._order = {node: n for n, node in enumerate(graph.nodes.values())}
        self._known: dict[tuple[Operation, tuple[SSAValue, ...], tuple[Node, ...]], Kernel] = {}
        self._tuned, self._cores = tuned, chip.cores[Core.AIV]
        self._ranked: dict[tuple[Hashable, int], list[Estimate]] = {}
        self.live = self._live_nodes()
        """The nodes whose results or effects are needed, in program order."""
        self.stored: set[Node] = {node for node in self.live if self._must_store(node)}
        while True:
            self._store_shared()
            kernels = [kernel for node in self.live for kernel in self._kernels(node)]
            cuts = {node for kernel in kernels for node in self._cuts(kernel)}
            if not cuts:
                break
            self.stored |= cuts
        if not tile and self._is_faster_on_one_core(kernels):
            self._cores = 1

    @property
    def on_one_core(self) -> bool:
        """Whether the whole function is best run as one task."""
        return self._cores == 1

    def plan(self, source: Operation, values: Sequence[SSAValue], *, anew: bool = False) -> Plan:
        """The kernel that gives `values`. With `anew` it computes them, though they are stored."""
        return self._plan(self._kernel(source, values, anew))

    def copy_plan(self, source: Operation, value: SSAValue) -> Plan:
        """The kernel that loads `value` and stores it again."""
        return self._plan(Kernel(source, [value], []))

    def _plan(self, kernel: Kernel) -> Plan:
        if not self._tile and (estimates := self._estimates(kernel, self._cores)):
            best, *others = (estimate.grid for estimate in estimates)
            tuned = self._tuned.tile("vector", kernel.extents, lambda: [x.tile for x in others])
            return Plan(kernel, retiled(kernel, best, self._chip, tuned))
        for tile in [self._tile] if self._tile else _NARROW_TILES:
            if fits(kernel, grid := given_grid(kernel, self._chip, tile), self._chip):
                return Plan(kernel, grid)
        raise self._error(kernel)

    def _live_nodes(self) -> list[Node]:
        live: dict[Node, None] = {}
        for node in reversed(self._order):
            users = [self._graph.nodes.get(user) for user in _users(node)]
            if not node.sig.results or any(user is None or user in live for user in users):
                live[node] = None
        return list(reversed(live))

    def _must_store(self, node: Node) -> bool:
        if node.needs is None:
            return True
        for op in _users(node):
            if isinstance(op, tensor.DimOp):
                continue
            user = self._graph.nodes.get(op)
            if user is None or op.parent is not node.op.parent:
                return True
            # A store takes its values straight from ub.
            if user.needs is None and not (user.is_store and self._graph.is_whole_source(user)):
                return True
        return False

    def _store_shared(self) -> None:
        kernels: dict[Node, set[tuple[Node, int]]] = {}
        for node in reversed(self.live):
            own = kernels.get(node, set())
            if len(own) > 1 and not self._is_cheap(node):
                self.stored.add(node)
            for number, value in enumerate(node.inputs):
                if (producer := self._graph.producer(value)) is not None:
                    kernel = node, number * node.is_store
                    kernels.setdefault(producer, set()).update(
                        {kernel} if node in self.stored else own
                    )

    def _is_cheap(self, node: Node) -> bool:
        nodes, loaded = self._fused([node], _RECOMPUTED_OPS)
        budget = _RECOMPUTED_TRAFFIC * _bytes(node.op.result)
        return len(nodes) <= _RECOMPUTED_OPS and sum(map(_bytes, loaded)) <= budget

    def _fused(
        self, starts: Iterable[Node], limit: int | None = None
    ) -> tuple[list[Node], set[SSAValue]]:
        """The nodes behind `starts` up to stored tensors, in program order, and those tensors."""
        found, loaded = set(starts), set[SSAValue]()
        pending = list(found)
        while pending and (limit is None or len(found) <= limit):
            for value in pending.pop().inputs:
                producer = self._graph.producer(value)
                if producer is None or producer in self.stored:
                    loaded.add(value)
                elif producer not in found:
                    found.add(producer)
                    pending.append(producer)
        return sorted(found, key=self._order.__getitem__), loaded

    def _kernel(self, source: Operation, values: Sequence[SSAValue], anew: bool) -> Kernel:
        producer = self._graph.producer(values[0])
        fused = producer is not None and (anew or producer not in self.stored)
        nodes = self._fused([producer])[0] if producer is not None and fused else []
        key = source, tuple(values), tuple(nodes)
        if key not in self._known:
            self._known[key] = Kernel(source, values, nodes)
        return self._known[key]

    def _kernels(self, node: Node) -> list[Kernel]:
        if node.is_store:
            whole = [value for value in node.inputs if self._graph.producer(value) is not None]
            return [self._kernel(node.op, [value], anew=False) for value in whole]
        if node in self.stored and node.needs is not None:
            return [self._kernel(node.op, node.op.outputs, anew=True)]
        return []

    def _estimates(self, kernel: Kernel, cores: int) -> list[Estimate]:
        if (key := (structure_of(kernel.nodes, kernel.values), cores)) not in self._ranked:
            self._ranked[key] = ranked_grids(kernel, self._chip, cores)
        return self._ranked[key]

    def _is_faster_on_one_core(self, kernels: Sequence[Kernel]) -> bool:
        """One core may start sooner than many, and one task is picked up only once."""
        chip, kernels = self._chip, [kernel for kernel in kernels if 0 not in kernel.extents]
        saved = chip.cycles(
            chip.launch_us - chip.single_core_launch_us + chip.task_pickup_us * (len(kernels) - 1)
        )
        elements = sum(prod(kernel.extents) for kernel in kernels)
        if not self._graph.is_straight or elements > saved * chip.paths[Space.UB, Space.GM].rate:
            return False
        if any(
            node.needs is None and not (node.is_store or isinstance(node.op, _NAMING))
            for node in self.live
        ):
            return False
        for kernel in kernels:
            alone, spread = self._estimates(kernel, 1), self._estimates(kernel, self._cores)
            if not alone or not spread:
                return False
            saved -= alone[0].cycles - spread[0].cycles
        return saved > 0

    def _cuts(self, kernel: Kernel) -> list[Node]:
        """The nodes of a kernel that must become kernels of their own."""
        if 0 in kernel.extents:
            return []
        if unfusable := kernel.unfusable_nodes():
            return unfusable
        lines = [node for node in kernel.line_nodes if node not in self.stored]
        if self._tile:
            return [node for node in lines if self._exceeds_tile(kernel, node)]
        if not lines or self._estimates(kernel, self._cores):
            return []
        longest = max(map(line_length, lines))
        return [node for node in lines if line_length(node) == longest]

    def _exceeds_tile(self, kernel: Kernel, node: Node) -> bool:
        rank = len(kernel.extents)
        sizes = with_rank(self._tile, rank)
        needed = zip(node.needs or (), node.sig.inputs)
        return any(kernel.extents[axis] > sizes[axis] for axis in kernel.line_nodes[node]) or any(
            not isinstance(need, int) and extent > size
            for needs, shaped in needed
            for need, extent, size in zip(needs[::-1], shaped.shape[::-1], sizes[::-1])
        )

    def _error(self, kernel: Kernel) -> CompileError:
        sizes = self._tile or (1,)
        grid = given_grid(kernel, self._chip, sizes)
        advice = "no tile size would fit"
        if kernel.line_nodes:
            advice += f": {next(iter(kernel.line_nodes)).op.name} needs whole lines in ub"
        smaller = grid.tile[-len(sizes) :]
        while prod(smaller) > 1:
            axis = next(axis for axis, size in enumerate(smaller) if size > 1)
            smaller = (*smaller[:axis], (smaller[axis] + 1) // 2, *smaller[axis + 1 :])
            if fits(kernel, given_grid(kernel, self._chip, smaller), self._chip):
                advice = f"--vec-tile {','.join(map(str, smaller))} would fit"
                break
        return capacity_error(kernel, grid, self._chip, advice)


def _users(node: Node) -> list[Operation]:
    return [use.operation for result in node.op.outputs for use in result.uses]


def _bytes(value: SSAValue) -> int:
    return planned(Shaped.of(value)).storage_bytes
