"""Settings that know their own limits, so that no flag is accepted and then ignored."""

import contextlib
import dataclasses
import math
import re
from collections.abc import Collection, Iterator, Mapping
from typing import Any, Literal, get_args, get_origin

from jgraph.errors import InputError, check_option

Free = bool | Literal["until finished"]
NEVER = 10**9
"""An interval that no run reaches."""


def option(
    default: Any = dataclasses.MISSING,
    *,
    minimum: float | None = None,
    below: float = math.inf,
    free: Free = False,
    **needs: Collection[Any],
) -> Any:
    """A field of a settings dataclass.

    Args:
        default: its default, if it has one.
        minimum: its lowest allowed value.
        below: the value that it must stay under.
        free: whether it may change when a run is resumed. One that changes the numbers is free
            only until the run is finished, or the stored result would pass for its own.
        needs: for other settings, the values under which this one has any effect.
    """
    metadata = {"minimum": minimum, "below": below, "free": free, "needs": needs}
    return dataclasses.field(default=default, metadata=metadata)


def changed(settings: Any, name: str, default: Any) -> Any:
    """The field `name` of a base class, with another default."""
    metadata = settings.__dataclass_fields__[name].metadata
    return dataclasses.field(default=default, metadata=metadata)


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def check_values(settings: Any) -> None:
    for field in dataclasses.fields(settings):
        value = getattr(settings, field.name)
        if get_origin(field.type) is Literal:
            check_option(flag(field.name), value, get_args(field.type))
        elif get_origin(field.type) is tuple and get_origin(get_args(field.type)[0]) is Literal:
            object.__setattr__(
                settings, field.name, (value,) if isinstance(value, str) else tuple(value)
            )
            for one in getattr(settings, field.name):
                check_option(flag(field.name), one, get_args(get_args(field.type)[0]))
        minimum, below = field.metadata.get("minimum"), field.metadata.get("below", math.inf)
        if minimum is not None and value is not None and not minimum <= value < below:
            upper = "finite" if below == math.inf else f"below {below}"
            raise InputError(
                f"{flag(field.name)} must be at least {minimum} and {upper}, not {value}"
            )


def without_effect(settings: Any) -> dict[str, str]:
    """The settings that were changed but that another one makes pointless, each with the reason."""
    reasons = {}
    for field in dataclasses.fields(settings):
        for other, allowed in field.metadata.get("needs", {}).items():
            actual = getattr(settings, other)
            if getattr(settings, field.name) != field.default and actual not in allowed:
                wanted = " or ".join(map(str, allowed))
                complaint = {
                    "True": f"needs {flag(other)}",
                    "False": f"cannot go with {flag(other)}",
                    "None": f"cannot go with {flag(other)}",
                }.get(wanted, f"needs {flag(other)} {wanted}, not {actual}")
                reasons[field.name] = f"{flag(field.name)} {complaint}"
    return reasons


def if_changed(settings: Any, reasons: Mapping[str, str]) -> dict[str, str]:
    """Of settings that have no effect, those that were changed, each as its flag and the reason."""
    changed = (name for name in reasons if getattr(settings, name) != getattr(type(settings), name))
    return {name: f"{flag(name)} {reasons[name]}" for name in changed}


def refuse(reasons: Mapping[str, str]) -> None:
    if reasons:
        raise InputError("; ".join(reasons.values()))


def defaults_of(settings: Any, free: Free) -> dict[str, Any]:
    """Of the settings that are so free to change when a run is resumed."""
    fields = dataclasses.fields(settings)
    return {one.name: one.default for one in fields if one.metadata.get("free", False) == free}


@contextlib.contextmanager
def naming_flags(settings: Any) -> Iterator[None]:
    """The library's errors name `arguments`. Those that are settings become their flags."""
    names = "|".join(field.name for field in dataclasses.fields(settings))
    try:
        yield
    except (InputError, FloatingPointError) as error:
        error.args = (re.sub(f"`({names})`", lambda found: flag(found[1]), str(error)),)
        raise


@contextlib.contextmanager
def naming_arguments() -> Iterator[None]:
    """The reverse, for a function that takes a command's settings as its arguments."""
    try:
        yield
    except InputError as error:
        spelled = r"(?<![^\s(])--([a-z]+(?:-[a-z]+)*)\b"
        error.args = (re.sub(spelled, lambda one: f"`{one[1].replace('-', '_')}`", str(error)),)
        raise
