"""The installed commands. Importing xDSL takes long enough for a Ctrl-C to land in it."""

from __future__ import annotations

import gc
import signal
from importlib import import_module


def tile_opt() -> int:
    return _start(".opt.tile_opt")


def tile_run() -> int:
    return _start(".run.tile_run")


def _start(module: str) -> int:
    # There is nothing to clean up yet, so the signal may simply end the process.
    handler = signal.signal(signal.SIGINT, signal.SIG_DFL)
    # What is imported lives until the end, so the collector need never look at it.
    gc.disable()
    command = import_module(module, __package__)
    gc.freeze()
    gc.enable()
    signal.signal(signal.SIGINT, handler)
    return command.main()
