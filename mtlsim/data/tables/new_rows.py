"""Reading of unlabelled rows for prediction by a trained model."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from mtlsim.core.arrays import Array, IntegerArray
from mtlsim.core.errors import InputError
from mtlsim.data.tables.categories import (
    Categories,
    encode_one_hot,
    recode_categories,
)
from mtlsim.data.tables.columns import Columns
from mtlsim.data.tables.missing_values import reject_missing_value_codes, select_complete_rows
from mtlsim.data.tables.options import (
    TableOptions,
    format_names,
)
from mtlsim.data.tables.reader import prefix_errors_with_path, read_columns, validate_magnitudes


@dataclass(frozen=True)
class NewRows:
    """The rows of a table to predict, encoded as a trained model expects."""

    columns: Columns
    rows: IntegerArray  # the indices of the rows that can be scored
    X: Array  # their features, encoded as in training
    unseen_category_count: int  # rows dropped for a category that training did not have


def read_new_rows(
    path: Path,
    options: TableOptions,
    feature_names: Sequence[str],
    training_extremes: Array,
    categories: Categories,
    drop_unseen_categories: bool,
) -> NewRows:
    """Read the unlabelled table `path`, with the features `feature_names` in that order.

    `training_extremes` [row, feature] spans the range of each feature in training, for the check of
    missing-value codes. `categories` are those of training. A row with another category is dropped
    if `drop_unseen_categories`, and otherwise raises InputError.
    """
    column_names = list(feature_names)
    if path.suffix.lower() == ".npz":
        # The features X[0], X[1] and so on are the columns of one array.
        column_names = list(dict.fromkeys(re.sub(r"\[\d+\]$", "", name) for name in feature_names))
    options = replace(
        options,
        feature_columns=tuple(column_names),
        categorical_columns=tuple(feature_names[column] for column in categories),
        is_labelled=False,
    )
    with prefix_errors_with_path(path):
        columns = read_columns(path, options)
        if list(map(str.casefold, columns.feature_names)) != list(map(str.casefold, feature_names)):
            raise InputError(
                f"the feature columns are {format_names(columns.feature_names)}, but the model was "
                f"trained on {format_names(feature_names)}. Give each array the columns that it "
                "had in training."
            )
        rows = select_complete_rows(columns, np.arange(len(columns.X)), options)
        X = columns.X[rows]
        validate_magnitudes(X, columns, rows)
        if options.missing_values is None and len(rows):
            reject_missing_value_codes(X, columns, rows, options, training_extremes)
        recode_categories(X, columns.categories, categories)
        has_unseen_category = np.isnan(X).any(axis=1)
        if has_unseen_category.any() and not drop_unseen_categories:
            index, column = np.argwhere(np.isnan(X))[0].tolist()
            name = columns.categories[column][int(columns.X[rows[index], column]) - 1]
            cell = columns.describe_cell(rows[index], feature_names[column])
            raise InputError(
                f"{cell} contains {name[:40]!r}, and the model's categories are "
                f"{format_names(categories[column])}. Correct it, or use "
                f"{options.format_option('unseen_category', 'drop')} to leave such rows unscored "
                f"({has_unseen_category.sum():,} of {len(columns.X):,})."
            )
        if has_unseen_category.any():
            X, rows = X[~has_unseen_category], rows[~has_unseen_category]
        return NewRows(columns, rows, encode_one_hot(X, categories), int(has_unseen_category.sum()))
