"""The questions that a study answers.

Each finding has a function that returns its numbers and verdicts as a dataclass, and a template in
``templates/findings/`` that writes them in English. A function raises `NotApplicableError` if the
study lacks what its finding is about.
"""

from collections.abc import Callable, Iterable
from functools import partial
from typing import NamedTuple

import xarray as xr

from mtlsim.report.comparison import list_metrics
from mtlsim.report.findings.agreement import assess_agreement
from mtlsim.report.findings.bounds import assess_bounds, decompose_slack
from mtlsim.report.findings.error_definition import describe_error
from mtlsim.report.findings.finite_size_correction import assess_correction
from mtlsim.report.findings.hyperparameters import assess_self_tuning, find_best_lambda
from mtlsim.report.findings.learners import compare_learners, compare_learners_by_metric
from mtlsim.report.findings.optimal_labels import assess_optimal_labels
from mtlsim.report.findings.precision import (
    check_learner_precision,
    check_precision,
    estimate_extra_seeds,
)
from mtlsim.report.findings.prediction import find_predicted_optimum
from mtlsim.report.findings.raised_warnings import count_warnings
from mtlsim.report.findings.rendering import Finding, render_finding
from mtlsim.report.findings.single_learner import describe_single_learner
from mtlsim.report.findings.study_design import describe_study
from mtlsim.report.findings.transfer import assess_transfer
from mtlsim.report.slices import NotApplicableError
from mtlsim.report.text_format import format_learner_file_stem
from mtlsim.study.metadata import StudyMetadata


class FindingSpec(NamedTuple):
    """How to build one finding from the summary, or from the comparison if `uses_comparison`."""

    name: str  # also the file name in `tables/`
    compute_result: Callable[[xr.Dataset], object]
    template_name: str
    uses_comparison: bool = False
    learner: str | None = None  # whose summary to use instead of the LS-SVM's

    def build_finding(self, dataset: xr.Dataset) -> Finding | None:
        """Return the finding on `dataset`, or None if it does not apply to that study."""
        try:
            result = self.compute_result(dataset)
        except NotApplicableError:
            return None
        return render_finding(self.template_name, result, dataset)


# The sections that open the report.
INTRODUCTION_SPECS = [
    FindingSpec("design", describe_study, "study_design"),
    FindingSpec("error", describe_error, "error_definition"),
]
_WARNINGS_SPEC = FindingSpec("warnings", count_warnings, "raised_warnings")
# Of the two "precision" entries, the first applies to a study with a fixed seed count, and the
# second to a study that adds seeds until it reaches a target standard error.
_SUMMARY_SPECS = [
    FindingSpec("prediction", find_predicted_optimum, "prediction"),
    FindingSpec("agreement", assess_agreement, "agreement"),
    FindingSpec("explanation", assess_correction, "finite_size_correction"),
    FindingSpec("best_lambda", find_best_lambda, "best_lambda"),
    FindingSpec("sharing", assess_transfer, "transfer"),
    FindingSpec("optimal_labels", assess_optimal_labels, "optimal_labels"),
    FindingSpec("self_tuning", assess_self_tuning, "self_tuning"),
    FindingSpec("bounds", assess_bounds, "bounds"),
    FindingSpec("slack", decompose_slack, "slack"),
    FindingSpec("precision", estimate_extra_seeds, "extra_seeds"),
    FindingSpec("precision", check_precision, "precision"),
]


def list_finding_specs(
    comparison: xr.Dataset | None, summarised_learners: Iterable[str] = ()
) -> list[FindingSpec]:
    """Return the findings that may follow the introduction, in reading order."""
    # If a study compares learners, that is its main result, so only the warnings precede it.
    learner_specs = [] if comparison is None else list_learner_specs(comparison)
    learner_specs += [
        spec._replace(name=format_learner_file_stem(learner, spec.name), learner=learner)
        for learner in summarised_learners
        for spec in _SUMMARY_SPECS
        if spec.name in ("agreement", "bounds")
    ]
    return [_WARNINGS_SPEC, *learner_specs, *_SUMMARY_SPECS]


def list_learner_specs(comparison: xr.Dataset) -> list[FindingSpec]:
    """Return the findings on the learners in `comparison`."""
    create_spec = partial(FindingSpec, uses_comparison=True)
    specs = []
    for metric in list_metrics(comparison):
        name = "learners" if metric == "error" else f"learners_{metric}"
        if comparison.sizes["learner"] == 1:
            describe = partial(describe_single_learner, metric=metric)
            specs.append(create_spec(name, describe, "single_learner"))
        elif metric == "error":
            specs.append(create_spec(name, compare_learners, "learners"))
        else:
            compare = partial(compare_learners_by_metric, metric=metric)
            specs.append(create_spec(name, compare, "learners_by_metric"))
    metadata = StudyMetadata.from_attrs(comparison.attrs)
    # A comparison without `lssvm_threshold` was stored by an older mtlsim, which did not apply
    # the precision goal to the learners' errors.
    if metadata.precision_goal and metadata.lssvm_threshold:
        check = partial(check_learner_precision, goal=metadata.precision_goal)
        specs.append(create_spec("precision_learners", check, "precision"))
    return specs
