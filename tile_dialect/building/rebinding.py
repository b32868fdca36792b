"""Refuses a Python assignment that looks as if a loop carried it, or a branch chose it.

Python runs the body of a `with` once, whatever the program will do. So in

    row = 0
    with b.for_(3):
        b.store(x, raw, (row, 0))
        row = row + 4

every iteration would store at row 0. No builder call sees such an assignment. It shows only in the
frame of the `with` statement, whose names are compared before and after the body.
"""

from __future__ import annotations

import dis
from collections.abc import Generator, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import lru_cache
from itertools import pairwise
from numbers import Real
from types import CodeType, FrameType
from typing import Any, NamedTuple, cast

from ..diagnostics import OpError
from .locations import with_statement_frames
from .site import BuildSite
from .values import Value, outlives

_NAME_OPCODES = {*dis.haslocal, *dis.hasfree} | {
    dis.opmap[f"{verb}_{kind}"] for verb in ("LOAD", "STORE") for kind in ("NAME", "GLOBAL")
}


class _Mention(NamedTuple):
    offset: int
    name: str
    is_read: bool
    is_tested: bool
    """Whether it is the condition of a Python `if` or `while`."""


@contextmanager
def refusing_rebinding(site: BuildSite, *, repeats: bool, test: object = None) -> Generator[None]:
    """Goes around the body of a loop or an arm. `test` is the condition of a `while`."""
    with ExitStack() as checks:
        for frame in with_statement_frames():
            checks.enter_context(_refusing_in(frame, site, repeats, test))
        yield


@contextmanager
def _refusing_in(frame: FrameType, site: BuildSite, repeats: bool, test: object) -> Generator[None]:
    scope = site.cursor.scope
    start, names, first_read = frame.f_lasti, _names(frame), len(site.reads)
    parts = dict(_parts(names))
    yield
    now, code, end = _names(frame), frame.f_code, frame.f_lasti
    tested = getattr(test, "__code__", None)
    for name, old in names.items():
        for new in _replacements(old, now.get(name)):
            if _steers_python(code, name, new):
                continue
            is_carried = repeats and _is_read_next(code, name, start, end)
            is_carried |= tested is not None and name in (*tested.co_freevars, *tested.co_names)
            if is_carried or (outlives(site, new, scope) and _is_read_next(code, name, end)):
                raise _refusal(name, repeats)
    # The code does not say which item it means, so these count only if the body has used them.
    used = set(map(id, site.reads[first_read:]))
    for name, new in _parts(now):
        old = parts.get(name)
        if id(old) in used and _differs(old, new) and (repeats or outlives(site, new, scope)):
            raise _refusal(name, repeats)


def _refusal(name: str, repeats: bool) -> OpError:
    runs = "once, not in each iteration" if repeats else "whether or not the branch is taken"
    return OpError(
        f"Python assigns '{name}' here {runs}; "
        "make it a `variable`, and change that with `assign` or an operator such as +="
    )


def _replacements(old: Any, new: Any) -> Iterator[object]:
    """The values and numbers that have taken the place of others, also in a new tuple or list."""
    if _differs(old, new):
        yield new
    elif old is not new and all(isinstance(x, tuple | list) for x in (old, new)):
        for pair in zip(old, new):
            yield from _replacements(*pair)


def _differs(old: object, new: object) -> bool:
    if old is new or not (isinstance(old, Value | Real) and isinstance(new, Value | Real)):
        return False
    return isinstance(old, Value) or isinstance(new, Value) or old != new


def _names(frame: FrameType) -> dict[str, object]:
    known = frame.f_globals
    return {**{x: known[x] for x in frame.f_code.co_names if x in known}, **frame.f_locals}


def _parts(names: Mapping[str, Any]) -> Iterator[tuple[str, Value]]:
    """The values that are items or attributes of what the names hold."""
    for name, holder in names.items():
        if isinstance(holder, list | dict):
            given = cast(Any, holder)
            items = given.items() if isinstance(holder, dict) else enumerate(given)
            yield from ((f"{name}[{key!r}]", x) for key, x in items if isinstance(x, Value))
        elif type(holder).__dictoffset__:  # asking for `__dict__` may run the user's `__getattr__`
            items = cast(dict[str, object], vars(holder)).items()
            yield from ((f"{name}.{key}", x) for key, x in items if isinstance(x, Value))


def _steers_python(code: CodeType, name: str, value: object) -> bool:
    """Whether it is a flag of the code that builds, and no part of the program."""
    return isinstance(value, bool) and any(x.is_tested for x in _mentions(code) if x.name == name)


def _is_read_next(code: CodeType, name: str, start: int, end: float = float("inf")) -> bool:
    """Whether the code between two offsets reads a name before it assigns it."""
    mentions = (x for x in _mentions(code) if x.name == name and start < x.offset < end)
    return next((x.is_read for x in mentions), False)


@lru_cache(maxsize=256)
def _mentions(code: CodeType) -> list[_Mention]:
    found: list[_Mention] = []
    for x, following in pairwise(dis.get_instructions(code)):
        if x.opcode in _NAME_OPCODES:
            # An instruction such as STORE_FAST_LOAD_FAST has a verb for each of two names.
            verbs = [word for word in x.opname.split("_") if word in ("LOAD", "STORE")]
            names = [x.argval] if isinstance(x.argval, str) else x.argval
            is_saved = x.opname == "LOAD_FAST_AND_CLEAR"  # by a comprehension that reuses the name
            is_tested = following.opname.startswith(("POP_JUMP", "TO_BOOL"))
            for verb, name in zip(verbs, names):
                found.append(_Mention(x.offset, name, verb == "LOAD" and not is_saved, is_tested))
    return found
