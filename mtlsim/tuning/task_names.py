"""Lookup of the task names of new samples among the tasks of a trained model."""

import re
from collections.abc import Sequence

import numpy as np

from mtlsim.core.arrays import IntegerArray
from mtlsim.core.errors import InputError
from mtlsim.data.tables.options import normalise_name
from mtlsim.tuning.scorer import UNSEEN_TASK


def find_task_indices(names: Sequence[object], trained_names: Sequence[object]) -> IntegerArray:
    """Return the index in `trained_names` of each of `names`, or `UNSEEN_TASK`.

    Raise InputError for a different spelling of a trained name, which would otherwise be scored
    silently as an unseen task.
    """
    indices = {name: index for index, name in enumerate(trained_names)}
    if unseen_names := [name for name in dict.fromkeys(names) if name not in indices]:
        _reject_respellings(unseen_names, trained_names)
    return np.array([indices.get(name, UNSEEN_TASK) for name in names], np.int64)


def _reject_respellings(unseen_names: Sequence[object], trained_names: Sequence[object]) -> None:
    spellings = {_normalise_spelling(name): name for name in trained_names}
    for name in unseen_names:
        if (trained_name := spellings.get(_normalise_spelling(name))) is not None:
            raise InputError(
                f"Task {name!r} was not seen in training, but {trained_name!r} was. Use the same "
                "spelling, or give a new task a distinct name."
            )


def _normalise_spelling(name: object) -> str:
    """Return a form of `name` that is equal for 1, "01" and "1.0", or for "North" and "north "."""
    text = normalise_name(name.decode(errors="replace") if isinstance(name, bytes) else str(name))
    return re.sub(r"^(-?)0*+(\d*+)([.,]0*+)?$", r"\1\2", text.casefold())
