"""The lists of ops and passes, in the commands and in the manual."""

from support import ROOT
from tilec.tools import catalog
from tilec.tools.opt.tile_opt import main


def test_the_commands_list_and_describe(capsys):
    assert main(["--list-ops"]) == 0
    assert len(capsys.readouterr().out.splitlines()) == 300
    assert main(["--list-passes"]) == 0
    assert "outline-subgraphs-to-func" in capsys.readouterr().out
    assert main(["--describe", "TILE_EXP"]) == 0
    assert "  class      ELMWISE\n" in capsys.readouterr().out
    assert main(["--describe", "epx"]) == 1
    assert "did you mean 'EXP'?" in capsys.readouterr().err


def test_the_op_reference_is_current():
    assert (ROOT / "docs" / "ops.md").read_text() == catalog.reference_page(), "run: make docs"
