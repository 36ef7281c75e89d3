"""Reserved test sets, for classes that share samples, as when tasks label the same rows.

Classes draw their training samples in turn, so earlier classes can exhaust the samples of a later
class. Where that is possible, a test set is reserved first, and classes may share training samples.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
lazy from scipy import sparse

from mtlsim.core.arrays import IntegerArray
from mtlsim.core.random_streams import StreamPurpose, make_rng

_TEST_FRACTION = 0.2
_MAX_ATTEMPTS = 20


class ClassMembership:
    """An index of the classes that each sample belongs to, built from each class's sample `ids`.

    Tasks can share samples, so their training sets together could use up a class. This index
    reserves test samples to prevent that.
    """

    def __init__(self, ids: Sequence[IntegerArray]) -> None:
        self._ids = [np.unique(class_ids) for class_ids in ids]
        self.sizes = np.array([len(class_ids) for class_ids in self._ids])
        samples = np.concatenate(self._ids)
        self._class_counts = np.bincount(samples)  # by sample id, how many classes contain it
        self._is_disjoint = self._class_counts.max() == 1
        if not self._is_disjoint:
            classes = np.repeat(np.arange(len(ids)), self.sizes)
            self._matrix = sparse.csr_array((np.ones_like(samples), (samples, classes)))
            self._overlaps = (self._matrix.T @ self._matrix).toarray()
            np.fill_diagonal(self._overlaps, 0)
            self._shared_counts = self._matrix.T @ (self._class_counts > 1)

    def can_split(self, counts: IntegerArray) -> bool:
        """Return whether every seed can train on `counts` [task, label] and test every class."""
        if (counts.ravel() >= self.sizes).any():
            return False
        return not self._can_exhaust_class(counts) or self._find_test_set(0, counts) is not None

    def reserve_test_samples(self, seed: int, counts: IntegerArray) -> NDArray[np.bool_]:
        """Return the test set of `seed` as a mask over sample ids.

        The mask is all False if no reservation is needed, because training on `counts` [task,
        label] samples always leaves every class a test sample.
        """
        if not self._can_exhaust_class(counts):
            return np.zeros(len(self._class_counts), bool)
        # The random search can fail if classes have almost no spare samples. It then falls back to
        # seed 0, for which `can_split` has verified that it succeeds.
        for search_seed in (seed, 0):
            if (reserved := self._find_test_set(search_seed, counts)) is not None:
                return reserved
        raise ValueError(
            f"The training counts={counts.tolist()} leave no test set in classes of "
            f"{self.sizes.tolist()} samples."
        )

    def _can_exhaust_class(self, counts: IntegerArray) -> bool:
        """Return whether training on `counts` [task, label] samples could use up some class.

        That can happen if other classes train on the samples that they share with it.
        """
        if self._is_disjoint:
            return False
        taken_by_others = np.minimum(self._overlaps, counts.ravel()).sum(axis=1)
        demand = counts.ravel() + np.minimum(taken_by_others, self._shared_counts)
        return bool((demand >= self.sizes).any())

    def _find_test_set(self, seed: int, counts: IntegerArray) -> NDArray[np.bool_] | None:
        """Return a random mask of test samples that leaves `counts` [task, label] for training.

        Return None if `_MAX_ATTEMPTS` draws from `seed` all fail.
        """
        rng = make_rng(StreamPurpose.TESTING, seed)
        for _ in range(_MAX_ATTEMPTS):
            if (reserved := self._draw_test_set(rng, self.sizes - counts.ravel())) is not None:
                return reserved
        return None

    def _draw_test_set(
        self, rng: np.random.Generator, spare_counts: IntegerArray
    ) -> NDArray[np.bool_] | None:
        """Return a random mask over sample ids to test on, or None if a class gets no test sample.

        `spare_counts` [class] is the most test samples that each class can give: its size minus its
        training count.
        """
        reserved = np.zeros(len(self._class_counts), bool)
        remaining = spare_counts.copy()
        starts, class_indices = self._matrix.indptr, self._matrix.indices

        def reserve_sample(sample: int) -> bool:
            """Reserve `sample` if all its classes have spare samples, and report success."""
            classes = class_indices[starts[sample] : starts[sample + 1]]
            if reserved[sample] or not remaining[classes].all():
                return False
            remaining[classes] -= 1
            reserved[sample] = True
            return True

        for class_index in np.argsort(spare_counts, kind="stable"):
            has_test_sample = remaining[class_index] < spare_counts[class_index]
            if not has_test_sample and not any(
                map(reserve_sample, rng.permutation(self._ids[class_index]))
            ):
                return None
        samples = np.flatnonzero((self._class_counts > 0) & ~reserved)
        target_count = int(_TEST_FRACTION * np.count_nonzero(self._class_counts))
        candidates = rng.permutation(samples)[: max(target_count - reserved.sum(), 0)]
        if (self._matrix[candidates].sum(axis=0) <= remaining).all():
            reserved[candidates] = True
        else:
            for sample in candidates:
                reserve_sample(sample)
        return reserved
