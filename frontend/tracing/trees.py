"""Nested tuples, lists and dicts, as a hashable structure and a flat list of leaves."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, cast


@dataclass(frozen=True)
class Structure:
    kind: type[Any] | None = None
    """None for a leaf."""
    children: tuple[Structure, ...] = ()
    keys: tuple[Hashable, ...] = ()

    def filled(self, leaves: Iterable[object]) -> Any:
        return self._take(iter(leaves))

    def _take(self, leaves: Iterator[object]) -> Any:
        if self.kind is None:
            return next(leaves)
        items = [child._take(leaves) for child in self.children]
        if self.kind is dict:
            return dict(zip(self.keys, items))
        return getattr(self.kind, "_make", self.kind)(items)


def flatten(tree: object) -> tuple[Structure, list[Any]]:
    kind: type[object] = type(tree)
    if kind not in (tuple, list, dict) and not hasattr(kind, "_make"):  # as a named tuple has
        return Structure(), [tree]
    container = cast(Any, tree)
    parts = [flatten(item) for item in (container.values() if kind is dict else container)]
    keys = tuple(container) if kind is dict else ()
    structure = Structure(kind, tuple(child for child, _ in parts), keys)
    return structure, [leaf for _, leaves in parts for leaf in leaves]


def map_leaves(function: Callable[[Any], object], tree: object) -> Any:
    structure, leaves = flatten(tree)
    return structure.filled(map(function, leaves))
