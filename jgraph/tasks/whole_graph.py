"""What the `nodes` and `links` tasks share: a model with a row for each node of one graph."""

from dataclasses import dataclass, replace
from typing import Any, Literal, Self, TypeVar

import numpy as np
from flax import nnx

from jgraph.data import Dataset, transforms
from jgraph.data.transforms import sequences
from jgraph.errors import InputError
from jgraph.tasks.attention import TRANSFORMERS
from jgraph.tasks.exchange import ExchangeSettings
from jgraph.tasks.predictor import Predictor, Signature
from jgraph.tasks.settings import Settings


@dataclass(frozen=True, kw_only=True)
class WholeGraphSettings(ExchangeSettings, Settings):
    def checked(self) -> Self:
        if self.layout == "batch":
            raise InputError("--layout batch is for sets of many graphs; take sequence or halo")
        config = super().checked()
        if not config.lossiness(config.seed).is_exact and config.devices == 1:
            raise InputError("--exchange, --pipeline and --sample-rate need more than one device")
        return config

    def placing(self, other: Self) -> Self:
        """The `other` settings, on this layout."""
        return replace(other, layout=self.layout, replication=self.replication)

    def _sharded_layout(self) -> Literal["halo", "sequence"]:
        is_whole = self.needs_whole_graphs or self.reorder or self.check_pattern
        return "sequence" if is_whole else "halo"


Chosen = TypeVar("Chosen", bound=WholeGraphSettings)


def model_for(
    dataset: Dataset, graphs: list[Dataset], config: Chosen, **changes: Any
) -> tuple[Predictor, list[Dataset], Chosen]:
    """The model, the `graphs` as it takes them, and the settings once the pattern is checked.

    `changes` are to its signature.
    """
    is_transformer = config.model in TRANSFORMERS
    if is_transformer and not graphs[0].width:
        graphs = [with_ids_as_features(graphs[0])]
    signature = Signature.of(transforms.with_features(dataset, graphs[0].graph.nodes))
    model = Predictor(replace(signature, **changes), config, nnx.Rngs(config.seed))
    if not is_transformer:
        return model, graphs, config
    if config.reform != "none" and dataset.graph.edges is not None:
        raise InputError("--reform replaces edges, so it cannot keep the data's edge weights")
    if len(graphs) > 1 and (config.attention == "hybrid" or config.is_clustered):
        graphs = [sequences.joined(graphs)]
    graphs = [sequences.with_tokens(one, model.network.prepare(one.graph)) for one in graphs]
    for one in graphs:
        config = config.suited_to(one.graph)
    config.check_full_attention(1, max(int(np.max(one.graph.n_node)) for one in graphs))
    model.network.attention = config.scored_attention
    return model, graphs, config


def with_ids_as_features(dataset: Dataset) -> Dataset:
    ids = np.arange(len(dataset.labels), dtype=np.int32)[:, None]
    return transforms.with_features(dataset, ids)
