"""The convex learners, compared with independent solvers and closed forms."""

import doctest
import inspect
from functools import partial
from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mtlsim.core.errors import InputError, NumericalError
from mtlsim.learners.convex import inputs, proximal
from mtlsim.learners.multitask_logistic import multitask_logistic
from mtlsim.learners.multitask_svm import multitask_svm
from mtlsim.learners.shared_representation import group_lasso, trace_norm
from tests.support.convex import (
    FEATURE_KINDS,
    compute_margin_objective,
    compute_norm_objective,
    compute_scores,
    draw_problem,
    solve_margin_problem,
    solve_norm_problem,
)

MARGIN_LEARNERS = {"logistic": multitask_logistic, "hinge": multitask_svm}
NORM_LEARNERS = {"trace": trace_norm, "group": group_lasso}
LEARNERS = {
    **{name: partial(fit, rng=None, lam=1, gamma=3) for name, fit in MARGIN_LEARNERS.items()},
    **{name: partial(fit, rng=None, alpha=1) for name, fit in NORM_LEARNERS.items()},
}
SHAPES = [  # (class counts, p)
    ([[30, 30]], 5),
    ([[100, 100], [8, 8]], 20),
    ([[5, 9], [3, 2], [1, 6]], 60),
    ([[90, 10], [10, 40], [6, 6]], 10),
    ([[8, 12]] * 20, 6),
]
problems = st.builds(
    draw_problem,
    counts=st.lists(st.tuples(st.integers(1, 12), st.integers(1, 12)), min_size=1, max_size=3),
    p=st.integers(2, 10),
    kind=st.sampled_from(FEATURE_KINDS),
    seed=st.integers(0, 999),
)


def assert_margin_objective_matches(data, lam, gamma, loss):
    models = (
        MARGIN_LEARNERS[loss](*data, None, lam, gamma),
        solve_margin_problem(*data, lam, gamma, loss),
    )
    actual, expected = (
        compute_margin_objective(*data, model, lam, gamma, loss) for model in models
    )
    assert actual == pytest.approx(expected, rel=1e-6, abs=0)


def assert_norm_objective_matches(data, alpha, norm):
    models = NORM_LEARNERS[norm](*data, None, alpha), solve_norm_problem(*data, alpha, norm)
    actual, expected = (compute_norm_objective(*data, model, alpha, norm) for model in models)
    assert actual == pytest.approx(expected, rel=1e-6, abs=0)


@pytest.mark.parametrize("loss", MARGIN_LEARNERS)
@settings(max_examples=20)
@given(data=problems, exponents=st.tuples(st.floats(-2, 3), st.floats(-3, 1)))
def test_margin_objective_matches_independent_solver(loss, data, exponents):
    assert_margin_objective_matches(data, *10.0 ** np.array(exponents), loss)


@pytest.mark.parametrize("norm", NORM_LEARNERS)
@settings(max_examples=20)
@given(data=problems, exponent=st.floats(-2, 2), is_regression=st.booleans())
def test_norm_objective_matches_independent_solver(norm, data, exponent, is_regression):
    X, y, task = data
    y = 3 * y + np.sin(np.arange(len(y))) + task if is_regression else y
    assert_norm_objective_matches((X, y, task), 10**exponent, norm)


@pytest.mark.parametrize(("counts", "p"), [([[3, 4]] * 139, 2), ([[3, 2], [2, 2]], 12)])
def test_objectives_match_for_many_tasks_and_for_more_features_than_samples(counts, p):
    data = draw_problem(counts, p)
    for loss in MARGIN_LEARNERS:
        assert_margin_objective_matches(data, 1, 100, loss)
    assert_norm_objective_matches(data, 1, "group")


@pytest.mark.long
@pytest.mark.parametrize("kind", FEATURE_KINDS)
def test_learners_certify_extreme_regularisation(kind):
    for counts, p in SHAPES:
        data = draw_problem(counts, p, kind)
        for lam, gamma in product([1e-6, 1e6], repeat=2):
            # Clarabel is inexact at the extremes, so its model gives only an upper bound.
            reference = solve_margin_problem(*data, lam, gamma, "hinge")
            for loss, fit in MARGIN_LEARNERS.items():
                objective = partial(
                    compute_margin_objective, *data, lam=lam, gamma=gamma, loss=loss
                )
                assert objective(fit(*data, None, lam, gamma)) <= objective(reference) * (1 + 1e-6)
        for (norm, fit), alpha in product(NORM_LEARNERS.items(), [1e-6, 1e6]):
            objective = partial(compute_norm_objective, *data, alpha=alpha, norm=norm)
            reference = solve_norm_problem(*data, alpha, "group")
            assert objective(fit(*data, None, alpha)) <= objective(reference) * (1 + 1e-6)


def test_svm_solves_degenerate_task_beside_separable_task():
    data = draw_problem([[8, 58], [1, 67], [91, 4]], 12, "binary", seed=45)
    assert_margin_objective_matches(data, 1e-6, 1e6, "hinge")


@pytest.mark.parametrize("loss", MARGIN_LEARNERS)
def test_separable_task_is_solved_beside_task_that_dominates_objective(loss):
    X, y, task = draw_problem([[100, 100], [6, 6]], 12)
    weights, _ = MARGIN_LEARNERS[loss](X, y, task, None, 1e-12, 1)
    is_small = task == 1
    expected, _ = MARGIN_LEARNERS[loss](
        X[is_small], y[is_small], 0 * task[is_small], None, 1e-12, 1
    )
    np.testing.assert_allclose(weights[1], expected[0], rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize(("loss", "dual"), [("logistic", 0.5), ("hinge", 1)])
def test_strong_regularisation_gives_mean_difference_classifier(loss, dual):
    X, y, task = draw_problem([[20, 20]], 8)
    weights, _ = MARGIN_LEARNERS[loss](X, y, task, None, 1, 1e-6)
    np.testing.assert_allclose(weights[0], dual * 2e-6 / 8 * y @ X, rtol=1e-3)


def test_svm_intercept_is_midpoint_of_optimal_interval():
    X, y, task = draw_problem([[20, 20], [7, 7]], 8, "scaled")
    margins = y * compute_scores(X, task, multitask_svm(X, y, task, None, 1, 1e-6))
    assert margins.max() < 0.9
    for index in range(2):
        largest = [margins[(task == index) & (y == label)].max() for label in (1, -1)]
        assert largest[0] == pytest.approx(largest[1], abs=1e-12)


@pytest.mark.parametrize("fit", NORM_LEARNERS.values())
@pytest.mark.parametrize(("x_unit", "y_unit"), [(1e-9, 1e-9), (1e8, 1e-7), (1, 1e10)])
def test_norm_learners_do_not_depend_on_units(fit, x_unit, y_unit):
    X, y, task = draw_problem([[9, 9], [3, 2]], 7)
    weights, intercepts = fit(x_unit * X, y_unit * y, task, None, x_unit * y_unit)
    expected = fit(X, y, task, None, 1)
    np.testing.assert_allclose(weights * x_unit / y_unit, expected[0], atol=1e-7)
    np.testing.assert_allclose(intercepts / y_unit, expected[1], atol=1e-7)


@pytest.mark.parametrize("name", LEARNERS)
def test_constant_features_give_zero_weights_and_arguments_are_unchanged(name):
    X, y, task = np.full((7, 3), 0.1), np.array([1.0, 1, -1, 1, -1, -1, -1]), np.arange(7) // 3 % 2
    arguments = X.copy(), y.copy(), task.copy()
    weights, intercepts = LEARNERS[name](*arguments)
    np.testing.assert_array_equal(weights, np.zeros((2, 3)))
    expected = {"logistic": [0, -np.log(2)], "hinge": [0, -1]}.get(name, [0, -1 / 3])
    np.testing.assert_allclose(intercepts, expected, atol=1e-9)
    np.testing.assert_equal(arguments, (X, y, task))


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("logistic", {"lam": 0}, "lam is 0, but"),
        ("hinge", {"gamma": np.inf}, "gamma is inf, but"),
        ("trace", {"alpha": "big"}, "alpha is 'big', but"),
        ("group", {"alpha": True}, "alpha is True, but"),
        ("group", {"X": [[1], [np.nan], [2], [3]]}, r"X\[1, 0\] is nan"),
        ("group", {"X": [["a"]] * 4}, "X must be an array of numbers.*'a'"),
        ("trace", {"X": np.zeros((4, 0))}, r"X has shape \(4, 0\)"),
        ("trace", {"y": [1, 2]}, r"y has shape \(2,\)"),
        ("logistic", {"y": [1, 0, 1, 0]}, r"y\[1\] is 0, but y must be \+1 or -1"),
        ("hinge", {"y": [1, -1, -1, -1]}, "y is -1 for every sample of task 1"),
        ("hinge", {"task": [0, 0, 2, 2]}, "task has no sample of task 1"),
        ("trace", {"task": [0, 0, 0.5, 1]}, r"task\[2\] is 0.5"),
    ],
)
def test_invalid_argument_is_named(name, arguments, message):
    valid = {"X": np.eye(4), "y": [1, -1, 1, -1], "task": [0, 0, 1, 1]}
    with pytest.raises(InputError, match=message):
        LEARNERS[name](**valid | arguments)


@pytest.mark.parametrize("name", LEARNERS)
def test_iteration_limit_raises_numerical_error(name, monkeypatch):
    module = proximal if name in NORM_LEARNERS else inspect.getmodule(MARGIN_LEARNERS[name])
    monkeypatch.setattr(module, "MAX_ITERATIONS", 5 if name in NORM_LEARNERS else 2)
    with pytest.raises(NumericalError, match=r"did not converge at .* relative duality gap is \d"):
        LEARNERS[name](*draw_problem([[9, 9], [3, 2]], 7))


@pytest.mark.parametrize("name", LEARNERS)
def test_overflow_raises_numerical_error(name):
    X, y, task = draw_problem([[9, 9], [3, 2]], 7)
    with pytest.raises(NumericalError, match="Standardise the features"):
        LEARNERS[name](1e200 * X, y, task)


@pytest.mark.parametrize("name", LEARNERS)
def test_docstring_example_runs(name):
    (example,) = doctest.DocTestFinder().find(LEARNERS[name].func)
    assert doctest.DocTestRunner().run(example) == (0, 3)


@pytest.mark.parametrize("seed", range(30))
def test_factorised_loss_has_the_gradient_of_the_squared_loss(seed):
    rng = np.random.default_rng(seed)
    counts, p = rng.integers(1, 12, size=3), rng.integers(1, 10)
    # The columns' scales give condition numbers on both sides of the limit for a Gram matrix.
    column_scales = np.geomspace(1, 10 ** -rng.uniform(0, 6), p)
    X, y = rng.normal(size=(counts.sum(), p)) * column_scales, rng.normal(size=counts.sum())
    data = inputs.centre_tasks(X, y, np.repeat(range(3), counts), is_binary=False)
    loss, weights = proximal._factorise_loss(data), rng.normal(size=(3, p))
    correlations = loss.compute_correlations(loss.compute_residuals(weights))
    for task, rows in enumerate(data.slices):
        expected = (data.y[rows] - data.X[rows] @ weights[task]) @ data.X[rows]
        np.testing.assert_allclose(correlations[task], expected, atol=1e-9)
        basis = loss.bases[task, loss.singular_values[task] > 0]
        np.testing.assert_allclose(basis @ basis.T, np.eye(len(basis)), atol=1e-9)
