"""The classes of a table: its distinct labels, in order, and errors for those that are typos."""

from collections.abc import Sequence
from contextlib import suppress
from difflib import get_close_matches

import numpy as np

from mtlsim.core.arrays import IntegerArray
from mtlsim.core.errors import InputError
from mtlsim.data.model import MAX_CLASSES
from mtlsim.data.tables.base_table import RowSelection, encode_texts
from mtlsim.data.tables.categories import get_category_key
from mtlsim.data.tables.columns import Columns
from mtlsim.data.tables.options import TableOptions, format_names

# A label column with more distinct numbers than this may be a continuous target.
_MAX_NUMERIC_CLASS_COUNT = 4
# Of more than two classes, in each task: two rows to train on, and one to test on.
_MIN_CLASS_SIZE = 3
# A label may be a typo of a similar label that has at least this many times its rows.
_MIN_TYPO_ROW_RATIO = 10


def list_label_names(
    selection: RowSelection,
    options: TableOptions,
    positive_label: str | None,
    allows_multiclass: bool,
) -> tuple[str, ...]:
    """Return the label of each class: +1 and then -1, or more than two in ascending order."""
    columns, rows = selection.columns, selection.rows
    codes, names = encode_texts(columns.key_columns[1][rows])
    if len(names) == 2:
        return _order_binary_labels(names, options, positive_label)
    requirement = "Exactly two are needed, the same in every task."
    if allows_multiclass and len(names) > 2:
        if positive_label is not None:
            requirement = f"positive_label {positive_label!r} needs exactly two."
        elif not (requirement := _find_unmet_requirement(selection, codes, names)):
            return tuple(sorted(names, key=get_category_key))
    raise InputError(_describe_invalid_labels(columns, rows, options, requirement))


def list_label_warnings(
    names: Sequence[str], row_counts: IntegerArray, options: TableOptions
) -> list[str]:
    """Return warnings about valid classes `names`, of `row_counts` rows, that may be unintended."""
    if len(names) == 2:
        return []
    warnings = []
    if _may_be_continuous(names, options):
        warnings.append(
            f"Column {options.label_column!r} is treated as {len(names)} unordered classes. If it "
            "is a continuous target, use "
            f"{options.format_option('target_column', options.label_column)} instead."
        )
    counts = dict(zip(names, row_counts.tolist(), strict=True))
    for name, count in counts.items():
        frequent_names = [other for other in names if counts[other] >= _MIN_TYPO_ROW_RATIO * count]
        for match in get_close_matches(name, frequent_names, n=1):
            warnings.append(
                f"The label {name[:40]!r} ({count:,} rows) is treated as a class, but resembles "
                f"{match[:40]!r} ({counts[match]:,} rows). If it is a typo, correct it."
            )
    return warnings


def _may_be_continuous(names: Sequence[str], options: TableOptions) -> bool:
    number_count = sum(get_category_key(name)[0] == 0 for name in names)
    return not options.label_columns and number_count > _MAX_NUMERIC_CLASS_COUNT


def _find_unmet_requirement(selection: RowSelection, codes: IntegerArray, names: list[str]) -> str:
    """Return why the labels `names`, with the row indices `codes`, are not classes, or ""."""
    keys = set(map(get_category_key, names))
    if len(keys) < len(names):
        return "Each class needs one spelling."
    if len(names) > MAX_CLASSES:
        return f"At most {MAX_CLASSES} classes are supported."
    if any(value % 1 for _, value, _ in keys):
        return "More than two classes must be words or integers."
    sizes = np.zeros((len(selection.task_names), len(names)), int)
    np.add.at(sizes, (selection.task, codes), 1)
    if sizes.min() >= _MIN_CLASS_SIZE:
        return ""
    label = min(np.flatnonzero((sizes < _MIN_CLASS_SIZE).any(axis=0)), key=sizes.sum(axis=0).item)
    task = sizes[:, label].argmin()
    return (
        f"Each is a class, and needs at least {_MIN_CLASS_SIZE} rows in every task, but task "
        f"{selection.task_names[task]!r} has {sizes[task, label]} labelled {names[label][:40]!r}."
    )


def _order_binary_labels(
    names: list[str], options: TableOptions, positive_label: str | None
) -> tuple[str, str]:
    """Return the two `names` as those that become +1 and -1. By default the larger becomes +1."""
    names = sorted(names, reverse=True)
    with suppress(ValueError):
        names = sorted(names, key=lambda name: float(name.replace(",", ".")), reverse=True)
    if options.label_columns:
        # Sort by meaning (no < yes, as 0 < 1), because the two names can come from columns with
        # different conventions, such as "1" and "no".
        names = sorted(names, key=get_category_key, reverse=True)
    if positive_label is not None and positive_label not in names:
        matches = [
            name for name in names if get_category_key(name) == get_category_key(positive_label)
        ]
        if len(matches) != 1:
            raise InputError(
                f"positive_label {positive_label!r} is not a label. Choose from "
                f"{format_names(names)}."
            )
        positive_label = matches[0]
    return (names[1], names[0]) if positive_label == names[1] else (names[0], names[1])


def _describe_invalid_labels(
    columns: Columns, rows: IntegerArray, options: TableOptions, requirement: str
) -> str:
    """Return the error message for `rows` whose labels do not meet `requirement`."""
    codes, names = encode_texts(columns.key_columns[1][rows])
    counts = np.bincount(codes)
    rarest_label, row = names[counts.argmin()][:40], rows[codes == counts.argmin()][0]
    source, column = f"column {options.label_column!r}", options.label_column
    if options.label_columns:
        source, column = options.format_option("label_columns"), columns.key_columns[0][row]
    if len(names) == 1:
        return (
            f"{source} has 1 distinct label: {format_names(names)}. Add rows with a second label."
        )
    hint = "Relabel or remove the rows that are not of a class, or exclude the task."
    if len(set(map(get_category_key, names))) < len(names):
        hint = "Some differ only in letter case or format, so use one spelling for each label."
    elif _may_be_continuous(names, options):
        target_option = options.format_option("target_column", column)
        hint += f" If it is a continuous target, use {target_option} instead."
    # The rarest label may denote a missing value. Suggest declaring it only if it is a
    # word: declaring a number would also drop the rows that have that number in a feature.
    elif rarest_label[:1].isalpha() and rarest_label.isprintable():
        drop_options = options.format_option("missing_values", rarest_label)
        if not options.label_columns:
            drop_options += f" and {options.format_option('incomplete_rows', 'drop')}"
        hint = f"Relabel those rows, or exclude them with {drop_options}."
    return (
        f"{source} has {len(names):,} distinct labels: {format_names(names)}. "
        f"{requirement} The rarest is {rarest_label!r}, in {counts.min():,} of "
        f"{len(rows):,} rows, first at {columns.describe_cell(row, column)}. {hint}"
    )
