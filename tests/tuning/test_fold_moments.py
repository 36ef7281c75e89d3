"""The moments of all folds at once, against NumPy on each fold's training samples."""

from types import SimpleNamespace

import numpy as np
import pytest

from mtlsim.tuning.fold_moments import FoldMoments


@pytest.mark.parametrize("seed", range(12))
def test_fold_moments_match_numpy_despite_offset_and_outlier(seed):
    rng = np.random.default_rng(seed)
    counts, direction_count = rng.integers(3, 30, size=2), rng.integers(1, 5)
    scores = rng.normal(size=(2, counts.sum(), direction_count)) + 10 ** rng.uniform(0, 4)
    scores[:, rng.integers(counts.sum())] *= 10 ** rng.uniform(0, 12)
    masks = np.arange(counts.sum()) % 10 != np.arange(-1, 10)[:, None]
    class_slices = slice(counts[0]), slice(counts[0], None)
    moments = FoldMoments(
        SimpleNamespace(scores=scores, fold_masks=masks, class_slices=class_slices)
    )
    coefficients = rng.normal(size=(len(masks), 2, direction_count))
    combined = moments.compute_covariances_with(coefficients)
    for fold, mask in enumerate(masks):
        classes = [np.hstack(scores[:, rows][:, mask[rows]]) for rows in class_slices]
        for label, values in enumerate(classes):
            means = moments.means[fold, :, label].ravel()
            np.testing.assert_allclose(means, values.mean(axis=0), rtol=1e-11)
            expected = np.cov(values.T)[:direction_count, :direction_count]
            tolerance = 1e-10 * expected.max()
            np.testing.assert_allclose(
                moments.covariances[fold, 0, label], expected, atol=tolerance
            )
        expected = sum(np.cov(values.T) for values in classes) @ coefficients[fold].ravel()
        tolerance = 1e-10 * np.abs(expected).max()
        np.testing.assert_allclose(combined[fold].ravel(), expected, atol=tolerance)
