"""Every name that the user docs of 0.3.4 and 0.4.0 show still exists.

The record is literal, and not derived from the docs, so that renaming a name in both the code and
the docs fails here. Add an entry when a name is documented. Never rename or remove one.
"""

import importlib
import inspect
import json
import re
import subprocess
import sys
from annotationlib import Format, get_annotations
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import mtlsim
from mtlsim.measures import MEASURES, Measure, Variable
from tests.support.console_script import run_console_script

pytestmark = pytest.mark.usefixtures("working_directory")

# Paths are relative to `mtlsim`. A default of `...` stands for any default.
SIGNATURES = """
    run(study, cores=None, client=None, *, report=True, progress=True)
    predict(study)
    optimum(study)
    open_results(name, learner=None)
    open_summary(name)
    open_comparison(name)
    summarise(results, measures=..., threads=1)
    summary.reduce_tasks(dataset, task='mean')
    summary.tidy(summary, rows='task')
    replay(study, /, **cell)
    MultiTaskLSSVM(lam='auto', gamma='auto', labels='auto', threshold='auto', task_column=None,
        unseen_task='refuse')
    MultiTaskLSSVM.fit(X, y, task=None, group=None, **unsupported)
    MultiTaskLSSVM.decision_function(X, task=None)
    MultiTaskLSSVM.predict(X, task=None)
    MultiTaskLSSVM.predict_proba(X, task=None)
    MultiTaskLSSVM.score(X, y, task=None, sample_weight=None)
    MultiTaskLSSVM.false_alarm_threshold(rate)
    MultiTaskLSSVR(lam=None, gamma=None, task_column=None, unseen_task='refuse')
    MultiTaskLSSVR.fit(X, y, task=None, group=None, **unsupported)
    MultiTaskLSSVR.predict(X, task=None)
    MultiTaskLSSVR.score(X, y, task=None, sample_weight=None)
    report.comparison_table(comparison, metrics=None, along=None, versus='lssvm', **at)
    report.latex_table(frame)
    report.plot_agreement(summary, *, ax=None, figsize=None)
    report.plot_bounds(summary, *, ax=None, figsize=None, **at)
    report.plot_bounds_by_samples(summary, *, ax=None, figsize=None, **at)
    report.plot_bounds_by_tasks(summary, *, ax=None, figsize=None, **at)
    report.plot_comparison(comparison, metric='error', versus='lssvm', *, ax=None, figsize=None,
        **at)
    report.plot_convergence(summary, *, ax=None, figsize=None, **at)
    report.plot_error(summary, metric='error', *, ax=None, figsize=None, **at)
    report.plot_gain(summary, *, ax=None, figsize=None, **at)
    report.plot_heatmap(data, variable, x=None, y=None, *, ax=None, figsize=None, **at)
    report.plot_score_distribution(replay, *, task=None, ax=None, figsize=None)
    report.plot_other_axes(summary, *, ax=None, figsize=None, **at)
    report.plot_scores(summary, *, ax=None, figsize=None, **at)
    report.plot_slack(summary, *, ax=None, figsize=None, **at)
    report.plot_transfer(summary, *, ax=None, figsize=None, **at)
    bounds.embed(X, c=1.0)
    bounds.factorise(w, family, operator=False)
    bounds.finite_class(error, n, size, delta=0.05)
    bounds.finite_multitask(error, n, tasks, size, preprocessors, delta=0.05)
    bounds.five_bounds(X, y, task, w, b, *, delta=0.05, c=1.0, population=None)
    bounds.fixed_preprocessor(Z, task, T, radius=1.0)
    bounds.gaussian_overlaps(population, counts, c=1.0)
    bounds.lemma1(overlaps, radius=1.0)
    bounds.margin_loss(margins, task, margin)
    bounds.operator_norm(T, family)
    bounds.rademacher(Z, task, signs, family, *, gram=False)
    bounds.sample_margins(Z, y, task, v, T=None)
    bounds.theorem1(margins, task, overlaps, norm, *, margin=None, delta=0.05)
    bounds.theorem2(margins, task, overlaps, norm, *, margin=None, delta=0.05)
    bounds.theorem3(samples, delta=0.05)
    bounds.theorem4(margins, task, complexity, *, empirical, margin=None, delta=0.05, epsilon=0.05)
    bounds.theorem5(overlaps, family, norm=1.0, radius=1.0)
    bounds.theorem6(margins, task, overlaps, family, norm=1.0, radius=1.0, *, margin=None,
        delta=0.05, epsilon=0.05)
    bounds.theorem7(margins, task, overlaps, family, norm, *, margin=None, delta=0.05, epsilon=0.05)
    bounds.Overlaps.of_sample(Z, task)
    bounds.Overlaps.of_gram(gram, task)
    bounds.Overlaps.of_population(second_moments, n)
    problem.Hyperparameters(lam, gamma)
    problem.Hyperparameters.grid(lam, gamma)
    problem.Sample(rows, counts, shifts)
    problem.Sample.from_arrays(X, y, task)
    problem.Population(p, means, covariance, pool=None)
    problem.Isotropic(variance)
    problem.Commuting(spectrum, basis)
    problem.Dense(matrices)
    lssvm.fit(sample, pairs)
    lssvm.prepare(sample, pairs)
    lssvm.Solver.solve(pairs, label_gaps=2.0)
    theory.best_alone(population, counts, midpoint)
    theory.predict(population, counts, pairs, centred_labels=False, loads=None)
    theory.predict_classes(population, counts, pairs)
    theory.predict_classes_matched(population, counts, pairs)
    theory.predict_matched(population, counts, pairs)
    theory.score_forms(population, counts, pairs)
    theory.ClassPrediction.error(threshold)
    theory.Prediction.error(threshold)
    theory.ScoreForms.at(gaps)
    theory.ScoreForms.optimal_gaps()
    tuning.tune(sample)
    measures.Variable(dims, long_name)
    measures.Measure.of(options)
    measures.Measure.compute(trial)
    measures.Measure.stacks(setting)
    measures.Measure.summarise(results, over_seeds)
"""
IMPORTABLE_NAMES = """
    SNAKEFILE bounds.BOUNDS bounds.MARGINS report.FIGURES data.MODELS statistics.agreement.rates
    theory.fixed_point.solve_fixed_point theory.refined measures.MEASURES measures.Plugin
    measures.measure.Home
"""
CLASS_ATTRIBUTES = {
    "bounds.Bound": "value loss complexity confidence margin",
    "bounds.Complexity": "value factor own overlap power empirical",
    "bounds.Deviation": "value expected confidence",
    "bounds.Factorisation": "norm least_possible lengths T v",
    "bounds.Overlaps": "K traces n empirical total_norm",
    "bounds.Rademacher": "lower upper standard_error",
    "lssvm.Fits": "weights intercepts basis mixtures",
    "problem.Commuting": "spectrum basis",
    "problem.Dense": "matrices",
    "problem.Hyperparameters": "lam gamma __getitem__",
    "problem.Isotropic": "variance",
    "problem.Population": "p means covariance pool",
    "problem.Sample": "rows counts shifts",
    "replaying.Replay": """X y task X_test y_test task_test weights intercepts threshold error
        means covariances rng""",
    "theory.Alone": "ridge threshold error",
    "theory.Prediction": "mean std midpoint",
    "theory.ScoreForms": "mean variance",
    # With the parts of the contract for which "Adding a measure" refers to measure.py.
    "measures.Measure": "version variables scope seeded dimensions summaries home",
    "measures.Scope": "SETTING VARIANT CELL",
}
TRIAL_ATTRIBUTES = "solver pairs __getitem__"
FITTED_ATTRIBUTES = """
    classes_ tasks_ coef_ intercept_ lam_ gamma_ threshold_ label_gaps_ anchor_ predicted_error_
    predicted_error_std_ predicted_gain_ predicted_gain_std_ overall_gain_ overall_gain_std_
    tuning_path_
"""
TUNING_PATH_COLUMNS = "task lam gamma error weight"

COMMAND_OPTIONS = {
    "init": "--example",
    "run": "--cores --config --profile",
    "plan": "",
    "status": "",
    "partial": "",
    "job": "",
    "clean": "--versions --yes --dry-run",
    "tune": """--target-column
        --task-column --label-column --group-column --incomplete-rows --encoding --sheet
        --standardise --task --feature-column --ignore-column --categorical-column
        --non-identifier-column --missing-value --json --save""",
    "predict": """--out --unseen-task --unseen-category --incomplete-rows --task-column
        --missing-value --encoding --sheet""",
}
EXAMPLE_STUDIES = """
    config starter fig2 fig3 digits heavy-tails many-tasks source-size outlier-task convergence
    baselines regression negative-transfer losses shared-representation multiclass noisy-source
"""
FIGURE_NAMES = """
    error transfer gain other_axes agreement convergence scores bounds bounds_by_samples
    bounds_by_tasks slack bias_variance class_errors
"""

GAUSSIAN_KEYS = "tasks p beta similarity mean_norm variance toeplitz decay test_size"
DATA_KEYS = {
    "gaussian": GAUSSIAN_KEYS,
    "sphere": GAUSSIAN_KEYS,
    "student": f"{GAUSSIAN_KEYS} df",
    "network": f"{GAUSSIAN_KEYS} layers activation",
    "mnist": "target source noise path",
    "digits": "target source noise",
    "file": """path task_column label_column label_columns tasks positive_label feature_columns
        ignore_columns categorical_columns non_identifier_columns group_column missing_values
        incomplete_rows encoding sheet standardise""",
}
DATA = {"model": "gaussian", "p": 4, "beta": 0.5}
PENALTIES = {"lambda": 1, "gamma": 1}
BASE_STUDY = {"name": "small", "data": DATA, "grid": PENALTIES | {"n": 40, "seed": 2}}
# Each overrides keys of BASE_STUDY. Together they use the remaining keys and enumerated values.
STUDY_OVERRIDES = [
    {"focus": {"task": 1}, "sampler": "dense", "threshold": "midpoint", "refined": "auto"},
    {"sampler": "implicit", "threshold": "zero", "alone": False, "max_memory_gib": 1},
    {"bounds": {"delta": 0.1, "rademacher": 2}, "optimal_labels": True, "self_tuning": True},
    {"metrics": ["auc", "train_error"], "on_failure": "nan", "timeout_seconds": 60},
    {"learners": {name: {"use": name} for name in ("own_ridge", "pooled_ridge", "tuned")}},
    {
        "on_failure": "stop",
        "learners": {
            value: {"use": "sklearn.svm:SVC", "with": {"C": 1}, "grid": {"tol": [0.1]}}
            | {"train_on": value}
            for value in ("own", "pooled")
        },
    },
    {"grid": {"n_over_p": 10, "lambda": {"logspace": [0, 1, 2]}, "gamma": {"linspace": [1, 2, 2]}}},
    {"grid": PENALTIES | {"n_per_task": 20, "scenario": {"rare": {"shares": [[1, 3]] * 2}}}},
    {"grid": PENALTIES | {"n_0": 20, "n_1": 10}},
]

STORE_ATTRIBUTES = """
    format_version study study_folder created versions numerics_version user_code moments
    test_errors population_overlaps
"""
RUN_ATTRIBUTES = "delta warnings"
TABLE_STORE_ATTRIBUTES = "data_hash features copied_rows dropped_rows positive_label"
DIMENSIONS = "n lam gamma seed task label bound source_task part"
COORDINATE_VALUES = {
    "bound": "independent hs_sample quartic_sample hs_population quartic_population",
    "part": "margin_loss uniformity theorem5 confidence",
}
SIZE_VARIABLES = "n_samples n_pool n_features"
RESULT_VARIABLES = """
    error_theory score_mean_theory score_std_theory threshold threshold_centred error score_mean
    score_std error_refined error_spread_refined correction_moments correction_shape refined_reason
    overlaps bound_confidence bound_value bounded_error bound_margin bound_loss bound_complexity
    bound_vacuity bound_best rademacher rademacher_se slack error_optimal_theory optimal_label_gap
    threshold_optimal error_optimal error_alone_theory ridge_alone threshold_alone error_alone
    error_matched_theory threshold_matched error_matched error_tuned error_tuned_predicted
    data_checksum
"""
SUMMARY_VARIABLES = """
    error_mean error_mcse error_spread n_seeds score_mean_simulated score_mean_mcse
    score_std_simulated score_std_mcse discrepancy discrepancy_z discrepancy_allowance verdict
    discrepancy_rate discrepancy_rate_se spread_rate spread_rate_se lam_best lam_best_theory excess
    excess_mcse regret regret_mcse discrepancy_refined bounded_error_mean bounded_error_mcse
    bound_mean bound_mcse bound_loss_mean bound_complexity_mean bound_vacuity_mean bound_best_mean
    tightness violation_rate vacuous_rate bound_gain bound_gain_mcse lam_best_bound bound_regret
    n_below_one n_below_half error_alone_mean error_alone_mcse gain gain_mcse gain_theory
    error_matched_mean error_matched_mcse gain_matched gain_matched_mcse gain_best gain_best_mcse
    sharing_verdict error_tuned_mean error_tuned_mcse error_tuned_predicted_mean
    error_hindsight_mean error_hindsight_mcse tuning_regret tuning_regret_mcse
"""
DERIVED_SUMMARY_VARIABLES = """
    rademacher_mean rademacher_mcse slack_mean slack_mcse error_optimal_mean error_optimal_mcse
    auc_mean auc_mcse train_error_mean train_error_mcse error_theory score_mean_theory
    score_std_theory error_refined error_spread_refined correction_moments correction_shape
    refined_reason bound_confidence error_optimal_theory error_alone_theory error_matched_theory
    n_samples n_pool n_features
"""
OPTIMUM_VARIABLES = """
    lam_optimal gamma_optimal error_theory lam_optimal_labels gamma_optimal_labels
    error_optimal_theory
"""
COMPARISON_VARIABLES = """
    learner versus error error_mean error_mcse n_seeds difference difference_mcse n_pairs auc
    auc_mean auc_mcse auc_difference auc_difference_mcse fit_seconds n_failed
"""
LEARNER_VARIABLES = "error auc error_by_half auc_by_half test_half failed checksum"
RULE_OUTPUTS = "results.zarr summary.zarr summary.csv report.html comparison.zarr comparison.csv"
OTHER_OUTPUTS = "learners/lssvm.zarr learners/mine.zarr versions shards dependencies"


def resolve_name(path):
    """Prefer attributes to submodules, as `bounds.rademacher` is a function and a module."""
    value = mtlsim
    for name in path.split("."):
        if not hasattr(value, name) and inspect.ismodule(value):
            importlib.import_module(f"{value.__name__}.{name}")
        value = getattr(value, name)
    return value


def assert_contains(actual_names, expected_names):
    assert not set(expected_names.split()) - set(actual_names)


def list_parameters(function):
    parameters = inspect.signature(function).parameters.values()
    return [parameter for parameter in parameters if parameter.name != "self"]


@pytest.fixture
def table():
    """Write table.csv, which has 2 tasks of 200 rows, and return its content."""
    label = np.resize([0, 1], 400)
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(400, 3)) + label[:, None])
    frame = frame.add_prefix("x").assign(task=np.repeat(["a", "b"], 200), label=label)
    frame.to_csv("table.csv", index=False)
    return frame


@pytest.mark.parametrize("path", re.findall(r"([\w.]+)\(", SIGNATURES))
def test_signature_accepts_documented_calls(path):
    source = SIGNATURES.partition(f" {path}(")[2].partition(")")[0]
    expected = list_parameters(eval(f"(lambda {source}: None)"))
    actual = {parameter.name: parameter for parameter in list_parameters(resolve_name(path))}
    for index, documented in enumerate(expected):
        parameter = actual[documented.name]
        if documented.kind == documented.KEYWORD_ONLY:
            assert parameter.kind in (
                parameter.KEYWORD_ONLY,
                parameter.POSITIONAL_OR_KEYWORD,
            )
        else:
            assert parameter.kind == documented.kind, parameter
        if documented.kind <= documented.POSITIONAL_OR_KEYWORD:
            assert list(actual).index(parameter.name) == index, parameter
        if documented.default is not documented.empty:
            assert parameter.default is not parameter.empty, parameter
            assert documented.default in (..., parameter.default), parameter
    for name in actual.keys() - {documented.name for documented in expected}:
        parameter = actual[name]
        is_variadic = parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
        assert is_variadic or parameter.default is not parameter.empty, f"{name} needs a default"


@pytest.mark.parametrize("path", IMPORTABLE_NAMES.split())
def test_name_is_importable(path):
    assert resolve_name(path) is not None


@pytest.mark.parametrize("path", CLASS_ATTRIBUTES)
def test_class_attributes(path):
    cls = resolve_name(path)
    fields = [name for base in cls.__mro__ for name in get_annotations(base, format=Format.STRING)]
    assert_contains([*dir(cls), *fields], CLASS_ATTRIBUTES[path])


class TrialAttributes(Measure):
    """Records 1 for each task, and fails if the trial lacks a documented attribute."""

    seeded = False
    variables = {"constant": Variable("task", "Always 1")}  # noqa: RUF012

    @classmethod
    def of(cls, options):
        return cls()

    def compute(self, trial):
        assert_contains(dir(trial), TRIAL_ATTRIBUTES)
        return {"constant": np.ones((len(trial.pairs), 1, 2))}


def test_trial_attributes():
    assert (mtlsim.predict(BASE_STUDY | {"measures": [TrialAttributes]}).constant == 1).all()


def test_fitted_attributes(table):
    model = mtlsim.MultiTaskLSSVM(1, 1, "plain", "zero", "task", "shared")
    model.fit(table.drop(columns="label"), table.label)
    assert_contains(dir(model), FITTED_ATTRIBUTES)
    assert_contains(model.tuning_path_.columns, TUNING_PATH_COLUMNS)


@pytest.mark.parametrize("command", COMMAND_OPTIONS)
def test_command_options(command):
    help_text = run_console_script(command, "--help")
    assert_contains(re.findall(r"--[\w-]+", help_text), COMMAND_OPTIONS[command])


def test_tune_json_keys(table):
    output = json.loads(run_console_script("tune", "table.csv", "--json"))
    assert_contains(output["tasks"][0], "pooled anchor")


def test_example_studies():
    for name in EXAMPLE_STUDIES.split():
        run_console_script("init", f"{name}.yaml", "--example", name)


def test_figure_names():
    assert_contains(resolve_name("report.FIGURES"), FIGURE_NAMES)


@pytest.mark.parametrize("model", DATA_KEYS)
def test_data_keys(model):
    schema = resolve_name("data.MODELS")[model].model_json_schema()
    assert_contains(schema["properties"], f"model shares {DATA_KEYS[model]}")


@pytest.mark.parametrize("overrides", STUDY_OVERRIDES, ids="-".join)
def test_study_keys_are_accepted(overrides):
    assert "error_theory" in mtlsim.predict(BASE_STUDY | {"refined": False} | overrides)


def compute_moments(p: int):
    return [[np.ones(p), -np.ones(p)]] * 2, [[np.eye(p)] * 2] * 2


def test_moments_key_is_accepted():
    data = {"model": "gaussian", "moments": compute_moments, "p": 4, "tasks": 2}
    assert "error_theory" in mtlsim.predict(BASE_STUDY | {"data": data})


def test_declared_variables():
    assert_contains([name for cls in MEASURES for name in cls.variables], RESULT_VARIABLES)
    assert_contains([name for cls in MEASURES for name in cls.summaries], SUMMARY_VARIABLES)


def test_prediction_attributes_and_variables(table):
    theory = mtlsim.predict(BASE_STUDY | {"data": {"model": "file", "path": "table.csv"}})
    assert_contains(theory.attrs, f"{STORE_ATTRIBUTES} {TABLE_STORE_ATTRIBUTES}")
    assert_contains(theory.variables, f"{SIZE_VARIABLES} task_name")


def test_optimum_variables():
    assert_contains(mtlsim.optimum(BASE_STUDY | {"optimal_labels": True}), OPTIMUM_VARIABLES)


@pytest.mark.long
def test_run_writes_documented_variables_and_files(table):
    grid = PENALTIES | {"n": 40, "seed": {"precision": 0.5, "most": 2}}
    study = BASE_STUDY | {"data": {"model": "file", "path": "table.csv"}, "grid": grid}
    study |= {"bounds": {"rademacher": 2}, "optimal_labels": True, "on_failure": "nan"}
    study["metrics"] = ["auc", "train_error"]
    study["learners"] = {"mine": {"use": "sklearn.svm:SVC", "grid": {"C": [1, 2]}}}
    results = mtlsim.run(study, cores=1, report=False, progress=False)
    assert_contains(results.attrs, RUN_ATTRIBUTES)
    assert_contains(results.dims, DIMENSIONS)
    for name, values in COORDINATE_VALUES.items():
        assert results[name].values.tolist() == values.split()
    assert_contains(mtlsim.open_summary("small"), DERIVED_SUMMARY_VARIABLES)
    assert_contains(mtlsim.open_comparison("small").variables, COMPARISON_VARIABLES)
    assert_contains(mtlsim.open_results("small", learner="mine").variables, LEARNER_VARIABLES)
    for name in OTHER_OUTPUTS.split():
        assert Path("results/small", name).exists(), name


@pytest.mark.long
def test_rule_outputs_are_targets_of_a_snakemake_module():
    Path("small.yaml").write_text(json.dumps(BASE_STUDY | {"learners": {"mine": {"use": "tuned"}}}))
    Path("Snakefile").write_text(
        "import mtlsim\n"
        "module small:\n"
        "    snakefile: mtlsim.SNAKEFILE\n"
        '    config: {"study": "small.yaml"}\n'
        "use rule * from small as small_*\n"
    )
    targets = [f"results/small/{name}" for name in RULE_OUTPUTS.split()]
    command = [sys.executable, "-m", "snakemake", "--cores", "1", "--dry-run", *targets]
    process = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert process.returncode == 0, process.stdout + process.stderr
    assert "/simulate/" in process.stdout  # in the documented path of a job file
