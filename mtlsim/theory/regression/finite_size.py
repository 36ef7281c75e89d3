"""The 1/p term of the mean test MSE of regression on Gaussian features.

W_h is task h's centred scatter matrix and Q = (sum_h W_h + Z)^-1. For the penalty Z - t S_i, the
risk of `first_order` is exactly

    risk_i = sigma_i^2 + d/dt E[tr(Z M Z Q) + sum_h sigma_h^2 tr(W_h Q)]     at t = 0

and MSE_i = risk_i (1 + 1 / n_i). `refined.resolvent_correction` gives the 1/p terms of both traces
as dual numbers. The arrays here end with the axes [task i, pair]. Under test shift, S_i is the
test covariance, and the intercept's term risk_i / n_i is that of the training distribution.

The expansion is a series in 1 / m, where m is the distance from the interpolation threshold in
rows. For one isotropic task with the ridge z, m^2 = (nu - p + z)^2 + 4 p z. In general,

    1 / m_h = (Lambda T)_hh / (delta_h (1 + delta_h))

The first omitted term is 1 / m_h^2 times the part of the risk that is due to sampling task h.
"""

from dataclasses import replace

import numpy as np

from mtlsim.core.arrays import Array, IntegerArray
from mtlsim.core.errors import NumericalError
from mtlsim.problem import Hyperparameters
from mtlsim.problem.covariances import scale_covariance
from mtlsim.problem.hyperparameters import TaskScales
from mtlsim.problem.regression import RegressionPopulation
from mtlsim.theory.batches import validate_pairs
from mtlsim.theory.refined.dual_numbers import (
    CONSTANT_TERM,
    T_TERM,
    DualArray,
    append_axes,
    contract_tensors,
    invert_matrices,
)
from mtlsim.theory.refined.operators import BlockOperators
from mtlsim.theory.refined.refinement import FailureReason
from mtlsim.theory.refined.resolvent_correction import (
    compute_resolvent_correction,
    differentiate_fixed_point,
)
from mtlsim.theory.regression.bias import CoefficientFactor, apply_penalty
from mtlsim.theory.regression.first_order import RiskBatch, iter_risks, unify_test_covariance

# Without a ridge, the MSE has a finite variance over training sets only if |nu - p| is at least
# this. The expansion fails where its first omitted term is larger than at that distance.
_MIN_THRESHOLD_DISTANCE = 4


def refine(
    population: RegressionPopulation, counts: IntegerArray, pairs: Hyperparameters
) -> tuple[Array, IntegerArray]:
    """Predict each task's test MSE with its term of order 1/p, for p features.

    Parameters
    ----------
    population, counts, pairs
        As for `predict`.

    Returns
    -------
    tuple of two ndarrays of shape (pairs, variants, tasks)
        The MSE, and a status. It is 0 where the MSE is computed. The MSE is NaN where the status
        is 1 (the expansion fails, near n = p with a weak ridge) or 2 (float64 is insufficient).

    Examples
    --------
    >>> regression.refine(population, counts, pairs)[0][:, 0, 1].round(3)
    array([1.136, 0.751, 0.551])
    """
    population.validate_counts(counts)
    validate_pairs(pairs, len(counts))
    population = unify_test_covariance(population)
    loss_weights = pairs.get_scales(len(counts)).gamma
    if pairs.scales is not None:
        # A loss weight is equivalent to scaling the task's rows and targets by its square root.
        test = population.test_covariance
        population = replace(
            population,
            covariance=scale_covariance(population.covariance, loss_weights),
            noise_variance=loss_weights * population.noise_variance,
            test_covariance=test and scale_covariance(test, loss_weights),
        )
        pairs = replace(pairs, scales=TaskScales(pairs.scales.lam, np.ones(len(counts))))
    factor = CoefficientFactor.from_population(population)
    with np.errstate(all="ignore"):  # an overflow gives NaN, and the reason says so
        error, is_accurate = _predict_solvable_pairs(population, factor, counts, pairs)
    reason = np.where(is_accurate, FailureReason.NONE, FailureReason.EXPANSION)
    reason[~np.isfinite(error)] = FailureReason.NUMERICS
    return np.where(reason == FailureReason.NONE, error / loss_weights, np.nan), reason


def _predict_solvable_pairs(
    population: RegressionPopulation,
    factor: CoefficientFactor,
    counts: IntegerArray,
    pairs: Hyperparameters,
) -> Array:
    """Return the corrected MSE and whether the expansion is accurate, [2, pair, variant, task].

    Both are NaN at each pair whose fixed point cannot be solved.
    """
    result = np.full((2, len(pairs), factor.variant_count, len(counts)), np.nan)
    n, M = counts[:, 0], None
    try:
        for batch in iter_risks(population, factor, counts, pairs, 8 * len(counts) ** 4):
            pair_slice, _, resolvent = batch.fixed_point
            operators = BlockOperators.from_resolvent(resolvent)
            M = factor.build_blocks(*operators.S.shape[1:3]) if M is None else M
            R = apply_penalty(np.eye(len(n)), pairs[pair_slice], population.p)
            arguments = batch, operators, M, R, population.noise_variance, n
            risk, is_accurate = _correct_risk(*arguments)
            error = risk * (1 + 1 / n)
            if batch.test_resolvent:
                test_S = BlockOperators.from_resolvent(batch.test_resolvent).S
                test_risk, is_test_accurate = _correct_risk(*arguments, test_S)
                error, is_accurate = test_risk + risk / n, is_accurate * is_test_accurate
            result[:, pair_slice] = error, is_accurate
    except NumericalError, np.linalg.LinAlgError:
        if len(pairs) > 1:
            for half in slice(len(pairs) // 2), slice(len(pairs) // 2, None):
                result[:, half] = _predict_solvable_pairs(population, factor, counts, pairs[half])
    return result


def _correct_risk(
    batch: RiskBatch,
    operators: BlockOperators,
    M: Array,
    R: Array,
    noise_variance: Array,
    n: IntegerArray,
    test_S: Array | None = None,
) -> tuple[Array, Array]:
    """Return the risk with its 1/p term, and whether that is accurate, [pair, variant, task].

    `M` [variant, block, row, column] is in the layout of `operators`, `R` [pair, task, task] is the
    penalty, and `n` [task] holds the training sample sizes. Given the test covariances `test_S`, in
    the layout of `operators.S`, the risk is that of the test distribution.
    """
    _, delta, resolvent = batch.fixed_point
    delta, T = _move_pair_axis(delta[..., 0]), _move_pair_axis(resolvent.second_traces)
    S, multiplicity = append_axes(operators.S, 2), operators.multiplicity
    Lambda = invert_matrices(_move_pair_axis(np.eye(len(n)) - batch.coupling))
    direction = np.ascontiguousarray(Lambda[:, :, 0].swapaxes(0, 1))
    own_derivative = np.einsum("hg...,gh...->...h", Lambda, T)[0]  # (Lambda T)_hh, [pair, task]
    asymptotic_risk, coupling, direction_S, direction_T = batch.risk, batch.coupling, S, T
    if test_S is not None:
        # The penalty moves along the test S_i, and each training load responds by d times delta'.
        asymptotic_risk = noise_variance + batch.squared_bias + batch.weight_variance
        test_T = _move_pair_axis(batch.test_traces)
        slope = append_axes(n - 1.0, 2) / (1 + delta) ** 2
        response = slope * np.einsum("ghp,ihp->gip", Lambda[:, :, 0], test_T[:, :, 0])
        identity = np.broadcast_to(np.eye(len(n))[..., None], response.shape)
        direction = np.concatenate([response, identity])
        direction_S = np.concatenate([S, append_axes(test_S, 2)])
        direction_T = np.concatenate([T, test_T])
        coupling = batch.test_traces * slope[:, 0].T[:, None]
    G, _, shrinkage = differentiate_fixed_point(
        _move_pair_axis(operators.G), direction_S, delta, direction_T, direction
    )
    SG = G.contract_with("bst,gbrs->gbrt", S)
    # T is symmetric in its two factors G, so the two terms of its derivative are transposes.
    partial_T = contract_tensors("gbrs,hbsr->gh", SG.terms[T_TERM], SG.terms[CONSTANT_TERM])
    traces = DualArray(
        {CONSTANT_TERM: T, T_TERM: multiplicity * (partial_T + partial_T.swapaxes(0, 1))}
    )
    d = shrinkage * shrinkage * append_axes(n - 1.0, 2)
    step = contract_tensors("gh,hv->gv", Lambda, (traces * d).terms[T_TERM])
    dual_Lambda = DualArray(
        {CONSTANT_TERM: Lambda, T_TERM: contract_tensors("gh,hv->gv", step, Lambda)}
    )
    correction = compute_resolvent_correction(SG, shrinkage, traces, d, dual_Lambda, multiplicity)

    # Multiply each side by Z before taking the product. Z M Z would square the rounding error at a
    # large lambda.
    Z = _move_pair_axis(np.kron(R, np.eye(M.shape[-1] // len(n))))
    ZG, G1Z = G.contract_with("bst,rs->brt", Z), correction.G1.contract_with("brs,st->brt", Z)
    bias_blocks = ZG.compute_contraction_term(T_TERM, "brs,bst->brt", G1Z)
    risk = asymptotic_risk + multiplicity * np.moveaxis(np.tensordot(M, bias_blocks, 3), -1, 0)
    risk -= np.tensordot(noise_variance, correction.load_correction.terms[T_TERM], 1).T[:, None]

    inverse_distance = own_derivative / (delta * (1 + delta))[:, 0].T.clip(min=np.finfo(float).tiny)
    omitted_term = (batch.risk * inverse_distance[:, None] ** 2) @ coupling.mT
    return risk, (omitted_term <= asymptotic_risk / _MIN_THRESHOLD_DISTANCE**2) & (risk >= 0)


def _move_pair_axis(values: Array) -> Array:
    """Return `values` [pair, ...] as [..., 1, pair], which broadcasts over the task i."""
    return np.ascontiguousarray(np.moveaxis(values, 0, -1))[..., None, :]
