"""Weighted sums through JAX's CSR product, which is cuSPARSE's on an NVIDIA GPU."""

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jgraph.kernels.operands import Factors, Gate, Role, sum_type
from jgraph.tile import Tile


def suits(tile: Tile, factors: Factors, gate: Gate | None, onto: Role) -> bool:
    """cuSPARSE refuses empty arrays, and more entries than a dense matrix has."""
    if onto == "edges" or gate is not None:
        return False
    fits = tile.slot_count <= tile.by_receiver.count * tile.by_sender.count
    return fits and all(one.size for one in jax.tree.leaves((tile, factors)))


def product(tile: Tile, factors: Factors, *, onto: Role, heads: int) -> Array:
    """The transposed product has a CSR of its own, which spares cuSPARSE its atomic sums."""
    from jax.experimental import sparse

    by_receiver, dtype = onto == "receivers", sum_type(*factors)
    rows = tile.by_receiver if by_receiver else tile.by_sender
    dense = jnp.asarray(factors.senders if by_receiver else factors.receivers, dtype)
    weights = jnp.where(tile.ends()[2][:, None], 1 if factors.edges is None else factors.edges, 0)
    weights = (weights if rows.slots is None else weights[rows.slots]).astype(dtype)
    # The padding gets a row of its own, since cuSPARSE reads all entries whatever the bounds say.
    bounds = jnp.append(rows.bounds[::2], jnp.int32(tile.slot_count))

    def multiply(weights: Array, dense: Array) -> Array:
        matrix = sparse.CSR((weights, rows.columns, bounds), shape=(rows.count + 1, len(dense)))
        return sparse.csr_matmat(matrix, dense)[:-1]

    if weights.shape[1] == 1:
        return multiply(weights[:, 0], dense)
    by_head = weights.T, dense.reshape(len(dense), heads, -1).swapaxes(0, 1)
    return jax.lax.map(lambda own: multiply(*own), by_head).swapaxes(0, 1).reshape(rows.count, -1)
