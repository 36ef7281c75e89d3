"""The findings on a comparison of learners."""

import numpy as np
import pytest

from mtlsim import open_comparison, run
from mtlsim.report import comparison_table, latex_table, plot_comparison
from mtlsim.report.findings.learners import compare_learners, compare_learners_by_metric
from mtlsim.report.findings.precision import check_learner_precision
from mtlsim.study.metadata import THRESHOLD_ATTRIBUTE, PrecisionGoal
from mtlsim.summary.comparison import tabulate_comparison
from mtlsim.summary.tables import escape_spreadsheet_formulas
from tests.support.comparisons import make_comparison
from tests.support.findings import build_learner_findings, join_text, replace_study_keys


def draw_errors(learner_count, grid_size=1, seed_count=20):
    """Return errors near 0.2 [learner, beta, grid point, seed, task], for 3 betas and 2 tasks."""
    shape = (learner_count, 3, grid_size, seed_count, 2)
    return 0.2 + 0.001 * np.random.default_rng(0).normal(size=shape)


def render_ranking(comparison):
    return join_text(build_learner_findings(comparison)["learners"])


def test_ranking_locates_winner_and_keeps_names_as_text():
    name = "=_a$^$ & <b>"
    lssvm_errors, other_errors = draw_errors(2)
    other_errors[2, :, :, 1] -= 0.05
    other_errors[0, :, 4] = np.nan
    comparison = make_comparison(lssvm_errors, **{name: other_errors})
    _, record = compare_learners(comparison).records
    assert (record.best.count, record.reference_record, record.failed_fit_count) == (1, (1, 0), 1)
    assert record.best.first_tasks[0].first_settings == [{"beta": 2}]
    text = render_ranking(comparison)
    assert f"{name} is significantly better than every other learner in 1 of 6 cases." in text
    assert "1 of 6: task 1 at (β = 2)" in text
    assert "lssvm has a leave-one-out threshold here" in text
    assert f"1 fit of {name}" in text

    latex = latex_table(comparison_table(comparison, task=1))
    assert r"=\_a\$\textasciicircum{}\$ \& \textless{}b" in latex
    assert "threshold" not in latex
    csv_names = escape_spreadsheet_formulas(tabulate_comparison(comparison)).learner
    assert set(csv_names) == {"lssvm", f"'{name}"}
    figure = plot_comparison(comparison, "auc", versus=name)
    figure.draw_without_rendering()
    assert len(figure.legends[0].texts) == 2


def test_ranking_excludes_learner_where_every_fit_fails():
    lssvm_errors, broken_errors, best_errors = draw_errors(3, grid_size=2)
    broken_errors[1] = np.nan
    best_errors[1] -= 0.1
    comparison = make_comparison(lssvm_errors, broken=broken_errors, best=best_errors)
    ranking = compare_learners(comparison)
    _, broken, best = ranking.records
    assert (best.best.count, ranking.tested_case_count) == (2, 6)
    assert [record.unbeaten.count for record in ranking.records] == [4, 4, 6]
    assert all({"beta": 1} not in task.first_settings for task in broken.unbeaten.first_tasks)
    text = render_ranking(comparison)
    assert "broken is excluded from 2 cases, where failed fits leave it no result" in text
    assert "40 fits of broken" in text


def test_ranking_is_not_tested_with_one_seed():
    lssvm_errors, other_errors = draw_errors(2, seed_count=1)
    comparison = make_comparison(lssvm_errors, other=other_errors)
    assert render_ranking(comparison).startswith("Not tested")


def test_ranking_reports_cases_with_too_few_test_samples():
    lssvm_errors, other_errors = draw_errors(2)
    lssvm_errors[0] = np.nan
    comparison = make_comparison(lssvm_errors, other=other_errors)
    comparison = comparison.assign(n_failed=0 * comparison.n_failed, n_pool=comparison.n_samples)
    assert "lssvm has no result in 2 cases, as selecting a grid" in render_ranking(comparison)
    assert "has no result" not in render_ranking(comparison.assign_attrs(partial=1))


def test_ranking_names_leaks_of_older_comparison():
    lssvm_errors, other_errors = draw_errors(2)
    older = make_comparison(lssvm_errors, other=other_errors).assign_attrs(pool=1)
    del older.attrs[THRESHOLD_ATTRIBUTE]
    text = render_ranking(older)
    assert "lssvm took its threshold from the class means and covariances of the whole" in text
    assert "included, and grid points were selected on samples that also evaluate them. Run" in text
    assert "lssvm (oracle threshold)" in latex_table(comparison_table(older))


def test_metric_ranking_counts_extreme_means():
    lssvm_errors, other_errors = draw_errors(2)
    other_errors += np.reshape([0.1, 0.1, -0.1], (3, 1, 1, 1))
    ranking = compare_learners_by_metric(make_comparison(lssvm_errors, other=other_errors), "auc")
    assert list(ranking.highest_counts.items()) == [("lssvm", 4), ("other", 2)]
    assert list(ranking.lowest_counts.items()) == [("other", 4), ("lssvm", 2)]


def test_learner_precision_names_learner_above_goal():
    lssvm_errors, noisy_errors = draw_errors(2, seed_count=40)
    noisy_errors[1] = np.nan
    comparison = make_comparison(lssvm_errors, noisy=noisy_errors).rename(beta="n")
    comparison = replace_study_keys(comparison, grid={"seed": {"precision": 0.015, "most": 300}})
    finding = build_learner_findings(comparison)["precision_learners"]
    assert "learner's test error is at most 0.015, with 40 seeds per setting" in finding.conclusion
    assert not finding.is_alarm

    comparison.error_mcse.loc[{"learner": "noisy", "n": 2}] = 0.02
    finding = build_learner_findings(comparison)["precision_learners"]
    assert finding.is_alarm
    assert "stopped at 300 seeds in 1 of 3 settings" in finding.conclusion
    assert [figure[1:] for figure in finding.key_figures] == [("0.02", "n = 2, learner = noisy")]
    assert finding.caveats == ["A learner is left out where it has no result."]


@pytest.mark.usefixtures("working_directory")
def test_learner_with_few_valid_seeds_does_not_reach_precision():
    def fit_rarely(X, y, task, rng):
        if rng.random() < 0.9:
            raise ValueError("diverged")
        return np.tile(y @ X, (2, 1)), np.zeros(2)

    grid = {"p": 8, "n": 40, "lambda": 1, "gamma": 1, "seed": {"precision": 0.5, "most": 40}}
    study = {"data": {"model": "gaussian", "beta": 0.8}, "grid": grid, "on_failure": "nan"}
    study |= {"learners": {"flaky": fit_rarely}, "bounds": False, "alone": False}
    run(study, cores=1, report=False, progress=False)
    comparison = open_comparison("study").load()
    assert comparison.n_seeds.sel(learner="flaky").max() == 2
    assert comparison.error_mcse.max() < 0.5
    (miss,) = check_learner_precision(comparison, PrecisionGoal(0.5, 40)).misses
    assert miss.coordinates["learner"] == "flaky"
    assert build_learner_findings(comparison)["precision_learners"].conclusion.startswith("No.")
