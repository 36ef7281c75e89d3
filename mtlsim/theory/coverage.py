"""The check with which a theory of the plain binary model refuses the cases that it omits."""

from mtlsim.core.errors import InputError
from mtlsim.problem import Hyperparameters, Population


def validate_plain_model(
    subject: str, population: Population, pairs: Hyperparameters | None = None
) -> None:
    """Raise InputError if `population` has more than two classes, label noise or test shift.

    Given `pairs`, also refuse its scales. `subject` names the theory in the message.
    """
    if population.class_count > 2:
        raise InputError(
            f"population.means has {population.class_count} classes, but {subject} covers only 2. "
            "Use theory.predict_classes."
        )
    for name, is_set in (
        ("population.label_noise", population.has_label_noise),
        ("population.test", population.test is not None),
        ("pairs.scales", pairs is not None and pairs.scales is not None),
    ):
        if is_set:
            raise InputError(
                f"{name} is set, but {subject} does not cover it. Set it to None, or use "
                "theory.predict."
            )
