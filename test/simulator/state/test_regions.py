"""Regions against sets of addresses that NumPy slicing gives."""

import random

import numpy as np
import pytest

from tilec.simulator.state.region_index import Coverage, RegionIndex
from tilec.simulator.state.regions import Frame, Region, union_size

FRAMES = [
    Frame(0, (24, 20)),
    Frame(0, (4, 6, 20)),
    Frame(40, (3, 5, 20)),
    Frame(7, (10, 40)),
    Frame(0, (2, 3, 8, 10)),
    Frame(100, (300,)),
]


def random_region(rng):
    frame = rng.choice(FRAMES)
    low = tuple(rng.choice([0, rng.randrange(extent)]) for extent in frame.shape)
    rooms = [extent - at for extent, at in zip(frame.shape, low)]
    sizes = tuple(rng.choice([1, room, rng.randint(1, room)]) for room in rooms)
    addresses = frame.origin + np.arange(np.prod(frame.shape)).reshape(frame.shape)
    box = addresses[tuple(slice(at, at + size) for at, size in zip(low, sizes))]
    return Region.box(frame, low, sizes), set(box.ravel().tolist())


@pytest.mark.parametrize("seed", range(4))
def test_regions_are_exact(seed):
    rng = random.Random(seed)
    for _ in range(500):
        (a, in_a), (b, in_b) = random_region(rng), random_region(rng)
        assert (a.start, a.end, a.size) == (min(in_a), max(in_a) + 1, len(in_a))
        assert a.overlaps(b) == bool(in_a & in_b)
        assert a.contains(b) == (in_a >= in_b)
        assert union_size([a, b]) == len(in_a | in_b)


@pytest.mark.parametrize("seed", range(4))
def test_the_index_finds_all_that_overlap(seed):
    rng = random.Random(seed)
    index, held = RegionIndex(), {}
    for _ in range(200):
        region, addresses = random_region(rng)
        expected = [other for other, theirs in held.items() if addresses & theirs]
        assert sorted(index.overlapping(region)) == sorted(expected)
        index.setdefault(region, None)
        held[region] = addresses
        if rng.random() < 0.4:
            gone = rng.choice(list(held))
            index.remove(gone)
            del held[gone]


@pytest.mark.parametrize("seed", range(8))
def test_coverage_finds_the_first_unwritten_byte(seed):
    rng = random.Random(seed)
    coverage, written = Coverage(), set()
    for _ in range(60):
        region, addresses = random_region(rng)
        assert coverage.first_unwritten(region) == min(addresses - written, default=None)
        assert coverage.touches(region) == bool(addresses & written)
        if rng.random() < 0.5:
            coverage.add(region)
            written |= addresses
    assert union_size(coverage.regions) == len(written)
