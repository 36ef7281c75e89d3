"""The paths that the postprocessing rules declare as their outputs."""

from dataclasses import dataclass
from pathlib import Path

from mtlsim.core import paths
from mtlsim.core.errors import InputError
from mtlsim.core.files import write_atomically
from mtlsim.workflow.hooks import COMPLETION_FLAG_SUFFIX
lazy from mtlsim.engine.plan import Plan
lazy from mtlsim.store.publishing import find_outdated_outputs
lazy from mtlsim.workflow.jobs import STAGE_JOB_NAMES

# The files in results/<name>/ that each stage builds, and that are the outputs of a rule.
_STAGE_OUTPUTS = {
    "assemble": (paths.RESULTS_STORE,),
    "summarise_discrepancy": (paths.DISCREPANCY_TABLE,),
    "summarise_tightness": (paths.TIGHTNESS_TABLE,),
    "compare_learners": (paths.COMPARISON_STORE, paths.COMPARISON_TABLE),
    "summarise": (paths.SUMMARY_STORE, paths.SUMMARY_TABLE),
    "report": (paths.REPORT_FILE,),
}
# What a study needs in order to have the output of each optional rule.
_OUTPUT_REQUIREMENTS = {
    paths.DISCREPANCY_TABLE: "seeds and a theory",
    paths.TIGHTNESS_TABLE: "seeds and bounds",
}


@dataclass(frozen=True)
class RuleOutputs:
    """The published files and the flag files of the stages of `plan`."""

    plan: Plan

    def list_published_paths(self, *stages: str) -> list[str]:
        names = (name for stage in stages for name in _STAGE_OUTPUTS[stage])
        return [str(self._directory / name) for name in names]

    def list_stage_paths(self, *stages: str) -> list[str]:
        """Return the output of the last job of each of `stages` that the study has."""
        return [str(self._get_stage_path(stage)) for stage in stages if stage in self.plan.stages]

    def find_outdated_paths(self) -> list[str]:
        """Return the outputs whose rules must run, according to their checksums."""
        plan, names = self.plan, []
        if not plan.has_published_stores:
            files = *paths.SUMMARY_RULE_TABLES, paths.REPORT_FILE
            names = find_outdated_outputs(self._directory, plan.study.digest, files, plan.checker)
            names.append(paths.RESULTS_STORE)
        published_paths = [str(self._directory / name) for name in names]
        return self.list_stage_paths(*plan.pending_stages) + published_paths

    def write_completion_flags(self) -> None:
        """Write any missing flag file of a complete stage, as after a run without Snakemake."""
        for stage in set(self.plan.stages) - set(self.plan.pending_stages):
            path = self._get_stage_path(stage)
            if path.suffix == COMPLETION_FLAG_SUFFIX and not path.exists():
                write_atomically(path, b"")

    def require_output(self, name: str | None) -> None:
        """Raise `InputError` if `name` is an optional output that the study does not have."""
        is_present = any(name in _STAGE_OUTPUTS[stage] for stage in self.plan.stages)
        if name in _OUTPUT_REQUIREMENTS and not is_present:
            raise InputError(
                f"Study {self.plan.study.name!r} has no {name}, which needs a study with "
                f"{_OUTPUT_REQUIREMENTS[name]}. Change the study file, or the target."
            )

    @property
    def _directory(self) -> Path:
        return self.plan.study.output_directory

    def _get_stage_path(self, stage: str) -> Path:
        """Return the output of the last job of `stage`: a published file, or else a flag file.

        A flag file has the same path in every run, or Snakemake would rerun the jobs that read it.
        """
        if (job_name := STAGE_JOB_NAMES[stage]) in paths.RULE_OUTPUTS:
            return self._directory / job_name
        return Path(".snakemake", "mtlsim", self.plan.study.name, job_name + COMPLETION_FLAG_SUFFIX)
