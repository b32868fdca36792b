"""The Python blocks of each tutorial, and of two other pages, run, in order, as one script."""

import re
import subprocess
import sys

import pytest

from support import ROOT

PAGES = [*sorted(ROOT.glob("docs/tutorial-*.md")), ROOT / "docs/api.md", ROOT / "docs/kernels.md"]
FENCE = re.compile(r"^```python\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def script_of(page):
    """The blocks, each on the lines that it has in the page, so that tracebacks point there."""
    script = ""
    for block in FENCE.finditer(page):
        script += "\n" * (page.count("\n", 0, block.start(1)) - script.count("\n")) + block[1]
    return script


def test_blocks_keep_their_lines():
    page = "text\n```python\na = 1\n```\n```\nshell\n```\n```python\nb = 2\n```\n"
    assert script_of(page) == "\n\na = 1\n\n\n\n\n\nb = 2\n"


@pytest.mark.parametrize("page", PAGES, ids=lambda p: p.name)
def test_tutorial_runs(page, tmp_path):
    text = script_of(page.read_text(encoding="utf-8"))
    assert "assert" in text, "a tutorial checks its own results"
    script = tmp_path / f"{page.stem.replace('-', '_')}.py"
    script.write_text(text, encoding="utf-8")
    command = [sys.executable, "-W", "error", script]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert run.returncode == 0, run.stderr
