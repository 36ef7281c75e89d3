"""The findings on regression, on generators and on the size at which transfer turns negative."""

import re
from functools import cache

import numpy as np
import pytest

from mtlsim import summarise
from mtlsim.report.findings.agreement import assess_agreement
from mtlsim.report.findings.error_definition import describe_error
from mtlsim.report.findings.source_size import _locate_sign_change
from mtlsim.report.findings.transfer import assess_transfer
from tests.support.findings import build_findings, build_introduction, join_all_text
from tests.support.studies import compute_study_results

pytestmark = pytest.mark.usefixtures("working_directory")
CLASSIFICATION_TERMS = r"class|Theorem 1|threshold of|oracle|chance|balanced|±1|Φ|score"
NUMBER_PATTERN = r"[-+]?\d+(,\d{3})*(\.\d+)?(e[-+]\d+)?"
SOURCE_SIZES = [8, 16, 64, 512]


@cache
def summarise_regression(scale=1.0, lam=(1000,)):
    data = {"model": "regression", "coef_norm": scale, "noise_std": scale / 2}
    grid = {"p": 16, "n": None, "n_0": SOURCE_SIZES, "n_1": 16, "beta": 0.75, "gamma": 10}
    grid |= {"lambda": list(lam), "seed": 200}
    return summarise(compute_study_results(f"scale{scale:g}", data=data, grid=grid))


def generate_labels(rng, counts):
    task = np.repeat(np.arange(len(counts)), counts)
    X = rng.normal(size=(len(task), 6))
    return X, np.sign(X.sum(axis=1) + rng.normal(size=len(task))), task


def render_text(summary):
    sections = build_introduction(summary) | build_findings(summary)
    return {name: join_all_text(section) for name, section in sections.items()}


@pytest.mark.long
def test_regression_findings_have_no_classification_terms():
    sections = render_text(summarise_regression(lam=(1, 1000)))
    assert {"agreement", "explanation", "best_lambda", "sharing", "precision"} < sections.keys()
    assert not re.findall(CLASSIFICATION_TERMS, " ".join(sections.values()))
    assert "mean squared error" in sections["error"]


@pytest.mark.long
@pytest.mark.parametrize("scale", [1e-4, 1e4])
def test_units_of_target_change_only_numbers(scale):
    expected, scaled = render_text(summarise_regression()), render_text(summarise_regression(scale))
    for text, scaled_text in zip(expected.values(), scaled.values(), strict=True):
        assert re.sub(NUMBER_PATTERN, "", scaled_text) == re.sub(NUMBER_PATTERN, "", text)
        assert re.findall(r"[\d.]+%|\d+ of \d+", scaled_text) == re.findall(
            r"[\d.]+%|\d+ of \d+", text
        )


@pytest.mark.long
def test_regression_agreement_is_relative_to_prediction():
    summary = summarise_regression()
    agreement, ratio = assess_agreement(summary), summary.discrepancy / summary.error_theory
    assert agreement.median_discrepancy == pytest.approx(float(ratio.median()))
    assert agreement.has_derived_allowance
    largest = agreement.largest
    assert abs(largest.value.mean) / largest.predicted_error == pytest.approx(abs(ratio).max())


@pytest.mark.long
def test_bias_variance_and_noise_sum_to_lowest_predicted_error():
    summary = summarise_regression(lam=(1, 1000))
    bayes, errors = describe_error(summary).bayes, summary.error_theory.sel(task=1, n_0=512)
    parts = bayes.bias_variance
    assert (bayes.error, parts.error) == pytest.approx((0.25, float(errors.min())))
    assert bayes.error + parts.squared_bias + parts.variance == pytest.approx(parts.error)


@pytest.mark.long
def test_transfer_finding_states_source_size_of_sign_change():
    summary = summarise_regression()
    (change,) = assess_transfer(summary).onset.changes
    gains = summary.gain_best.sel(task=1, n_0=list(change.sizes)).values.ravel()
    assert gains[0] > 0 > gains[1]
    assert SOURCE_SIZES.index(change.sizes[1]) == SOURCE_SIZES.index(change.sizes[0]) + 1
    expected = "turns negative between n₀ = {} and {}".format(*change.sizes)
    assert expected in build_findings(summary)["sharing"].conclusion
    # Task 0's own size is not that of a source task.
    assert assess_transfer(summary.assign_attrs(main_task=0)).onset is None


@pytest.mark.parametrize(
    ("gains", "verdicts", "expected"),
    [
        ([2, 1, -1, -2], [1, 0, 0, -1], (2, 3)),
        ([2, 1, -1, -1], [1, 0, 0, 0], (2, None)),
        ([1, -1, 3, -3], [0, 0, 1, -1], (3, 3)),
        ([2, -3, 2], [1, -1, 1], (1, 1)),
        ([1, -1, 1, -1], [0, 0, 0, 0], None),
        ([-2, -1, 1, 2], [-1, 0, 0, 1], None),
    ],
)
def test_sign_change_within_sampling_error_is_ignored(gains, verdicts, expected):
    assert _locate_sign_change(np.array(gains), np.array(verdicts)) == expected


@pytest.mark.long
def test_generator_findings_mention_no_prediction():
    data = {"generator": f"{__name__}:generate_labels", "target_type": "binary", "test_size": 100}
    summary = summarise(compute_study_results(data=data, grid={"p": None, "beta": None}))
    sections = render_text(summary)
    assert sections.keys() == {"design", "error", "best_lambda", "sharing", "precision"}
    assert not re.findall("predicted|oracle|Theorem|n/a", " ".join(sections.values()))
    assert "leave-one-out" in sections["error"]
    row = assess_transfer(summary).table.rows[0]
    assert row.single_task_error - row.multi_task_error == pytest.approx(row.gain.mean)


@pytest.mark.long
def test_multiclass_findings_state_class_count_and_extensions():
    data = {"model": "gaussian", "classes": 4, "label_noise": [0.2, 0], "test": {"variance": 2}}
    grid = {"n": 80, "beta": 0.8, "gamma": 1, "gamma_scale_0": [0.1, 1]}
    sections = render_text(summarise(compute_study_results(data=data, grid=grid)))
    assert sections.keys() == {
        "design",
        "error",
        "agreement",
        "best_lambda",
        "sharing",
        "precision",
    }
    assert not re.findall("two classes|binary|corrected theory", " ".join(sections.values()))
    assert "4 classes' error rates, for which chance level is 0.75" in sections["error"]
    extensions = "several classes, per-task penalties, label noise and test shift"
    assert extensions in sections["design"]


@pytest.mark.long
def test_settings_with_label_noise_are_reported_without_correction_and_bounds():
    grid = {"beta": 0.8, "gamma": 1, "label_noise": [0, 0.2]}
    findings = build_findings(summarise(compute_study_results(grid=grid)))
    (caveat,) = findings["explanation"].caveats
    assert "6 predictions, where the setting has per-task penalties, label noise" in caveat
    assert "3 cells without bounds" in " ".join(findings["bounds"].caveats)
    assert "label noise = 0," in findings["bounds"].table.attrs["caption"]
