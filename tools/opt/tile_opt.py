"""`tile-opt`: reads a module, runs passes on it and prints it.

It is `xdsl-opt` with our parser, verifier and passes, and those of plug-ins. Each is also a flag.
"""

from __future__ import annotations

import argparse
import re
import sys
import time
from collections.abc import Callable, Container, Iterator, Sequence
from dataclasses import fields
from typing import TYPE_CHECKING, TypeVar

from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass, PassPipeline
from xdsl.printer import Printer
from xdsl.transforms import get_all_passes
from xdsl.utils.arg_spec import ArgSpec, ArgSpecConvertible, parse_pipeline, parse_spec
from xdsl.utils.exceptions import ArgSpecParseError, DiagnosticException, ShrinkException
from xdsl.utils.target import Target
from xdsl.xdsl_opt_main import xDSLOptMain

from ...frontend.driver.formats import FORMATS
from ...frontend.io.source import STDIN, Source
from ...frontend.program.target import select_chip
from ...frontend.tuning.result import parse_tuning, record_tuning
from ...lowering.context import new_context
from ...lowering.passes import PASSES
from ...lowering.stages import stages_of
from ...tile_dialect.chips import chip_of
from ...tile_dialect.diagnostics import (
    CompileError,
    Diagnostic,
    Position,
    collecting_remarks,
    suggestion,
)
from ...tile_dialect.host.file_claims import FileClashError, claim_output
from ...tile_dialect.host.output_files import OutputFile, check_writable, write_files
from ...tile_dialect.program import keeping_outputs
from ...tile_dialect.verifier import verify, verify_runnable, verify_structured
from ...tile_dialect.xdsl_compat.parser import parse_module
from ...transforms.authoring.checking import WrongPassError
from ...transforms.authoring.pipeline import steps
from ...transforms.cse import Cse
from ..command import (
    VERSION,
    Exit,
    Sources,
    add_arch_flag,
    add_remarks_flag,
    arguments,
    flags_of,
    printing_remarks,
    run_command,
)
from ..limit_flags import add_limit_flags, limited_by
from .expected_diagnostics import expects_remarks, has_expectations, unmet_expectations
from .mlir_target import MlirTarget
from .pass_dumps import PassDumps
from .plugins import Plugins

if TYPE_CHECKING:
    from ...frontend.checking.validation import Validator

Configurable = TypeVar("Configurable", bound=ArgSpecConvertible)

_EXPORT_TARGETS = ("pto-cpp", "pto-manifest", "hivm")
_SEPARATOR = "// -----"
_SEPARATOR_LINE = re.compile(rf"^[ \t]*{_SEPARATOR}[ \t]*$", re.MULTILINE)


def main(argv: Sequence[str] | None = None) -> int:
    def work(sources: Sources) -> Exit:
        command = TileOpt(arguments(argv), sources)
        with limited_by(command.args):
            return command.process(sources)

    return run_command(work)


class TileOpt(xDSLOptMain):
    version_format = f"tile-opt {VERSION}, on xDSL {{xdsl_version}}"

    def __init__(self, argv: Sequence[str], sources: Sources) -> None:
        self._plugins = Plugins(sources, reserved=PASSES)
        for path in _plugin_paths(argv):
            self._plugins.load(path)
        self._passes = PASSES | get_all_passes() | {"cse": lambda: Cse}
        self._names = [*self._plugins.passes, *self._passes]
        self._argv = _gather_pipeline(argv, self._names)
        try:
            super().__init__("Reads a module, runs passes on it and prints it.", self._argv)
        except (ArgSpecParseError, ValueError) as error:
            self._parser.error(str(error).rstrip())
        self._expects, self._unmet = False, list[Diagnostic]()
        flags = self.args
        self._dumps = PassDumps(
            flags.print_after_all, flags.dump_dir, flags.print_op_generic, flags.print_debuginfo
        )

    def register_all_dialects(self) -> None:
        self.ctx = new_context()

    def register_all_frontends(self) -> None:
        # xDSL checks `-f` against these names. `_parse` does the reading, to keep positions.
        self.available_frontends = dict.fromkeys(FORMATS, lambda _: ModuleOp([]))

    def register_all_passes(self) -> None:
        self.available_passes = self._passes

    def register_all_targets(self) -> None:
        self._targets = {"mlir": lambda: MlirTarget, "dot": _dot_target}
        self._targets |= {name: _export_target(name) for name in _EXPORT_TARGETS}
        self.available_targets = dict(self._targets)

    def register_all_arguments(self, arg_parser: argparse.ArgumentParser) -> None:
        super().register_all_arguments(arg_parser)
        add_arch_flag(arg_parser)
        add_remarks_flag(arg_parser)
        arg_parser.add_argument("--tuning", metavar="TILES", help="Use the tiles in this file.")
        arg_parser.add_argument("--list-ops", action="store_true", help="List the opcodes.")
        arg_parser.add_argument("--describe", metavar="OP", help="Say what one opcode is.")
        arg_parser.add_argument("--list-passes", action="store_true", help="List our passes.")
        _add_plugin_flag(arg_parser)
        arg_parser.add_argument(
            "--validate-passes",
            action="store_true",
            help="Run the module after each pass, and name the first that changes a result.",
        )
        arg_parser.add_argument(
            "--ranks", metavar="N", type=int, help="The number of ranks for --validate-passes."
        )
        arg_parser.add_argument(
            "--print-after-all",
            action="store_true",
            help="Print the module to standard error after each pass.",
        )
        arg_parser.add_argument(
            "--dump-dir", metavar="DIR", help="Save the input, and the module after each pass."
        )
        add_limit_flags(arg_parser)
        self._parser = arg_parser
        arg_parser.prog = "tile-opt"
        arg_parser.usage = "%(prog)s [FILE] [-p PIPELINE | --PASS[=OPTIONS] ...] [options]"
        flags = (f"--{name}" for name in (*PASSES, *self._plugins.passes))
        arg_parser.epilog = "Each pass is also a flag: " + ", ".join(flags)
        passes = [f"--{name}" for name in self._names]
        for flag in arg_parser.parse_known_args(self._argv)[1]:
            if flag.startswith("--"):
                near = suggestion(flag.partition("=")[0], [*flags_of(arg_parser), *passes])
                arg_parser.error(f"unknown pass or option '{flag}'{near}")

    def setup_pipeline(self) -> None:
        self.pipeline = PassPipeline(tuple(map(self._make_pass, parse_pipeline(self.args.passes))))
        target = parse_spec(self.args.target)
        self._with_options(self._targets[target.name](), target)

    def _make_pass(self, spec: ArgSpec) -> ModulePass:
        if spec.name not in self._names:
            self._parser.error(f"unknown pass '{spec.name}'{suggestion(spec.name, self._names)}")
        offered = self._plugins.passes.get(spec.name) or self._passes[spec.name]()
        if isinstance(offered, type):
            return self._with_options(offered, spec, self._plugins.position_of(offered))
        if spec.parameters:
            self._parser.error(f"bad options in '{spec}': this pass takes none")
        return offered

    def _with_options(
        self, kind: type[Configurable], spec: ArgSpec, written: Position | None = None
    ) -> Configurable:
        known = [field.name.replace("_", "-") for field in fields(kind) if field.init]
        for name in spec.parameters:
            if name.replace("_", "-") not in known:
                hint = suggestion(name, known) or f"; it takes {', '.join(known) or 'none'}"
                self._parser.error(f"bad options in '{spec}': unknown option '{name}'{hint}")
        with self._plugins.reporting(written):
            try:
                return kind.from_spec(spec)
            except (ValueError, DiagnosticException) as error:
                reason = str(error)
        return self._parser.error(f"bad options in '{spec}': {reason}")

    def process(self, sources: Sources) -> Exit:
        if self.args.list_ops or self.args.list_passes or self.args.describe is not None:
            sys.stdout.write(self._catalog())
            return Exit.SUCCESS
        path: str | None = None if self.args.output_file == STDIN else self.args.output_file
        if path is not None:
            claim_output(path)
            check_writable(path)
        source = sources.read(self.args.input_file or STDIN)
        pieces: list[str] = []
        self._expects = self.args.verify_diagnostics and has_expectations(source)
        emit: Callable[[str], object] = sys.stdout.write if path is None else pieces.append
        try:
            for number, chunk in enumerate(self._chunks(source)):
                emit(f"{_SEPARATOR}\n" * bool(number))
                emit(self._process_chunk(chunk, sources))
        except WrongPassError as error:
            print(error.render(sources), file=sys.stderr)
            return Exit.WRONG
        except ShrinkException:
            if not self.args.shrink:
                raise
            print("Success, can shrink")
            return Exit.SUCCESS
        if self._unmet:
            raise CompileError(*self._unmet)
        if path is not None:
            write_files([OutputFile.of_text(path, "".join(pieces))])
        if self.args.shrink:
            print("Failure, can't shrink")
            return Exit.BAD_INPUT
        return Exit.SUCCESS

    def _catalog(self) -> str:
        from ...tile_dialect.registry import UnknownNameError
        from .. import catalog

        if self.args.describe is None:
            offered = self._plugins.passes.values()
            return catalog.list_ops() if self.args.list_ops else catalog.list_passes(offered)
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
        if not self._expects:
            with printing_remarks(self.args.remarks, sources):
                return self._compile_chunk(chunk, sources)[0]
        with collecting_remarks(self.args.remarks or expects_remarks(chunk)) as remarks:
            text, errors = self._compile_chunk(chunk, sources)
        self._unmet += unmet_expectations(chunk, (*remarks, *errors), all_remarks=self.args.remarks)
        return text

    def _compile_chunk(self, chunk: Source, sources: Sources) -> tuple[str, Sequence[Diagnostic]]:
        """The output, or the errors that a flag makes no failure."""
        module, text, produced = None, "", ()
        try:
            module = self._parse(chunk)
            if self.args.tuning is not None:
                select_chip(module, self.args.arch)
                record_tuning(module, parse_tuning(sources.read(self.args.tuning)))
            self.apply_passes(module)
            text = self.output_resulting_program(module)
        except (WrongPassError, FileClashError):
            raise
        except CompileError as error:
            if not (self.args.verify_diagnostics or (self.args.parsing_diagnostics and not module)):
                raise
            produced = error.diagnostics
            if not self._expects:
                print(error.render(sources))
        return text, produced

    def _parse(self, source: Source) -> ModuleOp:
        if self.args.no_implicit_module and self.args.frontend in (None, "mlir"):
            return parse_module(self.ctx, source.text, source.name, implicit_module=False)
        return FORMATS[(self.args.frontend or "mlir").partition("{")[0]](self.ctx, source)

    def apply_passes(self, prog: ModuleOp) -> None:
        select_chip(prog, self.args.arch)
        if not self.args.disable_verify:
            verify(prog)
        self._dumps.of_input(prog)
        validator = _validator(prog, self.args.ranks) if self.args.validate_passes else None
        previous: ModulePass | None = None
        for step in self._steps(prog):
            if previous is not None and self.args.print_between_passes:
                print(f"IR after {previous.name}:")
                Printer(sys.stdout).print_op(prog)
                print("\n")
            if step.name in PASSES and not (previous and previous.name in PASSES):
                self._verify_for_our_passes(prog)
            self._apply(step, prog)
            self._dumps.after(step.name, prog)
            if validator is not None:
                validator.check(prog, step.name)
            elif not self.args.disable_verify:
                self._verify_after(step, prog)
            previous = step

    def _verify_for_our_passes(self, module: ModuleOp) -> None:
        verify_structured(module)
        # Lowering checks this as it starts, and the later stages rely on it.
        if stages_of(module) and not self.args.disable_verify:
            verify_runnable(module, chip_of(module))

    def _steps(self, module: ModuleOp) -> Iterator[ModulePass]:
        """The pipeline, with `tile-compile` opened up for whoever watches the passes go by."""
        flags = self.args
        is_watched = flags.print_between_passes or flags.time_passes or flags.validate_passes
        for step in self.pipeline.passes:
            if is_watched or self._dumps.are_wanted or step.name in self._plugins.passes:
                yield from steps(step, module)
            else:
                yield step

    def _apply(self, step: ModulePass, module: ModuleOp) -> None:
        start = time.perf_counter()
        try:
            with keeping_outputs(module), self._plugins.reporting(self._plugins.position_of(step)):
                step.apply(self.ctx, module)
        except (DiagnosticException, ValueError) as error:
            if isinstance(error, CompileError) or step.name in PASSES:
                raise
            # This is how xDSL's own passes refuse a module.
            raise CompileError.at(module, f"{step.name}: {error}") from error
        if self.args.time_passes:
            print(f"Pass {step.name} took {time.perf_counter() - start} seconds")

    def _verify_after(self, step: ModulePass, module: ModuleOp) -> None:
        try:
            verify(module)
        except CompileError as error:
            message = f"{step.name} left the module in this state"
            blame = Diagnostic(message, self._plugins.position_of(step), severity="note")
            raise CompileError(*error.diagnostics, blame) from error


def _validator(module: ModuleOp, ranks: int | None) -> Validator:
    from ...frontend.checking import validation  # it brings NumPy and the simulator

    return validation.Validator(module, ranks=ranks)


def _add_plugin_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--load-pass-plugin",
        action="append",
        default=[],
        metavar="FILE.py",
        help="Register the passes that a Python file defines. May be repeated.",
    )


def _plugin_paths(argv: Sequence[str]) -> list[str]:
    """These are read ahead of the other flags, since their passes are flags too."""
    parser = argparse.ArgumentParser("tile-opt", add_help=False)
    _add_plugin_flag(parser)
    return parser.parse_known_args(argv)[0].load_pass_plugin


def _dot_target() -> type[Target]:
    from .dot_target import DotTarget

    return DotTarget


def _export_target(name: str) -> Callable[[], type[Target]]:
    def load() -> type[Target]:
        from .export_targets import TARGETS

        return TARGETS[name]

    return load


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
