import subprocess
import sys
from pathlib import Path

import pytest

from support import EXAMPLES, SAMPLES

ADD = EXAMPLES / "add.mlir"
ILL_TYPED = """func.func @f(%x: tensor<4xf32>) {
  %y = tile.exp %x : (tensor<4xf32>) -> tensor<5xf32>
  func.return
}
"""


def test_pass_flags_run_in_order_and_leave_the_file_name(opt):
    flags = opt("--expand-to-tiles", ADD, "-p", "cse", "--outline-subgraphs-to-func")
    assert flags == opt(ADD, "-p", "expand-to-tiles,cse,outline-subgraphs-to-func")
    assert flags.code == 0
    assert "tile.call" in flags.out


def test_a_pass_flag_takes_options(opt):
    flag = opt(ADD, "--expand-to-tiles=vec-tile=8,64")
    assert flag == opt(ADD, "-p", "expand-to-tiles{vec-tile=8,64}")
    assert "tensor<8x64xf32" in flag.out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--view-to-copyin"], "did you mean '--view-to-copy-in'?"),
        (["-p", "tile-compiler"], "did you mean 'tile-compile'?"),
        (["-p", "cse{"], "Expected argument name"),
        (["--tile-compile=tile=3"], "bad options"),
        (["--tile-compile=vec-tile=big"], "bad options"),
        (["--arch", "910"], "no architecture '910'"),
        (["-t", "x86-asm"], "invalid choice"),
        (["-t", "mlir{wide=1}"], "bad options"),
        (["-f", "onnx"], "invalid choice"),
    ],
)
def test_bad_usage(opt, arguments, message):
    outcome = opt(ADD, *arguments)
    assert outcome.code == 2
    assert message in outcome.err


def test_an_error_quotes_its_line(opt):
    Path("bad.mlir").write_text(ILL_TYPED)
    outcome = opt("bad.mlir")
    assert (outcome.code, outcome.out) == (1, "")
    assert outcome.err.splitlines() == [
        "bad.mlir:2:8: error: tile.exp: the result must have shape 4, not 5",
        ILL_TYPED.splitlines()[1],
        "       ^",
    ]
    assert opt("bad.mlir", "--disable-verify").code == 0


def test_chunks_keep_their_line_numbers(opt):
    Path("split.mlir").write_text("// -----\n".join(["// header\n", ILL_TYPED, "tile.ad\n"]))
    outcome = opt("split.mlir", "--split-input-file", "--verify-diagnostics")
    assert outcome.code == 0
    assert "split.mlir:4:8: error: tile.exp" in outcome.out
    assert "split.mlir:8:1: error: unknown op 'tile.ad'" in outcome.out


def test_parsing_diagnostics_cover_only_parsing(opt):
    Path("unreadable.mlir").write_text("tile.ad")
    Path("bad.mlir").write_text(ILL_TYPED)
    assert opt("unreadable.mlir", "--parsing-diagnostics").code == 0
    assert opt("bad.mlir", "--parsing-diagnostics").code == 1


def test_print_between_passes_looks_inside_tile_compile(opt):
    out = opt(SAMPLES / "two_alike.mlir", "--tile-compile", "--print-between-passes").out
    assert "IR after outline-subgraphs-to-func:" in out
    assert "IR after npu-plan-memory:" in out


def test_a_lowered_module_keeps_its_chip(opt):
    assert opt(ADD, "--arch", 3510, "--tile-compile", "-o", "lowered.mlir").code == 0
    assert "tile.arch = 3510" in opt("lowered.mlir", "--arch", 3510).out
    outcome = opt("lowered.mlir", "--arch", 2201)
    assert outcome.code == 1
    assert "lowered for 3510, not for 2201" in outcome.err


def test_a_failure_leaves_the_output_file(opt):
    Path("split.mlir").write_text(ADD.read_text() + "// -----\n" + ILL_TYPED)
    Path("out.mlir").write_text("before")
    assert opt("split.mlir", "--split-input-file", "-o", "out.mlir").code == 1
    assert Path("out.mlir").read_text() == "before"


def test_compiling_does_not_import_numpy():
    script = (
        "import sys; from tilec.tools.opt.tile_opt import main;"
        "sys.exit(main(sys.argv[1:]) or 'numpy' in sys.modules)"
    )
    command = [sys.executable, "-c", script, EXAMPLES / "attention.mlir", "--tile-compile"]
    assert subprocess.run(command, stdout=subprocess.DEVNULL).returncode == 0


def test_dot_draws_the_same_tasks_from_any_level(opt):
    sample = SAMPLES / "two_alike.mlir"
    drawn = opt(sample, "-t", "dot")
    assert drawn.out.startswith("digraph")
    assert drawn == opt(sample, "--outline-subgraphs-to-func", "-t", "dot")
    assert opt(sample, "--tile-compile", "-t", "dot").out.count("_leaf0") == 2
