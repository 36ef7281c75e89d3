"""The training time of m classes over a grid, relative to two classes with as many samples."""

import time
from itertools import product

import numpy as np

from mtlsim import lssvm
from mtlsim.problem import Hyperparameters, Sample

PAIRS = Hyperparameters.grid(np.logspace(-2, 2, 10), np.logspace(-2, 2, 10))


def draw_sample(class_count: int, p: int, variant_count: int) -> Sample:
    """Return two tasks of about 4 p and p samples, whose class means are related by beta."""
    counts = np.repeat(np.array([[4], [1]]) * 30 * round(p / 30) // class_count, class_count, 1)
    first, other = np.eye(2 * class_count).reshape(2, class_count, -1)
    betas = np.linspace(0.1, 0.9, variant_count)
    shifts = np.array([[first, beta * first + np.sqrt(1 - beta**2) * other] for beta in betas])
    return Sample(np.random.default_rng(0).normal(size=(counts.sum(), p)), counts, 2 * shifts)


def measure_seconds(sample: Sample) -> float:
    """Return the least CPU time of three runs that factorise `sample` and train at `PAIRS`."""
    durations = []
    for _ in range(3):
        start = time.process_time()
        lssvm.fit(sample, PAIRS)
        durations.append(time.process_time() - start)
    return min(durations)


def main() -> None:
    for p, variant_count in product([64, 256], [1, 10]):
        binary = measure_seconds(draw_sample(2, p, variant_count))
        for class_count in 3, 10:
            ratio = measure_seconds(draw_sample(class_count, p, variant_count)) / binary
            print(
                f"p = {p}, {variant_count} variants, {class_count} classes: {ratio:.1f} times two "
                f"classes ({1000 * binary:.1f} ms), target at most {class_count}"
            )


if __name__ == "__main__":
    main()
