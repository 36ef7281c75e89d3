"""Checking whether the tasks of a study's tables share samples, which results do not record."""

import numpy as np

from mtlsim.data.file import TableModel
from mtlsim.study import Study
from mtlsim.summary.reductions import DISJOINT_TASKS_ATTRIBUTE


def describe_shared_samples(study: Study) -> dict[str, int]:
    """Return the attributes that mark a study whose tables have no sample in two tasks.

    They are empty for tables without duplicate rows or groups, whose stored attributes imply it.
    """
    models = {id(s.model): s.model for s in study.settings if s.dimensions.pool_sizes}.values()
    is_implied = True
    for model in models:
        if not isinstance(model, TableModel):
            return {}
        table = model.load_table()
        ids = table.sample_ids
        _, first_rows, inverse = np.unique(ids, return_index=True, return_inverse=True)
        if (table.task[first_rows][inverse] != table.task).any():
            return {}
        is_implied &= len(first_rows) == len(ids) and not model.group_column
    return {} if is_implied else {DISJOINT_TASKS_ATTRIBUTE: 1}
