"""The manual's examples run, and its generated tables and references are current."""

import doctest
import inspect
import pkgutil
import re
import runpy
from pathlib import Path

import matplotlib
import numpy as np
import pandas as pd
import pytest
import xarray as xr

from mtlsim import __all__ as exported
from mtlsim import open_comparison, open_summary, replay
from mtlsim.study import load_study
from tests.support.docs import extract_code_blocks
from tests.support.studies import ROOT, run_in_process, run_mtlsim

pytestmark = pytest.mark.usefixtures("working_directory")
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
GENERATOR = runpy.run_path(ROOT / "docs/generate.py")


def list_heading_anchors(path):
    headings = re.findall(r"^#+ (.*)", path.read_text(), re.M)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def run_python_blocks(page):
    names = {}
    exec("\n".join(extract_code_blocks(page, "python")), names)
    return names


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_generated_sections_are_current_and_links_resolve(page):
    text = page.read_text()
    assert GENERATOR["regenerate_sections"](text) == text, "run make docs"
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        path = page.parent / target if target else page
        assert path.exists()
        assert not anchor or anchor in list_heading_anchors(path)


def test_public_functions_document_parameters_result_and_example():
    for _, names in GENERATOR["REFERENCE"].values():
        for name, call in GENERATOR["iter_documented_calls"](names):
            sections = GENERATOR["parse_sections"](call)
            if inspect.isclass(call):
                assert "Attributes" in sections or name.endswith("Solver"), name
                continue
            fields = GENERATOR["iter_fields"](sections.get("Parameters", "self"))
            documented_names = {
                parameter.lstrip("*") for names, *_ in fields for parameter in names
            }
            parameter_names = set(inspect.signature(call).parameters)
            assert documented_names - {"self"} == parameter_names - {"self"}, name
            assert "Returns" in sections, name
            # The example in the estimator's class docstring covers its methods.
            assert "Examples" in sections or "MultiTaskLSSV" in name, name
    in_reference = {name for _, names in GENERATOR["REFERENCE"].values() for name in names}
    assert {f"mtlsim.{name}" for name in exported} <= in_reference


@pytest.mark.parametrize(
    "pages", [("studies", "report"), ("bounds",), ("arrays",), ("regression-theory",)], ids="-".join
)
def test_reference_examples(pages):
    """Run each example with the variables of its page's first example only."""
    names, runner = {}, doctest.DocTestRunner()
    for page in pages:
        for index, text in enumerate(extract_code_blocks(f"docs/reference/{page}.md", "pycon")):
            example = doctest.DocTestParser().get_doctest(text, names, page, None, 0)
            assert not runner.run(example, clear_globs=False).failed
            names = names if index else example.globs


@pytest.fixture
def single_core(monkeypatch):
    """Use one core, because starting the workers would take most of their time."""
    monkeypatch.setattr("mtlsim.engine.run.count_available_cores", lambda: 1)


@pytest.mark.long
@pytest.mark.usefixtures("single_core")
@pytest.mark.spawn
def test_readme(monkeypatch):
    monkeypatch.setattr("mtlsim.report.writer._list_figure_specs", lambda *_: [])  # drawn elsewhere
    matplotlib.use("agg")
    run_mtlsim("init", "my.yaml", "--example", "fig2")
    Path("my.yaml").write_text(Path("my.yaml").read_text().replace("seed: 100", "seed: 3"))
    run_in_process("my.yaml")
    y = np.resize([0, 1], 200)
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 5)) + y[:, None]).add_prefix(
        "x"
    )
    frame.assign(task=np.repeat(["a", "b"], 100), label=y).to_csv("mine.csv", index=False)
    transfer_study, table_study = extract_code_blocks("README.md", "yaml")
    Path("transfer.yaml").write_text(transfer_study.replace("most: 1000", "most: 4"))
    Path("my_method.py").write_text(extract_code_blocks("README.md", "python")[0])
    Path("mine.yaml").write_text(table_study)
    run_in_process("mine.yaml")
    assert open_summary("mine").error_mean.min() < 0.3
    assert np.mean(run_python_blocks("README.md")["predictions"] == y) > 0.8
    assert all(Path(name).exists() for name in ("my-plot.png", "transfer.pdf", "selection.zarr"))
    for name in ("transfer", "quick"):
        assert open_comparison(name).error_mean.sel(learner="mine").max() < 0.25


@pytest.mark.long
@pytest.mark.usefixtures("single_core")
def test_analysis_recipes():
    run_mtlsim("init")
    run_in_process("study.yaml")
    matplotlib.use("agg")
    with matplotlib.rc_context():
        names = run_python_blocks("docs/analysis.md")
    assert names["mean"] > 5 * names["standard_error"]
    assert names["failures"] == 0
    for name in ("error.pdf", "both.pdf"):
        assert b"/FontFile2" in (content := Path(name).read_bytes())
        assert b"/Type3" not in content
    assert names["both"].error_mean.count() == names["both"].error_mean.size == 8
    xr.testing.assert_equal(names["back"], names["part"])


def test_refined_example():
    curve = run_python_blocks("docs/refined.md")["curve"]
    assert (curve.diff("n") < 0).all()


def test_estimator_examples():
    # The rows are sorted by task and by label, so cross-validation must shuffle them.
    task, y = np.repeat(["east", "north", "west"], 40), np.resize(np.repeat([0, 1], 20), 120)
    X = np.random.default_rng(0).normal(size=(120, 3)) + 1.5 * y[:, None]
    names = {"X": X, "y": y, "task": task, "X_new": X, "task_new": task}
    names["target"] = X[:, 0] + y
    names["frame"] = pd.DataFrame(X).add_prefix("x").assign(site=task)
    exec("\n".join(extract_code_blocks("docs/estimator.md", "python")), names)
    assert names["search"].best_score_ > 0.9
    assert np.mean(names["held_out"] == y) > 0.8


def test_bounds_examples():
    assert run_python_blocks("docs/bounds.md")["bound"].value < 1


def test_study_file_examples():
    Path("example.yaml").write_text(*extract_code_blocks("docs/study-file.md", "yaml"))
    assert load_study(Path("example.yaml")).cell_count == 55_000
    Path("rings.py").write_text(*extract_code_blocks("docs/data.md", "python"))
    noisy_study, rings_study = extract_code_blocks("docs/data.md", "yaml")
    Path("noisy.yaml").write_text(noisy_study)
    assert not load_study("noisy.yaml").settings[0].model.has_one_distribution
    Path("rings.yaml").write_text(rings_study)
    run_in_process("rings.yaml")
    assert (open_summary("rings").error_mean.diff("gap") < 0).all()


def test_papers_table_names_existing_functions_and_tests():
    tests = "".join(path.read_text() for path in (ROOT / "tests").rglob("test_*.py"))
    rows = re.findall(r"\| `([\w.]+)` \| `(\w+)` \|", (ROOT / "docs/papers.md").read_text())
    assert len(rows) == 24
    for function, test in rows:
        assert pkgutil.resolve_name(f"mtlsim.{function}")
        assert f"def {test}(" in tests


def test_custom_measure_example():
    Path("norms.py").write_text(*extract_code_blocks("docs/architecture.md", "python"))
    Path("norms.yaml").write_text(*extract_code_blocks("docs/architecture.md", "yaml"))
    stored = run_in_process("norms.yaml").weight_norm.sel(lam=1, seed=3).squeeze()
    replayed = replay("norms.yaml", lam=1, seed=3)
    np.testing.assert_allclose(stored, np.linalg.norm(replayed.weights, axis=1))
    assert (open_summary("norms").weight_norm_mcse > 0).all()


def test_python_examples():
    names = run_python_blocks("docs/python.md")
    assert abs(names["curve"] - names["theory"].error_theory.sel(task=1)).max() < 0.03
    assert (names["best"].error_theory <= names["theory"].error_theory).all()


def test_design_examples():
    Path("spiked.py").write_text(*extract_code_blocks("docs/designs.md", "python"))
    for name, text in zip(
        ("mixed", "spike"), extract_code_blocks("docs/designs.md", "yaml"), strict=True
    ):
        Path(f"{name}.yaml").write_text(text)
    assert len(load_study("mixed.yaml").settings) == 4
    assert (run_in_process("spike.yaml").error_theory.diff("spike") > 0).all()


@pytest.mark.long
@pytest.mark.usefixtures("single_core", "isolated_imports")
def test_regression_examples():
    matplotlib.use("agg")
    outliers, script, waves = extract_code_blocks("docs/regression.md", "python")
    Path("outliers.py").write_text(outliers)
    Path("waves.py").write_text(waves)
    studies = extract_code_blocks("docs/regression.md", "yaml")
    for name, text in zip(("linear", "outliers", "table", "waves"), studies, strict=True):
        Path(f"{name}.yaml").write_text(text)
    assert load_study("linear.yaml").cell_count == 300
    assert (run_in_process("waves.yaml").error.mean("seed").diff("spread") > 0).all()
    exec(script, names := {})
    errors = names["comparison"].estimation_error_mean.mean("task").squeeze()
    assert (errors.sel(learner="mine") < errors.sel(learner="single-task")).all()
    assert Path("outliers.pdf").exists()


@pytest.mark.long
@pytest.mark.usefixtures("single_core", "isolated_imports")
def test_learner_theory_example():
    matplotlib.use("agg")
    *_, module, script, _ = extract_code_blocks("docs/learners.md", "python")
    Path("centroids.py").write_text(module)
    Path("centroids.yaml").write_text(extract_code_blocks("docs/learners.md", "yaml")[-1])
    exec(f"import mtlsim\n{script}", names := {})
    assert names["summary"].verdict.max() <= 1
    assert Path("theory.pdf").exists()
