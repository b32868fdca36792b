from pathlib import Path

import numpy as np
import pytest

import tilec.frontend as tl
from support import ROOT

PROGRAM = """!x = tensor<8x64xf32>
func.func @f(%x: !x, %at: tensor<5xi32>) -> tensor<5x64xf32> {
  %a = tile.abs %x : (!x) -> !x
  %n = tile.neg %a : (!x) -> !x // COMMENT
  %y = tile.gather %n, %at {axis = 0} : (!x, tensor<5xi32>) -> tensor<5x64xf32>
  func.return %y : tensor<5x64xf32>
}"""


def saved(comment=""):
    Path("k.mlir").write_text(PROGRAM.replace("COMMENT", comment))
    return "k.mlir"


def test_both_commands_say_the_same_and_only_if_asked(opt, run):
    said = opt(saved(), "--tile-compile", "--remarks")
    assert "k.mlir:4:8: remark: fused 2 ops into one kernel: abs, neg" in said.err
    assert "k.mlir:4:8: remark: tile.neg is not fused with its users: tile.gather reads" in said.err
    assert "k.mlir:4:8: remark: scheduled as 1 task, estimated at" in said.err
    assert said.err.count("%n = tile.neg") == 1
    assert opt("k.mlir", "--tile-compile") == said._replace(err="")
    assert run("k.mlir", "--remarks", "--check").err == said.err
    assert run("k.mlir", "--remarks", "--reference").code == 2


@pytest.mark.parametrize(
    ("text", "flags", "error"),
    [
        ("fused 2 ops", [], ""),
        ("fused 3 ops", [], 'expected remark "fused 3 ops" was not produced'),
        ("fused 2 ops", ["--remarks"], "unexpected remark: tile.gather is not fused"),
    ],
)
def test_expected_remarks(opt, text, flags, error):
    file = saved(f"expected-remark {{{{{text}}}}}")
    outcome = opt(file, "--fuse-kernels", "--verify-diagnostics", *flags)
    assert (outcome.code, error in outcome.err) == (bool(error), True)


def test_a_mixed_subgraph_that_is_taken_apart_says_why(opt):
    text = (ROOT / "test/transforms/split_mixed_subgraphs.mlir").read_text()
    Path("one.mlir").write_text(text := text.replace("subgraph = 2", "subgraph = 0"))
    Path("apart.mlir").write_text(
        text.replace("%x[0, 0] {subgraph = 0}", "%x[0, 0] {subgraph = 2}")
    )
    flags = "--arch=3510", "--split-mixed-subgraphs", "--remarks"
    assert opt("one.mlir", *flags).err == ""
    said = opt("apart.mlir", *flags).err
    assert "remark: mixed subgraph 0 is taken apart: %t crosses its boundary" in said


def test_cube_and_vector_work_say_why_they_are_apart_only_if_they_are(opt):
    flags = ROOT / "examples/attention.mlir", "--fold-into-matmuls", "--fuse-kernels", "--remarks"
    assert "not fused" not in opt(*flags, "--arch=3510").err
    Path("small.mlir").write_text(flags[0].read_text().replace("512", "16"))
    assert "not fused across the cores: " in opt("small.mlir", *flags[1:]).err


def test_repeated_layers_add_no_remarks_and_tuning_makes_none():
    def layers(x, weights):
        for w in weights:
            x = np.tanh(np.abs(x) @ w)
        return x

    def lowered(count):
        return tl.jit(layers).lower(x := np.ones((64, 64), np.float32), [x] * count)

    def remarks(count):
        with tl.collecting_remarks() as found:
            tl.compile(lowered(count))
        return found

    assert remarks(4) == remarks(12) != []
    with tl.collecting_remarks() as found:
        tl.tune(lowered(1), trials=1)
    assert found == []
