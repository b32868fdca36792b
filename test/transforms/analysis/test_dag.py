"""The graph algorithms, against reachability by brute force."""

import numpy as np
import pytest

from tilec.transforms.analysis.dag import Contraction, quotient, strong_components

NODES = 14


def random_edges(random, acyclic):
    edges = random.random((NODES, NODES)) < (0.2 if acyclic else 0.1)
    return [set(np.flatnonzero(row).tolist()) for row in (np.triu(edges, 1) if acyclic else edges)]


def reaches(successors):
    """Whether a path of one or more edges leads from the row to the column."""
    paths = np.array([[n in later for n in range(len(successors))] for later in successors])
    for _ in successors:
        paths = paths | paths @ paths
    return paths


@pytest.mark.parametrize("seed", range(10))
def test_strong_components(seed):
    successors = random_edges(np.random.default_rng(seed), acyclic=False)
    paths = reaches(successors) | np.eye(NODES, dtype=bool)
    expected = {tuple(np.flatnonzero(row)) for row in paths & paths.T}
    assert sorted(map(tuple, strong_components(successors))) == sorted(expected)


@pytest.mark.parametrize("seed", range(10))
def test_a_merge_is_refused_exactly_when_it_would_make_a_cycle(seed):
    random = np.random.default_rng(seed)
    successors = random_edges(random, acyclic=True)
    merged = Contraction(successors)
    for a, b in random.integers(NODES, size=(20, 2)).tolist():
        others = [group for group in merged.clusters() if a not in group and b not in group]
        joined = [n for group in merged.clusters() if group not in others for n in group]
        has_cycle = reaches(quotient(successors, [joined, *others])).diagonal().any()
        assert merged.merge(a, b) != has_cycle
