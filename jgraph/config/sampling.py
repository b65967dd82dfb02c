"""The settings of training on sampled neighbourhoods."""

from dataclasses import dataclass
from typing import Any

from jgraph.config.fields import option
from jgraph.config.model import ModelSettings, takes
from jgraph.errors import InputError
from jgraph.loaders.neighbors import BATCH_SIZE

_MORE_HOPS = {"gin": -1, "jknet": 1}
"""Than the model has layers. GIN counts its input, and JKNet sums once more at its end."""


@dataclass(frozen=True, kw_only=True)
class SamplingSettings:
    """Training"""

    fanout: tuple[int, ...] = ()
    """Train on batches of nodes, each of which draws so many neighbours at each hop, as in
    15 10 5; -1 takes all. It sets the model's depth, and without a preset --epochs 20. By default
    each step takes the whole graph."""
    batch_size: int = option(BATCH_SIZE, minimum=1)
    """With --fanout: the labelled nodes of a step, over all devices."""


def depth_for(model: str, hops: int, dense_layers: int = 0) -> dict[str, Any]:
    """The setting with which a model reaches over so many hops."""
    if takes(model, "hops"):
        return {"hops": hops}
    return {"layers": max(hops + dense_layers - _MORE_HOPS.get(model, 0), 1)}


def hops_of(settings: ModelSettings) -> int:
    if takes(settings.model, "hops"):
        return settings.hops
    return settings.layers - settings.dense_layers + _MORE_HOPS.get(settings.model, 0)


def check_fanout(settings: ModelSettings, fanout: tuple[int, ...], layout: str) -> None:
    if (hops := hops_of(settings)) != len(fanout):
        name = "hops" if takes(settings.model, "hops") else "layers"
        raise InputError(
            f"{settings.model} with --{name} {getattr(settings, name)} reaches over {hops} hop(s), "
            f"so --fanout needs as many counts, not {len(fanout)}"
        )
    if layout not in ("single", "halo"):
        raise InputError(f"--fanout takes --layout single or halo, not {layout}")
