"""The bounds in float32, and every method for the overlaps, against a literal float64 form."""

from dataclasses import astuple, replace

import numpy as np
import pytest

from mtlsim import bounds
from mtlsim.bounds import evaluation, sample_overlaps
from mtlsim.bounds.embedding import EmbeddedSample
from mtlsim.bounds.evaluation import BoundEvaluator
from mtlsim.problem import Sample
from mtlsim.problem.fits import Fits

P, PAIR_COUNT, VARIANT_COUNT, VECTOR_COUNT = 40, 4, 3, 5
COUNTS = np.array([[70, 50], [20, 9], [5, 12]])
CONDITIONS = [
    "standard",
    "tiny features",
    "huge features",
    "overflowing features",
    "common mean",
    "equal features",
    "orthogonal tasks",
    "separable",
    "cancelling vectors",
    "tiny weights",
    "overflowing weights",
    "many rows",
]


def make_problem(condition, task_count, seed=0):
    """Return a sample and classifiers that roughly separate it, which have the `condition`."""
    rng = np.random.default_rng(seed)
    counts = COUNTS[:task_count] * (100 if condition == "many rows" else 1)
    task = np.repeat(np.arange(task_count), counts.sum(axis=1))
    means = 2 + np.random.default_rng(0).normal(size=(VARIANT_COUNT, task_count, 1, 3))
    means[:, 0] = means[0, 0]
    shifts = means * [[1], [-1]] * (1e3 if condition == "separable" else 1)
    centres = {
        "common mean": np.tile(1e4 * rng.normal(size=P), (task_count, 1)),
        "equal features": np.full((task_count, P), 1e6),
        "orthogonal tasks": 1e4 * np.linalg.qr(rng.normal(size=(P, task_count)))[0].T,
    }.get(condition, np.zeros((task_count, P)))
    rows = rng.normal(size=(len(task), P)) + centres[task]

    vectors = rng.normal(size=(task_count, PAIR_COUNT, VECTOR_COUNT, P)) / 10
    vectors[..., :3] += 1
    mixtures = rng.uniform(size=(1, PAIR_COUNT, VARIANT_COUNT, VECTOR_COUNT))
    if condition == "cancelling vectors":
        vectors[:, 1, :2] += 1e3 * rng.normal(size=P) * [[1], [-1]]
        mixtures[..., 1] = mixtures[..., 0]
    intercepts = -np.einsum("lijq,lq->ijl", mixtures @ vectors, centres)
    intercepts += rng.normal(size=intercepts.shape) / 10
    basis = np.linalg.qr(rng.normal(size=(P, P)))[0]
    feature_scale = {"tiny features": 1e-6, "huge features": 1e6, "overflowing features": 1e40}.get(
        condition, 1
    )
    weight_scale = {"tiny weights": 1e-44, "overflowing weights": 1e38}.get(condition, 1)
    vectors *= weight_scale / feature_scale
    sample = Sample(rows * feature_scale, counts, shifts * feature_scale)
    return sample, Fits(vectors @ basis.T, intercepts * weight_scale, basis, mixtures)


def compute_literal_terms(sample, w, b, variant):
    """Return the loss and the complexity term [margin, bound], and the vacuity [bound]."""
    Z, task, u = bounds.embed(sample.build_feature_matrix(variant)), sample.task, np.c_[w, b]
    u /= np.linalg.norm(u, axis=1, keepdims=True)
    margins = sample.y * np.vecdot(Z, u[task])
    overlaps = bounds.Overlaps.of_sample(Z, task)
    A, scales = [bounds.lemma1(overlaps).value], [np.ones(len(u))]
    for family in ("hs", "quartic"):
        factors = bounds.factorise(u, family)
        A.append(bounds.theorem5(overlaps, family).value)
        scales.append(1 / (factors.norm * factors.lengths))
    scaled = np.maximum(margins * np.array(scales)[:, task], 0)
    weights = 1 / overlaps.n[task] / len(u)
    losses = np.array([np.maximum(1 - scaled / rho, 0) @ weights for rho in bounds.MARGINS])
    return losses, A / bounds.MARGINS[:, None], A / (scaled @ weights)


@pytest.mark.parametrize("task_count", [1, 2, 3])
@pytest.mark.parametrize("condition", CONDITIONS)
def test_float32_bounds_match_literal_float64_bounds(condition, task_count):
    sample, fits = make_problem(condition, task_count)
    terms = BoundEvaluator(sample, None, allow_float32=True).compute_terms(fits)
    for cell in [(0, 0), (1, 1), (3, 2)]:
        losses, complexities, vacuity = compute_literal_terms(
            sample, fits.weights[cell], fits.intercepts[cell], cell[1]
        )
        index = (bounds.MARGINS[:, None] == terms.margin[cell]).argmax(axis=0), np.arange(3)
        tolerances = {"rel": 1e-6, "abs": 1e-6}
        assert terms.loss[cell] == pytest.approx(losses[index], **tolerances)
        assert terms.complexity[cell] == pytest.approx(complexities[index], **tolerances)
        assert terms.vacuity[cell] == pytest.approx(vacuity, **tolerances)
        values = losses + complexities
        assert values[index] == pytest.approx(values.min(axis=0), **tolerances)


def test_well_conditioned_bounds_need_no_float64_products(monkeypatch):
    dtypes = []
    for name in ("compute_sample_overlaps", "iter_scores"):

        def record_dtype(*arguments, function=getattr(evaluation, name)):  # noqa: B008
            dtypes.append(arguments[0].dtype)
            return function(*arguments)

        monkeypatch.setattr(evaluation, name, record_dtype)
    sample, fits = make_problem("standard", 2)
    BoundEvaluator(sample, None, allow_float32=True).compute_terms(fits)
    assert dtypes == [np.float32, np.float32]


def test_bounds_do_not_depend_on_other_seeds_in_batch():
    conditions = ["standard", "orthogonal tasks", "cancelling vectors", "standard", "common mean"]
    problems = [make_problem(condition, 3, seed) for seed, condition in enumerate(conditions)]
    samples, fits = zip(*problems, strict=True)
    batch_sample = replace(samples[0], rows=np.stack([sample.rows for sample in samples]))
    batch_fits = Fits(*map(np.stack, zip(*map(astuple, fits), strict=True)))
    batch_terms = BoundEvaluator(batch_sample, None, allow_float32=True).compute_terms(batch_fits)
    for index, (sample, seed_fits) in enumerate(problems):
        terms = BoundEvaluator(sample, None, allow_float32=True).compute_terms(seed_fits)
        np.testing.assert_array_equal(np.array(astuple(batch_terms))[:, index], astuple(terms))


@pytest.mark.parametrize("moment_count", [0, 1, 3])
@pytest.mark.parametrize("variant_count", [1, 2, 3])
@pytest.mark.parametrize("m", [0, 2, 5])
def test_every_overlap_plan_matches_definition(monkeypatch, moment_count, variant_count, m):
    plan = sample_overlaps._Plan(0, moment_count, variant_count)
    monkeypatch.setattr(sample_overlaps, "_choose_plan", lambda _: plan)
    monkeypatch.setattr(sample_overlaps, "_BLOCK_ROW_COUNT", 50)
    rng = np.random.default_rng(0)
    shifts = rng.normal(size=(3, 3, 2, m))
    shifts[1, 0], shifts[:, 1] = shifts[0, 0], shifts[0, 1]
    sample = Sample(rng.normal(size=(2, COUNTS.sum(), 5)), COUNTS, shifts)
    K = sample_overlaps.compute_sample_overlaps(EmbeddedSample(sample, 2.0, np.float64))
    for replicate, variant in np.ndindex(2, 3):
        Z = bounds.embed(sample.build_feature_matrix(variant)[replicate], 2.0)
        expected = bounds.Overlaps.of_sample(Z, sample.task).K
        np.testing.assert_allclose(K[replicate, variant], expected, rtol=1e-12)
