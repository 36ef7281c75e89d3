"""The postprocessing of one plan: its stages with their inputs, and running them in order."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from mtlsim.engine.executor import Executor
from mtlsim.engine.plan import Plan
from mtlsim.engine.postprocess.assembly import Assembler, consolidate_version
from mtlsim.engine.postprocess.resources import PostprocessResources, estimate_assembly_seconds
from mtlsim.engine.postprocess.shared_samples import describe_shared_samples
from mtlsim.engine.postprocess.stages import Stage
from mtlsim.engine.postprocess.version import Version
from mtlsim.store.assembly_plan import AssemblyPlan, plan_assembly
from mtlsim.store.versions import STAGE_DEPENDENCIES
from mtlsim.summary.parts import split_summary
from mtlsim.summary.summariser import Summariser


@dataclass(frozen=True)
class Postprocessing:
    """The stages of `plan`. If `is_partial`, they are those of `mtlsim partial`."""

    plan: Plan
    is_partial: bool = False

    @cached_property
    def version(self) -> Version:
        return Version.from_study(self.plan.study, self.is_partial)

    @cached_property
    def resources(self) -> PostprocessResources:
        study = self.plan.study
        seed_count = sum(len(self.plan.get_subgrid(setting).seeds) for setting in study.settings)
        return PostprocessResources(study, seed_count)

    @cached_property
    def assembly(self) -> AssemblyPlan:
        """The chunks to link and to write. It depends on the stores, but not on the shards."""
        plan = self.plan
        if self.is_partial:
            return plan_assembly(plan.study, plan.seed_counts, [], self.version.directory)
        return plan_assembly(plan.study, plan.seed_counts, plan.reader.stores)

    @cached_property
    def assembler(self) -> Assembler:
        study, target = self.plan.study, self.assembly.target
        return Assembler.from_study(study, self.version, target, self._summarisers)

    def get_stage(self, name: str) -> Stage:
        dependencies = tuple(x for x in STAGE_DEPENDENCIES[name] if x in self.plan.stages)
        return Stage(name, self.version, dependencies, self._summarisers.get(name), self._attrs)

    def estimate_seconds(self, stage: str) -> float:
        """Return the CPU time of `stage`, with all its tasks but without imports."""
        tasks = self.assembly.tasks if stage == "assemble" else []
        return estimate_assembly_seconds(tasks) + self.resources.estimate_seconds(stage)

    def run_stages(self, stages: Iterable[str], executor: Executor) -> None:
        """Run `stages` in order, with their tasks on `executor`."""
        version = self.version
        for stage in stages:
            runner = executor.create_task_runner(
                version.output_directory, self.estimate_seconds(stage)
            )
            if stage == "assemble":
                self.assembler.map_tasks(self.assembly.tasks, runner)
                consolidate_version(self.plan.study, version, self.assembly)
            else:
                self.get_stage(stage).write_outputs(runner)

    @cached_property
    def _attrs(self) -> dict[str, int]:
        return describe_shared_samples(self.plan.study)

    @cached_property
    def _summarisers(self) -> dict[str, Summariser]:
        return split_summary(self.plan.study, self.plan.stages)
