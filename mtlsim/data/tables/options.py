"""The options for reading a table, and the resolution of column names to indices."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import zip_longest

from mtlsim.core.errors import InputError

# On the command line these options are repeatable, and are named in the singular.
_LIST_OPTIONS = (
    "tasks",
    "feature_columns",
    "ignore_columns",
    "categorical_columns",
    "label_columns",
    "non_identifier_columns",
    "missing_values",
)


@dataclass(frozen=True)
class ColumnIndices:
    """The indices of a table's columns, by role."""

    keys: list[int]  # task, label and group columns, ordered as `TableOptions.get_key_columns`
    features: list[int]  # followed by the target column, which is parsed as a feature is
    unnamed: list[int]
    categorical: list[int]  # a subset of `features`


@dataclass(frozen=True)
class TableOptions:
    """How to read a table. Most fields are the keys of the same name in the `file` data model."""

    # None only for a table to predict, in which case every task's classifier scores every row.
    task_column: str | None = "task"
    label_column: str = "label"
    ignore_columns: tuple[str, ...] = ()
    feature_columns: tuple[str, ...] = ()
    group_column: str | None = None
    # The cell values that denote a missing value. If None, an outlier such as -9999 raises
    # InputError, because it is probably an undeclared missing-value code.
    missing_values: tuple[str, ...] | None = None
    incomplete_rows: str = "refuse"
    encoding: str = "utf-8"
    sheet: str | None = None
    is_from_command_line: bool = False  # False for a study file; selects the syntax in messages
    # False for a table to predict, which has no labels
    is_labelled: bool = True
    categorical_columns: tuple[str, ...] = ()
    label_columns: tuple[str, ...] = ()  # one per task, instead of task_column and label_column
    # Features that are accepted even if they look like subject IDs. Other checks still apply.
    non_identifier_columns: tuple[str, ...] = ()
    target_column: str | None = None  # a continuous target, instead of label_column

    def __post_init__(self) -> None:
        if self.target_column is None or not (self.label_columns or self.label_column != "label"):
            return
        label_option = self.format_option("label_column", self.label_column)
        if self.label_columns:
            label_option = self.format_option("label_columns", self.label_columns[0])
        raise InputError(
            f"{self.format_target_option()} is for regression, and {label_option} is for "
            "classification. Remove one of them."
        )

    @property
    def has_class_labels(self) -> bool:
        return self.is_labelled and self.target_column is None

    @property
    def outcome_noun(self) -> str:
        """The word for the predicted column, in messages."""
        return "label" if self.target_column is None else "target"

    def format_target_option(self) -> str:
        """Return the option `target_column` with its value, for a message."""
        return self.format_option("target_column", self.target_column or "")

    def format_option(self, key: str, value: str = "") -> str:
        """Return the option `key` with `value`, in command-line or study-file syntax."""
        if not self.is_from_command_line:
            formatted = f"[{value}]" if key in _LIST_OPTIONS else value
            return f"`{key}: {formatted}`" if value else key
        name = key.removesuffix("s") if key in _LIST_OPTIONS else key
        option = "--" + name.replace("_", "-")
        return option if value in ("", "true") else f"`{option} {value}`"

    def get_key_columns(self) -> list[tuple[str, str]]:
        """Return (option, column name) for the task and label columns, and then the group."""
        keys = [("label_columns", name) for name in self.label_columns]
        if not keys and self.task_column is not None:
            keys.append(("task_column", self.task_column))
            if self.has_class_labels:
                keys.append(("label_column", self.label_column))
        return [*keys, ("group_column", self.group_column)] if self.group_column else keys

    def get_header_names(self) -> list[str]:
        """Return the column names by which the header row is recognised."""
        names = [name for _, name in self.get_key_columns()]
        if self.target_column is not None:
            names.append(self.target_column)
        return names or list(self.feature_columns[:3])

    def resolve_column_indices(self, names: Sequence[str]) -> ColumnIndices:
        """Assign a role to each of the column `names`. Raise InputError for a conflict."""
        key_columns = self.get_key_columns()
        key_count = len(key_columns)
        if self.target_column is not None:
            key_columns.append(("target_column", self.target_column))
        keys = [self._get_column_index(names, name, key) for key, name in key_columns]
        ignored_names = {
            names[self._get_column_index(names, name, "ignore_columns")]
            for name in self.ignore_columns
        }
        ignored = {i for i, name in enumerate(names) if name in ignored_names}
        listed_features = [
            self._get_column_index(names, name, "feature_columns") for name in self.feature_columns
        ]
        categorical = [
            self._get_column_index(names, name, "categorical_columns")
            for name in self.categorical_columns
        ]
        named_indices = [*keys, *(listed_features or set(categorical))]
        for index, count in Counter(named_indices).items():
            if count > 1:
                option_keys = [key for key, _ in key_columns]
                feature_key = "feature_columns" if listed_features else "categorical_columns"
                naming_options = [
                    self.format_option(key)
                    for key, column in zip_longest(
                        option_keys, named_indices, fillvalue=feature_key
                    )
                    if column == index
                ]
                raise InputError(
                    f"column {names[index]!r} is named twice, by {' and '.join(naming_options)}. "
                    "Give it one role."
                )
        candidates = [
            i for i in listed_features or range(len(names)) if i not in keys and i not in ignored
        ]
        unnamed = [i for i in candidates if not names[i] or names[i].startswith("Unnamed: ")]
        if not (features := [i for i in candidates if i not in unnamed]):
            raise InputError(
                f"there are no feature columns among {format_names(names)}. Add named, numeric "
                f"columns besides the task and {self.outcome_noun}."
            )
        name_counts = Counter(names)
        if repeated_names := sorted(
            {names[i] for i in keys + features if name_counts[names[i]] > 1}
        ):
            hint = "Rename or remove one"
            if self.is_labelled and not any(
                names[i] in repeated_names for i in keys + listed_features
            ):
                ignore_option = self.format_option("ignore_columns", repeated_names[0])
                hint += f", or exclude all of them with {ignore_option}"
            raise InputError(
                f"more than one column is named {format_names(repeated_names)}. {hint}."
            )
        if unused_names := [
            names[i] for i in categorical if i not in features and i not in ignored
        ]:
            raise InputError(
                f"{self.format_option('categorical_columns')} names {format_names(unused_names)}, "
                f"which {self.format_option('feature_columns')} does not. List each categorical "
                "feature in both."
            )
        return ColumnIndices(
            keys[:key_count],
            features + keys[key_count:],
            unnamed,
            [i for i in features if i in categorical],
        )

    def _get_column_index(self, names: Sequence[str], name: str, key: str) -> int:
        """Return the index of `name` in `names`, or raise InputError for the option `key`."""
        if (index := find_name_index(names, name)) is not None:
            return index
        hint = f"Name one of them as {self.format_option(key)}."
        if self._lacks_header(names):
            hint = (
                "These are values, so the header row seems to be missing. Add a first row that "
                f"names every column, including {format_names(self.get_header_names())}."
            )
        elif key == "feature_columns" and not self.is_labelled:
            hint = "Add it, as the model was trained on it."
        elif key == "label_column":
            hint += f" For a continuous target, use {self.format_option('target_column')}."
        elif key == "task_column" and self.has_class_labels:
            label_option = self.format_option("label_columns")
            hint += f" If each task has a label column, name each in {label_option}."
        raise InputError(f"there is no column {name!r}, only {format_names(names)}. {hint}")

    def _lacks_header(self, names: Sequence[str]) -> bool:
        """Return whether `names` look like data: no expected name, and at least one number."""
        if any(find_name_index(names, name) is not None for name in self.get_header_names()):
            return False
        numbers = [name for name in names if re.fullmatch(r"[+-]?\d*[.,]?\d+(e[+-]?\d+)?", name)]
        # The numbers 0, 1, 2, ... are a header: pandas gives those names to an array's columns.
        return numbers != [str(i) for i in range(len(numbers))]


def normalise_name(text: str) -> str:
    """Return `text` stripped and in Unicode NFC, so that equal-looking accents compare equal."""
    return unicodedata.normalize("NFC", text.strip())


def fold_spelling(text: str) -> str:
    """Return `text` without differences of letter case, character width and a final period."""
    return unicodedata.normalize("NFKC", text).casefold().removesuffix(".") or text


def format_names(names: Sequence[object], max_count: int = 8) -> str:
    """Return the first `max_count` of `names` for a message, quoted and cut to 40 characters."""
    formatted = ", ".join(
        repr(name[:40] if isinstance(name, str) else name) for name in names[:max_count]
    )
    if len(names) > max_count:
        return f"{formatted} and {len(names) - max_count} more"
    return formatted


def find_name_index(names: Sequence[str], requested_name: str) -> int | None:
    """Return the index of `requested_name` in `names`, or None if it is absent or ambiguous.

    An exact match is preferred, and otherwise letter case is ignored.
    """
    if (requested_name := normalise_name(requested_name)) in names:
        return names.index(requested_name)
    matches = {name for name in names if name.casefold() == requested_name.casefold()}
    return names.index(matches.pop()) if len(matches) == 1 else None
