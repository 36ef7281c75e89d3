"""Theorem 1, compared with reference values, its literal form and closed forms."""

import mpmath
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import minimize_scalar

from mtlsim import lssvm, theory
from mtlsim.core.errors import InputError, NumericalError
from mtlsim.data.gaussian import Gaussian
from mtlsim.problem import Commuting, Dense, Hyperparameters, Isotropic, Population, Sample
from mtlsim.theory import fixed_point
from tests.support.oracles import (
    compute_gaussian_class_errors,
    evaluate_dense_theorem,
    load_reference_cases,
)

FIG2_COUNTS = np.array([[512, 512], [64, 64]])


def build_gaussian_source(**parameters):
    return Gaussian(model="gaussian", **parameters).build_source(())


@pytest.mark.parametrize("case", load_reference_cases("theory"), ids=lambda case: case["name"])
def test_predict_matches_reference_cases(case):
    keys = ("p", "beta", "tasks", "variance", "toeplitz")
    population = build_gaussian_source(
        **{key: case[key] for key in keys if key in case}
    ).compute_population()
    pairs = Hyperparameters.grid(case["lam"], case["gamma"])
    prediction = theory.predict(population, np.array(case["counts"]), pairs)
    np.testing.assert_allclose(prediction.mean[0, 0], case["score_mean"], rtol=1e-7)
    np.testing.assert_allclose(prediction.std[0, 0], case["score_std"], rtol=1e-7)
    np.testing.assert_allclose(
        prediction.error(prediction.midpoint)[0, 0], case["error"], rtol=1e-7
    )


def test_error_matches_fig2_curve_and_best_lambda():
    cases = load_reference_cases("fig2")
    population = build_gaussian_source(p=256, beta=0.5).compute_population()

    def predict_error(lam):
        prediction = theory.predict(population, FIG2_COUNTS, Hyperparameters.grid(lam, 1e-3))
        return prediction.error(prediction.midpoint)[:, 0]

    expected = [case["error_theory"] for case in cases]
    np.testing.assert_allclose(predict_error([case["lam"] for case in cases]), expected, rtol=1e-7)
    lam = np.logspace(-2, 1, 3000)
    np.testing.assert_allclose(lam[predict_error(lam).argmin(axis=0)], [0.502, 0.0957], rtol=3e-3)


@settings(max_examples=25)
@given(
    seed=st.integers(0, 999),
    task_count=st.integers(1, 3),
    rank=st.integers(1, 8),
    exponents=st.tuples(st.floats(-2, 4), st.floats(-2, 1)),
)
def test_predict_matches_literal_theorem(seed, task_count, rank, exponents):
    rng, p = np.random.default_rng(seed), 6
    means, factors = rng.normal(size=(task_count, 2, p)), rng.normal(size=(task_count, 2, p, rank))
    counts, (lam, gamma) = rng.integers(2, 12, (task_count, 2)), 10.0 ** np.array(exponents)
    # The last pair's fixed point is extrapolated from the earlier pairs.
    pairs = Hyperparameters.grid(lam * np.array([0.01, 0.1, 0.3, 1]), gamma)
    prediction = theory.predict(
        Population(p, means[None], Dense(factors @ factors.mT)), counts, pairs
    )
    mean, std = evaluate_dense_theorem(means, factors @ factors.mT, counts, lam, gamma)
    np.testing.assert_allclose(prediction.mean[-1, 0], mean, rtol=1e-7, atol=1e-9)
    np.testing.assert_allclose(prediction.std[-1, 0], std, rtol=1e-7)


def test_covariance_algebras_agree():
    rng, p = np.random.default_rng(0), 10
    means, variance = rng.normal(size=(3, 2, 2, 4)), rng.uniform(0.5, 2, (2, 2))
    basis = np.linalg.qr(rng.normal(size=(p, p)))[0]
    counts, pairs = np.array([[9, 6], [3, 4]]), Hyperparameters.grid([1e-3, 1, 1e4], [1e-3, 1e3])

    def predict_moments(covariance):
        prediction = theory.predict(Population(p, means, covariance), counts, pairs)
        return np.stack([prediction.mean, prediction.std])

    constant_spectrum = np.repeat(variance[..., None], p, -1)
    spectrum = rng.uniform(0, 2, (2, 2, p))
    np.testing.assert_allclose(
        predict_moments(Commuting(constant_spectrum, basis)),
        predict_moments(Isotropic(variance)),
        1e-7,
    )
    dense = Dense((basis * spectrum[..., None, :]) @ basis.T)
    np.testing.assert_allclose(
        predict_moments(Commuting(spectrum, basis)), predict_moments(dense), 1e-7
    )


@pytest.mark.parametrize("n", [8, 64, 4000])
@pytest.mark.parametrize("lam", [1e-8, 1, 1e8])
@pytest.mark.parametrize("gamma", [1e-8, 1, 1e8])
def test_single_task_matches_closed_form_at_extreme_penalties(n, lam, gamma):
    p = 64
    pairs, counts = Hyperparameters.grid(lam, gamma), np.full((1, 2), n // 2)
    prediction = theory.predict(
        build_gaussian_source(p=p, tasks=1).compute_population(), counts, pairs
    )
    with mpmath.workdps(60):
        ridge = p / mpmath.mpf(gamma) * lam / (1 + mpmath.mpf(lam))
        b = ridge + n - p
        delta = (mpmath.sqrt(b * b + 4 * ridge * p) - b) / (2 * ridge)
        G, feedback = delta / p, 1 - n * delta**2 / p / (1 + delta) ** 2
        a = 2 / (16 * G + 4 * (1 + delta) / n)
        std = G * a * mpmath.sqrt((16 + 4 * p / mpmath.mpf(n)) / feedback)
        expected = float(8 * G * a), float(std)
    np.testing.assert_allclose(
        [prediction.mean[0, 0, 0, 0], prediction.std[0, 0, 0, 0]], expected, 1e-6
    )


def test_fixed_point_raises_without_convergence(monkeypatch):
    monkeypatch.setattr(fixed_point, "MAX_ITERATIONS", 2)
    with pytest.raises(NumericalError, match="did not converge at lambda = 3"):
        theory.predict(
            build_gaussian_source(p=576, beta=0).compute_population(),
            FIG2_COUNTS,
            Hyperparameters.grid(3, 1e4),
        )


def test_optimal_gaps_minimise_error_and_match_simulation():
    source, counts = build_gaussian_source(p=100, beta=-0.7), np.array([[200, 300], [30, 50]])
    pairs = Hyperparameters.grid(3, 0.1)
    forms = theory.score_forms(source.compute_population(), counts, pairs)
    gaps = forms.optimal_gaps()
    best = forms.at(gaps)
    assert gaps[0, 0, 1, 0] < 0 < gaps[0, 0, 1, 1]
    for angle in np.linspace(0, 2 * np.pi, 50):
        other = forms.at(np.array([np.cos(angle), np.sin(angle)]))
        assert (best.error(best.midpoint) <= other.error(other.midpoint) + 1e-12).all()
    means = []
    for seed in range(60):
        split = source.draw_split(seed, counts)
        fits = lssvm.prepare(split.sample, pairs).solve(pairs, gaps[:, :, 1])
        means.append(
            source.evaluate_fits(fits).mean[0, 0, 1] - (30 - 50) / 80 * gaps[0, 0, 1, 1] / 2
        )
    standard_error = np.std(means, axis=0) / np.sqrt(len(means))
    assert (np.abs(np.mean(means, axis=0) - best.mean[0, 0, 1]) < 4 * standard_error).all()


def test_best_alone_approximates_optimal_penalty():
    population = build_gaussian_source(p=8, tasks=1, toeplitz=0.8).compute_population()
    counts = np.array([[12, 9]])
    means = np.pad(population.means[0], [(0, 0), (0, 0), (0, 6)])
    covariances = np.broadcast_to(0.8 ** abs(np.arange(8)[:, None] - np.arange(8)), (1, 2, 8, 8))

    def compute_error(log_ridge):
        mean, std = evaluate_dense_theorem(means, covariances, counts, 1, 8 / 2 / np.exp(log_ridge))
        return compute_gaussian_class_errors(mean, std, mean.mean(axis=-1)).mean()

    baseline = theory.best_alone(population, counts, midpoint=True)
    assert baseline.error.item() == pytest.approx(
        compute_error(np.log(baseline.ridge.item())), rel=1e-7
    )
    assert baseline.error.item() == pytest.approx(
        minimize_scalar(compute_error, bounds=(-3, 8)).fun, rel=0.02
    )


MEANS, IDENTITY_COVARIANCE = np.ones((1, 2, 2, 3)), Isotropic(np.ones((2, 2)))
PAIR = Hyperparameters.grid(1, 1)


@pytest.mark.parametrize(
    "call",
    [
        lambda: Population(8, MEANS[0], IDENTITY_COVARIANCE),
        lambda: Population(2, MEANS, IDENTITY_COVARIANCE),
        lambda: Population(8, MEANS, Isotropic(np.ones(2))),
        lambda: Population(8, MEANS, Dense(np.ones((2, 2, 3, 3)))),
        lambda: Population(8, MEANS, Commuting(np.ones((2, 8)), np.eye(8))),
        lambda: theory.predict(Population(8, MEANS, IDENTITY_COVARIANCE), FIG2_COUNTS[0], PAIR),
        lambda: theory.score_forms(
            Population(8, MEANS, IDENTITY_COVARIANCE), FIG2_COUNTS[:1], PAIR
        ),
        lambda: theory.best_alone(Population(8, MEANS, IDENTITY_COVARIANCE), FIG2_COUNTS[:1], True),
        lambda: Hyperparameters(np.ones(3), np.ones(1)),
        lambda: Sample.from_sorted_rows(np.ones((9, 3)), np.full((2, 2), 2)),
        lambda: Sample.from_arrays(np.ones((4, 3)), np.ones((4, 1)), np.zeros(4)),
        lambda: Sample.from_arrays(np.ones((4, 3)), [0, 1, 0, 1], np.zeros(4)),
    ],
)
def test_invalid_arrays_raise_input_error(call):
    with pytest.raises(InputError, match=r"shape|coordinates|must be"):
        call()


@pytest.mark.parametrize("scale", [1e-100, 1e-200])
def test_predict_rejects_features_that_underflow(scale):
    population = Population(8, scale * MEANS, Isotropic(np.full((2, 2), scale**2)))
    with pytest.raises(NumericalError, match="out of range"):
        theory.predict(population, FIG2_COUNTS, PAIR)


def test_predict_matched_handles_repeated_and_close_penalties():
    rng, p, counts = np.random.default_rng(0), 6, np.array([[9, 4], [3, 3]])
    roots = rng.normal(size=(2, 2, p, p))
    population = Population(p, rng.normal(size=(1, 2, 2, p)), Dense(roots @ roots.mT))
    pairs = Hyperparameters.grid([1e-2, 1, 1e3, 1e6, 1e9], [0.1, 10, 1e3])
    path_prediction = theory.predict_matched(population, counts, pairs)
    for pair, task in np.ndindex(len(pairs), 2):
        single_pair = Hyperparameters.grid(pairs.lam[pair] / 2, pairs.gamma[pair] / 2)
        expected = theory.predict(
            population.select_task(task), counts[[task]], single_pair, centred_labels=True
        )
        np.testing.assert_allclose(
            path_prediction.mean[pair, 0, task], expected.mean.ravel(), rtol=1e-8
        )
        np.testing.assert_allclose(
            path_prediction.std[pair, 0, task], expected.std.ravel(), rtol=1e-8
        )


def test_predict_names_first_non_positive_pair():
    pairs = Hyperparameters(np.array([1.0, 2.0]), np.array([1.0, 0.0]))
    with pytest.raises(InputError, match="must be positive; got lam=2, gamma=0 at index 1"):
        theory.predict(Population(8, MEANS, IDENTITY_COVARIANCE), FIG2_COUNTS, pairs)
