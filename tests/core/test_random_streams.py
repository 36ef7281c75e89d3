"""Keyed random streams."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from mtlsim.core.random_streams import StreamPurpose, make_fast_rng


@given(seed=st.integers(0, 2**40), key=st.lists(st.integers(0, 2**33), max_size=3))
def test_make_fast_rng_matches_numpy_seed_sequence(seed, key):
    sequence = np.random.SeedSequence(seed, spawn_key=(StreamPurpose.TESTING, *key))
    expected = np.random.Generator(np.random.SFC64(sequence)).random(2)
    assert (make_fast_rng(StreamPurpose.TESTING, seed, *key).random(2) == expected).all()
