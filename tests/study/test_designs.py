"""Study designs: per-task sizes, scenarios, arbitrary geometries and theory-only studies."""

import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import sem

import mtlsim
from mtlsim import bounds, report, summarise
from mtlsim.core.errors import InputError
from mtlsim.data.gaussian import Gaussian
from mtlsim.measures.bounds import BoundConfidence
from mtlsim.study import load_study, parse_study
from tests.support.oracles import (
    compute_gaussian_class_errors,
    evaluate_dense_theorem,
    solve_dual_system,
)
from tests.support.studies import (
    assert_xarray_close,
    compute_study_results,
    load_plan,
    run_in_process,
    write_study_file,
)

pytestmark = pytest.mark.usefixtures("working_directory")
GAUSSIAN = {"model": "gaussian"}
PER_TASK_SIZES = {"n": None, "n_0": [20, 50], "n_1": 12}
COSINES = [[1, 0.9, -0.5], [0.9, 1, -0.4], [-0.5, -0.4, 1]]
P = 8


def make_random_moments(kind="dense", p=P):
    rng = np.random.default_rng(0)
    factors = rng.normal(size=(2, 2, p, p - 2))
    matrices = {
        "dense": factors @ factors.mT / p,
        "commuting": factors[0, 0] @ factors[0, 0].T * rng.uniform(0.05, 0.3, (2, 2, 1, 1)),
        "diagonal": np.eye(p) * rng.uniform(0.2, 2, (2, 2, 1, p)),
        "isotropic": np.eye(p) * rng.uniform(0.5, 2, (2, 2, 1, 1)),
    }
    return rng.normal(size=(2, 2, p)) * (np.arange(p) < 5) / 2, matrices[kind]


def make_documented_moments(decay):
    """Return the means and covariances of `GEOMETRY_KEYS`, by the manual's definitions."""
    u = np.repeat(np.eye(3), 2, axis=1) / np.sqrt(2)
    mu = np.pad([[2], [2], [1]] * np.linalg.cholesky(COSINES) @ u, [(0, 0), (0, P - 6)])
    spectrum = np.arange(1.0, P + 1) ** -decay
    matrix = np.diag(1.5 * spectrum / spectrum.mean())
    return np.stack([mu, -mu], axis=1), np.broadcast_to(matrix, (3, 2, P, P))


GEOMETRY_KEYS = {"p": P, "similarity": COSINES, "mean_norm": [2, 2, 1], "variance": 1.5}
GEOMETRIES = {
    "similarity": (GEOMETRY_KEYS, make_documented_moments(0), "isotropic"),
    "decay": (GEOMETRY_KEYS | {"decay": 1}, make_documented_moments(1), "diagonal"),
} | {
    f"moments-{kind}": (
        {"moments": make_random_moments, "kind": kind},
        make_random_moments(kind),
        kind,
    )
    for kind in ("dense", "commuting", "diagonal", "isotropic")
}


@pytest.mark.parametrize("name", GEOMETRIES)
def test_geometry_matches_dense_theorem_and_independent_simulation(name):
    keys, (means, matrices), kind = GEOMETRIES[name]
    grid = {"n_0": 30, "n_1": 14, "lambda": 2, "gamma": 0.5, "seed": 80}
    study = {"data": GAUSSIAN | keys, "grid": grid, "alone": False}
    assert load_study(study).settings[0].dimensions.covariance_kind == kind
    results = mtlsim.run(study, 1, report=False, progress=False).squeeze().load()
    counts, task_count = results.n_samples.values.astype(int), len(means)
    assert counts.tolist() == [[15, 15], *[[7, 7]] * (task_count - 1)]
    mean, std = evaluate_dense_theorem(means, matrices, counts, 2, 0.5)
    np.testing.assert_allclose(results.score_mean_theory, mean, rtol=1e-7)
    np.testing.assert_allclose(results.score_std_theory, std, rtol=1e-7)

    rng, errors = np.random.default_rng(1), []

    def draw_sample(counts):
        parts = zip(means.reshape(-1, P), matrices.reshape(-1, P, P), counts.flat, strict=True)
        X = np.vstack([rng.multivariate_normal(*part, method="eigh") for part in parts])
        return (
            X,
            np.repeat([1, -1] * task_count, counts.flat),
            np.repeat(range(task_count), counts.sum(1)),
        )

    for _ in range(80):
        w, b = solve_dual_system(*draw_sample(counts), 2, 0.5)
        score_std = np.sqrt(np.einsum("ia,ijab,ib->ij", w, matrices, w))
        errors.append(
            compute_gaussian_class_errors(
                np.matvec(means, w) + b[:, None], score_std, mean.mean(1)
            ).mean(1)
        )
    standard_error = np.hypot(sem(errors), sem(results.error))
    assert (abs(results.error.mean("seed") - np.mean(errors, axis=0)) < 4 * standard_error).all()
    X, _, task = draw_sample(counts * 2000)
    np.testing.assert_allclose(
        results.overlaps, bounds.Overlaps.of_sample(bounds.embed(X), task).K, 0.02
    )


@pytest.mark.parametrize("name", ["sphere", "student"])
@pytest.mark.long
def test_non_gaussian_models_accept_geometry_keys(name):
    df = {"df": 30} if name == "student" else {}
    grid = {"n_0": 30, "lambda": 1, "gamma": 1, "seed": 2}
    first, second = (
        mtlsim.run({"data": {"model": name} | keys | df, "grid": grid}, 1, report=False).load()
        for keys in (GEOMETRY_KEYS | {"decay": 1}, {"moments": make_documented_moments, "decay": 1})
    )
    assert_xarray_close(first, second.drop_vars("data_checksum"), 1e-9)
    gaussian = bounds.gaussian_overlaps(
        Gaussian(**GAUSSIAN, **GEOMETRY_KEYS, decay=1).build_source(()).compute_population(),
        np.full((3, 2), 15),
    )
    np.testing.assert_allclose(first.overlaps.squeeze(), gaussian.K[0], rtol=0.06)


@pytest.mark.parametrize(
    ("p", "beta", "sampler"),
    [(12, 0.6, "dense"), (3, -0.3, "dense"), (12, -1, "dense"), (40, 0.6, "implicit")],
)
def test_two_task_similarity_equals_beta(p, beta, sampler):
    first, second = (
        compute_study_results(
            name, data=GAUSSIAN | {name: value}, grid={"p": p, "beta": None}, sampler=sampler
        )
        for name, value in (("beta", beta), ("similarity", [[1, beta], [beta, 1]]))
    )
    assert_xarray_close(first, second, 1e-8)


@given(
    seed=st.integers(0, 99),
    task_count=st.integers(1, 7),
    rank=st.integers(1, 7),
    extra_dimension_count=st.integers(1, 9),
)
def test_class_means_have_requested_cosines_and_norms(
    seed, task_count, rank, extra_dimension_count
):
    rng = np.random.default_rng(seed)
    vectors = rng.normal(size=(task_count, rank))[rng.integers(task_count, size=task_count)]
    norms = rng.random(task_count)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    keys = {"similarity": (vectors @ vectors.T).tolist(), "mean_norm": norms.tolist()}
    mu = Gaussian(**GAUSSIAN, p=rank + extra_dimension_count, **keys).compute_class_means(())[
        0, :, 0
    ]
    np.testing.assert_allclose(mu @ mu.T, np.outer(norms, norms) * keys["similarity"], atol=1e-9)


@pytest.mark.parametrize("name", ["gaussian", "student"])
@pytest.mark.long
def test_diagonal_covariance_allocates_no_dense_matrix(name):
    grid = {"p": 4000, "n": 20, "beta": 0.5, "lambda": 1, "gamma": 1, "seed": 1}
    tracemalloc.start()
    results = compute_study_results(data={"model": name, "decay": 1}, grid=grid)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert results.bound_value.notnull().all()
    assert peak_bytes < 8 * 4000**2


def test_task_samples_are_independent_of_other_task_sizes():
    data = GAUSSIAN | {"tasks": 3, "shares": [[1, 1], [1, 2]]}
    results = compute_study_results(data=data, grid=PER_TASK_SIZES)
    assert results.n_samples.sel(n_0=50).squeeze().values.tolist() == [[25, 25], [4, 8], [4, 8]]
    assert results.n.values.tolist() == [[44], [74]]
    cell = {"beta": 0, "lam": 1, "gamma": 1, "seed": 1}
    small, large = (mtlsim.replay("small.yaml", n_0=n, **cell) for n in (20, 50))
    np.testing.assert_array_equal(small.X[small.task > 0], large.X[large.task > 0])
    np.testing.assert_allclose(*results.error_alone.sel(task=[1, 2]).squeeze())


SCENARIOS = {
    "plain": {"model": "gaussian", "beta": 0.5, "n": 60},
    "$heavy <b>": {"model": "student", "df": 4, "beta": -0.5, "n_over_p": 6},
    "three": {"model": "gaussian", "similarity": COSINES, "n_0": 30, "n_1": 10},
}


def test_scenario_equals_standalone_study():
    shared_axes = {"p": 12, "lambda": [0.1, 10], "gamma": 1, "seed": 4}
    mapping = {"data": {}, "grid": shared_axes | {"scenario": SCENARIOS}}
    study = load_study(mapping)
    assert parse_study(study.to_resolved_mapping(), study.study_directory).digest == study.digest
    results = mtlsim.run(mapping, 1, report=False).load()
    assert results.scenario.values.tolist() == list(SCENARIOS)
    for name, keys in SCENARIOS.items():
        sizes = {key: value for key, value in keys.items() if key.startswith("n")}
        data = {key: value for key, value in keys.items() if key not in sizes}
        expected = compute_study_results(
            data=data, grid={"n": None, "beta": None} | shared_axes | sizes
        ).error.squeeze()
        np.testing.assert_allclose(
            results.error.sel(scenario=name, task=expected.task.values).squeeze(), expected
        )
    summary = summarise(results)
    (mesh,) = report.plot_gain(summary).axes[0].collections
    np.testing.assert_allclose(mesh.get_coordinates()[0, :, 0], [0.01, 1, 100])


def draw_shifted_rows(rng, task, label, count, delta: float = 0.1):
    return rng.normal(size=(count, 3)) + label * (1 + delta * task)


@pytest.mark.parametrize("sizes", [[20, 8], [20, 8, 12]])
@pytest.mark.parametrize(
    "data",
    [
        {"model": "gaussian", "p": 6, "beta": 0.5},
        {"model": "network", "p": 6, "beta": 0.5},
        {"model": draw_shifted_rows},
    ],
)
def test_sizes_imply_task_count(data, sizes):
    grid = {f"n_{task}": size for task, size in enumerate(sizes)}
    grid |= {"lambda": 1, "gamma": 1, "seed": 1}
    data = data | {"shares": [[1, 3]]}
    implied, explicit = (
        load_study({"data": data | keys, "grid": grid}).settings[0]
        for keys in ({}, {"tasks": len(sizes)})
    )
    assert implied.counts.tolist() == [[size // 4, 3 * size // 4] for size in sizes]
    assert (implied.base_key or implied.key) == (explicit.base_key or explicit.key)
    samples = (
        setting.model.build_source(()).draw_split(0, setting.counts).sample
        for setting in (implied, explicit)
    )
    np.testing.assert_array_equal(*(sample.build_feature_matrix() for sample in samples))


def test_implied_task_count_stays_within_its_scenario():
    scenarios = {"three": {"n_1": 8, "n_2": 8}, "two": {"n_1": 8}}
    grid = {"p": 6, "n_0": 8, "scenario": scenarios, "lambda": 1, "gamma": 1, "seed": 1}
    study = load_study({"data": GAUSSIAN | {"beta": 0, "shares": [[1, 1]]}, "grid": grid})
    for loaded in (study, load_study(study.to_resolved_mapping())):
        assert [setting.dimensions.task_count for setting in loaded.settings] == [3, 2]


def test_data_parameter_named_delta_is_distinct_from_bounds_delta():
    grid = {"n": 40, "delta": [0, 1], "lambda": 1, "gamma": 1, "seed": 2}
    study = {"name": "it", "data": {"model": draw_shifted_rows}, "grid": grid}
    mtlsim.run(study | {"bounds": {"delta": 0.2}}, 1, report=False, progress=False)
    table, summary = pd.read_csv("results/it/summary.csv"), mtlsim.open_summary("it").load()
    assert table.delta.tolist() == [0, 0, 1, 1]
    assert table.bound_delta.tolist() == [0.2] * 4
    assert summary.attrs["bound_delta"] == 0.2
    assert "delta" not in summary.attrs
    assert BoundConfidence(0.2, "bound_delta").key == BoundConfidence(0.2).key


def test_axis_list_mixes_values_and_ranges():
    grid = {"lambda": [{"logspace": [-1, 1, 3]}, 0.07, 1], "p": [7, {"logspace": [1, 2, 3]}]}
    study = load_study(write_study_file(grid=grid | {"seed": [{"linspace": [0, 2, 3]}, 9]}))
    assert (study.lam, study.seeds) == ((0.07, 0.1, 1, 10), (0, 1, 2, 9))
    assert study.axes["p"] == (7, 10, 32, 100)


def test_theory_only_study_is_reused_when_seeds_are_added():
    theory = run_in_process(write_study_file(grid={"seed": 0}), report=True).load()
    assert "seed" not in theory.dims
    assert_xarray_close(theory, mtlsim.predict("small.yaml"))
    assert "What does the theory predict?" in Path("results/small/findings.txt").read_text()
    assert Path("results/small/figures/error.pdf").exists()
    assert [
        work_unit.seeded for work_unit in load_plan(write_study_file(bounds=False)).work_units
    ] == [True]
    run_in_process("small.yaml")
    assert len(list(Path("results/small/versions").iterdir())) == 1


def make_invalid_moments(means=(2, 2, 4), matrices=(2, 2, 4, 4), scale=1.0, random=False):
    offset = np.random.default_rng().random() if random else 0
    return np.ones(means) + offset, scale * np.ones(matrices)


@pytest.mark.parametrize(
    ("data", "grid", "message"),
    [
        ({"similarity": [[1, 0.5], [0.4, 1]]}, {}, "data.similarity: .* make it symmetric"),
        ({"similarity": [[1, 2], [2, 1]]}, {}, "data.similarity: .* not positive semidefinite"),
        ({"similarity": [[1, 0], [0, 2]]}, {}, "data.similarity: .* 1 on the diagonal"),
        ({"similarity": [[1, 0]]}, {}, "data.similarity: .* a row and a column"),
        ({"similarity": COSINES}, {"beta": 0}, "beta and similarity .* keep one"),
        ({"similarity": COSINES, "tasks": 2}, {}, "similarity is for 3 tasks"),
        ({"similarity": COSINES}, {"p": 2}, "similarity needs 3 dimensions"),
        ({"beta": 0, "decay": 1, "toeplitz": 0.5}, {}, "decay .* remove it or toeplitz"),
        ({"beta": 0, "mean_norm": [1, -1]}, {}, "data.mean_norm: -1 is not allowed"),
        ({"beta": 0, "tasks": 2}, PER_TASK_SIZES | {"n_2": 9}, "grid.n_2: there is no task 2"),
        (
            {"beta": 0},
            PER_TASK_SIZES | {"n_2": 9, "tasks": [1, 2]},
            "grid.n_2: no setting has a task 2",
        ),
        ({"beta": 0}, {"n_0": 9}, "grid has n and n_0"),
        ({"beta": 0}, {"n": None, "n_1": 9}, "with none left out"),
        ({"beta": 0}, PER_TASK_SIZES | {"n_1": 3}, "grid.n_1: .* at least 2"),
        (
            {"beta": 0},
            {"scenario": {"a": {"beta": 1}}},
            "beta is under both grid.scenario.a and data",
        ),
        ({"beta": 0}, {"scenario": {"a": {"p": 4}}}, "p is under both grid.scenario.a and grid"),
        ({"beta": 0}, {"scenario": {"a": {"n_0": 9}}}, "grid.scenario.a has n and n_0"),
        ({"beta": 0}, {"scenario": {"a": {"gamma": 9}}}, "all scenarios share gamma"),
        ({"beta": 0}, {"scenario": {"a": {"decay": -1}}}, "grid.scenario.a.decay: -1"),
        ({"beta": 0, "mean_norm": [2, 2, 1]}, {}, "mean_norm has 3 values for 2 tasks"),
        ({"beta": 0}, {"scenario": {"a": {"shares": [[1, 1]]}}}, "2 tasks. Set data.tasks"),
        ({}, {"similarity": COSINES}, "move it under data, or into a scenario"),
        ({"beta": 0}, {"gamma": [[0.1, 1]]}, "all tasks share one gamma, so give a flat list"),
        ({"beta": 0}, {"n": [[30, 20]]}, "for a size for each task, give n_0, n_1"),
        ({"beta": 0}, {"scenario": ["a", "b"]}, "give each scenario a name"),
        ({"beta": 0}, {"seed": {"precision": 0.1}}, "grid.seed.most is missing"),
        (
            {"moments": make_invalid_moments, "matrices": [2, 4, 4]},
            {"p": None},
            r"moments: .* \[task, 2, p, p\]",
        ),
        (
            {"moments": make_invalid_moments, "scale": -1},
            {"p": None},
            "moments: .* positive semidefinite",
        ),
        (
            {"moments": make_invalid_moments, "random": True},
            {"p": None},
            "moments: .* something is random",
        ),
        (
            {"moments": make_invalid_moments, "beta": 0},
            {"p": None},
            "unexpected keyword argument 'beta'",
        ),
    ],
)
def test_invalid_design_raises_input_error(data, grid, message):
    grid = {"p": 8, "n": 60, "lambda": 1, "gamma": 1, "seed": 1} | grid
    grid = {key: value for key, value in grid.items() if value is not None}
    with pytest.raises(InputError, match=message):
        load_study({"data": GAUSSIAN | data, "grid": grid})
