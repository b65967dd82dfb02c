"""Settings from flags, and errors as one message and an exit status."""

import dataclasses
import functools
import sys
import warnings
from collections.abc import Callable, Collection, Sequence
from typing import Annotated, Any, Literal, TypeVar

import tyro

from jgraph.distributed import coordination
from jgraph.errors import InputError, WriteError
from jgraph.training.loop import DivergedError

Config = TypeVar("Config")
Main = Callable[[Sequence[str]], int]


def exit_status(main: Main) -> Main:
    """Turn the errors that are not the program's fault into a line on standard error."""

    @functools.wraps(main)
    def guarded(arguments: Sequence[str]) -> int:
        try:
            with warnings.catch_warnings():
                warnings.showwarning = _show
                return main(arguments)
        except (InputError, DivergedError, WriteError) as error:
            message, status = f"error: {error}", 2 if isinstance(error, InputError) else 1
        except KeyboardInterrupt as stop:
            message, status = str(stop) or "interrupted", getattr(stop, "status", 130)
        if coordination.count() > 1:
            coordination.end_all(message, status)
        print(message, file=sys.stderr)
        return status

    return guarded


def _show(message: Any, *_: Any, **__: Any) -> None:
    if coordination.is_first():
        print(f"warning: {message}", file=sys.stderr)


def parse_with_preset(
    program: str,
    flags: Sequence[str],
    config_type: type[Config],
    preset: Callable[..., Config],
    presets: Collection[str],
) -> Config:
    """Parse the fields of `config_type`, and `--preset`, which any other flag overrides."""
    names: Any = Literal[tuple(presets)]
    help_text = tyro.conf.arg(help="Named settings. Other flags override them.")
    extra = "preset", Annotated[names | None, help_text], dataclasses.field(default=None)
    with_preset = dataclasses.make_dataclass(
        "Flags",
        [extra],
        bases=(config_type,),
        frozen=True,
        kw_only=True,
        namespace={"__doc__": config_type.__doc__, "__post_init__": lambda self: None},
    )
    values = vars(tyro.cli(with_preset, prog=program, args=flags)).copy()
    if (name := values.pop("preset")) is None:
        return config_type(**values)
    spelled = {flag.partition("=")[0].replace("-", "_") for flag in flags}
    given = {key: value for key, value in values.items() if {f"__{key}", f"__no_{key}"} & spelled}
    return preset(name, **given)
