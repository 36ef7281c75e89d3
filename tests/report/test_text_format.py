"""Formatting numbers as text."""

import numpy as np
import pytest

from mtlsim.report.text_format import format_estimate, format_number, get_axis_symbol


@pytest.mark.parametrize(
    ("mean", "standard_error", "expected"),
    [
        (0.0474198, 0.00071, "0.04742 ± 0.00071"),
        (0.0474198, 0.0996, "0.05 ± 0.10"),
        (1234.5, 56, "1234 ± 56"),
        (-1e-7, 1e-3, "0.0000 ± 0.0010"),
        (3.14159e-12, 2e-13, "3.14e-12 ± 2.0e-13"),
        (29861234.5, 681234, "2.986e+07 ± 6.8e+05"),
        (0.0474198, np.nan, "0.047"),
        (0.0865, 1e-18, "0.0865"),
    ],
)
def test_format_estimate_matches_digits_to_standard_error(mean, standard_error, expected):
    assert format_estimate(mean, standard_error) == expected


@pytest.mark.parametrize(
    ("value", "digits", "expected"),
    [(254952.3, 2, "2.5e+05"), (31622.8, 3, "31,623"), (1e7, 3, "10,000,000"), (np.inf, 3, "inf")],
)
def test_format_number_writes_only_large_integers_in_full(value, digits, expected):
    assert format_number(value, digits) == expected


def test_symbols_of_per_task_axes_have_task_subscript():
    axes = ["n_12", "n_0_over_p", "lambda_scale_1", "n_over_p"]
    assert list(map(get_axis_symbol, axes)) == ["n₁₂", "n₀/p", "λ₁/λ", "n/p"]
