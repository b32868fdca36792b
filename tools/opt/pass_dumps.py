"""Shows the module as each pass leaves it: `--print-after-all` and `--dump-dir`."""

from __future__ import annotations

import re
import sys
from dataclasses import dataclass, field
from io import StringIO
from itertools import count
from pathlib import Path

from xdsl.dialects.builtin import ModuleOp

from ...tile_dialect.diagnostics import file_error
from ...tile_dialect.host.file_claims import claim_output
from ...tile_dialect.host.output_files import OutputFile, write_files
from ...tile_dialect.xdsl_compat.portable_types import PortablePrinter


@dataclass(frozen=True)
class PassDumps:
    """Each dump goes out at once, so that those before a failing pass are there to look at."""

    to_stderr: bool
    folder: str | None
    is_generic: bool
    with_locations: bool
    _numbers: count[int] = field(default_factory=count)

    @property
    def are_wanted(self) -> bool:
        return self.to_stderr or self.folder is not None

    def of_input(self, module: ModuleOp) -> None:
        if self.folder is not None:
            self._save(Path(self.folder), "input", self._text(module))

    def after(self, name: str, module: ModuleOp) -> None:
        if not self.are_wanted:
            return
        text = self._text(module)
        if self.to_stderr:
            print(f"// IR after {name}\n{text}", file=sys.stderr)
        if self.folder is not None:
            self._save(Path(self.folder), name, text)

    def _save(self, folder: Path, name: str, text: str) -> None:
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise file_error("make the folder", str(folder), error) from None
        stem = re.sub(r"[^\w.-]", "_", name)
        path = folder / f"{next(self._numbers):02}-{stem}.mlir"
        claim_output(str(path))
        write_files([OutputFile.of_text(str(path), text)])

    def _text(self, module: ModuleOp) -> str:
        try:
            return self._printed(module, self.is_generic)
        except Exception:  # an op's own format assumes that it is valid, which is not known yet
            return self._printed(module, is_generic=True)

    def _printed(self, module: ModuleOp, is_generic: bool) -> str:
        stream = StringIO()
        printer = PortablePrinter(
            stream, print_generic_format=is_generic, print_debuginfo=self.with_locations
        )
        printer.print_op(module)
        return stream.getvalue() + "\n"
