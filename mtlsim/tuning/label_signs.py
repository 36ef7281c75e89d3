"""Detection of tasks whose labels are reversed relative to the other tasks' labels."""

import numpy as np

from mtlsim.core.arrays import Array
from mtlsim.problem import Hyperparameters
from mtlsim.tuning.groups import SampleGroups
from mtlsim.tuning.leave_one_out import LeaveOneOut, compute_task_alignments
from mtlsim.tuning.scatter import Scatter

# The z-score that is needed to conclude that a task's classes are swapped relative to the others'.
_MIN_Z_SCORE = 3.0


def estimate_label_signs(
    scatter: Scatter, groups: SampleGroups, single_task_penalties: Array
) -> Array:
    """Return each task's label sign: -1 if its classes are swapped relative to most tasks, else 1.

    A swap must be statistically significant. `single_task_penalties` [task] are the ridge penalties
    selected for each task alone.
    """
    task_count, precisions = len(groups.counts), 1 / (1 / groups.counts).sum(axis=1)
    # Use lambda = task_count, which weights the shared and task-specific parts equally, and the
    # geometric mean of the ridge penalties of the single-task baselines.
    penalty = np.exp(np.log(single_task_penalties).mean())
    pair = Hyperparameters.grid(task_count, task_count * scatter.p / (2 * penalty))
    alignments = compute_task_alignments(scatter, pair) * np.outer(precisions, precisions)
    np.fill_diagonal(alignments, 0)

    # Spectral clustering splits the tasks in two. The cluster with more samples keeps its labels.
    leading_eigenvector = np.linalg.eigh(alignments)[1][:, -1]
    sign_clusters = np.where(leading_eigenvector < 0, -1.0, 1.0)
    sign_clusters *= np.sign(sign_clusters @ precisions) or sign_clusters[0]
    signs = np.ones(task_count)
    if (sign_clusters > 0).all():
        return signs
    loo = LeaveOneOut(scatter, pair, groups, sign_clusters)
    for task in np.flatnonzero(sign_clusters < 0).tolist():
        loo_scores = loo.compute_scores(task)
        source_scores = loo_scores.scores[0, :, 1:] @ loo_scores.default_coefficients[0, 1:]
        positive, negative = (source_scores[rows] for rows in loo_scores.class_slices)
        # A rare class's standard deviation can be small by chance, so use the larger of the two.
        standard_error = max(positive.std(ddof=1), negative.std(ddof=1)) / np.sqrt(precisions[task])
        if positive.mean() - negative.mean() > _MIN_Z_SCORE * standard_error:
            signs[task] = -1
    return signs
