"""The two ways in from PyTorch. This module imports PyTorch only when one is called.

Its annotations name none of PyTorch's types, so that they are known where PyTorch is not installed.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from ...tile_dialect.diagnostics import CompileError, Diagnostic, Note
from ...tile_dialect.host.collector import collecting_rarely
from ..program.target import Arch, resolve_chip

if TYPE_CHECKING:
    from .model import TorchModel


def torch_backend(
    graph: Any,
    inputs: Sequence[Any],
    *,
    options: Mapping[str, Any] | None = None,
    mode: str | None = None,
) -> Callable[..., Sequence[Any]]:
    """A backend for `torch.compile` that runs inference on the simulator.

    Its `options` are `arch`, `excess_precision`, and `on_profile`: a function that gets the
    `Profile` of each run.
    """
    _require_torch("torch_backend")
    from .backend import CompiledGraph

    return CompiledGraph(graph, options or {}, mode).run


def from_torch(program: object, *, arch: Arch = 2201, excess_precision: bool = False) -> TorchModel:
    """The tensor graph and the weights of what `torch.export.export` gave."""
    _require_torch("from_torch")
    from torch.export import ExportedProgram

    from .model import TorchModel

    chip = resolve_chip(arch)
    if type(program) is not ExportedProgram:
        message = f"tl.from_torch takes an exported program, not a {type(program).__name__}"
        note = Note("make one with torch.export.export(model, inputs)")
        raise CompileError(Diagnostic(message, notes=(note,)))
    with collecting_rarely():
        return TorchModel(program, chip, excess_precision)


def _require_torch(name: str) -> None:
    if find_spec("torch") is None:
        message = (
            f"tl.{name} needs PyTorch, which is not installed: pip install '.[torch]' in a checkout"
        )
        raise ModuleNotFoundError(message, name="torch")
