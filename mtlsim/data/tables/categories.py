"""Categorical features: normalisation of category names, and one-hot encoding."""

import re
from collections.abc import Mapping, Sequence

import numpy as np

from mtlsim.core.arrays import Array
from mtlsim.core.errors import InputError
from mtlsim.data.tables.columns import BOOLEAN_WORDS, MISSING_WORDS
from mtlsim.data.tables.limits import validate_cell_count
from mtlsim.data.tables.options import TableOptions, fold_spelling

type CategoryKey = tuple[int, float, str]
type Categories = Mapping[int, Sequence[str]]
"""The category names of each categorical column, by column index."""

# A number of up to 15 digits. Longer ones are compared as text, as float64 could round two distinct
# ones to the same value.
_NUMBER = re.compile(r"[+-]?\d{1,15}([.,]\d*)?(e[+-]\d+)?")
# "none" and "-" do not count as missing here: they are common categories, as of a treatment.
_MISSING_CATEGORIES = tuple(word for word in MISSING_WORDS if word not in ("none", "-"))
SPREADSHEET_ERRORS = ("#div/0!", "#name?", "#null!", "#num!", "#ref!", "#value!")


def normalise_category(text: str) -> str:
    """Return `text` with whitespace collapsed, and without the ".0" after an integer.

    pandas appends ".0" to the integers of a column that has a missing value.
    """
    return re.sub(r"^([+-]?\d+)[.,]0$", r"\1", " ".join(text.split()))


def get_category_key(text: str) -> CategoryKey:
    """Return a sort key for `text` that ignores letter case and number or boolean format."""
    text = fold_spelling(normalise_category(text)).replace("\N{MINUS SIGN}", "-")
    if text in BOOLEAN_WORDS:
        return 0, BOOLEAN_WORDS[text], ""
    if _NUMBER.fullmatch(text):
        return 0, float(text.replace(",", ".")), ""
    return 1, 0.0, text


def get_missing_keys(options: TableOptions) -> set[CategoryKey]:
    """Return the `get_category_key` of each built-in or declared code for a missing value."""
    words = (*_MISSING_CATEGORIES, *SPREADSHEET_ERRORS, *(options.missing_values or ()))
    return set(map(get_category_key, words))


def sort_categories(
    texts: Sequence[str], column_name: str, options: TableOptions
) -> tuple[list[str], Array]:
    """Return the sorted categories among `texts`, and the code of each text.

    Codes start at 1, and a missing value is NaN. In a training table, raise InputError if two
    categories of the column `column_name` differ only in letter case or format.
    """
    keys, missing_keys = list(map(get_category_key, texts)), get_missing_keys(options)
    names: dict[CategoryKey, str] = {}
    for key, name in zip(keys, map(normalise_category, texts), strict=True):
        # Names that differ only in case are ambiguous: AA and Aa are two genotypes, but Urban and
        # urban are one category. So they are rejected, not merged or separated.
        if key not in missing_keys and names.setdefault(key, name) != name and options.is_labelled:
            raise InputError(
                f"column {column_name!r} has the categories {names[key][:40]!r} and {name[:40]!r}, "
                "which differ only in letter case or format. Use one spelling, or give different "
                "categories different names."
            )
    codes = {key: code for code, key in enumerate(sorted(names), 1)}
    return [names[key] for key in codes], np.array([codes.get(key, np.nan) for key in keys])


def recode_categories(values: Array, source: Categories, target: Categories) -> None:
    """Convert the category codes in `values` [row, column] from `source` to `target`, in place.

    A category that is not in `target` becomes NaN.
    """
    for column, names in target.items():
        codes = {get_category_key(name): code for code, name in enumerate(names, 1)}
        mapping = np.array([codes.get(get_category_key(name), np.nan) for name in source[column]])
        values[:, column] = mapping[values[:, column].astype(int) - 1]


def select_present_categories(values: Array, categories: Categories) -> Categories:
    """Return the `categories` whose codes occur in `values` [row, column]."""
    return {
        column: [names[int(code) - 1] for code in np.unique(values[:, column])]
        for column, names in categories.items()
    }


def encode_one_hot(values: Array, categories: Categories) -> Array:
    """Return `values` with each column in `categories` replaced by a 0/1 column per category."""
    if not categories:
        return values
    widths = [len(categories[i]) if i in categories else 1 for i in range(values.shape[1])]
    validate_cell_count(len(values), sum(widths))
    X, starts = np.repeat(values, widths, axis=1), np.cumsum([0, *widths])
    for column, names in categories.items():
        indicators = values[:, [column]] == np.arange(1, len(names) + 1)
        X[:, starts[column] : starts[column + 1]] = indicators
    return X


def expand_feature_names(column_names: Sequence[str], categories: Categories) -> list[str]:
    """Return the names of the columns of `encode_one_hot`, such as `region=urban`."""
    feature_names: list[str] = []
    for column, name in enumerate(column_names):
        if column in categories:
            feature_names += [f"{name}={category}" for category in categories[column]]
        else:
            feature_names.append(name)
    return feature_names
