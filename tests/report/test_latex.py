"""LaTeX tables: standard errors, captions, best entries and escaping."""

import json
import re

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from mtlsim import report
from mtlsim.core.errors import InputError

FRAME = pd.DataFrame(
    {"lam": [0.1, 1, 10], "task": 0, "error_mean": [0.2, 0.1, np.nan], "error_mcse": 0.01}
)


@pytest.fixture
def comparison():
    """Two learners at two values of beta. Each has the lower error at one value."""
    dims, learners = ["beta", "learner", "task"], ["lssvm", "mine"]
    error = xr.DataArray([[[0.2], [0.3]], [[0.15], [0.1]]], dims=dims)
    ones = xr.ones_like(error)
    difference = error - error.rename(learner="versus")
    variables = {"error_mean": error, "auc_mean": 1 - error, "train_error_mean": error / 2}
    variables |= {f"{name}_mcse": ones / 100 for name in ("error", "auc", "train_error")}
    variables |= {"difference": difference, "difference_mcse": xr.ones_like(difference) / 100}
    variables |= {"n_seeds": 5 * ones, "n_failed": 0 * ones, "fit_seconds": ones / 1000}
    variables["n_samples"] = xr.DataArray([[10, 10]], dims=["task", "label"])
    coordinates = {"beta": [0, 0.9], "learner": learners, "versus": learners, "task": [0]}
    attributes = {"metrics": json.dumps(["auc", "train_error"]), "study": '{"threshold": "zero"}'}
    return xr.Dataset(variables, coordinates | {"seed": [0]}, attributes)


def find_bold_means(latex):
    return [float(mean) for mean in re.findall(r"\\textbf\{([\d.]+)", latex)]


def test_standard_errors_merge_into_means():
    lines = report.latex_table(FRAME).splitlines()
    assert lines[0] == r"\begin{tabular}{lrr}"
    assert lines[2] == r"lam & task & error\_mean \\"
    assert lines[4] == r"0.1 & 0 & 0.200 $\pm$ 0.010 \\"


def test_caption_is_escaped_and_adds_table_environment():
    latex = report.latex_table(FRAME, caption="Error at β = 5% & more")
    assert latex.startswith("\\begin{table}\n")
    assert r"\caption{Error at $\beta$ = 5\% \& more}" in latex


def test_best_option_marks_extreme_of_each_column():
    assert find_bold_means(report.latex_table(FRAME, best={"error_mean": "min"})) == [0.1]
    assert find_bold_means(report.latex_table(FRAME, best={"error_mean": "max"})) == [0.2]
    for best in ({"error": "min"}, {"error_mean": "lowest"}):
        with pytest.raises(InputError, match="best has 'error"):
            report.latex_table(FRAME, best=best)


def test_comparison_table_marks_lowest_error_and_highest_auc_per_axis_value(comparison):
    table = report.comparison_table(comparison)
    latex = report.latex_table(table)
    assert find_bold_means(latex) == [0.2, 0.8, 0.1, 0.9]
    assert r"\caption{Means over 5 seeds" in latex
    bare_latex = report.latex_table(table, caption="", best={})
    assert bare_latex.startswith(r"\begin{tabular}")
    assert not find_bold_means(bare_latex)


def test_best_marks_never_move_to_other_entries(comparison):
    table = report.comparison_table(comparison, "error")
    assert find_bold_means(report.latex_table(table[::-1])) == [0.1, 0.2]
    assert find_bold_means(report.latex_table(table[1:].reset_index(drop=True))) == []
    assert find_bold_means(report.latex_table(table[["learner"]])) == []


def test_exponents_of_numbers_become_powers_of_ten_and_text_is_unchanged():
    frame = pd.DataFrame({"name": ["run 1e-05"], "x": [1.5e-8], "y": ["1.2e+08 ± 3.0e+06"]})
    expected = r"run 1e-05 & 1.5$\times 10^{-8}$ & 1.2$\times 10^{8}$ $\pm$ 3.0$\times 10^{6}$ \\"
    assert report.latex_table(frame).splitlines()[4] == expected
