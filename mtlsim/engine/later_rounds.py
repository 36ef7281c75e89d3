"""The CPU time of the rounds of seeds that follow a plan, in a study with a `precision`."""

from mtlsim.engine.cost_model import CostModel
from mtlsim.engine.plan import Plan
from mtlsim.engine.work_units import WorkUnit


def estimate_later_round_seconds(plan: Plan, cost_model: CostModel, assume_most: bool) -> float:
    """Return the CPU time of the seeds that a `precision` will need after those of `plan`.

    A setting's stored seeds imply its final count. Without any, assume the maximum count if
    `assume_most`, and otherwise no further seed.
    """
    if not plan.needs_more_seeds:
        return 0
    study, seconds = plan.study, 0.0
    measures = tuple(measure for measure in study.measures if measure.seeded)
    for key, estimate in plan.seed_count_estimates.items():
        final_count = estimate.expected_seed_count or (len(study.seeds) if assume_most else 0)
        if seeds := study.subgrid.seeds[estimate.seed_count : final_count]:
            unit = WorkUnit(plan.settings_by_key[key], study.subgrid.with_seeds(seeds), measures)
            seconds += cost_model.estimate_seconds(unit)
    return seconds
