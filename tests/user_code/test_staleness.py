"""Stored results are reused only while the user's code would give them again."""

import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml
from scipy.stats import norm

import mtlsim
from mtlsim.core.errors import MtlsimError
from mtlsim.engine.execution_config import ExecutionConfig
from mtlsim.engine.local_executor import LocalExecutor
from mtlsim.engine.plan import Plan
from mtlsim.study import load_study
from tests.support.studies import assert_xarray_close, run_mtlsim
from tests.support.user_code import (
    DATA,
    GRID,
    OPTIONS,
    assert_error_matches_alpha,
    create_study,
    run_study,
    write_file,
    write_learner,
)

pytestmark = pytest.mark.usefixtures("working_directory", "isolated_imports", "without_summary")
READ_FILE = "Path('alpha.txt').read_text()"
# Neither an audit event nor the fingerprint shows this input.
READ_UNRECORDED = "os.stat('unrecorded').st_size"


def count_fits(study):
    Path("calls.log").write_text("")
    run_study(study)
    return len(Path("calls.log").read_text())


def get_missing_titles(study):
    return {
        measure.title
        for work_unit in Plan(load_study(study)).work_units
        for measure in work_unit.measures
    }


def compile_library(value):
    write_file("alpha.c", f"int get_alpha(void) {{ return {value}; }}")
    subprocess.run(["cc", "-shared", "-o", "new.so", "alpha.c"], check=True)
    Path("new.so").replace("alpha.so")


CACHED_LOADER = f"@functools.cache\ndef load():\n    return {READ_FILE}"
PACKAGE_FILE = "site-packages/lab/__init__.py"
DEPENDENCIES = {
    "file alpha.txt": (READ_FILE, "", partial(write_file, "alpha.txt")),
    "file alpha.txt changed": ("load()", CACHED_LOADER, partial(write_file, "alpha.txt")),
    "directory values": (
        "min(os.listdir('values'))",
        "",
        lambda value: write_file(f"values/{value}", ""),
    ),
    "module dynamic.py": (
        "importlib.import_module('dynamic').ALPHA",
        "",
        lambda value: write_file("dynamic.py", f"ALPHA = {value}"),
    ),
    "package lab": (
        "lab.get_alpha()",
        "import lab",
        lambda value: (
            write_file(PACKAGE_FILE, f"def get_alpha(): return {value}"),
            sys.modules.pop("lab", None),
        ),
    ),
    "environment variable ALPHA": (
        "os.getenv('ALPHA')",
        "",
        lambda value: os.environ.update(ALPHA=str(value)),
    ),
    "file alpha.so": ("ctypes.CDLL('./alpha.so').get_alpha()", "", compile_library),
}


@pytest.mark.parametrize("dependency", DEPENDENCIES)
def test_recorded_dependency_invalidates_results(dependency, capsys, monkeypatch):
    alpha, header, set_value = DEPENDENCIES[dependency]
    monkeypatch.setenv("ALPHA", "")
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.syspath_prepend(Path("site-packages").absolute())
    write_learner(alpha, header)
    set_value(90)
    assert_error_matches_alpha(run_study(create_study()), 90)
    assert not get_missing_titles(create_study())
    set_value(10)
    assert get_missing_titles(create_study()) == {"learner 'mine'"}  # with no call of the learner
    assert_error_matches_alpha(run_study(create_study()), 10)
    assert f"learner 'mine' are outdated: {dependency}" in capsys.readouterr().err


@pytest.mark.long
def test_stored_seed_detects_unrecorded_input(capsys):
    write_learner(READ_UNRECORDED)
    write_file("unrecorded", "x")
    first = run_study(create_study())
    assert count_fits(create_study()) == 1

    shutil.rmtree("results/study/shards")  # so the stored seed comes from the store
    write_file("unrecorded", "x" * 50)
    assert not get_missing_titles(create_study())
    extended = run_study(create_study({"seed": 3}))
    assert "seed 0 at p = 6, n = 20 no longer gives the stored" in capsys.readouterr().err
    assert_error_matches_alpha(extended, 50)
    assert_xarray_close(extended, run_study(create_study({"seed": 3}, name="fresh")))
    assert not get_missing_titles(create_study({"seed": 3}))

    write_file("unrecorded", "x")
    assert count_fits(create_study()) == 3  # two of the fits test for nondeterminism
    assert_xarray_close(run_study(create_study()), first)


def write_database(value):
    Path("tuned.db").unlink(missing_ok=True)
    with closing(sqlite3.connect("tuned.db")) as database:
        database.execute(f"pragma user_version = {value}")


# Python raises no event that shows these to be inputs.
HINTS = {
    "compiled reader": (
        "pq.read_table(f'tuned_{len(y)}.parquet')[0][0].as_py()",
        lambda value: pd.DataFrame([value]).to_parquet("tuned_30.parquet"),
    ),
    "subprocess": (
        "subprocess.check_output(['cat', 'alpha' + str(len(y))])",
        partial(write_file, "alpha30"),
    ),
    "database": (
        "sqlite3.connect('tuned.db').execute('pragma user_version').fetchone()[0]",
        write_database,
    ),
    "optional file": (
        "path.read_text() if (path := Path(f'tuned/n{len(y)}')).exists() else 1",
        lambda value: value > 1 and write_file("tuned/n30", value),
    ),
}


@pytest.mark.parametrize("hint", HINTS)
@pytest.mark.long
def test_changed_hint_verifies_every_setting(hint):
    alpha, set_value = HINTS[hint]
    write_learner(f"({alpha}) if len(y) == 30 else 1", "import sqlite3, pyarrow.parquet as pq")
    set_value(1)
    first = run_study(study := create_study({"n": [20, 30], "seed": 1}))
    set_value(50)
    second = run_study(study)
    assert_xarray_close(second.sel(n=20), first.sel(n=20))
    cell = mtlsim.replay(study, n=30, seed=0)
    weights = np.linalg.solve(cell.X.T @ cell.X + 50 * np.eye(6), cell.X.T @ cell.y)
    expected = norm.sf(cell.means[:, 0] @ weights / np.linalg.norm(weights))
    np.testing.assert_allclose(second.error.sel(n=30).squeeze(), expected)


@pytest.mark.long
def test_changed_hint_is_verified_once_per_setting():
    write_learner("os.stat('alpha.dat').st_size if len(y) == 30 else 1")
    write_file("alpha.dat", "x")
    both_sizes, first_size_only = (create_study({"n": n, "seed": 1}) for n in ([20, 30], 20))
    run_study(both_sizes)
    write_file("alpha.dat", "y")
    assert [count_fits(both_sizes), count_fits(both_sizes)] == [2, 1]
    write_file("alpha.dat", "y" * 50)
    run_study(first_size_only)
    assert_xarray_close(run_study(both_sizes), run_study(both_sizes | {"name": "fresh"}))


@pytest.mark.long
def test_shared_cache_tracks_file_for_every_learner():
    write_learner("load() if len(y) == 30 else 1", CACHED_LOADER.replace("'alpha.txt'", "'alpha'"))
    study = create_study({"n": [20, 30], "seed": 1})
    study["learners"]["second"] = {"use": "method:fit", "with": {"scale": 2}}
    for value in (1, 50):
        write_file("alpha", value)
        reused = run_study(study, "second")
    assert_xarray_close(reused, run_study(study | {"name": "fresh"}, "second"))


def test_run_accepts_disk_cache_and_output_argument():
    header = "import joblib\n@joblib.Memory('cache', verbose=0).cache\ndef load(path):\n"
    write_learner("load(path)", f"{header}    return open(path, 'a').write('..')")
    write_file("train.log", "")
    study = create_study(learner={"with": {"path": "train.log"}})
    assert_error_matches_alpha(run_study(study), 2)
    assert_error_matches_alpha(run_study(study), 2)
    write_file("method.py", f"# A comment.\n{Path('method.py').read_text()}")
    assert not get_missing_titles(study)


@pytest.mark.long
def test_disjoint_runs_are_verified_separately():
    write_learner(READ_UNRECORDED)
    for n, size in ((20, 1), (30, 50)):
        write_file("unrecorded", "x" * size)
        run_study(create_study({"n": n}))
    write_file("unrecorded", "x")
    joined = create_study({"n": [20, 30]})
    assert_xarray_close(run_study(joined), run_study(joined | {"name": "fresh"}))


def test_comment_and_new_learner_recompute_nothing_else():
    write_learner("importlib.import_module('dynamic').ALPHA")
    write_file("dynamic.py", "ALPHA = 3")
    run_study(create_study())
    write_file("dynamic.py", "# The penalty.\n\nALPHA = 3")
    write_file("method.py", f"# A comment.\n{Path('method.py').read_text()}\ndef other(): ...")
    assert not get_missing_titles(create_study())
    study = create_study()
    study["learners"] = {"new": {"use": "method:fit", "with": {"scale": 2}}} | study["learners"]
    assert get_missing_titles(study) == {"learner 'new'"}


def test_moved_project_reuses_results_and_tracks_moved_files(working_directory, monkeypatch):
    write_learner("PATH.read_text()", "PATH = Path(__file__).parent / 'alpha.txt'")
    write_file("alpha.txt", 3)
    run_study(create_study())
    shutil.copytree(
        working_directory, copy := working_directory.with_name(f"{working_directory.name}-copy")
    )
    monkeypatch.chdir(copy)
    assert not get_missing_titles(create_study())
    write_file("alpha.txt", 7)
    assert get_missing_titles(create_study()) == {"learner 'mine'"}


def test_files_written_by_learner_are_not_dependencies():
    header = """
def load(y):
    with tempfile.NamedTemporaryFile("w") as file:
        file.write("2")
        file.flush()
        value = int(Path(file.name).read_text())
    counter = Path("counter.txt")
    counter.write_text(counter.read_text() + ".")
    subprocess.run(["sh", "-c", "echo $$ > solver.out"], env={**os.environ})
    return value + 0 * len(Path("solver.out").read_text())
"""
    write_learner("load(y)", header)
    write_file("counter.txt", "")
    assert_error_matches_alpha(run_study(create_study()), 2)
    os.environ["PYTEST_CURRENT_TEST"] += " "
    assert not get_missing_titles(create_study())


@pytest.mark.parametrize("alpha", [READ_FILE, "np.fromfile(path, sep=' ')[0]"])
@pytest.mark.long
def test_file_edit_during_run_saves_no_result(alpha):
    write_learner(alpha)
    write_file("alpha.txt", 3)
    study = create_study(learner={"with": {"path": "alpha.txt"}} if "path" in alpha else {})
    run_study(study)
    study["grid"]["seed"] = 4
    plan = Plan(load_study(study))
    config = ExecutionConfig.from_study(plan.study)
    write_file("alpha.txt", 9)
    message = r"'mine' depends on file alpha\.txt, which changed"
    with pytest.raises(MtlsimError, match=message), LocalExecutor() as executor:
        executor.execute(config, plan.work_units)
    write_file("alpha.txt", 3)
    assert_xarray_close(run_study(study), run_study(study | {"name": "fresh"}))


@pytest.mark.parametrize("alpha", ["1 + np.random.default_rng().random()", "os.getpid()"])
def test_nondeterministic_learner_is_reported_and_reused(alpha, capsys):
    write_learner(alpha)
    first = run_study(create_study())
    assert_xarray_close(run_study(create_study()), first)
    assert "learner 'mine' is not reproducible" in capsys.readouterr().err


def test_standard_library_random_is_seeded(capsys):
    write_learner("1 + random.random()")
    assert_xarray_close(run_study(create_study()), run_study(create_study(name="again")))
    assert not capsys.readouterr().err


USER_CODE = f"""
import os
import numpy as np
from mtlsim.measures import Measure, Variable

def draw(rng, task, label, count):
    rows = rng.normal(size=(count, 3)) + label
    rows[500:] += {READ_UNRECORDED}  # beyond the rows that enter the setting's key
    return rows

def margin(y, score):
    return {READ_UNRECORDED} * np.mean(y * score)

class Size(Measure):
    variables = {{"size": Variable("task", "Size")}}
    of = classmethod(lambda cls, options: cls())

    def compute(self, trial):
        return {{"size": np.full((len(trial.pairs), 1, 2), {READ_UNRECORDED})}}
"""


@pytest.mark.parametrize(
    ("keys", "variable"),
    [
        ({"metrics": ["extras:margin"]}, "margin"),
        ({"measures": ["extras:Size"]}, "size"),
        ({"data": {"model": "extras:draw", "test_size": 600}, "grid": GRID | {"p": None}}, "error"),
    ],
)
@pytest.mark.long
def test_metric_measure_and_data_function_are_verified(keys, variable):
    write_file("extras.py", USER_CODE)
    study = {"data": DATA, "grid": GRID | {"lambda": [1, 2]}} | OPTIONS | keys
    study["grid"] = {axis: values for axis, values in study["grid"].items() if values}
    write_file("unrecorded", "x")
    first = run_study(study, None)
    assert_xarray_close(run_study(study, None), first)
    assert len(list(Path("results/study/versions").iterdir())) == 1
    write_file("unrecorded", "xxx")
    reused = run_study(study, None)
    assert_xarray_close(reused, run_study(study | {"name": "fresh"}, None))
    assert not reused[variable].equals(first[variable])


def test_sign_change_in_moments_file_changes_setting_key():
    def get_moments():
        return [[mean, -mean] for mean in np.loadtxt("means.txt")], [[np.eye(3)] * 2] * 2

    keys = set()
    for sign in (1, -1):
        np.savetxt("means.txt", [[1, 2, 3], sign * np.array([1, 2, 3])])
        grid = {"n": 20, "lambda": 1, "gamma": 1, "seed": 1}
        study = {"data": {"model": "gaussian", "moments": get_moments}, "grid": grid}
        keys.add(load_study(study).settings[0].base_key)
    assert len(keys) == 2


def test_corrupt_record_invalidates_results():
    write_learner("1")
    run_study(create_study())
    (record,) = Path("results/study/dependencies").glob("*.json")
    record.write_text(record.read_text().replace("numpy", "scipy"))
    assert get_missing_titles(create_study()) == {"learner 'mine'"}


def test_study_without_user_code_starts_no_process(monkeypatch):
    monkeypatch.delattr("mtlsim.engine.workers.ChildProcess")
    assert run_study(create_study(learner={"use": "own_ridge"})).error.notnull().all()
    assert not Path("results/study/dependencies").exists()


def apply_random_edit(rng, state, monkeypatch):
    """Change one input to one of a few values, so that sequences also return to earlier states."""
    choices = {
        "code": [1, 2],
        "comment": [0, 1],
        "file": [1, 4],
        "variable": [1, 8],
        "unrecorded": [1, 16],
        "n": [[20], [30], [20, 30]],
        "scale": [[1], [3], [1, 3]],
        "seed": [1, 3, [2, 4]],
    }
    for name in rng.choice(list(choices), 2, replace=False) if state else choices:
        state[name] = choices[name][rng.integers(len(choices[name]))]
    # Only one grid point reads the variable, so one stored seed alone could miss its change.
    variable = "(float(os.environ['ALPHA']) if scale == 1 else 1)"
    alpha = f"{state['code']} * float({READ_FILE}) * {variable} * {READ_UNRECORDED}"
    write_learner(alpha, f"# {state['comment']}")
    write_file("alpha.txt", state["file"])
    write_file("unrecorded", "x" * state["unrecorded"])
    monkeypatch.setenv("ALPHA", str(state["variable"]))
    grid = {"n": state["n"], "seed": state["seed"]}
    return create_study(grid, {"grid": {"scale": state["scale"]}}, metrics=["auc"])


@pytest.mark.parametrize(
    ("seed", "edit_count"),
    [
        (0, 3),
        *(pytest.param(seed, 15, marks=pytest.mark.long) for seed in (1, 2, 3)),
        pytest.param(4, 8, marks=[pytest.mark.long, pytest.mark.spawn]),
    ],
)
def test_reused_store_equals_fresh_store_after_random_edits(seed, edit_count, monkeypatch):
    rng, state = np.random.default_rng(seed), {}
    for index in range(edit_count):
        study = apply_random_edit(rng, state, monkeypatch)
        assert_xarray_close(run_study(study), run_study(study | {"name": f"fresh{index}"}), 1e-12)
        assert not get_missing_titles(study)


@pytest.mark.long
def test_command_line_verifies_only_real_runs():
    write_learner(f"{READ_UNRECORDED} * float({READ_FILE})")
    write_file("unrecorded", "x")
    write_file("alpha.txt", 2)
    write_file("study.yaml", yaml.safe_dump(create_study()))
    run_mtlsim("run", "study.yaml")
    write_file("unrecorded", "x" * 5)
    write_file("calls.log", "")
    assert "finished" in run_mtlsim("status", "study.yaml").stdout
    assert "Nothing to be done" in run_mtlsim("run", "study.yaml", "--dry-run").stdout
    assert not Path("calls.log").read_text()
    assert "no longer gives the stored result" in run_mtlsim("run", "study.yaml").stdout
    assert_error_matches_alpha(mtlsim.open_results("study", "mine"), 10)
    write_file("alpha.txt", 3)
    assert "file alpha.txt changed" in run_mtlsim("status", "study.yaml").stdout
