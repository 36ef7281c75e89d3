"""The finite-size correction to the asymptotic error (Tiomoko, Louart and Couillet, Theorem 1).

It exists for Gaussian classes, Student-t classes and finite data sets.
"""

from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
from pydantic import Field, ValidationError, ValidatorFunctionWrapHandler, WrapValidator
lazy import xarray as xr

from mtlsim.core.arrays import Array
from mtlsim.core.errors import InputError, NumericalError
from mtlsim.core.field_types import Lowercase
from mtlsim.data.setting import Setting
from mtlsim.measures.measure import Arrays, Measure, Variable
from mtlsim.measures.theory import Theory
from mtlsim.measures.trial import SettingContext, Trial
from mtlsim.problem import Hyperparameters
from mtlsim.problem.targets import BINARY
from mtlsim.statistics.moments import NamedArrays
from mtlsim.theory import refined
from mtlsim.theory.refined import FailureReason, RefinedPrediction

# The largest problems for which `refined: auto` computes the finite-size correction of the
# predicted error. Larger ones store NaN, so changing a limit changes the results and requires
# incrementing `FiniteSizeCorrection.version`.
_AUTO_MAX_TASKS = 8
# The largest array sizes, from `_estimate_gaussian_array_size`, for which `refined: auto` computes
# the finite-size correction, with diagonal and with dense covariances.
_AUTO_MAX_DIAGONAL_SIZE, _AUTO_MAX_DENSE_SIZE = 2**14, 2**16
# The most multiplications for which `refined: auto` corrects the theory on a finite data set.
_AUTO_MAX_POOL_OPERATIONS = 10**8


def _validate_option(value: Any, validate: ValidatorFunctionWrapHandler) -> Any:
    """Validate the study's `refined` `value`, raising one error instead of one per allowed type."""
    try:
        return validate(value)
    except ValidationError:
        raise ValueError("use true, false or auto") from None


@dataclass(frozen=True)
class FiniteSizeCorrection(Measure):
    theory: Measure  # the asymptotic theory
    is_forced: bool  # whether `refined: true` requests the correction however large the problem is

    cache_name = "Refined"
    version, seeded, option_key = 2, False, "refined"
    target_types: ClassVar[tuple[str, ...]] = (BINARY.name,)
    needs_theory = True
    variables: ClassVar[dict[str, Variable]] = {
        "error_refined": Variable("task", "Predicted test error with the finite-size correction"),
        "error_spread_refined": Variable(
            "task",
            "Predicted standard deviation of the test error over seeds, for Gaussian classes",
        ),
        "correction_moments": Variable(
            "task", "Part of error_refined - error_theory due to the scores' means and variances"
        ),
        "correction_shape": Variable(
            "task", "Part of error_refined - error_theory due to non-Gaussian score distributions"
        ),
        "refined_reason": Variable(
            "task",
            "Status of error_refined. 0: computed; 1: the terms in 1/p are not small; 2: the"
            " equations cannot be solved in float64; NaN: disabled in this setting",
        ),
    }
    summaries: ClassVar = {
        "discrepancy_refined": "Residual of the finite-size correction: error_mean - error_refined"
    }
    option_fields: ClassVar = {
        "refined": (
            Annotated[Literal["auto"] | bool, Lowercase, WrapValidator(_validate_option)],
            Field(
                "auto",
                description="Also compute the finite-size correction to Theorem 1: `true`, "
                "`false`, or `auto` for [where that is cheap](refined.md#where-it-is-on).",
            ),
        )
    }

    @classmethod
    def of(cls, options: Any) -> Self | None:
        theory = Theory(options.threshold == "midpoint")
        return cls(theory, options.refined is True) if options.refined else None

    def is_enabled(self, setting: Setting) -> bool:
        dimensions = setting.dimensions
        # A forced correction stays enabled, so that `validate_setting` refuses it with the reason.
        if not self.is_forced and self.list_unsupported_keys(setting):
            return False
        if self.is_forced or setting.model.student_df:
            return True
        if dimensions.pool_sizes:
            return _estimate_pool_operations(setting) <= _AUTO_MAX_POOL_OPERATIONS
        # The test and training covariances need not have the same eigenvectors.
        kind = "dense" if setting.model.has_test_shift else dimensions.covariance_kind
        max_size = _AUTO_MAX_DENSE_SIZE if kind == "dense" else _AUTO_MAX_DIAGONAL_SIZE
        return (
            setting.model.is_gaussian
            and dimensions.task_count <= _AUTO_MAX_TASKS
            and _estimate_gaussian_array_size(setting, kind) <= max_size
        )

    def list_unsupported_keys(self, setting: Setting) -> list[str]:
        """Return the study keys that `setting` uses and the correction does not cover."""
        scale_keys = ["grid.lambda_scale_i or grid.gamma_scale_i"] if setting.scales else []
        return list_noise_and_shift_keys(setting) + scale_keys

    def get_predicted_std_variable(self, setting: Setting) -> str:
        has_prediction = setting.model.is_gaussian and self.is_enabled(setting)
        return "error_spread_refined" if has_prediction else ""

    def validate_setting(self, setting: Setting) -> None:
        if self.is_forced and (keys := self.list_unsupported_keys(setting)):
            raise InputError(
                f"refined: no finite-size correction is known with {' and '.join(keys)}. Remove "
                "`refined: true`."
            )
        model = setting.model
        is_supported = setting.dimensions.pool_sizes or model.is_gaussian or model.student_df
        if self.is_forced and not is_supported:
            raise InputError(
                f"refined: no finite-size correction is known for the model {model.model!r}, only "
                "for gaussian, student, file, digits and mnist. Remove `refined: true`."
            )

    def compute(self, trial: Trial) -> Arrays:
        asymptotic = trial[self.theory]
        with np.errstate(all="ignore"):  # an overflow gives NaN, and `refined_reason` says so
            corrected = _predict_corrected(
                trial.context, trial.pairs, asymptotic["threshold_centred"]
            )
        reason = np.where(np.isfinite(corrected.error), corrected.reason, FailureReason.NUMERICS)
        values = corrected.error, corrected.shape_correction, corrected.error_std
        error, shape_correction, error_std = np.where(reason == FailureReason.NONE, values, np.nan)
        return {
            "error_refined": error,
            "error_spread_refined": error_std,
            "correction_moments": error - asymptotic["error_theory"] - shape_correction,
            "correction_shape": shape_correction,
            "refined_reason": reason,
        }

    def estimate_peak_floats(self, setting: Setting, variant_count: int) -> int:
        if not self.is_enabled(setting) or setting.model.student_df:
            return 0
        if setting.dimensions.pool_sizes:
            return estimate_pool_floats(setting)
        array_size = _estimate_gaussian_array_size(setting, setting.dimensions.covariance_kind)
        return 32 * array_size + 100 * variant_count * (setting.dimensions.task_count + 2) ** 4

    @classmethod
    def finalise_summary(cls, summary: xr.Dataset) -> NamedArrays:
        if "error_mean" in summary:
            yield "discrepancy_refined", summary.error_mean - summary.error_refined


def list_noise_and_shift_keys(setting: Setting) -> list[str]:
    """Return the study keys of label noise and test shift that `setting` uses."""
    model = setting.model
    is_used = {"data.label_noise": model.has_label_noise, "data.test": model.has_test_shift}
    return [key for key in is_used if is_used[key]]


def estimate_pool_floats(setting: Setting) -> int:
    """Return the peak number of floats of a theory that is computed row by row on a data set."""
    task_count, p = setting.dimensions.task_count, setting.dimensions.p
    return (4 * p + 150) * setting.dimensions.test_row_count + 16 * task_count * p**2


def _estimate_gaussian_array_size(setting: Setting, covariance_kind: str) -> int:
    """Return the size of the largest array in the finite-size correction for Gaussian classes.

    The size is for one (lambda, gamma) pair, and omits a constant factor.
    """
    task_count, p = setting.dimensions.task_count, setting.dimensions.p
    covariance_size = {"isotropic": 1, "dense": p * p}.get(covariance_kind, p)
    return task_count**4 * covariance_size


def _estimate_pool_operations(setting: Setting) -> int:
    """Estimate the multiplications needed for the finite-size correction of the predicted error.

    The count is for one pass over the finite data set of `setting`, and omits a constant factor.
    """
    task_count, p = setting.dimensions.task_count, setting.dimensions.p
    return (setting.dimensions.test_row_count + 8 * task_count * p) * p**2


def _predict_corrected(
    context: SettingContext, pairs: Hyperparameters, threshold: Array
) -> RefinedPrediction:
    """Return the predicted errors with the finite-size correction, at each (lambda, gamma) pair.

    `threshold` is the decision threshold minus the task's mean label, [pair, variant, task], where
    a variant is one value of beta. The result is NaN at each pair whose equations cannot be solved.
    """
    source, population, counts = context.source, context.population, context.counts
    try:
        if classes := source.pool_classes:
            rows = [pool_class.rows for pool_class in classes]
            ids = [pool_class.ids for pool_class in classes]
            noise_variances = np.square([pool_class.noise_std for pool_class in classes[::2]])
            pool = refined.Pool(rows, ids, noise_variances, counts)
            return refined.refine_pool(population, pool, pairs, threshold)
        if source.student_df:
            return refined.refine_student(population, counts, pairs, threshold, source.student_df)
        return refined.refine_gaussian(population, counts, pairs, threshold)
    except NumericalError, np.linalg.LinAlgError:
        if len(pairs) == 1:
            return RefinedPrediction.make_missing(threshold.shape)
        # Retry each half of the (lambda, gamma) pairs, so that only those that fail become NaN.
        halves = slice(len(pairs) // 2), slice(len(pairs) // 2, None)
        predictions = [_predict_corrected(context, pairs[half], threshold[half]) for half in halves]
        return RefinedPrediction(*np.concatenate(predictions, axis=1))
