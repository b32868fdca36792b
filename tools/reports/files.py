"""The report files of a run."""

from __future__ import annotations

from collections.abc import Mapping

from ...frontend.driver.compile_and_run import Record, Run
from ...tile_dialect.host.output_files import OutputFile
from .digest import Digest
from .page import page
from .trace import trace


def record_for(trace_path: str | None, page_path: str | None) -> Record:
    """A trace is nothing without steps. A page still has the ops and the source."""
    if trace_path is not None:
        return Record.ALWAYS
    return Record.NEVER if page_path is None else Record.IF_SHORT


def report_files(
    run: Run, sources: Mapping[str, str], trace_path: str | None, page_path: str | None
) -> list[OutputFile]:
    """For a run made as `record_for` says. `sources` has the text of the files to quote."""
    if trace_path is None and page_path is None:
        return []
    digest, files = Digest(run), list[OutputFile]()
    if trace_path is not None:
        files.append(OutputFile.of_text(trace_path, trace(digest)))
    if page_path is not None:
        files.append(OutputFile.of_text(page_path, page(digest, sources)))
    return files
