"""Settings that know their own limits, so that no flag is accepted and then ignored."""

import dataclasses
import math
from collections.abc import Collection
from typing import Any, Literal, get_args, get_origin

from jgraph.errors import InputError, check_option


def option(
    default: Any = dataclasses.MISSING,
    *,
    minimum: float | None = None,
    free: bool = False,
    **needs: Collection[Any],
) -> Any:
    """A field of a settings dataclass.

    Args:
        default: its default, if it has one.
        minimum: its lowest allowed value.
        free: whether it may change when a run is resumed.
        needs: for other settings, the values under which this one has any effect.
    """
    metadata = {"minimum": minimum, "free": free, "needs": needs}
    return dataclasses.field(default=default, metadata=metadata)


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def check_values(settings: Any) -> None:
    for field in dataclasses.fields(settings):
        value, minimum = getattr(settings, field.name), field.metadata.get("minimum")
        if get_origin(field.type) is Literal:
            check_option(flag(field.name), value, get_args(field.type))
        if minimum is not None and value is not None and not minimum <= value < math.inf:
            raise InputError(
                f"{flag(field.name)} must be finite and at least {minimum}, not {value}"
            )


def without_effect(settings: Any) -> dict[str, str]:
    """The settings that were changed but that another one makes pointless, each with the reason."""
    reasons = {}
    for field in dataclasses.fields(settings):
        for other, allowed in field.metadata.get("needs", {}).items():
            actual = getattr(settings, other)
            if getattr(settings, field.name) != field.default and actual not in allowed:
                wanted = " or ".join(map(str, allowed))
                reasons[field.name] = (
                    f"{flag(field.name)} needs {flag(other)}"
                    if wanted == "True"
                    else f"{flag(field.name)} needs {flag(other)} {wanted}, not {actual}"
                )
    return reasons


def fixed_defaults(settings: Any) -> dict[str, Any]:
    """The defaults of the settings that must stay the same when a run is resumed."""
    fields = dataclasses.fields(settings)
    return {field.name: field.default for field in fields if not field.metadata.get("free")}
