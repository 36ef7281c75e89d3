"""Writing the report: report.html, findings.txt, and the directories of figures and tables."""

import base64
import math
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import jinja2
import xarray as xr
import yaml

from mtlsim.core import paths
from mtlsim.core.tasks import SERIAL_RUNNER, TaskRunner
from mtlsim.problem.targets import CONTINUOUS
from mtlsim.report import FIGURES, plot_comparison, plot_theories
from mtlsim.report.comparison import drop_seeds, list_metrics
from mtlsim.report.findings import INTRODUCTION_SPECS, FindingSpec, list_finding_specs
from mtlsim.report.findings.rendering import Finding
from mtlsim.report.findings.study_design import list_grid_axes
from mtlsim.report.slices import choose_leading_reduction
from mtlsim.report.tasks import FigureSpec, ReportContext, TaskSpec
from mtlsim.report.text_format import describe_seed_counts, format_count, format_learner_file_stem
from mtlsim.study.metadata import StudyMetadata

# The attributes of a summary that the page lists with the package versions, and their labels.
_PROVENANCE_LABELS = {
    "moments": "class means and covariances, for the theory",
    "population_overlaps": "inner products of the tasks' second moments, for the bounds",
    "test_errors": "test errors",
    "data_hash": "hash of the data",
    "positive_label": "label of class +1",
    "numerics_version": "hash of the numerical algorithms' versions",
}
# The `FIGURES` that are drawn from a learner's summary: the variable each needs, and its caption.
_LEARNER_FIGURES = {
    "error": ("error_theory", "Predicted and simulated test error of {}."),
    "agreement": ("error_theory", "Simulated against predicted test error of {}."),
    "bounds": ("bound_mean", "Maurer's bounds for {}, with the test error that they bound."),
}


class _SavedFigure(NamedTuple):
    name: str
    description: str
    png_base64: str


def save_report(
    summary: xr.Dataset,
    directory: Path,
    comparison: xr.Dataset | None = None,
    runner: TaskRunner = SERIAL_RUNNER,
    learner_summaries: Mapping[str, xr.Dataset] | None = None,
) -> None:
    """Write the report on `summary`, and on `comparison` if given, into `directory`.

    Pass those two lazily opened, so that the tasks pickle small and read only what they use.
    `learner_summaries` has the summary of each learner with a theory or bounds, by its name.
    """
    comparison = None if comparison is None else drop_seeds(comparison)
    learner_summaries = learner_summaries or {}
    if comparison is not None and "n_seeds" not in summary:  # the study has no LS-SVM
        summary = summary.assign(n_seeds=comparison.n_seeds.max("learner"))
    for name in (paths.TABLES_DIRECTORY, paths.FIGURES_DIRECTORY):
        (directory / name).mkdir()
    figure_specs = _list_figure_specs(summary, comparison)
    if any("error_theory" in learner for learner in learner_summaries.values()):
        figure_specs.append(FigureSpec("theories", plot_theories, uses_theories=True))
    for name, learner_summary in learner_summaries.items():
        figure_specs += _list_learner_figure_specs(name, learner_summary)
    finding_specs = list_finding_specs(comparison, learner_summaries)
    # Slowest first. "agreement" has the most points, and is the only figure of the whole grid.
    specs: list[TaskSpec] = [
        *sorted(figure_specs, key=lambda spec: spec.name != "agreement"),
        *INTRODUCTION_SPECS,
        *finding_specs,
    ]
    context = ReportContext(summary, comparison, learner_summaries, directory.absolute())
    result_by_spec = dict(zip(specs, context.run_tasks(specs, runner), strict=True))

    def get_findings(selected_specs: list[FindingSpec]) -> dict[str, Finding]:
        return {
            spec.name: finding
            for spec in selected_specs
            if isinstance(finding := result_by_spec[spec], Finding)
        }

    figures = [
        _SavedFigure(spec.name, spec.description, base64.b64encode(path.read_bytes()).decode())
        for spec in figure_specs
        if isinstance(path := result_by_spec[spec], Path)
    ]
    introduction, findings = get_findings(INTRODUCTION_SPECS), get_findings(finding_specs)
    _save_documents(summary, introduction, findings, figures, directory)


def _list_figure_specs(summary: xr.Dataset, comparison: xr.Dataset | None) -> list[FigureSpec]:
    """Return the figures that a report may have, in reading order."""
    specs = []
    reduction = None if comparison is None else choose_leading_reduction(comparison)
    has_one_learner = comparison is not None and comparison.sizes["learner"] == 1
    caption = "The learner along each data axis." if has_one_learner else ""
    for metric in [] if comparison is None else list_metrics(comparison):
        name = "learners" if metric == "error" else f"learners_{metric}"
        spec = FigureSpec(name, plot_comparison, (metric,), uses_comparison=True)
        specs.append(spec._replace(reduction=reduction, caption=caption))
    captions = {} if "error_theory" in summary else {"error": "Simulated test error of each task."}
    return specs + [
        FigureSpec(name, plot, caption=captions.get(name, "")) for name, plot in FIGURES.items()
    ]


def _list_learner_figure_specs(learner: str, summary: xr.Dataset) -> list[FigureSpec]:
    """Return the figures of the theory and the bounds in `summary`, which is that of `learner`."""
    is_oracle = learner in StudyMetadata.from_attrs(summary.attrs).oracle_learners
    label = f"{learner} (oracle)" if is_oracle else learner
    specs = []
    for name, (variable, caption) in _LEARNER_FIGURES.items():
        if variable in summary and summary[variable].count():
            spec = FigureSpec(format_learner_file_stem(learner, name), FIGURES[name])
            specs.append(spec._replace(learner=learner, caption=caption.format(label)))
    return specs


def _save_documents(
    summary: xr.Dataset,
    introduction: dict[str, Finding],
    findings: dict[str, Finding],
    figures: list[_SavedFigure],
    directory: Path,
) -> None:
    """Write findings.txt and report.html into `directory`."""
    metadata = StudyMetadata.from_attrs(summary.attrs)
    context = {
        "name": metadata.name,
        "size": _describe_size(summary, metadata),
        "introduction": introduction,
        "findings": findings,
    }
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("mtlsim.report"),
        autoescape=jinja2.select_autoescape(["html"]),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    text = environment.get_template("findings.txt.jinja").render(context)
    (directory / paths.FINDINGS_FILE).write_text(text, encoding="utf-8")

    labels = _PROVENANCE_LABELS
    if metadata.target_type is CONTINUOUS:
        labels = labels | {"moments": "moments of the data, for the theory"}
    provenance = {
        label: summary.attrs[key] for key, label in labels.items() if key in summary.attrs
    }
    page = environment.get_template("page.html").render(
        context,
        figures=figures,
        study_yaml=yaml.safe_dump(
            metadata.study, sort_keys=False, default_flow_style=None, allow_unicode=True
        ),
        provenance=provenance | metadata.package_versions,
    )
    (directory / paths.REPORT_FILE).write_text(page, encoding="utf-8")


def _describe_size(summary: xr.Dataset, metadata: StudyMetadata) -> str:
    cell_count = math.prod(summary.sizes[dim] for dim in list_grid_axes(summary))
    noun = "cell" if metadata.has_lssvm else "setting"
    size = f"{format_count(cell_count, noun)}, {describe_seed_counts(summary)}"
    return f"{size} (UNFINISHED RUN)" if metadata.is_partial else size
