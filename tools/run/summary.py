"""The summary of a run that `tile-run` prints."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from rich.console import Console, RenderableType
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from ...frontend.checking.census import Census
from ...frontend.driver.compile_and_run import Run
from ...frontend.program.runnable import Runnable
from ...simulator.report import Report
from ...tile_dialect.chips import Chip
from ...tile_dialect.diagnostics import format_bytes, format_shape
from ...tile_dialect.hardware.units import Core, Space
from ...tile_dialect.host.lazy import Array
from ..findings import Tone, counted, findings
from .op_table import op_table

_STYLES = {Tone.PLAIN: "", Tone.GOOD: "green", Tone.WEAK: "yellow", Tone.BAD: "bold red"}
_BAR_WIDTH = 24


def run_summary(program: Runnable, run: Run, tuned: str | None = None) -> str:
    report, chip = run.report, program.chip
    rows: list[tuple[str, RenderableType]] = [
        *((x.label, Text.assemble((x.text, _STYLES[x.tone]), x.detail)) for x in findings(run)),
        ("hazards", _hazards(run)),
        ("time", _time(report)),
        ("work", _work(report, chip)),
    ]
    if report.ranks > 1:
        sent = f"{counted(report.messages, 'message')} of {format_bytes(report.link_bytes)} in all"
        rows.append(("ranks", f"{report.ranks}, which exchange {sent}"))
    if tuned:
        rows.append(("tuned", tuned))
    if report.ops:
        rows.append(("ops", op_table(report)))
    if report.pipes:
        rows.append(("busy", _pipes(report)))
    if any(report.peak_bytes.values()):
        rows.append(("on chip", _on_chip(report, chip)))
    rows += [
        ("global", _global_memory(report)),
        ("host", f"compiled in {run.compile_s:.2f} s, simulated in {run.simulate_s:.2f} s"),
    ]
    return _render(f"@{program.name} on a simulated {chip}", rows)


def reference_summary(program: Runnable, outputs: Sequence[Array], census: Sequence[Census]) -> str:
    rows: list[tuple[str, RenderableType]] = []
    for output, array, counts in zip(program.outputs, outputs, census):
        type_ = "x".join(filter(None, (format_shape(array.shape), str(output.dtype))))
        # The interpreter does not tell an element that is kept from one that is written the same.
        odd = str(replace(counts, kept=0))
        rows.append((output.label, f"{type_}, {odd}" if odd else type_))
    return _render(f"@{program.name} on the reference interpreter", rows)


def _render(title: str, rows: Sequence[tuple[str, RenderableType]]) -> str:
    table = Table.grid(padding=(0, 2))
    table.add_column(style="bold", no_wrap=True)
    for label, contents in rows:
        table.add_row(f"  {label}", contents)
    console = Console(markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = 120
    with console.capture() as captured:
        console.print(title, style="bold")
        console.print(table)
    return "".join(line.rstrip() + "\n" for line in captured.get().splitlines())


def _hazards(run: Run) -> Text:
    if not run.hazards:
        return Text("none", _STYLES[Tone.GOOD])
    kinds = Counter(hazard.kind for hazard in run.hazards)
    return Text(", ".join(f"{kind} ({count})" for kind, count in kinds.items()), _STYLES[Tone.BAD])


def _time(report: Report) -> str:
    lines = [f"{report.time_us:,.2f} us simulated, {report.cycles:,} cycles"]
    if report.bound_cycles:
        ratio = report.cycles / report.bound_cycles
        lines.append(f"{ratio:.2f} times the lower bound of {report.bound_cycles:,} cycles")
    return "\n".join(lines)


def _work(report: Report, chip: Chip) -> str:
    tasks = counted(report.tasks, "task")
    leaves = counted(report.leaves, "leaf", "leaves")
    cores = " and ".join(
        f"{used} of {chip.cores[Core(kind)]} {kind}"
        for kind, used in report.cores_used.items()
        if used
    )
    return f"{tasks} of {leaves}" + f", on {cores} cores" * bool(cores)


def _pipes(report: Report) -> Table:
    table = _gauges()
    for core, pipes in report.pipes.items():
        for pipe, use in pipes.items():
            if use.max_cycles:
                mean, most = use.mean_cycles / report.cycles, use.max_cycles / report.cycles
                table.add_row(f"{core} {pipe}", *_gauge(mean), f"busiest core {most:.0%}")
    return table


def _on_chip(report: Report, chip: Chip) -> Table:
    table = _gauges()
    for space, peak in report.peak_bytes.items():
        if peak:
            size = chip.memories[Space(space)].size
            detail = f"{format_bytes(peak)} of {format_bytes(size)}"
            table.add_row(space, *_gauge(peak / size), detail)
    return table


def _global_memory(report: Report) -> str:
    return (
        f"{format_bytes(report.gm_read_bytes)} read, "
        f"{format_bytes(report.gm_write_bytes)} written, "
        f"{format_bytes(report.workspace_bytes)} of workspace"
    )


def _gauges() -> Table:
    table = Table.grid(padding=(0, 1))
    table.add_column(width=len("AIC MTE2"))
    table.add_column(width=len("100%") + 1, justify="right")
    table.add_column(width=_BAR_WIDTH)
    table.add_column(style="dim")
    return table


def _gauge(share: float) -> tuple[str, ProgressBar]:
    bar = ProgressBar(1, share, _BAR_WIDTH, complete_style="cyan", finished_style="cyan")
    return f"{share:.0%}", bar
