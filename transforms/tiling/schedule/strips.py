"""Lets the tiles that pass through rings be larger than ub and l0c.

The vector cores take their rows a strip at a time, so each run of vector steps stands in the nest
once for each strip. The cube makes a product a step of columns at a time. Both fill one message,
which lies in global memory.
"""

from __future__ import annotations

from collections.abc import Container, Iterable, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import groupby, takewhile

from ....tile_dialect.hardware.units import Core, Space
from ....tile_dialect.ops.alloc import UbAllocOp
from ....tile_dialect.ops.view import ViewOp
from ..body.steps import Load, Multiply, Receive, Send, Step, Strip, Tile
from ..indexing.maps import Iterator
from .nest import For, Item, steps_in


@lru_cache(maxsize=1024)
def in_strips(nest: tuple[Item, ...], count: int, stepped: frozenset[Iterator]) -> Sequence[Item]:
    """Products are made in steps along the `stepped` iterators."""
    return _Strips(count, stepped).items(nest)


class _Strips:
    def __init__(self, count: int, stepped: Container[Iterator]) -> None:
        self._count, self._stepped = count, stepped
        self._strips: dict[Tile, list[Tile]] = {}
        self._messages: dict[Tile, Tile] = {}

    def _of(self, tile: Tile) -> list[Tile]:
        if tile.space is not Space.UB or tile.axes[0] is None:
            return [tile] * self._count
        if tile not in self._strips:
            self._strips[tile] = [replace(tile, strip=n) for n in range(self._count)]
        return self._strips[tile]

    def _all(self, tiles: Iterable[Tile]) -> list[Tile]:
        return list(dict.fromkeys(strip for tile in tiles for strip in self._of(tile)))

    def items(self, given: Sequence[Item]) -> list[Item]:
        items: list[Item] = []
        for is_vector, run in groupby(self._with_messages(given), _is_vector_step):
            own = list(run)
            items += self._run(own) if is_vector else map(self._other, own)
        return items

    def _other(self, item: Item) -> Item:
        if not isinstance(item, For):
            return item
        inner = item.items if item.is_step else self.items(item.items)
        return replace(item, items=inner, state=self._all(item.state), next=self._all(item.next))

    def _run(self, run: Sequence[Item]) -> list[Step]:
        """Each strip is read while the one before it is worked on."""
        steps = [step for step in run if isinstance(step, Step)]
        moving = [step for step in steps if any(self._of(x)[0] is not x for x in step.tiles)]
        reads = [step for step in moving if isinstance(step, Strip)]
        order = [(step, 0) for step in reads]
        for number in range(self._count):
            order += [(step, number + 1) for step in reads if number + 1 < self._count]
            order += [(step, number) for step in (moving if number else steps) if step not in reads]
        return [self._strip(step, number) for step, number in order]

    def _strip(self, step: Step, number: int) -> Step:
        inputs, results = (
            [self._of(x)[number] for x in own] for own in (step.inputs, step.results)
        )
        if isinstance(step, Send) and number < self._count - 1:
            results = []  # only the last strip completes the operand
        return replace(step, inputs=tuple(inputs), results=tuple(results))

    def _with_messages(self, given: Sequence[Item]) -> list[Item]:
        """With each product sent as a message, and read where it is first needed."""
        items: list[Item] = []
        reads: list[Step] = []
        for item in given:
            if isinstance(item, Load) and item.core is Core.AIC:  # it must not part a run
                items.insert(len(items) - len([*takewhile(_is_vector_step, items[::-1])]), item)
                continue
            if not isinstance(item, Receive):
                if item.core is not Core.AIC:
                    items, reads = [*items, *reads], []
                items.append(item)
                continue
            (product,), (tile,) = item.inputs, item.results
            message = self._messages.setdefault(tile, replace(tile, space=Space.GM))
            reads.append(Strip(item.op, ViewOp, (message,), (tile,)))
            sending = replace(item, results=(message,))
            if (column := product.axes[1]) is None or column not in self._stepped:
                items.append(sending)
                continue
            making = _making(items, product)
            items = [x for x in items if x not in making]
            items.append(Step(item.op, UbAllocOp, (), (message,)))
            sending = replace(sending, inputs=(product, message))
            items.append(For(column, [*making, sending], [message], [message], is_step=True))
        return [*items, *reads]


def _is_vector_step(item: Item) -> bool:
    return isinstance(item, Step) and item.core is Core.AIV


def _making(items: Sequence[Item], product: Tile) -> list[Item]:
    """The items that make a product, and load its right operand."""
    own = [item for item in items if product in item.results]
    right = {step.inputs[1] for step in steps_in(own) if isinstance(step, Multiply)}
    return [x for x in items if x in own or (isinstance(x, Load) and x.tile in right)]
