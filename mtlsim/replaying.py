"""Recomputing the data and the fit of one cell and seed of a study, from their coordinates."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from mtlsim.core import paths
from mtlsim.core.arrays import Array, IntegerArray, pad_features
from mtlsim.core.errors import InputError
from mtlsim.core.random_streams import StreamPurpose, make_rng
from mtlsim.engine.computation import create_trial, load_context
from mtlsim.measures import Trial
from mtlsim.measures.errors import Errors
from mtlsim.problem import Hyperparameters, Population
from mtlsim.problem.covariances import build_covariance_matrices
from mtlsim.problem.regression import RegressionPopulation
from mtlsim.store.reader import find_store, open_store
from mtlsim.study import Study, StudySource, load_study, parse_study
from mtlsim.study.loader import convert_mapping
from mtlsim.study.metadata import StudyMetadata


@dataclass(frozen=True)
class Replay:
    """The data and the trained LS-SVM at one cell (point of a study's grid) and seed.

    Task i predicts +1 where weights[i] . x + intercepts[i] > threshold[i]. In a regression, the
    left side is the prediction. Every learner of the study is trained on `X`, `y` and `task` with
    `rng`, and has the same test samples.

    Attributes
    ----------
    X, y, task : ndarrays of shape (n, p), (n,) and (n,)
        The training samples, their labels of +1 or -1 or real targets, and their task indices.
    X_test, y_test, task_test : ndarrays
        The same for the test samples.
    weights : ndarray of shape (tasks, p)
        The weights of the LS-SVM. These and the next are None in a study without it.
    intercepts, threshold, error : ndarrays of shape (tasks,)
        Each task's intercept, threshold (0 in a regression) and test error.
    means, covariances : ndarrays of shape (tasks, 2, p) and (tasks, 2, p, p)
        The population moments, with the class +1 first. A regression's second axis has length 1.
    coef : ndarray of shape (tasks, p), or None
        The seed's true coefficients, if they are known.
    rng : numpy.random.Generator
        A new random generator, in the same state as the `rng` passed to the study's learners.
    """

    X: Array
    y: Array
    task: IntegerArray
    weights: Array | None
    intercepts: Array | None
    threshold: Array | None
    error: Array | None
    _trial: Trial = field(repr=False, compare=False)

    @property
    def rng(self) -> np.random.Generator:
        """A new random generator, in the same state as the `rng` passed to the study's learners."""
        return make_rng(StreamPurpose.LEARNER, self._trial.seed)

    @cached_property
    def X_test(self) -> Array:
        return self._trial.test_sample.build_feature_matrix()

    @property
    def y_test(self) -> Array:
        return self._trial.test_sample.y

    @property
    def task_test(self) -> IntegerArray:
        return self._trial.test_sample.task

    @cached_property
    def means(self) -> Array:
        """The population class means, [task, label, feature], with the class +1 first."""
        return pad_features(self._get_population().means[0], self.X.shape[1])

    @cached_property
    def covariances(self) -> Array:
        """The population class covariances, [task, label, feature, feature]."""
        return build_covariance_matrices(self._get_population().covariance, self.X.shape[1])

    @property
    def coef(self) -> Array | None:
        """The true coefficients, [task, feature], or None if they are unknown."""
        coefficients = self._trial.sample.coefficients
        return None if coefficients is None else pad_features(coefficients[0], self.X.shape[1])

    def _get_population(self) -> Population | RegressionPopulation:
        if not (population := self._trial.context.known_population):
            raise InputError(
                "means and covariances are unknown for a generator, and for a table with a "
                "target_column. Estimate them from X_test."
            )
        return population


def replay(study: StudySource, /, **cell: Any) -> Replay:
    """Return the data and the trained LS-SVM at one cell (point of a study's grid) and seed.

    Parameters
    ----------
    study : path or mapping
        A study file or a mapping, or the name or output directory of a finished study.
    **cell
        A value of each axis, and the `seed`. Axes with one value may be omitted.

    Returns
    -------
    Replay

    Examples
    --------
    >>> cell = mtlsim.replay("small", p=8, n=60, tasks=2, beta=0.9, lam=1, seed=3)
    >>> cell.X.shape, cell.weights.shape
    ((60, 8), (2, 8))
    """
    if isinstance(study, Mapping) or Path(study).is_file():
        return _replay_cell(load_study(study), cell)
    store_path = find_store(study, paths.RESULTS_STORE).absolute()
    stored_results, errors = open_store(store_path), []
    metadata = StudyMetadata.from_attrs(stored_results.attrs)
    study_directory = _find_project_directory(store_path) / metadata.study_directory
    for content in _iter_study_contents(stored_results, metadata):
        try:
            parsed_study = parse_study(content, study_directory)
            return _replay_cell(parsed_study, cell, stored_results, str(study))
        except InputError as error:
            errors.append(error)
    raise errors[0]


def _find_project_directory(store_path: Path) -> Path:
    """Return the parent of the `results` directory above `store_path`, or the working directory."""
    for directory in store_path.parents:
        if directory.name == paths.RESULTS_DIRECTORY.name:
            return directory.parent
    return Path.cwd()


def _iter_study_contents(
    stored_results: xr.Dataset, metadata: StudyMetadata
) -> Iterator[dict[str, Any]]:
    """Yield each study definition that could have been stored as the JSON `metadata.study`.

    JSON loses some types, such as integer keys, so the caller selects the definition that
    reproduces `stored_results`.
    """
    # Remove the learners and metrics: the data does not depend on them, and one that was defined in
    # a notebook cannot be imported.
    without_learners: dict[str, Any] = {"learners": {}, "metrics": []}
    if not metadata.has_lssvm:  # only a study with a learner may omit lambda and gamma
        without_learners["learners"] = {"baseline": "own_ridge"}
    content = metadata.study | without_learners
    integer_keyed = _parse_integer_keys(content)
    mappings = [content] if integer_keyed == content else [content, integer_keyed]
    for mapping in mappings:
        converted = convert_mapping(mapping)
        for axis, values in converted["grid"].items():
            if isinstance(values, list) and None in values:
                # Restore the study file's spelling of None (none, null or ~) from the stored
                # coordinates of this axis.
                index = values.index(None)
                values[index] = str(stored_results[axis].values[index])
        yield converted
    # Finally, yield the stored study without `convert_mapping`, because mtlsim up to 0.3.4 stored
    # the study file's unquoted numbers as strings.
    yield content


def _parse_integer_keys(value: Any) -> Any:
    """Return a deep copy of `value` in which keys such as "0", as JSON writes 0, are integers."""
    if isinstance(value, list):
        return [_parse_integer_keys(item) for item in value]
    if not isinstance(value, dict):
        return value
    return {
        int(key) if re.fullmatch(r"0|-?[1-9]\d*", key) else key: _parse_integer_keys(item)
        for key, item in value.items()
    }


def _replay_cell(
    study: Study,
    cell: dict[str, Any],
    stored_results: xr.Dataset | None = None,
    results_name: str = "",
) -> Replay:
    """Regenerate the data and retrain the LS-SVM of `study` at `cell`, a value for each grid axis.

    Raise `InputError` if it does not reproduce `stored_results`, named `results_name` in messages.
    """
    if not study.seeds:
        raise InputError(
            "grid.seed is 0, so the study runs the theory alone and has no samples to replay. "
            "Set grid.seed to 1 or more, and replay that study file or mapping."
        )
    if study.is_implicit:
        raise InputError(
            "sampler is 'implicit', which draws no samples to replay. Use sampler: dense."
        )
    if unknown_axes := cell.keys() - study.axes.keys():
        raise InputError(f"{', '.join(unknown_axes)} is not an axis. Use {', '.join(study.axes)}.")
    coordinates = {
        axis: _find_axis_value(axis, values, cell.get(axis)) for axis, values in study.axes.items()
    }
    setting = next(
        setting for setting in study.settings if setting.coordinates.items() <= coordinates.items()
    )
    variant_values = tuple(coordinates[axis] for axis in study.variant_axes)
    context = load_context(
        setting, variant_values or study.subgrid.variant_values, study.is_implicit, study.measures
    )
    pairs = Hyperparameters.grid([coordinates.get("lam", 1)], [coordinates.get("gamma", 1)])
    trial = create_trial(context, pairs, coordinates["seed"])
    arrays = trial.sample.build_feature_matrix(), trial.sample.y, trial.sample.task
    if not study.file.has_lssvm:
        data_hash = setting.provenance.get("data_hash", "")
        if stored_results is not None and data_hash not in stored_results.attrs.get(
            "data_hash", ""
        ):
            raise InputError(
                f"The data at {setting} has changed since {results_name!r} was stored: its "
                f"data_hash is now {data_hash}. Run the study again."
            )
        return Replay(*arrays, None, None, None, None, trial)
    measure = Errors.of(study.file)
    fits, thresholds, scores = measure.train_and_evaluate(trial)
    if stored_results is not None:
        name = "score_std" if "score_std" in measure.variables else "error"
        stored = stored_results[name].sel(coordinates).values[: len(setting.counts)]
        recomputed = trial[measure][name][0, 0]
        is_different = ~np.isclose(recomputed, stored, rtol=1e-4, atol=0)
        if is_different.any():
            location = ", ".join(f"{axis} = {value}" for axis, value in coordinates.items())
            raise InputError(
                f"The cell at {location} no longer gives the {name} stored in {results_name!r}: "
                f"for task {np.argwhere(is_different)[0, 0]}, the stored value is "
                f"{stored[is_different][0]:g} and the recomputed value is "
                f"{recomputed[is_different][0]:g}. The data or the code has changed, or the "
                "seed is unfinished. Run the study again."
            )
    # The solver subtracted each task's mean label from its labels, so add it back.
    mean_labels = trial.sample.compute_label_offsets()
    return Replay(
        *arrays,
        weights=fits.weights[0, 0],
        intercepts=fits.intercepts[0, 0] + mean_labels,
        threshold=np.broadcast_to(thresholds, fits.intercepts.shape)[0, 0] + mean_labels,
        error=scores.balanced_error[0, 0],
        _trial=trial,
    )


def _find_axis_value(axis: str, values: Sequence[Any], requested: Any) -> Any:
    """Return the item of `values` equal to `requested` up to rounding, or raise `InputError`.

    If `requested` is None and `axis` has one value, return that value.
    """
    if requested is None and len(values) == 1:
        return values[0]
    requested = np.asarray(requested).item()
    for value in values:
        is_numeric = isinstance(value, float) and isinstance(requested, int | float)
        if value == requested or (is_numeric and math.isclose(value, requested, rel_tol=1e-9)):
            return value
    examples = ", ".join(map(repr, values[:6])) + (", ..." if len(values) > 6 else "")
    if requested is None:
        raise InputError(
            f"{axis} is missing, and has {len(values)} values on the grid. Give one of {examples}."
        )
    raise InputError(f"{axis} = {requested!r} is not on the grid. Give one of {examples}.")
