"""An operation count for work units, which balances the load where nothing has been timed.

The unit is one floating-point operation in a matrix product. The count has the leading terms only;
`cost_estimate` calibrates it by timing real work. In the formulas, k is the number of tasks, n the
number of training samples, p the number of features, and q the dimension that the samples span.
"""

import math
from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from mtlsim.data.sampled import get_overlap_row_count
from mtlsim.data.setting import Setting
from mtlsim.engine.work_units import WorkUnit
from mtlsim.measures import Measure, Plugin, Scope
from mtlsim.measures.bounds import Bounds
from mtlsim.measures.compared_lssvm import ComparedLssvm
from mtlsim.measures.errors import Errors
from mtlsim.measures.optimal_labels import OptimalLabels, OptimalLabelsTheory
from mtlsim.measures.overlaps import PopulationOverlaps
from mtlsim.measures.plugin import count_families
from mtlsim.measures.refined import FiniteSizeCorrection
from mtlsim.measures.regression_theory import (
    RegressionMatchedTheory,
    RegressionTheory,
    RegressionTunedTheory,
)
from mtlsim.measures.self_tuning import SelfTuning
from mtlsim.measures.single_task_matched import SingleTaskMatched, SingleTaskMatchedTheory
from mtlsim.measures.single_task_tuned import SingleTaskTunedTheory
from mtlsim.measures.slack import Rademacher
from mtlsim.measures.subgrid import SEED_AXIS, Subgrid
from mtlsim.measures.theory import Theory
from mtlsim.study.memory import estimate_implicit_direction_count

type PluginTimings = dict[str, dict[float, float]]
"""A plugin's measured seconds per grid cell, by plugin key and then by training matrix size."""

_OPERATIONS_PER_SECOND = 5e10  # of one core
_ELEMENT = 100  # the cost of one element of an elementwise NumPy call, in floating-point operations
_CALL = 5e6  # the cost of a Python function of many small NumPy calls, in floating-point operations
_WORK_UNIT_OVERHEAD_SECONDS = 2e-3  # to set a work unit up and save its shard
# Beyond the largest size that was timed, a plugin's time is assumed to grow as the size of the
# training matrix to this power.
_PLUGIN_SCALING_EXPONENT = 1.5
# The number of times that the theory is evaluated to tune a single-task baseline.
_TUNING_PAIR_COUNT = 14
# The quasi-random points for a fit's class error, and how many times more the theory takes.
_ORTHANT_POINT_COUNT, _THEORY_POINT_FACTOR = 128, 16


class _MeasureCounts(NamedTuple):
    """The measures of a work unit, in a form whose size does not grow with a learner's grid."""

    families: tuple[Measure, ...]  # the first member of each; see `count_families`
    # The number of executed measures that take equally long, by the first of them.
    executed: dict[Measure, int]


class _UnitCosts(NamedTuple):
    """The CPU seconds of a work unit, as terms that do not depend on its seeds."""

    fixed: float
    per_seed: float
    per_batch: float = 0.0
    batch_seed_count: int = 1


@dataclass(frozen=True)
class CostModel:
    """Estimates CPU times from operation counts, without calibration to this machine's speed.

    The time of a plugin, such as a user's learner, is interpolated from `plugin_timings` instead.
    """

    is_implicit: bool
    plugin_timings: PluginTimings = field(default_factory=dict)
    # Many settings have the same measures, and the parts of a work unit differ only in their seeds.
    _counts: dict[Hashable, _MeasureCounts] = field(default_factory=dict, init=False, compare=False)
    _costs: dict[Hashable, _UnitCosts] = field(default_factory=dict, init=False, compare=False)

    def __reduce__(self) -> tuple[Any, ...]:
        return CostModel, (self.is_implicit, self.plugin_timings)  # without the caches

    def estimate_seconds(self, work_unit: WorkUnit) -> float:
        """Return the CPU time of computing and saving `work_unit`."""
        key = work_unit.setting.key, work_unit.subgrid[:SEED_AXIS], work_unit.measures
        if (costs := self._costs.get(key)) is None:
            costs = self._costs[key] = self._compute_costs(work_unit)
        seed_count = len(work_unit.subgrid.seeds)
        batch_count = math.ceil(seed_count / costs.batch_seed_count)
        return costs.fixed + seed_count * costs.per_seed + batch_count * costs.per_batch

    def _compute_costs(self, work_unit: WorkUnit) -> _UnitCosts:
        setting, subgrid = work_unit.setting, work_unit.subgrid
        if work_unit.seeded and self.is_implicit:
            seconds = _count_implicit_operations(setting, subgrid) / _OPERATIONS_PER_SECOND
            return _UnitCosts(_WORK_UNIT_OVERHEAD_SECONDS, seconds)
        if (counts := self._counts.get(work_unit.measures)) is None:
            counts = self._counts[work_unit.measures] = self._count_measures(work_unit)
        seconds = sum(
            count * self.estimate_measure_seconds(measure, setting, subgrid)
            for measure, count in counts.executed.items()
        )
        if not work_unit.seeded:
            p = setting.dimensions.p
            moments = setting.dimensions.moment_row_count * p * (2 * p + 5 * _ELEMENT)
            return _UnitCosts(
                _WORK_UNIT_OVERHEAD_SECONDS + moments / _OPERATIONS_PER_SECOND, seconds
            )
        # Each call of a measure has a Python overhead, which a batch of seeds pays only once.
        batch = replace(work_unit, measures=counts.families).seed_batch
        call_seconds = 3 * _CALL * (1 + setting.dimensions.task_count / 4) / _OPERATIONS_PER_SECOND
        seconds += (len(work_unit.measures) - len(batch.measures)) * call_seconds
        seconds += _count_replicate_operations(setting) / _OPERATIONS_PER_SECOND
        batch_seconds = len(batch.measures) * call_seconds
        return _UnitCosts(_WORK_UNIT_OVERHEAD_SECONDS, seconds, batch_seconds, batch.seed_count)

    def _count_measures(self, work_unit: WorkUnit) -> _MeasureCounts:
        first_measures: dict[Hashable, Measure] = {}
        executed = Counter[Measure]()
        for measure in work_unit.executed_measures:
            cost_key: Hashable = measure
            if isinstance(measure, Plugin):
                cost_key = measure.scope, *self.plugin_timings.get(measure.key, {}).items()
            executed[first_measures.setdefault(cost_key, measure)] += 1
        return _MeasureCounts(tuple(count_families(work_unit.measures)), executed)

    def estimate_measure_seconds(
        self, measure: Measure, setting: Setting, subgrid: Subgrid
    ) -> float:
        """Return the CPU time of `measure` at one seed of `subgrid`."""
        if not isinstance(measure, Plugin):
            return _count_measure_operations(measure, setting, subgrid) / _OPERATIONS_PER_SECOND
        cell_count = subgrid.cell_count if measure.scope == Scope.CELL else subgrid.variant_count
        if not (timings := self.plugin_timings.get(measure.key)):
            return cell_count * _CALL / _OPERATIONS_PER_SECOND
        log_sizes, log_seconds = np.log(sorted(timings.items())).T
        log_size = math.log(compute_problem_size(setting))
        extrapolation = _PLUGIN_SCALING_EXPONENT * max(0, log_size - log_sizes[-1])
        return cell_count * math.exp(np.interp(log_size, log_sizes, log_seconds) + extrapolation)


def compute_problem_size(setting: Setting) -> float:
    """Return the number of entries in the training matrix of `setting`."""
    return float(setting.counts.sum() * setting.dimensions.p)


def _count_measure_operations(measure: Measure, setting: Setting, subgrid: Subgrid) -> float:
    """Count the floating-point operations of `measure` at one seed of `subgrid`.

    Drawing and factorising the sample is excluded. Below, k is the task count, p the feature count,
    n the training sample count, and q the dimension that the samples span.
    """
    k, p, n = setting.dimensions.task_count, setting.dimensions.p, float(setting.counts.sum())
    q = min(n, p)
    pair_count, variant_count = subgrid.pair_count, subgrid.variant_count
    match measure:
        case RegressionTheory() if setting.dimensions.pool_sizes:
            return pair_count * _count_correction_operations(setting, variant_count)
        case RegressionMatchedTheory() | RegressionTunedTheory() if setting.dimensions.pool_sizes:
            solve_count = pair_count if measure.scope == Scope.CELL else _TUNING_PAIR_COUNT
            return solve_count * _count_correction_operations(setting, variant_count)
        case Theory() | RegressionTheory():
            return _count_theory_operations(setting, k, pair_count, variant_count)
        case SingleTaskMatchedTheory() | RegressionMatchedTheory():
            return k * _count_theory_operations(setting, 1, pair_count, variant_count)
        case OptimalLabelsTheory():
            return _count_theory_operations(setting, k, pair_count, k * variant_count)
        case SingleTaskTunedTheory() | RegressionTunedTheory():
            return k * _count_theory_operations(setting, 1, _TUNING_PAIR_COUNT, variant_count)
        case FiniteSizeCorrection() if measure.is_enabled(setting):
            theory = _count_theory_operations(setting, k, pair_count, variant_count)
            return theory + pair_count * _count_correction_operations(setting, variant_count)
        case PopulationOverlaps():
            return variant_count * 2 * k * _count_overlap_operations(setting)
        case ComparedLssvm(midpoint=True):
            leverages = len(subgrid.gamma) * 3 * _count_eigh_operations(min(n, k * p))
            thresholds = min(pair_count * 8 * n * q * q, leverages) + 40 * n * q * q
            return _count_fit_operations(setting, subgrid) + thresholds
        case Errors() | ComparedLssvm():
            return _count_fit_operations(setting, subgrid)
        case OptimalLabels():
            return _count_fit_operations(setting, subgrid, solve_count=k)
        case SingleTaskMatched():
            return 2 * _count_fit_operations(setting, subgrid, solve_count=0)
        case Bounds():
            rank = min(k, p)
            svd = 200 * _ELEMENT * rank**2 * min(rank, 9) if k > 2 else 0
            scores = 2 * pair_count * min(variant_count, 3 * k - 2) * n * p
            per_cell = (n + 500) * _ELEMENT + svd
            return (scores + n * p * q + subgrid.cell_count * per_cell) / 2  # mostly in float32
        case Rademacher():
            return variant_count * measure.draw_count * (n * (2 * p + _ELEMENT) + k * _CALL / 5)
        case SelfTuning():
            source_rank = min(q, n - setting.counts.sum(axis=1).max())
            leverages = (30 if n < p else 300) * n * q * source_rank
            return variant_count * ((120 * k + n / 5) * _CALL + leverages)
    return _CALL


def _count_theory_operations(
    setting: Setting, task_count: int, pair_count: int, variant_count: int
) -> float:
    """Count the operations of the theory's fixed-point iteration for `task_count` tasks.

    It is solved at `pair_count` (lambda, gamma) pairs and `variant_count` values of beta.
    """
    k, p = task_count, setting.dimensions.p
    orthants = (
        _THEORY_POINT_FACTOR * pair_count * variant_count * k * _count_orthant_operations(setting)
    )
    if setting.dimensions.covariance_kind == "dense":
        return orthants + pair_count * (10 * _CALL + (k - 0.4) * p * p * (14 * p + 10 * _ELEMENT))
    width = k + (1 if setting.dimensions.covariance_kind == "isotropic" else p)
    return (
        orthants + 10 * _CALL + pair_count * (7 + variant_count) * (500 + 15 * k * width) * _ELEMENT
    )


def _count_correction_operations(setting: Setting, variant_count: int) -> float:
    """Count the operations of the theory's finite-size correction at one (lambda, gamma) pair.

    `variant_count` is the number of values of beta.
    """
    dimensions = setting.dimensions
    k, p = dimensions.task_count, dimensions.p
    if dimensions.pool_sizes:
        row_count = dimensions.test_row_count + 8 * k * p
        return row_count * p * (30 * p + 10 * _ELEMENT) + 20 * k * _CALL
    if setting.model.student_df is not None:
        return k * _CALL / 2
    if dimensions.covariance_kind == "dense":
        per_entry = p * p * (80 * p + 100 * _ELEMENT)
    else:
        per_entry = 250 * _ELEMENT * (1 if dimensions.covariance_kind == "isotropic" else p)
    return k**4 * (per_entry + 1500 * _ELEMENT * variant_count)


def _count_overlap_operations(setting: Setting) -> float:
    """Count the operations of `PopulationOverlaps` for one class and one value of beta.

    That measure is the inner product of two tasks' second-moment matrices, for the error bounds.
    """
    p, covariance_kind = setting.dimensions.p, setting.dimensions.covariance_kind
    if covariance_kind == "isotropic":
        return _CALL
    if covariance_kind == "diagonal":
        return p * _CALL * (0.05 if setting.model.is_gaussian else 2)
    if setting.model.is_gaussian:
        return _count_eigh_operations(p)
    return get_overlap_row_count(p) * p * (p + 8 * _ELEMENT)


def _count_fit_operations(setting: Setting, subgrid: Subgrid, solve_count: int = 1) -> float:
    """Count the operations of training and testing the classifier in every cell of `subgrid`.

    Each cell takes `solve_count` linear solves and one evaluation of the test error.
    """
    dimensions, task_sizes = setting.dimensions, setting.counts.sum(axis=1)
    k, p = dimensions.task_count, dimensions.p
    q = min(p, int(task_sizes.sum()))
    ranks = np.minimum(task_sizes, q)
    right_hand_side_count = subgrid.pair_count * min(subgrid.variant_count, 3 * k - 2)
    solve = 32 * right_hand_side_count * q * float(25 + ranks.sum() - ranks.max())
    if dimensions.test_row_count:
        evaluation = dimensions.test_row_count * (2 * p + 5 * _ELEMENT)
    elif dimensions.covariance_kind in ("isotropic", "diagonal"):
        evaluation = k * (100 + q) * _ELEMENT
    else:
        evaluation = k * ((100 + q) * _ELEMENT + 4 * p * p)
    score_count = setting.model.get_target_type().score_count
    orthants = 0 if dimensions.test_row_count else k * _count_orthant_operations(setting)
    return (
        score_count * (solve_count * solve + subgrid.cell_count * evaluation)
        + subgrid.cell_count * orthants
    )


def _count_orthant_operations(setting: Setting) -> float:
    """Count the operations of one task's class errors, for Gaussian scores of over two classes."""
    score_count = setting.model.get_target_type().score_count
    return _ORTHANT_POINT_COUNT * (score_count - 1) * score_count * 5 * _ELEMENT


def _count_replicate_operations(setting: Setting) -> float:
    """Count the operations of drawing and factorising one seed's sample."""
    dimensions, n = setting.dimensions, float(setting.counts.sum())
    p, q = dimensions.p, min(dimensions.p, n)
    if dimensions.pool_sizes:  # the test samples are only read, not drawn
        sampling = (5 * n + dimensions.test_row_count / 2) * p * _ELEMENT
    else:
        sampling = 5 * (n + dimensions.test_row_count) * p * _ELEMENT
    projection = 8 * p * n * q if n < p else 0
    task_sizes = setting.counts.sum(axis=1).tolist()
    factorisation = sum(_count_eigh_operations(min(size, q)) + _CALL / 3 for size in task_sizes)
    return sampling + projection + n * q * q + factorisation


def _count_implicit_operations(setting: Setting, subgrid: Subgrid) -> float:
    """Count the operations of all measures at one seed of `subgrid`, under `sampler: implicit`.

    That sampler draws only the products with the data matrix that its iterative solver needs.
    """
    k = setting.dimensions.task_count
    direction_count = estimate_implicit_direction_count(setting, subgrid)
    per_task = 6 * _CALL + _count_eigh_operations(direction_count / k)
    per_task += 15 * _ELEMENT * subgrid.cell_count * direction_count
    iteration_count = 6 + direction_count / k / 3
    return iteration_count * k * per_task


def _count_eigh_operations(size: float) -> float:
    return size**2 * (6 * size + 40 * _ELEMENT)
