"""Writes reference.md from the docstrings, flags and presets: `python -m docs.make_reference`."""

import contextlib
import dataclasses
import importlib
import inspect
import io
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jgraph
import jgraph.cli
from jgraph.config.fields import flag
from jgraph.tasks.presets.choosing import DEFAULT

_LIBRARY = (
    *("loaders", "layers", "models", "jraph_layers", "sharding"),
    *("data", "kernels", "federated", "text"),
)
_TRAINING = "nodes", "links", "graphs", "pretrain", "federated"
TASKS = *_TRAINING, "predict", "evaluate", "plan", "partition", "doctor"
MODULES = [
    "jgraph",
    *(f"jgraph.{name}" for name in _LIBRARY),
    *(f"jgraph.tasks.{t}" for t in TASKS),
]
_INTERNAL = {("GCNLayer", "precompute"), ("SAGELayer", "precompute"), ("Rounds", "compiled")}
_INTERNAL |= {("Rounds", "portable_model")}
_BASES = jgraph.Hook, jgraph.loaders.Loader
"""Their methods are listed once, and not again for each subclass."""
_INTRODUCTION = """# Reference

This page is generated from the code by `python -m docs.make_reference`. These names, their
arguments, the [attributes of a `Graph`](library.md#graph) and the commands' flags are public, and
later releases keep them working. Everything else may change.

Each command is a module of `jgraph.tasks`. Its `Config` has a field for every flag but `--preset`:
`--weight-decay` is `weight_decay`. `Config(...)` starts from the defaults in its signature, and
`preset("default", ...)` from those of the command line.

Flags: {commands}.
"""


def public() -> Iterator[tuple[str, Any]]:
    """Each public function, class and method, under its dotted name."""
    for module in map(importlib.import_module, MODULES):
        for name in module.__all__:
            if inspect.ismodule(found := getattr(module, name)):
                continue
            yield (dotted := f"{module.__name__}.{name}"), found
            if inspect.isclass(found) and name != "Config":
                yield from ((f"{dotted}.{own}", member) for own, member in _members(found))


def _members(kind: type) -> Iterator[tuple[str, Any]]:
    """Its own and inherited calls, and its other methods and properties that have a docstring."""
    for name, member in inspect.getmembers(kind):
        function = getattr(member, "fget", member)
        is_inherited = kind not in _BASES and issubclass(kind, _BASES)
        if (kind.__name__, name) in _INTERNAL or is_inherited:
            continue
        if not (inspect.isfunction(function) and function.__module__.startswith("jgraph")):
            continue
        if name == "__call__" or (function.__doc__ and not name.startswith(("_", "set_view"))):
            yield name, member


def parameters(found: Any) -> list[str]:
    """As they are written in a signature, without annotations. Users make no Graph or Run."""
    if isinstance(found, property) or found in (
        jgraph.Graph,
        jgraph.ShardedHeteroGraph,
        jgraph.InputError,
        jgraph.Run,
        jgraph.Hook,
    ):
        return []
    is_module = (
        inspect.isclass(found)
        and not dataclasses.is_dataclass(found)
        and not issubclass(found, tuple)
    )
    listed = []
    for one in inspect.signature(found.__init__ if is_module else found).parameters.values():
        if one.kind is one.KEYWORD_ONLY and "*" not in listed:
            listed.append("*")
        default = getattr(one.default, "__name__", None) or repr(one.default)
        star = {one.VAR_POSITIONAL: "*", one.VAR_KEYWORD: "**"}.get(one.kind, "")  # type: ignore[call-overload]
        listed.append(f"{star}{one.name}" + f"={default}" * (one.default is not one.empty))
    return [one for one in listed if one != "self"]


def flags(task: str) -> str:
    """The command's own `--help`."""
    with contextlib.redirect_stdout(io.StringIO()) as printed, contextlib.suppress(SystemExit):
        jgraph.cli.main([task, "--help"])
    return f"### Flags of `{task}`\n\n```text\n{printed.getvalue().strip()}\n```\n"


def presets(task: str) -> list[str]:
    """A table of what each named preset sets. `plan` shares those of `nodes`."""
    rows = [
        f"| `{name}` | {'All' if variant == '*' else f'`{variant}`'} | `{_as_flags(settings)}` |"
        for name, preset in jgraph.cli.COMMANDS[task].presets.items()
        for variant, settings in preset.items()
        if name != DEFAULT and settings
    ]
    if not rows or task == "plan":
        return []
    head = "| Preset | Models or objectives | Sets |", "|---|---|---|"
    return [f"### Presets of `{task}`\n", "\n".join([*head, *rows, ""])]


def _as_flags(settings: dict[str, Any]) -> str:
    words = []
    for name, value in settings.items():
        if isinstance(value, bool):
            words.append(flag(name if value else f"no_{name}"))
        else:
            words += [flag(name), *map(str, value if isinstance(value, tuple) else [value])]
    return " ".join(words)


def page() -> str:
    commands = ", ".join(f"[`{task}`](#flags-of-{task})" for task in TASKS)
    parts, module = [_INTRODUCTION.format(commands=commands)], ""
    for name, found in public():
        if (owner := name.rpartition(".")[0]) in MODULES and owner != module:
            parts.append(f"## {(module := owner)}\n")
            if (task := module.removeprefix("jgraph.tasks.")) in TASKS:
                parts += [flags(task), *presets(task)]
        short = name.removeprefix(f"{module}.")
        parts.append(f"{'####' if '.' in short else '###'} `{short}`\n")
        listed = parameters(found)
        if listed or inspect.isfunction(found):
            call = textwrap.fill(f"{short}({', '.join(listed)})", 100, subsequent_indent="    ")
            parts.append(f"```text\n{call}\n```\n")
        text = inspect.cleandoc(found.__doc__ or "")
        if text and not text.startswith(f"{short}("):  # Python's own for a class that has none.
            text = re.sub(r"^(Args|Raises):$", r"\1:\n", text, flags=re.MULTILINE)
            parts.append(
                re.sub(r"^ {4}(\w+):", r"- `\1`:", text, flags=re.MULTILINE).replace(
                    "\n" + 8 * " ", "\n  "
                )
                + "\n"
            )
    return "\n".join(parts)


if __name__ == "__main__":
    Path(__file__).with_name("reference.md").write_text(page(), "utf-8")
