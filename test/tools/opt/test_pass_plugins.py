"""`--load-pass-plugin`, `--validate-passes`, `--print-after-all` and `--dump-dir`."""

import re
import sys
from pathlib import Path

import pytest

from support import EXAMPLES, SAMPLES

PROGRAM = """!x = tensor<4x8xf32>
func.func @first(%x: !x) -> !x {
  %e = tile.exp %x : (!x) -> !x
  func.return %e : !x
}
func.func @second(%x: !x, %y: !x) -> !x {
  %d = tile.sub %x, %y : (!x, !x) -> !x
  func.return %d : !x
}
"""

SWAP = """from tilec.lowering.tile_compile import TileCompile
from tilec.transforms import rewrite

@rewrite("sub")
def swap(op, b):
    "Takes subtraction to commute."
    return b.sub(*op.inputs[::-1])

wrong = TileCompile().pipeline.insert_after("expand-to-tiles", swap).named("wrong-compile")
"""

PLAIN = """from __future__ import annotations
from dataclasses import dataclass
from xdsl.dialects.builtin import StringAttr
from xdsl.passes import ModulePass

@dataclass(frozen=True)
class Mine(ModulePass):
    name = "mine"
    text: str = "none"

    def apply(self, ctx, module):
        for op in list(module.walk()):
            {}
"""


@pytest.fixture(autouse=True)
def _files(_in_scratch_folder, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("in.mlir").write_text(PROGRAM)


def plugin(text, name="plugin.py"):
    Path(name).write_text(text)
    return f"--load-pass-plugin={name}"


def test_plain_passes_take_options_and_plugins_add_up(opt):
    mark = plugin(PLAIN.format("module.attributes['my.mark'] = StringAttr(self.text)"))
    swap = plugin(SWAP, "swap.py")
    flags = opt("--mine=text=hello", "in.mlir", "--swap", mark, swap, swap)
    assert flags == opt("in.mlir", mark, swap, "-p", "mine{text=hello},swap")
    assert 'my.mark = "hello"' in flags.out
    assert "%d = tile.sub %y, %x" in flags.out
    assert re.search("\nswap +Takes subtraction to commute", opt(swap, "--list-passes").out)
    assert opt("in.mlir", swap, "--swap=x=1").code == 2
    assert opt("in.mlir", mark, "--mine=txt=1").code == 2
    assert "did you mean '--swap'" in opt("in.mlir", swap, "--swop").err


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x = 1\ndef f(:\n", "plugin.py:2:7: error: SyntaxError"),
        ("\nimport nothing_of_the_kind\n", "plugin.py:2:1: error: ModuleNotFoundError"),
        ("import sys\nsys.exit('no')\n", "plugin.py:2:1: error: SystemExit: no"),
        ("x = 1\n", "plugin.py:1:1: error: this plug-in defines no pass"),
        (SWAP.replace('"sub"', '"subb"'), "plugin.py:4:2: error: .*no opcode 'subb'"),
        (PLAIN.format("1 / 0"), "plugin.py:13:13: error: ZeroDivisionError"),
        (PLAIN.format("int('x')"), "plugin.py:13:13: error: ValueError"),
        (PLAIN.format("pass").replace('"mine"', '"auto-cast"'), "plugin.py:11:1: .* already"),
        (SWAP.replace("swap", "mine").replace("*op.inputs[::-1]", "op.inputs[0]"), "plugin.py:7:"),
        (
            SWAP.replace("swap", "mine").replace("b.sub(*op.inputs[::-1])", "3"),
            "(?s)plugin.py:4:1: error: TypeError: .*rewriting tile.sub at in.mlir:7:8",
        ),
    ],
)
def test_errors_are_reported_at_the_plugins_line(opt, text, message):
    code, out, err = opt("in.mlir", plugin(text), "-p", "mine")
    assert (code, out) == (1, "")
    assert re.match(message, err), err
    assert "^" in err


def test_a_missing_plugin(opt):
    code, _, err = opt("in.mlir", "--load-pass-plugin", "absent.py")
    assert code == 1
    assert "cannot read 'absent.py'" in err


def test_a_refusal_points_at_the_program(opt):
    refuse = "if op.name == 'tile.sub': raise CompileError.at(op, 'not this')"
    text = PLAIN.format(refuse) + "from tilec.transforms import CompileError\n"
    code, _, err = opt("in.mlir", plugin(text), "--mine")
    assert (code, err.splitlines()[0]) == (1, "in.mlir:7:8: error: not this")


@pytest.mark.parametrize("passes", ["cse,swap,tile-compile", "wrong-compile"])
def test_a_wrong_plugin_is_named(opt, passes):
    code, _, err = opt("in.mlir", plugin(SWAP), "-p", passes, "--validate-passes", "-o", "out.mlir")
    assert code == 3
    assert "pass 'swap' changed what @second computes: result 0 differs" in err
    is_, due = re.search(r"first at \[0, 0\]: it is (\S+), not (\S+)", err).groups()
    assert float(is_) == -float(due)
    assert not Path("out.mlir").exists()


@pytest.mark.parametrize(
    ("before", "body", "message"),
    [
        ("", "if op.name == 'tile.sub': op.operands = op.operands[:1]", "left an invalid module"),
        ("", "if op.name == 'func.func': op.sym_name = StringAttr(str(id(op)))", "no entry"),
        (
            "expand-to-tiles",
            "if op.name == 'tile.copy_out': op.detach(); op.erase()",
            "changed what @first computes",
        ),
        (
            "tile-compile",
            "if op.name.endswith('_flag'): op.detach(); op.erase()",
            "fails on the simulator",
        ),
    ],
)
def test_other_faults_are_named_too(opt, before, body, message):
    flags = (plugin(PLAIN.format(body)), "-p", before, "--mine", "--print-after-all")
    code, _, err = opt("in.mlir", *flags, "--validate-passes")
    assert code == 3
    assert re.search(f"error: .*pass 'mine'.*{message}", err), err


def test_a_program_that_cannot_run_blames_no_pass(opt):
    Path("in.mlir").write_text(
        """func.func @f(%x: memref<4xi32>, %i: index) -> index {
          %c9 = arith.constant 9 : index
          %at = arith.addi %c9, %i : index
          %n = tile.get_data %x[%at] : (memref<4xi32>) -> index
          func.return %n : index
        }"""
    )
    code, _, err = opt("in.mlir", "--cse", "--validate-passes")
    assert code == 1
    assert "must run before any pass" in err


@pytest.mark.parametrize(
    "path", [*sorted(SAMPLES.glob("*.mlir")), EXAMPLES / "rmsnorm_bf16.mlir"], ids=lambda p: p.stem
)
def test_our_own_passes_raise_no_alarm(opt, path):
    flags = (path, "--tile-compile", "--arch", 3510)
    assert opt(*flags, "--validate-passes") == (0, opt(*flags).out, "")


def test_dumps_show_each_pass_inside_tile_compile(opt):
    plain = opt("in.mlir", "--tile-compile")
    code, out, err = opt("in.mlir", "--tile-compile", "--print-after-all", "--dump-dir", "a/b")
    assert (code, out) == (0, plain.out)
    first, *dumps = sorted(Path("a/b").iterdir())
    assert first.name == "00-input.mlir"
    assert [dump.stem[3:] for dump in dumps] == re.findall("// IR after (.*)", err)
    assert dumps[-1].stem.endswith("npu-insert-sync")
    assert opt(dumps[-1]).out == out
    assert opt("in.mlir", "--dump-dir", "in.mlir/x").code == 1


def test_a_pass_that_makes_a_loop_endless_is_named(opt):
    Path("in.mlir").write_text("""
        func.func @f(%n: index) -> index {
          %c9 = arith.constant 9 : index
          %r = scf.while (%i = %n) : (index) -> index {
            %more = arith.cmpi slt, %i, %c9 : index
            scf.condition(%more) %i : index
          } do {
          ^bb0(%j: index):
            %next = arith.addi %j, %c9 : index
            scf.yield %next : index
          }
          func.return %r : index
        }""")
    stall = 'if op.name == "scf.yield": op.operands = op.parent.args'
    outcome = opt("in.mlir", plugin(PLAIN.format(stall)), "--mine", "--validate-passes")
    assert outcome.code == 3
    assert "after pass 'mine', @f fails: this loop has not ended" in outcome.err


def test_a_program_that_needs_more_rows_than_are_usually_made_up_is_validated(opt):
    Path("in.mlir").write_text("""
        !row = tensor<1x8xf32>
        func.func @f(%x: memref<?x8xf32>, %y: !row) -> !row {
          %t = tile.copy_in %x[500, 0] : (memref<?x8xf32>) -> !row
          %d = tile.sub %t, %y : (!row, !row) -> !row
          func.return %d : !row
        }""")
    assert opt("in.mlir", "--tile-compile", "--validate-passes").code == 0
    assert opt("in.mlir", plugin(SWAP), "--swap", "--validate-passes").code == 3
