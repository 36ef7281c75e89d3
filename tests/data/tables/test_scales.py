"""Validation and standardisation of feature scales."""

import numpy as np
import pytest

from mtlsim.core.errors import InputError
from mtlsim.data.tables.scales import standardise_columns, validate_feature_scales

pytestmark = pytest.mark.usefixtures("working_directory")


def test_validate_feature_scales_ignores_constant_columns():
    rng = np.random.default_rng(0)
    rows = np.c_[rng.normal(size=(50, 2)), np.full(50, 1e18), rng.dirichlet([1] * 7, 50).sum(1)]
    validate_feature_scales(rows * [1, 2e5, 1, 1], "abcd", "Fix it.")
    with pytest.raises(InputError, match=r"column 'b' has .* of column 'a'\. Fix it\.$"):
        validate_feature_scales(rows * [1, 2e6, 1, 1], "abcd", "Fix it.")
    np.testing.assert_allclose(standardise_columns(rows * 1e-200).std(axis=0), [1, 1, 0, 0])
