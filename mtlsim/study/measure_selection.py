"""Selecting the measures that a study computes, apart from those of its learners and metrics."""

from mtlsim.core.errors import InputError
from mtlsim.data.setting import Setting
from mtlsim.measures import MEASURES, Measure, Scope
from mtlsim.measures.bayes import BayesError
from mtlsim.measures.bounds import Bounds
from mtlsim.measures.data_checksum import DataChecksum
from mtlsim.study.spec import StudyFile
from mtlsim.user_code import UserCode

# The data keys that cannot be axes, with the fix.
_FIXED_KEYS = {
    "classes": "Move one value under data, and make a study for each number of classes.",
    "test": "Move it under data, or give each test distribution a scenario.",
}


def select_measures(
    file: StudyFile, measure_codes: list[UserCode], seeded: bool, settings: list[Setting]
) -> tuple[Measure, ...]:
    """Return the measures that `file` enables in any of `settings`, each after its dependencies."""
    requested = [
        measure_class.of(file)
        for measure_class in MEASURES
        if measure_class.supports_data(file.target_type, file.has_theory)
    ]
    selected: list[Measure] = []
    if not file.has_lssvm:
        # results.zarr needs a variable with every data axis, so the Bayes error is always there.
        selected.append(BayesError())
        bounds = Bounds.of(file)
        requested = [DataChecksum(), *((bounds.overlaps, bounds.confidence) if bounds else ())]
    for code in measure_codes:
        measure_class = code.load()
        if not (isinstance(measure_class, type) and issubclass(measure_class, Measure)):
            raise InputError(
                f"measures: {code.name} must be a subclass of mtlsim.measures.Measure."
            )
        if not measure_class.supports_data(file.target_type, file.has_theory):
            raise InputError(
                f"measures: {code.name} has target_types = {measure_class.target_types} and "
                f"needs_theory = {measure_class.needs_theory}, which exclude this data. Remove it."
            )
        if not file.has_lssvm and measure_class.scope == Scope.CELL:
            raise InputError(
                f"measures: {code.name} has scope CELL, and so depends on lambda and gamma. Add "
                "grid.lambda and grid.gamma, or give it another scope."
            )
        if not (user_measure := measure_class.of(file)):
            raise InputError(
                f"measures: the class method {code.name}.of returned {user_measure!r}. It must "
                "return an instance of the class."
            )
        requested.append(user_measure)
    for measure in filter(None, requested):
        if (seeded or not measure.seeded) and any(map(measure.is_enabled, settings)):
            selected += [*measure.dependencies, measure]
    return tuple(dict.fromkeys(selected))
