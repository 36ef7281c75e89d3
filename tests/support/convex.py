"""Test problems for the convex learners, their literal objectives, and independent solvers."""

import clarabel
import numpy as np
from scipy import sparse
from scipy.optimize import minimize
from scipy.special import expit

FEATURE_KINDS = ["standard", "scaled", "correlated", "singular", "binary"]


def draw_problem(counts, p, kind="standard", seed=0):
    """Return X, y and task in a random order, for the class `counts` [task, label]."""
    rng, counts = np.random.default_rng(seed), np.array(counts)
    classes = rng.permutation(np.repeat(np.arange(counts.size), counts.ravel()))
    task, y = classes // 2, 1.0 - 2 * (classes % 2)
    means = (rng.normal(size=p) + 0.5 * rng.normal(size=(len(counts), p))) / np.sqrt(p)
    X = rng.normal(size=(len(y), p)) + y[:, None] * means[task]
    match kind:
        case "scaled":
            X = X * np.logspace(-2, 2, p) + 10
        case "correlated":
            X = X * np.logspace(-4, 2, p) @ np.linalg.qr(rng.normal(size=(p, p))).Q
        case "singular":
            X[:, p // 2 :] = X[:, : p - p // 2]
            X[:, 0] = 3.3
        case "binary":
            X = (X > 1).astype(float)
    return X, y, task


def compute_scores(X, task, model):
    weights, intercepts = model
    return np.vecdot(X, weights[task]) + intercepts[task]


def compute_margin_objective(X, y, task, model, lam, gamma, loss):
    """Return the objective of the "logistic" or "hinge" `loss`, at the optimal shared weights."""
    (task_count, p), weights = model[0].shape, model[0]
    margins = y * compute_scores(X, task, model)
    losses = np.logaddexp(0, -margins) if loss == "logistic" else np.maximum(1 - margins, 0)
    shared = weights.mean(axis=0) * lam / (1 + lam)
    penalty = task_count * np.sum(shared**2) + lam * np.sum((weights - shared) ** 2)
    return losses.sum() + p / gamma * penalty / 2


def compute_norm_objective(X, y, task, model, alpha, norm):
    """Return the least-squares objective with the "trace" or "group" `norm`."""
    weights = model[0]
    magnitudes = np.linalg.svdvals(weights) if norm == "trace" else np.linalg.norm(weights, axis=0)
    return np.sum((y - compute_scores(X, task, model)) ** 2) / 2 + alpha * magnitudes.sum()


def stack_features(X, task):
    """Return the sparse design of the variables (task weights, intercepts)."""
    indicators = np.eye(task.max() + 1)[task]
    blocks = [*(X * column[:, None] for column in indicators.T), indicators]
    return sparse.hstack([sparse.csc_array(block) for block in blocks], format="csc")


def solve_margin_problem(X, y, task, lam, gamma, loss):
    """Return the model from SciPy's trust-region method (logistic) or from Clarabel (hinge)."""
    (n, p), task_count = X.shape, task.max() + 1
    design = sparse.diags_array(y) @ sparse.hstack([X, stack_features(X, task)])
    penalties = np.repeat([task_count, lam, 0], [p, task_count * p, task_count]) * p / gamma
    if loss == "logistic":
        M = design.toarray()
        solution = minimize(
            lambda x: np.logaddexp(0, -M @ x).sum() + penalties @ x**2 / 2,
            np.zeros(len(penalties)),
            jac=lambda x: penalties * x - expit(-M @ x) @ M,
            hess=lambda x: np.diag(penalties) + M.T * (expit(M @ x) * expit(-M @ x)) @ M,
            method="trust-exact",
            options={"gtol": 1e-11},
        ).x
    else:
        solution = _solve_conic(
            sparse.diags_array(np.pad(penalties, (0, n))),
            np.repeat([0.0, 1.0], [len(penalties), n]),
            sparse.block_array([[design, sparse.eye_array(n)], [None, sparse.eye_array(n)]]),
            np.repeat([-1.0, 0.0], n),
            [clarabel.NonnegativeConeT(2 * n)],
        )
    weights, intercepts = _split_model(solution[p:], task_count, p)
    return weights + solution[:p], intercepts


def solve_norm_problem(X, y, task, alpha, norm):
    """Return Clarabel's model, from a semidefinite (trace) or second-order cone (group) program."""
    design, task_count, p = stack_features(X, task), task.max() + 1, X.shape[1]
    weight_indices, model_size = np.arange(task_count * p).reshape(task_count, p), design.shape[1]
    if norm == "group":  # each feature's (bound, weights) is in a cone
        indices = np.vstack([model_size + np.arange(p), weight_indices]).T.ravel()
        scales, costs = np.ones(len(indices)), np.ones(p)
        cones = [clarabel.SecondOrderConeT(1 + task_count)] * p
    else:  # the norm is the least half trace of a semidefinite [[A, W'], [W, B]]
        rows, columns = np.tril_indices(p + task_count)
        is_weight = (rows >= p) & (columns < p)
        indices = model_size - 1 + np.cumsum(~is_weight)
        indices[is_weight] = weight_indices.ravel()
        scales, costs = np.where(rows == columns, 1, np.sqrt(2)), (rows == columns)[~is_weight] / 2
        cones = [clarabel.PSDTriangleConeT(p + task_count)]
    # The last variables are the residuals, so that the objective has no large constant.
    n, size = len(y), model_size + len(costs)
    selection = sparse.csc_array((scales, (np.arange(len(indices)), indices)), (len(indices), size))
    design.resize((n, size))
    solution = _solve_conic(
        sparse.diags_array(np.repeat([0.0, 1.0], [size, n])),
        np.pad(alpha * costs, (model_size, n)),
        sparse.block_array([[design, sparse.eye_array(n)], [selection, None]]),
        np.pad(-y, (0, len(indices))),
        [clarabel.ZeroConeT(n), *cones],
    )
    return _split_model(solution, task_count, p)


def _split_model(variables, task_count, p):
    weights, intercepts, _ = np.split(variables, [task_count * p, task_count * (p + 1)])
    return weights.reshape(task_count, p), intercepts


def _solve_conic(quadratic, linear, matrix, offset, cones):
    """Minimise x' `quadratic` x / 2 + `linear` . x, with `matrix` x + `offset` in `cones`."""
    settings = clarabel.DefaultSettings()
    settings.verbose, settings.max_threads = False, 1
    settings.tol_gap_abs, settings.tol_gap_rel, settings.tol_feas = 1e-14, 1e-9, 1e-10
    quadratic, matrix = sparse.csc_matrix(quadratic), sparse.csc_matrix(-matrix)
    solver = clarabel.DefaultSolver(quadratic, linear, matrix, offset, cones, settings)
    return np.array(solver.solve().x)
