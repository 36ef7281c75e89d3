"""The mean and covariance of X = V' (W + Z)^-1 V for Gaussian classes, to order 1/p.

W is the within-class scatter matrix: Wishart, with nu_g = n_g - 1 degrees of freedom in group g.
Z is a penalty matrix, and there are k tasks. For task i, V has k + 2 columns: each task's
difference of sample means, and mu_ij minus the task's sample mean for both labels j. So
V = Vbar + sum_g eps_g L_g', where eps_g ~ N(0, S_g / n_g) is independent of W. Let
N_g = L_g L_g' / n_g. For two penalties Z and Z', with the G, S_g and delta of `theory.theorem`
evaluated at the counts nu,

    T_gh = tr(S_g G S_h G'),     d = nu / ((1 + delta) (1 + delta'))
    Lambda = (I - T diag(d))^-1,     K = diag(d) Lambda,     F_g = Vbar' G S_g G' Vbar

    Y[cd, ef] = sum_gh K_gh F_g[ce] F_h[df] + (Lambda T)_gh N_g[ce] N_h[df]
                       + Lambda_gh (N_g[ce] F_h[df] + F_h[ce] N_g[df])

and Cov(X[cd], X'[ef]) = Y[cd, ef] + Y[cd, fe]. With Z' = Z, the mean is X0 + X1:

    B = sum_gh K_gh G S_g G S_h G,     theta_g = sum_h K_gh T_gh / (1 + delta_g)
    delta1 = Lambda (tr(S_g B) - T theta),     G1 = B - G sum_g (theta_g - d_g delta1_g) S_g G
    X0 = Vbar' G Vbar + sum_g delta_g N_g,     X1 = Vbar' G1 Vbar + sum_g delta1_g N_g

Z is the LS-SVM's penalty minus t S_ij, and Z' is that penalty minus t' S_ij'. Every array here ends
with the axes [label j, label j', task i] and two cell axes. In subscripts, g and h are groups, l,
m and n are tasks, u and v are labels, c and e are columns of V, and y and z are probe vectors. In a
`BlockOperators` matrix, b is the block, and r, s and t are indices within it.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from mtlsim.core.arrays import Array, IntegerArray
from mtlsim.problem import LABELS
from mtlsim.theory.algebra import Resolvent
from mtlsim.theory.refined.dual_numbers import (
    CONSTANT_TERM,
    T_PRIME_TERM,
    T_TERM,
    DualArray,
    append_axes,
    invert_matrices,
)
from mtlsim.theory.refined.operators import BlockOperators
from mtlsim.theory.refined.resolvent_correction import (
    compute_resolvent_correction,
    differentiate_fixed_point,
)


class _PenaltyTerms(NamedTuple):
    """The fixed point delta and products with the resolvent G, for one penalty matrix.

    `SG` is each class covariance times G, and `GU` is G times the tasks' mean differences. Each
    field carries its derivative with respect to a perturbation of the penalty.
    """

    delta: DualArray
    shrinkage: DualArray  # 1 / (1 + delta), the factor that scales each class's sample count
    SG: DualArray
    GU: DualArray

    def to_primed(self) -> _PenaltyTerms:
        """Return a copy whose derivatives refer to a second, independent change of the penalty.

        Each derivative is moved from the `DualArray` key `T_TERM` to `T_PRIME_TERM`, and its two
        label axes are swapped. Multiplying the copy by the original then gives mixed derivatives.
        """
        return _PenaltyTerms._make(
            DualArray(
                {
                    CONSTANT_TERM: field.terms[CONSTANT_TERM],
                    T_PRIME_TERM: field.terms[T_TERM].swapaxes(-5, -4),
                }
            )
            for field in self
        )


class InverseWishartMoments:
    """The mean and covariance of X = V' (W + Z)^-1 V, which determines the test error.

    W is the within-class scatter matrix, Z is the penalty matrix, and the columns of V are
    differences of class means. `counts` [task, label] holds the class sizes. `delta` and
    `resolvent` are the theory's fixed point for `counts - 1`, the degrees of freedom of W.
    `move_cell_axes` moves an array's two leading axes, for (lambda, gamma) and beta, to the end.
    """

    def __init__(
        self,
        counts: IntegerArray,
        delta: Array,
        resolvent: Resolvent,
        move_cell_axes: Callable[[Array], Array],
    ) -> None:

        def expand_cell_axes(values: Array) -> Array:
            """Move the leading (lambda, gamma) and beta axes of `values` to the end.

            Three axes of length 1 are inserted before them, to broadcast over [label, label, task].
            """
            return move_cell_axes(values)[..., None, None, None, :, :]

        def split_group_axis(values: Array) -> Array:
            """Split the leading class axis of `values` into a label axis and a task axis.

            The label axis replaces axis -5 and the task axis replaces axis -3, both of length 1.
            """
            values = values.reshape(len(counts), 2, *values.shape[1:-5], 1, *values.shape[-2:])
            return np.ascontiguousarray(np.moveaxis(values, (0, 1), (-3, -5)))

        operators = BlockOperators.from_resolvent(resolvent)
        self._S = DualArray({CONSTANT_TERM: append_axes(operators.S, 5)})
        self._U = expand_cell_axes(operators.U[None])
        self._nu, self._multiplicity = append_axes(counts.ravel() - 1.0, 5), operators.multiplicity
        self._columns, self._N = _build_columns_and_noise(counts)

        delta = expand_cell_axes(delta.reshape(len(delta), 1, -1))
        G = expand_cell_axes(operators.G[:, None])
        shrinkage, traces = 1 / (1 + delta), expand_cell_axes(resolvent.second_traces[:, None])
        self._Lambda = invert_matrices(
            append_axes(np.eye(counts.size), 5) - traces * self._nu * shrinkage**2
        )
        direction = split_group_axis(self._Lambda)
        dual_G, dual_delta, dual_shrinkage = differentiate_fixed_point(
            G, self._S.terms[CONSTANT_TERM], delta, traces, direction
        )
        self._unprimed = _PenaltyTerms(
            dual_delta,
            dual_shrinkage,
            self._S.contract_with("gbrs,bst->gbrt", dual_G),
            dual_G.contract_with("brs,bsxl->brxl", self._U),
        )
        primed = self._unprimed.to_primed()
        self._coupling = self._compute_coupling(primed)
        self._F = self._compute_signal_forms(primed)

    def compute_mean(self) -> tuple[DualArray, DualArray]:
        """Return the two terms of E[X] = X0 + X1: the asymptotic value and its correction.

        X = V' (W + Z)^-1 V, for the scatter matrix W, the penalty matrix Z and the class-mean
        differences V. X1 is of order 1 / (feature count). Both start with X's row and column axes.
        """
        unprimed = self._unprimed
        # `_coupling` is a symmetric function f(Z1, Z2) of two penalty matrices, with both partial
        # derivatives. Here Z1 = Z2, so the total derivative is twice the partial derivative in Z1.
        traces, d, Lambda = (
            DualArray({CONSTANT_TERM: x.terms[CONSTANT_TERM], T_TERM: 2 * x.terms[T_TERM]})
            for x in self._coupling
        )
        # G1 omits its leftmost factor G, which `GU` supplies when it is multiplied in.
        G1, delta1, _ = compute_resolvent_correction(
            unprimed.SG, unprimed.shrinkage, traces, d, Lambda, self._multiplicity
        )

        def compute_form(vectors: DualArray | Array, delta: DualArray) -> DualArray:
            """Return one term of `compute_mean`'s result: a signal part plus a sampling-noise part.

            The signal part is C' U' G `vectors` C, for the tasks' class-mean differences U, the
            resolvent G and the coefficients C = `self._columns`. The noise part is the sum over
            classes of `delta[class]` times `self._N[class]`, the noise of that class's sample mean.
            """
            task_forms = unprimed.GU.contract_with("brxl,brxm->lm", vectors)
            inner = task_forms.contract_with("lm,me->le", self._columns)
            signal = inner.contract_with("le,lc->ce", self._columns)
            return signal + delta.contract_with("g,gce->ce", self._N)

        return compute_form(self._U, unprimed.delta), compute_form(
            G1.contract_with("brs,bsxl->brxl", self._U), delta1
        )

    def compute_covariance(self, term: int, left: Array, right: Array) -> Array:
        """Return the covariance of X @ `left` with X @ `right`, or a derivative of it.

        X = V' (W + Z)^-1 V, for the scatter matrix W, the penalty matrix Z and the class-mean
        differences V. `term` is the `DualArray` key that selects the derivative with respect to Z.
        `left` and `right` hold vectors as columns; if they have one row per task, only the leading
        block of X is used. The result is [row of X, left vector, row of X, right vector].
        """
        F, traces, d, Lambda = (x.truncate_terms(term) for x in (self._F, *self._coupling))
        N = DualArray({CONSTANT_TERM: self._N[:, : len(left), : len(right)]})
        if len(right) > len(self._columns):
            F = F.contract_with("glm,me->gle", self._columns)
        if len(left) > len(self._columns):
            F = F.contract_with("gle,lc->gce", self._columns)

        def compute_Y(
            subscripts: str, F1: DualArray, N1: DualArray, F2: DualArray, N2: DualArray
        ) -> Array:
            """Return one of the two summands of `compute_covariance`'s result.

            It is a weighted sum, over all pairs of classes, of the products of `F1` or `N1` with
            `F2` or `N2`. Each F is a class's term due to the true class means, and each N its term
            due to the noise in its sample mean. `subscripts` are the einsum subscripts of each
            product.
            """
            N_weights = Lambda.contract_with(
                "gh,hvw->gvw", F2 + traces.contract_with("gh,hvw->gvw", N2)
            )
            F_weights = d[:, None, None] * N_weights + N2
            F_term = F1.compute_contraction_term(term, subscripts, F_weights)
            return F_term + N1.compute_contraction_term(term, subscripts, N_weights)

        Fz, Nz = (x.contract_with("gce,ez->gcz", right) for x in (F, N))
        yF, yN, yFz, yNz = (x.contract_with("gce,cy->gye", left) for x in (F, N, Fz, Nz))
        return compute_Y("gce,gyz->cyez", F, N, yFz, yNz) + compute_Y(
            "gcz,gye->cyez", Fz, Nz, yF, yN
        )

    def _select_task_rows(self, operators: DualArray) -> DualArray:
        """Return the rows of each class's task in `operators` [class, block, row, column].

        The other rows of a product that starts with S_g are zero. The result is [task, label,
        block, row, column's task, column], with rows and columns counted within their task.
        """
        k = len(self._columns)

        def select_rows(term: Array) -> Array:
            _, block_count, size, _, *cell_shape = term.shape
            by_task = term.reshape(k, 2, block_count, *(k, size // k) * 2, *cell_shape)
            return np.einsum("lublr...->lubr...", by_task)

        return operators.map_terms(select_rows)

    def _compute_signal_forms(self, primed: _PenaltyTerms) -> DualArray:
        """Return U' G S_g G' U [class, task, task], where G' is the resolvent of `primed`."""
        k = len(self._columns)
        GU, primed_GU = (
            terms.GU.map_terms(lambda term: term.reshape(len(term), k, -1, *term.shape[2:]))
            for terms in (self._unprimed, primed)
        )
        SGU = self._select_task_rows(self._S).contract_with("nubrns,bnsxm->nubrxm", primed_GU)
        forms = GU.contract_with("bnrxl,nubrxm->nulm", SGU)
        return forms.map_terms(lambda term: term.reshape(2 * k, *term.shape[2:]))

    def _compute_coupling(self, primed: _PenaltyTerms) -> tuple[DualArray, DualArray, DualArray]:
        """Return (T, d, Lambda), which couple the resolvents G1 and G2 of two penalty matrices.

        G1 is this object's, and G2 is that of `primed`. T[g, h] = tr(S_g G1 S_h G2) for the
        covariances S of classes g and h. d [class] is the degrees of freedom times both penalties'
        `shrinkage`, and Lambda = (I - T diag(d))^-1.
        """
        SG, primed_SG = map(self._select_task_rows, (self._unprimed.SG, primed.SG))
        traces = SG.contract_with("lubrms,mvbslr->lumv", primed_SG).map_terms(
            lambda term: self._multiplicity * term.reshape(len(self._nu), -1, *term.shape[4:])
        )
        d = self._unprimed.shrinkage * primed.shrinkage * self._nu
        constant_Lambda = DualArray({CONSTANT_TERM: self._Lambda})
        perturbation = DualArray(
            {key: term for key, term in (traces * d).terms.items() if key != CONSTANT_TERM}
        )
        step = constant_Lambda.contract_with("gh,hv->gv", perturbation)
        # (I - step)^-1 = I + step + step^2 exactly: `step` is a dual number with only derivative
        # terms, in two variables that each square to zero, so its third power vanishes.
        series = step + step.contract_with("gh,hv->gv", step)
        return traces, d, series.contract_with("gh,hv->gv", constant_Lambda) + constant_Lambda


def _build_columns_and_noise(counts: IntegerArray) -> tuple[Array, Array]:
    """Return the mean and the sampling noise of the matrix V of class-mean differences.

    V has a column for each task's difference of sample means, and one for each of the target task's
    two true class means minus that task's sample mean. The first result [task, column] gives each
    column's expectation as coefficients of the tasks' true mean differences. The covariance of two
    columns is the sum of the class covariances, weighted by the second result [class, column,
    column]. `counts` [task, label] holds the class sizes.
    """
    k, class_fractions = len(counts), counts / counts.sum(axis=1, keepdims=True)
    task_indices = np.arange(k)
    columns = np.tile(np.eye(k, k + 2), (k, 1, 1))
    L = np.tile(columns[:, :, None], (1, 1, 2, 1)) * LABELS[:, None]
    columns[task_indices, task_indices, k:] = LABELS * class_fractions[:, ::-1]
    L[task_indices, task_indices, :, k:] = -class_fractions[..., None]
    L = (L / np.sqrt(counts)[..., None]).reshape(k, 2 * k, k + 2)
    columns, N = np.moveaxis(columns, 0, -1), np.einsum("igc,ige->gcei", L, L)
    return columns[..., None, None, :, None, None], N[..., None, None, :, None, None]
