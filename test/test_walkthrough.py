"""The listings of docs/walkthrough.md are what its commands print, and each of those runs."""

import re
import shlex

import pytest

from support import ROOT
from tilec.tools.opt import tile_opt
from tilec.tools.run import tile_run

PAGE = (ROOT / "docs/walkthrough.md").read_text(encoding="utf-8")
PROGRAM = re.search(r"(?s)```mlir\n(.*?)```", PAGE)[1]
STEPS = re.findall(r"(?s)```sh\ntile-opt (.*?)\n```\n\n```mlir\n(.*?)```", PAGE)


def shows(listing, output):
    """Whether its lines begin consecutive lines of the output, but for those that `...` skips."""
    lines = map(str.strip, listing.splitlines())
    pattern = "".join(r"(?:.*\n)*?" if x == "..." else rf" *{re.escape(x)}.*\n" for x in lines)
    return re.search(f"(?m)^{pattern}", output) is not None


def test_what_a_listing_may_leave_out():
    assert shows("a\n...\nd", "  a : f32\n  b\n  c\n  d\n")
    assert not shows("a\nc", "a\nb\nc\n")
    assert len(STEPS) == PAGE.count("```sh") == 5


@pytest.mark.parametrize(("flags", "listing"), STEPS, ids=[x.split()[-1] for x, _ in STEPS])
def test_a_listing_is_current(flags, listing, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "normalize.mlir").write_text(PROGRAM)
    assert tile_opt.main([*shlex.split(flags), "-o", "out.mlir"]) == 0
    assert shows(listing, output := (tmp_path / "out.mlir").read_text()), output
    assert tile_run.main(["out.mlir", "--check-against", "normalize.mlir"]) == 0
