"""A layer of the heterogeneous graph transformer of Hu et al."""

from collections.abc import Mapping

import jax
import jax.numpy as jnp
from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array

from jgraph.data.hetero import MOST_SEPARATE_RELATIONS, Metadata
from jgraph.errors import InputError, check_heads, check_positive
from jgraph.layers.dense import Linear, as_dense, with_bias
from jgraph.layers.rgcn import check_relations
from jgraph.ops.attend import attend_jointly
from jgraph.sharding.hetero import ShardedHeteroGraph


class HGTLayer(nnx.Module):
    """Attention with weights for each node type and each relation, like PyG's `HGTConv`.

    It is from "Heterogeneous Graph Transformer" (Hu et al., 2020). Each type has its own dense
    layers Query, Key, Value and Output, and a learned share s between 0 and 1. For each head, a
    relation r has matrices A and M and a factor μ. With a softmax and a sum over the in-edges e =
    u → v of all relations together,

        score[e] = μ[r] Query(x[v]) · (Key(x[u]) A[r]) / √(width / heads)
        h[v] = Σ softmax(score)[e] Value(x[u]) M[r]
        y[v] = s Output(GELU(h[v])) + (1 − s) x[v]

    The heads' h stand side by side. Like `HGTConv`, it lacks the paper's encoding of time. Unlike
    that class, it keeps the width, and returns the rows of a type that receives nothing unchanged.

    Call it as `layer(graph, x)` on a typed graph from `jgraph.shard`, where `x` is a dict from each
    node type to [nodes, width]. It returns a dict of the same shapes.

    Args:
        metadata: the graph's node types and relations, from `dataset.metadata` or
            `graph.metadata(target)`. There may be up to 64 relations.
        width: the number of columns in the inputs and in the outputs.
        heads: the number of attention heads, which must divide `width`.
        dtype: the type of the activations, such as `jnp.bfloat16`. The parameters stay float32.
        rngs: the random streams for the initial weights.
    """

    def __init__(
        self,
        metadata: Metadata,
        width: int,
        *,
        heads: int = 1,
        dtype: DTypeLike | None = None,
        rngs: nnx.Rngs,
    ) -> None:
        check_positive(width=width, heads=heads)
        check_heads(heads, width)
        if (relations := len(metadata.relations)) > MOST_SEPARATE_RELATIONS:
            raise InputError(
                f"HGT takes at most {MOST_SEPARATE_RELATIONS} relations, and this graph has "
                f"{relations}. RGCN and Simple-HGN take any number"
            )

        def by_type() -> nnx.List[Linear]:
            return nnx.List(
                Linear(width, width, dtype=dtype, rngs=rngs) for _ in metadata.node_types
            )

        self.query, self.key, self.value, self.output = (by_type() for _ in range(4))
        glorot = nnx.initializers.glorot_uniform(batch_axis=(0, 1))
        shape = relations, heads, width // heads, width // heads
        self.key_maps = nnx.Param(glorot(rngs.params(), shape, jnp.float32))
        self.value_maps = nnx.Param(glorot(rngs.params(), shape, jnp.float32))
        self.priors = nnx.Param(jnp.ones((relations, heads), jnp.float32))
        self.skips = nnx.Param(jnp.ones(len(metadata.node_types), jnp.float32))
        self.metadata = metadata

    def __call__(self, graph: ShardedHeteroGraph, x: Mapping[str, Array]) -> dict[str, Array]:
        check_relations(graph, self.metadata)
        places = {one.name: place for place, one in enumerate(self.metadata.node_types)}
        key_maps = self.key_maps[...] * self.priors[...][..., None, None]
        arriving: dict[str, list[tuple]] = {}
        for number, relation in enumerate(graph.relations):
            source, _, target = relation
            k = _mapped(x[source], self.key[places[source]], key_maps[number])
            v = _mapped(x[source], self.value[places[source]], self.value_maps[number])
            arriving.setdefault(target, []).append((graph[relation], k, v))
        y = dict(x)
        for name, relations in arriving.items():
            place, nodes = places[name], graph[name]
            q = self.query[place](nodes, x[name])
            means = attend_jointly(q.reshape(len(q), *key_maps.shape[1:3]), relations)
            new = self.output[place](nodes, jax.nn.gelu(means.reshape(q.shape), approximate=False))
            share = jax.nn.sigmoid(self.skips[place])
            y[name] = (share * new + (1 - share) * as_dense(x[name])).astype(new.dtype)
        return y


def _mapped(x: Array, layer: Linear, maps: Array) -> Array:
    """`layer(x)` with each head mapped. The maps are folded into the weights, not the rows."""
    assert layer.bias is not None
    heads, width = maps.shape[:2]
    kernel = jnp.einsum("ihd,hde->ihe", layer.kernel[...].reshape(-1, heads, width), maps)
    bias = jnp.einsum("hd,hde->he", layer.bias[...].reshape(heads, width), maps)
    dtype = layer.dtype or x.dtype
    y = as_dense(x).astype(dtype) @ jax.lax.collapse(kernel, 1).astype(dtype)
    return with_bias(y, bias.ravel()).reshape(len(y), heads, width)
