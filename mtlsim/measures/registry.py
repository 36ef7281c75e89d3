"""The list of built-in measures."""

from mtlsim.measures.bayes import BayesError
from mtlsim.measures.bounds import BoundConfidence, Bounds
from mtlsim.measures.data_checksum import DataChecksum
from mtlsim.measures.errors import ClassErrors, Errors
from mtlsim.measures.measure import Measure
from mtlsim.measures.optimal_labels import OptimalLabels, OptimalLabelsTheory
from mtlsim.measures.overlaps import PopulationOverlaps
from mtlsim.measures.refined import FiniteSizeCorrection
from mtlsim.measures.regression_theory import (
    BiasVariance,
    RegressionCorrection,
    RegressionMatchedTheory,
    RegressionTheory,
    RegressionTunedTheory,
)
from mtlsim.measures.self_tuning import SelfTuning
from mtlsim.measures.single_task_matched import (
    ClassMatchedTheory,
    SingleTaskMatched,
    SingleTaskMatchedTheory,
)
from mtlsim.measures.single_task_tuned import (
    ClassTunedTheory,
    SingleTaskTuned,
    SingleTaskTunedTheory,
)
from mtlsim.measures.slack import Rademacher, Slack
from mtlsim.measures.theory import ClassTheory, Theory

# With `sampler: implicit`, random numbers are drawn for each measure's LS-SVM fits in this order,
# so reordering the measures changes the results of a seed.
MEASURES: tuple[type[Measure], ...] = (
    *(Theory, Errors, FiniteSizeCorrection),
    *(PopulationOverlaps, BoundConfidence, Bounds, Rademacher, Slack),
    *(OptimalLabelsTheory, OptimalLabels),
    *(SingleTaskTunedTheory, SingleTaskTuned, SingleTaskMatchedTheory, SingleTaskMatched),
    SelfTuning,
    DataChecksum,
    *(RegressionTheory, BiasVariance, RegressionCorrection),
    *(RegressionTunedTheory, RegressionMatchedTheory),
    BayesError,
    ClassErrors,
    *(ClassTheory, ClassTunedTheory, ClassMatchedTheory),
)
