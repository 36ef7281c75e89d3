"""What a Dataset of results records about its study, parsed from the Dataset's attributes."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
lazy import xarray as xr

from mtlsim.core.paths import FORMAT_VERSION
from mtlsim.measures import Variable
from mtlsim.problem.targets import TargetType, read_target_type

# Joins the distinct values that the settings have for one attribute, such as `dropped_rows`.
SETTING_VALUE_SEPARATOR = "; "
# The attribute of comparison.zarr that names the LS-SVM's decision threshold. Older stores lack it:
# their LS-SVM used the oracle threshold, which is computed from the true class moments.
THRESHOLD_ATTRIBUTE = "lssvm_threshold"
# Result variables that record each setting's sample and feature counts. No measure computes them.
SIZE_VARIABLES = {
    "n_samples": Variable("task label", "Training samples of the class"),
    "n_pool": Variable("task label", "Distinct rows of the class, where the data is a finite pool"),
    "n_features": Variable("", "Number of features"),
}


class PrecisionGoal(NamedTuple):
    """When to stop adding seeds: the study file's `seed: {precision: ..., most: ...}`."""

    # Seeds are added until the standard error of the mean over seeds is at most this value.
    precision: float
    max_seed_count: int


@dataclass(frozen=True)
class StudyMetadata:
    """The parsed attributes of a results, summary or comparison Dataset, or of a slice of one.

    A missing attribute, as in a store written with `format_version` 1, gets its default value.
    """

    name: str
    format_version: int
    study: dict[str, Any]  # the study file, with its defaults written out
    # The study file's directory, relative to the parent of `results/`. It is absolute in a store
    # with `format_version` 1.
    study_directory: str
    package_versions: dict[str, str]
    target_type: TargetType
    is_partial: bool  # written by `mtlsim partial`, so that seeds may be missing
    has_pool: bool  # the seeds of some setting resample one finite data set
    # Where the class means and covariances that the theory uses come from, such as "exact".
    moments_source: str
    warning_counts: dict[str, int]  # how often each warning was raised, by its text
    # The variables whose standard error decides when a setting has enough seeds.
    monitored_variables: tuple[str, ...]
    # Numbers of duplicate and of dropped rows in the data file. Settings may differ in these, so
    # each tuple lists the distinct counts.
    duplicate_row_counts: tuple[int, ...]
    dropped_row_counts: tuple[int, ...]
    # The metrics, other than `error`, by which comparison.zarr compares the learners.
    metrics: tuple[str, ...]
    oracle_learners: tuple[str, ...]  # those with the parameter `setting`
    # The LS-SVM's decision threshold in comparison.zarr: "zero" or "leave-one-out".
    lssvm_threshold: str | None

    @classmethod
    def from_attrs(cls, attrs: Mapping[Any, Any]) -> Self:
        """Parse `attrs`, the attributes of an xarray Dataset."""
        return cls(
            name=attrs.get("name", ""),
            format_version=attrs.get("format_version", FORMAT_VERSION),
            study=json.loads(attrs.get("study", "{}")),
            study_directory=attrs.get("study_folder", "."),
            package_versions=json.loads(attrs.get("versions", "{}")),
            target_type=read_target_type(attrs),
            is_partial=bool(attrs.get("partial")),
            has_pool=bool(attrs.get("pool")),
            moments_source=attrs.get("moments", "exact"),
            warning_counts=json.loads(attrs.get("warnings", "{}")),
            monitored_variables=tuple(json.loads(attrs.get("tracked", "[]"))),
            duplicate_row_counts=_parse_row_counts(attrs.get("copied_rows", 0)),
            dropped_row_counts=_parse_row_counts(attrs.get("dropped_rows", 0)),
            metrics=tuple(json.loads(attrs.get("metrics", "[]"))),
            oracle_learners=tuple(json.loads(attrs.get("oracle_learners", "[]"))),
            lssvm_threshold=attrs.get(THRESHOLD_ATTRIBUTE),
        )

    @property
    def data(self) -> dict[str, Any]:
        """The study's `data` keys, without those that an axis or a scenario sets."""
        return self.study.get("data", {})

    @property
    def scenarios(self) -> dict[str, dict[str, Any]]:
        """The data keys that each scenario sets, by the scenario's name."""
        return self.study.get("grid", {}).get("scenario", {})

    @property
    def focus(self) -> dict[str, Any]:
        """The study's `focus`: the coordinates and the task that the report shows."""
        return self.study.get("focus", {})

    @property
    def threshold(self) -> str:
        """The study's `threshold`, the LS-SVM's decision threshold: "midpoint" or "zero"."""
        return self.study.get("threshold", "midpoint")

    @property
    def refined(self) -> bool | str:
        """The study's `refined`, its finite-size correction option: True, False or "auto"."""
        return self.study.get("refined", False)

    @property
    def learner_names(self) -> list[str]:
        """The names under the study's `learners`, which do not include the LS-SVM."""
        return list(self.study.get("learners", ()))

    @property
    def has_lssvm(self) -> bool:
        """Whether the study trains the LS-SVM, and not only its `learners`."""
        return not self.learner_names or "lambda" in self.study.get("grid", {})

    @property
    def precision_goal(self) -> PrecisionGoal | None:
        """The target standard error and maximum seed count, or None if the seeds are fixed."""
        seed = self.study.get("grid", {}).get("seed")
        return PrecisionGoal(seed["precision"], seed["most"]) if isinstance(seed, dict) else None

    def get_data_model(self, scenario: str | None = None) -> str:
        """Return the name of the data model of `scenario`, or by default of the whole study.

        Without `scenario`, the result is "" if the model is set per scenario and not under `data`.
        """
        scenario_keys = {} if scenario is None else self.scenarios.get(scenario, {})
        return scenario_keys.get("model", self.data.get("model", ""))

    def get_data_models(self, dataset: xr.Dataset) -> xr.DataArray:
        """Return the data model's name for each `scenario` of `dataset`, or a scalar if none."""
        if "scenario" not in dataset.coords:
            return xr.DataArray(self.get_data_model())
        names = [self.get_data_model(scenario) for scenario in dataset.scenario.values.flat]
        return dataset.scenario.copy(data=np.reshape(names, dataset.scenario.shape))


def _parse_row_counts(attribute: str | int) -> tuple[int, ...]:
    return tuple(int(text) for text in str(attribute).split(SETTING_VALUE_SEPARATOR))
