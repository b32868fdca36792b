"""Shows how far a long job has come, on a terminal and nowhere else."""

from __future__ import annotations

import sys
from collections.abc import Callable, Generator
from contextlib import ExitStack, contextmanager
from time import monotonic
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.progress import Progress


@contextmanager
def progress(
    description: str, total: int | None = None, *, after_s: float = 1.0
) -> Generator[Callable[[], None]]:
    """Gives a function to call after each step. The bar appears once `after_s` have passed."""
    if not (sys.stderr and sys.stderr.isatty()):
        yield lambda: None
        return
    due, done = monotonic() + after_s, -1
    bar: Progress | None = None
    with ExitStack() as stack:

        def advance() -> None:
            nonlocal bar, done
            done += 1
            if bar is None and monotonic() >= due:
                bar = stack.enter_context(_bar())
                bar.add_task(description, total=total)
            if bar is not None:
                bar.update(bar.task_ids[0], completed=done)

        advance()
        yield advance


def _bar() -> Progress:
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

    label = TextColumn("{task.description}", markup=False)
    columns = label, BarColumn(), MofNCompleteColumn(), TimeElapsedColumn()
    return Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False)
