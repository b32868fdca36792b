"""Which ATen ops have a rule of their own, and which PyTorch breaks into those."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any, cast

import torch

from . import axis_ops, elementwise, layers, shapes
from .call import Rule, Rules
from .decompositions import DECOMPOSITIONS
from .internals import decompositions_of, schema_of

RULES: Rules = {**elementwise.RULES, **layers.RULES, **axis_ops.RULES, **shapes.RULES}

_BEYOND_CORE = """
    _addmm_activation _batch_norm_with_update_functional _native_batch_norm_legit
    _native_batch_norm_legit_functional _upsample_nearest_exact1d _upsample_nearest_exact2d
    bucketize dist linalg_vector_norm narrow_copy native_batch_norm permute_copy
    tril_indices triu_indices unbind_copy upsample_bicubic2d upsample_bilinear2d upsample_linear1d
    upsample_nearest1d upsample_nearest2d upsample_nearest3d upsample_trilinear3d view_copy
    grid_sampler_2d
"""
_OUTSIDE_ATEN = {
    # Some of PyTorch's own rewrites, such as that of a float's `item`, cast with this one.
    "prims::convert_element_type": "_to_copy",
    # Mixtures of experts call it where PyTorch cannot trace its own, as in f32.
    "transformers::grouped_mm_fallback": "_grouped_mm",
}


def rule_for(op: Any) -> Rule | None:
    schema = schema_of(op)
    if schema is None or schema.is_mutable:
        return None
    if op.namespace != "aten":
        return RULES.get(_OUTSIDE_ATEN.get(schema.name, ""))
    name = op.overloadpacket.__name__
    return RULES.get(f"{name}.{schema.overload_name or 'default'}") or RULES.get(name)


@cache
def decomposition_table() -> dict[Any, Callable[..., Any]]:
    """PyTorch's own into core ATen and a few more, but for the ops that have a rule."""
    beyond = [getattr(torch.ops.aten, name) for name in _BEYOND_CORE.split()]
    table: dict[Any, Callable[..., Any]] = {
        **cast(Any, torch.export.default_decompositions()).materialize(),
        **decompositions_of(beyond),
        **DECOMPOSITIONS,
    }
    # It stands for a write through `unfold`, and would zero all that lies outside the windows.
    table.pop(torch.ops.aten.unfold_backward.default, None)
    return {op: parts for op, parts in table.items() if not rule_for(op) or _is_composite(op)}


def _is_composite(op: Any) -> bool:
    """Whether PyTorch defines it by other ops. Then its arguments need not be those of a rule."""
    return op.has_kernel_for_dispatch_key(torch.DispatchKey.CompositeImplicitAutograd)
