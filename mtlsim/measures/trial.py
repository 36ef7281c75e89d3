"""The inputs of a measure: for a data setting, for one seed, and for some (lambda, gamma) pairs."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from mtlsim import lssvm
from mtlsim.core.arrays import Array, IntegerArray
from mtlsim.core.errors import InputError
from mtlsim.data import Source, TrainTestSplit
from mtlsim.data.source import Evaluator
from mtlsim.learners.setting import CellSetting, make_read_only
from mtlsim.lssvm.implicit import ImplicitReplicate, SolveTarget
from mtlsim.lssvm.implicit.sampler import validate_no_scales
from mtlsim.lssvm.solver_selection import AnySolver
from mtlsim.measures.measure import Arrays, Dimension, Measure, Scope, Variable, collect_dimensions
from mtlsim.problem import Hyperparameters, Population, Sample
from mtlsim.problem.covariances import build_covariance_matrices
from mtlsim.problem.hyperparameters import TaskScales
from mtlsim.problem.regression import RegressionPopulation
from mtlsim.problem.targets import CONTINUOUS, TargetType, get_target_type
from mtlsim.user_code.call_monitor import run_user_code


@dataclass(frozen=True)
class SettingContext:
    """The data source and sample counts of one data setting, at some values of beta (variants).

    It refers to no files, so it can be sent to any worker.
    """

    source: Source
    counts: IntegerArray  # the number of training samples in each class, [task, label]
    variant_count: int
    is_implicit: bool  # whether the study has `sampler: implicit`
    measures: tuple[Measure, ...]  # all measures of the study
    disabled_measures: frozenset[Measure] = frozenset()  # skipped here; their results are NaN
    variant_names: tuple[str, ...] = ()  # for messages, such as "beta = 0.5"
    scales: TaskScales | None = None  # each task's factors on lambda and gamma; None if all are 1
    variant_keys: tuple[dict[str, Any], ...] = ()  # the data keys of each variant, for oracles
    is_tiny: bool = False  # see `Study.is_tiny`

    @cached_property
    def population(self) -> Population:
        return self.source.compute_population()

    @cached_property
    def regression_population(self) -> RegressionPopulation:
        return self.source.compute_regression_population()

    @property
    def known_population(self) -> Population | RegressionPopulation | None:
        """The population for the target type, or None if the source cannot describe it."""
        if not self.source.has_population:
            return None
        return self.regression_population if self.target_type is CONTINUOUS else self.population

    def build_cell_setting(self, variant: int) -> CellSetting:
        """Return the `setting` of a learner or its theory, at the beta with index `variant`."""
        return CellSetting(
            make_read_only(self.counts),
            self.variant_keys[variant],
            variant,
            lambda: self.known_population,
            lambda: self._covariance_matrices,
        )

    @cached_property
    def _covariance_matrices(self) -> Array:
        population = self.known_population
        assert population
        return make_read_only(build_covariance_matrices(population.covariance, population.p))

    @property
    def target_type(self) -> TargetType:
        return get_target_type(self.counts.shape[1])

    @cached_property
    def _dimensions(self) -> dict[str, Dimension]:
        return collect_dimensions(self.measures, self.target_type)

    def get_variable_shape(self, variable: Variable) -> tuple[int, ...]:
        """Return the shape of `variable` for a single beta, lambda, gamma and seed."""
        return variable.get_shape(self._dimensions, len(self.counts))

    def get_solve_targets(self, replicate: Replicate) -> list[SolveTarget]:
        """Return a description of every LS-SVM fit that the measures make at `replicate.pairs`.

        The implicit sampler simulates training without drawing samples, and is exact only for these
        fits. They do not depend on the seed, so the latest list is cached for the next replicate.
        """
        pairs, cache = replicate.pairs, self._solve_target_cache
        # Some targets depend on predicted values, such as optimal labels, whose rounding may differ
        # if they are recomputed instead of read from the store. The implicit sampler draws along
        # the targets' solutions, so the cache key includes which results were precomputed.
        key = pairs.lam.tobytes(), pairs.gamma.tobytes(), frozenset(replicate.precomputed_results)
        if (targets := cache.get(key)) is None:
            trial = Trial(replicate, slice(None))
            targets = [
                target
                for measure in self.measures
                if measure.has_solve_targets
                for target in measure.get_solve_targets(trial)
            ]
            cache.clear()
            cache[key] = targets
        return targets

    @cached_property
    def _solve_target_cache(self) -> dict[Hashable, list[SolveTarget]]:
        return {}


@dataclass(frozen=True)
class Replicate:
    """One seed's data and its LS-SVM solver for all (lambda, gamma) `pairs`, computed lazily.

    If `seed_batch` is not empty, `data` and `solver` have those seeds on a leading axis instead.
    Unless `pairs` has its own scales, it is given those of `context`.
    """

    context: SettingContext
    pairs: Hyperparameters
    seed: int
    # The results of the measures that do not depend on the seed, by `Measure.key`.
    precomputed_results: dict[str, Arrays]
    cache: dict[Hashable, Any] = field(default_factory=dict)  # shared by its `Trial` objects
    seed_batch: Sequence[int] = ()

    def __post_init__(self) -> None:
        if self.context.scales and not self.pairs.scales:
            object.__setattr__(self, "pairs", replace(self.pairs, scales=self.context.scales))

    def get_trial(self, pair_slice: slice) -> Trial:
        """Return the input of `Measure.compute` for the (lambda, gamma) in `pairs[pair_slice]`.

        The latest trial is reused, so that measures computed in separate calls share its cache.
        """
        if self.cache.get("pair_slice") != pair_slice:
            self.cache.update(pair_slice=pair_slice, trial=Trial(self, pair_slice))
        return self.cache["trial"]

    @cached_property
    def split(self) -> TrainTestSplit:
        return self.context.source.draw_split(self.seed, self.context.counts)

    @cached_property
    def test_sample(self) -> Sample:
        return self.split.build_test_sample()

    @cached_property
    def data(self) -> tuple[Sample | ImplicitReplicate, Evaluator]:
        """The training data, and the function that computes test statistics of classifiers."""
        source, counts = self.context.source, self.context.counts
        if self.seed_batch:
            return source.draw_seed_batch(self.seed_batch, counts)
        if self.context.is_implicit:
            assert source.exact_evaluator is not None
            training_data = ImplicitReplicate(self.context.population, counts, self.seed)
            return training_data, source.exact_evaluator
        return self.split.sample, self.split.evaluator

    @cached_property
    def solver(self) -> AnySolver:
        """The LS-SVM solver for the training data, with each task's labels centred to mean 0."""
        training_data, _ = self.data
        if isinstance(training_data, Sample):
            return lssvm.prepare(training_data, self.pairs).with_centred_labels()
        validate_no_scales(self.pairs)
        return training_data.build_solver(self.context.get_solve_targets(self))

    @property
    def class_solver(self) -> lssvm.Solver:
        """`solver`, for measures that need two classes without label noise."""
        if not isinstance(self.solver, lssvm.Solver):
            raise InputError(
                f"class_solver needs two classes and label_noise: 0, but counts is "
                f"{self.context.counts.tolist()} or the labels are noisy. Use solver instead."
            )
        return self.solver


class Trial:
    """The computation context that `Measure.compute` receives.

    It is not a repetition of an experiment, but a view of one `Replicate` at a slice of its
    (lambda, gamma) `pairs`. It provides the data and the solver, the results of another measure as
    `trial[measure]`, and a cache for intermediate values that measures share.
    """

    def __init__(self, replicate: Replicate, pair_slice: slice) -> None:
        self.replicate, self._pair_slice = replicate, pair_slice
        self.context, self.counts = replicate.context, replicate.context.counts
        self.pairs, self.seed = replicate.pairs[pair_slice], replicate.seed
        self._cache: dict[Hashable, Any] = {}

    @property
    def population(self) -> Population:
        return self.context.population

    @property
    def sample(self) -> Sample:
        """The training samples. They are unavailable with `sampler: implicit`, which draws none."""
        sample, _ = self.replicate.data
        assert isinstance(sample, Sample)
        return sample

    @property
    def evaluator(self) -> Evaluator:
        """The function that computes the test statistics of linear classifiers."""
        return self.replicate.data[1]

    @property
    def test_sample(self) -> Sample:
        """The seed's test samples, which are the same for every measure."""
        return self.replicate.test_sample

    @property
    def solver(self) -> AnySolver:
        """The LS-SVM solver for the training data. Class labels are centred in each task."""
        return self.replicate.solver

    def __getitem__(self, measure: Measure) -> Arrays:
        """Return the variables of `measure` for this trial, computing them at most once."""
        if measure in self.context.disabled_measures:
            grid_shape = (len(self.pairs), self.context.variant_count)[2 - measure.scope :]
            return {
                name: np.full(grid_shape + self.context.get_variable_shape(variable), np.nan)
                for name, variable in measure.variables.items()
            }
        is_per_cell = measure.scope == Scope.CELL
        precomputed = self.replicate.precomputed_results.get(measure.key)
        if precomputed is not None:
            if is_per_cell:
                return {name: values[self._pair_slice] for name, values in precomputed.items()}
            return precomputed
        if measure.is_user_defined:
            with run_user_code(measure.key, f"measure {type(measure).__name__!r}"):
                return self.get_cached(measure.compute, per_replicate=not is_per_cell)
        return self.get_cached(measure.compute, per_replicate=not is_per_cell)

    def get_cached[T](self, compute: Callable[[Trial], T], per_replicate: bool = False) -> T:
        """Return `compute(trial)`, memoised for this trial.

        With `per_replicate`, `compute` receives a trial at all (lambda, gamma) pairs of the seed,
        and every trial of that seed shares the result.
        """
        cache = self.replicate.cache if per_replicate else self._cache
        # Bound methods of equal measures compare unequal, so they are keyed by `Measure.key`.
        owner = getattr(compute, "__self__", None)
        key = (owner.key, compute.__name__) if isinstance(owner, Measure) else compute
        if key not in cache:
            cache[key] = compute(Trial(self.replicate, slice(None)) if per_replicate else self)
        return cache[key]
