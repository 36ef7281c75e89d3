"""The theory of several classes, label noise, test shift and per-task scales."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import block_diag, toeplitz

from mtlsim import theory
from mtlsim.core.errors import InputError
from mtlsim.problem import Commuting, Dense, Hyperparameters, Isotropic, Population
from mtlsim.problem.hyperparameters import TaskScales
from mtlsim.problem.orthants import compute_class_errors
from mtlsim.theory import losses, refined
from mtlsim.theory.bayes import compute_mahalanobis_distances
from mtlsim.theory.labels import compute_expected_mean_labels
from tests.theory.regression.support import assert_within_sampling_error

REFERENCE = json.loads((Path(__file__).parents[1] / "reference/classes.json").read_text())
COVARIANCE_KINDS = ["isotropic", "diagonal", "commuting", "dense"]
SCALES = TaskScales(np.array([4.0, 1, 0.5]), np.array([0.3, 1, 2]))
PAIRS = replace(Hyperparameters.grid([0.3, 5], 2), scales=SCALES)


def make_gaussian_population(p, class_count, beta, mean_norm, correlation):
    """Return two tasks with the means of the gaussian model and a Toeplitz covariance."""
    directions = np.array([[1, 0], [beta, np.sqrt(1 - beta**2)]])
    if class_count == 2:
        means = np.repeat(directions, 2, axis=1)[:, None] * np.array([[1], [-1]]) / np.sqrt(2)
    else:
        means = np.kron(directions, np.eye(class_count)).reshape(2, class_count, -1)
    spectrum, basis = np.linalg.eigh(toeplitz(correlation ** np.arange(p)))
    covariance = Commuting(np.tile(spectrum, (2, class_count, 1)), basis)
    return Population(p, mean_norm * means[None], covariance)


def draw_population(seed, kind, class_count, coordinate_count=4, p=6):
    """Return a random population of three tasks and two variants."""
    rng = np.random.default_rng(seed)
    spectrum = rng.uniform(0.2, 3, (3, class_count, p))
    roots = rng.normal(size=(3, class_count, p, 2 * p))
    covariance = {
        "isotropic": Isotropic(spectrum[..., 0]),
        "diagonal": Commuting(spectrum, None),
        "commuting": Commuting(spectrum, np.linalg.qr(rng.normal(size=(p, p))).Q),
        "dense": Dense(roots @ roots.mT / (2 * p)),
    }[kind]
    return Population(p, rng.normal(size=(2, 3, class_count, coordinate_count)), covariance)


def draw_counts(class_count):
    return np.random.default_rng(0).integers(3, 15, (3, class_count))


def build_penalty(lam, gamma, scales, p):
    k = len(scales.lam)
    return np.kron(k * p / gamma * np.linalg.inv(np.diag(k / lam / scales.lam) + 1), np.eye(p))


def pad_means(population, variant=0):
    padding = population.p - population.means.shape[-1]
    return np.pad(population.means[variant], [(0, 0), (0, 0), (0, padding)])


def evaluate_dense_form(population, variant, counts, lam, gamma, scales):
    """Return the score means, covariances and thresholds for uncentred labels, by forming G."""
    (k, m), p, n = counts.shape, population.p, counts.ravel()

    def embed_moments(source):
        U = block_diag(*pad_means(source, variant).mT)
        S = np.einsum("il,im,ijab->ijlamb", *[np.eye(k)] * 2, source.build_covariance_matrices())
        return U, S.reshape(k * m, k * p, k * p)

    (U, S), (test_U, test_S) = (
        embed_moments(population),
        embed_moments(population.test or population),
    )
    Z, delta = build_penalty(lam, gamma, scales, p), np.zeros(k * m)
    for _ in range(300):
        load = n / (np.repeat(1 / scales.gamma, m) + delta)
        G = np.linalg.inv(Z + np.tensordot(load, S, 1))
        delta = np.einsum("gab,ba->g", S, G)
    rates = np.repeat(population.label_noise, m)[:, None]
    s = np.where(np.tile(np.eye(m), (k, 1)), 1 - rates, rates / (m - 1))
    V = 4 * np.array([np.diag(row) - np.outer(row, row) for row in s])
    P, d = np.repeat(np.eye(k), m, axis=0), (load**2 / n)[:, None, None]
    system = np.block([[U.T @ G @ U + np.diag(1 / load), P], [P.T, np.zeros((k, k))]])
    a, b = np.split(np.linalg.solve(system, np.vstack([2 * s - 1, np.zeros((k, m))])), [k * m])
    w, source = G @ U @ a, a[:, :, None] * a[:, None] / n[:, None, None] + d * V
    T, test_T = (np.einsum("gab,hba->gh", first @ G, S @ G) for first in (S, test_S))
    inverse = np.linalg.inv(np.eye(k * m) - T * d.ravel())
    C = np.tensordot(inverse, w.T @ S @ w + np.tensordot(T, source, 1), 1)
    test_C = w.T @ test_S @ w + np.tensordot(test_T, d * C + source, 1)
    thresholds = (U.T @ w + P @ b).reshape(k, m, m).mean(axis=1)
    return (test_U.T @ w + P @ b).reshape(k, m, m), test_C.reshape(k, m, m, m), thresholds


def fit_classifier(rng, rows, counts, label_noise, pairs):
    """Return weights [task, score, p] and intercepts, by a weighted solve with noisy labels."""
    (k, m), p = counts.shape, rows[0].shape[1]
    system = build_penalty(pairs.lam[0], pairs.gamma[0], pairs.scales, p)
    targets = []
    for task_counts, rate in zip(counts, label_noise, strict=True):
        labels = np.repeat(np.arange(m), task_counts)
        labels += (rng.random(len(labels)) < rate) * rng.integers(1, m, len(labels))
        targets.append(2 * np.eye(m)[labels % m] - 1)
    centred = [X - X.mean(axis=0) for X in rows]
    tasks = list(zip(centred, targets, pairs.scales.gamma, strict=True))
    system += block_diag(*(omega * X.T @ X for X, _, omega in tasks))
    w = np.linalg.solve(system, np.vstack([omega * X.T @ Y for X, Y, omega in tasks]))
    w = w.reshape(k, p, m)
    return w.mT, np.array([(targets[i] - rows[i] @ w[i]).mean(axis=0) for i in range(k)])


@pytest.mark.parametrize("case", REFERENCE["cases"])
def test_predictions_match_reference_cases(case):
    counts = np.array(case["counts"])
    arguments = case["p"], counts.shape[1], case["beta"]
    population = make_gaussian_population(*arguments, case["mean_norm"], case["toeplitz"])
    if "test_toeplitz" in case:
        test = make_gaussian_population(*arguments, case["test_mean_norm"], case["test_toeplitz"])
        population = replace(population, test=test)
    if "label_noise" in case:
        population = replace(population, label_noise=np.array(case["label_noise"]))
    pairs = Hyperparameters.grid(case["lam"], case["gamma"])
    if "gamma_scale" in case:
        scales = TaskScales(np.array(case["lambda_scale"]), np.array(case["gamma_scale"]))
        pairs = replace(pairs, scales=scales)
    if counts.shape[1] == 2:
        scores, offset, tolerance = theory.predict(population, counts, pairs), 0, 1e-9
    else:
        scores, tolerance = theory.predict_classes(population, counts, pairs), 3e-5
        offset = compute_expected_mean_labels(population, counts)
    assert_allclose(scores.error(scores.midpoint)[0, 0], case["error_theory"], 0, tolerance)
    assert_allclose(scores.midpoint[0, 0] + offset, case["threshold"], 0, 1e-9)


@pytest.mark.parametrize("test_kind", [None, *COVARIANCE_KINDS])
@pytest.mark.parametrize("kind", COVARIANCE_KINDS)
def test_predict_classes_matches_the_dense_form(kind, test_kind):
    class_count = 2 + COVARIANCE_KINDS.index(kind)
    test = test_kind and draw_population(1, test_kind, class_count, coordinate_count=5)
    population, counts = draw_population(0, kind, class_count), draw_counts(class_count)
    population = replace(population, label_noise=np.array([0.3, 0, 0.1]), test=test)
    scores = theory.predict_classes(population, counts, PAIRS)
    mean, covariance, threshold = evaluate_dense_form(population, 1, counts, 5, 2, SCALES)
    assert_allclose(scores.covariance[1, 1], covariance, 1e-7, 1e-10)
    centred = scores.mean - scores.midpoint[..., None, :]
    assert_allclose(centred[1, 1], mean - threshold[:, None], 1e-7, 1e-10)


@pytest.mark.parametrize("has_pool", [False, True])
@pytest.mark.parametrize("kind", COVARIANCE_KINDS)
def test_two_classes_agree_with_the_binary_theory_at_extreme_penalties(kind, has_pool):
    counts = draw_counts(2)
    population = replace(draw_population(0, kind, 2), pool=2.0 * counts + 1 if has_pool else None)
    pairs = replace(Hyperparameters.grid([1e-6, 1, 1e6], [1e-8, 100]), scales=SCALES)
    expected = theory.predict(population, counts, pairs, centred_labels=True)
    scores = theory.predict_classes(population, counts, pairs).select_first_score()
    assert_allclose([scores.mean, scores.std], [expected.mean, expected.std], 1e-7)


@pytest.mark.parametrize("class_count", [2, 4])
def test_matched_baseline_is_the_limit_of_unweighted_other_tasks(class_count):
    population, counts = draw_population(0, "dense", class_count), draw_counts(class_count)
    test = draw_population(1, "diagonal", class_count)
    population = replace(population, label_noise=np.array([0.3, 0, 0.1]), test=test)
    predict = theory.predict_matched if class_count == 2 else theory.predict_classes_matched
    alone = predict(population, counts, PAIRS)
    scales = TaskScales(SCALES.lam, SCALES.gamma * [1, 1e-10, 1e-10])
    joint = theory.predict_classes(population, counts, replace(PAIRS, scales=scales))
    assert_allclose(alone.error(alone.midpoint)[..., 0], joint.error(joint.midpoint)[..., 0], 1e-6)
    best = theory.best_alone(population, counts, midpoint=True)
    tuned_pairs = Hyperparameters.from_single_task_penalties(best.ridge[:1, 0], population.p)
    tuned = predict(population.select_task(0), counts[:1], tuned_pairs)
    assert_allclose(tuned.midpoint[0, 0, 0], best.threshold[0, 0], 1e-6)
    assert_allclose(tuned.error(tuned.midpoint)[0, 0, 0], best.error[0, 0], 1e-6)


def test_bayes_distance_is_for_the_test_distribution():
    test = make_gaussian_population(8, 2, 0.5, 1, 0)
    population = replace(make_gaussian_population(8, 2, 0.5, 3, 0.5), test=test)
    assert_allclose(compute_mahalanobis_distances(population), 2)


@pytest.mark.parametrize("name", ["means", "label_noise", "test", "scales"])
def test_theories_of_the_plain_model_refuse_its_extensions(name):
    class_count = 3 if name == "means" else 2
    population, counts = draw_population(0, "isotropic", class_count), draw_counts(class_count)
    fields = {"label_noise": {"label_noise": np.full(3, 0.1)}, "test": {"test": population}}
    population = replace(population, **fields.get(name, {}))
    pairs = PAIRS if name == "scales" else replace(PAIRS, scales=None)
    arguments, threshold = (population, counts, pairs), np.zeros((2, 2, 3))
    calls = [
        lambda: refined.refine_gaussian(*arguments, threshold),
        lambda: refined.refine_student(*arguments, threshold, 5),
        lambda: losses.predict(*arguments, "hinge"),
    ]
    if name != "scales":
        calls.append(lambda: theory.score_forms(*arguments))
    if name == "means":
        calls += [lambda: theory.predict(*arguments), lambda: theory.predict_matched(*arguments)]
    for call in calls:
        with pytest.raises(InputError, match=name):
            call()


@pytest.mark.parametrize("gamma", [[1.0, 1], [1.0, 0, 1], [1.0, np.nan, 1]])
def test_invalid_scales_are_refused(gamma):
    pairs = replace(PAIRS, scales=TaskScales(SCALES.lam, np.array(gamma)))
    with pytest.raises(InputError, match=r"pairs\.scales\.gamma"):
        theory.predict(draw_population(0, "isotropic", 2), draw_counts(2), pairs)


@pytest.mark.long
@pytest.mark.parametrize("class_count", [3, 5, 10])
def test_theory_matches_simulation_with_noise_shift_and_scales(class_count):
    p, rng, label_noise = 128, np.random.default_rng(0), np.array([0.2, 0.05])
    test = make_gaussian_population(p, class_count, 0.8, 2.5, -0.2)
    population = make_gaussian_population(p, class_count, 0.8, 3, 0.3)
    population = replace(population, label_noise=label_noise, test=test)
    counts = np.outer([480, 150], np.linspace(0.7, 1.3, class_count) / class_count).astype(int)
    pairs = replace(Hyperparameters.grid(1, 3), scales=TaskScales(*np.array([[3, 1], [0.5, 1]])))
    scores = theory.predict_classes(population, counts, pairs)
    thresholds = scores.midpoint[0, 0] + compute_expected_mean_labels(population, counts)
    root = np.linalg.cholesky(population.build_covariance_matrices()[0, 0])
    test_covariance, errors = test.build_covariance_matrices()[0, 0], []
    means = [np.repeat(*task, axis=0) for task in zip(pad_means(population), counts, strict=True)]
    for seed in range(400):
        rows = [mean + rng.normal(size=mean.shape) @ root.T for mean in means]
        w, b = fit_classifier(rng, rows, counts, label_noise, pairs)
        score_means = pad_means(test) @ w.mT + (b - thresholds)[:, None]
        covariances = (w @ test_covariance @ w.mT)[:, None]
        errors.append(compute_class_errors(score_means, covariances, range(class_count), seed))
    assert_allclose(np.mean(errors, axis=(0, 2)), scores.error(scores.midpoint)[0, 0], 0, 0.005)


@pytest.mark.long
def test_pool_score_moments_match_simulation_with_noise_and_scales():
    p, m, size, rng = 64, 3, 120, np.random.default_rng(0)
    data = pad_means(make_gaussian_population(p, m, 0.8, 2.5, 0))[:, :, None]
    data = data + rng.normal(size=(2, m, size, p))
    deviations = data - data.mean(axis=2, keepdims=True)
    covariance, label_noise = Dense(deviations.mT @ deviations / size), np.array([0.3, 0.2])
    pool_sizes, counts = np.full((2, m), float(size)), np.array([[80, 70, 60], [30, 40, 50]])
    population = Population(p, data.mean(axis=2)[None], covariance, pool_sizes, label_noise)
    pairs = replace(Hyperparameters.grid(1, 3), scales=TaskScales(*np.array([[3, 1], [0.5, 2]])))
    scores, held_out = theory.predict_classes(population, counts, pairs), []
    for _ in range(600):
        shuffled = data[:, :, rng.permutation(size)]
        rows = [np.vstack([shuffled[i, j, : counts[i, j]] for j in range(m)]) for i in range(2)]
        w, b = fit_classifier(rng, rows, counts, label_noise, pairs)
        held_out.append(shuffled[:, :, counts.max() :] @ w.mT[:, None] + b[:, None, None])
    seed_means = np.mean(held_out, axis=3)
    held_out = np.concatenate(held_out, axis=2)
    mean = scores.mean[0, 0] + compute_expected_mean_labels(population, counts)[:, None]
    variance = np.diagonal(scores.covariance[0, 0], axis1=-2, axis2=-1)
    assert_within_sampling_error(mean, seed_means)
    assert_allclose(held_out.var(axis=2), variance, 0.06)
