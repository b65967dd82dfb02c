"""The graph isomorphism layer with edge features, of Hu et al."""

from typing import Any

import chex
import jax
from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from jgraph.errors import check_positive
from jgraph.graph import by_end
from jgraph.layers.dense import dense_of_batch
from jgraph.ops.aggregate import aggregate
from jgraph.ops.edge_features import sum_rectified
from jgraph.sharding.shard import AnyGraph, as_graph


class GINELayer(nnx.Module):
    """The graph isomorphism layer with edge features, and a fixed network of two dense layers.

    It is from "Strategies for Pre-training Graph Neural Networks" (Hu et al., 2020), with ε = 0.
    With a sum over the in-edges e = u → v,

        h[v] = x[v] + Σ weights[e] ReLU(x[u] + edges[e])
        y = Dense(ReLU(Dense(h)))

    The ReLU on each message is that of PyG's `GINEConv`; the authors' code has none. `GINEConv`
    wraps any network, can learn ε, and can map the edge features to the nodes' width.

    Call it as `layer(graph, x, weights=None, *, edges=None)`, where `x` is [nodes, in_width],
    `weights` is [edges] and `edges` is [edges, in_width]. It returns [nodes, out_width]. On a
    bipartite graph it takes `(x_src, x_dst)`, which are both `in_width` wide.

    Args:
        in_width: the number of columns in the nodes' rows and in the edges'.
        out_width: the number of columns after each of the two dense layers.
        use_bias: whether the second dense layer has a bias, which a BatchNorm after it would
            cancel.
        dtype: the type of the activations, such as `jnp.bfloat16`. The parameters stay float32.
        rngs: the random streams for the initial weights.
    """

    def __init__(
        self,
        in_width: int,
        out_width: int,
        *,
        use_bias: bool = True,
        dtype: DTypeLike | None = None,
        rngs: nnx.Rngs,
    ) -> None:
        check_positive(in_width=in_width, out_width=out_width)
        self.first = nnx.Linear(in_width, out_width, dtype=dtype, rngs=rngs)
        self.second = nnx.Linear(out_width, out_width, use_bias=use_bias, dtype=dtype, rngs=rngs)

    def __call__(
        self,
        graph: AnyGraph,
        x: Any,
        weights: Float[Array, "edges"] | None = None,
        *,
        edges: Float[Array, "edges in_width"] | None = None,
    ) -> Float[Array, "nodes out_width"]:
        """`weights` multiply the messages. Both they and `edges` are laid out by `put_edges`.

        Without `edges` a message is ReLU(x[u]), and no array of edges × width is held.
        """
        x, own = by_end(graph, x)
        chex.assert_shape([x, own], (None, self.first.in_features))
        graph = as_graph(graph, x)
        if edges is None:
            total = aggregate(graph, jax.nn.relu(x), weights)
        else:
            total = sum_rectified(graph, x, edges, weights)
        inner = jax.nn.relu(dense_of_batch(graph, self.first, own + total))
        return dense_of_batch(graph, self.second, inner)
