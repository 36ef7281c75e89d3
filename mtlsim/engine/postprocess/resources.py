"""Estimates of each postprocessing stage's CPU time and memory, and of a run's disk space.

The coefficients are rounded up from measurements with `benchmarks/scale.py`.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from mtlsim.measures.learners import LearnerFit
from mtlsim.store import partitioning
from mtlsim.store.array_cache import MAX_CACHE_BYTES
from mtlsim.store.assembly_plan import AssemblyTask
from mtlsim.study import Study
from mtlsim.study.memory import PROCESS_BYTES

_ASSEMBLY_SECONDS_PER_BYTE = 7e-9
_ASSEMBLY_SECONDS_PER_READ = 1e-3  # a read is of one setting in one partition
# Each stage's CPU time: fixed, per (cell, task) of the summary, and per byte of results.
_STAGE_SECONDS = {
    "assemble": (0.1, 0, 5e-11),  # consolidation, which links the chunks
    "summarise_discrepancy": (0.3, 6e-6, 4e-10),
    "summarise_tightness": (0.2, 9e-6, 0),
    "compare_learners": (0.3, 0, 1e-9),
    "summarise": (0.3, 1.5e-5, 0),
    "report": (4, 4e-6, 0),
}
# Each stage's memory per (cell, task) of the summary, for the statistics of the whole grid.
_STAGE_BYTES_PER_ROW = {"summarise_discrepancy": 250, "report": 250}
_DEFAULT_BYTES_PER_ROW = 60
_TABLE_BATCH_BYTES = 100 * 2**20
_FIGURE_BYTES = 150 * 2**20
_RESULT_BYTES_PER_LIST_BYTE = 4000  # a manifest in memory, relative to its store
_TABLE_BYTES_PER_ROW = 1500  # of all CSV files together
_REPORT_BYTES = 4 * 2**20


@dataclass(frozen=True)
class PostprocessResources:
    """The needs of `study`, whose settings have `seed_count` seeds in total."""

    study: Study
    seed_count: int

    def estimate_result_bytes(self) -> int:
        return self._seed_bytes * self.seed_count

    def estimate_seconds(self, stage: str) -> float:
        """Return the CPU time of `stage` without imports. "assemble" is only its consolidation."""
        fixed_seconds, row_seconds, byte_seconds = _STAGE_SECONDS[stage]
        result_bytes = self.estimate_result_bytes()
        return fixed_seconds + row_seconds * self._row_count + byte_seconds * result_bytes

    def estimate_memory_bytes(self, stage: str, worker_count: int = 1) -> int:
        """Return the peak memory of `stage`, with tasks in `worker_count` threads or processes."""
        if stage == "assemble":  # consolidation holds only the lists of files
            return PROCESS_BYTES + self.estimate_result_bytes() // _RESULT_BYTES_PER_LIST_BYTE
        grid_bytes = self._row_count * _STAGE_BYTES_PER_ROW.get(stage, _DEFAULT_BYTES_PER_ROW)
        if stage == "compare_learners":
            grid_bytes = self._estimate_comparison_bytes()
        grid_bytes += self.estimate_result_bytes() // _RESULT_BYTES_PER_LIST_BYTE
        # A block's moments and statistics take up to five times the size of one of its seeds.
        block_bytes = min(self._seed_bytes * len(self.study.settings), self._max_partition_bytes)
        task_bytes = 2 * self._max_partition_bytes + 5 * block_bytes + _TABLE_BATCH_BYTES
        if stage == "report":  # each of its tasks may read whole variables
            task_bytes, grid_bytes = grid_bytes + _FIGURE_BYTES, 0
        process_count = 1 if worker_count == 1 else 1 + worker_count
        return process_count * (PROCESS_BYTES + task_bytes) + grid_bytes

    def estimate_assembly_bytes(self) -> int:
        """Return the peak memory of a job that runs assembly tasks one at a time."""
        cache_bytes = min(MAX_CACHE_BYTES, self.estimate_result_bytes())
        partition_bytes = max(self._max_partition_bytes, self._seed_bytes)
        return PROCESS_BYTES + cache_bytes + 6 * partition_bytes

    def estimate_summary_disk_bytes(self) -> int:
        """Return the size of a version's statistics, moments, tables and report, when published."""
        # The summary and the moments are each as large as about four seeds.
        statistics_bytes = 8 * self._seed_bytes * len(self.study.settings)
        copied_bytes = _TABLE_BYTES_PER_ROW * self._row_count + _REPORT_BYTES
        return statistics_bytes + 2 * copied_bytes + self._estimate_selected_bytes()

    def _estimate_comparison_bytes(self) -> int:
        """Return the memory of the paired differences, and of the table made from them."""
        study = self.study
        row_count = self._row_count // study.subgrid.pair_count
        return 100 * row_count * (1 + len(study.file.metrics)) * (1 + len(study.file.learners)) ** 2

    def _estimate_selected_bytes(self) -> int:
        """Return the size of comparison.zarr's values for each learner and seed."""
        study = self.study
        if not any(isinstance(measure, LearnerFit) for measure in study.family_sizes):
            return 0
        value_count = self.seed_count * study.subgrid.variant_count * study.task_count
        return 8 * value_count * (1 + len(study.file.metrics)) * (1 + len(study.file.learners))

    @cached_property
    def _row_count(self) -> int:
        return len(self.study.settings) * self.study.subgrid.cell_count * self.study.task_count

    @cached_property
    def _seed_bytes(self) -> int:
        return partitioning.compute_seed_bytes(self.study)

    @cached_property
    def _max_partition_bytes(self) -> int:
        """An upper bound on the part of a partition that a summary task reads at once."""
        variant_bytes = math.ceil(self._seed_bytes / self.study.subgrid.variant_count)
        max_bytes = max(2 * partitioning.MAX_PARTITION_BYTES, variant_bytes)
        return min(max_bytes, self.estimate_result_bytes())


def estimate_assembly_seconds(tasks: Sequence[AssemblyTask]) -> float:
    return sum(
        _ASSEMBLY_SECONDS_PER_BYTE * task.byte_count
        + _ASSEMBLY_SECONDS_PER_READ * len(task.task_counts) * len(task.seed_chunks)
        for task in tasks
    )
