"""Loading a study and planning its first round, which `mtlsim run` shares with the Snakefile."""

import os
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass

lazy from mtlsim.engine.code_checker import CodeChecker
lazy from mtlsim.engine.cost_estimate import time_study_load
lazy from mtlsim.engine.execution_config import ExecutionConfig
lazy from mtlsim.engine.plan import Plan
lazy from mtlsim.engine.postprocess.pipeline import Postprocessing
lazy from mtlsim.engine.preflight import run_preflight_checks
lazy from mtlsim.engine.verification import verify_revisions
lazy from mtlsim.study import Study

VERIFY_VARIABLE = "MTLSIM_VERIFY"  # set it in the environment to verify every stored checksum


@dataclass(frozen=True)
class FirstRound:
    """A study's first plan. Only a study with a `precision` has later ones, which add seeds."""

    postprocessing: Postprocessing
    checker: CodeChecker  # its worker processes are stopped
    config: ExecutionConfig  # the result of the preflight checks
    load_seconds: float


# `mtlsim run` sets this if it has planned the study that it passes to Snakemake.
PLANNED_ROUND = ContextVar[FirstRound | None]("planned_round", default=None)


def plan_first_round(load: Callable[[], Study], is_dry_run: bool = False) -> FirstRound:
    """Load a study with `load`, verify its user code unless `is_dry_run`, and plan its work."""
    study, load_seconds = time_study_load(load)
    with CodeChecker(study) as checker:
        # Jobs compare their code with a new interpreter's, which a fork would not record.
        can_fork, checker.pool.use_fork = checker.pool.use_fork, False
        if not is_dry_run:
            study = verify_revisions(study, checker)
        plan = Plan(study, verify=bool(os.environ.get(VERIFY_VARIABLE)))
        config = run_preflight_checks(plan, checker)
    checker.pool.use_fork |= can_fork
    return FirstRound(Postprocessing(plan), checker, config, load_seconds)
