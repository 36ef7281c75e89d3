"""The linear algebra that Theorem 1 needs, as protocols for each kind of covariance.

`theorem` defines the resolvent G, the matrices S_g, T and U, and the groups g = (task i, label j).
alpha is the task penalty and a0 the shared penalty. G is never formed. With

    B_i = sum_j loads_ij Sigma_ij
    F_i = alpha (B_i + alpha I)^-1,     E = (a0 I + sum_i B_i F_i)^-1

its blocks are G_il = F_i E F_l + [i = l] F_i / alpha. In array shapes, m is the number of
coordinates of a mean difference, and c indexes the label-gap vectors that are solved together.

The label axis may have any length. In regression it has length 1, and U is not used.
"""

from typing import Protocol

from mtlsim.core.arrays import Array


class Resolvent(Protocol):
    """The resolvent G, for a batch of (lambda, gamma) pairs.

    G is the inverse of the penalty matrix plus a weighted sum of the class covariances. It is the
    deterministic equivalent of the inverse in the LS-SVM's normal equations.
    """

    @property
    def algebra(self) -> CovarianceAlgebra: ...

    @property
    def traces(self) -> Array:
        """The trace of each class's covariance times this resolvent.

        The shape is [pair, task, label], for each (lambda, gamma) pair.
        """

    @property
    def second_traces(self) -> Array:
        """T_gh = tr(S_g G S_h G), for class covariances S_g and S_h and this resolvent G.

        The shape is [pair, class, class], for each (lambda, gamma) pair and all tasks' classes.
        """

    def compute_mean_difference_forms(self) -> Array:
        """Return U' G U, for this resolvent G and the tasks' class-mean differences U.

        The shape is [pair, variant, task, task]. A pair is one (lambda, gamma), and a variant is
        one set of class means (one value of beta).
        """

    def compute_weights(self, a: Array) -> Array:
        """Return classifier weights: this resolvent times a combination of class-mean differences.

        `a` [pair, variant, task, combination] holds the coefficient of each task's difference, for
        each (lambda, gamma) pair and variant (value of beta). The result adds a coordinate axis.
        """

    def apply_factors(self, vectors: Array) -> tuple[Array, Array]:
        """Return L_i v and D_i v, where this resolvent has the blocks L_i' L_l + [i = l] D_i.

        `vectors` [variant, task, vector, coordinate] holds the vectors v of each task i. Both
        results add a leading axis for the (lambda, gamma) pairs.
        """

    def apply_transposed_factors(self, vectors: Array) -> Array:
        """Return L_i' v for each task i, with L as in `apply_factors`.

        `vectors` is [pair, variant, vector, coordinate]. The result adds a task axis before
        `vector`.
        """


class CovarianceAlgebra(Protocol):
    """A population's class covariances and class-mean differences, and operations on them."""

    @property
    def mean_differences(self) -> Array:
        """Each task's mean of class +1 minus its mean of class -1, [variant, task, coordinate].

        A variant is one set of class means (one value of beta).
        """

    def compute_resolvent(
        self, loads: Array, task_penalty: Array, shared_penalty: Array
    ) -> Resolvent:
        """Return (the LS-SVM's penalty matrix + a weighted sum of the class covariances)^-1.

        `loads` [pair, task, label] holds the weight of each covariance. `task_penalty` and
        `shared_penalty` define the penalty matrix, with one entry for each (lambda, gamma) pair.
        `task_penalty` is [pair, task] if the tasks have different penalties.
        """

    def compute_quadratic_forms(self, w: Array) -> Array:
        """Return u' Sigma v for each class covariance Sigma and all weight vectors u, v in `w`.

        `w` [..., task, c, m] holds c vectors of m coordinates for each task. The result is [...,
        task, label, c, c].
        """
