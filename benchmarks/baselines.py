"""Implementations without mtlsim, for two tasks with the sample sizes of Fig. 2."""

import numpy as np
from scipy.linalg import lapack
from scipy.special import ndtr
from sklearn.linear_model import Ridge


def draw_tasks(p, rng):
    for task, class_size in enumerate((2 * p, p // 4)):
        y = np.repeat([1.0, -1.0], class_size)
        X = rng.standard_normal((2 * class_size, p))
        X[:, 2 * task : 2 * task + 2] += np.sqrt(2) * y[:, None]
        centre = X.mean(axis=0)
        yield X - centre, y, centre


def make_plain_loop(p, lams, gamma=1.0):
    """Return a function that draws one seed, and then solves and tests at each of `lams`."""
    rng, couplings = np.random.default_rng(0), [np.linalg.inv(2 / x * np.eye(2) + 1) for x in lams]
    penalties = [np.kron(2 * p / gamma * coupling, np.eye(p)) for coupling in couplings]
    means = np.sqrt(2) * np.kron(np.eye(2, p // 2), [1, 1])

    def run_seed():
        scatter, rhs, errors = np.zeros((2 * p, 2 * p)), np.empty(2 * p), []
        centres = np.empty((2, p))
        for task, (X, y, centre) in enumerate(draw_tasks(p, rng)):
            block = slice(task * p, (task + 1) * p)
            scatter[block, block], rhs[block], centres[task] = X.T @ X, X.T @ y, centre
        for penalty in penalties:
            w = lapack.dposv((scatter + penalty).T, rhs, lower=1, overwrite_a=1)[1].reshape(2, p)
            signal, offset, norm = (
                np.vecdot(w, means),
                np.vecdot(w, centres),
                np.vecdot(w, w) ** 0.5,
            )
            errors.append((ndtr((offset - signal) / norm) + ndtr((-offset - signal) / norm)) / 2)
        return errors

    return run_seed


def fit_stacked_ridge(p, rng, gammas, lam=1.0):
    """Fit scikit-learn's `Ridge` on stacked features, sharing one factorisation over `gammas`."""
    root = np.linalg.cholesky(2 / lam * np.eye(2) + 1)
    tasks = list(draw_tasks(p, rng))
    X = np.vstack([np.kron(root[[task]], X) for task, (X, *_) in enumerate(tasks)])
    y = np.tile(np.concatenate([y for _, y, _ in tasks])[:, None], len(gammas))
    return Ridge(alpha=2 * p / gammas, fit_intercept=False).fit(X, y).coef_
