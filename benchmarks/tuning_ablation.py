"""Measure the cost of removing each step of the self-tuning estimator.

    MTLSIM_DATA=... python benchmarks/tuning_ablation.py [STEP ...] [--only TEXT] [--seeds A B]

A step is removed by patching `mtlsim.tuning`, and the estimator is fitted to the same draws with
and without the step. For each step, this prints the mean change of its metric over the problems,
and the change on the worst problem. The worst of many noisy changes is biased upwards, so measure
that problem again with --only and other --seeds.

A step is justified if its removal costs 0.001 on average or 0.005 on one problem, or if a test of
the estimator's behaviour fails without it.
"""

import argparse
from contextlib import ExitStack
from unittest.mock import patch

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits
from tuning_problems import compute_balanced_error
from tuning_sets import PROBLEM_SETS

from mtlsim.problem import LABELS, Sample
from mtlsim.tuning import tune
from mtlsim.tuning.calibration import fit_calibration_curves
from mtlsim.tuning.scatter import decompose_sample
from mtlsim.tuning.signal_noise import SignalNoiseEstimator
from mtlsim.tuning.stacking import RELATION_ODDS

TINY = 1e-300  # stands for 0 in a denominator or a logarithm
RELATIONS = ("unrelated", "similar", "opposed", "mixed", "default")
estimate_for_task = SignalNoiseEstimator.estimate_for_task


def get_first_argument(first, *_):
    return first


def replace_relation_odds(odds):
    return {"stacking.RELATION_ODDS": odds, "search.RELATION_ODDS": odds}


def remove_relations(*names):
    return replace_relation_odds(np.where(np.isin(RELATIONS, names), TINY, RELATION_ODDS))


def estimate_with_noiseless_sources(estimator, task, direction_count):
    estimate = estimate_for_task(estimator, task, direction_count)
    quality = np.full(estimate.source_quality.shape, np.sqrt(0.9999 / (direction_count - 1)))
    return estimate._replace(source_quality=quality)


# For each metric and step, the names in mtlsim.tuning to patch and their replacements.
STEPS_BY_METRIC = {
    "error": {
        "class-balancing": {
            "search.decompose_sample": lambda sample, **_: decompose_sample(sample, False)
        },
        "pooled-penalties": {"grid._count_pooled_penalties": lambda *_: 0},
        "penalty-prior": {"search.compute_penalty_log_prior": lambda _, pairs, *__: 0 * pairs.lam},
        "leverage-exemption": {"grid._NEGLIGIBLE_LEVERAGE_ODDS": 1e-100},
        "sharing-prior": {"grid._SHARING_PRIOR_EXPONENT": 0},
        "hierarchical-prior": {"search.compute_hierarchical_priors": get_first_argument},
        "leverage-similarity": {
            "search.compute_leverage_similarities": lambda odds, _: np.ones(len(odds))
        },
        "anchor-penalty": {"anchors._MAX_SHARING_ODDS": TINY},
        "anchor-limit": {"anchors._MAX_SHARING_ODDS": np.inf},
        "anchor-decay": {"anchors._DECAY_DISTANCE": 1e100},
        "label-signs": {"search.estimate_label_signs": lambda _, __, values: np.ones(len(values))},
        "label-optimisation": remove_relations(*RELATIONS[:-1]),
        **{f"{name}-relation": remove_relations(name) for name in RELATIONS},
        "relation-odds": replace_relation_odds(np.ones(len(RELATIONS))),
        "source-quality": {
            "signal_noise.SignalNoiseEstimator.estimate_for_task": estimate_with_noiseless_sources
        },
        "mean-signal": {
            "stacking._select_signal": lambda mask, _, target: np.where(mask, target, target)
        },
        "direction-agreement": {"stacking._compute_log_agreement": lambda *_: 0.0},
        "agreement-outliers": {"stacking._OUTLIER_ODDS": TINY},
        "correlation-shrinkage": {"stacking._shrink_correlation": get_first_argument},
        "separation-limit": {"stacking._limit_default_separation": get_first_argument},
        "loo-dependence": {"stacking._LOO_DEPENDENCE": 0.0},
        "scale-noise": {"stacking._compute_noise_variance": get_first_argument},
        "consensus": {
            "selection._select_consensus_pairs": lambda _, __, posterior: posterior.argmax(axis=1)
        },
        "threshold-shrinkage": {
            "threshold_shrinkage.ThresholdShrinkage.compute_thresholds": (
                lambda _, task, mean_scores: mean_scores[:, task].mean(axis=-1)
            )
        },
        "threshold-shift": {"search.estimate_threshold_shifts": lambda _, signs: 0 * signs},
        "shift-compression": {"threshold_shift.compress_margins": get_first_argument},
        "shift-sharing": {"threshold_shift.compute_hierarchical_priors": get_first_argument},
    },
    "log_loss": {
        "calibration-sharing": {"calibration.compute_hierarchical_priors": get_first_argument},
        "expected-slope": {
            "search.fit_calibration_curves": lambda tasks, _: fit_calibration_curves(tasks, None)
        },
        "two-slopes": {"calibration._LOG_SLOPE_RATIO_STD": 1e-3},
        "compressed-link": {"calibration._COMPRESSIONS": ()},
        "strong-compression": {"calibration._COMPRESSIONS": (3.0,)},
        "slope-correction": {"out_of_fold.OutOfFoldMargins.within_class_std": 1.0},
        "noise-prior": {"calibration._NOISE_ODDS": TINY},
    },
    "estimation_error": {
        "loss-smoothing": {"out_of_fold._KERNEL_BANDWIDTH": 0.0},
        "fold-scaling": {"out_of_fold._compute_scales": lambda folds: np.ones(len(folds))},
        "margin-clipping": {"out_of_fold._clip_margins": get_first_argument},
    },
}
STEPS = {
    step: (metric, replacements)
    for metric, steps in STEPS_BY_METRIC.items()
    for step, replacements in steps.items()
}


def measure_metrics(dataset, replacements):
    """Return each metric's mean over the scored tasks of `dataset`, with `replacements` patched in.

    The log loss uses the training class proportions. The estimation error is the absolute
    difference between the predicted error and the test error.
    """
    sample = Sample.from_arrays(dataset.X, dataset.y, dataset.task)
    with ExitStack() as stack:
        for name, replacement in replacements.items():
            stack.enter_context(patch(f"mtlsim.tuning.{name}", replacement))
        result = tune(sample)
    records = []
    for task, test_set in enumerate(dataset.test_sets):
        error = compute_balanced_error(result.weights[task], result.intercepts[task], *test_set)
        log_odds = [
            label * result.scorer.compute_log_odds(rows, np.full(len(rows), task))
            for label, rows in zip(LABELS, test_set, strict=True)
        ]
        class_losses = [np.logaddexp(0, -values).mean() for values in log_odds]
        records.append(
            {
                "error": error,
                "log_loss": np.average(class_losses, weights=sample.counts[task]),
                "estimation_error": abs(result.predicted_error[task] - error),
            }
        )
    return pd.DataFrame(records).mean()


def iter_changes(problems, seeds, steps):
    """Yield (step, problem, increase of the step's metric on its removal) for each draw."""
    for problem in problems:
        for seed in seeds:
            dataset = problem.draw(seed)
            reference = measure_metrics(dataset, {})
            for step in steps:
                metric, replacements = STEPS[step]
                change = measure_metrics(dataset, replacements)[metric] - reference[metric]
                yield step, f"{problem.name} ({problem.relation})", change


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("steps", nargs="*", choices=list(STEPS), help="default: all steps")
    parser.add_argument("--only", default="", help="select problems whose name contains this text")
    parser.add_argument("--seeds", type=int, nargs=2, default=[0, 6], metavar=("FIRST", "STOP"))
    arguments = parser.parse_args()
    problems = [problem for problem in PROBLEM_SETS["all"] if arguments.only in problem.name]
    if not problems:
        parser.error(f"--only {arguments.only!r} matches no problem")
    with threadpool_limits(1):
        changes = pd.DataFrame(
            iter_changes(problems, range(*arguments.seeds), arguments.steps or list(STEPS)),
            columns=["step", "problem", "change"],
        )
    for step, step_changes in changes.groupby("step", sort=False):
        table = step_changes.groupby("problem")["change"].agg(["mean", "sem"])
        worst = table.loc[table["mean"].idxmax()]
        standard_error = np.linalg.norm(table["sem"]) / len(table)
        print(
            f"{step} ({STEPS[step][0]}): mean {table['mean'].mean():+.4f} +- {standard_error:.4f}, "
            f"worst {worst['mean']:+.4f} +- {worst['sem']:.4f} on {worst.name}"
        )


if __name__ == "__main__":
    main()
