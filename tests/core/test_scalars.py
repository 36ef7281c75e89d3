"""The conversion of a study file's text to numbers, booleans and None."""

import pytest

from mtlsim.core.scalars import mark_quoted, parse_data_value, parse_learner_argument


@pytest.mark.parametrize(
    ("text", "learner_argument", "data_value"),
    [
        ("010", 10, 10),
        ("3.0", 3.0, 3),
        ("12345678901234567891", 12345678901234567891, 12345678901234567891),
        ("1e3", 1000.0, 1000),
        ("1e-3", 0.001, 0.001),
        ("No", False, False),
        ("~", None, None),
        ("1v4", "1v4", "1v4"),
    ],
)
def test_parsers_type_only_unquoted_text(text, learner_argument, data_value):
    assert repr(parse_learner_argument([text])) == repr([learner_argument])
    assert repr(parse_data_value([text])) == repr([data_value])
    assert parse_learner_argument(mark_quoted(text)) == parse_data_value(mark_quoted(text)) == text
