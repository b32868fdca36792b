"""Compiles each graph once, whatever values its constants have."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import lru_cache

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue

from ...tile_dialect.host.lazy import Array
from ...tile_dialect.program import CONSTANTS, entry_function
from ..driver.executable import Executable
from ..program.constants import constants_of

_MOST_KEPT = 128
"""A function that captures a counter has a new graph at each call."""


@dataclass(frozen=True)
class _Graph:
    key: Hashable
    module: ModuleOp = field(compare=False)


class Kernels:
    def __init__(self, compiler: Callable[[ModuleOp], Executable]) -> None:
        def compiled(graph: _Graph) -> Executable:
            return compiler(graph.module)

        self._compiled = lru_cache(_MOST_KEPT)(compiled)

    def of(self, module: ModuleOp) -> tuple[Executable, list[Array]]:
        """Takes the constants out of `module`. They are the executable's last inputs."""
        function = entry_function(module)
        with constants_of(function, 0) as constants:
            arrays = [constant.read() for constant in constants.values()]
        function.attributes.pop(CONSTANTS, None)
        return self._compiled(_Graph(_key(module), module)), arrays


def _key(module: ModuleOp) -> Hashable:
    """Equal for equal graphs. Locations count, since errors at run time report them."""
    numbers: dict[SSAValue, int] = {}
    rows: list[Hashable] = []
    for op in module.walk():
        blocks = [block for region in op.regions for block in region.blocks]
        values = [*op.results, *(value for block in blocks for value in block.args)]
        numbers.update((value, len(numbers)) for value in values)
        operands = tuple(numbers[value] for value in op.operands)
        nesting = tuple((len(block.args), len(block.ops)) for block in blocks)
        attributes = (*op.properties.items(), *op.attributes.items())
        rows.append(
            (op.name, op.location, operands, nesting, attributes, *(x.type for x in values))
        )
    return tuple(rows)
