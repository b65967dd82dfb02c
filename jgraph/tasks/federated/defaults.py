"""The `default` preset, which depends on the data and so is applied once that has been read."""

from dataclasses import dataclass, fields
from typing import Any

from jgraph.tasks.federated.config import Config, without_effect
from jgraph.tasks.presets.choosing import DEFAULT, from_preset
from jgraph.tasks.presets.federated import DEFAULT_BY_LEVEL

_OF_SGD = {"lr", "momentum", "reset_momentum", "weight_decay", "wd_all"}
_OF_SGD |= {"schedule", "milestones", "slow_start", "slow_start_lr", "end_lr"}


@dataclass(frozen=True, kw_only=True)
class AwaitingData(Config):
    """Settings of which all but the `given` ones are still the default preset's to choose."""

    given: tuple[str, ...] = ()
    """Sorted, and without a process's own settings, since processes compare it."""


def for_level(config: Config, level: str) -> Config:
    """Settings that tune SGD and name no optimiser are meant for SGD, and stay as they are."""
    if not isinstance(config, AwaitingData):
        return config
    values: dict[str, Any] = {one.name: getattr(config, one.name) for one in fields(Config)}
    given = {
        name: value
        for name, value in values.items()
        if name in config.given or value != getattr(Config, name)
    }
    if level not in DEFAULT_BY_LEVEL or (_OF_SGD & set(given) and "optimizer" not in given):
        return Config(**given)
    if config.weights is not None:
        given.setdefault("optimizer", "adam")
    if config.lr < Config.end_lr:
        given.setdefault("end_lr", 0.0)
    presets = {DEFAULT: DEFAULT_BY_LEVEL[level]}
    return from_preset(Config, without_effect, presets, DEFAULT, given, by="optimizer")
