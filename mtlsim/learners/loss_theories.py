"""The theories of the built-in learners, in the form of a user's `theory(setting, **arguments)`."""

from mtlsim.core.arrays import Array
from mtlsim.core.errors import NumericalError
from mtlsim.learners.setting import CellSetting
from mtlsim.problem import Hyperparameters, Population
from mtlsim.user_code.fingerprint import set_cache_name
lazy from mtlsim.theory import losses


@set_cache_name("predict_logistic_error")
def predict_logistic_error(setting: CellSetting, lam: float, gamma: float) -> Array:
    """Return each task's asymptotic error of `multitask_logistic`, for Gaussian classes."""
    return _predict_error(setting, lam, gamma, "logistic")


@set_cache_name("predict_svm_error")
def predict_svm_error(setting: CellSetting, lam: float, gamma: float) -> Array:
    """Return each task's asymptotic error of `multitask_svm`, for Gaussian classes."""
    return _predict_error(setting, lam, gamma, "hinge")


def _predict_error(setting: CellSetting, lam: float, gamma: float, loss: str) -> Array:
    population = setting.population
    assert isinstance(population, Population)
    pairs = Hyperparameters.grid(lam, gamma)
    prediction = losses.predict(population, setting.counts, pairs, loss)
    if reason := prediction.failures.get((0, 0)):
        raise NumericalError(f"at lam = {lam:g}, gamma = {gamma:g}, {reason}")
    return prediction.error[0, 0]
