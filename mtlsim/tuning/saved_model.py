"""The model file: a .npz archive of arrays. It contains no pickle, so loading it runs no code."""

import io
import zipfile
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from mtlsim.core.arrays import Array, validate_shape
from mtlsim.core.errors import InputError
from mtlsim.core.files import write_atomically
from mtlsim.data.tables.categories import Categories
from mtlsim.data.tables.limits import validate_byte_count
from mtlsim.tuning.multiclass import MulticlassScorer
from mtlsim.tuning.scorer import KNOTS, Predictor, Scorer

# A model has the earliest format that can store it, so that earlier releases can read it.
_BINARY_FORMAT, _REGRESSOR_FORMAT, _MULTICLASS_FORMAT = 3, 4, 5
# The array key of each field of `Scorer`. In format 5, the arrays have a first axis for the class.
_SCORER_KEYS = {
    "weights": "weights",
    "intercepts": "intercepts",
    "score_stds": "spreads",
    "calibration_curves": "curves",
    "prior_log_odds": "base_odds",
}


@dataclass(frozen=True)
class SavedInputs:
    """The tasks and features of a saved model, and how to encode new rows for it.

    The model's input is (one-hot encoded features - `means`) / `scales`. The file format is defined
    by the array keys in this module, so renaming a field does not change it.
    """

    means: Array
    scales: Array
    column_ranges: Array  # [2, column], each column's minimum and maximum in training
    task_names: list[str]
    column_names: list[str]  # of the features, before one-hot encoding
    task_column: str  # empty if each task had its own label column
    missing_values: list[str]
    categories: Categories

    def to_arrays(self) -> dict[str, Any]:
        categories = [(column, name) for column, names in self.categories.items() for name in names]
        return {
            "tasks": np.array(self.task_names, str),
            "features": np.array(self.column_names, str),
            "task_column": np.array(self.task_column, str),
            "missing_values": np.array(self.missing_values, str),
            "means": self.means,
            "scales": self.scales,
            "extremes": self.column_ranges,
            "category_columns": np.array([column for column, _ in categories], np.int64),
            "category_names": np.array([name for _, name in categories], str),
        }

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Any]) -> Self:
        def read_text(key: str) -> Any:
            return arrays[key].astype(str).tolist()

        column_names = read_text("features")
        categories = _read_categories(arrays, len(column_names))
        p = len(column_names) - len(categories) + sum(map(len, categories.values()))
        return cls(
            means=_read_array(arrays, "means", float, p),
            scales=_read_array(arrays, "scales", float, p),
            column_ranges=_read_array(arrays, "extremes", float, 2, len(column_names)),
            task_names=read_text("tasks"),
            column_names=column_names,
            task_column=read_text("task_column"),
            missing_values=read_text("missing_values"),
            categories=categories,
        )


@dataclass(frozen=True)
class SavedClassifier:
    """The content of a classifier's model file."""

    inputs: SavedInputs
    scorer: Scorer | MulticlassScorer
    label_names: list[str]  # of class +1 and of class -1, or of more classes by index
    task_label_names: list[list[str]]  # [task, class], each task's spelling of `label_names`

    def write(self, path: Path) -> None:
        arrays: dict[str, Any]
        if isinstance(self.scorer, MulticlassScorer):
            arrays = {
                key: np.array([getattr(scorer, name) for scorer in self.scorer.scorers])
                for name, key in _SCORER_KEYS.items()
            }
            arrays |= {"format": _MULTICLASS_FORMAT, "coefficients": self.scorer.coefficients}
        else:
            arrays = {key: getattr(self.scorer, name) for name, key in _SCORER_KEYS.items()}
            arrays["format"] = _BINARY_FORMAT
        _write_arrays(
            path,
            **self.inputs.to_arrays(),
            labels=np.array(self.label_names, str),
            task_labels=np.array(self.task_label_names, str),
            **arrays,
        )

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Any]) -> Self:
        inputs = SavedInputs.from_arrays(arrays)
        task_count = len(inputs.task_names)
        scorer: Scorer | MulticlassScorer
        if arrays["format"].item() == _MULTICLASS_FORMAT:
            scorer = _read_multiclass_scorer(arrays, inputs)
            class_count = len(scorer.scorers)
        else:
            scorer, class_count = Scorer(*_read_scorer_fields(arrays, inputs)), 2
        task_label_names = _read_array(arrays, "task_labels", str, task_count, class_count)
        label_names = _read_array(arrays, "labels", str, class_count)
        return cls(inputs, scorer, label_names.tolist(), task_label_names.tolist())


@dataclass(frozen=True)
class SavedRegressor:
    """The content of a regressor's model file."""

    inputs: SavedInputs
    predictor: Predictor
    target_column: str

    def write(self, path: Path) -> None:
        _write_arrays(
            path,
            format=_REGRESSOR_FORMAT,
            **self.inputs.to_arrays(),
            target_column=np.array(self.target_column, str),
            weights=self.predictor.weights,
            intercepts=self.predictor.intercepts,
        )

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Any]) -> Self:
        inputs = SavedInputs.from_arrays(arrays)
        task_count = len(inputs.task_names)
        predictor = Predictor(
            _read_array(arrays, "weights", float, task_count, len(inputs.means)),
            _read_array(arrays, "intercepts", float, task_count),
        )
        return cls(inputs, predictor, _read_array(arrays, "target_column", str).item())


def read_model(path: Path) -> SavedClassifier | SavedRegressor:
    """Load a model of any format. Raise InputError if it is invalid."""
    try:
        with zipfile.ZipFile(path) as archive:
            validate_byte_count(sum(member.file_size for member in archive.infolist()))
        with np.load(path, allow_pickle=False) as arrays:
            version = arrays["format"].item()
            if version == _REGRESSOR_FORMAT:
                return SavedRegressor.from_arrays(arrays)
            if version in (_BINARY_FORMAT, _MULTICLASS_FORMAT):
                return SavedClassifier.from_arrays(arrays)
            if version == 2:
                return SavedClassifier.from_arrays(_convert_from_format_2(arrays))
            if version == 1:
                return SavedClassifier.from_arrays(_convert_from_format_1(arrays))
    except OSError as error:
        raise InputError(f"{path}: {error.strerror or error}. Check the path.") from error
    except (KeyError, ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(
            f"{path} is not a valid mtlsim model. Create one with `mtlsim tune --save`."
        ) from error
    raise InputError(
        f"{path} has model format {version!r}, but this mtlsim reads formats up to "
        f"{_MULTICLASS_FORMAT}. Upgrade mtlsim, or save the model again."
    )


def _write_arrays(path: Path, **arrays: Any) -> None:
    content = io.BytesIO()
    np.savez(content, **arrays)
    write_atomically(path, content.getbuffer())


def _read_array(arrays: Mapping[str, Any], key: str, dtype: type, *shape: int) -> Any:
    """Return `arrays[key]` as `dtype`. Raise KeyError or ValueError unless it has `shape`."""
    values = arrays[key].astype(dtype)
    validate_shape(key, values, *shape)
    return values


def _read_scorer_fields(
    arrays: Mapping[str, Any], inputs: SavedInputs, *class_shape: int
) -> list[Array]:
    """Return the fields of `Scorer` in `arrays`, each with the leading axes `class_shape`."""
    shape = (*class_shape, len(inputs.task_names) + 1)  # the last entry is for unseen tasks
    trailing_shapes = {"weights": (len(inputs.means),), "curves": (len(KNOTS),)}
    return [
        _read_array(arrays, key, float, *shape, *trailing_shapes.get(key, ()))
        for key in _SCORER_KEYS.values()
    ]


def _read_multiclass_scorer(arrays: Mapping[str, Any], inputs: SavedInputs) -> MulticlassScorer:
    class_count = arrays["labels"].size
    fields = _read_scorer_fields(arrays, inputs, class_count)
    shape = (len(inputs.task_names) + 1, class_count + 1, class_count)
    return MulticlassScorer(
        [Scorer(*class_fields) for class_fields in zip(*fields, strict=True)],
        _read_array(arrays, "coefficients", float, *shape),
    )


def _read_categories(arrays: Mapping[str, Any], column_count: int) -> dict[int, list[str]]:
    """Return the category names in `arrays` by column index."""
    columns = arrays["category_columns"].astype(int).ravel().tolist()
    names = arrays["category_names"].astype(str).ravel().tolist()
    categories: dict[int, list[str]] = {}
    for column, name in zip(columns, names, strict=True):
        if column not in range(column_count):
            raise ValueError(f"category_columns contains {column}, but column_count={column_count}")
        categories.setdefault(column, []).append(name)
    return categories


def _convert_from_format_2(arrays: Mapping[str, Any]) -> dict[str, Any]:
    """Return `arrays` in the current format, with no categories and one spelling of the labels.

    Version 2 of the model file stored neither categorical columns nor label names per task.
    """
    return {
        **arrays,
        "category_columns": np.empty(0, int),
        "category_names": np.empty(0, str),
        "task_labels": np.tile(arrays["labels"], (arrays["tasks"].size, 1)),
    }


def _convert_from_format_1(arrays: Mapping[str, Any]) -> dict[str, Any]:
    """Return `arrays` in the current format, using each column's mean for its missing range.

    Version 1 of the model file did not store each column's minimum and maximum.
    """
    return _convert_from_format_2({**arrays, "extremes": np.array([arrays["means"]] * 2)})
