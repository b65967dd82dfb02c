"""The embeddings that a frozen encoder gives a graph's nodes."""

from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from flax import nnx

from jgraph.distributed.arrays import to_host
from jgraph.loaders.ego import EgoGraphLoader, sample_of
from jgraph.models.augmentation import Sample
from jgraph.models.encoder import Encoder
from jgraph.sampling import subgraphs
from jgraph.sharding import Layout
from jgraph.tasks.pretrain.corpus import Aligned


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
        size: int | None = self.batch_size
        if hops is not None:
            around = subgraphs.neighbourhoods(aligned.graph, nodes, hops)
        elif self.ego is not None:
            around = subgraphs.ego_graphs(aligned.graph, nodes, *self.ego, self.progress)
        else:
            around, size = subgraphs.whole(aligned.graph), None
        parts = [(aligned.features, around)]
        loader = EgoGraphLoader(aligned.dataset, lambda: parts, [len(nodes)], size)
        loader.setup(encoder, self.layout, 0)
        found = [(one.ids, to_host(_embed(*model, sample_of(one)))) for one in loader.epoch(0)]
        ids, rows = (np.concatenate(each) for each in zip(*found, strict=True))
        return rows[nodes] if size is None else rows[ids >= 0][np.argsort(ids[ids >= 0])]


@jax.jit(static_argnums=0)
def _embed(structure: Any, state: Any, sample: Sample) -> jax.Array:
    rows = nnx.merge(structure, state).embed(sample.graph, sample.graph.nodes)
    return sample.graph.get(rows) if sample.is_root is None else sample.at_roots(rows)
