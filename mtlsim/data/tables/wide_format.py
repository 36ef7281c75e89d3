"""Tables with one label column per task, reshaped to one row per task and sample."""

from dataclasses import replace

import numpy as np
lazy import pandas as pd

from mtlsim.core.errors import InputError
from mtlsim.data.tables.categories import (
    CategoryKey,
    get_category_key,
    get_missing_keys,
    normalise_category,
)
from mtlsim.data.tables.columns import Columns
from mtlsim.data.tables.limits import validate_cell_count
from mtlsim.data.tables.options import TableOptions, normalise_name


def reshape_to_long(columns: Columns, options: TableOptions) -> Columns:
    """Return `columns` with one row per non-missing label cell, ordered by task and file row."""
    task_names = np.array([normalise_name(name) for name in options.label_columns], object)
    codes, texts = pd.factorize(np.concatenate(columns.key_columns[: len(task_names)]))
    # Give equal labels one spelling across columns: pandas saves 1 as 1.0 in only those columns
    # that have an empty cell. Missing labels become "".
    spellings: dict[CategoryKey, str] = dict.fromkeys(get_missing_keys(options), "")
    names = [
        spellings.setdefault(get_category_key(text), normalise_category(text)) for text in texts
    ]
    labels = np.array(names, object)[codes].reshape(len(task_names), -1)
    is_labelled = labels != ""
    label_spellings: dict[tuple[str, str], str] = {}
    for name, column_codes in zip(task_names, codes.reshape(labels.shape), strict=True):
        for code in pd.unique(column_codes):
            label_spellings.setdefault((name, names[code]), normalise_category(texts[code]))
    if not is_labelled.any(axis=1).all():
        name = task_names[is_labelled.any(axis=1).argmin()]
        raise InputError(
            f"column {name!r} has no labels. Fill it in, or move it from "
            f"{options.format_option('label_columns')} to "
            f"{options.format_option('ignore_columns')}."
        )
    task, rows = np.nonzero(is_labelled)
    validate_cell_count(len(rows), columns.X.shape[1])
    groups = [group[rows] for group in columns.key_columns[len(task_names) :]]
    return replace(
        columns,
        key_columns=[task_names[task], labels[is_labelled], *groups],
        X=columns.X[rows],
        row_numbers=columns.row_numbers[rows],
        label_spellings=label_spellings,
        rounded_groups=None if columns.rounded_groups is None else columns.rounded_groups[rows],
    )
