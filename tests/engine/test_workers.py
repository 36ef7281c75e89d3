"""Workers run the user's code as the coordinator has it, and survive its exit, crash or hang."""

import json
import os
import sys
import threading
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import psutil
import pytest

import mtlsim
from mtlsim.core.errors import InputError, MtlsimError
from mtlsim.core.threads import SINGLE_THREAD_ENVIRONMENT
from mtlsim.engine import workers
from mtlsim.engine.code_checker import CodeChecker
from mtlsim.engine.execution_config import ExecutionConfig
from mtlsim.engine.local_executor import LocalExecutor
from mtlsim.engine.plan import Plan
from mtlsim.engine.preflight import run_preflight_checks
from mtlsim.study import load_study
from tests.support.user_code import (
    assert_error_matches_alpha,
    create_study,
    run_study,
    write_file,
    write_learner,
)

pytestmark = pytest.mark.usefixtures("working_directory", "isolated_imports", "without_summary")
FAULTY_LEARNER_TEMPLATE = """
import ctypes, faulthandler, os, signal, sys, time
import numpy as np

def fit(X, y, task, rng):
    seed = rng.bit_generator.seed_seq.entropy
    if {condition}:
        faulthandler.disable()
        {statement}
    return np.array([y @ X] * 2), np.zeros(2)

def other(X, y, task, rng):
    return np.array([y @ X] * 2), np.ones(2)
"""
FAULT_MESSAGES = {
    "sys.exit()": r"it called sys\.exit\(\) \(method\.py, line \d+\)",
    "os._exit(0)": "it ended its process with exit status 0",
    "ctypes.string_at(0)": r"it crashed with signal 11 \(Segmentation fault",
    "time.sleep(1e6)": "it ran for longer than timeout_seconds = 0.5",
}


def create_faulty_study(statement, condition="len(y) == 25 and seed == 1", **keys):
    write_file(
        "method.py", FAULTY_LEARNER_TEMPLATE.format(statement=statement, condition=condition)
    )
    study = create_study({"n": [20, 25, 30], "seed": 3}, metrics=["train_error"], **keys)
    study["learners"]["other"] = "method:other"
    return study


def list_missing_cells(study):
    return [
        (
            work_unit.setting.coordinates["n"],
            list(work_unit.subgrid.seeds),
            work_unit.measures[0].title,
        )
        for work_unit in Plan(load_study(study)).work_units
    ]


def execute_plan(plan, config):
    """Execute each work unit of `plan` in new worker processes, with the theory first."""
    for work_unit in sorted(plan.work_units, key=lambda work_unit: work_unit.seeded):
        with LocalExecutor() as executor:
            executor.execute(config, [work_unit])


@pytest.mark.parametrize("statement", FAULT_MESSAGES)
@pytest.mark.long
def test_learner_crash_is_reported_and_keeps_other_results(statement):
    timeout = {"timeout_seconds": 0.5} if "sleep" in statement else {}
    study = create_faulty_study(statement, **timeout)
    location = "Seed 1 failed for learner 'mine' at p = 6, n = 25, beta = 0.5: "
    with pytest.raises(MtlsimError, match=location + FAULT_MESSAGES[statement]):
        run_study(study)
    assert list_missing_cells(study) == [(25, [1], "learner 'mine'")]

    results = run_study(study | {"on_failure": "nan"})
    assert np.argwhere(results.failed.squeeze().values).tolist() == [[1, 1]]
    assert results.error.isnull().sum() == results.train_error.isnull().sum() == 2
    assert list(json.loads(results.attrs["warnings"]).values()) == [1]


def test_crash_in_one_variant_keeps_other_variants():
    study = create_faulty_study("os.abort()", "seed == 1 and X[-1, 1] == X0", on_failure="nan")
    study["data"], study["grid"] = {"model": "gaussian"}, study["grid"] | {"n": 20, "beta": [0, 1]}
    value = mtlsim.replay(study, beta=0, seed=1).X[-1, 1]
    write_file("method.py", f"X0 = {value}\n{Path('method.py').read_text()}")
    assert run_study(study).failed.squeeze().values.tolist() == [[0, 1, 0], [0, 0, 0]]


def test_external_kill_is_never_recorded_as_nan():
    study = create_faulty_study("os.kill(os.getpid(), signal.SIGKILL)", on_failure="nan")
    with pytest.raises(MtlsimError, match=r"'mine' at .* n = 25.* killed by signal 9"):
        run_study(study)
    assert list_missing_cells(study) == [(25, [1], "learner 'mine'")]


def test_preflight_names_crash():
    with pytest.raises(InputError, match=r"learner 'mine' at .* n = 30.* crashed with signal"):
        run_study(create_faulty_study("ctypes.string_at(0)", "len(y) == 30"))


def test_on_failure_nan_allows_failure_on_first_seeds():
    study = create_faulty_study("raise ValueError", "seed < 3", on_failure="nan")
    study["grid"]["seed"] = 5
    assert run_study(study).failed.squeeze().values.tolist() == [[1, 1, 1, 0, 0]] * 3


def test_slow_call_is_reported_and_saves_earlier_results(monkeypatch):
    monkeypatch.setattr(workers, "NOTICE_SECONDS", 0.3)
    study, notices = create_faulty_study("time.sleep(1e6)"), []
    study["grid"]["n"] = 25
    plan = Plan(load_study(study))

    def interrupt_second_notice(message):
        notices.append(message)
        if len(notices) == 2:
            raise KeyboardInterrupt

    with CodeChecker(plan.study) as checker, pytest.raises(KeyboardInterrupt):
        checker.pool.notify, config = interrupt_second_notice, checker.create_config(plan.study)
        for work_unit in sorted(plan.work_units, key=lambda work_unit: work_unit.seeded):
            LocalExecutor(1, checker.pool).execute(config, [work_unit])
    assert notices[0].startswith("Still running: learner 'mine' at p = 6, n = 25, seed 1")
    assert list_missing_cells(study) == [(25, [1, 2], "learner 'mine'")]


def test_timeout_ends_subprocesses_and_logs_are_flushed():
    header = "LOG = open('fit.log', 'a')\ndef load(y):\n    LOG.write('.')\n    if len(y) == 25:\n"
    header += "        subprocess.run(['sh', '-c', 'echo $$ > pid; exec sleep 60'])\n    return 1"
    write_learner("load(y)", header)
    run_study(create_study({"seed": 1}))
    assert Path("fit.log").read_text() == Path("calls.log").read_text() != ""
    with pytest.raises(InputError, match="timeout_seconds"):
        run_study(create_study({"n": 25, "seed": 1}, timeout_seconds=0.3))
    with suppress(psutil.NoSuchProcess):
        assert psutil.Process(int(Path("pid").read_text())).status() == psutil.STATUS_ZOMBIE


def test_worker_with_other_environment_variable_saves_nothing(monkeypatch):
    write_learner("os.environ['ALPHA'] + os.environ.get('SLURM_JOB_ID', '')[:0]")
    monkeypatch.setenv("ALPHA", "1")
    plan = Plan(load_study(create_study()))
    config = ExecutionConfig.from_study(plan.study)
    monkeypatch.setenv("ALPHA", "2")
    monkeypatch.setenv("SLURM_JOB_ID", "7")
    with pytest.raises(MtlsimError, match="depends on environment variable ALPHA, which"):
        execute_plan(plan, config)
    assert list_missing_cells(create_study()) == [(20, [0, 1], "learner 'mine'")]


def test_exit_at_import_raises_input_error():
    write_file("method.py", "import sys\nsys.exit()")
    with pytest.raises(InputError, match=r"learners\.mine\.use: .* called sys\.exit\(\)"):
        load_study(create_study())


def create_learner(get_alpha):
    def fit(X, y, task, rng):
        weights = np.linalg.solve(X.T @ X + get_alpha() * np.eye(X.shape[1]), X.T @ y)
        return np.array([weights, weights]), np.zeros(2)

    return {"use": fit}


@pytest.mark.parametrize("directory", [".", "site-packages"])
@pytest.mark.spawn
@pytest.mark.long
def test_workers_run_module_as_it_is_in_memory(directory, monkeypatch):
    write_file(f"{directory}/settings.py", "ALPHA = 1")
    monkeypatch.syspath_prepend(Path(directory).absolute())
    # With a large overhead, the load balancer uses both cores.
    monkeypatch.setattr("mtlsim.engine.cost_model._WORK_UNIT_OVERHEAD_SECONDS", 1)
    import settings

    settings.ALPHA = 40
    study = create_study({"seed": 4}, create_learner(lambda: settings.ALPHA))
    assert_error_matches_alpha(run_study(study, cores=2), 40)


@pytest.mark.long
@pytest.mark.spawn
def test_unpicklable_learner_runs_on_several_cores(monkeypatch):
    monkeypatch.setattr("mtlsim.engine.cost_model._WORK_UNIT_OVERHEAD_SECONDS", 1)
    lock = threading.Lock()
    study = create_study({"seed": 4}, create_learner(lambda: 5 + lock.locked()))
    assert_error_matches_alpha(run_study(study, cores=2), 5)


@pytest.mark.spawn
def test_new_interpreter_is_single_threaded_and_survives_crash(capfd):
    header = (
        "def load(y):\n    print(os.environ['VECLIB_MAXIMUM_THREADS'], 'pytest' in sys.modules)"
    )
    header = f"import sys\n{header}\n    return os._exit(3) if len(y) == 25 else 1"
    write_learner("load(y)", header)
    plan = Plan(load_study(create_study({"n": [20, 25], "seed": 1})))
    with CodeChecker(plan.study) as checker:
        config = checker.create_config(plan.study)
        work_units = sorted(plan.work_units, key=lambda work_unit: work_unit.seeded)
        failures = [
            LocalExecutor(1, checker.pool).execute(config, [work_unit]) for work_unit in work_units
        ]
    assert ["exit status 3" in failure.message for part in failures for failure in part] == [True]
    assert set(capfd.readouterr().out.splitlines()) == {"1 False"}
    assert set(SINGLE_THREAD_ENVIRONMENT.values()) == {"1"}


def test_worker_with_other_result_saves_nothing():
    write_learner("os.stat('unrecorded').st_size")
    write_file("unrecorded", "x")
    plan = Plan(load_study(create_study()))
    with CodeChecker(plan.study) as checker:
        run_preflight_checks(plan, checker)
    config = checker.create_config(plan.study)
    config = replace(config, worker_check=replace(config.worker_check, hostname="login"))
    write_file("unrecorded", "xx")
    with pytest.raises(MtlsimError, match=r"does not run learner 'mine' .* another result there"):
        execute_plan(plan, config)
    assert list_missing_cells(create_study()) == [(20, [0, 1], "learner 'mine'")]


def test_worker_check_names_changed_module(monkeypatch):
    write_file("penalty.py", "def get_alpha():\n    return 1")
    write_learner("get_alpha()", "from penalty import get_alpha")
    monkeypatch.syspath_prepend(Path.cwd())
    import method

    plan = Plan(load_study(create_study(learner={"use": method.fit})))
    config = ExecutionConfig.from_study(plan.study)
    ((key, code),) = config.worker_check.codes.items()
    identities = {key: workers.compute_code_identity(code)}
    config = replace(config, worker_check=replace(config.worker_check, identities=identities))
    method.get_alpha.__code__ = (lambda: 2).__code__  # forked workers inherit this edit
    with pytest.raises(MtlsimError, match=r"does not run learner 'mine' .* module 'penalty', or"):
        execute_plan(plan, config)


@pytest.mark.long
def test_dask_worker_is_checked_and_survives_crash(monkeypatch):
    from distributed import Client, LocalCluster

    for host, sign in (("client", 1), ("worker", -1)):
        source = f"def fit(X, y, task, rng):\n    return [{sign} * y @ X] * 2, [0, 0]"
        write_file(f"{host}/site-packages/mylab/__init__.py", source)
    monkeypatch.syspath_prepend(Path("client/site-packages").absolute())
    cluster_options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with LocalCluster(n_workers=1, **cluster_options) as cluster, Client(cluster) as client:
        crashing_study = create_faulty_study("ctypes.string_at(0)", on_failure="nan")
        assert run_study(crashing_study, client=client).failed.sum() == 1

        client.run(lambda path: sys.path.insert(0, path), os.path.abspath("worker/site-packages"))  # noqa: PTH100
        with pytest.raises(MtlsimError, match=r"does not run learner 'mine' .* package mylab is"):
            run_study(create_study(learner={"use": "mylab:fit"}), client=client)

        client.run(exec, "import numpy; numpy.random.SFC64 = numpy.random.PCG64")
        with pytest.raises(MtlsimError, match="a NumPy with other random streams"):
            run_study(create_study(name="streams", learners={}), None, client=client)
