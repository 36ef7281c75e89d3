"""Tuning for any number of classes: one binary fit for two, and one for each class otherwise."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mtlsim.core.arrays import Array, IntegerArray
from mtlsim.core.errors import InputError
from mtlsim.problem import Sample
from mtlsim.tuning.multiclass import MulticlassScorer
from mtlsim.tuning.results import TuningResult
from mtlsim.tuning.scorer import Scorer
from mtlsim.tuning.tuner import tune


@dataclass(frozen=True)
class ClassifierFit:
    """The binary fits of a classifier, and the scorer that combines them."""

    results: list[TuningResult]  # [fit]. With two classes, the only fit is that of class index 1
    scorer: Scorer | MulticlassScorer
    margins: Array  # [row, fit], out of fold, or NaN for a row that does not represent its sample
    baseline_margins: Array  # the same for the single-task baselines. All NaN with one task


def tune_one_vs_rest(
    X: Array,
    labels: IntegerArray,
    task: IntegerArray,
    classes: NDArray[Any],
    ids: IntegerArray | None,
    **options: Any,
) -> ClassifierFit:
    """Tune a classifier on the rows of `X`, whose `labels` are indices into `classes`.

    `task` and `ids` have each row's task index and sample id. `options` are passed to `tune`.
    """
    is_multiclass = len(classes) > 2
    results, margins, baseline_margins = [], [], []
    for index in range(len(classes)) if is_multiclass else [1]:
        try:
            sample, order = Sample.from_arrays_with_order(X, np.where(labels == index, 1, -1), task)
            result = tune(
                sample,
                ids=None if ids is None else ids[order],
                class_descriptions=_describe_classes(classes, index),
                **options,
            )
        except InputError as error:
            if not is_multiclass:
                raise
            name = classes.tolist()[index]
            raise InputError(f"For class {name!r} against the rest: {error}") from None
        inverse_order = np.argsort(order)
        results.append(result)
        margins.append(result.collect_margins(len(X))[inverse_order])
        baseline_margins.append(result.collect_margins(len(X), of_baseline=True)[inverse_order])
    scorers, margin_matrix = [result.scorer for result in results], np.column_stack(margins)
    return ClassifierFit(
        results,
        MulticlassScorer.fit(scorers, margin_matrix, labels, task) if is_multiclass else scorers[0],
        margin_matrix,
        np.column_stack(baseline_margins),
    )


def _describe_classes(classes: NDArray[Any], positive_index: int) -> tuple[str, str]:
    """Return how error messages refer to class `positive_index` of `classes`, and to the rest."""
    descriptions = [f"the label {name!r}" for name in classes.tolist()]
    if len(classes) == 1:
        return f"a label other than {classes.item()!r}", descriptions[0]
    rest = descriptions[1 - positive_index] if len(classes) == 2 else "another label"
    return descriptions[positive_index], rest
