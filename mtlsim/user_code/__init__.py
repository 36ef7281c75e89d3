"""Loading a user's code, sending it to workers, and recording its dependencies."""

from mtlsim.user_code.loader import (
    UserCode,
    get_qualified_name,
    get_signature,
    is_callable_or_estimator,
)
from mtlsim.user_code.serialisation import (
    deserialise,
    register_by_value,
    serialise,
    serialise_with_code,
)

__all__ = [
    "UserCode",
    "deserialise",
    "get_qualified_name",
    "get_signature",
    "is_callable_or_estimator",
    "register_by_value",
    "serialise",
    "serialise_with_code",
]
