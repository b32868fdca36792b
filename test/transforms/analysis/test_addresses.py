"""Packing buffers by their lifetimes."""

from itertools import combinations

from hypothesis import given, settings
from hypothesis import strategies as st

from tilec.transforms.analysis.addresses import (
    Lifetime,
    assign_addresses,
    fullest_step,
    packed_size,
)

lifetimes = st.builds(
    lambda first, length, size: Lifetime(first, first + length, size),
    st.integers(0, 20),
    st.integers(0, 8),
    st.integers(1, 300),
)


@settings(derandomize=True, database=None, deadline=None)
@given(st.lists(lifetimes, max_size=25), st.sampled_from([32, 512]))
def test_buffers_that_are_live_together_never_overlap(buffers, alignment):
    addresses = assign_addresses(buffers, alignment)
    assert all(address % alignment == 0 for address in addresses)
    for (a, at), (b, other) in combinations(zip(buffers, addresses), 2):
        if a.first <= b.last and b.first <= a.last:
            assert at + a.size <= other or other + b.size <= at


def test_a_chain_needs_room_for_two():
    chain = [Lifetime(n, n + 1, 64) for n in range(100)]
    assert fullest_step(chain) == (1, 128)
    assert packed_size(chain, 32) == 128
