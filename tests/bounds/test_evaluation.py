"""The five reported bounds, compared with reference values and with literal computations."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mtlsim import bounds, lssvm
from mtlsim.bounds.evaluation import BOUND_FORMS, FAMILIES, BoundEvaluator, compute_training_errors
from mtlsim.bounds.factorisation import compute_family_scales
from mtlsim.bounds.margin_search import search_margin_grid
from mtlsim.data.gaussian import Gaussian
from mtlsim.problem import Hyperparameters, Isotropic, Population, Sample
from mtlsim.problem.fits import Fits
from tests.support.oracles import load_reference_cases

CASES = pytest.mark.parametrize(
    "case", load_reference_cases("bounds"), ids=lambda case: case["name"]
)


def compute_scales(w, b):
    return compute_family_scales(Fits.from_weights(w[None, None], b[None, None]), 1)[0, 0]


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-5)


def load_case_arrays(case, repeats=1):
    """Return X, y, task, w, b and the population overlaps of `case`, with its rows repeated."""
    inputs = case["inputs"]
    X, y, task = (np.repeat(inputs[name], repeats, axis=0) for name in ("X", "y", "task"))
    mu = np.array(inputs["mu"])
    isotropic = Population(
        X.shape[1], np.stack([mu, -mu], 1)[None], Isotropic(np.ones((len(mu), 2)))
    )
    population = bounds.gaussian_overlaps(isotropic, Sample.from_arrays(X, y, task).counts)
    return X, y, task, np.array(inputs["w"]), np.array(inputs["b"]), population


@CASES
@pytest.mark.parametrize(
    ("repeats", "key"), [(1, "expected"), (500, "expected_each_row_500_times")]
)
def test_five_bounds_match_reference_cases(case, repeats, key):
    X, y, task, w, b, population = load_case_arrays(case, repeats)
    results = bounds.five_bounds(X, y, task, w, b, population=population)
    terms = BoundEvaluator(Sample.from_arrays(X, y, task), population).compute_terms(
        Fits.from_weights(w[None, None], b[None, None])
    )
    Z, u = bounds.embed(X), np.column_stack([w, b])
    scales = dict(zip(FAMILIES, compute_scales(w, b), strict=True))
    for bound_index, (name, form) in enumerate(BOUND_FORMS.items()):
        expected, bound = case[key]["bounds"][name], results[name]
        assert_close(bound.value, expected["value"])
        assert_close(bound.margin, expected["rho"])
        assert_close(bound.loss, expected["margin_loss"])
        assert_close(bound.complexity * bound.margin, expected["complexity"])
        assert_close(bound.confidence, expected["confidence"])
        assert_close(terms.vacuity[0, 0, bound_index], expected["vacuity"])
        margins = y * np.vecdot(Z, u[task]) * scales[form.family][task]
        if form.family == "independent":
            theorem_bound = bounds.theorem4(
                margins, task, bounds.lemma1(population).value, empirical=False
            )
        else:
            overlaps = bounds.Overlaps.of_sample(Z, task) if form.empirical else population
            theorem_bound = bounds.theorem6(margins, task, overlaps, form.family)
        assert_close(theorem_bound.value, expected["theorem6"])
    union_bounds = bounds.five_bounds(X, y, task, w, b, population=population, delta=0.05 / 5)
    assert_close(min(bound.value for bound in union_bounds.values()), case[key]["best"])


@CASES
def test_bound_components_match_reference_cases(case):
    (X, y, task, w, b, population), expected = load_case_arrays(case), case["expected"]
    Z, u = bounds.embed(X), np.column_stack([w, b])
    lengths = np.linalg.norm(u, axis=1)
    margins = bounds.sample_margins(Z, y, task, u / lengths[:, None])
    assert_close(margins, expected["margins"])
    assert_close(bounds.Overlaps.of_sample(Z, task).K, expected["K_sample"])
    assert_close(bounds.Overlaps.of_gram(Z @ Z.T, task).K, expected["K_sample"])
    assert_close(population.K[0], expected["K_population"])
    for family, scales in zip(FAMILIES, compute_scales(w, b) * lengths, strict=True):
        assert_close(scales, expected["scales"][family])
        losses = [bounds.margin_loss(margins * scales[task], task, rho) for rho in bounds.MARGINS]
        assert_close(losses, expected["margin_loss_on_grid"][family])
        for data, gram in ((Z, False), (Z @ Z.T, True)):
            result = bounds.rademacher(data, task, case["inputs"]["signs"], family, gram=gram)
            assert_close(
                [result.lower, result.upper, result.standard_error],
                expected["rademacher_lower_upper_se"][family],
            )
    for family, bracket in expected["norm_bracket"].items():
        result = bounds.factorise(u / lengths[:, None], family)
        assert_close([result.least_possible, result.norm], bracket)


@given(
    seed=st.integers(0, 999),
    n=st.lists(st.integers(1, 70), min_size=1, max_size=4),
    exponent=st.floats(-4, 1),
    has_ties=st.booleans(),
)
def test_margin_search_matches_exhaustive_search(seed, n, exponent, has_ties):
    rng, n = np.random.default_rng(seed), np.array(n)
    task = np.repeat(np.arange(len(n)), n)
    margins = rng.normal(0.3, 0.3, (3, n.sum())) * 10 ** rng.uniform(-2, 0, (3, 1))
    margins = np.minimum(margins.round(1) if has_ties else margins, 1)
    scales, A = rng.uniform(0.3, 1, (3, 2, len(n))), 10**exponent * rng.uniform(0.5, 1, 2)
    class_boundaries = np.repeat(np.r_[0, np.cumsum(n)], 2)[1:].astype(np.uint64)

    def search_cells(cells):
        results = np.empty((4, 1, len(cells), 1, 2))
        search_margin_grid(
            margins[None, cells, None],
            np.ones((1, n.sum())),
            np.ones((1, 1, n.sum())),
            np.empty((1, len(cells), 1, 0)),
            np.zeros((1, len(cells), 1, 2 * len(n))),
            scales[None, cells, None],
            class_boundaries,
            np.arange(2),
            A[None, None],
            bounds.MARGINS,
            results,
        )
        return results[:, 0, :, 0]

    margin, loss, _, _ = search_cells([0, 1, 2])
    for cell, bound in np.ndindex(3, 2):
        scaled, complexity = margins[cell] * scales[cell, bound, task], A[bound]
        minimum = min(
            bounds.margin_loss(scaled, task, rho) + complexity / rho for rho in bounds.MARGINS
        )
        result = loss[cell, bound] + complexity / margin[cell, bound]
        assert result == pytest.approx(minimum, abs=1e-10)
    assert (search_cells([2, 1, 0])[0, ::-1] == margin).all()  # independent of the start index


@pytest.mark.parametrize(
    ("p", "task_count"), [(5, 1), (4, 2), (5, 4), (14, 2), (14, 3), (60, 2), (60, 3)]
)
def test_batched_bounds_match_per_cell_bounds(p, task_count):
    counts = np.array([[9, 14], [4, 3], [5, 5], [2, 6]])[:task_count]
    source = Gaussian(model="gaussian", p=p, tasks=task_count, beta=0).build_source(
        tuple(np.linspace(-1, 1, 12))
    )
    sample = source.draw_split(0, counts).sample
    fits = lssvm.fit(sample, Hyperparameters.grid([0.1, 1, 30], [0.01, 10]))
    terms = BoundEvaluator(sample, None).compute_terms(fits)
    training_errors = compute_training_errors(sample, fits)
    for pair, variant in [(0, 0), (3, 5), (5, 11)]:
        Z = bounds.embed(sample.build_feature_matrix(variant))
        w = fits.weights[pair, variant]
        b = fits.intercepts[pair, variant]
        overlaps = bounds.Overlaps.of_sample(Z, sample.task)
        A = [
            bounds.lemma1(overlaps).value,
            *(bounds.theorem5(overlaps, family).value for family in FAMILIES[1:]),
        ]
        margins = sample.y * np.vecdot(Z, np.column_stack([w, b])[sample.task])
        row_weights = 1 / counts.sum(axis=1)[sample.task] / task_count
        assert training_errors[pair, variant] == pytest.approx((margins <= 0) @ row_weights)
        for bound_index, scales in enumerate(compute_scales(w, b)):
            scaled = margins * scales[sample.task]
            minimum = min(
                bounds.margin_loss(scaled, sample.task, rho) + A[bound_index] / rho
                for rho in bounds.MARGINS
            )
            cell = pair, variant, bound_index
            assert terms.loss[cell] + terms.complexity[cell] == pytest.approx(minimum, abs=1e-9)


def test_five_bounds_rejects_scales_that_underflow():
    X, y, task = np.eye(4), [1, -1, 1, -1], [0] * 4
    with pytest.raises(ValueError, match=r"\|1 / c\| reaches 1e\+200.*Rescale"):
        bounds.five_bounds(X * 1e-200, y, task, X[:1], [0.0], c=1e-200)
