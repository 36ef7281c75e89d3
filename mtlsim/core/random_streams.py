"""Random number generators, keyed by purpose and seed and never by an index in the grid."""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum
from functools import lru_cache
from threading import RLock
from typing import Any

import numpy as np

# `seed_global_generators` reseeds this one generator for each fit, because creating a new generator
# takes ten times as long.
_GLOBAL_BIT_GENERATOR = np.random.MT19937(0)
# Held while the global generators are seeded, so that no other thread can reseed them.
_GLOBAL_LOCK = RLock()


class StreamPurpose(IntEnum):
    TRAINING = 0
    TESTING = 1
    SIGNS = 2
    IMPLICIT = 3
    # These three streams define the data distribution itself, so they do not depend on the seed.
    MEANS = 4
    NETWORK = 5
    MOMENTS = 6
    # A learner's own randomness, which differs from seed to seed.
    LEARNER = 7
    COEFFICIENTS = 8  # the true coefficients of a regression, where they depend on the seed
    TARGET_NOISE = 9
    LABEL_NOISE = 10
    INTEGRATION = 11  # the random points over which a test error is averaged


def make_rng(purpose: StreamPurpose, seed: int, *key: int) -> np.random.Generator:
    """Return a generator determined by `purpose`, `seed` and the further integers `key`.

    Generators that differ in any of these give independent streams.
    """
    sequence = np.random.SeedSequence(seed, spawn_key=(purpose, *key))
    return np.random.Generator(np.random.SFC64(sequence))


def make_fast_rng(purpose: StreamPurpose, seed: int, *key: int) -> np.random.Generator:
    """Return a generator with the same output as `make_rng`, created faster.

    Do not pass it to user code, which could read its different `SeedSequence`.
    """
    # `SeedSequence(seed, spawn_key=...)` pads the seed to four 32-bit words and appends the key.
    # Passing those words directly gives the same state faster, if each fits in 32 bits.
    words = [seed, 0, 0, 0, purpose, *key]
    if max(words) >= 2**32:
        return make_rng(purpose, seed, *key)
    return np.random.Generator(np.random.SFC64(np.random.SeedSequence(np.array(words, np.uint32))))


@lru_cache(maxsize=1024)
def derive_seed(seed: int, index: int) -> int:
    """Return the `index`-th integer derived from `seed`, for a learner that takes no generator."""
    return int(make_rng(StreamPurpose.LEARNER, seed, index).integers(2**31))


@contextmanager
def seed_global_generators(seed: int) -> Iterator[None]:
    """Seed `np.random` and `random` from `seed` in this context, and restore them on exit."""
    legacy: Any = np.random
    with _GLOBAL_LOCK:
        bit_generator = legacy.get_bit_generator()
        if bit_generator is _GLOBAL_BIT_GENERATOR:  # a nested call; keep the outer call's seed
            yield
            return
        state = random.getstate()
        legacy.set_bit_generator(_GLOBAL_BIT_GENERATOR)
        legacy.seed(derive_seed(seed, 0))
        random.seed(derive_seed(seed, 0))
        try:
            yield
        finally:
            legacy.set_bit_generator(bit_generator)
            random.setstate(state)
