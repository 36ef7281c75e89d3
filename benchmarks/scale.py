"""How the pipeline scales: its serial part, growth, disk space, memory, and planning.

Pass the names of some of `REPORTS` to run only those. "largest" runs 10^8 cells, needs 30 GB of
disk and a quarter of an hour, and runs only if it is named.
"""

import re
import subprocess
import sys
import tempfile
import time
from contextlib import chdir, contextmanager
from pathlib import Path

import cloudpickle
import distributed
from harness import (
    make_log_axis,
    make_reference_study,
    measure_command,
    run_study,
    set_seed_count,
    write_study,
)

import mtlsim
from mtlsim.engine.plan import Plan
from mtlsim.engine.postprocess.pipeline import Postprocessing
from mtlsim.study import load_study
from mtlsim.workflow.jobs import plan_jobs

CELLS_PER_SEED = 1925  # of the reference grid
CHEAP_STUDY = make_reference_study(grid={"p": 8})
TINY_STUDY = make_reference_study(grid={"p": 8, "beta": 0.5, "gamma": 1, "seed": 5})
# The scheduler runs in a process of its own, so that its CPU time is not the client's.
CLUSTER_SCRIPT = """
import distributed, sys
options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}
with distributed.LocalCluster(n_workers=2, **options) as cluster:
    print(cluster.scheduler_address, flush=True)
    sys.stdin.read()
"""
# Runs Snakemake, and prints the CPU time of its own process, without that of its jobs.
SNAKEMAKE_SCRIPT = """
import atexit, time, mtlsim, snakemake.cli
atexit.register(lambda: print("coordinator", time.process_time()))
snakemake.cli.main(["--snakefile", str(mtlsim.SNAKEFILE), "--configfile", "study.yaml", "-c2"])
"""
ESTIMATED_STUDIES = {
    "reference grid": set_seed_count(make_reference_study(), 300),
    "many tasks": make_reference_study(
        {"shares": [[1, 1]]},
        {"p": 16, "tasks": [4, 64], "n_over_p": 1024, "gamma": 1, "beta": [0, 0.9], "seed": 100},
    ),
    "dense theory": make_reference_study(
        {"toeplitz": [[0.5, 0], [-0.3, 0.6]]}, {"p": 384, "beta": 0.5, "seed": 20}
    ),
    "implicit": make_reference_study(
        grid={"p": 10**5, "beta": 0.5, "gamma": 0.1, "seed": 1000}, sampler="implicit"
    ),
    "3,000 settings": make_reference_study(
        {"shares": [[1, 1], [1, 1]]},
        {"p": list(range(4, 34)), "n_over_p": {"linspace": [10, 109, 100]}, "beta": 0.5}
        | {"lambda": [0.1, 1, 10], "gamma": 1, "seed": 2},
    ),
    "one cell": make_reference_study(
        grid={"p": 512, "beta": 0.5, "lambda": 1, "gamma": 1, "seed": 500}
    ),
}
WIDE_GRID = {
    "beta": {"linspace": [0, 1, 100]},
    "lambda": make_log_axis(100),
    "gamma": make_log_axis(50),
}


def set_cell_count(study, cell_count):
    """Return `study`, which has the reference grid, with seeds for about `cell_count` cells."""
    return set_seed_count(study, round(cell_count / CELLS_PER_SEED))


def time_python_run(study, **options):
    """Return the CPU seconds of `mtlsim.run` in this process, without the report by default."""
    start = time.process_time()
    mtlsim.run(study, **{"cores": 1, "report": False, "progress": False} | options)
    return time.process_time() - start


def measure_disk_bytes(directory):
    """Return the disk space under `directory`, counting hard links once."""
    statuses = (path.stat() for path in Path(directory).rglob("*"))
    return sum({status.st_ino: 512 * status.st_blocks for status in statuses}.values())


@contextmanager
def enter_temporary_directory():
    with tempfile.TemporaryDirectory() as directory, chdir(directory):
        yield directory


def report_coordinator_time():
    cell_counts = 10**6, 9 * 10**6

    def print_slope(name, seconds):
        slope = (seconds[1] - seconds[0]) / (cell_counts[1] - cell_counts[0]) * 1e6
        print(
            f"{name}: {slope:.3f} s of CPU per extra million cells, and {seconds[0]:.1f} s at one"
        )

    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with (
        subprocess.Popen([sys.executable, "-c", CLUSTER_SCRIPT], **pipes) as cluster,
        distributed.Client(cluster.stdout.readline().strip(), set_as_default=False) as client,
    ):
        seconds = []
        for cell_count in (10**4, *cell_counts):  # the first run pays for the imports
            with enter_temporary_directory():
                study = set_cell_count(CHEAP_STUDY, cell_count)
                seconds.append(time_python_run(study, client=client, report=True))
        print_slope("dask client", seconds[1:])
    seconds = []
    for cell_count in cell_counts:
        with enter_temporary_directory() as directory:
            write_study(directory, set_cell_count(CHEAP_STUDY, cell_count))
            command = [sys.executable, "-c", SNAKEMAKE_SCRIPT]
            output = subprocess.check_output(command, stderr=subprocess.DEVNULL, text=True)
            seconds.append(float(re.search(r"coordinator (\S+)", output)[1]))
    print_slope("Snakemake", seconds)


def report_growth():
    """Print the cost of one more seed on 3 million cells, and the disk space of each cell."""
    with enter_temporary_directory():
        time_python_run(TINY_STUDY)  # pays for the imports
    for p in (8, 256):
        study = set_cell_count(make_reference_study(grid={"p": p}), 3 * 10**6)
        studies = study, set_seed_count(study, study["grid"]["seed"] + 1)
        with enter_temporary_directory() as directory:
            whole, extra = map(time_python_run, studies)
            cell_bytes = measure_disk_bytes(directory) / (3 * 10**6)
        print(
            f"p = {p}, mtlsim.run without the report: one more seed takes {extra:.1f} of "
            f"{whole:.1f} s ({extra / whole:.0%}); {cell_bytes:.0f} bytes per cell"
        )
        with tempfile.TemporaryDirectory() as directory:
            whole, extra = (
                measure_command(
                    directory, "run", write_study(directory, s), "--cores", 1
                ).cpu_seconds
                for s in studies
            )
        print(f"p = {p}, mtlsim run: {extra:.1f} of {whole:.1f} s ({extra / whole:.0%})")


def report_speedup():
    study = set_cell_count(make_reference_study(), 10**6)
    for name, use_python_api in (("mtlsim run", False), ("mtlsim.run", True)):
        one, two = (run_study(study, cores, use_python_api).wall_seconds for cores in (1, 2))
        print(f"{name}, a million cells: {one:.1f} s on 1 core, {two:.1f} s on 2 ({one / two:.2f})")


def report_tiny_study():
    for name, options in (("mtlsim run", ()), ("through Snakemake", ("--quiet", "all"))):
        with tempfile.TemporaryDirectory() as directory:
            path = write_study(directory, TINY_STUDY)
            usage = measure_command(directory, "run", path, "--cores", 2, *options)
            print(f"A tiny study, {name}: {usage.wall_seconds:.1f} s")


def report_planning():
    many_settings = {"p": list(range(16, 116)), "n_over_p": list(range(5, 105)), "seed": 5000}
    many_settings |= {"beta": [0, 0.5], "lambda": make_log_axis(100), "gamma": 1}
    for name, study in (
        ("1 setting", set_cell_count(make_reference_study(), 10**10 - CELLS_PER_SEED)),
        ("10,000 settings", make_reference_study(grid=many_settings)),
    ):
        with tempfile.TemporaryDirectory() as directory:
            path = write_study(directory, study)
            for command in (["plan", path], ["run", path, "--dry-run", "--cores", 64]):
                usage = measure_command(directory, *command)
                print(
                    f"10^10 cells in {name}, mtlsim {command[0]}: {usage.wall_seconds:.1f} s and "
                    f"{usage.peak_gib:.2f} GiB"
                )


def report_largest_study():
    with tempfile.TemporaryDirectory() as directory:
        study = set_cell_count(CHEAP_STUDY, 10**8)
        path = write_study(directory, study)
        run = "run", path, "--cores", 2
        for name, command in (("run", run), ("status", ("status", path)), ("no-op run", run)):
            usage = measure_command(directory, *command)
            print(f"10^8 cells, {name}: {usage.wall_seconds:.1f} s and {usage.peak_gib:.2f} GiB")
        file_count = sum(path.is_file() for path in Path(directory).glob("**/versions/**/*"))
        print(f"{measure_disk_bytes(directory) / 1e8:.0f} bytes per cell, in {file_count:,} files")
        write_study(directory, set_seed_count(study, study["grid"]["seed"] + 1))
        print(f"One more seed: {measure_command(directory, *run).wall_seconds:.1f} s")


def report_wide_study():
    with tempfile.TemporaryDirectory() as directory:
        path = write_study(directory, make_reference_study(grid=WIDE_GRID | {"p": 8, "seed": 20}))
        usage = measure_command(directory, "run", path, "--cores", 2)
        print(
            f"500,000 cells, 20 seeds: {usage.cpu_seconds:.0f} s of CPU in "
            f"{usage.wall_seconds:.0f} s, and {usage.peak_gib:.2f} GiB"
        )


def report_job_memory():
    """Print each rule's peak memory and its estimate, for the first job of that rule."""
    many_settings = {"p": 8, "n_over_p": list(range(5, 105)), "beta": [0, 0.5], "seed": 60}
    learners = {"learners": {"pooled": {"use": "pooled_ridge"}}, "metrics": ["auc"]}
    for name, study in (
        ("500,000 cells, 4 seeds", make_reference_study(grid=WIDE_GRID | {"p": 8, "seed": 4})),
        ("100 settings, 2 million cells", make_reference_study(grid=many_settings)),
        ("a learner", make_reference_study(grid={"p": 16, "seed": 100}, **learners)),
    ):
        with enter_temporary_directory() as directory:
            usages = {}
            for job in plan_jobs(Postprocessing(Plan(load_study(study))), 1, is_queued=False):
                Path("all.job").write_bytes(cloudpickle.dumps(job))
                peak_gib = measure_command(directory, "job", "all.job").peak_gib
                rule = job.name if job.directory_name == "postprocess" else job.directory_name
                usages.setdefault(rule, f"{rule} {peak_gib:.2f} of {job.memory_bytes / 2**30:.2f}")
            print(f"{name}, in GiB: {', '.join(usages.values())}")


def report_estimate_accuracy():
    for name, study in ESTIMATED_STUDIES.items():
        with tempfile.TemporaryDirectory() as directory:
            path = write_study(directory, study)
            plan = measure_command(directory, "plan", path, "--cores", 2).output
            cpu_seconds, memory = re.search(
                r"CPU time +(\S+) s.*\nPeak memory +(.*) per job", plan
            ).groups()
            run = measure_command(directory, "run", path, "--cores", 2)
            print(
                f"{name}: estimated {cpu_seconds} s and {memory}; took {run.cpu_seconds:.0f} s and "
                f"{run.peak_gib * 1024:.0f} MiB"
            )


REPORTS = {
    "coordinator": report_coordinator_time,
    "growth": report_growth,
    "speedup": report_speedup,
    "tiny": report_tiny_study,
    "planning": report_planning,
    "wide": report_wide_study,
    "memory": report_job_memory,
    "estimates": report_estimate_accuracy,
    "largest": report_largest_study,
}

if __name__ == "__main__":
    for report_name in sys.argv[1:] or list(REPORTS)[:-1]:
        REPORTS[report_name]()
