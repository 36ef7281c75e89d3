"""The population term of Maurer's bounds: inner products of the tasks' second moments."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from mtlsim.bounds import embed, gaussian_overlaps
from mtlsim.bounds.overlaps import compute_frobenius_products
from mtlsim.bounds.population import compute_spherical_overlaps
from mtlsim.core.arrays import Array
from mtlsim.data.sampled import get_overlap_row_count
from mtlsim.data.setting import Setting
from mtlsim.measures.measure import Arrays, Measure, Scope, Variable
from mtlsim.measures.trial import Trial
from mtlsim.problem import Isotropic
from mtlsim.problem.targets import BINARY


class BoundMeasure(Measure):
    """A part of Maurer's bounds, which do not hold under label noise or a test shift."""

    def is_enabled(self, setting: Setting) -> bool:
        return setting.model.has_one_distribution


@dataclass(frozen=True)
class PopulationOverlaps(BoundMeasure):
    cache_name = "PopulationOverlaps"
    target_types, needs_theory = (BINARY.name,), True
    scope, seeded, option_key = Scope.VARIANT, False, "bounds"
    variables: ClassVar = {
        "overlaps": Variable(
            "task source_task",
            "Frobenius inner product of two tasks' second-moment matrices of embedded samples",
            summarised=False,
        )
    }

    def compute(self, trial: Trial) -> Arrays:
        source, variants = trial.context.source, range(trial.context.variant_count)
        quantile_function = source.squared_norm_quantile_function
        if source.is_gaussian:
            K = gaussian_overlaps(trial.population, trial.counts).K
        elif quantile_function and isinstance(trial.population.covariance, Isotropic):
            K = compute_spherical_overlaps(trial.population, trial.counts, quantile_function).K
        else:
            K = np.array([_estimate_overlaps(trial, variant) for variant in variants])
        return {"overlaps": K}


def _estimate_overlaps(trial: Trial, variant: int) -> Array:
    """Return the Frobenius inner products [task, task] of the tasks' second-moment matrices.

    They are estimated from a large sample of each class, at the value of beta with index `variant`.
    Only the entries among the correlated features and the constant feature that `embed` appends
    are estimated in full. For the other features, only the diagonal is.
    """
    source, counts = trial.context.source, trial.counts
    p = next(source.iter_class_rows(variant, 0, 0, 1)).shape[1]
    correlated_count = source.correlated_feature_count or p
    block_columns = np.r_[:correlated_count, p]
    blocks = np.zeros((len(counts), correlated_count + 1, correlated_count + 1))
    diagonals = np.zeros((len(counts), p - correlated_count))
    requested_count = get_overlap_row_count(correlated_count)
    for task, label in np.ndindex(counts.shape):
        block, diagonal, row_count = np.zeros_like(blocks[task]), np.zeros_like(diagonals[task]), 0
        for Z in map(embed, source.iter_class_rows(variant, task, label, requested_count)):
            block_features = Z if correlated_count == p else Z[:, block_columns]
            block += block_features.T @ block_features
            diagonal += np.square(Z[:, correlated_count:p]).sum(axis=0)
            row_count += len(Z)
        weight = counts[task, label] / counts[task].sum() / row_count
        blocks[task] += weight * block
        diagonals[task] += weight * diagonal
    return compute_frobenius_products(blocks) + diagonals @ diagonals.T
