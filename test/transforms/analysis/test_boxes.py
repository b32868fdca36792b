"""The search for overlapping boxes and the reduction of edges, against brute force."""

import random
from itertools import combinations

import pytest

from tilec.transforms.analysis.boxes import BoxAccess, conflicts, flows
from tilec.transforms.analysis.dag import transitive_reduction


def random_touches(rng, count=14):
    def span():
        start = rng.randrange(8)
        return start, start + rng.randrange(5)

    return [BoxAccess(n, rng.random() < 0.5, (span(), span())) for n in range(count)]


def meet(a, b):
    return all(max(x[0], y[0]) < min(x[1], y[1]) for x, y in zip(a.box, b.box))


def closure(edges):
    reached = set(edges)
    for middle in sorted({end for _, end in edges}):
        before = [a for a, b in reached if b == middle]
        reached |= {(a, d) for a in before for c, d in reached if c == middle}
    return reached


@pytest.mark.parametrize("seed", range(30))
def test_conflicts_order_exactly_the_boxes_that_meet(seed):
    touches = random_touches(random.Random(seed))
    due = {
        (a.owner, b.owner)
        for a, b in combinations(touches, 2)
        if (a.writes or b.writes) and meet(a, b)
    }
    found = conflicts(touches)
    assert found <= due
    assert closure(found) == closure(due)

    reduced = transitive_reduction([[a for a, b in due if b == n] for n in range(len(touches))])
    edges = {(a, b) for b, sources in enumerate(reduced) for a in sources}
    assert closure(edges) == closure(due)
    assert all(edge not in closure(edges - {edge}) for edge in edges)


def test_a_certain_write_hides_those_before_it():
    box = ((0, 4),)
    touches = [
        BoxAccess(0, True, box, True),
        BoxAccess(1, True, ((0, 2),), True),
        BoxAccess(2, False, box),
    ]
    assert flows(touches) == {(0, 2), (1, 2)}
    assert flows([*touches[:2], BoxAccess(2, False, ((0, 2),))]) == {(1, 2)}


def test_an_uncertain_write_hides_nothing_and_can_be_hidden():
    box = ((0, 4),)
    touches = [BoxAccess(0, True, box, True), BoxAccess(1, True, box), BoxAccess(2, False, box)]
    assert flows(touches) == {(0, 2), (1, 2)}
    assert flows([touches[1], touches[0], touches[2]]) == {(0, 2)}
