"""Whether two windows in loops overlap, against the elements that they really touch."""

import operator
import random
from itertools import product

import pytest
from xdsl.dialects import scf

from support import parse
from tilec.transforms.analysis.bounds import Bounds
from tilec.transforms.analysis.boxes import overlapping_pairs
from tilec.transforms.analysis.overlap import (
    AffineWindow,
    bounding_boxes,
    overlap_across_iterations,
    overlap_in_iteration,
)

OPERATORS = {"addi": operator.add, "subi": operator.sub, "muli": operator.mul, "minsi": min}
CONSTANTS = {f"c{n}": n for n in (0, 1, 2, 4, 8)}


class Nest:
    """Some arithmetic in `for i in range(0, n, 8): for j in range(*inner)`."""

    def __init__(self, inner, statements):
        self.inner, self.statements = inner, statements
        lines = [f"%{name} = arith.constant {n} : index" for name, n in CONSTANTS.items()]
        lines += ["scf.for %i = %c0 to %n step %c8 {"]
        lines += ["scf.for %j = %{} to %{} step %{} {{".format(*inner)]
        lines += ["%{} = arith.{} %{}, %{} : index".format(*x) for x in statements]
        module = parse("func.func @f(%n: index) {\n" + "\n".join(lines) + "\n}}\nfunc.return\n}")
        self.loops = [op for op in module.walk() if isinstance(op, scf.ForOp)]
        values = [x for op in module.walk() for x in op.results]
        values += [x for op in module.walk() for region in op.regions for x in region.block.args]
        self.values, self.bounds = {x.name_hint: x for x in values}, Bounds()

    def window(self, offset, size):
        return AffineWindow.of(
            (self.values[offset],), (self.values[size],), self.loops, self.bounds
        )

    def elements(self, offset, size, n):
        """For each iteration."""
        known = {**CONSTANTS, "n": n}
        for known["i"] in range(0, n, 8):
            inner = range(*map(known.get, self.inner))
            for known["j"] in inner:
                for name, op, left, right in self.statements:
                    known[name] = OPERATORS[op](known[left], known[right])
                yield set(range(known[offset], known[offset] + known[size]))

    def answers(self, a, b):
        a, b = self.window(*a), self.window(*b)
        pairs = overlapping_pairs(bounding_boxes([a, b], self.bounds))
        within = overlap_in_iteration(a, b, self.bounds)
        return within, overlap_across_iterations(a, b, self.bounds), {0, 1} in map(set, pairs)


@pytest.mark.parametrize("seed", range(4))
def test_no_overlap_is_missed(seed):
    rng, proved = random.Random(seed), 0
    for _ in range(100):
        names, statements = ["i", "i", "j", "j", "n", *CONSTANTS], []
        for name in "pqrs":
            statements.append((name, rng.choice([*OPERATORS, "addi"]), *rng.choices(names, k=2)))
            names += [name, name]
        inner = rng.choice(["c0", "i"]), rng.choice(["c1", "c8", "n"]), rng.choice(["c2", "c4"])
        nest = Nest(inner, statements)
        a, b = ((rng.choice("ijpqrs"), rng.choice(["c1", "c2", "c4", "p", "s"])) for _ in "ab")
        within, across, boxes_meet = nest.answers(a, b)
        proved += not (within and across)
        for n in (5, 16, 21):
            ours, theirs = (enumerate(nest.elements(*x, n)) for x in (a, b))
            for (first, x), (second, y) in product(ours, theirs):
                if x & y:
                    assert boxes_meet, (inner, statements, a, b)
                    assert within if first == second else across, (inner, statements, a, b)
    assert proved >= 10  # answers of "may overlap" alone would be sound too


def test_the_two_parts_of_a_ragged_tile_never_meet():
    statements = [
        ("left", "subi", "n", "i"),
        ("rows", "minsi", "left", "c8"),
        ("half", "minsi", "rows", "c4"),
        ("middle", "addi", "i", "half"),
        ("rest", "subi", "rows", "half"),
    ]
    nest = Nest(("c0", "c1", "c1"), statements)
    assert nest.answers(("i", "half"), ("middle", "rest"))[:2] == (False, False)
    assert nest.answers(("i", "rows"), ("middle", "rest"))[:2] == (True, False)
    assert nest.answers(("i", "half"), ("middle", "c8"))[:2] == (False, True)
