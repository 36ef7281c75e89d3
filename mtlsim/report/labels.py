"""The display names of metrics and learners, in figures and tables."""

import xarray as xr

from mtlsim.core.paths import LSSVM_LEARNER_NAME
from mtlsim.problem.targets import CONTINUOUS, read_target_type
from mtlsim.study.metadata import StudyMetadata

_METRIC_LABELS = {"auc": "AUC", "r2": "R²"}
_SAMPLE_NAMES = {"error": "test", "train_error": "training"}


def is_regression(dataset: xr.Dataset) -> bool:
    return read_target_type(dataset.attrs) is CONTINUOUS


def get_error_noun(dataset: xr.Dataset) -> str:
    return "MSE" if is_regression(dataset) else "error"


def format_metric_label(dataset: xr.Dataset, metric: str = "error") -> str:
    """Return the display name of `metric` in `dataset`, such as "test error" or "test MSE"."""
    if metric in _SAMPLE_NAMES:
        return f"{_SAMPLE_NAMES[metric]} {get_error_noun(dataset)}"
    return _METRIC_LABELS.get(metric, metric.replace("_", " "))


def format_metric_title(dataset: xr.Dataset, metric: str = "error") -> str:
    """Return `format_metric_label` with its first letter in upper case."""
    label = format_metric_label(dataset, metric)
    return label[0].upper() + label[1:]


def format_learner_label(dataset: xr.Dataset, name: str) -> str:
    """Return the name of a learner of `dataset` as a figure shows it."""
    return "LS-SVM" if name == LSSVM_LEARNER_NAME else mark_oracle(dataset, name)


def mark_oracle(dataset: xr.Dataset, name: str) -> str:
    """Return a learner's `name`, with a note if the learner knows the true distribution."""
    is_oracle = name in StudyMetadata.from_attrs(dataset.attrs).oracle_learners
    return f"{name} (oracle)" if is_oracle else name
