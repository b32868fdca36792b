"""What a search found, and the JSON file that keeps it. docs/tuning.md has the format."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from hashlib import sha256
from typing import Any, TypeVar, cast

from xdsl.dialects.builtin import ModuleOp

from ...tile_dialect.chips import ARCH, CHIPS, Chip, chip_of, described_chip, record_chip
from ...tile_dialect.diagnostics import CompileError, Diagnostic, Position
from ...tile_dialect.hardware.parts import Description
from ...tile_dialect.host.output_files import OutputFile, locked, write_files
from ...tile_dialect.program import CONSTANTS
from ...tile_dialect.types.schedule import Schedule
from ...transforms.tiling.search.tuned_tiles import Advice, record_advice
from ..io.source import Source

_T = TypeVar("_T")
_FORMAT, _VERSION = "tilec-tuning", 1
_LARGEST_SIZE = 2**40
_KINDS: dict[type, str] = {int: "an integer", str: "a string", list: "a list", dict: "an object"}


@dataclass(frozen=True, kw_only=True)
class Tuning:
    arch: int
    chip: Description = field(default_factory=dict[str, str | float])
    """The part and its changes, unless it is the default chip of `arch`."""
    tiles: Mapping[str, tuple[int, ...]]
    """For each kernel that beat the compiler's choice, by its kind and extents."""
    schedules: Mapping[str, Schedule] = field(default_factory=dict[str, Schedule])
    """For the same kernels. One counts only while it has the tile that `tiles` gives."""
    cycles: int
    """Simulated, with these tiles."""
    default_cycles: int
    """Simulated, with none."""
    trials: int
    fingerprint: str
    """Of the program, the sizes of its inputs and the options, and of the version of tilec."""
    program: str = ""
    """A digest of the program's functions alone."""
    earlier: tuple[Tuning, ...] = field(default=(), compare=False)
    """The other results in the file that this one was read from, the latest first."""

    @property
    def results(self) -> list[Tuning]:
        return [replace(self, earlier=()), *self.earlier]

    def apply(self, module: ModuleOp) -> ModuleOp:
        """A copy of a tensor graph that compiles for this chip, with these tiles."""
        tuned = module.clone()
        record_tuning(tuned, self)
        return tuned

    def save(self, path: str | os.PathLike[str]) -> None:
        """Adds this result to those in the file. Raises `CompileError`, also for another file."""
        path = os.fspath(path)
        with locked(path):
            results: dict[str, Tuning] = {}
            for result in self.results + stored_results(path):
                results.setdefault(result.fingerprint, result)
            latest, *earlier = results.values()
            fields = {"format": _FORMAT, "version": _VERSION, **_fields(latest)}
            fields |= {"earlier": list(map(_fields, earlier))} if earlier else {}
            write_files([OutputFile.of_text(path, json.dumps(fields, indent=2) + "\n")])

    @staticmethod
    def load(path: str | os.PathLike[str]) -> Tuning:
        """Raises `CompileError`."""
        return parse_tuning(Source.read(os.fspath(path)))


def record_tuning(module: ModuleOp, tuning: Tuning) -> None:
    """As `Tuning.apply`, in place. A program without a result of its own gets the tiles of all."""
    results = tuning.results
    if ARCH in module.attributes:
        chip = chip_of(module)
        if not (results := [x for x in results if _chip(x) is chip]):
            raise CompileError.at(module, f"these tiles were tuned for {_chip(tuning)}, not {chip}")
    if len(results) > 1:
        digest = program_digest(module)
        results = [x for x in results if x.program == digest][:1] or results
    record_chip(module, chip := _chip(results[0]))
    advice = {
        name: Advice(x.tiles.get(name, ()), x.schedules.get(name))
        for x in reversed(results)
        if _chip(x) is chip
        for name in (*x.tiles, *x.schedules)
    }
    record_advice(module, advice)


def _chip(tuning: Tuning) -> Chip:
    return described_chip(tuning.chip) if tuning.chip else CHIPS[tuning.arch]


def program_digest(module: ModuleOp) -> str:
    bare = module.clone()
    bare.attributes.clear()
    for function in bare.ops:
        function.attributes.pop(CONSTANTS, None)
    return sha256(str(bare).encode()).hexdigest()


def stored_results(path: str) -> list[Tuning]:
    """Those in a file that may not exist yet. Raises `CompileError`."""
    return Tuning.load(path).results if os.path.isfile(path) and os.path.getsize(path) else []


def _fields(result: Tuning) -> dict[str, object]:
    fields = {name: value for name, value in vars(result).items() if name != "earlier"}
    return {**fields, "schedules": {name: str(x) for name, x in result.schedules.items()}}


def parse_tuning(source: Source) -> Tuning:
    position = Position(source.name, 1, 1)
    try:
        return _tuning(json.loads(source.text))
    except json.JSONDecodeError as error:
        reason, position = error.msg, Position(source.name, error.lineno, error.colno)
    except ValueError as error:
        reason = str(error)
    except RecursionError:
        reason = "it is nested too deeply"
    raise CompileError(Diagnostic(f"cannot read this tuning file: {reason}", position))


def _tuning(document: object) -> Tuning:
    if _field(document, "format", str, "") != _FORMAT:
        raise ValueError(f"'format' must be \"{_FORMAT}\"")
    if (version := _field(document, "version", int)) != _VERSION:
        raise ValueError(f"it has version {version}, and this tilec knows only {_VERSION}")
    earlier = _field(document, "earlier", cast(type[list[object]], list), [])
    return replace(_result(document), earlier=tuple(map(_result, earlier)))


def _result(record: object) -> Tuning:
    if (arch := _field(record, "arch", int)) not in CHIPS:
        raise ValueError(f"there is no architecture {arch}")
    described = _field(record, "chip", cast(type[dict[str, object]], dict), {})
    if (chip := described_chip(described) if described else CHIPS[arch]).arch != arch:
        raise ValueError(f"{chip} does not have the architecture {arch}")
    tiles = _field(record, "tiles", cast(type[dict[str, object]], dict))
    schedules = _field(record, "schedules", cast(type[dict[str, object]], dict), {})
    for name in (*tiles, *schedules):
        if not (name.isascii() and name.isprintable()):
            raise ValueError(f"{name!a} is no name of a kernel")
    return Tuning(
        arch=arch,
        chip=chip.description,
        tiles={name: _sizes(name, tile) for name, tile in tiles.items()},
        schedules={name: Schedule.parse(_field(schedules, name, str)) for name in schedules},
        cycles=_field(record, "cycles", int),
        default_cycles=_field(record, "default_cycles", int),
        trials=_field(record, "trials", int),
        fingerprint=_field(record, "fingerprint", str),
        program=_field(record, "program", str, ""),
    )


def _field(record: object, name: str, kind: type[_T], default: _T | None = None) -> _T:
    fields = cast(dict[str, object], record) if isinstance(record, dict) else {}
    if type(value := fields.get(name, default)) is not kind:
        raise ValueError(f"'{name}' must be {_KINDS[kind]}")
    return cast(_T, value)


def _sizes(name: str, tile: object) -> tuple[int, ...]:
    sizes = cast(list[Any], tile) if isinstance(tile, list) else []
    if not sizes or not all(type(size) is int and 0 < size <= _LARGEST_SIZE for size in sizes):
        raise ValueError(f"the tile of '{name}' must be a list of positive sizes")
    return tuple(sizes)
