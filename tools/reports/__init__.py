"""The Perfetto trace and the HTML page of a run. docs/reports.md says how to read them."""

from .from_python import write_reports

__all__ = ["write_reports"]
