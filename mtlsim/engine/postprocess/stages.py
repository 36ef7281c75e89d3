"""The stages that follow assembly. Their libraries are slow to import, so they load lazily."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path

from mtlsim.core import paths
from mtlsim.core.errors import MtlsimError
from mtlsim.core.tasks import TaskRunner
from mtlsim.engine.postprocess.version import Version
from mtlsim.store.versions import STAGE_DEPENDENCIES, get_stage_manifest_path
from mtlsim.study import Study
from mtlsim.summary.summariser import Summariser
lazy from mtlsim.engine.learner_summaries import summarise_learners
lazy from mtlsim.engine.postprocess.comparison import build_comparison
lazy from mtlsim.engine.postprocess.summary import build_summary
lazy from mtlsim.report.writer import save_report
lazy from mtlsim.store.reader import open_store
lazy from mtlsim.store.stage_reader import open_stage_store


def list_stages(study: Study) -> tuple[str, ...]:
    """Return the postprocessing stages that `study` has, in order, starting with "assemble"."""
    names = {name for measure in study.family_sizes for name in measure.variables}
    is_present = {
        "summarise_discrepancy": bool(study.seeds) and "error_theory" in names,
        "summarise_tightness": "bound_value" in names,
        "compare_learners": bool(study.file.learners),
    }
    return tuple(stage for stage in STAGE_DEPENDENCIES if is_present.get(stage, True))


@dataclass(frozen=True)
class Stage:
    """One stage after "assemble". It reads only `version`, so it needs neither data nor study."""

    name: str
    version: Version
    dependencies: tuple[str, ...]  # the study's stages whose outputs this one reads
    summariser: Summariser | None  # of a summary stage
    attrs: dict[str, int]  # for a summary or the comparison, in addition to those of the results

    def write_outputs(self, runner: TaskRunner) -> None:
        # A job of an earlier run may start at any time, and must not build on part of its inputs.
        for name in self.dependencies:
            if not get_stage_manifest_path(self.version.directory, name).exists():
                raise MtlsimError(
                    f"The stage {self.name} needs the stage {name}, which has not finished in "
                    f"{self.version.directory}. Run the study again."
                )
        self.version.write_stage(self.name, partial(self._build_outputs, runner))

    def _build_outputs(self, runner: TaskRunner, directory: Path) -> None:
        version = self.version
        if self.summariser:
            build_summary(self.name, self.summariser, version, runner, directory, self.attrs)
        elif self.name == "compare_learners":
            build_comparison(version, runner, directory, self.attrs)
        else:
            summary = open_store(version.directory / paths.SUMMARY_STORE, is_checked=True)
            path = version.directory / paths.COMPARISON_STORE
            comparison = open_store(path, is_checked=True) if path.exists() else None
            results = open_stage_store(version.directory / paths.RESULTS_STORE)
            learners = summarise_learners(version.directory, results, "error_theory", "bound_value")
            save_report(summary, directory, comparison, runner, learners)
