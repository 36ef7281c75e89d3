"""Recomputing one stored seed of each piece of a user's code, before its results are reused."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from mtlsim.core.hashing import hash_json
from mtlsim.data.setting import Setting
from mtlsim.engine.code_checker import CodeChecker
from mtlsim.engine.cost_model import compute_problem_size
from mtlsim.engine.dependency_log import get_coverage
from mtlsim.engine.probes import are_results_equal
from mtlsim.measures import Arrays, Measure
from mtlsim.measures.learners import LearnerFit
from mtlsim.measures.subgrid import SEED_AXIS, Subgrid
from mtlsim.store.lookup import ResultLookup, StoredResult
from mtlsim.study import Study
from mtlsim.study.revisions import (
    DEPENDENCIES_DIRECTORY,
    Revision,
    VerificationRecord,
    format_dependencies,
    iter_revisions,
)


def verify_revisions(study: Study, checker: CodeChecker) -> Study:
    """Return `study`, set to reuse only the stored results that its user code still reproduces.

    Results are stored by revision: one state of the files, packages and variables that the code
    reads. For each piece of code, recompute a stored seed, and select the first revision whose
    stored result is equal. If there is none, start a new revision. No file is written.
    """
    directory = study.output_directory / DEPENDENCIES_DIRECTORY
    for code in [revision.code for revision in study.revisions]:
        reason = ""
        for revision in iter_revisions(directory, code):
            study = study.with_revision(revision)
            coverage_key = hash_json(list(map(sorted, get_coverage(study, code))))
            verified_key = revision.read_verified_coverage(directory)
            changed_hints = revision.find_changed_hints(directory) if revision.coverages else []
            is_exhaustive = bool(changed_hints) or verified_key not in ("", coverage_key)
            mismatch = _find_mismatch(study, revision, checker, is_exhaustive)
            if mismatch and changed_hints:
                mismatch += f", perhaps because {format_dependencies(changed_hints)} changed"
            reason = reason or revision.reason or mismatch
            if not mismatch:
                break
        # Hash the hints (files that the code may read) again, because the recomputation above may
        # have written some of them.
        verification = VerificationRecord(
            revision.read_hints(), coverage_key if is_exhaustive else verified_key
        )
        study = study.with_revision(replace(revision, verification=verification))
        if reason:
            if revision.coverages:
                action = "The results of an earlier run are used"
            else:
                action = "They are computed again"
            checker.pool.notify(f"The results of {code.title} are outdated: {reason}. {action}.")
    return study


def mark_latest_revisions(study: Study) -> None:
    """Record which revision (state of its inputs) this run uses for each piece of user code.

    Commands that run no user code, such as `mtlsim status`, read this to find the same results.
    """
    for revision in study.revisions:
        revision.mark_latest(study.output_directory / DEPENDENCIES_DIRECTORY)


def _find_mismatch(
    study: Study, revision: Revision, checker: CodeChecker, is_exhaustive: bool
) -> str:
    """Recompute stored results of `revision.code`, and describe the first that differs.

    Return "" if none differs or the code is not deterministic. If `is_exhaustive`, compare one seed
    at every setting and parameter combination, instead of one for each earlier run.
    """
    run_groups = list(_iter_run_groups(study, revision))
    lookup = ResultLookup(study)
    if is_exhaustive:
        run_groups = [
            {setting_index: [measure]}
            for run_group in run_groups
            for setting_index, measures in run_group.items()
            for measure in measures
        ]
    for candidates in run_groups:
        results = lookup.iter_results(candidates)
        for setting, measure, subgrid, expected in _iter_stored_seeds(results, is_exhaustive):
            if are_results_equal(expected, checker.probe_measure(setting, subgrid, measure).result):
                continue
            if not checker.is_reproducible(revision.code, setting, subgrid, measure):
                return ""
            return f"seed {subgrid.seeds[0]} at {setting} no longer gives the stored result"
    return ""


def _iter_run_groups(study: Study, revision: Revision) -> Iterator[dict[int, list[Measure]]]:
    """Partition the settings and measures of `revision.code` by the earlier run that computed them.

    One run's results are consistent, so verifying one result per group is enough. A group maps
    setting indices, smallest problem first, to measures.
    """
    code, settings = revision.code, study.settings
    indices = [
        index
        for index in code.setting_indices or range(len(settings))
        if not settings[index].model.needs_download()
    ]
    indices.sort(key=lambda index: compute_problem_size(settings[index]))
    # Start with a learner's last parameter combination. `run_preflight_checks` does too, so it can
    # reuse the result computed here.
    measures = code.measures[::-1] if isinstance(code.measures[0], LearnerFit) else code.measures
    masks = [
        np.outer(
            [settings[index].key in coverage.setting_keys for index in indices],
            [measure.key in coverage.measure_keys for measure in measures],
        ).astype(bool)
        for coverage in revision.coverages
    ]
    while masks and (largest := max(masks, key=np.count_nonzero)).any():
        yield {
            index: [measures[column] for column in np.flatnonzero(row)]
            for index, row in zip(indices, largest, strict=True)
            if row.any()
        }
        masks = [mask & ~largest for mask in masks]


def _iter_stored_seeds(
    results: Iterator[StoredResult], include_failure: bool
) -> Iterator[tuple[Setting, Measure, Subgrid, Arrays]]:
    """Yield stored results to recompute, each at one grid cell and seed of `results`.

    Yield the first finite result. Also yield the first failed (all-NaN) result, if
    `include_failure` is set or no result is finite.
    """
    failed_cell, has_finite = None, False
    for stored in results:
        first_variable = next(iter(stored.arrays.values()))
        is_finite = np.isfinite(first_variable).reshape(*first_variable.shape[:4], -1).any(axis=-1)
        if is_finite.any() and not has_finite:
            has_finite = True
            yield _select_cell(stored, np.argwhere(is_finite)[0])
            if not include_failure:
                return
        if not (failed_cell or is_finite.all()):
            failed_cell = _select_cell(stored, np.argwhere(~is_finite)[0])
    if failed_cell:
        yield failed_cell


def _select_cell(
    stored: StoredResult, cell: np.ndarray
) -> tuple[Setting, Measure, Subgrid, Arrays]:
    """Return the part of `stored` at `cell`, an index (beta, lambda, gamma, seed).

    The arrays have the axes that `Measure.compute` returns. For a user-defined measure only the
    seed is selected, because its result may depend on the other cells that are computed with it.
    """
    setting, measure, subgrid, arrays = stored
    slices = [slice(index, index + 1) for index in cell]
    if measure.is_user_defined:
        slices[:SEED_AXIS] = [slice(None)] * SEED_AXIS
    subgrid = Subgrid._make(axis[part] for axis, part in zip(subgrid, slices, strict=True))
    selected = {
        name: Subgrid.to_compute_order(values[*slices], measure) for name, values in arrays.items()
    }
    return setting, measure, subgrid, selected
