"""The sparse products in plain JAX, a chunk of edges at a time, for any backend."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jgraph.kernels.operands import Factors, Gate, Role, sum_type
from jgraph.tile import Tile
from jgraph.varying import vary, varying_axes


def product(
    tile: Tile, factors: Factors, gate: Gate | None, *, onto: Role, heads: int, edge_chunk: int
) -> Array:
    dtype = sum_type(*factors)
    dense = factors.receivers if onto == "senders" else factors.senders
    assert dense is not None
    width = dense.shape[1]

    def step(total: Array, slots: Array, senders: Array, receivers: Array, counts: Array) -> Array:
        terms = jnp.ones((len(slots), heads, width // heads), dtype)
        for factor, rows in zip(factors, (slots, senders, receivers), strict=True):
            if factor is not None:
                terms *= factor[rows].reshape(len(slots), heads, factor.shape[1] // heads)
        keep = counts[:, None, None]
        if gate is not None:
            messages = _messages(gate.weights, gate.senders, slots, senders)
            keep &= (messages == gate.peaks[receivers])[:, None]
        terms = jnp.where(keep, terms, 0)
        if onto == "edges":
            return total.at[slots].add(terms.sum(-1))
        rows = senders if onto == "senders" else receivers
        return total.at[rows].add(terms.reshape(len(slots), width))

    shape = {
        "edges": (tile.slot_count, heads),
        "senders": (tile.by_sender.count, width),
        "receivers": (tile.by_receiver.count, width),
    }[onto]
    return _fold(step, jnp.zeros(shape, dtype), tile, edge_chunk)


def peaks(tile: Tile, weights: Array | None, x: Array, *, edge_chunk: int) -> Array:
    def step(peak: Array, slots: Array, senders: Array, receivers: Array, counts: Array) -> Array:
        messages = _messages(weights, x, slots, senders)
        return peak.at[receivers].max(jnp.where(counts[:, None], messages, -jnp.inf))

    lowest = jnp.full((tile.by_receiver.count, x.shape[1]), -jnp.inf, sum_type(weights, x))
    return _fold(step, lowest, tile, edge_chunk)


def _messages(weights: Array | None, x: Array, slots: Array, senders: Array) -> Array:
    rows = x[senders].astype(sum_type(weights, x))
    return rows if weights is None else weights[slots] * rows


def _fold(step: Callable[..., Array], initial: Array, tile: Tile, edge_chunk: int) -> Array:
    """Apply `step(carry, slots, senders, receivers, counts)` to each chunk of the slots."""
    initial = vary(initial, varying_axes(tile))
    if not tile.slot_count:
        return initial
    chunks = -(-tile.slot_count // edge_chunk)
    size = -(-tile.slot_count // chunks)
    columns = jnp.arange(tile.slot_count, dtype=jnp.int32), *tile.ends()
    # The zeros that fill the last chunk name slot 0 and do not count.
    filled = [jnp.pad(one, (0, chunks * size - len(one))).reshape(chunks, size) for one in columns]
    return jax.lax.scan(lambda carry, chunk: (step(carry, *chunk), None), initial, filled)[0]
