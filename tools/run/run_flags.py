"""The command line of `tile-run`."""

from __future__ import annotations

import argparse
from collections.abc import Sequence

from ...frontend.driver.formats import FORMATS
from ...frontend.io.source import STDIN
from ...tile_dialect.diagnostics import suggestion
from ...tile_dialect.host.file_claims import claim_input, claim_output
from ..command import VERSION, add_arch_flag, add_remarks_flag, flags_of
from ..limit_flags import add_limit_flags

_EXIT_CODES = (
    "exit codes: 0 success; 1 bad input or a compile error; 2 bad usage; "
    "3 a hazard, a deadlock or a mismatch"
)


def parse_flags(argv: Sequence[str] | None) -> argparse.Namespace:
    """Exits with 2 on bad usage."""
    parser = _parser()
    flags, unknown = parser.parse_known_args(argv)
    if unknown:
        near = suggestion(unknown[0].partition("=")[0], flags_of(parser))
        parser.error(f"unrecognized arguments: {' '.join(unknown)}{near}")
    if flags.check_against is not None:
        if flags.reference or flags.timing_only:
            parser.error("--check-against goes with neither --reference nor --timing-only")
        if flags.check_against == flags.file == STDIN:
            parser.error("only one of the two programs can come from standard input")
        flags.check = True
    if flags.timing_only and flags.output:
        parser.error("--timing-only computes no values for --output")
    for name in ("json", "trace", "html"):
        if flags.reference and getattr(flags, name) is not None:
            parser.error(f"--reference simulates nothing for --{name} to report")
    if flags.reference and (flags.tune or flags.tuning):
        parser.error("--reference compiles nothing, so it has no tiles to tune")
    if flags.reference and flags.remarks:
        parser.error("--reference compiles nothing, so it has no remarks")
    if flags.cube_tile and len(flags.cube_tile) != 3:
        parser.error("--cube-tile takes three sizes: M,N,K")
    for path in output_paths(flags):
        claim_output(path)
    if flags.tuning is not None:
        claim_input(flags.tuning, "the tuning file")
    return flags


def output_paths(flags: argparse.Namespace) -> list[str]:
    paths = *flags.output, flags.json, flags.trace, flags.html
    return [path for path in paths if path is not None]


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "tile-run",
        description="Compiles whatever is left to compile of a program, and simulates it.",
        epilog=_EXIT_CODES,
    )
    add = parser.add_argument
    add("--version", action="version", version=f"tile-run {VERSION}")
    add("file", metavar="FILE", help="a program at any level, or - for standard input")
    add("-f", "--frontend", choices=list(FORMATS), default="mlir", help="the format of FILE")
    add_arch_flag(parser)
    add("--entry", metavar="NAME", help="the function to run, if there are several")
    add("--ranks", metavar="N", type=_ranks, help="run on N chips, along a leading axis of values")

    add = parser.add_argument_group("values").add_argument
    add("--input", metavar="X.npy", action="append", default=[], help="the next argument")
    add("--seed", metavar="N", type=_seed, default=0, help="seeds the arguments with no --input")
    add(
        "--output",
        metavar="Y.npy",
        action="append",
        default=[],
        help="the next output: the results, then the arguments that are written",
    )

    modes = parser.add_argument_group("what to run")
    add = modes.add_mutually_exclusive_group().add_argument
    add("--check", action="store_true", help="simulate, and compare with the reference")
    add("--reference", action="store_true", help="only interpret the file as it stands")
    add("--timing-only", action="store_true", help="simulate time and hazards, and no values")
    add = modes.add_argument
    add("--check-against", metavar="OTHER", help="as --check, with this program as the reference")
    add(
        "--excess-precision",
        action="store_true",
        help="keep f32 between f16 and bf16 ops, and skip their roundings",
    )

    add = parser.add_argument_group("tiles (default: chosen for the chip)").add_argument
    add("--vec-tile", metavar="R,C", type=_sizes, default=(), help="the tile of vector ops")
    add("--cube-tile", metavar="M,N,K", type=_sizes, default=(), help="the tile of matmuls")
    add("--tune", action="store_true", help="search for the fastest schedules, and save them")
    add("--tuning", metavar="TILES", help="use the results in this file; --tune saves them there")

    add = parser.add_argument_group("reports").add_argument
    add("--json", metavar="REPORT", help="write the figures of the run to this file")
    add("--trace", metavar="TRACE", help="write a Perfetto trace, a track for each core and pipe")
    add("--html", metavar="PAGE", help="write a page with the timeline, stalls, buffers and more")
    add_remarks_flag(parser)
    add_limit_flags(parser)
    return parser


def _seed(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"expected a whole number from 0 up, not '{text}'")
    return int(text)


def _ranks(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"expected a whole number from 1 up, not '{text}'")
    return int(text)


def _sizes(text: str) -> tuple[int, ...]:
    sizes = [size.strip() for size in text.split(",")]
    if not all(size.isdecimal() and int(size) for size in sizes):
        raise argparse.ArgumentTypeError(f"expected positive sizes between commas, not '{text}'")
    return tuple(map(int, sizes))
