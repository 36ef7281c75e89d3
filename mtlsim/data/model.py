"""The base classes of a data model: the keys under a study's `data`."""

import re
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Self

from pydantic import (
    Field,
    PrivateAttr,
    SerializerFunctionWrapHandler,
    ValidationInfo,
    model_serializer,
    model_validator,
)

from mtlsim.core.arrays import Array, IntegerArray
from mtlsim.core.errors import InputError
from mtlsim.core.field_types import (
    Integer,
    Number,
    OneOrPerTask,
    PerClass,
    Section,
    broadcast_to_tasks,
    validate_class_rows,
)
from mtlsim.data.label_noise import LabelNoise
from mtlsim.data.source import Source
from mtlsim.problem.targets import BINARY, CONTINUOUS, TargetType
lazy from mtlsim.user_code import UserCode

MAX_TASKS = 256
MAX_CLASSES = 100
ClassCount = Annotated[Integer, Field(ge=2, le=MAX_CLASSES)]


@dataclass(frozen=True)
class DataDimensions:
    """The sizes of a model's data, known without generating it, for estimating a study's cost."""

    task_count: int
    p: int
    covariance_kind: str  # "isotropic", "diagonal", "commuting", "dense" or "unknown"
    test_row_count: int = 0  # rows that each classifier is tested on; 0 if errors are exact
    moment_row_count: int = 0  # rows that the moments are estimated from; 0 if they are exact
    pool_sizes: list[list[int]] | None = None  # samples [task, label] of a finite data set


class DataModel(Section):
    """The `data` section of a study, with one value chosen for each key that the grid varies."""

    model: str = Field(description="The name of the data model.")
    shares: PerClass[Annotated[Number, Field(gt=0)]] | None = Field(
        None,
        description="The proportions in which the n training samples are divided: a row for each "
        "task, an entry for each class. The last row repeats as needed. Default: equal.",
    )

    # Increment this when the model's rows or moments change, to invalidate stored results.
    version: ClassVar[int] = 1
    # The name of a parameter, such as beta, that only moves the class means, so that one draw of
    # the noise serves all its values. Each value is called a variant.
    variant_parameter: ClassVar[str | None] = None
    # Whether the model's `Source` can draw the training data of several seeds in one call.
    supports_seed_batches: ClassVar[bool] = False
    has_theory: ClassVar[bool] = True  # whether the LS-SVM's error can be predicted

    @abstractmethod
    def get_dimensions(self) -> DataDimensions: ...

    @abstractmethod
    def build_source(self, variant_values: Sequence[float]) -> Source:
        """Return the data generator for `variant_values`, the values of `variant_parameter`.

        That parameter, such as beta, only moves the class means. If `variant_values` is empty, the
        model's field of that name is used.
        """

    @abstractmethod
    def get_provenance(self) -> dict[str, str]:
        """Return metadata to save with the results, such as how the class moments were obtained."""

    def get_target_type(self) -> TargetType:
        return BINARY

    def get_shares(self) -> list[list[float]]:
        """Return `shares`, or its default, as rows [task, label]. The last row repeats."""
        return self.shares or [[1.0] * self.get_target_type().stratum_count]

    def get_label_noise(self) -> list[float]:
        """Return the rates of label noise of the first tasks. The last repeats."""
        return [0.0]

    def build_label_noise(self) -> Array | None:
        """Return the rate of label noise of each task, or None if all are 0."""
        rates = broadcast_to_tasks(self.get_label_noise(), self.get_dimensions().task_count)
        return rates if rates.any() else None

    def validate_class_keys(self) -> None:
        """Raise InputError unless `shares` and `label_noise` suit the number of classes."""
        if (class_count := self.get_target_type().stratum_count) == 1:
            return
        if self.shares:
            try:
                validate_class_rows(self.shares, class_count)
            except ValueError as error:
                text = re.sub(r"\.0\b", "", str(self.shares))
                raise InputError(f"data.shares: {text} is not allowed; {error}.") from None
        if (rate := max(self.get_label_noise())) >= (class_count - 1) / class_count:
            raise InputError(
                f"data.label_noise: {rate:g} is not allowed; with {class_count} classes, use a "
                f"rate below {class_count - 1}/{class_count}. At that limit, a label says nothing "
                "about the true class."
            )

    def validate_data(self, counts: IntegerArray) -> None:
        """Raise InputError if the model cannot supply the training `counts` [task, label]."""

    def get_identity(self) -> dict[str, Any]:
        """Return the values that determine the data, which are hashed into the cache key.

        They exclude the training sample sizes and the parameter named by `variant_parameter` (such
        as beta). `Setting` adds those to the key as needed, with the class count and the label
        noise. A model with the key `test` adds it here.
        """
        excluded_keys = {"shares", "classes", "label_noise", "test", self.variant_parameter or ""}
        return self.model_dump(mode="json", exclude=excluded_keys)

    def needs_download(self) -> bool:
        return False

    def download_data(self) -> None:
        raise NotImplementedError

    def get_task_names(self) -> list[str] | None:
        return None

    def get_test_row_count(self) -> int:
        """Return the number of rows in one seed's test sample, over all tasks and classes."""
        return self.get_dimensions().test_row_count

    def bind_arguments(self) -> dict[str, Any]:
        """Return the arguments of the user's data function by name, defaults included."""
        return {}

    @property
    def code(self) -> UserCode | None:
        """The user's function that defines the data, if there is one."""
        return None

    @property
    def is_gaussian(self) -> bool:
        """Whether every class is Gaussian."""
        return False

    @property
    def student_df(self) -> float | None:
        """The degrees of freedom, if every class has a multivariate Student-t distribution."""
        return None

    @property
    def has_bayes_error(self) -> bool:
        """Whether the least possible error has a closed form, for at least one task."""
        return self.is_gaussian and self.get_target_type().stratum_count <= 2

    @property
    def has_coefficients(self) -> bool:
        """Whether each sample comes with the true coefficients of its tasks."""
        return False

    @property
    def has_label_noise(self) -> bool:
        """Whether any training label may be wrong."""
        return any(self.get_label_noise()) and self.build_label_noise() is not None

    @property
    def has_test_shift(self) -> bool:
        """Whether the test distribution differs from the training distribution."""
        return False

    @property
    def has_one_distribution(self) -> bool:
        """Whether training and test samples have one distribution, as Maurer's bounds assume."""
        return not (self.has_label_noise or self.has_test_shift)

    @property
    def supports_implicit_sampler(self) -> bool:
        """Whether `sampler: implicit` applies: Gaussian classes with identity covariance."""
        return False

    @property
    def has_implied_task_count(self) -> bool:
        """Whether the class means depend on the number of tasks, and the study does not state it.

        A study states it with the key `tasks` or `similarity`. Otherwise it is inferred.
        """
        return False


class LabelledModel(DataModel):
    """A built-in model of classes, whose training labels may be noisy."""

    label_noise: LabelNoise = None

    def get_label_noise(self) -> list[float]:
        return self.label_noise or [0.0]


class ContinuousModel(DataModel):
    """A model with a continuous target, so that each task is a single stratum."""

    shares: OneOrPerTask[Annotated[Number, Field(gt=0)]] | None = Field(  # type: ignore[assignment]
        None,
        description="The proportions in which the n training samples are divided: an entry for "
        "each task. The last entry repeats as needed. Default: equal.",
    )

    def get_target_type(self) -> TargetType:
        return CONTINUOUS

    def get_shares(self) -> list[list[float]]:
        return [[share] for share in self.shares or [1.0]]


class SyntheticModel(DataModel):
    """A model that generates its data, for any number of tasks."""

    tasks: Annotated[Integer, Field(ge=1, le=MAX_TASKS)] | None = Field(
        None,
        description="Number of tasks. Default: the number of rows of `shares`, else 2; and at "
        "least one for each of `n_0`, `n_1` and so on.",
    )
    _min_task_count: int = PrivateAttr(1)

    @model_validator(mode="after")
    def _read_min_task_count(self, info: ValidationInfo) -> Self:
        self._min_task_count = (info.context or {}).get("min_task_count", 1)
        return self

    @model_serializer(mode="wrap")
    def _keep_none_arguments(self, serialise: SerializerFunctionWrapHandler) -> dict[str, Any]:
        """Serialise the None arguments of a user's data function, even under `exclude_none`.

        If one were omitted, the function's default would apply, which need not be None.
        """
        return serialise(self) | {
            key: value for key, value in (self.model_extra or {}).items() if value is None
        }

    @property
    def task_count(self) -> int:
        return self.tasks or max(self.default_task_count, self._min_task_count)

    @property
    def default_task_count(self) -> int:
        return len(self.shares) if self.shares else 2


class FixedWidthModel(SyntheticModel):
    """A synthetic model whose feature count is a study key."""

    p: Integer = Field(ge=2, le=10**9, description="Number of features.")
