"""Samplers for the tuning benchmark's problems.

A sampler takes a random generator and, for a `TargetProblem`, the class sizes of the target and of
the sources. It returns the rows of each class of each task, as [task][label][row, feature].
A pool is all rows of one class of a real data set.
"""

import os
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
from scipy.io import loadmat
from scipy.signal import lfilter
from sklearn.datasets import load_breast_cancer, load_diabetes, load_digits, load_wine

from mtlsim.data.mnist_files import read_training_set

TEST_ROW_COUNT = 1000  # per class, or fewer if the data set is too small


def compute_balanced_error(weights, intercepts, *classes):
    """Return the balanced error of `weights` [..., p] on `classes`, the rows of +1 and of -1."""
    positive, negative = (weights @ rows.T + np.asarray(intercepts)[..., None] for rows in classes)
    return ((positive <= 0).mean(axis=-1) + (negative > 0).mean(axis=-1)) / 2


@dataclass(frozen=True)
class Dataset:
    """One draw of a problem: the training data, and the test sets of the scored tasks."""

    X: np.ndarray
    y: np.ndarray
    task: np.ndarray
    test_sets: list  # [task][label][row, feature], for the first tasks

    def compute_error(self, weights, intercepts):
        """Return the mean balanced error over the scored tasks, for `weights` [..., task, p]."""
        errors = [
            compute_balanced_error(weights[..., task, :], intercepts[..., task], *test)
            for task, test in enumerate(self.test_sets)
        ]
        return np.mean(errors, axis=0)


@dataclass(frozen=True)
class TargetProblem:
    """A problem in which only the small task 0 is scored, and the other tasks are its sources."""

    name: str  # seeds the draws
    relation: str  # related, unrelated, opposed or mixed
    target_counts: tuple[int, int]  # training rows per class
    source_size: int  # training rows per class of each source
    sample_tasks: Callable

    def draw(self, seed):
        rng = np.random.default_rng([zlib.crc32(self.name.encode()), seed])
        target, *sources = self.sample_tasks(
            rng, max(self.target_counts) + TEST_ROW_COUNT, self.source_size
        )
        if self.relation == "opposed":
            sources = [source[::-1] for source in sources]
        train = [rows[:count] for rows, count in zip(target, self.target_counts, strict=True)]
        test = tuple(rows[count:] for rows, count in zip(target, self.target_counts, strict=True))
        return build_dataset([train, *sources], [test])


@dataclass(frozen=True)
class MultiTargetProblem:
    """A problem in which every task is small and is scored."""

    name: str  # seeds the draws
    row_count: int  # training rows per task, in its class proportions but at least 3 per class
    sample_tasks: Callable
    relation: str = "multi-target"

    def draw(self, seed):
        rng = np.random.default_rng([zlib.crc32(self.name.encode()), seed])
        train, test_sets = [], []
        for positive, negative in self.sample_tasks(rng):
            # A small task keeps a third of its rows for the test.
            row_count = min(self.row_count, 2 * (len(positive) + len(negative)) // 3)
            count = np.clip(
                round(row_count * len(positive) / (len(positive) + len(negative))), 3, row_count - 3
            )
            positive, negative = rng.permutation(positive), rng.permutation(negative)
            train.append((positive[:count], negative[: row_count - count]))
            test_sets.append((positive[count:], negative[row_count - count :]))
        return build_dataset(train, test_sets)


def build_dataset(train, test_sets):
    groups = [rows for task in train for rows in task]
    group = np.repeat(np.arange(len(groups)), [len(rows) for rows in groups])
    return Dataset(np.vstack(groups), 1 - 2 * (group % 2), group // 2, test_sets)


def make_gaussian_sampler(p, betas, norm=1.5, toeplitz=0.0, std_ratio=1.0, decades=0):
    """Return a sampler of Gaussian tasks whose means have the cosines `betas` with the target's.

    The standard deviation of class -1 is `std_ratio` times that of class +1. The features' scales
    span `decades` orders of magnitude.
    """
    scales = np.logspace(0, decades, p)

    def sample_tasks(rng, target_size, source_size):
        axes = np.linalg.qr(rng.normal(size=(p, len(betas) + 1)))[0].T
        means = [b * axes[0] + np.sqrt(1 - b**2) * u for b, u in zip(betas, axes[1:], strict=True)]

        def draw_noise(row_count):
            white = rng.normal(size=(row_count, p))
            white[:, 1:] *= np.sqrt(1 - toeplitz**2)
            return lfilter([1], [1, -toeplitz], white)

        sizes = [target_size] + [source_size] * len(betas)
        return [
            (
                scales * (draw_noise(size) + norm * mean),
                scales * (std_ratio * draw_noise(size) - norm * mean),
            )
            for mean, size in zip([axes[0], *means], sizes, strict=True)
        ]

    return sample_tasks


def make_real_sampler(load_pools, target, *sources, noise=0.0, shuffled=False):
    """Return a sampler whose `target` and `sources` are pairs of keys into `load_pools()`.

    `noise` is the standard deviation of noise on the target. `shuffled` permutes source labels.
    """

    def sample_tasks(rng, target_size, source_size):
        pools = load_pools()
        keys = dict.fromkeys(key for task in (*sources, target) for key in task)
        unused_indices = {key: rng.permutation(len(pools[key])) for key in keys}

        def take_rows(key, count):
            taken, unused_indices[key] = np.split(unused_indices[key], [count])
            return pools[key][taken].astype(float)

        source_tasks = [[take_rows(key, source_size) for key in source] for source in sources]
        if shuffled:
            source_tasks = [
                np.split(rng.permutation(np.vstack(source)), 2) for source in source_tasks
            ]
        clean = [take_rows(key, target_size) for key in target]
        return [[rows + noise * rng.normal(size=rows.shape) for rows in clean], *source_tasks]

    return sample_tasks


def get_data_path(name):
    if "MTLSIM_DATA" not in os.environ:
        raise SystemExit(
            "MTLSIM_DATA is not set. Set it to the data directory in docs/estimator.md."
        )
    return Path(os.environ["MTLSIM_DATA"]) / name


def split_by_label(X, y):
    return {str(label): X[y == label] for label in np.unique(y)}


@cache
def load_review_pools():
    pools = {}
    for domain in ("books", "dvd", "elec", "kitchen"):
        file = loadmat(get_data_path("amazon-review") / f"{domain}_400.mat")
        # A duplicate could fall on both sides of the split.
        X, positive = np.unique(file["fts"], axis=0, return_index=True)
        y = file["labels"].ravel()[positive]
        pools |= {(domain, label): X[y == label] for label in (0, 1)}
    return pools


@cache
def load_mnist_pools():
    images, digits = read_training_set(get_data_path("mnist"))
    return split_by_label(images / np.float32(255), digits)


@cache
def load_digit_pools():
    return split_by_label(*load_digits(return_X_y=True))


@cache
def load_cancer_pools():
    return split_by_label(*load_breast_cancer(return_X_y=True))


@cache
def load_wine_pools():
    return split_by_label(*load_wine(return_X_y=True))


@cache
def load_diabetes_pools():
    X, progress = load_diabetes(return_X_y=True, scaled=False)
    return split_by_label(X, 1 * (progress > np.median(progress)))


@cache
def load_table_pools(name):
    with np.load(get_data_path(f"{name}.npz")) as file:
        X, label, task = file["X"].astype(float), file["label"], file["task"]
    if name == "landmine":
        X = (X - X.mean(axis=0)) / X.std(axis=0)
    else:
        X = np.sqrt(X / X.sum(axis=1, keepdims=True))
    positive = label == label.max()
    return [(X[(task == t) & positive], X[(task == t) & ~positive]) for t in np.unique(task)]


def make_table_sampler(name):
    return lambda rng: load_table_pools(name)


def make_multi_target_sampler(p, betas, norm, offset=0.0):
    """Return a sampler with cosines `betas` to a common mean, and task shifts of scale `offset`."""

    def sample_tasks(rng):
        tasks = make_gaussian_sampler(p, betas, norm)(rng, 0, 300)[1:]
        return [np.array(task) + offset * rng.normal(size=p) for task in tasks]

    return sample_tasks


def make_partition_sampler(load_pools, task_count):
    """Return a sampler that splits one data set at random into `task_count` equivalent tasks."""

    def sample_tasks(rng):
        partitions = (
            np.array_split(rng.permutation(load_pools()[key]), task_count) for key in "01"
        )
        return list(zip(*partitions, strict=True))

    return sample_tasks


def rescale_features(sample_tasks, decades):
    """Return `sample_tasks` with feature scales that span `decades` orders of magnitude."""

    def sample_rescaled(rng, *sizes):
        tasks = sample_tasks(rng, *sizes)
        scales = np.random.default_rng(1).permutation(np.logspace(0, decades, len(tasks[0][0].T)))
        return [[rows * scales for rows in task] for task in tasks]

    return sample_rescaled


def make_amazon_sampler(*domains, **options):
    return make_real_sampler(
        load_review_pools, *(((domain, 1), (domain, 0)) for domain in domains), **options
    )


def make_mnist_sampler(*pairs, **options):
    return make_real_sampler(load_mnist_pools, *pairs, **options)
