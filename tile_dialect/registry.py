"""Looks opcodes up by name, and says what each is.

>>> add = lookup("TILE_ADD")
>>> add.name, add.core, "binary" in add.sets
('ADD', 'AIV', True)

Everything here is read from the ops' own declarations.
"""

from __future__ import annotations

import inspect
from dataclasses import dataclass
from functools import cache

from xdsl.ir import Operation

from .diagnostics import suggestion
from .dtypes import DType
from .hardware.units import Pipe, Space
from .ops import Tile
from .ops.call import CallOp
from .ops.facts import Calc, Fact
from .ops.opcode import Opcode
from .ops.options import Option
from .ops.transfer import TransferOp
from .ops.vector import VectorOp

__all__ = ["FAMILIES", "SETS", "OpcodeInfo", "UnknownNameError", "lookup", "opcodes", "opcodes_in"]

FAMILIES = (
    *("unary", "cast", "binary", "binary_scalar", "scalar_pipe", "broadcast", "compare_select"),
    *("reduce", "generate", "index", "layout", "quantize", "sort", "matmul", "conv", "view"),
    *("copy", "alloc", "sync", "control", "shmem", "moe"),
)

_DERIVED_SETS = (
    "boundary_in",
    "boundary_out",
    "copy_in_or_out",
    "mem_type_sensitive",
    "shared_memory",
)
SETS = tuple(sorted([*_DERIVED_SETS, *(str(fact.name).lower() for fact in Fact)]))

Spaces = tuple[Space, ...]
"""Where an operand may be once the op is tiled. Empty if it may be anywhere."""


class UnknownNameError(LookupError):
    """No opcode, family or set has that name."""


@dataclass(frozen=True)
class OpcodeInfo:
    op: type[Operation]
    name: str
    """In upper case, as the vendor declares it."""
    printed: str
    """As the vendor's tools print it."""
    family: str
    summary: str
    core: str
    """AIC, AIV, AICPU, HUB or GMATOMIC; or ANY, where the operands' spaces decide."""
    calc: Calc
    pipes: tuple[Pipe, ...]
    archs: tuple[int, ...]
    inputs: tuple[Spaces, ...]
    """For each input. An op that takes any number lists only those that it must have."""
    results: Spaces
    types: tuple[DType, ...]
    """What a vector op takes on some chip. Empty for the others."""
    attributes: tuple[Option, ...]
    formats: tuple[tuple[str, ...], tuple[str, ...]]
    """Of the inputs and of the results. Empty where it demands none."""
    sets: frozenset[str]


def lookup(name: str) -> OpcodeInfo:
    """The opcode with this name or printed name, in any case, with or without `tile.`.

    Failing that, `TILE_ADD` and `OP_ADD` are taken for `ADD`, and anything that starts with `CALL`
    for `CALL`. Raises `UnknownNameError`.
    """
    names, wanted = _by_name(), name.removeprefix("tile.").upper()
    for candidate in (wanted, wanted.removeprefix("TILE_"), wanted.removeprefix("OP_")):
        if candidate in names:
            return names[candidate]
    if wanted.startswith("CALL"):
        return names["CALL"]
    bare = wanted.removeprefix("TILE_").removeprefix("OP_")
    raise UnknownNameError(f"there is no opcode '{name}'{suggestion(bare, names)}")


@cache
def opcodes() -> tuple[OpcodeInfo, ...]:
    """All of them, by family and then by name."""
    found = [_describe(op) for op in Tile.operations if issubclass(op, Opcode | CallOp)]
    return tuple(sorted(found, key=lambda info: (FAMILIES.index(info.family), info.name)))


def opcodes_in(set_name: str) -> tuple[OpcodeInfo, ...]:
    """The members of one of `SETS`. Raises `UnknownNameError`."""
    if set_name not in SETS:
        raise UnknownNameError(f"there is no set '{set_name}'{suggestion(set_name, SETS)}")
    return tuple(info for info in opcodes() if set_name in info.sets)


@cache
def _by_name() -> dict[str, OpcodeInfo]:
    printed = {info.printed.upper(): info for info in opcodes()}
    return printed | {info.name: info for info in opcodes()}


def _describe(op: type[Opcode] | type[CallOp]) -> OpcodeInfo:
    name = op.name.removeprefix("tile.").upper()
    module = op.__module__.rpartition(".")[2]
    declared = op if issubclass(op, Opcode) else Opcode
    inputs, results = _spaces(op) if issubclass(op, Opcode) else ((), ())
    types = op.types | op.types_3510 if issubclass(op, VectorOp) else frozenset[DType]()
    if (has_spaces := declared.registers_spaces) is None:
        has_spaces = any((*inputs, results))
    return OpcodeInfo(
        op=op,
        name=name,
        printed=declared.printed or name,
        family=op.family or max(filter(module.startswith, FAMILIES), key=len),
        summary=" ".join(inspect.cleandoc(op.__doc__ or "").split("\n\n")[0].split()),
        core=declared.task_kind or _core(declared, inputs, results),
        calc=op.calc,
        pipes=declared.pipes,
        archs=declared.archs,
        inputs=inputs,
        results=results,
        types=tuple(dtype for dtype in DType if dtype in types),
        attributes=declared.options,
        formats=declared.formats,
        sets=_sets(op, has_spaces, declared.shares_memory),
    )


def _spaces(op: type[Opcode]) -> tuple[tuple[Spaces, ...], Spaces]:
    def listed(declared: Space | None, allowed: frozenset[Space | None]) -> Spaces:
        if declared is not None:
            return (declared,)
        return () if len(allowed) > 3 else tuple(space for space in Space if space in allowed)

    free = frozenset[Space | None]()
    sources, targets = (op.sources, op.targets) if issubclass(op, TransferOp) else (free, free)
    counts = op.input_counts
    count = max(counts) if len(counts) < 8 else counts[0]
    inputs = tuple(listed(op.input_space(n), targets if n else sources) for n in range(count))
    return inputs, listed(op.result_space(), targets)


def _core(op: type[Opcode], inputs: tuple[Spaces, ...], results: Spaces) -> str:
    """A move between cores belongs to the one that sends."""
    for spaces in (*inputs, results):
        cores = {space.core for space in spaces} - {None}
        if len(cores) == 1:
            return str(cores.pop())
    return str(op.usual_core or "ANY")


def _sets(op: type[Opcode] | type[CallOp], has_spaces: bool, shares_memory: bool) -> frozenset[str]:
    facts = op.facts | (Fact.MULTI_PRODUCER if Fact.COPY_OUT in op.facts else Fact(0))
    derived = (
        op.calc is Calc.MOVE_IN,
        op.calc is Calc.MOVE_OUT,
        bool(facts & (Fact.COPY_IN | Fact.COPY_OUT)),
        has_spaces,
        shares_memory,
    )
    held = (name for name, holds in zip(_DERIVED_SETS, derived, strict=True) if holds)
    return frozenset([*held, *(str(fact.name).lower() for fact in facts)])
