"""Identifiers that keep a program's own names readable, and can mean nothing else in a target."""

from __future__ import annotations

import re
from collections import Counter

_LONGEST = 48
_LEAF_SUFFIX = re.compile(r"_leaf\d+$")


def _plain(text: str) -> str:
    """ASCII letters and digits with single underscores between them, from the first letter on."""
    words = re.findall(r"[A-Za-z0-9]+", text)
    return "_".join(words).lstrip("0123456789_")[:_LONGEST].rstrip("_")


class Names:
    """Hands out distinct names. Each ends in a role or a number, as no keyword or macro does."""

    def __init__(self) -> None:
        self._taken: set[str] = set()
        self._tries: Counter[str] = Counter()

    def of_value(self, hint: str | None, role: str = "") -> str:
        stem = _plain(hint or "").lower() or "v"
        return self._numbered(f"{stem}_{role}", may_be_bare=bool(role))

    def of_kernel(self, name: str) -> str:
        stem = _plain(name) or "kernel"
        return self._numbered(stem if _LEAF_SUFFIX.search(stem) else f"{stem}_leaf", True)

    def _numbered(self, stem: str, may_be_bare: bool) -> str:
        name = stem
        if not may_be_bare or name in self._taken:
            while (name := f"{stem.rstrip('_')}_{self._tries[stem]}") in self._taken:
                self._tries[stem] += 1
        self._taken.add(name)
        return name
