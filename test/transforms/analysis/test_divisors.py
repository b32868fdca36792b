"""What can be proved to divide an index of a leaf. Flags and both export targets rely on it."""

import pytest

from support import parse
from tilec.lowering.export.writer import leaves_of
from tilec.transforms.analysis.bounds import Bounds

PROGRAM = """
func.func private @leaf(%given: index, %any: index, %flag: i1) {
  %c4 = arith.constant 4 : index
  %c16 = arith.constant 16 : index
  %c24 = arith.constant 24 : index
  %scaled = arith.muli %any, %c16 : index
  %squared = arith.muli %scaled, %any : index
  %least = arith.minsi %scaled, %c24 : index
  %chosen = arith.select %flag, %scaled, %c24 : index
  %rest = arith.remsi %scaled, %c24 : index
  %shifted = arith.addi %scaled, %c4 : index
  %quotient = arith.divsi %scaled, %c24 : index
  %last = scf.for %counter = %c24 to %any step %c16 iter_args(%carried = %c16) -> (index) {
    %stretched = arith.muli %counter, %c4 : index
    scf.yield %any : index
  }
  func.return
}
func.func @main(%n: index, %flag: i1) {
  %c16 = arith.constant 16 : index
  %c40 = arith.constant 40 : index
  tile.call @leaf(%c16, %n, %flag) : (index, index, i1) -> ()
  tile.call @leaf(%c40, %n, %flag) : (index, index, i1) -> ()
  func.return
}"""
GREATEST_POWERS_OF_TWO = {
    **dict.fromkeys(["any", "quotient", "carried", "last"], 1),
    **dict.fromkeys(["given", "least", "chosen", "rest", "counter"], 8),
    "shifted": 4,
    "scaled": 16,
    "squared": 16,
    "stretched": 32,
}


@pytest.mark.parametrize(("name", "unit"), GREATEST_POWERS_OF_TWO.items())
def test_an_index_is_a_multiple_of_what_always_divides_it_and_of_no_more(name, unit):
    (leaf,) = leaves_of(parse(PROGRAM))
    arguments = [x for block in leaf.function.walk_blocks() for x in block.args]
    results = [x for op in leaf.function.walk() for x in op.results]
    (value,) = (x for x in (*arguments, *results) if x.name_hint == name)
    bounds = Bounds.of_callee(leaf.function, leaf.calls)
    assert bounds.is_multiple(value, unit)
    assert not bounds.is_multiple(value, 2 * unit)
