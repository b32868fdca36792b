"""Files as people save them, names as people mistype them, and names that mean harm."""

import gzip
import re
import sys
from pathlib import Path

import pytest

from support import EXAMPLES, ROOT
from tilec.lowering.stages import STAGES
from tilec.tile_dialect.program import CONSTANTS, WEIGHTS
from tilec.tools.run import tile_run
from tilec.transforms.tiling.search.tuned_tiles import TUNED

DATA = ROOT / "test" / "frontend" / "pypto" / "data"
TUNING = ROOT / "test" / "frontend" / "tuning" / "data" / "tuning-1.json"
PROGRAM = """\
func.func @f(%x: tensor<4x8xf32>) -> tensor<4x8xf32> {
  %y = tile.adds %x {label = "加", scalar = 0.5} : (tensor<4x8xf32>) -> tensor<4x8xf32>
  func.return %y : tensor<4x8xf32>
}
"""


def program(old="", new=""):
    Path("in.mlir").write_text(PROGRAM.replace(old, new))
    return "in.mlir"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be"])
@pytest.mark.parametrize("kind", ["dump", "tuning", "plug-in"])
def test_other_files_as_people_save_them(opt, kind, encoding):
    text, flags = {
        "dump": (gzip.decompress((DATA / "slice.graph.json.gz").read_bytes()).decode(), "-f=pypto"),
        "tuning": (TUNING.read_text(), f"{program()} --tuning"),
        "plug-in": (
            "# 融合\n" + (EXAMPLES / "fuse_plugin.py").read_text(),
            "--list-passes --load-pass-plugin",
        ),
    }[kind]
    Path("clean").write_text(text)
    Path("文件").write_bytes(text.replace("\n", "\r\n").encode(encoding))
    clean = opt(*flags.split(), "clean")
    assert clean.code == 0
    assert opt(*flags.split(), "文件") == clean


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("tile.adds", "tile.ad", "did you mean 'tile.add'?"),
        ("tile.adds", "tile.ADDS", "did you mean 'tile.adds'?"),
        ("tile.adds", "adds", "did you mean 'tile.adds'?"),
        ("scalar", "scaler", "did you mean 'scalar'?"),
        ("xf32>", "xf32, #tile.spcae<ub>>", "did you mean 'tile.space'?"),
        ("xf32>", "xfp32>", "expected an element type, one of"),
        ("func.func", "module attributes {tile.arc = 3510} {} func.func", "mean 'tile.arch'?"),
        ("func.func", "module attributes {npu.stage = []} {} func.func", f"mean '{STAGES}'?"),
        ("func.func", "module attributes {tile.tune = {}} {} func.func", f"mean '{TUNED}'?"),
        ("> {\n", "> attributes {tile.constant = []} {\n", f"did you mean '{CONSTANTS}'?"),
        ("> {\n", '> attributes {tile.weight = ""} {\n', f"did you mean '{WEIGHTS}'?"),
        ("> {\n", "> attributes {subgrap = 0} {\n", "did you mean 'subgraph'?"),
        (", s", "\N{FULLWIDTH COMMA} s", "U+FF0C FULLWIDTH COMMA"),
        ("%y", "%和", "expected a name of ASCII letters"),
        ("func.func", '{"version": "2.0"}', "add -f pypto"),
        ("func.func", '"func.func"() ({}) : () -> () func.func', "func.func: property"),
    ],
)
def test_a_slip_is_explained(opt, old, new, message):
    outcome = opt(program(old, new))
    assert outcome.code == 1
    assert message in outcome.err


def test_a_mistyped_flag_gets_a_suggestion(opt, run):
    assert "did you mean '--check'?" in run(program(), "--chek").err
    assert "did you mean '--dump-dir'?" in opt(program(), "--dumpdir=x").err
    assert "did you mean 'vec-tile'?" in opt(program(), "--tile-compile=vec-tiles=1").err


def test_the_caret_allows_for_wide_characters_and_the_quote_has_no_controls(opt):
    _, line, caret = opt(program("scalar = 0.5}", "= } // \x1b[2J")).err.splitlines()
    assert caret.index("^") == line.index(", =") + 3
    assert "\x1b" not in line


def test_a_tensor_beyond_all_addresses(run):
    assert "more elements than addresses" in run(program("4x8", f"{2**62}x8"), "--timing-only").err


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("func.func @f(", f"func.func @f(%u: tensor<{'1x' * 99}f32>, ", "at most 30 axes"),
        ("  func.return", "func.func @g() { func.return } func.return", "inside a function"),
    ],
)
def test_what_verifies_and_cannot_run(run, old, new, message):
    assert message in run(program(old, new), "--reference").err


def test_standard_output_closed_from_the_start(monkeypatch):
    monkeypatch.setattr(sys, "stdout", None)
    assert tile_run.main([program(), "--reference"]) == 0


def test_names_stay_inside_what_we_write(opt, run):
    name = r"\22]; */ </script><img src=x> \5C\0A#include <evil>\0A\5C"
    text = PROGRAM.replace("@f", f'@"{name}"').replace("加", name)
    Path("in.mlir").write_text(text.replace("xf32>\n", f'xf32> loc("{name}":1:1)\n'))
    assert run("in.mlir", "--html=page.html").code == 0
    assert "<img" not in Path("page.html").read_text()
    dot = opt("in.mlir", "-t=dot").out
    assert "evil" in dot
    assert "evil" not in re.sub(r'"(?:[^"\\\n]|\\.)*"', "", dot)
    for target in ("pto-cpp", "hivm"):
        outcome = opt("in.mlir", f"-t={target}")
        assert outcome.code == 0
        assert not re.search(r"<evil>|<img|\*/ <", re.sub(r"(?m)^//.*", "", outcome.out))
        assert not re.search(r"(?m)^//.*\\$", outcome.out)
