"""The settings that the supervised tasks share, and how they are checked together."""

import sys
import warnings
from dataclasses import dataclass, replace
from typing import TypeVar

from jraph import GraphsTuple

from jgraph.config import fields
from jgraph.config.model import AttentionSettings, ModelSettings, takes
from jgraph.config.trainer import RunSettings, ScoringSettings
from jgraph.data.collate import Graphs
from jgraph.data.transforms.paths import hub_reach
from jgraph.errors import InputError
from jgraph.models.transformer import HEADS
from jgraph.ops.dense import SCORE_BYTES, check_scores_fit


@dataclass(frozen=True, kw_only=True)
class SupervisedSettings(AttentionSettings, ScoringSettings, RunSettings, ModelSettings):
    pass


Supervised = TypeVar("Supervised", bound=SupervisedSettings)


def unused_by_model(settings: ModelSettings) -> dict[str, str]:
    """The settings that were changed but that this model never reaches, with the reasons."""
    reasons = {}
    if settings.layers == 1 and not settings.residual and takes(settings.model, "dense_layers"):
        names = "hidden", "norm", "heads", "average_heads", "activation"
        reasons = dict.fromkeys(names, "needs a hidden layer, and --layers 1 has none")
    if settings.dropout and not (
        settings.input_dropout or settings.dense_layers or settings.residual
    ):
        reasons["dropout"] = "needs --input-dropout or --dense-layers"
    return fields.if_changed(settings, reasons)


def without_effect(settings: SupervisedSettings) -> dict[str, str]:
    reasons = unused_by_model(settings)
    if settings.clusters is not None and not settings.is_clustered:
        reasons["clusters"] = "--clusters needs --reorder or --reform"
    always_sparse = settings.attention == "sparse" and not settings.check_pattern
    if settings.attention_dropout and takes(settings.model, "attention") and always_sparse:
        reasons["attention_dropout"] = "--attention-dropout has no part in sparse attention"
    return reasons | fields.without_effect(settings)


def check_together(settings: SupervisedSettings) -> None:
    """Once the layout is decided."""
    if settings.dense_layers >= settings.layers:
        raise InputError(
            f"--dense-layers {settings.dense_layers} fills all --layers {settings.layers}"
        )
    if settings.layout in ("halo", "grid") and settings.needs_whole_graphs:
        raise InputError(
            f"{settings.needs_whole_graphs} cannot run on --layout {settings.layout}, which cuts a "
            "graph into parts. Take --layout sequence, or sparse attention over the real edges"
        )


def check_hybrid(settings: AttentionSettings, steps: int) -> None:
    if settings.attention == "hybrid" and steps < settings.switch_freq:
        message = f"none of these {steps} steps is full, with --switch-freq {settings.switch_freq}"
        warnings.warn(message, stacklevel=1)


def suited_to(settings: Supervised, sequences: GraphsTuple) -> Supervised:
    """With full attention, if --check-pattern finds a sequence that is too deep for sparse."""
    if not settings.check_pattern:
        return settings
    graphs = Graphs(sequences)
    for index, nodes in enumerate(graphs.n_node):
        if hub_reach(*graphs.ends(index), nodes) > settings.layers:
            why = f"--check-pattern: sequence {index} is not joined within {settings.layers} hops"
            if settings.layout in ("halo", "grid"):
                raise InputError(f"{why}, and full attention cannot run on {settings.layout}")
            if settings.progress:
                print(f"{why}, so attention is full", file=sys.stderr)
            return replace(settings, attention="full", reform="none", tuner=False)
    return settings


def check_full_attention(
    layout: str, devices: int, heads: int | None, graphs: int, longest: int, hops: int | None = None
) -> None:
    """Refuse batches whose scores cannot fit. `hops` are those of a path bias, if any."""
    heads = heads or HEADS
    graphs = -(-graphs // devices) if layout == "batch" else graphs
    heads = -(-heads // devices) if layout == "sequence" else heads
    bias_bytes = 0 if hops is None else 8 * heads + 4 * hops
    check_scores_fit(graphs, longest, heads * SCORE_BYTES + bias_bytes, devices)
