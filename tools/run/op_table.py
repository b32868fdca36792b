"""The costliest ops of a run, as lines of the summary."""

from __future__ import annotations

import re
from pathlib import PurePath

from rich.table import Table
from rich.text import Text

from ...simulator.analysis.op_totals import OpTotal, op_totals
from ...simulator.report import OpRow, Report
from ..findings import counted

_ROWS = 8
_NAMED_FUSED = 2
_SCOPE_WIDTH, _SOURCE_WIDTH = 34, 22


def op_table(report: Report) -> Table:
    """Shares are of the whole run, so with the launch they make 100%."""
    totals = sorted(op_totals(report.ops), key=lambda total: -total.row.cycles)
    shown, others = totals[:_ROWS], totals[_ROWS:]
    rows = [_cells(total, report) for total in shown]
    if others:
        count = sum(len(total.members) for total in others)
        cycles = sum(total.row.cycles for total in others)
        rows.append({**_time(cycles, report), "op": counted(count, "other op")})
    rows.append({**_time(report.launch_cycles, report), "op": "the launch"})

    table = Table(box=None, padding=(0, 2, 0, 0), pad_edge=False, header_style="dim")
    names = [name for name in rows[0] if any(row.get(name) for row in rows)]
    for name in names:
        # Only the op gives way in a narrow terminal.
        side = "right" if name in ("share", "us", "/bound") else "left"
        table.add_column(name, justify=side, no_wrap=name != "op")
    for row in rows:
        table.add_row(*(Text(row.get(name, ""), no_wrap=True) for name in names))
    return table


def _cells(total: OpTotal, report: Report) -> dict[str, str]:
    row, count = total.row, len(total.members)
    source = f"{PurePath(at.file).name}:{at.line}" if (at := row.position) else ""
    return {
        **_time(row.cycles, report),
        "/bound": f"{row.cycles / row.bound_cycles:,.2f}" if row.bound_cycles else "",
        "op": f"{count:,} x " * (count > 1) + _op_name(row),
        "scope": _end_of(row.scope, _SCOPE_WIDTH),
        "source": _end_of(source, _SOURCE_WIDTH),
    }


def _time(cycles: int, report: Report) -> dict[str, str]:
    share = cycles / report.cycles
    return {"share": f"{share:.1%}", "us": f"{share * report.time_us:,.1f}"}


def _op_name(row: OpRow) -> str:
    """Without `aten.` or `tile.`, which nearly all have."""
    names = [re.sub(r"^\w+\.", "", name) for name in (row.op, *row.fused[:_NAMED_FUSED])]
    others = len(row.fused) - _NAMED_FUSED
    return "+".join(names) + f"+{others} more" * (others > 0)


def _end_of(text: str, width: int) -> str:
    return text if len(text) <= width else "..." + text[3 - width :]
