"""Dividing a study's summary among the stages that compute it."""

from collections import defaultdict
from collections.abc import Collection

from mtlsim.core.paths import RESULTS_STORE
from mtlsim.measures import Measure, Plugin
from mtlsim.measures.bounds import BoundConfidence, Bounds
from mtlsim.measures.errors import Errors
from mtlsim.measures.overlaps import PopulationOverlaps
from mtlsim.measures.refined import FiniteSizeCorrection
from mtlsim.measures.regression_theory import RegressionCorrection, RegressionTheory
from mtlsim.measures.slack import Rademacher, Slack
from mtlsim.measures.theory import ClassTheory, Theory
from mtlsim.study import Study
from mtlsim.study.metadata import SIZE_VARIABLES
from mtlsim.summary.summariser import Summariser
from mtlsim.summary.validation import validate_summary_names

FINAL_STAGE = "summarise"  # has every other measure, and joins the parts
_STAGES_BY_MEASURE: dict[type[Measure], str] = {
    **dict.fromkeys(
        (Theory, ClassTheory, RegressionTheory, Errors, FiniteSizeCorrection, RegressionCorrection),
        "summarise_discrepancy",
    ),
    **dict.fromkeys(
        (PopulationOverlaps, BoundConfidence, Bounds, Rademacher, Slack), "summarise_tightness"
    ),
}


def split_summary(study: Study, stages: Collection[str]) -> dict[str, Summariser]:
    """Return the summariser of each summary stage, given the postprocessing `stages` of `study`."""

    def choose_stage(measure_class: type[Measure]) -> str:
        stage = _STAGES_BY_MEASURE.get(measure_class)
        return stage if stage and stage in stages else FINAL_STAGE

    classes: dict[str, list[type[Measure]]] = defaultdict(list)
    seeded: dict[str, dict[str, bool]] = defaultdict(dict, {FINAL_STAGE: {}})
    for measure in study.measures:
        if measure.home.store == RESULTS_STORE:
            stage = choose_stage(type(measure))
            seeded[stage] |= dict.fromkeys(measure.variables, measure.seeded)
            if not isinstance(measure, Plugin):
                classes[stage].append(type(measure))
    # The verdicts depend on the sample counts.
    size_names = [name for name in SIZE_VARIABLES if name != "n_pool" or study.has_pool]
    seeded[choose_stage(Errors)] |= dict.fromkeys(size_names, False)
    summarisers = {
        stage: Summariser.from_variables(classes[stage], seeded[stage]) for stage in seeded
    }
    validate_summary_names(summarisers.values(), [*study.axes, *study.dimensions])
    return summarisers
