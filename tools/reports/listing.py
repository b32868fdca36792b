"""The source text that the page quotes, and the places in it that everything else points to."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping

from ...tile_dialect.diagnostics import Position

MAX_LINES = 2_000
"""Of a longer file, only the lines around places are quoted."""
_CONTEXT_LINES = 2
MAX_COLUMNS = 1_000
"""A longer line, such as all of a PyPTO dump, is quoted in a piece for each place."""
_PIECE_COLUMNS = 200

NOWHERE = -1


class Listing:
    def __init__(self, sources: Mapping[str, str]) -> None:
        self._lines = {name: text.removesuffix("\n").split("\n") for name, text in sources.items()}
        self._places: dict[Position, int] = {}

    def place(self, position: Position | None) -> int:
        """A number that all positions in one quoted row share."""
        if position is None:
            return NOWHERE
        is_long = len(self._text(position.file, position.line)) > MAX_COLUMNS
        key = Position(position.file, position.line, position.column if is_long else 0)
        return self._places.setdefault(key, len(self._places))

    def files(self) -> list[dict[str, object]]:
        """Each file with its rows: line, column or 0, text, and place."""
        by_file: dict[str, dict[tuple[int, int], int]] = defaultdict(dict)
        for position, number in self._places.items():
            by_file[position.file][position.line, position.column] = number
        return [
            {"name": name, "is_quoted": name in self._lines, "rows": self._rows(name, places)}
            for name, places in by_file.items()
        ]

    def _rows(self, file: str, places: Mapping[tuple[int, int], int]) -> list[list[object]]:
        count, marked = len(self._lines.get(file, ())), {line for line, _ in places}
        lines = set(range(1, count + 1))
        if count > MAX_LINES:
            reach = _CONTEXT_LINES if len(marked) <= MAX_LINES else 0
            lines &= {line + step for line in marked for step in range(-reach, reach + 1)}
        rows = {**{(line, 0): NOWHERE for line in lines - marked}, **places}
        return [
            [line, column, self._excerpt(file, line, column), place]
            for (line, column), place in sorted(rows.items())
        ]

    def _excerpt(self, file: str, line: int, column: int) -> str:
        text, start = self._text(file, line), max(column - 1, 0)
        end = start + (_PIECE_COLUMNS if column else MAX_COLUMNS)
        return "…" * (start > 0) + text[start:end] + "…" * (end < len(text))

    def _text(self, file: str, line: int) -> str:
        lines = self._lines.get(file, ())
        return lines[line - 1] if 1 <= line <= len(lines) else ""
