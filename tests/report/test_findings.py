"""The findings on a study's summary: their numbers, and the text that carries their meaning."""

import json
from functools import cache

import numpy as np
import pytest
import xarray as xr

from mtlsim import report, summarise
from mtlsim.report.findings.agreement import assess_agreement
from mtlsim.report.findings.bounds import assess_bounds, decompose_slack
from mtlsim.report.findings.error_definition import describe_error
from mtlsim.report.findings.finite_size_correction import assess_correction
from mtlsim.report.findings.hyperparameters import assess_self_tuning, find_best_lambda
from mtlsim.report.findings.optimal_labels import assess_optimal_labels
from mtlsim.report.findings.precision import (
    ExtraSeeds,
    SeedRequirement,
    check_precision,
    estimate_extra_seeds,
)
from mtlsim.report.findings.prediction import find_predicted_optimum
from mtlsim.report.findings.rendering import render_finding
from mtlsim.report.findings.study_design import describe_study
from mtlsim.report.findings.transfer import VerdictCounts, assess_transfer
from mtlsim.report.findings.values import Estimate
from mtlsim.statistics.agreement import AgreementVerdict
from tests.support.findings import (
    FIG2_DATA,
    LAMBDA_CURVE,
    NO_SYNTHETIC_AXES,
    build_findings,
    build_introduction,
    join_text,
    render_sections,
    replace_study_keys,
    simulate_identical_tasks,
    summarise_identical_tasks,
)
from tests.support.studies import compute_study_results

pytestmark = pytest.mark.usefixtures("working_directory")
GAUSSIAN = {"model": "gaussian"}
FIG2_CELL = {"n": None, "n_over_p": 4.5, "beta": 0.5, "lambda": 0.1, "gamma": 1e-3}
NO_BASELINES = {"bounds": False, "alone": False}


def summarise_study(**study):
    return summarise(compute_study_results(**study))


@cache
def summarise_unrelated_tasks():
    grid = {"n": 180, "beta": 0, "lambda": [1e-3, 1e3], "gamma": 1e-6, "seed": 30}
    return summarise_study(data=FIG2_DATA, grid=grid, bounds=False, optimal_labels=True)


def draw_shifted_rows(rng, task, label, count, delta: float = 0.1, beta: float = 0.0):
    return rng.normal(size=(count, 3)) + label * (1 + delta * task) + beta


def test_design_gives_sizes_parameters_and_target_task():
    summary = summarise_identical_tasks()
    design = describe_study(summary)
    assert [size.sample_count_range for size in design.task_sizes] == [(256, 256), (32, 32)]
    assert (design.task_count_range, design.feature_count_range) == ((2, 2), (64, 64))
    terms = dict(build_introduction(summary)["design"].definitions)
    assert "large λ forces them to share one classifier" in terms["λ"]
    assert terms["λ"].endswith("13 values from 0.001 to 1000.")
    assert terms["β"].startswith("Task similarity")
    assert terms["mean norm"].endswith("Here: 2.")
    assert "toeplitz" not in terms
    assert "task 1 unless they say otherwise, because no task has fewer" in terms["Target task"]
    focused = build_introduction(replace_study_keys(summary, focus={"task": 0}))["design"]
    assert "task 0 unless they say otherwise, because the study selects it" in join_text(focused)


def test_user_parameters_are_distinct_from_builtin_beta_and_delta():
    grid = NO_SYNTHETIC_AXES | {"n": 40, "delta": [0, 1], "beta": 0.5, "lambda": 1, "seed": 2}
    data = {"model": f"{__name__}:draw_shifted_rows"}
    summary = summarise_study(data=data, grid=grid, bounds={"delta": 0.2}, alone=False)
    terms = dict(build_introduction(summary)["design"].definitions)
    assert terms["β"] == "A parameter of the data. Here: 0.5."
    assert "draw_shifted_rows" in terms["Data"]
    finding = build_findings(summary)["bounds"]
    assert "delta = 1," in finding.table.attrs["caption"]
    assert any("the bounds' δ = 0.2 allows" in note for note in finding.notes)


def test_error_definition_names_threshold_and_its_effect():
    data = {"model": "gaussian", "shares": [[200, 200], [45, 5]]}
    grid = {"p": 100, "n": 450, "beta": 0.9, "lambda": 1, "gamma": 0.01}
    oracle = summarise_study(data=data, grid=grid, bounds=False)
    effect = describe_error(oracle).threshold_effect
    assert (effect.error, effect.alternative_error) == pytest.approx((0.037, 0.5), abs=0.005)
    text = render_sections(oracle)
    assert "true class means and covariances, which a real learner does not know" in text["error"]
    assert "of zero would change the predicted error from 0.037 to 0.5" in text["error"]
    assert "also at the oracle threshold" in text["sharing"]
    assert "50 for task 1 (90% in class +1)" in text["design"]

    zero = summarise_study(name="zero", data=data, grid=grid, bounds=False, threshold="zero")
    text = render_sections(zero)
    assert "classified at a threshold of zero" in text["error"]
    assert "from 0.5 to 0.037" in text["error"]
    assert "also at a threshold of zero" in text["sharing"]


def test_duplicate_and_dropped_rows_are_counted():
    summary = summarise_identical_tasks()
    text = render_sections(summary.assign_attrs(copied_rows="1200", dropped_rows="0; 3"))["error"]
    assert "1,200 rows duplicating others" in text
    assert "left out 0 to 3 rows" in text
    text = render_sections(summary.assign_attrs(copied_rows="0", dropped_rows="0", warnings="{}"))
    assert "warnings" not in text
    assert "rows" not in text["error"]


def test_warnings_are_sorted_truncated_and_free_of_control_characters():
    counts = {"odd": 2, "no\n\x1b[2Jconvergence {{ 1 }}": 7} | {str(i) * 400: 1 for i in range(9)}
    summary = summarise_identical_tasks().assign_attrs(warnings=json.dumps(counts))
    finding = build_findings(summary)["warnings"]
    assert finding.is_alarm
    assert finding.caveats[:2] == ['7 times: "no [2Jconvergence {{ 1 }}"', '2 times: "odd"']
    assert finding.notes == [f'1 time: "{"8" * 299}…"']


def test_predicted_optimum_is_lowest_theory_error():
    summary = summarise_identical_tasks().drop_vars("error_mean")
    optimum, errors = find_predicted_optimum(summary), summary.error_theory.sel(task=1)
    assert optimum.error == errors.min()
    assert optimum.penalties["lam"] == errors.idxmin("lam").item()
    assert optimum.is_at_grid_edge
    assert "grid's edge" in join_text(render_finding("prediction", optimum, summary))


def test_agreement_accepts_right_theory_and_locates_wrong_one():
    results = compute_study_results(grid={"p": 100, "n": 300, "seed": 30})
    findings = build_findings(summarise(results))
    assert findings["agreement"].conclusion.startswith("Yes")
    assert not findings["agreement"].is_alarm
    assert "vacuous (1 or more) in every cell" in findings["bounds"].conclusion
    assert "only the mean error over tasks" in findings["bounds"].caveats[0]

    shifted = results.error_theory + 0.05 * (results.lam == 10)
    summary = summarise(results.assign(error_theory=shifted))
    agreement = assess_agreement(summary)
    assert agreement.verdict == "fails"
    assert agreement.largest.location.coordinates["lam"] == 10
    finding = render_finding("agreement", agreement, summary)
    assert finding.is_alarm
    assert "λ = 10" in join_text(finding)


def test_agreement_never_attributes_large_discrepancy_to_finite_size():
    grid = LAMBDA_CURVE | {"beta": [0, 0.5, 0.9], "gamma": 1e-3, "seed": 20}
    summary = summarise_study(data=FIG2_DATA | {"model": "student"}, grid=grid, bounds=False)
    size = abs(summary.discrepancy)
    assert size.max() > 0.03
    assert not (size.where(summary.verdict == AgreementVerdict.FINITE_SIZE_BIAS) > 0.02).any()
    assert (summary.verdict == AgreementVerdict.INCONCLUSIVE).any()
    assert assess_agreement(summary).verdict == "inconclusive"
    assert render_sections(summary)["agreement"].startswith("Inconclusive")


def test_agreement_gives_sign_and_size_of_typical_discrepancy():
    results = simulate_identical_tasks()
    summary = summarise(results.assign(error_theory=results.error.mean("seed") - 0.015))
    agreement = assess_agreement(summary)
    assert (agreement.underestimate_count, agreement.prediction_count) == (26, 26)
    assert agreement.median_discrepancy == pytest.approx(0.015)
    text = join_text(render_finding("agreement", agreement, summary))
    assert "below the simulated error in 26 of 26" in text
    assert "Median discrepancy: +0.015" in text


@pytest.mark.parametrize(
    ("discrepancy", "verdict", "expected_text"),
    [
        (0.0, "not_significant", "has no significant effect"),
        (1.0, "not_significant", "has no significant effect"),
        (4.0, "right_direction", "too few seeds to measure how much"),
        (8.0, "reduces", "for finite size removes 50% of the discrepancy"),
        (-4.0, "widens", "significantly widens the discrepancy"),
    ],
)
def test_correction_verdict_needs_significance(discrepancy, verdict, expected_text):
    """The correction is 4 standard errors in every cell, and `discrepancy` is in the same unit."""
    summary = summarise_identical_tasks()
    mcse = summary.error_mcse
    summary = summary.assign(
        discrepancy=discrepancy * mcse,
        discrepancy_refined=(discrepancy - 4) * mcse,
        correction_moments=0 * mcse,
        correction_shape=4 * mcse,
    )
    correction = assess_correction(summary)
    assert correction.effect.verdict == verdict
    assert expected_text in render_finding("finite_size_correction", correction, summary).conclusion


def test_correction_explains_gaussian_discrepancy():
    grid = FIG2_CELL | {"p": [32, 64], "seed": 600}
    summary = summarise_study(data=FIG2_DATA, grid=grid, **NO_BASELINES)
    effect, cell = assess_correction(summary).effect, summary.sel(p=32, task=1).squeeze()
    assert (effect.verdict, effect.causes) == ("reduces", ["finite_size"])
    assert effect.significant_residual_count == 0
    expected = f"{cell.correction_shape:+.2g} from the variation of those means and variances"
    assert expected in build_findings(summary)["explanation"].notes[0]


def test_correction_explains_heavy_tails():
    grid = FIG2_CELL | {"p": 64, "gamma": 1, "df": 3, "seed": 200}
    summary = summarise_study(data=FIG2_DATA | {"model": "student"}, grid=grid, **NO_BASELINES)
    conclusion = build_findings(summary)["explanation"].conclusion
    assert conclusion.startswith("Correcting the theory for heavy tails removes")
    assert "fewer give heavier tails. Here: 3." in render_sections(summary)["design"]


def test_correction_reports_where_expansion_breaks_down():
    grid = {"p": 2, "n": 8, "beta": 0.5, "lambda": 1, "gamma": 1e4}
    summary = summarise_study(data=GAUSSIAN | {"mean_norm": 0.5}, grid=grid, **NO_BASELINES)
    assert assess_correction(summary).missing_counts == {"EXPANSION": 2}
    assert "the terms in 1/p are not small" in render_sections(summary)["explanation"]


def test_correction_reports_where_it_is_disabled():
    grid = {"p": 20, "n": None, "n_per_task": 40, "beta": 0.5, "lambda": 1, "gamma": 1}
    summary = summarise_study(data=GAUSSIAN, grid=grid | {"tasks": [2, 9]}, **NO_BASELINES)
    assert assess_correction(summary).missing_counts == {"DISABLED": 9}
    text = render_sections(summary)
    assert "no value in 9 predictions, where it is disabled" in text["explanation"]
    assert "k = 2 to 9 tasks" in text["design"]


def test_scenarios_have_own_cause_description_and_table_row():
    scenarios = {name: {"model": name} for name in ("gaussian", "sphere")}
    scenarios["$heavy <b>"] = {"model": "student"}
    grid = FIG2_CELL | {"p": 32, "gamma": 1, "scenario": scenarios, "seed": 20}
    summary = summarise_study(data={"shares": FIG2_DATA["shares"]}, grid=grid, bounds=False)
    correction, findings = assess_correction(summary), build_findings(summary)
    assert correction.effect.verdict == "right_direction"
    assert set(correction.effect.causes) == {"finite_size", "heavy_tails"}
    assert not correction.missing_counts
    assert "from the test samples' tails" in findings["explanation"].notes[0]
    assert "$heavy <b>" in findings["sharing"].table.scenario.tolist()
    terms = dict(build_introduction(summary)["design"].definitions)
    assert "In $heavy <b>: Synthetic" in terms["Data"]
    assert "sphere (model = sphere" in terms["Scenario"]


def test_identical_task_gives_no_negative_transfer():
    summary = summarise_identical_tasks()
    assert (summary.gain.sel(task=0) < 0).all()  # the best regularisation is off this grid
    assert (summary.sharing_verdict >= 0).all()
    assert assess_transfer(summary).tests.target_counts == VerdictCounts(1, positive=1, negative=0)
    assert find_best_lambda(summary).is_predicted_at_edge
    text = render_sections(summary)
    assert "and significant negative transfer in 0 of 1." in text["sharing"]
    assert "same learner without the other tasks' samples" in text["sharing"]
    assert "at the grid's edge" in text["best_lambda"]


def test_opposed_task_gives_negative_transfer_if_grid_forces_coupling():
    grid = {"n": 180, "beta": -1, "lambda": [1, 10], "seed": 20}
    summary = summarise_study(data=FIG2_DATA, grid=grid, bounds=False)
    tests = assess_transfer(summary).tests
    assert tests.target_counts == tests.other_counts == VerdictCounts(1, positive=0, negative=1)
    assert tests.negative_at_edge_count == 1
    assert "best multi-task cell is at the grid's edge" in render_sections(summary)["sharing"]


def test_transfer_reports_loss_away_from_tuned_lambda():
    summary = summarise_unrelated_tasks()
    tests, cell = assess_transfer(summary).tests, summary.sel(task=1, lam=1e3).squeeze()
    assert tests.target_counts == VerdictCounts(1, positive=0, negative=0)
    assert (tests.untuned.negative_count, tests.untuned.cell_count) == (1, 2)
    assert cell.gain_matched < -0.1
    loss = Estimate(-cell.gain_matched.item(), cell.gain_matched_mcse.item())
    assert tests.untuned.largest_increase.size == loss
    text = render_sections(summary)["sharing"]
    assert text.startswith("With λ selected by predicted error")
    assert "negative transfer is significant in 1 of 2 cells" in text
    assert str(loss) in text


@pytest.mark.parametrize(("shift", "is_significant"), [(1e-4, False), (0.1, True)])
def test_mean_differences_are_flagged_unless_significant(shift, is_significant):
    summary = summarise_unrelated_tasks()
    first_cell = summary.isel(lam=0, gamma=0, drop=True)
    error, mcse = first_cell.error_mean, first_cell.error_mcse
    summary = summary.assign(
        error_optimal_theory=summary.error_theory,
        error_optimal_mean=summary.error_mean - shift,
        error_hindsight_mean=error,
        error_hindsight_mcse=mcse,
        error_tuned_mean=error + shift,
        error_tuned_mcse=mcse,
        error_tuned_predicted_mean=error,
        tuning_regret=0 * error + shift,
        tuning_regret_mcse=mcse,
    )
    labels, tuning = assess_optimal_labels(summary), assess_self_tuning(summary)
    assert (labels.mean_reduction, tuning.mean_regret) == pytest.approx((shift, shift))
    for name, result in (("optimal_labels", labels), ("self_tuning", tuning)):
        assert result.is_significant == is_significant
        conclusion = render_finding(name, result, summary).conclusion
        assert ("not significant" not in conclusion) == is_significant


@pytest.mark.parametrize(("focus", "task"), [({}, 1), ({"task": 0}, 0)])
def test_findings_keep_to_target_task(focus, task):
    # In the displayed slice, task 0 is the smaller.
    grid = {"n": None, "n_0": [10, 200], "n_1": 30, "beta": 0.9, "seed": 8}
    keys = {"focus": focus | {"n_0": 10}, "optimal_labels": True, "bounds": False}
    summary = summarise_study(data=GAUSSIAN, grid=grid, **keys)
    text = render_sections(summary)
    assert f"The findings concern task {task}" in text["design"]
    for name in ("best_lambda", "sharing", "optimal_labels"):
        assert f"task {task}" in text[name]
        assert f"task {1 - task}" not in text[name]
    assert f"task {task}" in report.plot_other_axes(summary).get_suptitle()


def test_bounds_are_compared_only_below_one():
    summary = summarise_identical_tasks()
    assert summary.bound_gain.max() > 0
    assert assess_bounds(summary).interaction.compared_count == 0
    vacuous = build_findings(summary)["bounds"]
    assert vacuous.notes[0].startswith(
        'No cell has both an interacting bound and the "independent"'
    )
    assert set(vacuous.table.reduction) == {"n/a"}
    assert "bounds" not in build_findings(summary.assign(bound_mean=np.nan * summary.bound_mean))

    results = simulate_identical_tasks()
    values = xr.DataArray([0.4] * 2 + [0.8] * 3 + [2] * 8, dims="lam")
    values = values + 0.05 * (results.bound == "independent") + 0 * results.bound_value
    summary = summarise(results.assign(bound_value=values))
    bounds = assess_bounds(summary)
    assert (bounds.cell_count, bounds.below_one_count, bounds.below_half_count) == (13, 5, 2)
    counts = bounds.interaction
    assert (counts.compared_count, counts.lower_count, counts.significant_count) == (5, 5, 5)
    conclusion = render_finding("bounds", bounds, summary).conclusion
    assert "below 1 in 5 of 13 cells, and below chance level (1/2) in 2" in conclusion

    is_independent = results.bound == "independent"
    summary = summarise(results.assign(bound_value=values + 0.5 * ~is_independent))
    counts = assess_bounds(summary).interaction
    assert (counts.compared_count, counts.only_independent_count) == (2, 3)


def test_slack_parts_sum_to_bound_minus_error_and_tightest_bound_is_marked():
    grid = {"beta": 0.8, "lambda": 1, "gamma": 1}
    summary = summarise_study(grid=grid, bounds={"rademacher": 4}, alone=False)
    slack, findings, cell = decompose_slack(summary), build_findings(summary), summary.squeeze()
    assert slack.tightest_bound == cell.bound_mean.idxmin("bound")
    totals = [sum(part.mean for part in parts.values()) for parts in slack.components.values()]
    np.testing.assert_allclose(totals, cell.bound_mean - cell.bounded_error_mean)
    for name in ("bounds", "slack"):
        ((row_index, _, _),) = findings[name].table.attrs["best"]
        assert row_index == cell.bound_mean.argmin("bound")


def test_extra_seeds_follow_from_standard_deviation():
    summary = summarise_identical_tasks()
    for requirement in estimate_extra_seeds(summary).requirements:
        required_count = (summary.error_spread.max().item() / requirement.standard_error) ** 2
        assert requirement.max_extra_count == np.ceil(required_count) - 20


@pytest.mark.parametrize(("count", "expected"), [(1, "1 more seed"), (1833, "1,900 more seeds")])
def test_extra_seed_count_is_rounded_up(count, expected):
    result = ExtraSeeds("estimated", 0.1, 0.2, True, requirements=[SeedRequirement(0.1, 0, count)])
    finding = render_finding("extra_seeds", result, summarise_identical_tasks())
    assert finding.conclusion.endswith(f"about {expected}.")


def test_precision_names_only_settings_above_goal():
    grid = {"p": 16, "n": [24, 400], "beta": 0.5, "lambda": 0.1, "gamma": 1, "seed": 200}
    summary = summarise_study(data=GAUSSIAN, grid=grid, refined=False, **NO_BASELINES)
    summary = replace_study_keys(summary, grid={"seed": {"precision": 0.001, "most": 200}})
    assert [miss.coordinates for miss in check_precision(summary).misses] == [{"n": 24}]
    finding = build_findings(summary)["precision"]
    assert finding.is_alarm
    assert "stopped at 200 seeds in 1 of 2 settings" in finding.conclusion
    assert "n = 24" in join_text(finding)
    assert "n = 400" not in join_text(finding)

    with_learners = replace_study_keys(summary, learners={"other": {"use": "tuned"}})
    assert "in the LS-SVM's cells" in build_findings(with_learners)["precision"].conclusion
    monitored = summary.assign(parity_mcse=0.07 + 0 * summary.n).assign_attrs(tracked='["parity"]')
    conclusion = build_findings(monitored)["precision"].conclusion
    assert "in 2 of 2 settings, with a standard error of error and parity above" in conclusion
