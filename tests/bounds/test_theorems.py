"""Each numbered result of Maurer's paper, compared with its published form or a simulation.

As in the paper, there are M tasks with N samples each, and C holds their second moments.
"""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mtlsim import bounds
from mtlsim.bounds import Overlaps
from mtlsim.core.errors import InputError

M, N, DELTA, EPSILON, MARGIN = 3, 7, 0.1, 0.2, 0.3
RNG = np.random.default_rng(0)
TASK, Y = np.repeat(np.arange(M), N), RNG.choice([-1, 1], M * N)


def draw_unit_vectors(rng, row_count, dimension):
    rows = rng.normal(size=(row_count, dimension))
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


UNIT_ROWS = draw_unit_vectors(RNG, M * N, 4)
Z = UNIT_ROWS * RNG.uniform(0.3, 1, (M * N, 1))
BLOCKS = Z.reshape(M, N, 4)
C = np.array([block.T @ block / N for block in BLOCKS])
SAMPLE, POPULATION = Overlaps.of_sample(Z, TASK), Overlaps.of_population(C, N)
T, V = np.diag([1.2, 0.7, 0.4, 0.1]), draw_unit_vectors(RNG, M, 4)
MARGINS = bounds.sample_margins(Z, Y, TASK, V, T)
NORM = np.linalg.norm(T)
LOSS = np.mean(
    [np.clip(1 - y * (T @ z) @ V[t] / MARGIN, 0, 1) for z, y, t in zip(Z, Y, TASK, strict=True)]
)
TASK_PAIRS = list(itertools.permutations(range(M), 2))
MARGIN_AND_DELTA = {"margin": MARGIN, "delta": DELTA}


def test_finite_bounds_match_equations_1_and_2():
    single_task_bound = 0.1 + np.sqrt(np.log(50) + np.log(1 / DELTA)) / np.sqrt(2 * N)
    assert bounds.finite_class(0.1, N, 50, DELTA).value == pytest.approx(single_task_bound)
    multitask_bound = 0.1 + np.sqrt(np.log(50) + (np.log(1e6) + np.log(1 / DELTA)) / M) / np.sqrt(
        2 * N
    )
    assert bounds.finite_multitask(0.1, N, M, 50, 10**6, DELTA).value == pytest.approx(
        multitask_bound
    )


def test_complexities_match_lemma1_and_equation_7():
    expected = 2 * 1.5 / (N * M) * sum(np.linalg.norm(block) for block in BLOCKS)
    assert bounds.lemma1(SAMPLE, radius=1.5).value == pytest.approx(expected)
    expected = 2 / M * sum(np.sqrt(np.trace(c) / N) for c in C)
    assert bounds.lemma1(POPULATION).value == pytest.approx(expected)
    expected = 2 / (N * M) * sum(np.linalg.norm(block @ T / 2) for block in BLOCKS)
    assert bounds.fixed_preprocessor(Z, TASK, T / 2).value == pytest.approx(expected)


@pytest.mark.parametrize("sample", [SAMPLE, Overlaps.of_gram(Z @ Z.T, TASK)])
def test_theorem5_matches_equations_8_and_9(sample):
    cross = sum(np.linalg.norm(BLOCKS[i] @ BLOCKS[j].T) for i, j in TASK_PAIRS)
    expected = 2 * 1.5 * 3 / (N * M) * np.sqrt(np.sum(Z**2) + cross)
    assert bounds.theorem5(sample, "hs", 3, 1.5).value == pytest.approx(expected)
    inner = 2 * sum(np.sum(block**2) ** 2 for block in BLOCKS) + np.sum((Z @ Z.T) ** 2)
    expected = 2 * 1.5 * 3 / (N * np.sqrt(M)) * inner**0.25
    assert bounds.theorem5(sample, "quartic", 3, 1.5).value == pytest.approx(expected)


def test_theorem5_matches_equations_10_and_11():
    cross = sum(np.sqrt(np.sum(C[i] * C[j])) for i, j in TASK_PAIRS)
    expected = 2 * 3 / np.sqrt(N) * np.sqrt(1 / M + cross / M**2)
    assert bounds.theorem5(POPULATION, "hs", 3).value == pytest.approx(expected)
    expected = 2 * 3 / np.sqrt(N) * (3 / M + np.sum(C.mean(axis=0) ** 2)) ** 0.25
    assert bounds.theorem5(POPULATION, "quartic", 3).value == pytest.approx(expected)


@pytest.mark.parametrize(("overlaps", "confidence_factor"), [(POPULATION, 1), (SAMPLE, 9)])
@pytest.mark.parametrize("family", ["hs", "quartic"])
def test_theorems_4_and_6_match_published_forms(overlaps, confidence_factor, family):
    A = bounds.theorem5(overlaps, family, NORM).value
    confidence = np.sqrt(confidence_factor * np.log(2 / (DELTA * MARGIN * EPSILON)) / (2 * N * M))
    expected = pytest.approx((LOSS, A / (MARGIN * (1 - EPSILON)), confidence))
    for bound in (
        bounds.theorem4(
            MARGINS, TASK, A, empirical=overlaps.empirical, epsilon=EPSILON, **MARGIN_AND_DELTA
        ),
        bounds.theorem6(MARGINS, TASK, overlaps, family, NORM, epsilon=EPSILON, **MARGIN_AND_DELTA),
    ):
        assert (bound.loss, bound.complexity, bound.confidence) == expected


@pytest.mark.parametrize("scale", [0.5, 1])
def test_theorem7_matches_published_form(scale):
    A = bounds.theorem5(POPULATION, "hs", max(scale * NORM, 1)).value
    bound = bounds.theorem7(
        scale * MARGINS, TASK, POPULATION, "hs", scale * NORM, epsilon=EPSILON, **MARGIN_AND_DELTA
    )
    confidence = np.sqrt(np.log(2 / (DELTA * MARGIN * EPSILON**2)) / (2 * N * M))
    assert (bound.complexity, bound.confidence) == pytest.approx(
        (A / (MARGIN * (1 - EPSILON) ** 2), confidence)
    )


def test_theorems_1_and_2_match_published_forms():
    factor, logarithm = 8 * NORM / (MARGIN * np.sqrt(N)), np.log(8 / (DELTA * MARGIN)) / (2 * N * M)
    expected = LOSS + factor * np.sqrt(np.linalg.norm(C.mean(axis=0)) + 1 / M) + np.sqrt(logarithm)
    assert bounds.theorem1(
        MARGINS, TASK, POPULATION, NORM, **MARGIN_AND_DELTA
    ).value == pytest.approx(expected)
    expected = (
        LOSS + factor * np.sqrt(np.linalg.norm(Z @ Z.T) / (M * N) + 1 / M) + np.sqrt(9 * logarithm)
    )
    assert bounds.theorem2(MARGINS, TASK, SAMPLE, NORM, **MARGIN_AND_DELTA).value == pytest.approx(
        expected
    )


@settings(max_examples=20)
@given(seed=st.integers(0, 999), n=st.lists(st.integers(1, 3), min_size=1, max_size=3))
def test_complexities_bound_exact_rademacher_complexity(seed, n):
    rng, task = np.random.default_rng(seed), np.repeat(np.arange(len(n)), n)
    rows = draw_unit_vectors(rng, len(task), 3) * rng.uniform(0.5, 1, (len(task), 1))
    signs = list(itertools.product([-1, 1], repeat=len(task)))
    overlaps = Overlaps.of_sample(rows, task)
    exact = {
        family: bounds.rademacher(rows, task, signs, family)
        for family in ("hs", "quartic", "independent")
    }
    assert exact["independent"].upper <= bounds.lemma1(overlaps).value + 1e-12
    for family in ("hs", "quartic"):
        assert exact[family].lower == pytest.approx(exact[family].upper, rel=1e-2)
        assert exact[family].upper <= bounds.theorem5(overlaps, family).value + 1e-12
    assert exact["hs"].lower <= exact["quartic"].upper + 1e-12 <= exact["independent"].upper + 2e-12
    halved = bounds.rademacher(rows * [1, 0.5, 0], task, signs, "independent")
    assert halved.upper <= bounds.fixed_preprocessor(rows, task, np.diag([1, 0.5, 0])).value + 1e-12


def test_population_complexities_bound_expected_rademacher_complexity():
    rng, task = np.random.default_rng(0), np.array([0, 0, 0, 1, 1, 2])
    signs = list(itertools.product([-1, 1], repeat=6))
    population = Overlaps.of_population([np.eye(3) / 3] * 3, [3, 2, 1])
    for family in ("hs", "quartic"):
        exact = [
            bounds.rademacher(draw_unit_vectors(rng, 6, 3), task, signs, family).upper
            for _ in range(30)
        ]
        assert np.mean(exact) <= bounds.theorem5(population, family).value


def test_rademacher_supremum_bounds_random_preprocessors():
    signs = RNG.choice([-1, 1], (1, M * N))
    g = np.vecmat(signs.reshape(M, N), BLOCKS) / N
    for family in ("hs", "quartic"):
        roots = np.random.default_rng(1).normal(size=(3000, 4, 4))
        best = max(
            2 / M * np.linalg.norm(g @ t, axis=1).sum() / bounds.operator_norm(t, family)
            for t in roots @ roots.mT
        )
        assert 0.85 <= best / bounds.rademacher(Z, TASK, signs, family).upper <= 1


def test_complexity_matches_sphere_example():
    rng, task_count, n = np.random.default_rng(0), 4000, 5
    task = np.repeat(np.arange(200), 100)
    for dimension in (4, 16):
        sampled = Overlaps.of_sample(draw_unit_vectors(rng, len(task), dimension), task)
        assert sampled.total_norm == pytest.approx(dimension**-0.5, rel=2e-3)
    # With many tasks, projecting onto d of 16 dimensions scales Lemma 1's bound by (d / 16)^(1/4).
    rows, task = draw_unit_vectors(rng, 1000 * 40, 16), np.repeat(np.arange(1000), 40)
    population = Overlaps.of_population([np.eye(16) / 16] * task_count, n)
    for d in (1, 4):
        norm = bounds.operator_norm(np.diag(np.arange(16) < d), "quartic")
        assert norm == pytest.approx(d**0.25)
        for overlaps in (population, Overlaps.of_sample(rows, task)):
            ratio = bounds.theorem5(overlaps, "quartic", norm).value / bounds.lemma1(overlaps).value
            assert ratio == pytest.approx((d / 16) ** 0.25, rel=0.01)


def test_theorem3_has_nominal_coverage():
    rng, bound = np.random.default_rng(0), bounds.theorem3(50, delta=0.1)
    assert bound.value == pytest.approx(2 / np.sqrt(50) * (1 + np.sqrt(np.log(10) / 2)))
    samples = (draw_unit_vectors(rng, 50, 8) for _ in range(500))
    distances = np.array([np.linalg.norm(z.T @ z / 50 - np.eye(8) / 8) for z in samples])
    assert np.mean(distances > bound.value) <= 0.1
    assert 0.4 * bound.expected < distances.mean() < bound.expected


UNEQUAL_TASK = np.repeat([0, 1], [N, 2 * N])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Overlaps.of_sample(3 * Z, TASK), r"Row \d+ of Z has a norm.*need at most 1"),
        (lambda: Overlaps.of_sample(Z * np.nan, TASK), r"Z\[0, 0\] is nan; remove NaN"),
        (lambda: Overlaps.of_sample(Z, TASK + 1), r"values \[1, 2, 3\]. Number the tasks"),
        (lambda: Overlaps.of_gram(-Z @ Z.T, TASK), "gram must be positive semidefinite.* -"),
        (lambda: Overlaps.of_population(5 * C, N), r"second_moments\[\d\].*need at most 1"),
        (lambda: bounds.fixed_preprocessor(Z, TASK, T), "T has a norm of 1.2"),
        (
            lambda: bounds.sample_margins(Z, Y, TASK, V, np.tri(4)),
            r"T must be symmetric, but entry \[0, 1\] is 0",
        ),
        (lambda: bounds.sample_margins(Z, Y, TASK, 2 * V), r"Row \d of v has a norm of 2;"),
        (
            lambda: bounds.sample_margins(Z, Y > 0, TASK, V),
            r"y\[\d+\] is False; it must be \+1 or -1",
        ),
        (lambda: bounds.theorem1(MARGINS, TASK, POPULATION, 0.9), "at least 1"),
        (lambda: bounds.theorem1(MARGINS, TASK, SAMPLE, NORM), "use theorem2"),
        (
            lambda: bounds.theorem2(MARGINS, UNEQUAL_TASK, Overlaps.of_sample(Z, UNEQUAL_TASK), 2),
            r"overlaps.n is \[7, 14\].*equal size",
        ),
        (lambda: bounds.theorem3(10, delta=1), "between 0 and 1"),
        (lambda: bounds.theorem5(SAMPLE, "nuclear"), "one of hs, quartic"),
        (lambda: bounds.theorem6(MARGINS, TASK, SAMPLE, "hs", 0.01), "cannot come from a class"),
        (lambda: bounds.theorem6(MARGINS, UNEQUAL_TASK, SAMPLE, "hs", 2), "overlaps are for"),
        (lambda: bounds.theorem6(MARGINS, TASK, SAMPLE, "hs", 2, margin=2), "margin is 2"),
        (lambda: bounds.theorem7(MARGINS, TASK, SAMPLE, "hs", NORM), "norm exactly 1"),
        (lambda: bounds.finite_class(0.1, 0, 5), "n is 0"),
        (lambda: bounds.five_bounds(Z, Y, TASK, 0 * V, np.zeros(M)), r"w\[0\].*no classifier"),
        (
            lambda: bounds.five_bounds(Z, Y, TASK, V, np.zeros(M), population=SAMPLE),
            "population.empirical is True",
        ),
        (
            lambda: bounds.five_bounds(
                Z, Y, UNEQUAL_TASK, V[:2], np.zeros(2), population=POPULATION
            ),
            r"population.n is \[7, 7, 7\], but task gives the sizes \[7, 14\]",
        ),
    ],
)
def test_bounds_reject_input_outside_hypotheses(call, message):
    with pytest.raises(InputError, match=message):
        call()
