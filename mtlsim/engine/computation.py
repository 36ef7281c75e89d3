"""Computing measures at one seed or one batch of seeds. No result is read or written here."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from mtlsim.core.arrays import iter_slices
from mtlsim.core.errors import INPUTS_CHANGED_MESSAGE, InputError, MtlsimError
from mtlsim.core.jit import interpret_kernels
from mtlsim.data.setting import Setting
from mtlsim.engine.work_units import SeedBatch, WorkUnit
from mtlsim.learners.setting import collect_variant_keys
from mtlsim.measures import Arrays, Measure, Scope, Trial
from mtlsim.measures.subgrid import Subgrid
from mtlsim.measures.trial import Replicate, SettingContext
from mtlsim.problem import Hyperparameters
lazy from mtlsim.study import Study

# The most classifier weights in memory at a time. A grid with more is computed in slices of its
# (lambda, gamma) pairs.
_MAX_WEIGHT_FLOATS = 2**21


class Failure(NamedTuple):
    message: str
    traceback_text: str = ""
    # Whether a retry may succeed, as after a kill for lack of memory. Only then is a job retried.
    is_transient: bool = False


@dataclass(frozen=True)
class WorkRequest:
    """The measures (quantities) to compute in part of one setting's grid, with their inputs.

    It refers to no file, so it can be sent to any worker.
    """

    setting_key: str
    setting_label: str  # for messages
    subgrid: Subgrid
    measure_keys: dict[Measure, str]
    # The results that depend on no seed, such as the theory's, by `Measure.key`.
    precomputed_results: dict[str, Arrays]
    feature_count: int
    seed_batch: SeedBatch

    @classmethod
    def from_work_unit(
        cls,
        work_unit: WorkUnit,
        measure_keys: dict[Measure, str],
        precomputed_results: dict[str, Arrays],
    ) -> Self:
        setting = work_unit.setting
        return cls(
            setting.key,
            str(setting),
            work_unit.subgrid,
            {measure: measure_keys[measure] for measure in work_unit.measures},
            precomputed_results,
            setting.dimensions.p,
            work_unit.seed_batch,
        )

    def select_measures(self, measures: Iterable[Measure]) -> Self:
        measure_keys = {measure: self.measure_keys[measure] for measure in measures}
        return replace(self, measure_keys=measure_keys)


def compute_measures(
    study: Study, setting: Setting, subgrid: Subgrid, measures: Sequence[Measure]
) -> dict[Measure, Arrays]:
    """Compute `measures` of `study` in this process, at the first seed of `subgrid`.

    Return each measure's arrays by variable name, as `Measure.compute` returns them.
    """
    context = load_context(
        setting, subgrid.variant_values, study.is_implicit, study.measures, study.is_tiny
    )
    replicate = Replicate(context, subgrid.pairs, subgrid.seeds[0], {})
    return compute_replicate(replicate, measures, setting.dimensions.p)


def load_context(
    setting: Setting,
    variant_values: tuple[float, ...],
    is_implicit: bool,
    measures: tuple[Measure, ...],
    is_tiny: bool = False,
) -> SettingContext:
    """Load the data source of `setting`, and return it with what computing `measures` needs.

    `variant_values` are the values of the parameter that moves the class means, such as beta.
    `is_implicit` is whether the study has `sampler: implicit`, and `is_tiny` is `Study.is_tiny`.
    """
    model = setting.model
    used_values = variant_values if setting.has_variants else ()
    source = model.build_source(used_values)
    if not setting.is_unchanged():
        raise MtlsimError(f"Cannot load the data at {setting}. {INPUTS_CHANGED_MESSAGE}")
    return SettingContext(
        source,
        setting.counts,
        len(variant_values),
        is_implicit,
        measures,
        frozenset(measure for measure in measures if not measure.is_enabled(setting)),
        tuple(f"{model.variant_parameter} = {value}" for value in used_values),
        setting.scales,
        variant_keys=collect_variant_keys(setting, used_values),
        is_tiny=is_tiny,
    )


def create_trial(context: SettingContext, pairs: Hyperparameters, seed: int = 0) -> Trial:
    """Return the `Trial` (the argument of `Measure.compute`) for `seed` and all of `pairs`.

    Use it to access one seed's sample, or to evaluate (lambda, gamma) pairs that are not on the
    grid.
    """
    return Trial(Replicate(context, pairs, seed, {}), slice(None))


def compute_replicate(
    replicate: Replicate, measures: Iterable[Measure], feature_count: int
) -> dict[Measure, Arrays]:
    """Compute `measures` on `replicate`, the data of one seed or one batch of seeds.

    `replicate` caches intermediate results, so successive calls share their work.
    """
    with interpret_kernels(replicate.context.is_tiny):
        results = _compute_in_slices(replicate, list(measures), feature_count)
    for measure, arrays in results.items():
        validate_result_shapes(measure, arrays, replicate)
    return results


def _compute_in_slices(
    replicate: Replicate, measures: list[Measure], feature_count: int
) -> dict[Measure, Arrays]:
    """Compute `measures` for as many (lambda, gamma) pairs at a time as fit in memory."""
    context = replicate.context
    cell_measures = [measure for measure in measures if measure.scope == Scope.CELL]
    pair_count = len(replicate.pairs)
    max_slice_size: float = pair_count
    if cell_measures and cell_measures[0].seeded:
        width = feature_count * context.target_type.score_count
        if context.is_implicit:
            width = replicate.class_solver.mean_differences.shape[-1]
        max_slice_size = _MAX_WEIGHT_FLOATS / (context.variant_count * len(context.counts) * width)
    slices: dict[Measure, list[Arrays]] = {measure: [] for measure in cell_measures}
    for pair_slice in iter_slices(pair_count, max_slice_size):
        trial = replicate.get_trial(pair_slice)
        for measure, parts in slices.items():
            parts.append(trial[measure])
    full_trial = Trial(replicate, slice(None))
    return {
        measure: _concatenate_pairs(slices[measure]) if measure in slices else full_trial[measure]
        for measure in measures
    }


def _concatenate_pairs(parts: list[Arrays]) -> Arrays:
    if len(parts) == 1:
        return parts[0]
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def validate_result_shapes(measure: Measure, arrays: Arrays, replicate: Replicate) -> None:
    """Raise InputError unless `arrays` have the shapes that `measure` declares.

    An array of the right size but another shape would be stored in the wrong cells.
    """
    leading_shape = (len(replicate.pairs), replicate.context.variant_count)[2 - measure.scope :]
    if replicate.seed_batch:
        leading_shape = (len(replicate.seed_batch), *leading_shape)
    for name, variable in measure.variables.items():
        expected_shape = leading_shape + replicate.context.get_variable_shape(variable)
        if (shape := np.shape(arrays.get(name, ()))) != expected_shape:
            raise InputError(
                f"{type(measure).__name__}.compute returned {name!r} with shape {shape}; "
                f"expected {expected_shape}."
            )
