"""How a preset, the user's own settings and a stored run's become a task's settings."""

import dataclasses
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from jgraph.errors import check_option
from jgraph.training.run_folder import StoredRun, agreed, as_stored

DEFAULT = "default"
"""The preset that a command takes when none is named. A `Config`'s own defaults never change."""

Preset = dict[str, dict[str, Any]]
"""Settings for any model under "*", and under a model's or objective's name what differs for it.

Those under "unnamed" hold only if the user names no model, and rules none of them out.
"""


def from_preset(
    kind: Any,
    without_effect: Callable[[Any], Mapping[str, str]],
    presets: Mapping[str, Preset],
    name: str,
    given: dict[str, Any],
    by: str = "model",
) -> Any:
    """A `kind` of settings. The preset's are dropped where the `given` ones make them pointless.

    Joined processes must take the default preset together, as only the first has the run's folder.
    """
    check_option("--preset", name, presets)
    preset = presets[name]
    variant: str = given.get(by, preset["*"].get(by, getattr(kind, by)))
    config = kind(**preset["*"] | preset.get(variant, {}) | given)
    if by not in given and (unnamed := preset.get("unnamed")):
        recipe = kind(**preset["*"] | unnamed | given)
        config = config if unnamed.keys() & without_effect(recipe).keys() - given else recipe
    pointless = set(without_effect(config)) - set(given)
    config = replace(config, **{name: getattr(kind, name) for name in pointless})
    if name == DEFAULT and agreed(lambda: _began_without_preset(config, kind(**given))):
        return kind(**given)
    return config


def differences(preset: Preset) -> dict[str, dict[str, Any]]:
    """For each setting that a preset has, its values under "*", "unnamed" and the models' names."""
    found: dict[str, dict[str, Any]] = {}
    for variant, settings in preset.items():
        for name, value in settings.items():
            found.setdefault(name, {})[variant] = value
    return found


def _began_without_preset(config: Any, plain: Any) -> bool:
    """Whether the folder's run has the `plain` settings wherever the preset's differ."""
    folder = StoredRun(config.out)
    if not folder.settings.is_file():
        return False
    stored = folder.record()["settings"]
    for field in dataclasses.fields(plain):
        value = getattr(plain, field.name)
        if value == getattr(config, field.name) or field.metadata.get("free"):
            continue
        if value is not None and stored.get(field.name, as_stored(value)) != as_stored(value):
            return False
    return True
