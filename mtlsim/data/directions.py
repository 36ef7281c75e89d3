"""The study keys that give each task a unit vector: its class mean's or coefficients' direction."""

from collections.abc import Sequence
from typing import Annotated, Any, Self

import numpy as np
from pydantic import (
    AfterValidator,
    Field,
    SerializationInfo,
    SerializerFunctionWrapHandler,
    model_serializer,
    model_validator,
)

from mtlsim.core.arrays import Array
from mtlsim.core.field_types import Integer, Number
from mtlsim.core.random_streams import StreamPurpose, make_rng
from mtlsim.data.model import MAX_TASKS, FixedWidthModel

Norm = Annotated[Number, Field(ge=0, le=1e6)]
_TOLERANCE = 1e-9


def _validate_similarity(rows: list[list[float]]) -> list[list[float]]:
    """Return `rows`, or raise ValueError if they are not a matrix of cosine similarities."""
    hint = "give a row and a column for each task, such as [[1, 0.5], [0.5, 1]]"
    if not 0 < len(rows) <= MAX_TASKS:
        raise ValueError(f"similarity has {len(rows)} rows, not 1 to {MAX_TASKS}; {hint}")
    for index, row in enumerate(rows):
        if len(row) != len(rows):
            raise ValueError(
                f"row {index} of similarity has length {len(row)}, but the row count is "
                f"{len(rows)}; {hint}"
            )
    matrix = np.array(rows)
    if len(asymmetric_entries := np.argwhere(np.abs(matrix - matrix.T) > _TOLERANCE)):
        i, j = asymmetric_entries[0]
        raise ValueError(
            f"similarity[{i}][{j}] is {rows[i][j]}, but similarity[{j}][{i}] is {rows[j][i]}; "
            "make it symmetric"
        )
    diagonal_errors = np.abs(np.diag(matrix) - 1)
    if diagonal_errors.max() > _TOLERANCE:
        i = diagonal_errors.argmax()
        raise ValueError(
            f"similarity[{i}][{i}] is {rows[i][i]}; put 1 on the diagonal, and give the norms of "
            "the vectors as mean_norm or coef_norm"
        )
    if (min_eigenvalue := np.linalg.eigvalsh(matrix)[0]) < -_TOLERANCE:
        raise ValueError(
            f"similarity is not positive semidefinite (an eigenvalue is {min_eigenvalue:.2g}), so "
            "no vectors have these cosines; move the off-diagonal entries towards 0"
        )
    return rows


class TaskDirections(FixedWidthModel):
    """A synthetic model whose tasks are related by the cosines between their directions."""

    beta: Annotated[Number, Field(ge=-1, le=1)] | None = Field(
        None,
        description="Task relatedness β: the cosine between the direction (class mean or "
        "coefficients) of task 0 and that of each other task. More than one task needs this, "
        "`similarity` or `rank`.",
    )
    similarity: Annotated[list[list[Number]], AfterValidator(_validate_similarity)] | None = Field(
        None, description="Instead of `beta`: the matrix of cosines between the tasks' directions."
    )
    rank: Annotated[Integer, Field(ge=1, le=10**4)] | None = Field(
        None,
        description="Instead of `beta`: each task has a pseudo-random direction in the span of "
        "the first `rank` features.",
    )

    @model_validator(mode="after")
    def _validate_relatedness(self) -> Self:
        if self.rank:
            self._validate_keys_with_rank(self.rank)
        elif self.similarity:
            self._validate_keys_with_similarity(self.similarity)
        elif self.beta is None and self.task_count > 1:
            raise ValueError(
                f"beta is missing, and there are {self.task_count} tasks; add it under grid or "
                "data, such as beta: 0.5"
            )
        return self

    def _validate_keys_with_rank(self, rank: int) -> None:
        if self.beta is not None or self.similarity:
            other_key = "similarity" if self.similarity else "beta"
            raise ValueError(f"rank is {rank}, and {other_key} also sets the directions; keep one")
        if rank > self.p:
            raise ValueError(f"rank is {rank}, but p is only {self.p}; lower rank, or raise p")

    def _validate_keys_with_similarity(self, similarity: list[list[float]]) -> None:
        task_count = len(similarity)
        if self.beta is not None:
            raise ValueError(
                f"beta and similarity both set the cosines, and beta is {self.beta:g}; keep one"
            )
        if self.tasks not in (None, task_count):
            raise ValueError(
                f"tasks is {self.tasks}, but similarity is for {task_count} tasks; remove tasks "
                f"or set it to {task_count}"
            )
        if self.shares and len(self.shares) > task_count:
            raise ValueError(
                f"shares has {len(self.shares)} rows, but similarity is for {task_count} tasks; "
                "remove rows of shares"
            )
        if (rank := _compute_cholesky_factor(similarity).shape[1]) > self.p:
            raise ValueError(
                f"p is {self.p}, but similarity needs {rank} dimensions; raise p to {rank}"
            )

    @model_serializer(mode="wrap")
    def _include_implied_tasks(
        self, serialise: SerializerFunctionWrapHandler, info: SerializationInfo
    ) -> dict[str, Any]:
        """Serialise the model, adding the task count `tasks` if only the study's grid implies it.

        The grid does so with per-task sample sizes `n_0`, `n_1`, ... A model that is rebuilt from
        the serialised keys has no access to the grid, and would otherwise have too few tasks.
        """
        is_implied = self._min_task_count > self.default_task_count
        if is_implied and not (self.tasks or self.similarity or info.exclude_unset):
            return serialise(self) | {"tasks": self.task_count}
        return serialise(self)

    @property
    def task_count(self) -> int:
        return len(self.similarity) if self.similarity else super().task_count

    @property
    def has_implied_task_count(self) -> bool:
        return not (self.tasks or self.similarity)

    def get_identity(self) -> dict[str, Any]:
        identity = super().get_identity() | {"tasks": self.task_count}
        if not self.rank:  # omitted, so that cache keys from before it existed stay valid
            del identity["rank"]
        return identity

    def count_directions(self) -> int:
        """Return the number of orthogonal vectors from which the directions are built."""
        if self.similarity:
            return _compute_cholesky_factor(self.similarity).shape[1]
        return self.rank or self.task_count

    def compute_directions(self, betas: Sequence[float], u: Array | None = None) -> Array:
        """Return the tasks' unit vectors [len(betas), task, m] in the first m features.

        They are mu_0 = u_0 and mu_i = beta u_0 + sqrt(1 - beta^2) u_i, where `u` defaults to
        `_compute_unit_directions`. Empty `betas` selects `self.beta`. `similarity` or `rank`
        replaces beta.
        """
        if self.rank:
            rngs = (make_rng(StreamPurpose.MEANS, self.rank, i, 0) for i in range(self.task_count))
            mu = np.array([rng.standard_normal(self.rank) for rng in rngs])
            return np.tile(mu / np.linalg.norm(mu, axis=1, keepdims=True), (len(betas) or 1, 1, 1))
        u = self._compute_unit_directions() if u is None else u
        if self.similarity:
            L = _compute_cholesky_factor(self.similarity)
            basis, triangle = np.linalg.qr(u[: L.shape[1]].T)
            return np.tile(L @ (basis * np.sign(np.diag(triangle))).T, (len(betas) or 1, 1, 1))
        beta = np.array(betas or [self.beta or 0.0])[:, None, None]
        mu = beta * u[0] + np.sqrt(1 - beta**2) * u
        mu[:, 0] = u[0]
        return mu

    def _compute_unit_directions(self) -> Array:
        """Return the unit vectors [task, m] from which the directions are built.

        They cover the first m <= p features. Those of tasks 1, 2, ... are orthogonal to that of
        task 0, and also to each other if the feature count p is at least twice the task count.
        """
        task_count = self.task_count
        if 2 * task_count <= self.p:
            u = np.repeat(np.eye(task_count), 2, axis=1)
        else:
            u = np.zeros((task_count, self.p))
            u[0, :2] = 1
            for task in range(1, task_count):
                u[task] = make_rng(StreamPurpose.MEANS, self.p, task).standard_normal(self.p)
                u[task, :2] -= u[task, :2].mean()
        return u / np.linalg.norm(u, axis=1, keepdims=True)


def _compute_cholesky_factor(similarity: list[list[float]]) -> Array:
    """Return the lower Cholesky factor [task, rank] of the possibly singular `similarity`."""
    eigenvalues, eigenvectors = np.linalg.eigh(np.array(similarity))
    is_nonzero = eigenvalues > _TOLERANCE / 1000
    L = np.linalg.qr((eigenvectors[:, is_nonzero] * np.sqrt(eigenvalues[is_nonzero])).T).R.T
    return L * np.where(np.diag(L) < 0, -1, 1)
