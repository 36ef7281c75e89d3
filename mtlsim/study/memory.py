"""Estimates of a study's memory and disk use, from the sizes of its largest arrays.

k is the number of tasks, p the number of features and n the number of training samples.
"""

import math
from collections.abc import Iterable

from mtlsim.data.setting import Setting
from mtlsim.measures import Measure
from mtlsim.measures.plugin import count_families
from mtlsim.measures.subgrid import Subgrid
from mtlsim.study.study import Study

# Baseline memory of one process: the interpreter, the libraries and temporary arrays.
PROCESS_BYTES = 380 * 2**20


def compute_stored_bytes(
    study: Study, measures: Iterable[Measure], subgrid: Subgrid, task_count: int
) -> int:
    """Return the bytes of one setting's uncompressed results of `measures` over `subgrid`.

    `subgrid` is a (beta, lambda, gamma, seed) grid, and `task_count` the setting's number of tasks.
    """
    family_sizes = study.family_sizes if measures is study.measures else count_families(measures)
    return sum(
        family_size * measure.count_stored_bytes(subgrid, study.dimensions, task_count)
        for measure, family_size in family_sizes.items()
    )


def compute_bytes_per_seed(study: Study, task_count: int) -> int:
    """Return the size of one seed's results in one setting, including the theory's results."""
    return compute_stored_bytes(
        study, study.measures, study.subgrid.with_seeds(range(1)), task_count
    )


def estimate_job_bytes(study: Study, setting: Setting) -> int:
    """Return the peak memory of any job that computes `setting`."""
    # The estimate is requested for each part of a split work unit, so cache it.
    cache = vars(study).setdefault("_job_bytes", {})
    if setting.key not in cache:
        cache[setting.key] = _compute_job_bytes(study, setting)
    return cache[setting.key]


def _compute_job_bytes(study: Study, setting: Setting) -> int:
    dimensions, variant_count = setting.dimensions, len(study.subgrid.variant_values)
    k, p, n = dimensions.task_count, dimensions.p, int(setting.counts.sum())
    float_count = (
        {"commuting": k + 8, "dense": 14 * k + 4}.get(dimensions.covariance_kind, 0) * p * p
    )
    if dimensions.covariance_kind == "dense":  # the count above is for two classes
        float_count += 4 * k * max(setting.counts.shape[1] - 2, 0) * p * p
    elif setting.model.has_test_shift and dimensions.covariance_kind == "commuting":
        float_count += 14 * k * p * p  # the two distributions may have different eigenbases
    if dimensions.covariance_kind == "diagonal":
        float_count += (20 + 8 * variant_count) * k * p
    float_count += 3 * dimensions.test_row_count * p + 12 * variant_count * k * k
    if study.is_implicit:
        direction_count = estimate_implicit_direction_count(setting, study.subgrid)
        float_count += (
            8 * direction_count * direction_count
            + 6 * study.subgrid.cell_count * k * direction_count
        )
    elif study.seeds:
        float_count += (
            4 * n * p
            + (2 * k + 8) * min(p, n + 3 * k) ** 2
            + 8 * variant_count * study.target_type.score_count * (n + k * p)
        )
    float_count += max(
        measure.estimate_peak_floats(setting, variant_count) for measure in study.family_sizes
    )
    return PROCESS_BYTES + 8 * float_count + 4 * compute_bytes_per_seed(study, k)


def estimate_implicit_direction_count(setting: Setting, subgrid: Subgrid) -> int:
    """Estimate how many basis vectors the implicit sampler needs to solve for the classifier.

    The count grows with the square root of the linear system's condition number, so it is set by
    the weakest regularisation in `subgrid`. It is at most the number of features.
    """
    k, p = setting.dimensions.task_count, setting.dimensions.p
    min_penalty = subgrid.pairs.compute_min_penalty(k, p)
    condition_number = 1 + math.sqrt(p * float(setting.counts.sum())) / min_penalty
    return int(min(p, k * (4 + min(800, 6 * math.sqrt(condition_number)))))
