"""Checking that a study's options apply to its data's target type, with or without a theory."""

from collections.abc import Sequence

from mtlsim.core.errors import InputError
from mtlsim.data.setting import Setting
from mtlsim.measures import MEASURES
from mtlsim.study.error_messages import format_value
from mtlsim.study.spec import Precision, StudyFile

_HINTS = {"bounds": " To bound the learners' errors, use bounds: {learners: true}."}


def bind_options_to_data(file: StudyFile, settings: Sequence[Setting]) -> StudyFile:
    """Return `file` for the data of `settings`, with the options that do not apply disabled.

    Raise InputError if the study asks for one of those.
    """
    first = settings[0]
    for setting in settings:
        if _describe_data(setting) != _describe_data(first):
            raise InputError(
                f"grid: the data at {first} has {_describe_data(first)}, but that at {setting} has "
                f"{_describe_data(setting)}. Their results are not comparable, so split the study."
            )
    file = file.bind_data(first.model.get_target_type(), first.model.has_theory)
    keys = list_inapplicable_keys(file)
    for key in keys:
        if key in file.model_fields_set and (value := getattr(file, key)) and value != "auto":
            text = format_value(value) if isinstance(value, str) else "true"
            if key in _list_data_keys(file):
                raise InputError(
                    f"{key}: {text} applies to the LS-SVM, which needs grid.lambda and grid.gamma. "
                    f"Add those, or remove the key {key}.{_HINTS.get(key, '')}"
                )
            raise InputError(
                f"{key}: {text} does not apply to this data, which has {_describe_data(first)}. "
                f"Remove the key {key}."
            )
    if not any(setting.model.has_one_distribution for setting in settings):
        if file.bounds and "bounds" in file.model_fields_set:
            data_key = "test" if first.model.has_test_shift else "label_noise"
            raise InputError(
                "bounds: true does not apply, because Maurer's bounds assume one distribution for "
                f"training and test, and data.{data_key} makes them differ. Remove the key bounds."
            )
        keys.append("bounds")
    return file.model_copy(update=dict.fromkeys(keys))


def list_inapplicable_keys(file: StudyFile) -> list[str]:
    """Return the top-level keys of the measures that cannot be computed in the study `file`."""
    applicable_keys = _list_data_keys(file)
    if not file.has_lssvm:
        applicable_keys &= {"bounds"} if file.bounds and file.bounds.learners else set()
    keys = dict.fromkeys(key for measure in MEASURES for key in measure.option_fields)
    return [key for key in keys if key not in applicable_keys]


def _list_data_keys(file: StudyFile) -> set[str]:
    """Return the top-level keys of the measures that support the data of `file`."""
    return {
        key
        for measure in MEASURES
        if measure.supports_data(file.target_type, file.has_theory)
        for key in measure.option_fields
    }


def validate_seeds(file: StudyFile, seed_count: int, precision: Precision | None) -> None:
    """Raise InputError if `grid.seed`, with `seed_count` seeds, does not suit `file`'s data."""
    if not (seed_count or file.has_lssvm):
        raise InputError(
            "grid has no lambda and gamma, so there is nothing to predict without samples. Add "
            "them, or run the study with grid.seed at 1 or more."
        )
    if not (seed_count or file.has_theory):
        raise InputError(
            "data.generator has no theory, so there is nothing to predict without samples. Run "
            "the study, with grid.seed at 1 or more."
        )
    if precision and precision.precision >= 1 and file.target_type.chance_level:
        raise InputError(
            f"grid.seed.precision: {precision.precision:g} is not allowed; the test error is a "
            "rate, so use a number below 1."
        )


def _describe_data(setting: Setting) -> str:
    target_type = setting.model.get_target_type()
    classes = f" of {target_type.stratum_count} classes" if target_type.stratum_count > 2 else ""
    theory = "" if setting.model.has_theory else " and no theory"
    return f"a {target_type.name} target{classes}{theory}"
