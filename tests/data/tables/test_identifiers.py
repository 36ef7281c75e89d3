"""Detection of subject identifiers, without false positives on real features."""

import numpy as np
import pandas as pd
import pytest
from sklearn import datasets

from mtlsim.core.errors import InputError
from mtlsim.data.file import File
from tests.support.tables import make_visits, read_frame, run_tune

pytestmark = pytest.mark.usefixtures("working_directory")


def make_factor_table(level_count, replicate_count, compute_label):
    """Return a balanced design, in which both tasks have `replicate_count` rows per level."""
    rng = np.random.default_rng(0)
    level = np.tile(np.repeat(np.arange(level_count), replicate_count), 2)
    frame = pd.DataFrame(rng.normal(size=(len(level), 2))).add_prefix("x")
    task = np.repeat([0, 1], len(level) // 2)
    label = compute_label(level, rng.normal(size=len(level)))
    return frame.assign(level=level, task=task, label=label)


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("visit_count", [3, np.resize([1, 4, 2, 6, 3], 40)])
@pytest.mark.parametrize("numbering", ["by label", "random"])
def test_subject_identifier_is_rejected(shuffle, visit_count, numbering):
    frame = make_visits(visit_count=visit_count)
    if numbering == "random":
        frame["subject"] = np.random.default_rng(0).choice(10**4, 41, replace=False)[frame.subject]
    frame = frame.sample(frac=1, random_state=0) if shuffle else frame
    for options in ({}, {"categorical_columns": ("subject",)}):
        with pytest.raises(InputError, match=r"'subject' looks like .*`group_column: subject`"):
            read_frame(frame, **options)
    assert read_frame(frame, feature_columns=("subject", "x0")).X.shape == (len(frame), 2)


def test_subject_identifier_is_rejected_with_varying_labels():
    frame, rng = make_visits(), np.random.default_rng(1)
    frame.iloc[:, :4] += 2 * rng.normal(size=(41, 4))[frame.subject]
    with pytest.raises(InputError, match="`group_column: subject`"):
        read_frame(frame.assign(label=rng.integers(2, size=120)))


@pytest.mark.parametrize("shuffle", [False, True])
def test_subject_identifier_is_rejected_despite_mislabelled_row(shuffle):
    frame = make_visits(80)
    frame.loc[30, "label"] = False
    with pytest.raises(InputError, match="`group_column: subject`"):
        read_frame(frame.sample(frac=1, random_state=0) if shuffle else frame)


def test_subject_identifier_is_rejected_with_few_subjects():
    with pytest.raises(InputError, match="`group_column: subject`"):
        read_frame(make_visits(12, 30))


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize(
    ("level_count", "replicate_count", "compute_label"),
    [
        (10, 12, lambda dose, noise: dose + 0.6 * noise > 4.5),
        (30, 5, lambda dose, noise: dose + noise > 14.5),
        (24, 30, lambda hour, noise: ((hour >= 8) & (hour < 18)) ^ (noise > 1.75)),
    ],
)
def test_design_factor_is_accepted(level_count, replicate_count, compute_label, shuffle):
    frame = make_factor_table(level_count, replicate_count, compute_label)
    table = read_frame(frame.sample(frac=1, random_state=0) if shuffle else frame)
    assert table.feature_names == ["x0", "x1", "level"]


@pytest.mark.parametrize(("year_count", "unit_count"), [(20, 15), (40, 5)])
def test_panel_year_is_accepted(year_count, unit_count):
    frame = make_factor_table(year_count, unit_count, lambda _, noise: noise > 0)
    frame[["rate", "growth"]] = np.random.default_rng(1).normal(size=(year_count, 2))[frame.level]
    assert "level" in read_frame(frame).feature_names


def test_label_determining_category_is_accepted():
    frame = make_factor_table(9, 20, lambda level, _: level % 2)
    assert read_frame(frame, categorical_columns=("level",)).X.shape == (360, 11)


def test_non_identifier_columns_exempts_one_column_from_one_check():
    frame, options = make_visits(), {"non_identifier_columns": ("subject",)}
    with pytest.raises(InputError, match="`--non-identifier-column subject`"):
        run_tune(frame)
    assert "subject" in run_tune(frame, "--non-identifier-column subject")["features"]
    data = {"model": "file", "path": "data.csv"}
    assert "non_identifier_columns" not in File(**data, **options).get_identity()
    for column, message in [
        (frame.subject + 100, "a subject identifier"),
        (frame.label, "a copy of the label"),
        (frame.index, "row numbers"),
    ]:
        with pytest.raises(InputError, match=f"'other' looks like {message}"):
            read_frame(frame.assign(other=column), **options)
    with pytest.raises(InputError, match="non_identifier_columns names 'age', which is not a"):
        read_frame(frame, non_identifier_columns=("age",))


def test_text_identifier_and_second_identifier_are_rejected():
    frame = make_visits()
    frame["code"] = "P" + frame.subject.astype(str)
    with pytest.raises(InputError, match=r"40 repeated values.*`group_column: code`"):
        read_frame(frame)
    with pytest.raises(InputError, match="'subject' looks like a subject identifier"):
        read_frame(frame, group_column="code")


@pytest.mark.parametrize("row_count", [60, 1000])
@pytest.mark.parametrize("sort_by", ["age", "label", "noise"])
def test_age_is_accepted(row_count, sort_by):
    rng = np.random.default_rng(0)
    age, noise = rng.integers(20, 80, row_count), rng.normal(size=row_count)
    label = (age - 50) / 10 + rng.logistic(size=row_count) > 0
    frame = pd.DataFrame({"age": age, "born": 2020 - age, "noise": noise, "label": label})
    assert read_frame(frame.assign(task="a").sort_values(sort_by)).X.shape == (row_count, 3)


def test_class_separating_measurements_are_accepted():
    iris, digits = datasets.load_iris(), datasets.load_digits(n_class=2)
    for X, label in [((10 * iris.data).round(), iris.target == 0), (digits.data, digits.target)]:
        frame = pd.DataFrame(X).add_prefix("x").assign(task="a", label=label)
        assert read_frame(frame).X.shape == X.shape
