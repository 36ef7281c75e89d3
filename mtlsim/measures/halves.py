"""Variables that record a result separately on each half of the test samples.

On a finite data set, one half selects a learner's hyperparameters and the other evaluates them.
"""

from mtlsim.data.halves import Halves
from mtlsim.measures.measure import Dimension, Measure, Variable
from mtlsim.measures.trial import Trial

HALF_DIMENSION = "test_half"
HALF_DIMENSIONS = {HALF_DIMENSION: Dimension("Half of the seed's test samples", (0, 1))}


def get_half_variable_name(name: str) -> str:
    return f"{name}_by_half"


def make_half_variable(name: str) -> dict[str, Variable]:
    """Declare `<name>_by_half`: the result `name` computed on each half of the test samples."""
    long_name = f"{name} on each half of the test samples of a finite data set"
    return {get_half_variable_name(name): Variable(f"task {HALF_DIMENSION}", long_name)}


def add_half_errors(measure: Measure) -> None:
    """Add `error_by_half`, the error on each half of the test samples, to `measure.variables`."""
    variables = measure.variables | make_half_variable("error")
    vars(measure).update(variables=variables, dimensions=HALF_DIMENSIONS)


def get_halves(trial: Trial) -> Halves | None:
    """Return the split of the test samples of `trial` into two halves.

    Return None if the samples come from a distribution instead of a finite data set.
    """
    return trial.get_cached(_split_test_samples, per_replicate=True)


def _split_test_samples(trial: Trial) -> Halves | None:
    classes = trial.replicate.split.test_classes
    return Halves.from_test_classes(classes, trial.seed) if classes else None
