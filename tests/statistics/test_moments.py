"""Moments over seeds, accumulated in batches."""

import numpy as np
import pandas as pd
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

from mtlsim.statistics.moments import Moments


@given(seed=st.integers(0, 99), batch_sizes=st.lists(st.integers(1, 6), min_size=1, max_size=5))
def test_batched_moments_match_pandas(seed, batch_sizes):
    rng = np.random.default_rng(seed)
    values = 1e3 + rng.normal(size=(sum(batch_sizes), 3))
    values[rng.random(values.shape) < 0.3] = np.nan
    batches = np.split(values, np.cumsum(batch_sizes)[:-1])
    first, *others = (
        Moments.from_seed_values(xr.DataArray(batch, dims=("seed", "cell"))) for batch in batches
    )
    moments, frame = sum(others, first), pd.DataFrame(values)
    np.testing.assert_array_equal(moments.count, frame.count())
    np.testing.assert_allclose(moments.mean, frame.mean())
    np.testing.assert_allclose(moments.mcse, frame.sem())
