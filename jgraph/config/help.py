"""A command's help: an example, the common flags, and the others by group.

A flag's text is the string after its field. Its group is the docstring of the class that first
declares it, which is therefore only a title.
"""

import ast
import dataclasses
import functools
import inspect
import itertools
import textwrap
from collections.abc import Collection, Mapping, Sequence
from typing import Any, Literal, get_args, get_origin

from jgraph.config.fields import NEVER, flag
from jgraph.data.io.tabular.options import TableOptions

PRESET_HELP = "Named settings. Other flags override them."
_WIDTH, _FLAG_WIDTH = 100, 30
_COMMON, _OWN, _TABLES = "Common flags", "This task", "Tables of your own"
_FIRST = _COMMON, _OWN, "Training", "Data", _TABLES, "Model", "Optimiser"


def help_text(
    program: str,
    config_type: Any,
    example: str,
    common: Sequence[str],
    presets: Collection[str],
    defaults: Mapping[str, Mapping[str, Any]],
) -> str:
    """`defaults` has the values that replace a field's own, for all models or for some."""
    entries, titles = {}, {}
    if presets:
        entries["preset"] = _entry("--preset NAME", f"{PRESET_HELP} One of: {', '.join(presets)}.")
    for field in dataclasses.fields(config_type):
        owners = [one for one in config_type.__mro__ if field.name in inspect.get_annotations(one)]
        texts = (_field_texts(owner).get(field.name) for owner in owners)
        entries[field.name] = _described(
            field, next(filter(None, texts), ""), defaults.get(field.name, {})
        )
        first = owners[-1]
        titles[field.name] = {config_type: _OWN, TableOptions: _TABLES}.get(first, first.__doc__)
    groups: dict[str, list[str]] = {title: [] for title in _FIRST}
    groups[_COMMON] = [entries.pop(name) for name in common if name in entries]
    for name, entry in entries.items():
        groups.setdefault(titles[name], []).append(entry)
    parts = [f"usage: {program} [FLAGS]", inspect.cleandoc(config_type.__doc__)]
    parts.append(f"Example:\n  {program} {example}".rstrip())
    parts += ["\n".join([f"{title}:", *listed]) for title, listed in groups.items() if listed]
    return "\n\n".join(parts)


@functools.cache
def _field_texts(owner: type) -> dict[str, str]:
    (definition,) = ast.parse(inspect.getsource(owner)).body
    assert isinstance(definition, ast.ClassDef)
    return {
        ast.unparse(field.target): " ".join(ast.literal_eval(text.value).split())
        for field, text in itertools.pairwise(definition.body)
        if isinstance(field, ast.AnnAssign) and isinstance(text, ast.Expr)
    }


def _described(field: dataclasses.Field[Any], text: str, defaults: Mapping[str, Any]) -> str:
    name, default, kinds = flag(field.name), defaults.get("*", field.default), _leaves(field.type)
    if choices := [str(one) for one in kinds if not isinstance(one, type)]:
        text += f" One of: {', '.join(choices)}."
    if default is dataclasses.MISSING:
        text += " Required."
    elif words := _default_in_words(default, defaults, kinds == [bool]):
        text += f" Default: {words}."
    if field.type is bool:
        return _entry(f"{name}, --no-{name[2:]}", text)
    placeholders = {int: "N", float: "X", str: "TEXT", bool: "True|False"}
    value = "NAME" if choices else placeholders.get(kinds[0], "PATH")
    return _entry(f"{name} {value}{' ...' if 'tuple' in str(field.type) else ''}", text)


def _default_in_words(common: Any, defaults: Mapping[str, Any], is_switch: bool) -> str:
    def spelled(value: Any) -> str:
        if is_switch:
            return "on" if value else "off"
        return " ".join(map(str, value)) if isinstance(value, tuple) else str(value)

    parts = [] if common in (None, "", (), NEVER) else [spelled(common)]
    named: dict[str, list[str]] = {}
    for variant, value in defaults.items():
        if variant == "unnamed" and value != common:
            parts.append(f"{spelled(value)} without --model")
        elif value != common:
            named.setdefault(spelled(value), []).append(variant)
    return "; ".join(parts + [f"{value} for {', '.join(names)}" for value, names in named.items()])


def _leaves(annotation: Any) -> list[Any]:
    """The types and the literal values that an annotation allows."""
    if get_origin(annotation) is Literal:
        return list(get_args(annotation))
    inner = [one for one in get_args(annotation) if one not in (type(None), ...)]
    return [leaf for one in inner for leaf in _leaves(one)] if inner else [annotation]


def _entry(spelled: str, text: str) -> str:
    head, indent = f"  {spelled}  ".ljust(_FLAG_WIDTH), " " * _FLAG_WIDTH
    lines = textwrap.wrap(text.strip(), _WIDTH - _FLAG_WIDTH, break_on_hyphens=False)
    if len(head) > _FLAG_WIDTH:
        head = f"{head.rstrip()}\n{indent}"
    return head + f"\n{indent}".join(lines)
