"""The simple and efficient heterogeneous graph network of Yang et al."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from jgraph.data.hetero import Metadata
from jgraph.data.transforms.metapaths import Metapath, metapaths
from jgraph.errors import InputError, check_positive
from jgraph.layers import Dropout, Linear, NodeEmbedding
from jgraph.layers.node_embedding import node_rows
from jgraph.models.hetero_inputs import check_inputs, target_of
from jgraph.ops.aggregate import aggregate
from jgraph.sharding.hetero import ShardedHeteroGraph

_MOST_METAPATHS = 128


class SeHGNN(nnx.Module):
    """SeHGNN, which averages features along metapaths and fuses the means by attention.

    It is from "Simple and Efficient Heterogeneous Graph Neural Network" (Yang et al., 2023). A
    metapath is a sequence of node types that ends at the target type, and each gives a node one
    channel. With a learned number β, which starts at 0,

        c[path] = MLP(the features at the path's start, averaged over the edges of each step)
        c ← c + β Attention(among the node's own channels)
        y = MLP(the channels side by side)

    Each MLP has two dense layers. All relations between two types count as one, and a type without
    features has a `NodeEmbedding`. The paper computes the means once, before training. A mean
    commutes with the first dense layer, so this model applies that layer first, averages anew at
    each call, and never holds the wide, dense means. It has ReLU in place of the paper's PReLU.

    Call it as `model(graph)` on a typed graph from `jgraph.shard`, whose types have features of
    [nodes, their width] or none. It returns [nodes, out_width] for the type `metadata.target`.

    Args:
        metadata: the graph's node types and relations and the target type, from `dataset.metadata`
            or `graph.metadata(target)`.
        hidden: the number of columns in a channel.
        out_width: the number of outputs of a node of the target type.
        layers: the most edges in a metapath. There may be up to 128 metapaths.
        labels: further channels of [nodes, paths, classes], from `jgraph.data.propagate_labels`.
            The model keeps them, and so is tied to this graph's nodes.
        dropout: the share of the features and of the hidden values that is dropped in training.
        dtype: the type of the activations, such as `jnp.bfloat16`. The parameters stay float32.
        rngs: the random streams for the initial weights and for dropout.
    """

    def __init__(
        self,
        metadata: Metadata,
        hidden: int,
        out_width: int,
        *,
        layers: int = 2,
        labels: Float[np.ndarray, "nodes paths classes"] | None = None,
        dropout: float = 0.0,
        dtype: DTypeLike | None = None,
        rngs: nnx.Rngs,
    ) -> None:
        check_positive(layers=layers, hidden=hidden, out_width=out_width)
        self.metadata, self.target, self.dtype = metadata, target_of(metadata), dtype
        self.metapaths = tuple(metapaths(metadata, layers, _MOST_METAPATHS))
        if len(self.metapaths) > _MOST_METAPATHS:
            raise InputError(f"there are over {_MOST_METAPATHS} metapaths; lower `layers`")
        linear = partial(Linear, dtype=dtype, rngs=rngs)
        types = {one.name: one for one in metadata.node_types}
        starts = [types[path[-1]] for path in self.metapaths]
        self.embedded = tuple(dict.fromkeys(one.name for one in starts if not one.width))
        self.embeddings = nnx.List(
            NodeEmbedding(name, types[name].nodes, hidden, rngs=rngs) for name in self.embedded
        )
        self.inputs = nnx.List(
            linear(one.width or hidden, hidden, use_bias=False) for one in starts
        )
        label_paths, classes = (0, 0) if labels is None else labels.shape[1:]
        channels = len(starts) + label_paths
        stack = partial(nnx.initializers.lecun_normal(batch_axis=0), dtype=jnp.float32)
        self.labels: Any = nnx.data(None)
        self.label_kernels: Any = nnx.data(None)
        if labels is not None and label_paths:
            self.labels = nnx.Variable(labels.reshape(len(labels), -1), node_type=self.target)
            self.label_kernels = nnx.Param(stack(rngs.params(), (label_paths, classes, hidden)))
        self.kernels = nnx.Param(stack(rngs.params(), (channels, hidden, hidden)))
        self.norms = nnx.List(
            nnx.LayerNorm(width, epsilon=1e-5, dtype=dtype, rngs=rngs)
            for width in (channels * hidden, channels * hidden, hidden)
        )
        self.query, self.key = (
            linear(hidden, max(hidden // 8, 1), use_bias=False) for _ in range(2)
        )
        self.value = linear(hidden, hidden)
        self.gate = nnx.Param(jnp.zeros((), jnp.float32))
        self.fusion, self.output = linear(channels * hidden, hidden), linear(hidden, out_width)
        self.dropout = Dropout(dropout, rngs=rngs)

    def __call__(self, graph: ShardedHeteroGraph) -> Float[Array, "nodes out_width"]:
        check_inputs(graph, self.metadata)
        nodes, (channels, hidden, _) = graph[self.target], self.kernels.shape
        x = {name: table(graph) for name, table in zip(self.embedded, self.embeddings, strict=True)}
        h = self._means(graph, graph.nodes | x, (self.target,))
        if self.labels is not None:
            labels = self.dropout(nodes, node_rows(graph, self.labels)).astype(h.dtype)
            h = jnp.concatenate([h, _by_channel(labels, self.label_kernels[...])], 1)
        h = self.dropout(nodes, self.norms[0](h), relu=True)
        h = self.dropout(nodes, self.norms[1](_by_channel(h, self.kernels[...])), relu=True)
        h = h.reshape(len(h), channels, hidden)
        q, k, v = (layer(nodes, h) for layer in (self.query, self.key, self.value))
        weights = jax.nn.softmax(jnp.einsum("ncd,ned->nce", q, k) * q.shape[2] ** -0.5)
        h += self.gate[...].astype(h.dtype) * jnp.einsum("nce,ned->ncd", weights, v)
        h = self.norms[2](self.fusion(nodes, h.reshape(len(h), -1)))
        return self.output(nodes, self.dropout(nodes, h, relu=True))

    def _means(self, graph: ShardedHeteroGraph, x: dict[str, Any], path: Metapath) -> Array:
        """At the last type of `path`, the channels of all metapaths that begin with it."""
        nodes, layer = graph[path[-1]], self.inputs[self.metapaths.index(path)]
        channels = [layer(nodes, self.dropout(nodes, x[path[-1]]))]
        for longer in self.metapaths:
            if longer[:-1] == path:
                edges = graph[longer[-1], path[-1]]
                channels.append(aggregate(edges, self._means(graph, x, longer), reduce="mean"))
        return jnp.concatenate(channels, 1)


def _by_channel(rows: Array, kernels: Array) -> Array:
    """Channels side by side, each through its own matrix."""
    parts = jnp.split(rows, len(kernels), 1)
    return jnp.concatenate([x @ w.astype(x.dtype) for x, w in zip(parts, kernels, strict=True)], 1)
