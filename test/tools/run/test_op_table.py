"""The costliest ops, and the stand-ins, in the summary of `tile-run`."""

import json
import re
from pathlib import Path

import pytest

from support.reports import layered_model


def summary(run, text, *flags):
    Path("in.mlir").write_text(text)
    outcome = run("in.mlir", "--timing-only", "--json", "report.json", *flags)
    assert outcome.code == 0
    assert max(map(len, outcome.out.splitlines())) <= 120
    return outcome.out, json.loads(Path("report.json").read_text())


def op_lines(out):
    table = out[out.index("\n  ops ") : out.index("\n  busy ")]
    return [re.split(r"  +", line.strip()) for line in table.splitlines()[2:]]


def test_the_layers_are_summed(run):
    out, report = summary(run, layered_model(3))
    *rows, launch = op_lines(out)
    assert sorted(row[3:] for row in rows) == [
        ["3 x exp+sqrt", "model.layers.*.act", "model.py:8"],
        ["3 x linear", "model.layers.*.mlp", "model.py:7"],
    ]
    own = [row for row in report["ops"] if row["op"] == "aten.linear"]
    cycles, bound = (sum(row[key] for row in own) for key in ("cycles", "bound_cycles"))
    figures = f"{cycles / report['cycles']:.1%} {cycles / 1850:.1f} {cycles / bound:.2f}"
    assert figures.split() in [row[:3] for row in rows]
    assert launch[1:] == ["6.0", "the launch"]
    assert "stand-ins" not in out


def test_many_rows_with_long_names_stay_short(run):
    text = re.sub(r"layers\.(\d+)", r"a_very_long_name_of_a_module" * 3 + r"\1", layered_model(6))
    text = text.replace("model.py", "long_" * 20 + "model.py").replace("aten.", "aten." + "x" * 60)
    rows = op_lines(summary(run, text)[0])
    shares = [float(row[0][:-1]) for row in rows]
    assert [row[-1] for row in rows[8:]] == ["4 other ops", "the launch"]
    assert all(re.search(r"_model\.py:[78]$", row[-1]) for row in rows[:8])
    assert shares[:8] == sorted(shares[:8], reverse=True)
    assert sum(shares) == pytest.approx(100, abs=0.5)


def test_stand_ins_are_named(run):
    text = """func.func @f(%x: tensor<64x64xf32>, %rows: tensor<1xi32>) -> tensor<8x64xf32> {
  %row = tile.get_data %rows[0] : (tensor<1xi32>) -> index
  %y = tile.view %x[%row, 0] : (tensor<64x64xf32>) -> tensor<8x64xf32>
  func.return %y : tensor<8x64xf32>
}"""
    assert "stand-ins  seeded values steered the run, for %rows\n" in summary(run, text)[0]
