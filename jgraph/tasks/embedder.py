"""The embeddings that a frozen encoder gives a graph's nodes."""

from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from flax import nnx

from jgraph.distributed.arrays import to_host
from jgraph.models.augmentation import Sample
from jgraph.models.encoder import Encoder
from jgraph.sampling import subgraphs
from jgraph.sharding import Layout
from jgraph.tasks.corpus import Aligned
from jgraph.tasks.feed import Feed, lay_out


@dataclass(frozen=True)
class Embedder:
    """Without an encoder, a node's embedding is its features."""

    encoder: Encoder | None
    layout: Layout
    batch_size: int
    ego: tuple[int, int] | None
    """The size and the pushes of the ego graphs that it was trained on; None for a whole graph."""
    progress: bool

    def __call__(self, aligned: Aligned, nodes: np.ndarray, hops: int | None = None) -> np.ndarray:
        """Each node's row in its neighbourhood of so many `hops`, or else as in training."""
        if self.encoder is None:
            return aligned.features[nodes]
        encoder = nnx.clone(self.encoder)
        encoder.eval()
        model = nnx.split(encoder)
        if hops is not None:
            around = subgraphs.neighbourhoods(aligned.graph, nodes, hops)
        elif self.ego is not None:
            around = subgraphs.ego_graphs(aligned.graph, nodes, *self.ego, self.progress)
        else:
            part = aligned.features, subgraphs.whole(aligned.graph)
            sample = lay_out([part], [np.zeros(1, int)], self.layout, None)
            return to_host(_embed(*model, sample))[nodes]
        feed = Feed([(aligned.features, around)], [len(nodes)], self.batch_size, self.layout, 0)
        found = [(members, to_host(_embed(*model, one))) for members, one in feed.samples(0)]
        order = np.argsort(np.concatenate([members for members, _ in found]))
        return np.concatenate([rows[: len(members)] for members, rows in found])[order]


@jax.jit(static_argnums=0)
def _embed(structure: Any, state: Any, sample: Sample) -> jax.Array:
    rows = nnx.merge(structure, state)(sample.graph, sample.graph.nodes).astype("float32")
    return sample.graph.get(rows) if sample.is_root is None else sample.at_roots(rows)
