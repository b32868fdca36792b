"""What a search found, and the JSON file that keeps it. docs/tuning.md has the format."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any, TypeVar, cast

from xdsl.dialects.builtin import ModuleOp

from ...tile_dialect.chips import ARCH, CHIPS, chip_of, record_chip
from ...tile_dialect.diagnostics import CompileError, Diagnostic, Position
from ...tile_dialect.output_files import OutputFile, write_files
from ...transforms.tiling.tuned_tiles import record_tiles
from ..source import Source

_T = TypeVar("_T")
_FORMAT, _VERSION = "tilec-tuning", 1
_LARGEST_SIZE = 2**40


@dataclass(frozen=True, kw_only=True)
class Tuning:
    arch: int
    tiles: Mapping[str, tuple[int, ...]]
    """For each kernel that beat the compiler's choice, by its kind and extents."""
    cycles: int
    """Simulated, with these tiles."""
    default_cycles: int
    """Simulated, with none."""
    trials: int
    fingerprint: str
    """Of the program, the sizes of its inputs and the options, and of the version of tilec."""

    def apply(self, module: ModuleOp) -> ModuleOp:
        """A copy of a tensor graph that compiles for this chip, with these tiles."""
        tuned = module.clone()
        record_tuning(tuned, self)
        return tuned

    def save(self, path: str | os.PathLike[str]) -> None:
        write_files([tuning_file(os.fspath(path), self)])

    @staticmethod
    def load(path: str | os.PathLike[str]) -> Tuning:
        """Raises `CompileError`."""
        return parse_tuning(Source.read(os.fspath(path)))


def record_tuning(module: ModuleOp, tuning: Tuning) -> None:
    """As `Tuning.apply`, in place."""
    if ARCH in module.attributes and (chip := chip_of(module)).arch != tuning.arch:
        raise CompileError.at(module, f"these tiles were tuned for {tuning.arch}, not {chip}")
    record_chip(module, CHIPS[tuning.arch])
    record_tiles(module, tuning.tiles)


def tuning_file(path: str, tuning: Tuning) -> OutputFile:
    fields = {"format": _FORMAT, "version": _VERSION, **asdict(tuning)}
    return OutputFile.of_text(path, json.dumps(fields, indent=2) + "\n")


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
    fields = cast(dict[str, object], document) if isinstance(document, dict) else {}

    def field(name: str, kind: type[_T]) -> _T:
        if type(value := fields.get(name)) is not kind:
            due = {int: "an integer", str: "a string"}.get(cast(Any, kind), "an object")
            raise ValueError(f"'{name}' must be {due}")
        return cast(_T, value)

    if fields.get("format") != _FORMAT:
        raise ValueError(f"'format' must be \"{_FORMAT}\"")
    if (version := field("version", int)) != _VERSION:
        raise ValueError(f"it has version {version}, and this tilec knows only {_VERSION}")
    if (arch := field("arch", int)) not in CHIPS:
        raise ValueError(f"there is no architecture {arch}")
    tiles = field("tiles", cast(type[dict[str, object]], dict))
    return Tuning(
        arch=arch,
        tiles={name: _sizes(name, tile) for name, tile in tiles.items()},
        cycles=field("cycles", int),
        default_cycles=field("default_cycles", int),
        trials=field("trials", int),
        fingerprint=field("fingerprint", str),
    )


def _sizes(name: str, tile: object) -> tuple[int, ...]:
    if not (name.isascii() and name.isprintable()):
        raise ValueError(f"{name!a} is no name of a kernel")
    sizes = cast(list[Any], tile) if isinstance(tile, list) else []
    if not sizes or not all(type(size) is int and 0 < size <= _LARGEST_SIZE for size in sizes):
        raise ValueError(f"the tile of '{name}' must be a list of positive sizes")
    return tuple(sizes)
