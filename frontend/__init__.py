"""Ways into the compiler from Python and from other tools: `import tilec.frontend as tl`."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ..tile_dialect.diagnostics import CompileError, collecting_remarks
    from ..tile_dialect.host.limits import limits
    from .driver.executable import Executable, HazardError, Profile, compile, interpret, run
    from .driver.formats import load
    from .pytorch.entry import from_torch, torch_backend
    from .tracing.control_flow import asarray, cond, fori_loop, while_loop
    from .tracing.jitted import Jitted, jit
    from .tuning.api import tune
    from .tuning.result import Tuning

__all__ = [
    "CompileError",
    "Executable",
    "HazardError",
    "Jitted",
    "Profile",
    "Tuning",
    "asarray",
    "collecting_remarks",
    "compile",
    "cond",
    "fori_loop",
    "from_torch",
    "interpret",
    "jit",
    "limits",
    "load",
    "run",
    "torch_backend",
    "tune",
    "while_loop",
]

_EXPORTS = {
    "..tile_dialect.diagnostics": ("CompileError", "collecting_remarks"),
    "..tile_dialect.host.limits": ("limits",),
    ".driver.executable": ("Executable", "HazardError", "Profile", "compile", "interpret", "run"),
    ".driver.formats": ("load",),
    ".pytorch.entry": ("from_torch", "torch_backend"),
    ".tracing.control_flow": ("asarray", "cond", "fori_loop", "while_loop"),
    ".tracing.jitted": ("Jitted", "jit"),
    ".tuning.api": ("tune",),
    ".tuning.result": ("Tuning",),
}

if not TYPE_CHECKING:
    # `tile-opt` imports this package, and must start without NumPy and the simulator.
    def __getattr__(name):
        for module, names in _EXPORTS.items():
            if name in names:
                return getattr(import_module(module, __name__), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__():
        return __all__
