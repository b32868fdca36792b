"""Tests a pass by running the program before and after it.

Running needs the layers above this one: the `npu` dialect and the simulator. So `check_pass` holds
the only import that goes up the layers, and makes it when it is called.
"""

from __future__ import annotations

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.universe import Universe

from ...tile_dialect.diagnostics import CompileError
from ...tile_dialect.host.lazy import Array
from ...tile_dialect.verifier import verify
from ...tile_dialect.xdsl_compat.parser import parse_module
from .pipeline import PassLike, steps


class WrongPassError(CompileError):
    """A pass broke the module, changed one of its results, or left a hazard in it."""


def parse(text: str, file: str = "<input>") -> ModuleOp:
    """The verified module that `text` spells. Raises `CompileError`."""
    module = parse_module(_context(), text, file)
    verify(module)
    return module


def check_pass(
    tested: PassLike, program: str | ModuleOp, *inputs: Array, seed: int = 0
) -> ModuleOp:
    """Applies a pass or a pipeline to a copy of `program`, and gives that copy.

    Each entry function runs at the start and after every pass, on `inputs` and then on seeded
    values. Raises `WrongPassError` for the first pass after which it does something else.
    """
    from ...frontend.checking.validation import Validator

    module = parse(program) if isinstance(program, str) else program.clone()
    validator, ctx = Validator(module, inputs, seed), _context()
    for step in steps(tested, module):
        step.apply(ctx, module)
        validator.check(module, step.name)
    return module


def _context() -> Context:
    ctx = Context()
    for name, load in Universe.get_multiverse().all_dialects.items():
        ctx.register_dialect(name, load)
    ctx.load_registered_dialect("tile")
    return ctx
