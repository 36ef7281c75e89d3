"""Evaluating and optimising the theory from Python, without sampling or writing any result."""

import numpy as np
import xarray as xr
from threadpoolctl import threadpool_limits

from mtlsim.core.arrays import Array
from mtlsim.data.setting import Coordinate, ScaleAxis, Setting, parse_scale_axis
from mtlsim.engine.computation import compute_measures, load_context
from mtlsim.engine.optimum_search import OptimumSearch
from mtlsim.engine.run import download_missing_data
from mtlsim.measures import Measure
from mtlsim.measures.errors import select_theory
from mtlsim.measures.optimal_labels import OptimalLabelsTheory
from mtlsim.store import schema
from mtlsim.study import Study, StudySource, load_study
from mtlsim.study.spec import to_axis_key


def predict(study: StudySource) -> xr.Dataset:
    """Return the theory's predictions for a study, which needs no `seed`.

    Parameters
    ----------
    study : path or mapping
        As for `run`.

    Returns
    -------
    xarray.Dataset
        The result variables that have no seed axis, such as ``error_theory``.

    Examples
    --------
    >>> grid = {"p": 100, "n": [200, 800], "beta": 0.5, "lambda": 1, "gamma": 1}
    >>> theory = mtlsim.predict({"data": {"model": "gaussian"}, "grid": grid})
    >>> theory.error_theory.sel(task=0).squeeze().values.round(3)
    array([0.054, 0.038])
    """
    loaded_study = _load_unseeded_study(study)
    subgrid, measures = loaded_study.subgrid, loaded_study.measures
    with threadpool_limits(1):
        results_by_setting = [
            compute_measures(loaded_study, setting, subgrid, measures)
            for setting in loaded_study.settings
        ]
    dataset = _create_empty_dataset(loaded_study)
    for measure in measures:
        for name, variable in measure.variables.items():
            grid_shape = measure.project_subgrid(subgrid).shape
            shape = loaded_study.get_variable_shape(variable, loaded_study.task_count)
            # A setting's missing tasks stay NaN.
            padded = np.full((len(results_by_setting), *grid_shape, *shape), np.nan)
            for row, results in zip(padded, results_by_setting, strict=True):
                values = subgrid.to_storage_order([results[measure][name][None]], measure)
                row[*map(slice, values.shape)] = values
            sizes = schema.get_dimension_sizes(loaded_study, measure, variable)
            attributes = {"long_name": variable.long_name}
            dataset[name] = list(sizes), padded.reshape(*sizes.values()), attributes
    return dataset


def optimum(study: StudySource) -> xr.Dataset:
    """Return the lambda and gamma that minimise each task's predicted error.

    The search is continuous between the ends of the study's `lambda` and `gamma` axes, so an axis
    with one value stays fixed. So it is for each axis such as `gamma_scale_0`.

    Parameters
    ----------
    study : path or mapping
        As for `run`. It needs no `seed`.

    Returns
    -------
    xarray.Dataset
        ``lam_optimal``, ``gamma_optimal`` and ``error_theory``, over the other axes and ``task``.
        These are for the labels ±1. With ``optimal_labels: true``, ``lam_optimal_labels``,
        ``gamma_optimal_labels`` and ``error_optimal_theory`` are the optimum with those labels.
        A scale axis is replaced by a variable such as ``gamma_scale_0_optimal``.

    Examples
    --------
    >>> data = {"model": "gaussian", "shares": [[8, 8], [1, 1]]}
    >>> grid = {"p": 256, "n": 1152, "beta": 0.5, "lambda": [1e-3, 1e3], "gamma": 1e-3}
    >>> mtlsim.optimum({"data": data, "grid": grid}).lam_optimal.squeeze().values.round(2)
    array([0.5, 0.1])
    """
    loaded_study = _load_unseeded_study(study)
    parameters = ["lam", "gamma", *_get_scale_axes(loaded_study)]
    dataset = _create_empty_dataset(loaded_study).drop_vars(parameters)
    axes = [*loaded_study.setting_axes, *loaded_study.variant_axes, "task"]
    dims = [axis for axis in axes if axis not in parameters]
    shape = [dataset.sizes[dim] for dim in dims]
    theory = select_theory(loaded_study.file)
    assert theory  # a study without a theory cannot be loaded without seeds
    # For each measure: its error, and the suffixes of its results' names and long names.
    searches: dict[Measure, tuple[str, str, str]] = {theory: ("error_theory", "", "")}
    if optimal_labels_theory := OptimalLabelsTheory.of(loaded_study.file):
        searches[optimal_labels_theory] = "error_optimal_theory", "_labels", " with optimal labels"
    for measure, (error_name, suffix, condition) in searches.items():
        long_names = {
            f"{name}_optimal{suffix}": f"{to_axis_key(name).capitalize()} that minimises the "
            f"predicted error{condition}"
            for name in parameters
        } | {error_name: f"Predicted test error at the optimum{condition}"}
        minima = _minimise_study_errors(loaded_study, measure, error_name)
        for (name, long_name), values in zip(long_names.items(), minima, strict=True):
            dataset[name] = dims, values.reshape(shape), {"long_name": long_name}
    return dataset


def _load_unseeded_study(source: StudySource) -> Study:
    study = load_study(source, seeded=False)
    download_missing_data(study)
    return study


def _create_empty_dataset(study: Study) -> xr.Dataset:
    """Return a dataset with only the coordinates, sample counts and attributes of `study`."""
    coordinates = dict(schema.iter_coordinates(study))
    return xr.Dataset(
        dict(schema.iter_size_variables(study)), coordinates, schema.build_attributes(study)
    )


def _minimise_study_errors(study: Study, measure: Measure, error_name: str) -> Array:
    """Minimise the predicted error `error_name`, a variable of `measure`, in each setting.

    Return an array [parameter + 1, setting, variant (value of beta), task], where settings that
    differ only in their scale axes count once. Its first axis has the optimal lambda, gamma and
    scales, and the error there. The scale of a task that a setting lacks is NaN.
    """
    subgrid, scale_axes = study.subgrid, _get_scale_axes(study)
    axes = [subgrid.lam, subgrid.gamma, *(study.setting_axes[name] for name in scale_axes)]
    bounds = np.array([(values[0], values[-1]) for values in axes])
    settings: dict[tuple[Coordinate, ...], Setting] = {}
    for setting in study.settings:
        key = tuple(value for axis, value in setting.coordinates.items() if axis not in scale_axes)
        # Prefer a setting with scales, in which the measures that omit them are disabled.
        if key not in settings or setting.scales:
            settings[key] = setting
    shape = len(axes) + 1, len(settings), subgrid.variant_count, study.task_count
    minima = np.full(shape, np.nan)
    with threadpool_limits(1):
        for index, setting in enumerate(settings.values()):
            context = load_context(
                setting, subgrid.variant_values, study.is_implicit, study.measures
            )
            task_count = setting.dimensions.task_count
            scales = {
                row: axis
                for row, axis in enumerate(scale_axes.values(), 2)
                if axis.task < task_count
            }
            rows = [0, 1, *scales]
            search = OptimumSearch(context, measure, error_name, [*scales.values()], bounds[rows])
            minima[[*rows, -1], index, :, :task_count] = search.find_minima()
    return minima


def _get_scale_axes(study: Study) -> dict[str, ScaleAxis]:
    return {name: axis for name in study.setting_axes if (axis := parse_scale_axis(name))}
