"""Graph isomorphism on plain data."""

import random
from itertools import permutations

import pytest

from tilec.transforms.outlining.isomorphism import Graph, find_mapping


def graph(*nodes):
    return Graph(tuple(node[0] for node in nodes), tuple(tuple(node[1:]) for node in nodes))


def shuffled(source, rng):
    """The same graph, numbered in another order that keeps operands first."""
    depths = []
    for operands in source.operands:
        depths.append(max((depths[n] for n in operands), default=0) + rng.random() + 1e-9)
    order = sorted(range(len(depths)), key=depths.__getitem__)
    new = {old: n for n, old in enumerate(order)}
    return graph(*((source.labels[n], *(new[m] for m in source.operands[n])) for n in order))


def is_mapping(a, b, twins):
    return sorted(twins) == list(range(len(b.labels))) and all(
        a.labels[n] == b.labels[twin] and tuple(twins[m] for m in a.operands[n]) == b.operands[twin]
        for n, twin in enumerate(twins)
    )


def rings(*lengths):
    """Sources joined in rings by binary ops. Every node looks like every other of its kind."""
    pairs, first = [], 0
    for length in lengths:
        pairs += [(1, first + n, first + (n + 1) % length) for n in range(length)]
        first += length
    return graph(*[(0,)] * first, *pairs)


def test_agrees_with_trying_every_permutation():
    rng, found = random.Random(0), 0
    for _ in range(300):
        a, b = (
            graph((0,), (0,), *((1, rng.randrange(2), rng.randrange(n)) for n in (2, 2, 3)))
            for _ in range(2)
        )
        twins = find_mapping(a, b)
        assert (twins is not None) == any(is_mapping(a, b, p) for p in permutations(range(5)))
        assert twins is None or is_mapping(a, b, twins)
        found += twins is not None
    assert found >= 10


def test_equal_hashes_are_confirmed():
    one, two = rings(6), rings(3, 3)
    assert one.fingerprint == two.fingerprint
    assert find_mapping(one, two) is None


def test_a_wrong_first_choice_is_taken_back():
    a, b = rings(3, 4, 5), rings(5, 4, 3)
    assert is_mapping(a, b, find_mapping(a, b))


@pytest.mark.parametrize(
    "large",
    [
        graph((0,), *((1, n) for n in range(5000))),
        graph((0,), (1,), *[(2, 0)] * 2000, *((3, n + 2, 1) for n in range(2000))),
        graph(*[(0,)] * 2001, *((1, n, n + 1) for n in range(2000))),
    ],
    ids=["chain", "parallel", "stencil"],
)
def test_large_regular_graphs(large):
    other = shuffled(large, random.Random(0))
    assert large.fingerprint == other.fingerprint
    assert is_mapping(large, other, find_mapping(large, other))


def test_an_order_chooses_between_symmetric_nodes():
    twins = graph((0,), (1, 0), (1, 0))
    assert find_mapping(twins, twins, [(2, 1)]) == [0, 2, 1]
    unlike = graph((0,), (1, 0), (2, 0))
    assert find_mapping(unlike, unlike, [(2, 1)]) is None
