"""The parameters, buffers and constants of an imported model, as they were when it was imported."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property

import torch

from ...tile_dialect.host.lazy import Array
from ..program.inputs import Absent
from .internals import lazy_copy
from .tensors import absent, for_timing, has_values, to_array


class Weights:
    """They become arrays only when their values are asked for, so timing copies no floats."""

    def __init__(self, tensors: Mapping[str, torch.Tensor]) -> None:
        self._tensors = {name: lazy_copy(x) if has_values(x) else x for name, x in tensors.items()}

    @cached_property
    def arrays(self) -> dict[str, Array]:
        """Those that have values. The user and the model's writes change this dict."""
        arrays = {name: to_array(x) for name, x in self._tensors.items() if has_values(x)}
        self._tensors = {name: x.to("meta") for name, x in self._tensors.items()}
        return arrays

    def for_running(self) -> dict[str, Array | Absent]:
        """In the order of arguments."""
        arrays = self.arrays
        return {name: arrays.get(name, absent(x)) for name, x in self._tensors.items()}

    def for_timing(self) -> dict[str, Array | Absent]:
        """Likewise, but all floats are absent."""
        arrays: Mapping[str, Array] = vars(self).get("arrays", {})
        return {
            name: arrays[name] if name in arrays and not x.is_floating_point() else for_timing(x)
            for name, x in self._tensors.items()
        }
