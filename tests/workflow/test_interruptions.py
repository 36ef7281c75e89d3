"""Jobs that are killed, orphaned or out of disk space, at a chosen write to the results."""

import math
import os
import random
import re
from collections import Counter
from contextlib import chdir, suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

import psutil
import pytest

from mtlsim.engine.lock import is_locked
from tests.support.published_files import OUTPUT_DIRECTORY
from tests.support.studies import run_in_process, run_snakemake, write_study_file
from tests.support.tracing import PARTITION_SEED_COUNT, Tracer, Write, shrink_partitions
from tests.support.workflows import (
    ONE_CELL,
    POSTPROCESS_RULES,
    assert_outputs_equal,
    load_outputs,
    read_published_files,
    start_snakemake,
    wait_until,
    write_learner_study,
)

pytestmark = [pytest.mark.usefixtures("working_directory", "isolated_imports"), pytest.mark.long]
RULES = ("simulate", *POSTPROCESS_RULES)
KILLS_PER_TRIAL = 3
KILL_COUNT = int(os.environ.get("MTLSIM_KILLS", len(RULES)))


class Reference(NamedTuple):
    outputs: dict
    writes: list[Write]

    def count_writes(self, rule):
        """Return the number of writes of each job of `rule`."""
        return list(Counter(write.pid for write in self.writes if write.rule == rule).values())


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    """An uninterrupted run of `write_learner_study`."""
    tracer = Tracer(tmp_path_factory.mktemp("trace"))
    with chdir(tmp_path_factory.mktemp("reference")), pytest.MonkeyPatch.context() as patch:
        patch.delenv("DASK_SCHEDULER_ADDRESS", raising=False)
        run_snakemake(write_learner_study(), "--retries", 0, env=tracer.env)
        return Reference(load_outputs(), tracer.list_writes())


def count_shards(paths):
    """Return the number of shards among `paths` that contain each (setting key, seed)."""
    matches = (re.search(r"(\w+)\.seeds-(\d+)-(\d+)\.\w+\.shard$", str(path)) for path in paths)
    return Counter(
        (match[1], seed)
        for match in filter(None, matches)
        for seed in range(int(match[2]), int(match[3]) + 1)
    )


def count_written_shards(writes):
    return count_shards(write.path for write in writes if write.event == "os.rename")


def get_stage_mtimes():
    """Return the mtime of the manifest of each complete stage."""
    return {
        path: path.stat().st_mtime_ns for path in OUTPUT_DIRECTORY.glob("versions/[!.]*/.*.json")
    }


def test_assemble_jobs_write_disjoint_partitions(reference):
    chunks = [
        (write.pid, write.path.partition("/results.zarr/error/")[2])
        for write in reference.writes
        if (write.rule, write.event) == ("assemble", "os.rename")
        and re.search(r"/results.zarr/error/\d", write.path)
    ]
    pids, names = zip(*chunks, strict=True)
    sizes = reference.outputs["results"].sizes
    assert len(set(pids)) == 2
    assert len(set(names)) == len(names) == sizes["p"] * sizes["seed"] // PARTITION_SEED_COUNT


@pytest.mark.parametrize("trial", range(math.ceil(KILL_COUNT / KILLS_PER_TRIAL)))
def test_snakemake_resumes_after_sigkill(trial, reference, tracer):
    rng, study = random.Random(trial), write_learner_study()
    total_counts = count_written_shards(reference.writes)
    # These rules run one after another, so no two breakpoints are reached at once.
    rules = RULES[trial % KILLS_PER_TRIAL :: KILLS_PER_TRIAL]
    for rule in rules:
        write_count = min(reference.count_writes(rule))
        tracer.set_breakpoint(rule, write_index := rng.randrange(write_count))
        print(f"Breakpoint in {rule} at write {write_index} of {write_count}")
    target = OUTPUT_DIRECTORY / ("report.html" if "report" in rules else "summary.csv")
    start_run = partial(start_snakemake, study, "--", target, env=tracer.env)
    snakemake, snapshots, all_jobs = start_run(), [], []
    for index, rule in enumerate(rules):
        wait_until(partial(tracer.get_paused_pid, rule), snakemake)
        all_jobs += (jobs := snakemake.children(recursive=True))
        # Kill only Snakemake, which orphans its jobs; or both; or only the jobs, which it retries.
        mode = (trial + trial // KILLS_PER_TRIAL + index + 2) % 3
        processes = ([snakemake], [snakemake, *jobs], jobs)[mode]
        finished_counts = total_counts
        if rule == "simulate":
            finished_counts = count_shards(OUTPUT_DIRECTORY.glob("shards/*/*.shard"))
        old_pids = {write.pid for write in tracer.list_writes()} | {job.pid for job in jobs}
        snapshots.append((finished_counts, old_pids, get_stage_mtimes()))
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        if snakemake in processes:
            snakemake.wait()
            assert not is_locked(OUTPUT_DIRECTORY)
            snakemake = start_run()
            wait_until(partial(is_locked, OUTPUT_DIRECTORY), snakemake)
        tracer.resume_job(rule)  # an orphan now races with the new run
    assert snakemake.wait(240) == 0, Path("snakemake.log").read_text()
    psutil.wait_procs(all_jobs, timeout=30)

    assert_outputs_equal(load_outputs(), reference.outputs)
    assert target.exists()
    for finished_counts, old_pids, stage_mtimes in snapshots:
        new_writes = [write for write in tracer.list_writes() if write.pid not in old_pids]
        assert finished_counts + count_written_shards(new_writes) <= total_counts
        assert get_stage_mtimes().items() >= stage_mtimes.items()


@pytest.mark.parametrize(
    ("rule", "target"), [("summarise_discrepancy", "discrepancy.csv"), ("report", "report.html")]
)
def test_orphaned_job_does_not_replace_newer_files(rule, target, tracer):
    write_study = partial(write_study_file, bounds=False, alone=False)
    run_in_process(write_study(grid=ONE_CELL), report=True)
    # The job pauses before it creates its temporary directory, which a newer run would delete.
    tracer.set_breakpoint(rule)
    study = write_study(grid=ONE_CELL | {"p": 5})
    with start_snakemake(study, "--", OUTPUT_DIRECTORY / target, env=tracer.env) as snakemake:
        orphan = psutil.Process(wait_until(partial(tracer.get_paused_pid, rule), snakemake))
        snakemake.kill()
    # The first study's version is complete, so this run only publishes it.
    run_in_process(write_study(grid=ONE_CELL), report=True)
    expected = read_published_files()
    tracer.resume_job(rule)
    orphan.wait(120)
    assert read_published_files() == expected


def test_full_disk_keeps_published_results(reference, tracer, small_disk, monkeypatch):
    # The next version inherits these partitions, on which the summary's rounding depends.
    shrink_partitions(monkeypatch.setattr)
    # The reference's kernels are compiled, and interpreted ones round differently.
    monkeypatch.setattr("mtlsim.study.study._MAX_TINY_SIZE", 0)
    run_in_process(write_learner_study(seed_count=2))
    study, expected = write_learner_study(), read_published_files("*.zarr", "summary.csv")
    for rule in ("simulate", "assemble", "summarise_discrepancy", "summarise"):
        tracer.set_breakpoint(rule, min(reference.count_writes(rule)) // 3)
        with start_snakemake(study, "--retries", 0, env=tracer.env) as snakemake:
            wait_until(partial(tracer.get_paused_pid, rule), snakemake)
            with small_disk.fill():
                tracer.resume_job(rule)
                assert snakemake.wait(240) == 1
        assert "No space left on device" in Path("snakemake.log").read_text()
        Path("snakemake.log").unlink()
        assert read_published_files("*.zarr", "summary.csv") == expected
    run_snakemake(study, "--", OUTPUT_DIRECTORY / "summary.csv", env=tracer.env)
    assert_outputs_equal(load_outputs(), reference.outputs)
