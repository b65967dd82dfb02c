"""The relational graph convolution of Schlichtkrull et al."""

from collections.abc import Mapping

import jax
import jax.numpy as jnp
from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array

from jgraph.data.hetero import MOST_SEPARATE_RELATIONS, Metadata
from jgraph.errors import InputError, check_positive
from jgraph.graph import Graph
from jgraph.layers.dense import Linear, as_dense
from jgraph.ops.aggregate import aggregate, aggregate_to_heads
from jgraph.sharding.hetero import ShardedHeteroGraph, check_typed


class RGCNLayer(nnx.Module):
    """The relational graph convolution, like PyG's `RGCNConv` with the mean aggregator.

    It is from "Modeling Relational Data with Graph Convolutional Networks" (Schlichtkrull et al.,
    2018). With a sum over the relations r that end at the type of v,

        y[v] = x[v] W + bias + Σ mean(x[u] over the in-edges u → v of r) W[r]

    All node types share W and the bias. `RGCNConv` takes one array of nodes and a type for each
    edge, and also has the paper's block-diagonal weights, which this layer lacks.

    Call it as `layer(graph, x)` on a typed graph from `jgraph.shard`, where `x` is a dict from each
    node type to [nodes, in_width]. It returns a dict of [nodes, out_width].

    Args:
        metadata: the graph's node types and relations, from `dataset.metadata` or
            `graph.metadata(target)`.
        in_width: the number of columns in the input.
        out_width: the number of columns in the output.
        bases: the number of shared matrices that each W[r] is a learned mix of. With None, each
            relation has its own. More than 64 relations need bases, and then take one aggregation
            for each pair of types.
        dtype: the type of the activations, such as `jnp.bfloat16`. The parameters stay float32.
        rngs: the random streams for the initial weights.
    """

    def __init__(
        self,
        metadata: Metadata,
        in_width: int,
        out_width: int,
        *,
        bases: int | None = None,
        dtype: DTypeLike | None = None,
        rngs: nnx.Rngs,
    ) -> None:
        relations = len(metadata.relations)
        if bases is None and relations > MOST_SEPARATE_RELATIONS:
            raise InputError(f"more than {MOST_SEPARATE_RELATIONS} relations need `bases`")
        check_positive(in_width=in_width, out_width=out_width, bases=1 if bases is None else bases)
        glorot = nnx.initializers.glorot_uniform
        self.root = Linear(in_width, out_width, kernel_init=glorot(), dtype=dtype, rngs=rngs)
        shape = bases or relations, in_width, out_width
        self.kernels = nnx.Param(glorot(batch_axis=0)(rngs.params(), shape, jnp.float32))
        mix = nnx.initializers.normal((bases or 1) ** -0.5)
        self.coefficients = (
            nnx.Param(mix(rngs.params(), (relations, bases), jnp.float32)) if bases else None
        )
        self.metadata = metadata

    def __call__(self, graph: ShardedHeteroGraph, x: Mapping[str, Array]) -> dict[str, Array]:
        check_relations(graph, self.metadata)
        y = {name: self.root(graph[name], rows) for name, rows in x.items()}
        is_separate = len(graph.relations) <= MOST_SEPARATE_RELATIONS
        for (source, target), numbers in self.metadata.pairs().items():
            rows = as_dense(x[source]).astype(y[target].dtype)
            if len(numbers) == 1 or (is_separate and len(numbers) <= self.kernels.shape[0]):
                for number in numbers:
                    y[target] += self._of_relation(graph[graph.relations[number]], rows, number)
            else:
                y[target] += self._of_bases(graph[source, target], rows)
        return y

    def _of_relation(self, graph: Graph, x: Array, number: int) -> Array:
        """The product is made at the end that has fewer nodes."""
        kernels = self.kernels[...]
        if self.coefficients is None:
            kernel = kernels[number].astype(x.dtype)
        else:
            kernel = jnp.tensordot(self.coefficients[number], kernels, 1).astype(x.dtype)
        if graph.source_rows.num_nodes <= graph.num_nodes:
            return aggregate(graph, x @ kernel, reduce="mean")
        return aggregate(graph, x, reduce="mean") @ kernel

    def _of_bases(self, graph: Graph, x: Array) -> Array:
        """Each basis is a head, in which an edge's weight is its relation's coefficient."""
        assert self.coefficients is not None
        weights = self.coefficients[...][graph.edges.relation] * graph.edges.share[:, None]
        sums = aggregate_to_heads(graph, x, weights)
        kernels = jax.lax.collapse(self.kernels[...], 0, 2).astype(x.dtype)
        return jax.lax.collapse(sums, 1) @ kernels


def check_relations(graph: ShardedHeteroGraph, metadata: Metadata) -> None:
    check_typed(graph)
    if different := set(graph.relations) ^ set(metadata.relations):
        owner = "graph" if min(different) in graph.relations else "model"
        raise InputError(f"only the {owner} has the relation {min(different)}")
