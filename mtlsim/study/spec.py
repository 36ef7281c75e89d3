"""The schema of the study file, from which its reference tables are generated."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, PrivateAttr, create_model

from mtlsim.core.field_types import Integer, Lowercase, Number, Section
from mtlsim.measures import MEASURES
from mtlsim.problem.targets import BINARY, TargetType

REQUIRED_AXES = ("lambda", "gamma", "seed")  # shared by all tasks and scenarios
Penalty = Annotated[Number, Field(ge=1e-8, le=1e8)]
_MEASURE_KEYS = {key: field for measure in MEASURES for key, field in measure.option_fields.items()}


def to_dimension_name(key: str) -> str:
    """Return the store's name for the axis `key`. `lambda` is a Python keyword, so it is `lam`."""
    return "lam" if key == "lambda" else key


def to_axis_key(dimension: str) -> str:
    """Return the study file's key for the store's `dimension`."""
    return "lambda" if dimension == "lam" else dimension


def _validate_study_name(name: str) -> str:
    if not re.fullmatch(r"\w[\w.+-]{0,79}", name):
        raise ValueError(
            "it names a directory inside results/, so use up to 80 letters, digits and _ . + -, "
            "starting with a letter or digit"
        )
    return name


class CommonOptions(Section):
    """The study file's top-level keys, except the options that `Measure` classes declare."""

    name: Annotated[str, AfterValidator(_validate_study_name)] = Field(
        description="Results go to `results/<name>/`. Default: the file's name without its suffix."
    )
    data: dict[str, Any] = Field(description="The data model and its fixed parameters.")
    grid: dict[str, Any] = Field(description="The axes. Every combination of their values is run.")
    focus: dict[str, str | float] = Field(
        {},
        description="The axis values and the target task that the report shows, such as "
        "`{p: 256, gamma: 1e-3, task: 1}`. The task may be `mean` or `max`, the worst task.",
    )
    sampler: Annotated[Literal["dense", "implicit"], Lowercase] = Field(
        "dense",
        description="`dense` draws the training samples. `implicit` simulates the classifier "
        "without them, at a cost independent of p and n, and gives no generalisation bounds.",
    )
    measures: list[Any] = Field([], description="User-defined measures, each as `module:Class`.")
    learners: dict[str, Any] = Field(
        {}, description="Other [learners](learners.md) to train on the same samples, by name."
    )
    metrics: list[Any] = Field(
        [],
        description="Metrics besides the test error: a [built-in one](learners.md#metrics), or "
        "`module:function`.",
    )
    on_failure: Annotated[Literal["stop", "nan"], Lowercase] = Field(
        "stop", description="`nan` records a failure of a learner or metric as NaN, and continues."
    )
    timeout_seconds: Annotated[Number, Field(gt=0)] | None = Field(
        None, description="Time limit for one call of user code. A longer call is a failure."
    )
    max_memory_gib: Number = Field(
        16.0,
        gt=0,
        description="Memory limit per job. A study whose estimate exceeds it is rejected.",
    )


class StudyFile(create_model("Keys", __base__=CommonOptions, **_MEASURE_KEYS)):  # type: ignore[misc]
    """The study file's top-level keys: `CommonOptions`, plus the options of each `Measure`."""

    _target_type: TargetType = PrivateAttr(BINARY)
    _has_theory: bool = PrivateAttr(True)

    @property
    def target_type(self) -> TargetType:
        """The target type of the study's data."""
        return self._target_type

    @property
    def has_theory(self) -> bool:
        """Whether the LS-SVM's error on the study's data can be predicted."""
        return self._has_theory

    @property
    def has_lssvm(self) -> bool:
        """Whether the study trains the LS-SVM. One with `learners` may omit lambda and gamma."""
        return not self.learners or bool({"lambda", "gamma"} & {key.lower() for key in self.grid})

    def bind_data(self, target_type: TargetType, has_theory: bool) -> Self:
        """Return a copy for data with these properties, on which the measures depend."""
        file = self.model_copy()
        file._target_type, file._has_theory = target_type, has_theory
        return file


class Grid(Section):
    """The schema of the built-in `grid` axes, such as `lambda`. Each field validates one value."""

    n: Integer = Field(ge=1, le=10**12, description="Number of training samples over all tasks.")
    n_over_p: Number = Field(gt=0, le=1e9, description="Instead of `n`: the ratio n / p.")
    n_per_task: Integer = Field(ge=1, le=10**10, description="Instead of `n`: n / tasks.")
    n_0: Integer = Field(
        ge=1,
        le=10**12,
        description="Instead of `n`: the sample size of task 0. `n_1` is that of task 1, and so "
        "on. The last size applies to all remaining tasks.",
    )
    n_0_over_p: Number = Field(
        gt=0, le=1e9, description="Instead of `n_0`: the ratio n_0 / p. Likewise `n_1_over_p`."
    )
    train_fraction: Number = Field(
        gt=0,
        lt=1,
        description="Instead of `n` and `shares`, for a finite data set: the fraction of each "
        "class of each task to train on. At least 2 samples are trained on, and 1 is not.",
    )
    scenario: dict[str, Any] = Field(
        description="Named sets of data keys, sample sizes and scales, which form one axis."
    )
    lam: Penalty = Field(
        alias="lambda",
        description="Task coupling. Small values train the tasks separately; large values pool "
        "them.",
    )
    gamma: Penalty = Field(
        description="Weight of the training loss. Large values mean weak regularisation."
    )
    lambda_scale_0: Penalty = Field(
        description="Task 0's lambda is `lambda` times this. `lambda_scale_1` is for task 1, and "
        "so on. Default: 1."
    )
    gamma_scale_0: Penalty = Field(
        description="Task 0's gamma is `gamma` times this, which weights its training loss. "
        "`gamma_scale_1` is for task 1, and so on. Default: 1."
    )
    seed: Integer = Field(
        ge=0,
        lt=2**53,
        description="A number of seeds, counted from 0; a list of seeds; or `{precision, most}`. "
        "0 computes only the theory.",
    )


class Precision(Section):
    """`seed: {precision, most}`: add seeds until the standard error is at most `precision`.

    `most` is the maximum number of seeds.
    """

    precision: Number = Field(
        gt=0,
        description="Target Monte Carlo standard error, for each LS-SVM cell and each learner, in "
        "the units of the test error.",
    )
    most: Integer = Field(ge=2, le=10**6, description="Maximum number of seeds per setting.")
