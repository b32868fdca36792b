"""Watches each call of a compiled function for what `torch.compile` hands back to PyTorch.

A backend hears only of graphs that were captured. It is not called when Dynamo gives up on a whole
function, as it does on `nn.LSTM` or at its limit of recompilations.
"""

from __future__ import annotations

import sys
import warnings
from collections import Counter
from collections.abc import Generator
from contextlib import contextmanager
from contextvars import ContextVar
from importlib import import_module

from ...tile_dialect.diagnostics import CompileError
from .graph_breaks import GraphBreak, warn_of_host
from .origins import caller_position

_RUNS = ContextVar("runs", default=0)
_IS_WATCHED = ContextVar("is_watched", default=False)


def count_run() -> None:
    _RUNS.set(_RUNS.get() + 1)


def is_watched() -> bool:
    """Whether what the present capture leaves to PyTorch is reported, or is forbidden.

    It is not if our backend is inside another, or if PyTorch has changed how it wraps backends.
    """
    capture = getattr(import_module("torch._dynamo.symbolic_convert").tls, "current_tx", None)
    return capture is None or capture.one_graph or _IS_WATCHED.get()


def warn_of_no_watch() -> None:
    message = (
        "torch.compile does not let tl.torch_backend watch this call, so parts of it may run on "
        "the host with no further warning; fullgraph=True forbids that"
    )
    at = caller_position()
    warnings.warn_explicit(message, RuntimeWarning, at.file, at.line)


@contextmanager
def watched_call() -> Generator[None]:
    """Reports graph breaks, functions that Dynamo gives up on, and a call that runs no graph."""
    dynamo = import_module("torch._dynamo.utils")

    def given_up() -> int:
        return dynamo.counters["frames"]["total"] - dynamo.counters["frames"]["ok"]

    exception, runs, frames = sys.exception(), _RUNS.get(), given_up()
    known, reasons = len(dynamo.graph_break_reasons), Counter[str](dynamo.counters["unimplemented"])
    watching = _IS_WATCHED.set(True)
    try:
        yield
    finally:
        _IS_WATCHED.reset(watching)
    # Dynamo leaves this context in the same way whether or not the call has failed.
    if sys.exception() is not exception:
        return
    breaks = dict.fromkeys(map(GraphBreak.of, dynamo.graph_break_reasons[known:]))
    if faults := [fault for place in breaks for fault in place.report()]:
        raise CompileError(*faults)
    if not breaks and (_RUNS.get() == runs or given_up() > frames):
        reason = next(iter(dynamo.counters["unimplemented"] - reasons), "").partition("\n")[0]
        part = "only part" if _RUNS.get() > runs else "nothing"
        warn_of_host(f"captures {part} of this call", reason, caller_position())
