"""The traces and quadratic forms of the test covariances, where they differ from training's."""

from dataclasses import replace

import numpy as np

from mtlsim.core.arrays import Array
from mtlsim.problem import Covariance
from mtlsim.problem.covariances import concatenate_strata
from mtlsim.theory.algebra import CovarianceAlgebra, Resolvent
from mtlsim.theory.batches import build_algebra
from mtlsim.theory.dense import DenseResolvent
from mtlsim.theory.diagonal import DiagonalResolvent


class CovarianceShift:
    """The `test` covariances, for resolvents of the `training` covariances of `p` features.

    Both must have one representation, as `unify_covariances` returns them.
    """

    def __init__(self, training: Covariance, test: Covariance, p: int) -> None:
        self.test_algebra = build_algebra(test, p)
        self._joint_algebra = build_algebra(concatenate_strata(test, training), p)

    def bind_test_covariances(self, resolvent: Resolvent) -> Resolvent:
        """Return the same G as `resolvent`, whose traces use the test covariances."""
        return _replace_algebra(resolvent, self.test_algebra)

    def compute_test_traces(self, resolvent: Resolvent) -> Array:
        """Return tr(S_g G S_h G), [pair, g, h], with the test S_g and the training S_h."""
        pair_count, task_count, stratum_count = resolvent.traces.shape
        joint = _replace_algebra(resolvent, self._joint_algebra)
        traces = np.reshape(joint.second_traces, (pair_count, *(task_count, 2, stratum_count) * 2))
        return traces[:, :, 0, :, :, 1].reshape(pair_count, task_count * stratum_count, -1)


def _replace_algebra(resolvent: Resolvent, algebra: CovarianceAlgebra) -> Resolvent:
    """Return the same G as `resolvent`, whose traces use the covariances of `algebra`."""
    if isinstance(resolvent, DenseResolvent):
        return replace(resolvent, algebra=algebra, arguments=None)  # type: ignore[arg-type]
    assert isinstance(resolvent, DiagonalResolvent)
    return replace(resolvent, algebra=algebra)  # type: ignore[arg-type]
