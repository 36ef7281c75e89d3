"""The independent tasks of a report: one for each finding and each figure.

A task may run in another process. Only a figure's task imports matplotlib.
"""

import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple
from uuid import UUID, uuid4

import xarray as xr
lazy from matplotlib.figure import Figure
lazy from matplotlib.layout_engine import ConstrainedLayoutEngine

from mtlsim.core import paths
from mtlsim.core.tasks import TaskRunner
from mtlsim.report.findings import FindingSpec
from mtlsim.report.findings.rendering import Finding
from mtlsim.report.latex import latex_table
from mtlsim.report.slices import NotApplicableError
from mtlsim.summary.reductions import select_reduction

_PNG_DPI, _PDF_DPI = 200, 300
# Each process reads a variable up to this size once, which is faster than reading its many slices.
# Of a larger variable, a task reads only what it uses.
_MAX_PRELOADED_BYTES = 2**20


type PlotFunction = Callable[..., Figure]  # an alias is evaluated lazily, unlike a field type


class FigureSpec(NamedTuple):
    """How to draw one figure from the summary, or from the comparison if `uses_comparison`."""

    name: str  # the file name in `figures/`
    plot: PlotFunction
    arguments: tuple[str, ...] = ()  # passed to `plot` after the Dataset
    uses_comparison: bool = False
    reduction: str | None = None  # the reduction over tasks to draw instead of the target task
    learner: str | None = None  # whose summary to draw instead of the LS-SVM's
    caption: str = ""  # the default is the first line of the docstring of `plot`
    # Whether `plot` gets a list of the summary and of each learner's summary with a theory.
    uses_theories: bool = False

    @property
    def description(self) -> str:
        return self.caption or (self.plot.__doc__ or self.name).partition("\n")[0]


type TaskSpec = FindingSpec | FigureSpec
type TaskResult = Finding | Path | None


@dataclass(frozen=True)
class ReportContext:
    """What all tasks of one report share. `directory` is absolute."""

    summary: xr.Dataset = field(compare=False)
    comparison: xr.Dataset | None = field(compare=False)
    learner_summaries: Mapping[str, xr.Dataset] = field(compare=False)
    directory: Path
    # Identifies this context after pickling, as the key of a process's preloaded variables.
    context_id: UUID = field(default_factory=uuid4)

    def run_tasks(self, specs: Sequence[TaskSpec], runner: TaskRunner) -> list[TaskResult]:
        """Save each finding's table and each figure of `specs`.

        A result is the finding, the path of the figure's PNG, or None if it does not apply.
        """
        try:
            return runner.map_tasks(self._run_task, specs, allow_threads=False)
        finally:
            _preload_dataset.cache_clear()

    def _run_task(self, spec: TaskSpec) -> TaskResult:
        if spec.learner is not None:
            dataset = self.learner_summaries[spec.learner]
        else:
            # A lazy Dataset caches what is read. A copy has its own cache, freed after this task.
            dataset = _preload_dataset(self, spec.uses_comparison).copy()
        if isinstance(spec, FindingSpec):
            return _save_finding(spec, dataset, self.directory / paths.TABLES_DIRECTORY)
        directory = self.directory / paths.FIGURES_DIRECTORY
        if spec.uses_theories:
            summaries = (dataset, *self.learner_summaries.values())
            theories = [summary for summary in summaries if "error_theory" in summary]
            return _save_figure(spec, theories, directory)
        if spec.reduction:
            dataset = select_reduction(dataset, spec.reduction)
        return _save_figure(spec, dataset, directory)


@lru_cache(maxsize=2)
def _preload_dataset(context: ReportContext, is_comparison: bool) -> xr.Dataset:
    """Return the summary or the comparison of `context`, with its small variables in memory."""
    dataset = context.comparison if is_comparison else context.summary
    assert dataset is not None
    dataset = dataset.copy()
    for variable in dataset.variables.values():
        if variable.nbytes <= _MAX_PRELOADED_BYTES:
            variable.load()
    return dataset


def _save_finding(spec: FindingSpec, dataset: xr.Dataset, directory: Path) -> Finding | None:
    finding = spec.build_finding(dataset)
    if finding is not None and finding.table is not None:
        (directory / f"{spec.name}.tex").write_text(latex_table(finding.table), encoding="utf-8")
    return finding


def _save_figure(
    spec: FigureSpec, data: xr.Dataset | list[xr.Dataset], directory: Path
) -> Path | None:
    try:
        figure = spec.plot(data, *spec.arguments)
    except NotApplicableError:
        return None
    png_path, pdf_path = directory / f"{spec.name}.png", directory / f"{spec.name}.pdf"
    with warnings.catch_warnings():
        # A task's name may use a script that the font lacks.
        warnings.filterwarnings("ignore", "Glyph .* missing")
        _freeze_layout(figure)
        figure.savefig(png_path, dpi=_PNG_DPI, pil_kwargs={"compress_level": 3})
        figure.savefig(pdf_path, dpi=_PDF_DPI, metadata={"CreationDate": None})
    return png_path


def _freeze_layout(figure: Figure) -> None:
    """Compute the layout of `figure` once, so that each `savefig` call does not repeat it."""
    figure.set_dpi(_PNG_DPI)
    ConstrainedLayoutEngine().execute(figure)
    figure.set_layout_engine(None)
