"""The files that a command reads and writes, so that no output lands on an input or an output."""

from __future__ import annotations

import os
from collections.abc import Generator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import NamedTuple

from ..diagnostics import CompileError, Diagnostic


class FileClashError(CompileError):
    """An output would replace a file that the command also reads or writes."""


class _Claim(NamedTuple):
    path: str
    role: str
    writes: bool


_claims: ContextVar[list[_Claim] | None] = ContextVar("claims", default=None)


@contextmanager
def claiming_files() -> Generator[None]:
    """The claims made inside must not clash. Outside, none is kept."""
    token = _claims.set([])
    try:
        yield
    finally:
        _claims.reset(token)


def claim_input(path: str, role: str = "an input") -> None:
    """Raises `FileClashError`. A terminal or a pipe keeps nothing, so it may be an output too."""
    if os.path.isfile(path) or not os.path.exists(path):
        _add(_Claim(path, role, writes=False), may_repeat=True)


def claim_output(path: str, role: str = "", *, may_repeat: bool = False) -> None:
    """Raises `FileClashError`. With `may_repeat`, the same role may write the same path again."""
    if os.path.realpath(path) != os.devnull:
        _add(_Claim(path, role, writes=True), may_repeat)


def _add(claim: _Claim, may_repeat: bool) -> None:
    claims = _claims.get()
    if claims is None or (may_repeat and claim in claims):
        return
    for other in claims:
        if (claim.writes or other.writes) and _is_same_file(claim.path, other.path):
            kept = other if claim.writes else claim
            verdict = "two outputs would go to"
            if not kept.writes:
                verdict = f"an output would replace {kept.role},"
            raise FileClashError(Diagnostic(f"{verdict} '{kept.path}'; give one another name"))
    claims.append(claim)


def _is_same_file(a: str, b: str) -> bool:
    with suppress(OSError):
        return os.path.samefile(a, b)
    return os.path.realpath(a) == os.path.realpath(b)
