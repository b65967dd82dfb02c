"""Sparse features times a layer's weights."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jgraph.kernels.operands import Factors
from jgraph.kernels.products import product
from jgraph.sharding.mesh import on_each_block
from jgraph.sparse_rows import SparseRows
from jgraph.tile import Tile


@jax.jit
def sparse_product(x: SparseRows, weights: Float[Array, "in out"]) -> Float[Array, "rows out"]:
    """x·weights in float32: each row aggregates the weights' rows along its own entries."""

    def block(tiles: Tile, values: Array, weights: Array) -> Array:
        tile = jax.tree.map(lambda table: table[0], tiles)
        return product(tile, Factors(values[0, :, None], weights[0]), "receivers")

    # With a copy for each block, the gradient is summed over the devices as any dense layer's is.
    copies = jnp.broadcast_to(weights, (len(x.values), *weights.shape))
    return on_each_block(x.sharding, block, x.tiles, x.values, copies)
