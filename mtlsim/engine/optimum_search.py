"""Minimising a predicted error over lambda, gamma and the tasks' scales, in one setting."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize

from mtlsim.core.arrays import Array
from mtlsim.data.setting import ScaleAxis
from mtlsim.engine.computation import create_trial
from mtlsim.measures import Measure
from mtlsim.measures.trial import SettingContext
from mtlsim.problem.hyperparameters import Hyperparameters, TaskScales

# Values per axis of the grid from whose best point the search starts.
_COARSE_GRID_SIZE, _COARSE_SCALE_COUNT = 9, 5
_DIFFERENCE_STEP = 1e-4  # of the central differences, in the logarithm of each parameter
_TOLERANCES = {"ftol": 1e-13, "gtol": 1e-8}
_MAX_EVALUATIONS = 60  # for lambda and gamma, and again for each scale


@dataclass(frozen=True)
class OptimumSearch:
    """A search over points, each the logarithms of lambda, gamma and the `scale_axes`."""

    context: SettingContext
    measure: Measure
    error_name: str  # the variable of `measure` to minimise
    scale_axes: Sequence[ScaleAxis]
    bounds: Array  # [parameter, lower or upper]

    def find_minima(self) -> Array:
        """Return the best parameters and then their error, as [parameter + 1, variant, task]."""
        log_bounds, points = np.log(self.bounds), self._build_coarse_grid()
        start_indices = np.nan_to_num(self._predict_errors(points), nan=np.inf).argmin(axis=0)
        options = _TOLERANCES | {"maxfun": _MAX_EVALUATIONS * (1 + len(self.scale_axes))}
        minima = np.full((len(log_bounds) + 1, *start_indices.shape), np.nan)
        for (variant, task), start_index in np.ndenumerate(start_indices):
            point = points[start_index]
            if np.ptp(log_bounds, axis=1).any():
                point = minimize(
                    self._compute_log_error_and_gradient,
                    point,
                    args=(variant, task),
                    method="L-BFGS-B",
                    jac=True,
                    bounds=log_bounds,
                    options=options,
                ).x
            if not np.isnan(error := self._predict_errors(point[None])[0, variant, task]):
                # exp(log(x)) may round to a value just outside the bounds.
                minima[:, variant, task] = *np.exp(point).clip(*self.bounds.T), error
        return minima

    def _build_coarse_grid(self) -> Array:
        """Return a grid of lambda and gamma, at scales of which at most one is not nearest to 1."""
        log_bounds = np.log(self.bounds)
        axes = [
            np.unique(np.linspace(ends[0], ends[1], _COARSE_GRID_SIZE)) for ends in log_bounds[:2]
        ]
        pairs = np.stack(np.meshgrid(*axes), axis=-1).reshape(-1, 2)
        scales = [np.zeros(len(self.scale_axes)).clip(*log_bounds[2:].T)]
        for index, ends in enumerate(log_bounds[2:]):
            is_varied = np.arange(len(self.scale_axes)) == index
            values = np.unique(np.linspace(ends[0], ends[1], _COARSE_SCALE_COUNT))
            scales += [np.where(is_varied, value, scales[0]) for value in values]
        return np.hstack([np.tile(pairs, (len(scales), 1)), np.repeat(scales, len(pairs), axis=0)])

    def _compute_log_error_and_gradient(
        self, point: Array, variant: int, task: int
    ) -> tuple[float, Array]:
        is_free = self.bounds[:, 0] < self.bounds[:, 1]
        steps = _DIFFERENCE_STEP * np.eye(len(point))[is_free]
        errors = self._predict_errors(np.vstack([point, point + steps, point - steps]))
        log_errors, gradient = (
            np.log(np.maximum(errors[:, variant, task], 1e-300)),
            np.zeros(len(point)),
        )
        forward, backward = np.split(log_errors[1:], 2)
        gradient[is_free] = (forward - backward) / (2 * _DIFFERENCE_STEP)
        return log_errors[0], gradient

    def _predict_errors(self, points: Array) -> Array:
        """Return the errors [point, variant, task]. Points with equal scales share one call."""
        errors = np.empty((len(points), self.context.variant_count, len(self.context.counts)))
        for log_scales in dict.fromkeys(map(tuple, points[:, 2:])):
            rows = (points[:, 2:] == log_scales).all(axis=1)
            lam, gamma = np.exp(points[rows, :2]).T
            pairs = Hyperparameters(lam, gamma, self._build_scales(np.exp(log_scales)))
            errors[rows] = create_trial(self.context, pairs)[self.measure][self.error_name]
        return errors

    def _build_scales(self, values: Array) -> TaskScales | None:
        """Return the scales of `context`, with `values` for the `scale_axes`."""
        if not self.scale_axes:
            return self.context.scales
        ones = np.ones(len(self.context.counts))
        base = self.context.scales or TaskScales(ones, ones)
        scales = {"lambda": base.lam.copy(), "gamma": base.gamma.copy()}
        for axis, value in zip(self.scale_axes, values, strict=True):
            scales[axis.hyperparameter][axis.task] = value
        return TaskScales(lam=scales["lambda"], gamma=scales["gamma"])
