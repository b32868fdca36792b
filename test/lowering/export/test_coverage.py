"""The docs list what each target has."""

from support import ROOT
from tilec.lowering.export.coverage import opcode_table


def test_the_docs_list_the_opcodes_of_the_tables():
    page = (ROOT / "docs" / "export.md").read_text()
    assert opcode_table() in page, "paste in: python -m tilec.lowering.export.coverage"
