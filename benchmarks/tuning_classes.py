"""The tuning benchmark's problems with more than two classes."""

import numpy as np
from tuning_problems import load_digit_pools, load_mnist_pools


def make_gaussian_problem(p, task_count, counts, rank):
    """Return a problem with random class means in `rank` dimensions, perturbed for each task."""

    def draw_split(rng):
        common = rng.normal(size=(len(counts), rank)) * 2 / np.sqrt(rank)
        means = np.pad(common, [(0, 0), (0, p - rank)])
        means = means + rng.normal(size=(task_count, *means.shape)) * 0.5 / np.sqrt(p)
        parts = []
        for multiplier in (1, -(-4000 // (task_count * sum(counts)))):
            task, y = build_tasks_and_labels(task_count, multiplier * np.array(counts))
            parts.append((means[task, y] + rng.normal(size=(len(y), p)), y, task))
        return parts

    return draw_split


def make_real_problem(load_pools, keys, task_count, train, test, noise=0.0):
    """Return a problem with `train` and `test` rows per class and task, from the pools `keys`."""

    def draw_split(rng):
        pools, parts = [load_pools()[key] for key in keys], []
        rows = np.array(
            [rng.choice(pool, task_count * (train + test), replace=False) for pool in pools]
        )
        rows = rows.reshape(len(keys), task_count, train + test, -1).swapaxes(0, 1)
        for part in np.split(rows + noise * rng.normal(size=rows.shape), [train], axis=2):
            task, y = build_tasks_and_labels(task_count, [part.shape[2]] * len(keys))
            parts.append((part.reshape(len(y), -1), y, task))
        return parts

    return draw_split


def build_tasks_and_labels(task_count, counts):
    """Return each row's task and label, for tasks that all have the class `counts`."""
    y = np.repeat(np.arange(len(counts)), counts)
    return np.repeat(np.arange(task_count), len(y)), np.tile(y, task_count)


# Each function returns (X, y, task) for training and for testing. None guided the method's design.
MULTICLASS_PROBLEMS = {
    "gauss 4": make_gaussian_problem(15, 2, [40] * 4, 15),
    "gauss 4 on a line": make_gaussian_problem(5, 3, [100] * 4, 1),
    "gauss 4 uneven": make_gaussian_problem(12, 2, [150, 60, 30, 15], 3),
    "gauss 5 in a plane": make_gaussian_problem(10, 1, [200] * 5, 2),
    "gauss 3 in eight small tasks": make_gaussian_problem(10, 8, [6] * 3, 10),
    "digits 1279": make_real_problem(load_digit_pools, "1279", 2, 15, 70, noise=5.0),
    "mnist 2358": make_real_problem(load_mnist_pools, "2358", 2, 20, 200),
}
