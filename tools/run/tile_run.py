"""`tile-run`: compiles whatever is left to compile of a program, and simulates it."""

from __future__ import annotations

import argparse
import json
import sys
from collections.abc import Sequence
from functools import partial

from ...frontend.checking.census import take_census
from ...frontend.checking.reference import Reference, pair_with
from ...frontend.driver.compile_and_run import Mode, compile_and_run
from ...frontend.driver.formats import FORMATS, format_of
from ...frontend.io.npy import load_array, save_array
from ...frontend.program.inputs import bind_inputs
from ...frontend.program.runnable import Runnable
from ...frontend.program.target import select_chip
from ...frontend.tuning.result import parse_tuning, record_tuning
from ...lowering.context import new_context
from ...lowering.tile_compile import TileCompile
from ...tile_dialect.diagnostics import CompileError
from ...tile_dialect.host.lazy import Array
from ...tile_dialect.host.output_files import OutputFile, check_writable, write_files
from ...tile_dialect.ranks.lockstep import DeadlockError
from ..command import Exit, Sources, arguments, printing_remarks, run_command
from ..limit_flags import limited_by
from ..reports.files import record_for, report_files
from .run_flags import output_paths, parse_flags
from .summary import reference_summary, run_summary
from .tuning_store import tune


def main(argv: Sequence[str] | None = None) -> int:
    def work(sources: Sources) -> Exit:
        flags = parse_flags(arguments(argv))
        with limited_by(flags):
            return _run(flags, sources)

    return run_command(work)


def _run(flags: argparse.Namespace, sources: Sources) -> Exit:
    module = FORMATS[flags.frontend](new_context(), sources.read(flags.file))
    if flags.tuning is not None and not flags.tune:
        select_chip(module, flags.arch)
        record_tuning(module, parse_tuning(sources.read(flags.tuning)))
    program = Runnable.of(module, flags.entry, flags.arch, flags.ranks)
    _check_outputs(program, flags)
    given = list(map(load_array, flags.input))
    if (file := flags.check_against) is not None:
        other = FORMATS[format_of(file)](new_context(), source := sources.read(file))
        reference, inputs = pair_with(program, other, source.name, given, flags.seed)
    else:
        inputs = bind_inputs(
            program.function, given, flags.seed, values=not flags.timing_only, ranks=flags.ranks
        )
        reference = Reference.itself(program, inputs, len(given), flags.seed)

    if flags.reference:
        try:
            outputs = program.interpret(inputs)
        except DeadlockError as error:
            print(error.render(sources), file=sys.stderr)
            return Exit.WRONG
        write_files(_array_files(flags.output, outputs))
        sys.stdout.write(reference_summary(program, outputs, take_census(program, inputs, outputs)))
        return Exit.SUCCESS

    mode = Mode.CHECK if flags.check else Mode.TIMING_ONLY if flags.timing_only else Mode.VALUES
    pipeline = TileCompile(
        vec_tile=flags.vec_tile, cube_tile=flags.cube_tile, excess_precision=flags.excess_precision
    )
    tuned = tune(program, inputs, pipeline, flags.tuning) if flags.tune else None
    record = record_for(flags.trace, flags.html)
    with printing_remarks(flags.remarks, sources):
        run = compile_and_run(program, inputs, pipeline, mode, record=record, reference=reference)
    faults = [hazard.diagnostic for hazard in run.hazards]
    for fault in (*faults, *(run.comparison.mismatches if run.comparison else ())):
        print(fault.render(sources), file=sys.stderr)
    files = _array_files(flags.output, run.outputs)
    if flags.json is not None:
        files.append(OutputFile.of_text(flags.json, json.dumps(run.fields(), indent=2) + "\n"))
    write_files([*files, *report_files(run, sources, flags.trace, flags.html)])
    sys.stdout.write(run_summary(program, run, tuned))
    return Exit.SUCCESS if run.is_clean else Exit.WRONG


def _check_outputs(program: Runnable, flags: argparse.Namespace) -> None:
    if len(flags.output) > (count := len(program.outputs)):
        message = f"@{program.name} has {count} output(s), but {len(flags.output)} are asked for"
        raise CompileError.at(program.function, message)
    for path in output_paths(flags):
        check_writable(path)


def _array_files(paths: Sequence[str], arrays: Sequence[Array]) -> list[OutputFile]:
    return [OutputFile(path, partial(save_array, array=x)) for path, x in zip(paths, arrays)]
