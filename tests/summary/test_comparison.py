"""The comparison of learners: grid point selection, paired tests and the examples in the docs."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mtlsim.statistics.paired_tests import compare_learner_pairs
from tests.support.comparisons import compare_learners, make_comparison, make_learner_results
from tests.support.docs import extract_code_blocks
from tests.support.studies import run_in_process


@settings(max_examples=10)
@given(st.integers(0, 99), st.integers(1, 4), st.integers(1, 5))
def test_comparison_selects_grid_point_on_other_seeds(seed, point_count, chunk_size):
    rng = np.random.default_rng(seed)
    error, lssvm_error = (
        rng.integers(0, 4, (2, 2, point_count, 5, 2)) / 10
    )  # counted errors, which tie
    error[0, :, 3:] = np.nan  # seeds that this cell did not need
    results = make_learner_results(error, "C")
    results.error.encoding["preferred_chunks"] = {"seed": chunk_size, "beta": 1}
    comparison = compare_learners(
        {"lssvm": make_learner_results(lssvm_error, "lam"), "tuned": results}
    )
    expected = np.empty((2, 5, 2))
    for beta, seed_index, task in np.ndindex(expected.shape):
        other_seeds_mean = np.nanmean(
            np.delete(error[beta, :, :, task], seed_index, axis=1), axis=1
        )
        expected[beta, seed_index, task] = error[
            beta, other_seeds_mean.round(9).argmin(), seed_index, task
        ]
    np.testing.assert_array_equal(comparison.error.sel(learner="tuned"), expected)
    np.testing.assert_array_equal(comparison.auc.sel(learner="tuned"), 1 - expected**2)
    paired = pd.Series(expected[0, :, 1] - comparison.error.values[0, 0, :, 1])
    pair = comparison.sel(learner="tuned", versus="lssvm", beta=0, task=1)
    statistics = [pair[name].item() for name in ("difference", "difference_mcse", "n_pairs")]
    assert statistics == pytest.approx([paired.mean(), paired.sem(), 3])


def test_comparison_of_noise_is_unbiased_and_not_significant():
    rng = np.random.default_rng(0)
    noise = [0.2 + 0.01 * rng.normal(size=(200, point_count, 10, 2)) for point_count in (1, 50, 3)]
    comparison = make_comparison(noise[0], wide=noise[1], narrow=noise[2])
    assert (
        abs(comparison.difference.mean(["beta", "task"])).max() < 1e-3
    )  # in-sample selection: 7e-3
    assert compare_learner_pairs(comparison).sum() == 0
    single_seed = make_comparison(noise[0][:, :, :1], wide=noise[1][:, :, :1])
    assert single_seed.error.isnull().all(["beta", "seed", "task"]).values.tolist() == [False, True]


@pytest.mark.long
@pytest.mark.usefixtures("working_directory")
def test_learner_docs_examples_produce_tables_and_figures(monkeypatch):
    monkeypatch.setattr("mtlsim.report.writer.FIGURES", {})  # other tests draw these
    method, tables, _, _, replay = extract_code_blocks("docs/learners.md", "python")
    Path("my_methods.py").write_text(method)
    study, _ = extract_code_blocks("docs/learners.md", "yaml")
    Path("paper.yaml").write_text(study.replace("seed: 50", "seed: 2"))
    run_in_process("paper.yaml", report=True)
    exec(tables + replay, namespace := {})
    assert namespace["wide"].shape == (5, 3)
    assert namespace["curve"].min("own").max() < 0.2
    _, _, table_body = Path("table.tex").read_text().partition(r"\begin{tabular}")
    assert table_body.count(r"$\pm$") == 15 * 3 - 3
    output_directory = Path("results/paper")
    assert "Which learner wins where" in (output_directory / "report.html").read_text()
    for name in ("tables/learners.tex", "tables/learners_auc.tex", "figures/learners_auc.pdf"):
        assert (output_directory / name).exists()
    assert len(pd.read_csv(output_directory / "comparison.csv")) == 3 * 5 * 2
