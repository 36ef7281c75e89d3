"""Loading the learner, theory or metric that a study names, and checking its signature."""

from contextlib import suppress
from typing import Any

from mtlsim.core.errors import InputError
from mtlsim.study.error_messages import make_unknown_name_error
from mtlsim.study.study import Study
from mtlsim.user_code import UserCode, get_signature, is_callable_or_estimator


def load_code(
    key_path: str, reference: Any, study: Study, builtins_by_name: dict[str, Any]
) -> UserCode:
    """Load the learner or metric `reference`, which is an object or a `module:name` string.

    For a string with no module, raise InputError that suggests a key of `builtins_by_name`.
    """
    is_qualified_name = isinstance(reference, str) and (":" in reference or "." in reference)
    if not (is_qualified_name or is_callable_or_estimator(reference)):
        raise make_unknown_name_error(
            key_path, "name", str(reference), [*builtins_by_name, "module:name"]
        )
    return UserCode.from_reference(key_path, reference, study.study_directory)


def validate_signature(
    key_path: str, code: UserCode, positional_names: tuple[str, ...], arguments: dict[str, Any]
) -> None:
    """Raise InputError unless `code` accepts `positional_names` and the keyword `arguments`."""
    try:
        with suppress(ValueError):  # compiled code may have no signature
            get_signature(code.load()).bind(*positional_names, **arguments)
    except TypeError as error:
        keywords = f" with {', '.join(arguments)}" if arguments else ""
        raise InputError(
            f"{key_path}: {code.name} cannot be called as ({', '.join(positional_names)})"
            f"{keywords}: {error}. Change its parameters, or the arguments that the study gives it."
        ) from error
