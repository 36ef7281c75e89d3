"""A hierarchical prior, through which the tasks share their evidence about a discrete parameter.

Each task either uses a value that is common to all tasks or, with a small probability, draws its
value independently. So the other tasks' evidence becomes a task's prior, and the influence of any
single task is bounded.
"""

from collections.abc import Sequence

import numpy as np

from mtlsim.core.arrays import Array
from mtlsim.problem import Hyperparameters
from mtlsim.tuning.grid import SHARING_ODDS
from mtlsim.tuning.log_space import compute_log_softmax, compute_log_sum

_MIN_LEVERAGE_ODDS = 1e-12  # keeps the logarithm finite for constant rows, whose leverage is 0


def compute_independence_probability(task_count: int) -> float:
    """Return the prior probability that a task's hyperparameter is independent of the others'.

    Otherwise the hyperparameter, such as (lambda, gamma), has one value common to all tasks.
    """
    return 1 / task_count**2


def compute_hierarchical_priors(
    log_priors: Array, log_evidence: Array, similarities: Array | float = 1.0
) -> Array:
    """Return each task's log prior of a discrete parameter, given the others' `log_evidence`.

    `log_priors`, `log_evidence` and the result have the shape [task, parameter axes...]. A task
    uses the parameter value common to all tasks, or an independent one. The probability of the
    latter is divided by the task's entry in `similarities`, which lie between 0 and 1.
    """
    axes = tuple(range(1, log_priors.ndim))
    min_probability = compute_independence_probability(len(log_priors))
    independence = min_probability / np.maximum(np.atleast_1d(similarities), min_probability)
    independence = np.expand_dims(independence, axes)
    # A task that is certainly independent of the others gives log(0) = -inf, which is valid.
    with np.errstate(divide="ignore"):
        log_priors, log_dependence = (
            compute_log_softmax(log_priors, axis=axes),
            np.log1p(-independence),
        )
    log_ratios = log_evidence - compute_log_sum(log_priors + log_evidence, axis=axes)
    log_factors = np.logaddexp(log_dependence + log_ratios, np.log(independence))
    common = compute_log_softmax(log_priors + log_factors.sum(axis=0) - log_factors, axis=axes)
    return np.logaddexp(log_dependence + common, np.log(independence) + log_priors)


def compute_leverage_similarities(leverage_odds: Sequence[Array], pairs: Hyperparameters) -> Array:
    """Return each task's similarity to the others: 1, falling to 0 as its leverage exceeds theirs.

    When tasks are pooled, rows from one distribution have similar leverage. A task with much higher
    leverage, such as a noisy target with a clean source, varies in directions where the pooled
    scatter is small. The other tasks' scatter and regularisation then do not suit that task.
    `leverage_odds` are h / (1 - h) for the mean leverage h, at each of the (lambda, gamma) `pairs`.
    """
    task_count = len(leverage_odds)
    is_pooled = pairs.lam >= task_count * SHARING_ODDS[-1]
    # Compare only (lambda, gamma) pairs that pool the tasks. At a smaller lambda, a task's leverage
    # mostly reflects its number of rows.
    if task_count == 1 or not is_pooled.any():
        return np.ones(task_count)
    log_odds = np.log(np.maximum(leverage_odds, _MIN_LEVERAGE_ODDS))[:, is_pooled].mean(axis=1)
    medians = [np.median(np.delete(log_odds, task)) for task in range(task_count)]
    return np.exp(-((log_odds - medians).clip(min=0) ** 2))
