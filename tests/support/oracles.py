"""Slow, literal implementations of the mathematics, which share no code with the package.

There are k tasks and p features, and `counts` [task, label] holds the training sample sizes. For a
pool, `rows` has one array per class, `noise` [task] holds the added noise variances, and
`threshold` [task] is for labels +1 and -1. Other symbols are those of `mtlsim.lssvm.solver`,
`mtlsim.theory.theorem` and `mtlsim.theory.refined.pool`.
"""

import json
from pathlib import Path

import numpy as np
from scipy.special import ndtr
from scipy.stats import norm


def load_reference_cases(name):
    """Return the list of cases in tests/reference/`name`.json."""
    path = Path(__file__).parents[1] / "reference" / f"{name}.json"
    return json.loads(path.read_text())["cases"]


def solve_dual_system(X, y, task, lam, gamma):
    """Return (w, b) from the paper's bordered n x n system, refined in extended precision."""
    X, y, task = np.asarray(X, np.longdouble), np.asarray(y, np.longdouble), np.asarray(task)
    (n, p), k = X.shape, task.max() + 1
    A = k / np.longdouble(lam) * np.eye(k) + 1
    P = np.eye(k)[task]
    H = A[task][:, task] * (X @ X.T) / (k * p) + np.eye(n) / np.longdouble(gamma)
    system = np.block([[H, P], [P.T, np.zeros((k, k))]])
    rhs = np.concatenate([y, np.zeros(k)])
    solution = np.zeros_like(rhs)
    for _ in range(4):
        solution += np.linalg.solve(system.astype(float), (rhs - system @ solution).astype(float))
    w = (A[:, task] * solution[:n]) @ X / (k * p)
    return w.astype(float), solution[n:].astype(float)


def evaluate_dense_theorem(means, covariances, counts, lam, gamma):
    """Return the score mean and std [task, label] of Theorem 1, using kp x kp matrices."""
    k, _, p = means.shape
    n = counts.ravel()
    R = k * p / gamma * np.linalg.inv(k / lam * np.eye(k) + 1)
    S = [np.kron(np.diag(np.eye(k)[i]), covariances[i, j]) for i in range(k) for j in range(2)]
    delta = np.zeros(2 * k)
    for _ in range(20_000):
        G = np.linalg.inv(np.kron(R, np.eye(p)) + np.tensordot(n / (1 + delta), S, 1))
        delta, previous = np.array([np.sum(s * G) for s in S]), delta
        if np.allclose(delta, previous, rtol=1e-13, atol=0):
            break
    T = np.array([[np.trace(s @ G @ t @ G) for t in S] for s in S])
    d = n / (1 + delta) ** 2
    U = np.stack([np.kron(np.eye(k)[i], means[i, 0] - means[i, 1]) for i in range(k)], axis=1)
    noise = ((1 + delta) / n).reshape(k, 2).sum(axis=1)
    a = np.linalg.solve(U.T @ G @ U + np.diag(noise), np.full(k, 2.0))
    w = G @ U @ a
    mean = np.empty((k, 2))
    for i, (n1, n2) in enumerate(counts):
        centre = (n1 * means[i, 0] + n2 * means[i, 1]) / (n1 + n2)
        offset = (n1 - n2 - a[i] * (delta[2 * i] - delta[2 * i + 1])) / (n1 + n2)
        mean[i] = (means[i] - centre) @ w.reshape(k, p)[i] + offset
    q = np.array([w @ s @ w for s in S])
    variance = q + np.linalg.solve(np.eye(2 * k) - T * d, T @ (d * q + np.repeat(a, 2) ** 2 / n))
    return mean, np.sqrt(variance).reshape(k, 2)


def evaluate_dense_pool_theory(rows, counts, lam, gamma):
    """Return the score mean and std [task, label] of Theorem 1 for a pool's held-out `rows`."""
    k, p, n, N = len(counts), rows[0].shape[1], counts.ravel(), np.array(list(map(len, rows)))
    R = k * p / gamma * np.linalg.inv(k / lam * np.eye(k) + 1)
    S = [np.kron(np.diag(np.eye(k)[g // 2]), np.cov(X.T, ddof=0)) for g, X in enumerate(rows)]
    chi = np.zeros(2 * k)
    for _ in range(100_000):
        root = np.sqrt((1 + chi) ** 2 - 4 * n / N * chi)
        load = 2 * n / (1 + chi + root)
        G = np.linalg.inv(np.kron(R, np.eye(p)) + np.tensordot(load, S, 1))
        chi, previous = np.array([np.sum(s * G) for s in S]), chi
        if np.allclose(chi, previous, rtol=1e-11, atol=0):
            break
    T = np.array([[np.trace(s @ G @ t @ G) for t in S] for s in S])
    d, kappa = load * (1 - load / N) / root, 1 / (1 - load * chi / N)
    mean_differences = [rows[2 * i].mean(axis=0) - rows[2 * i + 1].mean(axis=0) for i in range(k)]
    U = np.stack(
        [np.kron(np.eye(k)[i], difference) for i, difference in enumerate(mean_differences)], axis=1
    )
    a = np.linalg.solve(U.T @ G @ U + np.diag((1 / load).reshape(k, 2).sum(1)), np.full(k, 2.0))
    w, r = G @ U @ a, np.repeat(a, 2) / load
    q = np.array([w @ s @ w for s in S])
    Z = np.linalg.solve(np.eye(2 * k) - d[:, None] * T, d * (r**2 + q))
    mean, variance = np.tile([1, -1], k) * (1 - kappa * r), kappa**2 * (q + T @ Z - chi**2 * Z / N)
    return mean.reshape(k, 2), np.sqrt(variance).reshape(k, 2)


def compute_gaussian_class_errors(mean, std, threshold):
    """Return the class errors [..., label] at `threshold` of scores N(`mean`, `std`^2)."""
    return norm.cdf(np.array([-1, 1]) * (mean - threshold[..., None]) / std)


def build_pool_design(rows, counts, lam, gamma):
    """Return each row's class and features phi, the penalty matrix, and each task's diag(J)."""
    k, p = len(counts), rows[0].shape[1]
    group = np.repeat(np.arange(2 * k), list(map(len, rows)))
    P = np.eye(k)[group // 2]
    phi = np.hstack([(P[:, :, None] * np.vstack(rows)[:, None]).reshape(len(P), -1), P])
    R = k * p / gamma * np.linalg.inv(k / lam * np.eye(k) + 1)
    J = np.pad(np.repeat(np.eye(k), p, axis=1), [(0, 0), (0, k)])
    return group, phi, np.pad(np.kron(R, np.eye(p)), (0, k)), J


def compute_gaussian_cavity_error(rows, noise, counts, lam, gamma, threshold):
    """Return each task's error on a pool by the basic cavity method.

    The basic method gives a class's scatter n degrees of freedom, and takes scores to be Gaussian.
    """
    group, phi, penalty, J = build_pool_design(rows, counts, lam, gamma)
    task, y, sizes = group // 2, 1 - 2 * (group % 2), np.bincount(group)
    P, E = np.eye(len(counts))[task], np.eye(counts.size)[group]
    u = pi = (counts.ravel() / sizes)[group]
    z, v, omega = np.ones(len(y)), np.zeros(len(y)), np.zeros(len(counts))
    for _ in range(40):
        G = np.linalg.inv(penalty + (phi.T * u) @ phi + np.diag(noise * (pi / z @ P) @ J))
        chi = np.sum(phi @ G * phi, axis=1)
        kappa = 1 / (1 - u * chi)
        z = 1 + (noise * (J @ np.diag(G)))[task] + kappa * chi
        u = pi / (z - pi * kappa * chi)
    w, H = G @ phi.T @ (u * y), kappa[:, None] * (phi @ G @ phi.T) * (1 - np.eye(len(y)))
    e, c = y - phi @ w, u**2 * (1 - pi) / pi
    r = kappa * e - H * (E @ E.T) @ (u * e) / (sizes[group] - 1)
    b, fixed_counts = E.T * c**0.5 * r @ phi, ((H * c**0.5 * r @ E) ** 2 / (sizes - E)).sum(axis=1)
    for _ in range(40):
        zeta = c * (r**2 + v) + u**2 * omega[task] / pi
        xi = noise * (pi * (r**2 + v + omega[task]) / z**2 @ P) @ J
        v = H**2 @ zeta + kappa**2 * ((phi @ G) ** 2 @ xi) - fixed_counts
        C = G @ ((phi.T * zeta) @ phi + np.diag(xi) - b.T / sizes @ b) @ G
        omega = noise * (J @ (w**2 + np.diag(C)))
    errors = norm.cdf(-y * (y - r - threshold[task]) / np.sqrt(v + omega[task]))
    return (errors @ E / sizes).reshape(-1, 2).mean(axis=1)


def simulate_pool_errors(rows, noise, counts, lam, gamma, threshold, draw_count):
    """Return task 0's held-out error in each of `draw_count` random splits of `rows`.

    Here `noise` and `threshold` are scalars for task 0. The other tasks have no noise.
    """
    group, phi, penalty, J = build_pool_design(rows, counts, lam, gamma)
    rng, y, errors = np.random.default_rng(0), 1 - 2 * (group % 2), []
    classes = [np.flatnonzero(group == g) for g in range(counts.size)]
    for _ in range(draw_count):
        splits = [
            np.split(rng.permutation(indices), [counts.flat[g]])
            for g, indices in enumerate(classes)
        ]
        train = np.concatenate([split[0] for split in splits])
        X, target_row_count = phi[train], counts[0].sum()
        X[:target_row_count] += noise**0.5 * rng.normal(size=X[:target_row_count].shape) * J[0]
        w = np.linalg.solve(X.T @ X + penalty, X.T @ y[train])
        margins = y * (phi @ w - threshold) / np.sqrt(noise * J[0] @ w**2)
        errors.append(np.mean([ndtr(-margins[test]).mean() for _, test in splits[:2]]))
    return np.array(errors)


def compute_dense_cavity_error(rows, ids, noise, counts, lam, gamma, threshold):
    """Return each task's error on a pool by the full cavity method, with an explicit G.

    `ids` holds each class's sample ids.
    """
    group, phi, penalty, J = build_pool_design(rows, counts, lam, gamma)
    k, sizes, ids = len(counts), np.bincount(group), np.concatenate(ids)
    task, y, n, N = group // 2, 1 - 2 * (group % 2), counts.ravel()[group], sizes[group]
    P, is_same_class, off_diagonal = np.eye(k)[task], group[:, None] == group, 1 - np.eye(len(y))
    pi, pi2, leverage, z = n / N, (n - 1) / (N - 1), np.zeros(len(y)), np.ones(len(y))
    for _ in range(100):
        u, u2 = pi / (z - pi * leverage), pi2 / (z - pi2 * leverage)
        class_averaging = is_same_class * u / (is_same_class @ u)[:, None]
        centre = class_averaging @ phi
        psi, noise_penalty = phi - centre, np.diag(noise * ((n - 1) / N / z @ P) @ J)
        G = np.linalg.inv(penalty + (centre.T * u) @ centre + (psi.T * u2) @ psi + noise_penalty)
        x = np.sum(psi @ G * psi, axis=1)
        leverage = 1 / ((1 - np.diag(class_averaging)) / x - u2)
        z = 1 + (noise * (J @ np.diag(G)))[task] + leverage

    def centre_combined_rows(psi_coefficients, mean_coefficients):
        vectors = (psi_coefficients * psi.T + mean_coefficients * centre.T).T
        return (vectors - is_same_class @ vectors / N[:, None]) * (N / (N - 1))[:, None]

    w, kappa, kappa2 = G @ phi.T @ (u * y), 1 + u * leverage, 1 + u2 * leverage
    e, c, root = y - phi @ w, u**2 * (1 - pi) / pi, np.sqrt(u2 / u)
    r = e + kappa2 * np.sum(
        phi
        @ G
        * centre_combined_rows(u * (class_averaging @ e) + u2 * (e - class_averaging @ e), u * e),
        axis=1,
    )
    rbar = class_averaging @ r
    f = centre + root[:, None] * psi
    v = np.zeros(len(y))
    omega = np.zeros(k)
    b = centre_combined_rows(*np.sqrt(c * (1 - 1 / N)) * [rbar + root * (r - rbar), r])
    is_shared, odds = (ids[:, None] == ids) * off_diagonal, np.sqrt(pi / (1 - pi))
    correlation = -is_shared * np.outer(odds, odds)
    sampling_scatter = b.T @ (np.eye(len(y)) + correlation) @ b

    def compute_bilinear_forms(points, vectors):
        return np.sum(points @ G * vectors, axis=1)

    def compute_held_out_variance(points):
        total_variance = np.sum(points @ C * points, axis=1)
        return (
            total_variance
            - compute_bilinear_forms(points, b) ** 2 * N / (N - 1)
            - compute_bilinear_forms(points, f) ** 2 * zeta
        )

    for _ in range(100):
        zeta = c * v + u**2 * omega[task] / pi
        xi = noise * (pi * (rbar**2 / n + (1 - 1 / n) * (r**2 + v + omega[task])) / z**2 @ P) @ J
        C = G @ (sampling_scatter + (f.T * zeta) @ f + np.diag(xi)) @ G
        v, omega = kappa2**2 * compute_held_out_variance(psi), noise * (J @ (w**2 + np.diag(C)))
    q, H = is_same_class * (c**0.5 * (r - rbar) / (N - 1)) @ psi, phi @ G @ phi.T
    mean = (
        y
        - r
        + kappa
        * (phi @ G @ psi.T @ (c**0.5 * compute_bilinear_forms(psi, q)) - is_shared * H @ (u * r))
    )
    shared_variance = (
        2 * compute_bilinear_forms(phi, b) * (N / (N - 1)) ** 0.5 * (correlation * H @ (c**0.5 * r))
    )
    shared_variance += is_shared * H**2 @ (c * (r**2 + v))
    variance = kappa**2 * (compute_held_out_variance(phi) - shared_variance) + omega[task]
    errors = np.zeros(len(y))
    g, d = b @ G, psi * (np.sqrt(c) / (P @ (u @ P)))[:, None]
    for i in range(k):
        influential = np.argsort(-c * r**2 * x * P[:, i])[:4]
        other_rows = np.setdiff1d(np.flatnonzero(task == i), influential)
        probabilities, shifts, variances = [], [], []
        for is_drawn in map(np.array, np.ndindex(2, 2, 2, 2)):
            h = ((is_drawn - pi[influential]) / np.sqrt(pi * (1 - pi))[influential])[:, None]
            weight_shifts, mean_shifts = h * g[influential], h * d[influential]
            interactions = weight_shifts.sum(axis=0) @ mean_shifts.sum(axis=0) - np.sum(
                weight_shifts * mean_shifts
            )
            probabilities.append(np.prod(np.where(is_drawn, pi[influential], 1 - pi[influential])))
            shifts.append(
                kappa
                * (
                    (phi @ weight_shifts.T * off_diagonal[:, influential]).sum(axis=1)
                    - interactions
                )
            )
            # The variance of (phi - shift of the mean row) . w - (shift of w) . (mean row).
            points = phi - mean_shifts.sum(axis=0)
            mean_effects = d[other_rows] @ weight_shifts.sum(axis=0)
            weight_variance = np.sum(
                points @ (C - g[influential].T @ g[influential]) * points, axis=1
            )
            variances.append(
                kappa**2
                * (
                    weight_variance
                    - 2 * points @ (mean_effects @ g[other_rows])
                    + mean_effects @ mean_effects
                )
            )
        shifts, variances = np.array(shifts), np.array(variances)
        variances += variance - probabilities @ (variances + shifts**2)
        margins = y * (mean + shifts - threshold[i]) / np.sqrt(variances.clip(min=1e-300))
        errors += P[:, i] * (probabilities @ norm.cdf(-margins))
    return (np.bincount(group, errors) / sizes).reshape(k, 2).mean(axis=1)


def build_equations(X, y, task, lam, gamma):
    """Return G, U and each row minus its class mean, in the kp coordinates of the weights."""
    k, p = task.max() + 1, X.shape[1]
    stacked = (np.eye(k)[task][:, :, None] * X[:, None]).reshape(len(X), -1)
    means = np.array([[stacked[(task == i) & (y == c)].mean(0) for c in (1, -1)] for i in range(k)])
    centred = stacked - means[task, (y < 0).astype(int)]
    penalty = np.kron(k * p / gamma * np.linalg.inv(k / lam * np.eye(k) + 1), np.eye(p))
    return np.linalg.inv(centred.T @ centred + penalty), (means[:, 0] - means[:, 1]).T, centred


def compute_thresholds_by_refitting(sample, variant, lam, gamma):
    """Return the leave-one-out thresholds [task], removing each row of `sample` in turn."""
    X, y, task = sample.build_feature_matrix(variant), sample.y, sample.task
    weights, intercepts = solve_dual_system(X, y, task, lam, gamma)
    G, U, centred = build_equations(X, y, task, lam, gamma)
    a = np.linalg.solve(U.T @ G @ U + np.diag((1 / sample.counts).sum(axis=1)), [2] * len(weights))
    mean_labels = sample.counts @ [1, -1] / sample.counts.sum(axis=1)
    scores = np.vecdot(X, weights[task]) + (intercepts - mean_labels)[task]
    for row in range(len(X)):
        G, U, _ = build_equations(
            *(np.delete(values, row, axis=0) for values in (X, y, task)), lam, gamma
        )
        scores[row] += (G @ U @ a - weights.ravel()) @ centred[row]
    return np.reshape(
        [scores[class_slice].mean() for *_, class_slice in sample.iter_class_slices()], (-1, 2)
    ).mean(axis=1)
