"""What both commands do around their work: exit codes, and errors with no traceback."""

from __future__ import annotations

import argparse
import io
import os
import re
import sys
from collections.abc import Callable, Generator, Sequence
from contextlib import contextmanager, suppress
from enum import IntEnum
from importlib.metadata import version
from itertools import groupby

from ..frontend.io.source import Source
from ..frontend.program.target import is_chip_file
from ..tile_dialect.chips import CHIPS
from ..tile_dialect.diagnostics import CompileError, Diagnostic, Note, collecting_remarks
from ..tile_dialect.hardware.parts import PARTS, DescriptionError, part_name
from ..tile_dialect.host.collector import collecting_rarely
from ..tile_dialect.host.file_claims import FileClashError, claiming_files

TRACEBACK_VARIABLE = "TILEC_TRACEBACK"
VERSION = version("tilec")


class Exit(IntEnum):
    SUCCESS = 0
    BAD_INPUT = 1
    BAD_USAGE = 2
    WRONG = 3
    """A hazard, a deadlock or a mismatch."""
    INTERRUPTED = 130
    CLOSED_PIPE = 141


class Sources(dict[str, str]):
    """The text of each file that the command has read, for quoting in messages."""

    def read(self, path: str) -> Source:
        source = Source.read(path)
        self[source.name] = source.text
        return source


def add_arch_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--arch",
        type=_arch,
        help=f"the chip: {', '.join(map(str, (*CHIPS, *PARTS)))}, or a .toml file that changes one "
        "(default: the one that the module records, else 2201)",
    )


def add_remarks_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--remarks",
        action="store_true",
        help="say on standard error what was fused, what was not and why, and each schedule",
    )


@contextmanager
def printing_remarks(wanted: bool, sources: Sources) -> Generator[None]:
    """Also those that came before an error."""
    remarks: list[Diagnostic] = []
    try:
        with collecting_remarks(wanted) as remarks:
            yield
    finally:
        for _, (*others, last) in groupby(remarks, key=lambda remark: remark.position):
            print(*(x.render() for x in others), last.render(sources), sep="\n", file=sys.stderr)


def _arch(text: str) -> str:
    """A wrong name is a usage error. A file is read later, and its errors are located."""
    try:
        return text if is_chip_file(text) else part_name(text)
    except DescriptionError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def flags_of(parser: argparse.ArgumentParser) -> list[str]:
    return re.findall(r"(?m)(?:^  |, )(--[\w-]+)", parser.format_help())


def arguments(argv: Sequence[str] | None) -> Sequence[str]:
    """Exits with 2 on `--flag=--`, whose value argparse turns into a list without checking it."""
    given = sys.argv[1:] if argv is None else argv
    for argument in given:
        if re.fullmatch(r"(-\w=?|--[\w-]+=)--", argument):
            print(f"error: '--' is no value, in '{argument}'", file=sys.stderr)
            raise SystemExit(Exit.BAD_USAGE)
    return given


def run_command(work: Callable[[Sources], Exit]) -> int:
    """Does `work`, and turns however it ends into an exit code."""
    sources = Sources()
    # A stream that was closed before we started is None.
    sys.stdout, sys.stderr = sys.stdout or io.StringIO(), sys.stderr or io.StringIO()
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    try:
        code = _exit_code(work, sources)
        sys.stdout.flush()
        return code
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
        return Exit.INTERRUPTED
    except BrokenPipeError:
        _discard_stdout()
        return Exit.CLOSED_PIPE
    except Exception as error:
        if os.environ.get(TRACEBACK_VARIABLE):
            raise
        print(_explain(error).render(sources), file=sys.stderr)
        if isinstance(error, OSError):
            _discard_stdout()
        return Exit.BAD_USAGE if isinstance(error, FileClashError) else Exit.BAD_INPUT


def _exit_code(work: Callable[[Sources], Exit], sources: Sources) -> int:
    try:
        with collecting_rarely(), claiming_files():
            return work(sources)
    except SystemExit as request:
        return int(request.code or 0)


def _explain(error: Exception) -> CompileError | Diagnostic:
    match error:
        case CompileError():
            return error
        case MemoryError():
            return Diagnostic("out of memory" + f": {error}" * bool(str(error)))
        case RecursionError():
            return Diagnostic("the program is nested too deeply, or calls itself")
        case OSError():
            return Diagnostic(str(error))
        case _:
            advice = f"this is a bug in tilec; set {TRACEBACK_VARIABLE}=1 to see where it is"
            message = f"internal error: {type(error).__name__}: {error}"
            return Diagnostic(message, notes=(Note(advice),))


def _discard_stdout() -> None:
    """Python flushes standard output as it exits, and would report the same failure again."""
    try:
        sys.stdout.flush()
    except OSError:
        with suppress(OSError), open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), sys.stdout.fileno())
