"""Conversion of feature columns that contain text: booleans, categories and constant text."""

import re
from dataclasses import replace

import numpy as np

from mtlsim.core.arrays import Array
from mtlsim.core.errors import InputError
from mtlsim.data.tables.categories import sort_categories
from mtlsim.data.tables.columns import BOOLEAN_WORDS, NUMBER_PATTERN, Columns, get_missing_words
from mtlsim.data.tables.identifiers import MIN_GROUP_COUNT
from mtlsim.data.tables.options import TableOptions, find_name_index, format_names

_NUMBER = re.compile(NUMBER_PATTERN)
# Matches formatted numbers, such as (0.5), 1,200.5, 12% or $3, so that the error message does not
# suggest one-hot encoding for them.
_FORMATTED_NUMBER = re.compile(r"[-+(<>$€£\s]*\d[\d.,'\s]*[-)%$€£]?")


def convert_text_columns(columns: Columns, options: TableOptions) -> Columns:
    """Return `columns` with booleans as 1/0, categories as codes, and constant text removed.

    `columns.X` is modified. Raise one InputError for all the columns that contain other text.
    """
    if options.target_column is not None:
        columns = _convert_text_target(columns, options)
    X, names = columns.X, columns.feature_names
    feature_count = len(names) - (options.target_column is not None)
    categorical = {find_name_index(names, name) for name in options.categorical_columns}
    constant_columns = [
        column
        for column, texts in columns.texts.items()
        if column not in categorical and _is_constant_text(texts, options)
    ]
    if options.feature_columns or len(constant_columns) == feature_count:
        constant_columns = []
    categories, invalid_columns = {}, []
    for column, texts in sorted(columns.texts.items()):
        if column in categorical:
            categories[column], values = sort_categories(texts, names[column], options)
        elif column in constant_columns:
            continue
        elif (parsed_values := _parse_texts(texts, options)) is not None:
            values = parsed_values
        else:
            invalid_columns.append(column)
            continue
        X[:, column] = values[X[:, column].astype(int)]
    if invalid_columns:
        raise InputError(_describe_invalid_columns(columns, invalid_columns, options))
    remaining_columns = [column for column in range(len(names)) if column not in constant_columns]
    return replace(
        columns,
        X=X.take(remaining_columns, axis=1) if constant_columns else X,
        feature_names=[names[column] for column in remaining_columns],
        texts={},
        categories={
            remaining_columns.index(column): category_names
            for column, category_names in categories.items()
        },
    )


def _convert_text_target(columns: Columns, options: TableOptions) -> Columns:
    """Return `columns` with numbers in the target column. Raise InputError if it has other text."""
    texts = dict(columns.texts)
    if (target_texts := texts.pop(columns.X.shape[1] - 1, None)) is None:
        return columns
    codes, missing_words = columns.X[:, -1].astype(int), get_missing_words(options)
    words = ["nan" if text.lower() in missing_words else text.lower() for text in target_texts]
    is_valid = np.array([word == "nan" or bool(_NUMBER.match(word)) for word in words])
    if is_valid.all():
        columns.X[:, -1] = np.array(words, float)[codes]
        return replace(columns, texts=texts)
    # Decimal commas are valid in a column without other text, so report the other text first.
    is_text = ~is_valid & [not _NUMBER.match(word.replace(",", ".")) for word in words]
    row = (is_text if is_text.any() else ~is_valid)[codes].argmax()
    hint = f"Write it as a plain number, or name it in {options.format_option('missing_values')}."
    if not any(_FORMATTED_NUMBER.fullmatch(word) or _NUMBER.match(word) for word in words):
        label_option = options.format_option("label_column", columns.feature_names[-1])
        hint = f"Name a numeric column, or use {label_option} instead if these are classes."
    raise InputError(
        f"{options.format_target_option()} must be numeric, but "
        f"{columns.describe_cell(row, columns.feature_names[-1])} contains "
        f"{target_texts[codes[row]][:40]!r}. {hint}"
    )


def _is_constant_text(texts: list[str], options: TableOptions) -> bool:
    """Return whether a column's distinct `texts` are one word, such as a repeated comment."""
    word, value_words = texts[0].lower(), ("true", "false", "inf", *get_missing_words(options))
    return len(texts) == 1 and word[:1].isalpha() and word not in value_words


def _parse_texts(texts: list[str], options: TableOptions) -> Array | None:
    """Return the values of `texts` if all are booleans or all are numbers, else None."""
    words = [text.lower() for text in texts]
    present_words = set(words).difference(get_missing_words(options))
    # Accept booleans only if all cells are: one TRUE among numbers is a typing error, not a 1.
    if present_words <= BOOLEAN_WORDS.keys():
        return np.array(
            [BOOLEAN_WORDS[word] if word in present_words else np.nan for word in words]
        )
    if all(map(_NUMBER.match, present_words)):
        return np.array([float(word) if word in present_words else np.nan for word in words])
    return None


def _describe_invalid_columns(
    columns: Columns, invalid_columns: list[int], options: TableOptions
) -> str:
    """Return the error message for the `invalid_columns` of `columns`, with the likely fixes."""
    names, missing_words = columns.feature_names, get_missing_words(options)
    cell_descriptions, mostly_numeric_names, categorical_names, identifiers = [], [], [], []
    for column in invalid_columns:
        codes, texts = columns.X[:, column].astype(int), columns.texts[column]
        words, counts = [text.lower() for text in texts], np.bincount(codes, minlength=len(texts))
        is_present = np.array([word not in missing_words for word in words])
        is_numeric = np.array([bool(_NUMBER.match(word.replace(",", "."))) for word in words])
        is_boolean = np.array([word in BOOLEAN_WORDS for word in words])
        is_valid = max(is_numeric, is_boolean, key=lambda mask: counts[mask & is_present].sum())
        if not (is_unexpected := is_present & ~is_valid).any():
            is_unexpected = np.array(["," in word for word in words])
        row = is_unexpected[codes].argmax()
        cell_descriptions.append(
            f"{columns.describe_cell(row, names[column])} contains {texts[codes[row]][:40]!r}"
        )
        repeated_count = np.count_nonzero(counts[is_present] > 1)
        is_numeric |= [bool(_FORMATTED_NUMBER.fullmatch(word)) for word in words]
        if 2 * counts[is_numeric & is_present].sum() > counts[is_present].sum():
            mostly_numeric_names.append(names[column])
        else:
            categorical_names.append(names[column])
            if repeated_count >= MIN_GROUP_COUNT:
                identifiers.append((repeated_count, names[column]))

    invalid_names = [names[column] for column in invalid_columns]
    sentences = [f"{cell_descriptions[0]}, which is not a plain number."]
    if len(invalid_columns) > 1:
        sentences.append(
            f"The columns with text are {format_names(invalid_names, len(invalid_columns))}."
        )
    correction = f"Correct it, or name it in {options.format_option('missing_values')}"
    if not options.is_labelled:
        return " ".join([*sentences, f"{correction}."])
    if identifiers and not options.group_column:
        repeated_count, name = max(identifiers)
        sentences.append(
            f"Column {name!r} has {repeated_count:,} repeated values. If they identify subjects, "
            f"use {options.format_option('group_column', name)}: ignoring the column would put one "
            "subject's rows in both the training and the test set."
        )
    if categorical_names:
        sentences.append(
            f"Name categories in {options.format_option('categorical_columns')} to one-hot encode "
            f"them, and columns that are not features in {options.format_option('ignore_columns')}."
        )
    if mostly_numeric_names == invalid_names[:1] and not categorical_names:
        sentences.append(
            f"{correction}, or name the column in {options.format_option('ignore_columns')}."
        )
    elif mostly_numeric_names:
        sentences.append(
            f"Most cells of {format_names(mostly_numeric_names, len(mostly_numeric_names))} are "
            "numbers: write them as plain numbers, and name codes for a missing value in "
            f"{options.format_option('missing_values')}."
        )
    return " ".join(sentences)
