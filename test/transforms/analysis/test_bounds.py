"""Bounds on index arithmetic, against the values that it really takes."""

import operator
import random

import pytest
from xdsl.dialects import scf

from support import parse, reference
from tilec.tile_dialect.program import entry_function
from tilec.tile_dialect.tile_builder import TileBuilder
from tilec.transforms.analysis.affine import AffineExpr, materialise
from tilec.transforms.analysis.bounds import Bounds
from tilec.transforms.analysis.subgraphs import defined_by

OPERATORS = {
    "addi": operator.add,
    "subi": operator.sub,
    "muli": operator.mul,
    "minsi": min,
    "maxsi": max,
    "floordivsi": operator.floordiv,
    "remsi": lambda a, b: abs(a) % b * (-1 if a < 0 else 1),
}
CONSTANTS = {f"c{n}": n for n in (0, 1, 3, 4, 16)}


class Loop:
    """`for i in range(start, end, step)` around some arithmetic, in a function of a and b."""

    def __init__(self, before, start, end, step, inside):
        self.before, self.range, self.inside = before, (start, end, step), inside
        constants = (f"%{name} = arith.constant {n} : index" for name, n in CONSTANTS.items())
        self.module = parse(
            "func.func @f(%a: index, %b: index) -> index {\n"
            + "\n".join([*constants, *map(self._line, before)])
            + f"\nscf.for %i = %{start} to %{end} step %{step} {{\n"
            + "\n".join(map(self._line, inside))
            + "\n}\nfunc.return %a : index\n}"
        )
        self.function = entry_function(self.module)
        loop = next(op for op in self.function.walk() if isinstance(op, scf.ForOp))
        self.bounds, self.varying = Bounds(), defined_by(loop.walk())
        self.last = self.bounds.expr(loop.body.block.last_op.prev_op.results[0])

    @staticmethod
    def _line(statement):
        return "%{} = arith.{} %{}, %{} : index".format(*statement)

    def values(self, a, b):
        """What the last statement gives on each iteration."""
        known = {**CONSTANTS, "a": a, "b": b}

        def run(statements):
            for name, op, left, right in statements:
                known[name] = OPERATORS[op](known[left], known[right])

        run(self.before)
        for known["i"] in range(*(known[name] for name in self.range)):
            run(self.inside)
            yield known[self.inside[-1][0]]

    def evaluate(self, expr, a, b):
        end = self.function.body.block.last_op
        builder = TileBuilder.before(end)
        end.operands = [builder.value(materialise(expr, builder, {}))]
        return reference(self.module, a, b)[0]

    def upper(self):
        return self.bounds.upper(self.last, self.varying)


def test_a_ragged_last_iteration_ends_with_the_block():
    inside = [
        ("rest", "subi", "b", "i"),
        ("height", "minsi", "rest", "c4"),
        ("row", "addi", "a", "i"),
        ("end", "addi", "row", "height"),
    ]
    loop = Loop([], "c0", "b", "c4", inside)
    a, b = map(loop.bounds.expr, loop.function.args)
    assert loop.upper() == a + b


def test_the_last_iteration_is_a_whole_number_of_steps_from_the_first():
    before = [("next", "addi", "a", "c16"), ("end", "minsi", "next", "b")]
    loop = Loop(before, "a", "end", "c4", [("stop", "addi", "i", "c4")])
    assert loop.evaluate(loop.upper(), 32, 1000) == 48


def test_a_product_of_two_unknowns_has_no_bound():
    assert Loop([], "c0", "c16", "c1", [("p", "muli", "i", "a")]).upper() is None


def test_quotient_and_remainder_of_a_counter():
    assert Loop([], "c0", "c16", "c1", [("q", "floordivsi", "i", "c4")]).upper() == AffineExpr(3)
    assert Loop([], "c0", "b", "c1", [("r", "remsi", "i", "c3")]).upper() == AffineExpr(2)


def test_a_long_chain_needs_no_recursion():
    inside = [(f"v{n}", "addi", f"v{n - 1}" if n else "i", "c1") for n in range(1500)]
    assert Loop([], "c0", "c4", "c1", inside).upper() == AffineExpr(1503)


@pytest.mark.parametrize("seed", range(4))
def test_bounds_of_random_arithmetic_hold(seed):
    rng, bounded = random.Random(seed), 0
    for _ in range(30):
        names = ["a", "b", *CONSTANTS]
        before = random_statements(rng, names, 3)
        start, end = rng.choice(names), rng.choice(names)
        names += ["i"] * 4
        loop = Loop(
            before, start, end, rng.choice(["c1", "c3", "c4"]), random_statements(rng, names, 5)
        )
        upper, lower = loop.upper(), loop.bounds.lower(loop.last, loop.varying)
        most, least = loop.bounds.most(loop.last), loop.bounds.least(loop.last)
        for a, b in [(0, 9), (-5, 2), (7, 30), (11, -3)]:
            if values := list(loop.values(a, b)):
                assert upper is None or max(values) <= loop.evaluate(upper, a, b)
                assert lower is None or min(values) >= loop.evaluate(lower, a, b)
                assert most is None or max(values) <= most
                assert least is None or min(values) >= least
                bounded += upper is not None
    assert bounded >= 15


def random_statements(rng, names, count):
    statements = []
    for _ in range(count):
        op = rng.choice([*OPERATORS, "addi", "subi", "minsi"])
        divides = op in ("floordivsi", "remsi", "muli")
        right = rng.choice(["c3", "c4"] if divides else names)
        statements.append((f"v{len(names)}", op, rng.choice(names[-5:]), right))
        names.append(statements[-1][0])
    return statements
