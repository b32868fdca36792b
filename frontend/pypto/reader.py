"""Reads either kind of dump into a module."""

from __future__ import annotations

from xdsl.dialects.builtin import ModuleOp

from ...lowering.stages import Stage, record_stage
from ...tile_dialect.chips import CHIP_2201, record_chip
from ...tile_dialect.diagnostics import OpError
from ...tile_dialect.host.limits import Limit
from ..io.source import Source
from .graph import WHICH_DUMP, Function
from .program import import_program
from .records import Record, read_json
from .tile_graph import import_tile_graph

VERSION = "2.0"


def read_dump(source: Source) -> ModuleOp:
    """A module that is not yet verified. Raises `CompileError`."""
    document = read_json(source)
    with document.blamed("PyPTO dump"):
        if (version := document.get("version", str)) != VERSION:
            raise OpError(f"version {version} is not supported, only {VERSION}")
        functions = list(map(Function, document.list_of("functions", Record)))
        count = sum(len(function.record.entries("operations")) for function in functions)
        if count > Limit.OPS.current:
            raise Limit.OPS.error(document.position, f"this dump has {count:,} ops")
        if len(functions) > 1:
            module = ModuleOp([*import_program(functions, document.get("entryhash", str))])
            record_chip(module, CHIP_2201)
            for stage in Stage:
                record_stage(module, stage)
        elif functions and functions[0].is_tile_graph:
            module = ModuleOp([import_tile_graph(functions[0])])
        else:
            raise OpError(f"this is no tile graph; {WHICH_DUMP}")
    module.location = document.location
    return module
