"""Passes from `tile` to `tile`, and what you need to write your own.

docs/tutorial-passes.md shows the names below at work. Each is imported when it is first asked for,
so that a command pays only for the passes that it runs.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ..tile_dialect.diagnostics import CompileError
    from ..tile_dialect.ops.facts import Calc, Fact
    from ..tile_dialect.ops.kernel import KernelOp
    from ..tile_dialect.ops.opcode import Opcode
    from ..tile_dialect.program import subgraph_of
    from ..tile_dialect.registry import UnknownNameError
    from ..tile_dialect.types.schedule import Loop, Operand, Residence, Schedule
    from ..tile_dialect.types.shaped import Shaped
    from .analysis.subgraphs import Subgraph, subgraphs_of
    from .authoring.analyses import Liveness, Window, Windows, structural_keys
    from .authoring.checking import WrongPassError, check_pass, parse
    from .authoring.matching import Family, chip_for, matches, sole_producer
    from .authoring.pipeline import Pipeline
    from .authoring.rewriting import Replacement, RewritePass, rewrite

__all__ = [
    "Calc",
    "CompileError",
    "Fact",
    "Family",
    "KernelOp",
    "Liveness",
    "Loop",
    "Opcode",
    "Operand",
    "Pipeline",
    "Replacement",
    "Residence",
    "RewritePass",
    "Schedule",
    "Shaped",
    "Subgraph",
    "UnknownNameError",
    "Window",
    "Windows",
    "WrongPassError",
    "check_pass",
    "chip_for",
    "matches",
    "parse",
    "rewrite",
    "sole_producer",
    "structural_keys",
    "subgraph_of",
    "subgraphs_of",
]

_MODULES = {
    "..tile_dialect.diagnostics": ("CompileError",),
    "..tile_dialect.ops.facts": ("Calc", "Fact"),
    "..tile_dialect.ops.kernel": ("KernelOp",),
    "..tile_dialect.ops.opcode": ("Opcode",),
    "..tile_dialect.program": ("subgraph_of",),
    "..tile_dialect.registry": ("UnknownNameError",),
    "..tile_dialect.types.schedule": ("Loop", "Operand", "Residence", "Schedule"),
    "..tile_dialect.types.shaped": ("Shaped",),
    ".authoring.analyses": ("Liveness", "Window", "Windows", "structural_keys"),
    ".authoring.checking": ("WrongPassError", "check_pass", "parse"),
    ".authoring.matching": ("Family", "chip_for", "matches", "sole_producer"),
    ".authoring.pipeline": ("Pipeline",),
    ".authoring.rewriting": ("Replacement", "RewritePass", "rewrite"),
    ".analysis.subgraphs": ("Subgraph", "subgraphs_of"),
}

if not TYPE_CHECKING:  # A type checker would take any misspelt name for one of these.

    def __getattr__(name):
        for module, names in _MODULES.items():
            if name in names:
                return getattr(import_module(module, __name__), name)
        raise AttributeError(f"module '{__name__}' has no attribute '{name}'")

    def __dir__():
        return __all__
