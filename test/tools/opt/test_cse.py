"""`tile-opt --cse` merges equal branches, and no others."""

from pathlib import Path

import numpy as np
import pytest
from ml_dtypes import bfloat16

import tilec.frontend as tl


def rounded(name, element):
    return f"""%{name} = scf.if %c -> (!t) {{
      %h = tile.cast %x : (!t) -> tensor<8x{element}>
      %r = tile.cast %h : (tensor<8x{element}>) -> !t
      scf.yield %r : !t
    }} else {{
      scf.yield %x : !t
    }}"""


@pytest.mark.parametrize(
    ("element", "dtype", "branches"), [("f16", np.float16, 1), ("bf16", bfloat16, 2)]
)
def test_the_types_inside_a_branch_count(opt, element, dtype, branches):
    Path("f.mlir").write_text(f"""!t = tensor<8xf32>
    func.func @f(%c: i1, %x: !t) -> (!t, !t) {{
      {rounded("a", "f16")} {rounded("b", element)}
      func.return %a, %b : !t, !t
    }}""")
    assert opt("f.mlir", "--cse", "-o", "g.mlir").code == 0
    assert Path("g.mlir").read_text().count("scf.if") == branches
    x = np.linspace(1, 2, 8, dtype=np.float32)
    found = tl.interpret(tl.load("g.mlir"), True, x)[1]
    np.testing.assert_array_equal(found, x.astype(dtype).astype(np.float32))
