"""The cost of planning does not grow with the seed count, and is linear in a learner's grid."""

import cProfile
import itertools
import os
from collections import Counter
from pathlib import Path

import pytest

from mtlsim.core.errors import InputError
from mtlsim.engine.code_checker import CodeChecker
from mtlsim.engine.cost_model import CostModel
from mtlsim.engine.load_balancer import MAX_GROUP_COUNT, iter_bounded_parts, partition_work
from mtlsim.engine.plan import Plan
from mtlsim.engine.preflight import run_preflight_checks
from mtlsim.engine.work_units import WorkUnit, find_missing_subgrids
from mtlsim.measures import Plugin
from mtlsim.measures.seed_ranges import merge_ranges, split_into_ranges
from mtlsim.study import load_study
from mtlsim.study.memory import compute_stored_bytes
from tests.support.studies import assert_xarray_close, compute_study_results

pytestmark = pytest.mark.usefixtures("working_directory")


def load_gaussian_study(grid=(), point_count=0, **keys):
    defaults = {"p": 8, "n": 40, "beta": 0.5, "lambda": 1, "gamma": 1, "seed": 2}
    if point_count:
        learner_grid = {"alpha": {"linspace": [1, 2, point_count]}}
        use = "sklearn.linear_model:RidgeClassifier"
        keys["learners"] = {"ridge": {"use": use, "grid": learner_grid}}
    return load_study({"data": {"model": "gaussian"}, "grid": defaults | dict(grid)} | keys)


def list_seeded_units(study):
    return [unit for unit in Plan(study).work_units if unit.seeded]


def count_calls(function, *arguments):
    with cProfile.Profile() as profile:
        function(*arguments)
    return sum(entry.callcount for entry in profile.getstats())


def test_seed_count_stays_range_and_has_digest_of_list():
    study = load_gaussian_study({"lambda": {"logspace": [-1, 1, 1000]}, "seed": 10**7})
    assert (study.seeds, study.cell_count) == (range(10**7), 10**10)
    assert study.to_resolved_mapping()["grid"]["seed"] == 10**7
    assert [unit.subgrid.seeds for unit in list_seeded_units(study)] == [range(10**7)]
    digests = {load_gaussian_study({"seed": seed}).digest for seed in (3, [0, 1, 2])}
    assert len(digests) == 1
    with pytest.raises(InputError, match=r"grid.seed: .* 10000001 .* limit of 10,000,000\."):
        load_gaussian_study({"seed": 10**7 + 1})


def test_cell_limit_counts_learner_fits():
    grid = {"beta": {"linspace": [0, 0.9, 100]}, "lambda": [1, 2, 3], "seed": 10**7}
    load_gaussian_study(grid, point_count=7)
    with pytest.raises(InputError, match="3,000,000,000 LS-SVM cells and 8,000,000,000 fits"):
        load_gaussian_study(grid, point_count=8)


def test_missing_seeds_are_found_without_enumerating_them():
    study = load_gaussian_study()
    measure_keys = {measure: key for measure, key in study.measure_keys.items() if measure.seeded}
    shard_seeds = [range(index * 10**12, (index + 1) * 10**12) for index in range(1000)]
    missing_seeds = shard_seeds[::100]
    coverages = [
        (frozenset(measure_keys.values()), study.subgrid.with_seeds(seeds))
        for seeds in shard_seeds
        if seeds not in missing_seeds
    ]
    full_grid = study.subgrid.with_seeds(range(10**15))
    ((subgrid, measures),) = find_missing_subgrids(full_grid, measure_keys, coverages)
    assert (list(split_into_ranges(subgrid.seeds)), measures) == (missing_seeds, (*measure_keys,))


@pytest.mark.long
def test_seeds_with_gaps_are_computed_as_in_one_run():
    compute_study_results(grid={"seed": [2, 3, 7]})
    resumed = compute_study_results(grid={"seed": 10})
    assert_xarray_close(resumed, compute_study_results("fresh", grid={"seed": 10}), 1e-8)


@pytest.mark.parametrize("slot_count", [2, 1200, 10**9])
def test_group_and_part_counts_are_bounded(slot_count):
    study = load_gaussian_study({"p": 1000, "n": list(range(4000, 4020)), "seed": 10**7})
    groups = partition_work(list_seeded_units(study), CostModel(False), slot_count, 30, 60)
    assert 0.9 * MAX_GROUP_COUNT <= len(groups) <= MAX_GROUP_COUNT
    parts = sorted(itertools.chain(*groups), key=lambda part: part.setting.key)
    assert len(parts) <= 2 * MAX_GROUP_COUNT + len(study.settings)
    for _, setting_parts in itertools.groupby(parts, key=lambda part: part.setting.key):
        ranges = [part.subgrid.seeds for part in setting_parts]
        assert (merge_ranges(ranges), sum(map(len, ranges))) == ((study.seeds,), 10**7)


def test_slow_grid_points_share_parts_and_keep_their_metrics():
    study = load_gaussian_study(point_count=100, metrics=["auc"])
    (unit,) = list_seeded_units(study)
    timings = {m.key: {320.0: 2.0} for m in unit.measures if m.title == "learner 'ridge'"}
    groups = partition_work([unit], CostModel(False, timings), 4, 1, 1000)
    parts = list(itertools.chain(*groups))
    assert len(groups) == 4
    assert len(parts) <= 42
    computed = Counter((m, seed) for p in parts for m in p.measures for seed in p.subgrid.seeds)
    assert computed == Counter(itertools.product(unit.measures, study.seeds))
    assert all(part.executed_measures == part.measures for part in parts)


@pytest.mark.parametrize(("p", "max_bytes"), [(8, 10**5), (1000, 10**12)])
def test_bounded_parts_limit_bytes_and_seconds(p, max_bytes):
    study, cost_model = load_gaussian_study({"p": p, "n": 4 * p, "seed": 10**5}), CostModel(False)
    (unit,) = list_seeded_units(study)
    parts = list(iter_bounded_parts(unit, cost_model, study.dimensions, max_bytes))
    assert [seed for part in parts for seed in part.subgrid.seeds] == list(study.seeds)
    shares = [
        max(
            compute_stored_bytes(study, part.measures, part.subgrid, 2) / max_bytes,
            cost_model.estimate_seconds(part) / 601,
        )
        for part in parts
    ]
    assert 0.9 < min(shares) <= max(shares) <= 1


@pytest.mark.long
def test_learner_timing_excludes_import_of_its_module():
    # The module advances the worker's clock by 60 on import, and by 1 on each fit.
    Path("slow_import.py").write_text(
        "import os, time, numpy as np\n"
        "clock = [60]\n"
        f"if os.getpid() != {os.getpid()}:\n"
        "    start = time.perf_counter()\n"
        "    time.perf_counter = lambda: start + clock[0]\n"
        "def fit(X, y, task, rng):\n"
        "    clock[0] += 1\n"
        "    return np.ones((2, X.shape[1])), np.zeros(2)"
    )
    plan = Plan(load_gaussian_study(learners={"method": "slow_import:fit"}))
    with CodeChecker(plan.study) as checker:
        checker.pool.use_fork = False
        timings = run_preflight_checks(plan, checker).plugin_timings
    assert list(timings[plan.study.measures[-1].key].values()) == pytest.approx([1])


def test_planning_calls_are_linear_in_grid_points():
    def plan_work(study):
        # Each grid point is stored for one seed, in a shard of its own.
        first_seed = study.subgrid.with_seeds(range(1))
        coverages = [
            (frozenset([key]), first_seed)
            for measure, key in study.measure_keys.items()
            if isinstance(measure, Plugin)
        ]
        parts = find_missing_subgrids(study.subgrid, study.measure_keys, coverages)
        units = [WorkUnit(study.settings[0], *part) for part in parts]
        partition_work(units, CostModel(False), 2, 1, 60)

    small, large = (load_gaussian_study((), count, metrics=["auc"]) for count in (50, 200))
    plan_work(load_gaussian_study((), 2))  # for the lazy imports
    assert count_calls(plan_work, large) < 4 * count_calls(plan_work, small)


@pytest.mark.long
def test_planning_calls_add_over_settings_and_grid_points(monkeypatch):
    monkeypatch.setattr("mtlsim.engine.preflight._FAMILY_SECONDS", 0)  # one probe for each family

    def plan_study(setting_count, point_count):
        grid = {"n": list(range(40, 40 + setting_count)), "seed": 10**4}
        plan = Plan(load_gaussian_study(grid, point_count, metrics=["auc"]))
        with CodeChecker(plan.study) as checker:
            cost_model = run_preflight_checks(plan, checker).cost_model
        partition_work(plan.work_units, cost_model, 2, 1, 10**9)

    plan_study(2, 2)  # for the lazy imports
    separate_count = count_calls(plan_study, 200, 2) + count_calls(plan_study, 2, 200)
    assert count_calls(plan_study, 200, 200) < 1.2 * separate_count
