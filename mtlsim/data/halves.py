"""Two disjoint halves of a seed's test set: one selects a grid point, the other evaluates it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import batched

import numpy as np

from mtlsim.core.arrays import Array, IntegerArray
from mtlsim.core.random_streams import StreamPurpose, make_rng
from mtlsim.data.empirical import TestRows, count_strata, evaluate_fits
from mtlsim.problem.class_fits import ClassFits
from mtlsim.problem.fits import Fits

UNASSIGNED = -1


@dataclass(frozen=True)
class Halves:
    """A split of a test set in two: one half selects hyperparameters, the other evaluates them.

    `indices` has one array per entry of `classes`, which gives the half that each test row is in:
    0, 1 or UNASSIGNED.
    """

    classes: Sequence[TestRows]
    indices: list[IntegerArray]

    @classmethod
    def from_test_classes(cls, classes: Sequence[TestRows], seed: int) -> Halves:
        """Split the test rows of `classes` into two random halves, determined by `seed`.

        Each task is split separately, because each selects its own best hyperparameters.
        """
        indices: list[IntegerArray] = []
        # Lower keys belong to the streams that add noise to the test rows of each label.
        stream_key = max(2, count_strata(classes))
        for task_classes in batched(classes, count_strata(classes), strict=True):
            rng = make_rng(StreamPurpose.TESTING, seed, task_classes[0].task, stream_key)
            class_ids = [rows.ids[rows.selection] for rows in task_classes if rows.ids is not None]
            indices += assign_halves(class_ids, rng)
        return cls(classes, indices)

    def get_task_indices(self, task: int) -> IntegerArray:
        """Return the test-set half (0, 1 or UNASSIGNED) of each test row of `task`.

        The rows are in the order of `TrainTestSplit.build_test_sample()`.
        """
        stratum_count = count_strata(self.classes)
        return np.concatenate(self.indices[stratum_count * task : stratum_count * (task + 1)])

    def compute_errors(self, fits: Fits | ClassFits) -> Array:
        """Return the balanced error of the classifiers `fits` on each half of the test set.

        The shape is [pair, variant, task, half]. A pair is one (lambda, gamma), and a variant is
        one value of beta. A task with too few test samples to split has NaN.
        """
        errors = np.full((*fits.intercepts.shape[:3], 2), np.nan)
        for half in range(2):
            classes = [
                replace(
                    test_class,
                    selection=np.arange(len(test_class.rows))[test_class.selection][
                        indices == half
                    ],
                )
                for test_class, indices in zip(self.classes, self.indices, strict=True)
                if UNASSIGNED not in indices
            ]
            if tasks := [test_class.task for test_class in classes if not test_class.label]:
                class_errors = evaluate_fits(classes, fits).error[..., tasks, :]
                errors[..., tasks, half] = class_errors.mean(axis=-1)
        return errors


def assign_halves(
    class_ids: Sequence[IntegerArray], rng: np.random.Generator
) -> list[IntegerArray]:
    """Assign each test row of one task's classes to half 0 or 1, by its sample id in `class_ids`.

    Rows with the same id are in the same half, and each class is divided as evenly as possible. If
    any class has fewer than two ids, every row is UNASSIGNED.
    """
    ids, inverse = np.unique(np.concatenate(class_ids), return_inverse=True)
    id_indices = np.split(inverse, np.cumsum(list(map(len, class_ids)))[:-1])
    is_member = np.array([np.bincount(indices, minlength=len(ids)) > 0 for indices in id_indices])
    halves = np.full(len(ids), UNASSIGNED)
    if is_member.sum(axis=1).min() >= 2:
        is_shared = is_member.sum(axis=0) > 1
        halves[is_shared] = rng.permutation(is_shared.sum()) % 2
        # Assign the ids that occur in only one class. If an odd number of a class's ids are shared,
        # half 0 got the extra one, so the offset starts these at half 1 to balance the sizes.
        for in_class in is_member:
            offset, is_unshared = (in_class & is_shared).sum(), in_class & ~is_shared
            halves[is_unshared] = (offset + rng.permutation(is_unshared.sum())) % 2
    return [halves[indices] for indices in id_indices]
