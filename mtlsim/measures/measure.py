"""The base class of measures, and the types that declare their variables."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Self

lazy import xarray as xr

from mtlsim.core.arrays import Array
from mtlsim.core.hashing import hash_json
from mtlsim.core.paths import RESULTS_STORE
from mtlsim.measures.subgrid import Subgrid
from mtlsim.problem.targets import BINARY, TARGET_TYPE_NAMES, TargetType
from mtlsim.statistics.moments import MomentsByName, NamedArrays, SeedFunction
from mtlsim.user_code.fingerprint import compute_fingerprint
lazy from mtlsim.data.setting import Setting
lazy from mtlsim.lssvm.implicit import SolveTarget
lazy from mtlsim.measures.trial import Trial

Arrays = dict[str, Array]  # by variable name
type SeedReducer = Callable[[SeedFunction], MomentsByName]


class Scope(IntEnum):
    """The grid axes on which a measure depends within a setting (one choice of data parameters).

    The value is the number of leading axes of the arrays that `Measure.compute` returns.
    """

    SETTING = 0  # depends on none of beta, lambda and gamma
    VARIANT = 1  # depends on beta: arrays are [variant, ...], one variant for each beta
    CELL = 2  # also depends on each (lambda, gamma) pair: arrays are [pair, variant, ...]


class Dimension(NamedTuple):
    """A dimension of result arrays, such as `task` or `label`, that is not in the study's grid."""

    long_name: str
    values: Sequence[Any] | None = None  # the coordinates; None means one for each task


class Variable(NamedTuple):
    """The dimensions and description of one result array that a study computes and stores."""

    dims: str  # the dimensions after the grid axes, separated by spaces, such as "task label"
    long_name: str
    # Whether the study's summary includes this variable: as its mean over seeds, or unchanged if it
    # does not depend on the seed.
    summarised: bool = True

    def get_shape(self, dimensions: dict[str, Dimension], task_count: int) -> tuple[int, ...]:
        """Return the sizes of `dims`, looked up in `dimensions`.

        A dimension without coordinates has the size `task_count`.
        """
        return tuple(len(dimensions[dim].values or range(task_count)) for dim in self.dims.split())


class Home(NamedTuple):
    """The Zarr store, and the position in its arrays, to which a `Measure` writes its results.

    Several measures can fill one array at different `indices`: a learner has one measure for each
    combination of its hyperparameters.
    """

    store: str  # the path, relative to the study's output directory
    axes: dict[str, tuple[Any, ...]]  # the store's additional axes, which come just before `seed`
    indices: dict[str, int]  # the measure's index on each of `axes`


@dataclass(frozen=True)
class Measure(ABC):
    """A group of variables that a study computes and stores together.

    A subclass must implement:

    - `variables`: the declaration of each array that it records.
    - `of(options)`: return an instance if the study enables the measure.
    - `compute(trial)`: return those arrays.

    It may also override:

    - Axes: `scope`, `seeded`, `dimensions` and `home`.
    - Data: `target_types` and `needs_theory`.
    - Options and validation: `option_fields`, `option_key`, `is_enabled` and `validate_setting`.
    - Summary: `summaries`, `iter_seed_statistics`, `summarise`, `finalise_summary`, `csv_columns`
      and `get_store_attributes`.
    - Speed and memory: `stacks` and `estimate_peak_floats`.
    - Implicit sampler: `needs_rows`, and `has_solve_targets` with `get_solve_targets`.
    - Stopping rule: `monitored_variable` and `get_predicted_std_variable`.

    Its dataclass fields are its parameters and the measures on which it depends. The fields, in
    order, and `version` form the cache key, so increment `version` whenever the values change.
    """

    cache_name: ClassVar[str]  # replaces the class name in cache keys; it is not inherited
    version: ClassVar[int] = 1
    scope: ClassVar[Scope] = Scope.CELL
    seeded: ClassVar[bool] = True  # whether the values depend on the seed
    target_types: ClassVar[tuple[str, ...]] = TARGET_TYPE_NAMES  # those that it supports
    needs_theory: ClassVar[bool] = False  # whether the data model must have a theory
    # Whether `compute` reads the training samples, which `sampler: implicit` never generates.
    needs_rows: ClassVar[bool] = False
    has_solve_targets: ClassVar[bool] = False  # whether it implements `get_solve_targets`
    variables: ClassVar[dict[str, Variable]]
    # The dimensions that `variables` use besides the built-in task, source_task and label.
    dimensions: ClassVar[dict[str, Dimension]] = {}
    summaries: ClassVar[dict[str, str]] = {}  # the long name of each variable added to the summary
    # The summary variables that get one column of summary.csv for each value of their extra
    # dimension, such as one for each bound.
    csv_columns: ClassVar[tuple[str, ...]] = ()
    option_fields: ClassVar[dict[str, Any]] = {}  # keys added to the study file, as (type, Field)
    # The variable that the stopping rule monitors: seeds are added until its standard error is
    # within the study's `precision`.
    monitored_variable: ClassVar[str] = ""
    option_key: ClassVar[str] = ""  # the study key that enables the measure, for error messages

    @classmethod
    def of(cls, options: Any) -> Self | None:
        """Return an instance configured by the parsed study file `options`, or None if disabled.

        The study also computes every measure on which that instance depends.
        """
        return None

    @classmethod
    def supports_data(cls, target_type: TargetType, has_theory: bool) -> bool:
        """Return whether the measure applies to a data model with these properties."""
        return target_type.name in cls.target_types and (has_theory or not cls.needs_theory)

    @classmethod
    def get_cache_name(cls) -> str:
        """Return the `cache_name` that this class itself declares, or else its class name."""
        return vars(cls).get("cache_name", cls.__name__)

    @abstractmethod
    def compute(self, trial: Trial) -> Arrays:
        """Return an array for each of `variables`, by name, computed from `trial`.

        `scope` gives the leading axes, over (lambda, gamma) pairs and values of beta. The
        variable's `dims` give the others.
        """

    def is_enabled(self, setting: Setting) -> bool:
        """Return whether the measure applies to `setting`.

        Its variables are NaN where it does not, and are omitted if it applies to no setting.
        """
        return True

    def stacks(self, setting: Setting) -> bool:
        """Return whether `compute` can process several seeds at once in `setting`, along axis 0."""
        return False

    def get_predicted_std_variable(self, setting: Setting) -> str:
        """Return the name of the variable that predicts how much the error varies over seeds.

        It holds a standard deviation, used to estimate how many seeds reach the study's target
        standard error. Return "" if this measure has no such variable in `setting`.
        """
        return ""

    def validate_setting(self, setting: Setting) -> None:  # noqa: B027
        """Raise `InputError` if the measure is requested but cannot be computed in `setting`."""

    def estimate_peak_floats(self, setting: Setting, variant_count: int) -> int:
        """Return the peak number of floats that `compute` holds in memory in `setting`.

        Return 0 if that is small compared with one seed's data. `variant_count` is the number of
        values of beta computed together.
        """
        return 0

    def get_solve_targets(self, trial: Trial) -> Iterable[SolveTarget]:
        """Return a description of each LS-SVM fit that `compute` makes at `trial.pairs`.

        The implicit sampler simulates training without drawing samples, and is exact only for fits
        declared here. This is called only if `has_solve_targets` is true. The result is reused for
        every seed of the setting, so it must not depend on the seed.
        """
        return ()

    def get_store_attributes(self) -> dict[str, Any]:
        """Return the metadata that this measure adds to the `attrs` of the stored results."""
        return {}

    @classmethod
    def iter_seed_statistics(cls, seeds: xr.Dataset) -> NamedArrays:
        """Yield (name, value per seed) for the statistics that `summarise` averages over seeds.

        `seeds` has the results' variables for a batch of seeds. The moments are computed while
        the results are assembled, so `over_seeds(cls.iter_seed_statistics)` reads no cell again.
        """
        yield from ()

    @classmethod
    def summarise(cls, results: xr.Dataset, over_seeds: SeedReducer) -> NamedArrays:
        """Yield the name and value of each summary statistic of `results`.

        `results` is a slice of the stored results that has every lambda, gamma, seed and task.
        `over_seeds(f)` calls `f` on each batch of seeds, and returns the `Moments` over all seeds
        of each array that `f` yields. A measure without `summaries` need not override this method:
        the summary then has `<name>_mean` and `<name>_mcse` for its variables.
        """
        yield from ()

    @classmethod
    def finalise_summary(cls, summary: xr.Dataset) -> NamedArrays:
        """Yield (name, statistic) for statistics that need the `summary` of the full grid."""
        yield from ()

    @property
    def title(self) -> str:
        """The name of the measure in messages."""
        return next(iter(self.variables))

    @property
    def is_user_defined(self) -> bool:
        return not type(self).__module__.startswith("mtlsim.")

    @property
    def home(self) -> Home:
        """The Zarr store, and the position in it, to which this measure's results are written."""
        return Home(RESULTS_STORE, {}, {})

    @property
    def axis_mask(self) -> tuple[bool, ...]:
        """Whether the measure depends on beta, lambda, gamma and seed, the axes of a `Subgrid`."""
        is_per_cell = self.scope == Scope.CELL
        return self.scope != Scope.SETTING, is_per_cell, is_per_cell, self.seeded

    def project_subgrid(self, subgrid: Subgrid) -> Subgrid:
        """Return `subgrid` with the placeholder (0,) on each axis that the measure does not use."""
        return subgrid.project(self.axis_mask)

    def count_stored_bytes(
        self, subgrid: Subgrid, dimensions: dict[str, Dimension], task_count: int
    ) -> int:
        """Return the size of the uncompressed results over `subgrid`, for `task_count` tasks."""
        shapes = (
            variable.get_shape(dimensions, task_count) for variable in self.variables.values()
        )
        return 8 * math.prod(self.project_subgrid(subgrid).shape) * sum(map(math.prod, shapes))

    @cached_property
    def dependencies(self) -> tuple[Measure, ...]:
        """The measures that this one needs, directly or indirectly, in topological order."""
        ordered: list[Measure] = []
        for value in self._get_field_values():
            if isinstance(value, Measure):
                ordered += [*value.dependencies, value]
        return tuple(dict.fromkeys(ordered))

    @cached_property
    def key(self) -> str:
        """The cache key: a hash of the class, `version` and the fields."""
        field_hashes = [
            value.key if isinstance(value, Measure) else compute_fingerprint(value)
            for value in self._get_field_values()
        ]
        # Users cannot be expected to increment `version`, so the code of their class is hashed too.
        code_hash = compute_fingerprint(type(self)) if self.is_user_defined else ""
        return hash_json([self.get_cache_name(), self.version, code_hash, field_hashes])

    def _get_field_values(self) -> list[Any]:
        """Return the values to hash in the cache key: all instance attributes but cached ones."""
        return [
            value
            for name, value in vars(self).items()
            # A `cached_property` is recognised by its attribute `attrname`.
            if not hasattr(getattr(type(self), name, None), "attrname")
        ]


def collect_dimensions(
    measures: Iterable[Measure], target_type: TargetType = BINARY
) -> dict[str, Dimension]:
    """Return, by name, the dimensions task, source_task, label and any that `measures` add."""
    dimensions = {
        "task": Dimension("Task"),
        "source_task": Dimension("Second task of a pair"),
        "label": Dimension("Class", target_type.labels),
    }
    for measure in measures:
        dimensions |= measure.dimensions
    return dimensions
