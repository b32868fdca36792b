"""Where `--tune` keeps its results: in the file of `--tuning`, else in the user's cache."""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from ...frontend.program.inputs import Input
from ...frontend.program.runnable import Runnable
from ...frontend.tuning.result import Tuning, record_tuning, stored_results
from ...frontend.tuning.search import Search
from ...lowering.tile_compile import TileCompile
from ...tile_dialect.diagnostics import CompileError
from ...tile_dialect.host.output_files import check_writable


def tune(
    program: Runnable,
    inputs: Sequence[Input],
    pipeline: TileCompile,
    path: str | None,
) -> str:
    """Gives `program` its best schedules, searching if none are saved. Says what it did."""
    search = Search(program, inputs, pipeline)
    place = path or str(_cache() / f"{search.fingerprint[:32]}.json")
    if path is not None:
        check_writable(path)
    saved = _cached_results(place) if path is None else stored_results(path)
    if tuning := next((x for x in saved if x.fingerprint == search.fingerprint), None):
        how = f"reused from {place}"
    else:
        tuning = search.run()
        how = f"{tuning.trials} trials"
        if path is not None:
            tuning.save(path)
        if path is not None or _save_in_cache(tuning, place):
            how += f", saved in {place}"
    record_tuning(program.module, tuning)
    return f"{tuning.default_cycles:,} to {tuning.cycles:,} simulated cycles; {how}"


def _cache() -> Path:
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(home, "tilec", "tuning")


def _cached_results(place: str) -> list[Tuning]:
    """A damaged entry of the cache is dropped. A file of the user's never is."""
    try:
        return stored_results(place)
    except CompileError:
        with suppress(OSError):
            os.remove(place)
        return []


def _save_in_cache(tuning: Tuning, place: str) -> bool:
    """A cache that cannot be written costs the next run its time, and must not fail this one."""
    with suppress(OSError):
        Path(place).parent.mkdir(parents=True, exist_ok=True)
    try:
        tuning.save(place)
    except CompileError as error:
        print(f"warning: {error.diagnostics[0].message}", file=sys.stderr)
        return False
    return True
