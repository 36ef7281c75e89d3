"""Expanding the keys `learners` and `metrics` into measures, one per grid point and metric."""

from collections.abc import Iterator
from dataclasses import replace

from mtlsim.core import paths
from mtlsim.core.errors import InputError
from mtlsim.measures import MEASURES, Measure
from mtlsim.measures.bounds import Bounds
from mtlsim.measures.builtin_metrics import METRICS
from mtlsim.measures.compared_lssvm import ComparedLssvm
from mtlsim.measures.errors import Errors
from mtlsim.measures.halves import HALF_DIMENSION, get_half_variable_name
from mtlsim.measures.learner_bounds import LearnerBounds
from mtlsim.measures.learners import LearnerFit
from mtlsim.measures.metrics import Metric, UserMetric
from mtlsim.measures.weight_metrics import WEIGHT_PARAMETERS, UserWeightMetric
from mtlsim.study.code_references import load_code, validate_signature
from mtlsim.study.learner_entry import LearnerEntry
from mtlsim.study.limits import RESERVED_NAMES
from mtlsim.study.study import Study
from mtlsim.user_code import UserCode, get_signature

# Variables and dimensions of comparison.zarr, whose names no axis or metric may reuse.
_COMPARISON_NAMES = {
    *("learner", "versus", "difference", "n_pairs", "n_failed", *LearnerFit.variables),
    *("oracle", "error_theory", "class_error"),
    *(HALF_DIMENSION, get_half_variable_name("error")),
}
_MAX_NAME_BYTES = 80


def add_learners_and_metrics(study: Study) -> Study:
    """Return `study` with the measures of its learners and metrics, unless it has no seeds."""
    file = study.file
    if not study.seeds or not (file.learners or file.metrics):
        return replace(study, file=file.model_copy(update={"learners": {}, "metrics": []}))
    if file.learners and (conflicts := study.axes.keys() & _COMPARISON_NAMES):
        raise InputError(
            f"grid: {min(conflicts)!r} cannot name an axis, because comparison.zarr has a variable "
            "or dimension with that name. Rename the parameter."
        )
    reserved_names = {*RESERVED_NAMES, *_COMPARISON_NAMES, *study.dimensions, "n", "seed"}
    reserved_names |= {*study.setting_axes, *study.variant_axes}
    metrics = _load_metrics(study, reserved_names)
    reserved_names |= {*metrics, *map(get_half_variable_name, metrics)}
    _validate_learner_names(list(file.learners))
    record_failure_as_nan = file.on_failure == "nan"
    weight_parameters = {
        name: _get_weight_parameters(code) for name, code in metrics.items() if code
    }

    def iter_metrics(evaluated_measure: Errors | ComparedLssvm | LearnerFit) -> Iterator[Metric]:
        for name, code in metrics.items():
            fields = record_failure_as_nan, evaluated_measure, name
            if not code:
                yield METRICS[name][study.target_type.name](*fields)
            elif parameters := weight_parameters[name]:
                yield UserWeightMetric(*fields, code, parameters)
            else:
                yield UserMetric(*fields, code)

    measures: list[Measure] = [*study.measures]
    by_half = any(setting.dimensions.pool_sizes for setting in study.settings)
    if file.has_lssvm:
        measures += iter_metrics(Errors.of(file))
    if file.learners and file.has_lssvm:
        compared_lssvm = ComparedLssvm(file.threshold == "midpoint", by_half)
        measures += [compared_lssvm, *iter_metrics(compared_lssvm)]
    bounds = Bounds.of(file) if file.bounds and file.bounds.learners else None
    resolved_entries, codes = {}, [*filter(None, metrics.values())]
    for name, raw_entry in file.learners.items():
        entry = LearnerEntry(name, raw_entry, replace(study, user_code=codes), reserved_names)
        for fit, theory in entry.iter_measures(record_failure_as_nan):
            fit = replace(fit, by_half=by_half, by_class=bool(study.target_type.score_shape))
            measures += [fit, *iter_metrics(fit)]
            if theory and any(map(theory.is_enabled, study.settings)):
                measures.append(theory)
            if bounds:
                fields = fit, bounds.overlaps, bounds.confidence
                measures.append(LearnerBounds(record_failure_as_nan, *fields))
        resolved_entries[name] = entry.to_mapping()
        codes += filter(None, (entry.code, entry.theory))
    metric_references = [code.name if code else name for name, code in metrics.items()]
    file = file.model_copy(update={"learners": resolved_entries, "metrics": metric_references})
    return replace(study, file=file, measures=tuple(measures), user_code=[*study.user_code, *codes])


def _get_weight_parameters(code: UserCode) -> tuple[str, ...]:
    """Return the parameters by which the metric `code` asks for weights instead of scores."""
    try:
        parameters = get_signature(code.load()).parameters
    except ValueError:  # compiled code may have no signature
        return ()
    # An optional `weights`, as in scikit-learn's metrics, weights the samples or the classes.
    required = [name for name, value in parameters.items() if value.default is value.empty]
    if not set(required) <= set(WEIGHT_PARAMETERS):
        return ()
    return tuple(name for name in WEIGHT_PARAMETERS if name in parameters)


def _validate_learner_names(names: list[str]) -> None:
    # Each name becomes a file name, and some file systems are case-insensitive.
    folded_names = [paths.LSSVM_LEARNER_NAME, *(name.casefold() for name in names)]
    for name in names:
        error_prefix = f"learners: {name[:90]!r} cannot be a name"
        if not name.strip():
            raise InputError(f"{error_prefix}, because it is blank. Name the learner.")
        if not name.isprintable():
            character = next(character for character in name if not character.isprintable())
            raise InputError(f"{error_prefix}. Remove the unprintable character {character!r}.")
        if (byte_count := len(name.encode())) > _MAX_NAME_BYTES:
            raise InputError(
                f"{error_prefix}, because it has {byte_count} bytes. Use at most {_MAX_NAME_BYTES}."
            )
        if folded_names.count(name.casefold()) > 1:
            is_builtin = name.casefold() == paths.LSSVM_LEARNER_NAME
            owner = "the built-in LS-SVM" if is_builtin else "another learner"
            raise InputError(
                f"learners: the name {name!r} is taken by {owner}. Names are case-insensitive. "
                "Rename the learner."
            )


def _load_metrics(study: Study, reserved_names: set[str]) -> dict[str, UserCode | None]:
    """Return the code of each metric by its variable name, with None for a built-in metric."""
    used_names = {*reserved_names, "lam", "gamma"}
    for measure_class in MEASURES:
        used_names.update(measure_class.variables, measure_class.summaries)
    metrics: dict[str, UserCode | None] = {}
    for reference in study.file.metrics:
        if isinstance(reference, str) and reference.lower() in METRICS:
            name, code = reference.lower(), None
            if (target_type := study.target_type.name) not in METRICS[name]:
                valid_names = [key for key, classes in METRICS.items() if target_type in classes]
                raise InputError(
                    f"metrics: {name} does not apply to a {target_type} target. Use "
                    f"{', '.join(valid_names)} or module:function."
                )
        else:
            code = load_code("metrics", reference, study, METRICS)
            name = code.name.replace(":", ".").rpartition(".")[2]
            has_name = name.isidentifier() and hasattr(code.load(), "__name__")
            if code.provided_object and not has_name:
                raise InputError(
                    f"metrics: {code.name} has no name of its own for its variable. Define it "
                    "with def."
                )
            keywords = dict.fromkeys(_get_weight_parameters(code))
            validate_signature("metrics", code, () if keywords else ("y", "score"), keywords)
        if used_names & {name, f"{name}_mean", f"{name}_mcse", get_half_variable_name(name)}:
            raise InputError(
                f"metrics: the results already have {name!r}. Rename or remove the metric."
            )
        used_names |= {name, get_half_variable_name(name)}
        metrics[name] = code
    return metrics
