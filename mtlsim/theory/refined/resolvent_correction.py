"""The mean G + G1 of (W + Z)^-1 to order 1/p, with its derivatives in the penalty Z.

`wishart` defines the symbols and the subscripts. Arrays have their tensor axes first.
"""

from typing import NamedTuple

from mtlsim.core.arrays import Array
from mtlsim.theory.refined.dual_numbers import CONSTANT_TERM, T_TERM, DualArray, contract_tensors


class ResolventCorrection(NamedTuple):
    """The terms of order 1/p in the means of (W + Z)^-1 and of two traces of it."""

    G1: DualArray  # without its leftmost factor G, [block, row, column]
    delta1: DualArray  # in tr(S_g (W + Z)^-1)
    load_correction: DualArray  # theta - d delta1, which is minus the term in tr(W_g (W + Z)^-1)


def differentiate_fixed_point(
    G: Array, S: Array, delta: Array, traces: Array, direction: Array
) -> tuple[DualArray, DualArray, DualArray]:
    """Return `G`, `delta` and 1 / (1 + `delta`) as dual numbers, for the penalty Z - t S_g.

    `traces` is T, and `direction` is row g of Lambda.
    """
    shrinkage = 1 / (1 + delta)
    delta_derivative = contract_tensors("h,hg->g", direction, traces)
    weighted_S = contract_tensors("hbrs,h->brs", S, direction)
    G_derivative = contract_tensors(
        "brs,bst->brt", G, contract_tensors("brs,bst->brt", weighted_S, G)
    )
    return (
        DualArray({CONSTANT_TERM: G, T_TERM: G_derivative}),
        DualArray({CONSTANT_TERM: delta, T_TERM: delta_derivative}),
        DualArray({CONSTANT_TERM: shrinkage, T_TERM: -(shrinkage**2) * delta_derivative}),
    )


def compute_resolvent_correction(
    SG: DualArray,
    shrinkage: DualArray,
    traces: DualArray,
    d: DualArray,
    Lambda: DualArray,
    multiplicity: float,
) -> ResolventCorrection:
    """Return G1 and its traces, from the products `SG` of each covariance with G.

    `shrinkage` is 1 / (1 + delta), `traces` is T, and each block occurs `multiplicity` times.
    """
    K = d[:, None] * Lambda
    # Like G1, its first summand B omits the leftmost factor G.
    B = SG.contract_with("gbrs,gbst->brt", K.contract_with("gh,hbst->gbst", SG))
    theta = shrinkage * K.contract_with("gh,gh->g", traces)
    B_traces = SG.contract_with("gbrs,bsr->g", B).map_terms(lambda term: multiplicity * term)
    delta1 = Lambda.contract_with("gh,h->g", B_traces - traces.contract_with("gh,h->g", theta))
    load_correction = theta - d * delta1
    G1 = B - load_correction.contract_with("g,gbrs->brs", SG)
    return ResolventCorrection(G1, delta1, load_correction)
