"""`tile-opt`: reads a module, runs passes on it and prints it.

It is `xdsl-opt` with our parser, verifier and passes. Each pass is also a flag.
"""

from __future__ import annotations

import argparse
import re
import sys
import time
from collections.abc import Callable, Container, Iterator, Sequence
from typing import TYPE_CHECKING, TypeVar, cast

from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass, PassPipeline
from xdsl.printer import Printer
from xdsl.targets import get_all_targets
from xdsl.transforms import get_all_passes
from xdsl.utils.arg_spec import ArgSpec, ArgSpecConvertible, parse_pipeline, parse_spec
from xdsl.utils.exceptions import ArgSpecParseError, DiagnosticException, ShrinkException
from xdsl.utils.target import Target
from xdsl.xdsl_opt_main import xDSLOptMain

from ..frontend.formats import FORMATS
from ..frontend.source import STDIN, Source
from ..frontend.target import select_chip
from ..lowering.context import new_context
from ..lowering.passes import PASSES
from ..tile_dialect.diagnostics import CompileError, Diagnostic, suggestion
from ..tile_dialect.parser import parse_module
from ..tile_dialect.verifier import verify
from .command import Exit, Sources, add_arch_flag, run_command
from .output_files import OutputFile, check_writable, write_files

if TYPE_CHECKING:
    from ..lowering.tile_compile import TileCompile

Configurable = TypeVar("Configurable", bound=ArgSpecConvertible)

_SEPARATOR = "// -----"
_SEPARATOR_LINE = re.compile(rf"^[ \t]*{_SEPARATOR}[ \t]*$", re.MULTILINE)


def main(argv: Sequence[str] | None = None) -> int:
    arguments = sys.argv[1:] if argv is None else argv
    return run_command(lambda sources: TileOpt(arguments).process(sources))


class TileOpt(xDSLOptMain):
    version_format = "tile-opt, on xDSL {xdsl_version}"

    def __init__(self, argv: Sequence[str]) -> None:
        self._passes = PASSES | get_all_passes()
        self._argv = _gather_pipeline(argv, self._passes)
        try:
            super().__init__("Reads a module, runs passes on it and prints it.", self._argv)
        except ArgSpecParseError as error:
            self._parser.error(str(error).rstrip())

    def register_all_dialects(self) -> None:
        self.ctx = new_context()

    def register_all_frontends(self) -> None:
        # xDSL checks `-f` against these names. `_parse` does the reading, to keep positions.
        self.available_frontends = dict.fromkeys(FORMATS, lambda _: ModuleOp([]))

    def register_all_passes(self) -> None:
        self.available_passes = self._passes

    def register_all_targets(self) -> None:
        self._targets = {"mlir": get_all_targets()["mlir"], "dot": _dot_target}
        self.available_targets = dict(self._targets)

    def register_all_arguments(self, arg_parser: argparse.ArgumentParser) -> None:
        super().register_all_arguments(arg_parser)
        add_arch_flag(arg_parser)
        arg_parser.add_argument("--list-ops", action="store_true", help="List the opcodes.")
        arg_parser.add_argument("--describe", metavar="OP", help="Say what one opcode is.")
        arg_parser.add_argument("--list-passes", action="store_true", help="List our passes.")
        self._parser = arg_parser
        arg_parser.prog = "tile-opt"
        arg_parser.usage = "%(prog)s [FILE] [-p PIPELINE | --PASS[=OPTIONS] ...] [options]"
        arg_parser.epilog = "Each pass is also a flag: " + ", ".join(f"--{p}" for p in PASSES)
        for flag in arg_parser.parse_known_args(self._argv)[1]:
            if flag.startswith("--"):
                near = suggestion(flag.partition("=")[0], (f"--{p}" for p in self._passes))
                arg_parser.error(f"unknown pass or option '{flag}'{near}")

    def setup_pipeline(self) -> None:
        self.pipeline = PassPipeline(tuple(map(self._make_pass, parse_pipeline(self.args.passes))))
        target = parse_spec(self.args.target)
        self._with_options(self._targets[target.name](), target)

    def _make_pass(self, spec: ArgSpec) -> ModulePass:
        if spec.name not in self._passes:
            self._parser.error(f"unknown pass '{spec.name}'{suggestion(spec.name, self._passes)}")
        return self._with_options(self._passes[spec.name](), spec)

    def _with_options(self, kind: type[Configurable], spec: ArgSpec) -> Configurable:
        try:
            return kind.from_spec(spec)
        except (ValueError, DiagnosticException) as error:
            self._parser.error(f"bad options in '{spec}': {error}")

    def process(self, sources: Sources) -> Exit:
        if self.args.list_ops or self.args.list_passes or self.args.describe is not None:
            sys.stdout.write(self._catalog())
            return Exit.SUCCESS
        path: str | None = None if self.args.output_file == STDIN else self.args.output_file
        if path is not None:
            check_writable(path)
        source = sources.read(self.args.input_file or STDIN)
        pieces: list[str] = []
        emit: Callable[[str], object] = sys.stdout.write if path is None else pieces.append
        try:
            for number, chunk in enumerate(self._chunks(source)):
                emit(f"{_SEPARATOR}\n" * bool(number))
                emit(self._process_chunk(chunk, sources))
        except ShrinkException:
            if not self.args.shrink:
                raise
            print("Success, can shrink")
            return Exit.SUCCESS
        if path is not None:
            write_files([OutputFile.of_text(path, "".join(pieces))])
        if self.args.shrink:
            print("Failure, can't shrink")
            return Exit.BAD_INPUT
        return Exit.SUCCESS

    def _catalog(self) -> str:
        from ..tile_dialect.registry import UnknownNameError
        from . import catalog

        if self.args.describe is None:
            return catalog.list_ops() if self.args.list_ops else catalog.list_passes()
        try:
            return catalog.describe(self.args.describe)
        except UnknownNameError as error:
            raise CompileError.at(None, str(error)) from None

    def _chunks(self, source: Source) -> Iterator[Source]:
        """Each chunk is padded with blank lines, so that its positions are those in the file."""
        texts = _SEPARATOR_LINE.split(source.text) if self.args.split_input_file else [source.text]
        lines = 0
        for text in texts:
            yield Source(source.name, "\n" * lines + text)
            lines += text.count("\n")

    def _process_chunk(self, chunk: Source, sources: Sources) -> str:
        module = None
        try:
            module = self._parse(chunk)
            self.apply_passes(module)
            return self.output_resulting_program(module)
        except CompileError as error:
            if not (self.args.verify_diagnostics or (self.args.parsing_diagnostics and not module)):
                raise
            print(error.render(sources))
            return ""

    def _parse(self, source: Source) -> ModuleOp:
        if self.args.no_implicit_module and self.args.frontend in (None, "mlir"):
            return parse_module(self.ctx, source.text, source.name, implicit_module=False)
        return FORMATS[(self.args.frontend or "mlir").partition("{")[0]](self.ctx, source)

    def apply_passes(self, prog: ModuleOp) -> None:
        select_chip(prog, self.args.arch)
        if not self.args.disable_verify:
            verify(prog)
        previous = None
        for step in self._steps(prog):
            if previous is not None and self.args.print_between_passes:
                print(f"IR after {previous.name}:")
                Printer(sys.stdout).print_op(prog)
                print("\n")
            self._apply(step, prog)
            previous = step

    def _steps(self, module: ModuleOp) -> Iterator[ModulePass]:
        """The pipeline, with `tile-compile` opened up for whoever watches the passes go by."""
        is_watched = self.args.print_between_passes or self.args.time_passes
        for step in self.pipeline.passes:
            if is_watched and step.name == "tile-compile":
                yield from cast("TileCompile", step).passes(module)
            else:
                yield step

    def _apply(self, step: ModulePass, module: ModuleOp) -> None:
        start = time.perf_counter()
        try:
            step.apply(self.ctx, module)
        except (DiagnosticException, ValueError) as error:
            if isinstance(error, CompileError) or step.name in PASSES:
                raise
            # This is how xDSL's own passes refuse a module.
            raise CompileError.at(module, f"{step.name}: {error}") from error
        if self.args.time_passes:
            print(f"Pass {step.name} took {time.perf_counter() - start} seconds")
        if not self.args.disable_verify:
            try:
                verify(module)
            except CompileError as error:
                blame = Diagnostic(f"{step.name} left the module in this state", severity="note")
                raise CompileError(*error.diagnostics, blame) from error


def _dot_target() -> type[Target]:
    from .dot_target import DotTarget

    return DotTarget


def _gather_pipeline(argv: Sequence[str], passes: Container[str]) -> list[str]:
    """Joins every `-p` and `--PASS[=OPTIONS]`, in order, into the one `--passes` of xDSL."""

    def spelled_out(argument: str) -> str:
        name, _, options = argument.removeprefix("--").partition("=")
        if not argument.startswith("--") or name not in passes:
            return argument
        return f"--passes={name}{{{options.removeprefix('{').removesuffix('}')}}}"

    parser = argparse.ArgumentParser("tile-opt", add_help=False, allow_abbrev=False)
    parser.add_argument("-p", "--passes", action="append", default=[])
    found, others = parser.parse_known_args(list(map(spelled_out, argv)))
    return ["--passes=" + ",".join(filter(None, found.passes)), *others]
