"""`expand-composites`."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass


@dataclass(frozen=True)
class ExpandComposites(ModulePass):
    """Rewrites the ops that are no single instruction into loops of those that are."""

    name = "expand-composites"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        pass
