"""The report on learners that have a theory or bounds, and on a study without the LS-SVM."""

import contextlib
import re

import numpy as np
import pytest
from scipy.special import ndtr

from mtlsim import open_comparison, open_summary
from mtlsim.report.findings import list_finding_specs
from mtlsim.report.text_format import format_estimate, format_learner_file_stem
from tests.report.test_page import Page
from tests.support.findings import build_learner_findings, build_sections
from tests.support.studies import run_in_process, write_study_file

ORACLE_NAME = "<b>a/b $x_{1}"


def fit_true_means(X, y, task, rng, setting):
    return setting.means[:, 0], np.zeros(len(setting.means))


def predict_wrong_error(setting):
    return ndtr(-np.linalg.norm(setting.means[:, 0], axis=-1)) + 0.1


@pytest.fixture(scope="module")
def output_directory(tmp_path_factory):
    """The results of a study without the LS-SVM, whose oracle has a wrong theory."""
    learners = {
        ORACLE_NAME: {
            "use": f"{__name__}:fit_true_means",
            "theory": f"{__name__}:predict_wrong_error",
        },
        "trace": {"use": "trace_norm", "grid": {"alpha": [1, 10]}},
    }
    grid = {"lambda": None, "gamma": None}
    with contextlib.chdir(study_directory := tmp_path_factory.mktemp("learners")):
        path = write_study_file(grid=grid, learners=learners, bounds={"learners": True})
        run_in_process(path, report=True)
    return study_directory / "results/small"


@pytest.mark.long
def test_report_has_findings_and_figures_of_each_learner(output_directory):
    text = " ".join((output_directory / "findings.txt").read_text().split())
    assert "2 settings, 4 seeds" in text
    assert f"theory of {ORACLE_NAME} (oracle) hold, and where is it worst? No:" in text
    assert "How tight are Maurer's bounds for trace?" in text
    assert "theory of trace" not in text
    oracle_stems = {
        format_learner_file_stem(ORACLE_NAME, name) for name in ("error", "agreement", "bounds")
    }
    stems = {path.stem for path in output_directory.glob("figures/*.pdf")}
    assert stems == {"learners", "learner_trace_bounds", *oracle_stems}


@pytest.mark.long
def test_page_without_lssvm_does_not_describe_it(output_directory):
    page = Page(output_directory)
    assert "b" not in page.tags
    report_text = page.text.partition("Study file and versions")[0]
    assert not re.findall(r"lssvm|LS-SVM|λ|Theorem 1|oracle threshold|\bnan\b", report_text)


@pytest.mark.long
def test_theory_without_predictions_is_not_tested(output_directory):
    summary = open_summary(output_directory, learner=ORACLE_NAME)
    names = ["error_theory", "discrepancy", "verdict"]
    summary = summary.assign({name: summary[name] * np.nan for name in names})
    specs = [spec for spec in list_finding_specs(None) if spec.name == "agreement"]
    assert "gives no prediction" in build_sections(specs, summary)["agreement"].conclusion


@pytest.mark.long
def test_single_learner_finding_gives_range_of_error(output_directory):
    comparison = open_comparison(output_directory).sel(learner=["trace"], versus=["trace"]).load()
    finding = build_learner_findings(comparison)["learners"]
    worst = comparison.isel(comparison.error_mean.argmax(...))
    assert finding.question == "What is the test error of trace?"
    assert f"to {format_estimate(worst.error_mean, worst.error_mcse)}" in finding.conclusion


def test_learner_file_stems_are_safe_and_distinct():
    stems = {format_learner_file_stem(name, "error") for name in ("a/b", "a b", "a_b", "../é%")}
    assert len(stems) == 4
    assert all(re.fullmatch(r"[\w-]+", stem, re.ASCII) for stem in stems)
