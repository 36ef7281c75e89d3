"""The `file` data model: a user's table, resampled as a finite data set."""

import json
from abc import abstractmethod
from collections.abc import Sequence
from functools import lru_cache
from numbers import Real
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
from pydantic import BeforeValidator, Field, model_validator

from mtlsim.core.arrays import IntegerArray
from mtlsim.core.errors import InputError
from mtlsim.core.field_types import Lowercase, StudyPath
from mtlsim.core.files import hash_file
from mtlsim.data.holdout import ClassMembership
from mtlsim.data.model import ContinuousModel, DataDimensions, DataModel, LabelledModel
from mtlsim.data.pool import MIN_TEST_ROWS, PROVENANCE, PoolClass, PoolSource, make_pool_dimensions
from mtlsim.data.tables import (
    BaseTable,
    RegressionTable,
    Table,
    TableOptions,
    read_regression_table,
    read_table,
)
from mtlsim.data.tables.scales import (
    clear_large_constant_columns,
    is_constant,
    standardise_columns,
    validate_feature_scales,
)
from mtlsim.problem.targets import CONTINUOUS, TargetType


def _convert_to_text(value: Any) -> Any:
    """Return a numeric or boolean `value` as text, and any other `value` unchanged.

    A study given as a Python dict then matches a YAML file, whose scalars are read as text.
    """
    return str(value) if isinstance(value, Real | np.bool_) else value


Text = Annotated[str, BeforeValidator(_convert_to_text)]


class TableModel(DataModel):
    """The keys of `file` that do not depend on the target type."""

    supports_seed_batches: ClassVar[bool] = True

    path: StudyPath = Field(description="A CSV, TSV, .csv.gz, .xlsx, Parquet or .npz file.")
    task_column: Text = Field("task", description="The column of task names.")
    tasks: list[Text] | None = Field(
        None, min_length=1, description="The tasks to use, in order. Default: all, as they appear."
    )
    feature_columns: list[Text] | None = Field(
        None, min_length=1, description="The features, in order. Default: all other columns."
    )
    ignore_columns: list[Text] = Field([], description="Columns that are not features.")
    categorical_columns: list[Text] = Field([], description="Features to one-hot encode.")
    non_identifier_columns: list[Text] = Field(
        [], description="Integer features that are exempt from the check for subject identifiers."
    )
    group_column: Text | None = Field(
        None,
        description="A column, such as a subject ID, whose equal values mark one sample. "
        "Default: duplicate rows are one sample.",
    )
    missing_values: list[Text] | None = Field(
        None, description="Codes for a missing value, such as `[-9999]`."
    )
    incomplete_rows: Annotated[Literal["refuse", "drop"], Lowercase] = Field(
        "refuse", description="Whether a row with a missing value is an error or is dropped."
    )
    encoding: str = Field("utf-8", description="A text file's encoding, such as `cp1252`.")
    sheet: Text | None = Field(None, description="The sheet to read, if a workbook has several.")
    standardise: bool = Field(
        False, description="Scale each feature to mean 0 and variance 1 over the selected tasks."
    )

    @abstractmethod
    def load_table(self) -> BaseTable:
        """Return the validated table at `path`, cached by the file's content and the options."""

    @abstractmethod
    def list_class_indices(self) -> list[IntegerArray]:
        """Return the table's row indices of each class, ordered by task and label."""

    def describe_class(self, task: int, label: int) -> str:
        """Return the words that follow a count of the class's rows in a message."""
        return ""

    def make_table_options(self, **target_options: Any) -> TableOptions:
        return TableOptions(
            task_column=self.task_column,
            ignore_columns=tuple(self.ignore_columns),
            feature_columns=tuple(self.feature_columns or ()),
            group_column=self.group_column,
            missing_values=None if self.missing_values is None else tuple(self.missing_values),
            incomplete_rows=self.incomplete_rows,
            encoding=self.encoding,
            sheet=self.sheet,
            categorical_columns=tuple(self.categorical_columns),
            non_identifier_columns=tuple(self.non_identifier_columns),
            **target_options,
        )

    def get_dimensions(self) -> DataDimensions:
        table = self.load_table()
        sizes = np.reshape(list(map(len, self._select_pool_rows())), (len(table.task_names), -1))
        return make_pool_dimensions(table.X.shape[1], sizes, int(sizes.sum()))

    def validate_data(self, counts: IntegerArray) -> None:
        table = self.load_table()
        sample_noun = "groups with rows" if self.group_column else "distinct rows"
        membership = ClassMembership([table.sample_ids[rows] for rows in self.list_class_indices()])
        for (task, label), size in zip(np.ndindex(counts.shape), membership.sizes, strict=True):
            if (count := counts[task, label]) + MIN_TEST_ROWS > size:
                raise InputError(
                    f"{self.path}: task {table.task_names[task]!r} has {size} {sample_noun}"
                    f"{self.describe_class(task, label)}. n = {counts.sum()} trains on up to "
                    f"{count} of them, and some must remain for testing. Lower n, or change shares."
                )
        if not membership.can_split(counts):
            raise InputError(
                f"{self.path}: at n = {counts.sum()}, no split was found that leaves every class a "
                "test sample on which no task trains. Lower n, or change shares."
            )

    def get_identity(self) -> dict[str, Any]:
        table = self.load_table()
        identity = super().get_identity() | {"path": table.sha256, "tasks": table.task_names}
        if not self.categorical_columns:  # so that cache keys from before it existed stay valid
            del identity["categorical_columns"]
        del identity["non_identifier_columns"]  # it disables a check, and changes no data
        return identity

    def get_provenance(self) -> dict[str, str]:
        table = self.load_table()
        return PROVENANCE | {
            "data_hash": f"sha256:{table.sha256}",
            "features": table.describe_features(),
            "copied_rows": str(table.duplicate_row_count),
            "dropped_rows": str(table.dropped_row_count),
        }

    def get_task_names(self) -> list[str]:
        return self.load_table().task_names

    def build_source(self, variant_values: Sequence[float]) -> PoolSource:
        table, is_continuous = self.load_table(), self.get_target_type() is CONTINUOUS
        X = (
            standardise_columns(table.X)
            if self.standardise
            else clear_large_constant_columns(table.X)
        )
        classes = [
            PoolClass(
                X[rows], table.sample_ids[rows], 0.0, table.y[rows] if is_continuous else None
            )
            for rows in self._select_pool_rows()
        ]
        return PoolSource(classes, self.get_target_type().stratum_count, self.build_label_noise())

    def _select_pool_rows(self) -> list[IntegerArray]:
        """Return, for each class, the index of one row per distinct sample ID.

        The rows of one group (such as a subject), or duplicate rows, share an ID. Only one of them
        is kept, because the theory assumes independent rows.
        """
        # Shuffle with a fixed seed, so that the row kept for each sample ID is a random one: the
        # first row of a group, such as a subject's first visit, may be atypical.
        shuffled = map(np.random.default_rng(0).permutation, self.list_class_indices())
        ids = self.load_table().sample_ids
        return [np.sort(rows[np.unique(ids[rows], return_index=True)[1]]) for rows in shuffled]


class File(LabelledModel, TableModel):
    """A table with one row per sample. Each seed trains on a subset and tests on the rest."""

    label_column: Text = Field("label", description="The column of labels: two or more values.")
    label_columns: list[Text] | None = Field(
        None,
        min_length=1,
        description="One label column per task, instead of `task_column` and `label_column`.",
    )
    positive_label: Text | None = Field(
        None,
        description="Which of two labels is +1. Default: the larger, as a number or as text.",
    )

    @model_validator(mode="after")
    def _validate_label_columns(self) -> Self:
        if self.label_columns and (self.task_column, self.label_column) != ("task", "label"):
            raise ValueError(
                f"label_columns {self.label_columns} makes each label column a task, but "
                f"task_column is {self.task_column!r} and label_column is {self.label_column!r}; "
                "remove task_column and label_column"
            )
        return self

    def load_table(self) -> Table:
        options = self.make_table_options(
            label_column=self.label_column, label_columns=tuple(self.label_columns or ())
        )
        return _read_validated_table(
            self.path,
            _get_content_hash(self.path),
            options,
            tuple(self.tasks or ()),
            self.positive_label,
            self.standardise,
        )

    def get_target_type(self) -> TargetType:
        return self.load_table().target_type

    def list_class_indices(self) -> list[IntegerArray]:
        return list(self.load_table().iter_class_indices())

    def describe_class(self, task: int, label: int) -> str:
        return f" labelled {self.load_table().task_label_names[task][label]!r}"

    def get_identity(self) -> dict[str, Any]:
        table = self.load_table()
        identity = super().get_identity() | {"positive_label": table.label_names[0]}
        if not self.label_columns:  # so that cache keys from before it existed stay valid
            del identity["label_columns"]
        # Earlier versions grouped rows by the raw text of `group_column`. If normalising that text
        # (7.0 to 7) changes the groups, this entry invalidates the results that they stored.
        if table.has_normalised_groups:
            identity["normalised_groups"] = True
        return identity

    def get_provenance(self) -> dict[str, str]:
        if len(names := self.load_table().label_names) > 2:
            return super().get_provenance() | {"label_names": json.dumps(names, ensure_ascii=False)}
        positive, negative = names
        return super().get_provenance() | {"positive_label": positive, "negative_label": negative}


class RegressionFile(ContinuousModel, TableModel):
    """`file` with a continuous target. It takes the keys of `file`, except those about labels."""

    target_column: Text = Field(description="The column of real targets, or an array of an .npz.")

    def load_table(self) -> RegressionTable:
        return _read_validated_regression_table(
            self.path,
            _get_content_hash(self.path),
            self.make_table_options(target_column=self.target_column),
            tuple(self.tasks or ()),
            self.standardise,
        )

    def list_class_indices(self) -> list[IntegerArray]:
        return list(self.load_table().iter_task_indices())

    def validate_data(self, counts: IntegerArray) -> None:
        super().validate_data(counts)
        table = self.load_table()
        for name, rows in zip(table.task_names, table.iter_task_indices(), strict=True):
            if is_constant(table.y[rows]):
                raise InputError(
                    f"data.target_column: {self.target_column!r} is {table.y[rows[0]]:g} in every "
                    f"row of task {name!r} of {self.path}, so there is nothing to predict. Correct "
                    "those rows, or exclude the task with data.tasks."
                )


def _get_content_hash(path: Path) -> str | None:
    return hash_file(path) if path.is_file() else None


@lru_cache(maxsize=4)
def _read_validated_table(
    path: Path,
    content_hash: str | None,
    options: TableOptions,
    tasks: tuple[str, ...],
    positive_label: str | None,
    standardise: bool,
) -> Table:
    """Read `path`, and raise InputError for an empty class or extreme feature scales.

    `content_hash` is part of the cache key, so that an edited file is read again.
    """
    table = read_table(path, options, tasks, positive_label, allows_multiclass=True)
    for class_index, rows in enumerate(table.iter_class_indices()):
        if not len(rows):
            task, label = divmod(class_index, len(table.label_names))
            task_name = table.task_names[task]
            column = task_name if options.label_columns else options.label_column
            raise InputError(
                f"{path}: task {task_name!r} has no row labelled "
                f"{table.label_names[label]!r} in column {column!r}. Add some, or "
                "exclude the task with data.tasks."
            )
    if not standardise:
        _validate_scales(table, path)
    return table


@lru_cache(maxsize=4)
def _read_validated_regression_table(
    path: Path,
    content_hash: str | None,
    options: TableOptions,
    tasks: tuple[str, ...],
    standardise: bool,
) -> RegressionTable:
    table = read_regression_table(path, options, tasks)
    if not standardise:
        _validate_scales(table, path)
    return table


def _validate_scales(table: BaseTable, path: Path) -> None:
    hint = f"Set `standardise: true` for {path.name}."
    validate_feature_scales(table.X, table.feature_names, hint)
