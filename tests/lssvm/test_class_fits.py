"""The statistics of `ClassFits`, against products with its explicit weights."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from mtlsim.problem.class_fits import ClassFits
from mtlsim.problem.covariances import Commuting, Dense, Isotropic, build_covariance_matrices
from mtlsim.problem.fits import Fits

TASKS, PAIRS, VARIANTS, CLASSES, P = 2, 5, 4, 3, 7


@pytest.fixture(params=["explicit", "factorised"])
def fits(request):
    rng = np.random.default_rng(0)
    intercepts = rng.normal(size=(2, PAIRS, VARIANTS * CLASSES, TASKS))
    if request.param == "explicit":
        vectors = rng.normal(size=(2, TASKS, PAIRS, VARIANTS * CLASSES, P))
        return ClassFits(Fits(vectors, intercepts), CLASSES)
    basis = np.linalg.qr(rng.normal(size=(2, P, 5)))[0].mT
    mixtures = rng.normal(size=(2, 1, PAIRS, VARIANTS * CLASSES, 6))
    vectors = rng.normal(size=(2, TASKS, PAIRS, 6, 5))
    return ClassFits(Fits(vectors, intercepts, basis, mixtures), CLASSES)


def test_scores_of_class_means_and_rows(fits):
    rng = np.random.default_rng(1)
    means, rows = rng.normal(size=(VARIANTS, TASKS, CLASSES, 4)), rng.normal(size=(2, 9, P))
    expected = np.einsum("spvtcf,vtlf->spvtlc", fits.weights[..., :4], means)
    assert_allclose(fits.score_class_means(means), expected + fits.intercepts[..., None, :])
    scores = np.concatenate([chunk for _, chunk in fits.iter_projections(1, rows)], axis=1)
    assert_allclose(scores, np.einsum("spvcf,srf->spvcr", fits.weights[:, :, :, 1], rows))


@pytest.mark.parametrize("label_count", [1, CLASSES])
def test_score_covariances(fits, label_count):
    rng = np.random.default_rng(2)
    spectrum = np.repeat(rng.random((TASKS, label_count, P)), CLASSES // label_count, axis=1)
    commuting = Commuting(spectrum, np.linalg.qr(rng.normal(size=(P, P)))[0])
    dense = Dense(build_covariance_matrices(commuting, P))
    for covariance in Isotropic(spectrum[..., 0]), commuting, dense:
        matrices = build_covariance_matrices(covariance, P)[:, :label_count]
        expected = np.einsum("spvtcf,tlfg,spvteg->spvtlce", fits.weights, matrices, fits.weights)
        assert_allclose(fits.compute_score_covariances(covariance), expected)
