"""Each target runs only the rules that it needs, and a failed rule replaces no store."""

import re
import shutil
from pathlib import Path

import pytest

from tests.support.published_files import OUTPUT_DIRECTORY, write_single_cell_study
from tests.support.studies import (
    SNAKEMAKE_COMMAND,
    run_in_process,
    run_mtlsim,
    run_snakemake,
    run_subprocess,
    write_study_file,
)
from tests.support.workflows import (
    ONE_CELL,
    POSTPROCESS_RULES,
    list_rules,
    patch_jobs,
    read_published_files,
    write_learner_study,
)

pytestmark = [pytest.mark.usefixtures("working_directory"), pytest.mark.long]
ASSEMBLY_RULES = {"simulate", "check_failed_seeds", "assemble", "consolidate"}
ALL_RULES = ASSEMBLY_RULES | set(POSTPROCESS_RULES)


def build_target(study, name, *options, **keywords):
    return run_snakemake(study, *options, "--", OUTPUT_DIRECTORY / name, **keywords)


@pytest.mark.parametrize(
    ("target", "expected"),
    [
        ("discrepancy.csv", ASSEMBLY_RULES | {"summarise_discrepancy"}),
        ("tightness.csv", ASSEMBLY_RULES | {"summarise_tightness"}),
        ("results.zarr", ALL_RULES - {"report"}),
        ("summary.csv", ALL_RULES - {"report"}),
        ("report.html", ALL_RULES),
    ],
)
def test_target_needs_only_its_own_rules(target, expected):
    stdout = build_target(write_learner_study(seed_count=2), target, "--dry-run").stdout
    assert list_rules(stdout) - {"predict"} == expected


@pytest.mark.parametrize("target", ["tightness.csv", "summarise_tightness"])
def test_mtlsim_run_takes_name_of_output_or_rule(target):
    stdout = run_mtlsim("run", write_study_file(), target, "--dry-run").stdout
    assert list_rules(stdout) - {"predict"} == ASSEMBLY_RULES | {"summarise_tightness"}


def test_rule_graph_has_summary_rules_between_consolidate_and_publish():
    graph = run_snakemake(write_learner_study(seed_count=2), "--rulegraph").stdout
    rules = dict(re.findall(r'(\d+)\[label = "(\w+)"', graph))
    edges = {(rules[tail], rules[head]) for tail, head in re.findall(r"(\d+) -> (\d+)", graph)}
    assert {("assemble", "consolidate"), ("publish", "report")} <= edges
    for rule in ("summarise_discrepancy", "summarise_tightness", "compare_learners", "summarise"):
        assert {("consolidate", rule), (rule, "publish")} <= edges
    assert not Path("results").exists()


@pytest.mark.parametrize(
    ("target", "options", "requirement"),
    [
        ("tightness.csv", {"bounds": False}, "seeds and bounds"),
        ("discrepancy.csv", {"grid": {"seed": 0}}, "seeds and a theory"),
    ],
)
def test_missing_optional_table_is_explained(target, options, requirement):
    failed = build_target(write_study_file(**options), target, check=False)
    assert failed.returncode == 1
    assert (
        f"Study 'small' has no {target}, which needs a study with {requirement}." in failed.stdout
    )
    assert "Traceback" not in failed.stdout
    assert not Path("results").exists()


def test_theory_only_study_replaces_tables_of_seeded_study():
    run_in_process(write_study_file(grid=ONE_CELL))
    study = write_study_file(grid=ONE_CELL | {"p": 5, "seed": 0})
    rules = list_rules(build_target(study, "summary.csv").stdout)
    assert rules == ASSEMBLY_RULES - {"simulate"} | {"predict", "summarise", "publish"}
    assert [path.name for path in OUTPUT_DIRECTORY.glob("*.csv")] == ["summary.csv"]
    assert "Nothing to be done" in build_target(study, "summary.csv").stdout


def test_failed_job_is_named_by_status_and_keeps_published_stores():
    run_in_process(write_single_cell_study())
    study, expected = write_single_cell_study(seed=3), read_published_files("*.zarr", "summary.csv")
    for job_path_part, description in [
        ("/assemble/", "Job assemble (p=12+n=60"),
        ("/discrepancy.csv", "Job postprocess (discrepancy.csv)"),
        ("/summarise.", "Job postprocess (summarise)"),
    ]:
        env = patch_jobs("1 / 0", job_path_part)
        failed = run_snakemake(study, "--retries", 0, check=False, env=env)
        assert failed.returncode == 1
        for output in (failed.stdout, run_mtlsim("status", study).stdout):
            (line,) = re.findall("Job .*stopped: .*", output)
            assert line.startswith(description)
            assert line.endswith("stopped: ZeroDivisionError: division by zero")
        assert read_published_files("*.zarr", "summary.csv") == expected
    assert list_rules(run_snakemake(study, "-n").stdout) == {"summarise", "publish", "report"}


TABLE_SNAKEFILE = """
import mtlsim

rule copy_table:
    input: "results/small/{table}.csv"
    output: "{table,[a-z]+}.copy"
    shell: "cp {input} {output}"

module study:
    snakefile: mtlsim.SNAKEFILE
    config: {"study": "small.yaml"}

use rule * from study as study_*
"""


def test_user_rule_reruns_only_if_its_table_changes():
    def run_workflow():
        tables = "discrepancy", "tightness"
        targets = (f"{table}.copy" for table in tables)
        stdout = run_subprocess(*SNAKEMAKE_COMMAND[:3], *targets, "--cores", 2).stdout
        for table in tables:
            expected = (OUTPUT_DIRECTORY / f"{table}.csv").read_text()
            assert Path(f"{table}.copy").read_text() == expected
        return set(re.findall(r"output: (\w+)\.copy", stdout))

    Path("Snakefile").write_text(TABLE_SNAKEFILE)
    write_study_file(grid=ONE_CELL)
    assert run_workflow() == {"discrepancy", "tightness"}
    assert not (OUTPUT_DIRECTORY / "results.zarr").exists()
    assert run_workflow() == set()

    run_in_process("small.yaml")  # publishes the stores
    shutil.rmtree(".snakemake")
    assert run_workflow() == set()

    (OUTPUT_DIRECTORY / "tightness.csv").write_text("edited")
    assert "discrepancy" not in run_workflow()
    (archived,) = OUTPUT_DIRECTORY.glob("versions/edited-*/tightness.csv")
    assert archived.read_text() == "edited"

    run_in_process(write_study_file(grid=ONE_CELL | {"seed": 5}))
    assert run_workflow() == {"discrepancy", "tightness"}
