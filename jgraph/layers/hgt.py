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
    """Attention over all of a node's in-edges, with weights by type and by relation.

    It computes what PyG's `HGTConv` does. Each type has its own queries, keys and values. Each
    relation maps every head's keys and values by a matrix, and scales its scores. The result is a
    learned mix of the node's row and Dense(GELU(the attention's mean)). It maps a dict of each
    type's rows to another, in which a type that receives nothing is unchanged.

    Args:
        metadata: the graph's types and relations, of which there may be 64.
        width: that of the inputs and the outputs, which the `heads` share.
        dtype: the type of the activations. Parameters stay float32.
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
