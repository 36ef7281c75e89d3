"""Seeds as ranges behave as the tuple of the same seeds does."""

import json
import pickle

from hypothesis import given
from hypothesis import strategies as st

from mtlsim.measures.seed_ranges import contains_seeds, join_ranges
from mtlsim.measures.subgrid import Subgrid

RANGE_LISTS = st.lists(st.builds(range, st.integers(0, 20), st.integers(0, 20)), max_size=5)


@given(ranges=RANGE_LISTS, selection=st.slices(20))
def test_joined_ranges_match_sorted_tuple(ranges, selection):
    seeds, expected = join_ranges(ranges), tuple(sorted(set().union(*ranges)))
    assert tuple(seeds) == expected
    assert [seeds[index] for index in range(-len(seeds), len(seeds))] == [*expected, *expected]
    assert tuple(seeds[selection]) == expected[selection]
    assert tuple(seed for seed in range(-1, 22) if seed in seeds) == expected
    assert pickle.loads(pickle.dumps(seeds)) == seeds


@given(left=RANGE_LISTS, right=RANGE_LISTS)
def test_contains_seeds_matches_sets(left, right):
    seeds, subset = join_ranges(left), join_ranges(right)
    expected = set(seeds) >= set(subset)
    assert contains_seeds(seeds, subset) == contains_seeds(tuple(seeds), tuple(subset)) == expected


def test_subgrid_contains_does_not_enumerate_seeds():
    subgrid = Subgrid((0.0,), (1.0, 2.0), (1.0,), range(10**15))
    assert subgrid.contains(subgrid.with_seeds(range(5, 10**15)))
    assert not subgrid.contains(subgrid.with_seeds(range(5, 10**15 + 1)))
    assert not subgrid.contains(subgrid._replace(lam=(3.0,)))


def test_seeds_with_gaps_are_serialised_as_list():
    subgrid = Subgrid((0.0,), (1.0,), (1.0,), join_ranges([range(2), range(5, 7)]))
    assert json.loads(json.dumps(subgrid.to_json()))[-1] == [0, 1, 5, 6]
