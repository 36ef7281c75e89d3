"""The candidate grid, on features with very different variances."""

from zlib import crc32

import numpy as np
import pytest
from scipy.stats import norm
from sklearn.datasets import load_wine

from mtlsim.problem import Sample
from mtlsim.tuning import grid, leave_one_out, tune
from mtlsim.tuning.grid import build_candidates
from mtlsim.tuning.scatter import decompose_sample
from tests.support.tuning import (
    MEAN_NORM,
    compute_class_errors,
    draw_sample,
    replace_rows,
)

X, CULTIVARS = load_wine(return_X_y=True)


def test_tune_finds_low_variance_feature():
    units, errors = np.geomspace(1, 1e4, 8), []
    for seed in range(10):
        sample = draw_sample(seed, [[30, 30]], 8)
        errors.append(compute_class_errors(tune(replace_rows(sample, sample.rows * units)), units))
    assert np.mean(errors) < norm.sf(MEAN_NORM) + 0.03


@pytest.mark.parametrize(
    ("counts", "is_wide", "fixed"),
    [
        ([[8, 8], [100, 100]], False, {}),
        ([[8, 8], [100, 100]], False, {"gamma": 60.0}),
        ([[8, 8]] * 12, False, {}),
        ([[8, 8]] * 12, True, {}),
    ],
)
def test_small_tasks_find_low_variance_feature_by_pooling(counts, is_wide, fixed, monkeypatch):
    """Each small task has fewer rows than there are features with a larger variance."""
    monkeypatch.setattr(grid, "_MIN_WIDE_RANK", 1 if is_wide else np.inf)
    units, excess = np.geomspace(1, 1e5, 30), []
    for seed in range(4):
        sample = draw_sample(seed, counts, 30, [1] * (len(counts) - 1))
        rows = sample.rows * units
        pooled = tune(Sample.from_arrays(rows, sample.y, 0 * sample.task))
        multi_task = tune(replace_rows(sample, rows), **fixed)
        excess.append(compute_class_errors(multi_task, units) - compute_class_errors(pooled, units))
    assert np.mean(excess) < 0.015


def test_pruned_grid_has_few_candidates_and_similar_error(monkeypatch):
    sample, steps = draw_sample(0, [[30, 30]] * 3, 60), {}
    full = compute_class_errors(tune(sample)).mean()
    monkeypatch.setattr(grid, "_MIN_WIDE_RANK", 50)
    monkeypatch.setattr(leave_one_out, "_FLOATS_PER_BATCH", 1)
    result = tune(sample, progress=lambda loop_steps, name: steps.setdefault(name, loop_steps))
    pooled = result.tasks[0].path.lam == 3 * grid.SHARING_ODDS[-1]
    assert len(steps["Candidates"]) == len(pooled)
    assert (~pooled).sum() == 9
    assert pooled.sum() <= 3
    assert compute_class_errors(result).mean() < full + 0.01


def draw_wine_problem(seed, target=(0, 1), source_size=25):
    """Return a sample whose source has cultivars 0 and 1, and the target's test rows by class."""
    rng = np.random.default_rng(seed)
    rows_by_cultivar = {
        cultivar: rng.permutation(X[cultivar == CULTIVARS]) for cultivar in sorted({0, 1, *target})
    }
    source = [rows_by_cultivar[cultivar][:source_size] for cultivar in (0, 1)]
    rest = [rows_by_cultivar[cultivar][source_size * (cultivar < 2) :] for cultivar in target]
    rows = np.vstack([*(class_rows[:8] for class_rows in rest), *source])
    return Sample.from_sorted_rows(rows, np.array([[8, 8], [source_size] * 2])), [
        class_rows[8:] for class_rows in rest
    ]


def compute_wine_error(sample, tests):
    result = tune(sample)
    positive, negative = (rows @ result.weights[0] + result.intercepts[0] for rows in tests)
    return (np.mean(positive < 0) + np.mean(negative > 0)) / 2


def test_candidate_penalties_cover_spectrum():
    scatter = decompose_sample(draw_wine_problem(0)[0], balance_classes=True)[0]
    penalties = build_candidates(scatter, None, None).compute_single_task_penalty(2, X.shape[1])
    targets = np.geomspace(
        scatter.pooled_eigenvalues.min(), scatter.spectra[1].eigenvalues.max(), 200
    )
    assert np.abs(np.log10(targets[:, None] / penalties)).min(axis=1).max() < 0.31


@pytest.mark.parametrize(
    ("name", "seed", "target", "source_size"),
    [
        (b"wine same", 20142, (0, 1), 25),
        (b"wine 2v1<0v1", 20223, (2, 1), 30),
        (b"wine 2v1<0v1", 20247, (2, 1), 30),
    ],
)
def test_consensus_rejects_candidate_with_overestimated_separation(name, seed, target, source_size):
    """In these benchmark draws, the overestimated candidate has a test error of 0.3."""
    assert compute_wine_error(*draw_wine_problem([crc32(name), seed], target, source_size)) < 0.06
