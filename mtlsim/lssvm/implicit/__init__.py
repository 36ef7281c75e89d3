"""Training on Gaussian data that is never materialised, at a cost independent of p and n."""

from mtlsim.lssvm.implicit.sampler import (
    ImplicitReplicate,
    SolveTarget,
    make_joint_target,
    make_matched_single_task_target,
    make_single_task_target,
)

__all__ = [
    "ImplicitReplicate",
    "SolveTarget",
    "make_joint_target",
    "make_matched_single_task_target",
    "make_single_task_target",
]
