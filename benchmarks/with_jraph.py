"""The same step in plain jraph, propagating on the narrower side of each layer as jgraph does."""

from collections.abc import Callable
from itertools import pairwise
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import jraph
import numpy as np
import optax

from benchmarks.cases import CLASSES, DROPOUT, FEATURES, LEARNING_RATE, Case


def prepare(case: Case, data: Path) -> Callable[[], float]:
    with np.load(data) as arrays:
        x, y, mask, (senders, receivers) = (
            jnp.asarray(arrays[name]) for name in ("x", "y", "train_mask", "edge_index")
        )
    sizes = jnp.array([len(x)]), jnp.array([len(senders)])
    graph = jraph.GraphsTuple(x, None, receivers, senders, None, *sizes)
    convolve = jraph.GraphConvolution(lambda rows: rows, add_self_edges=True)
    widths = pairwise([FEATURES, *[case.hidden] * (case.layers - 1), CLASSES])
    glorot = jax.nn.initializers.glorot_uniform()
    params = [(glorot(jax.random.key(i), s), jnp.zeros(s[1])) for i, s in enumerate(widths)]
    optimizer = optax.adam(LEARNING_RATE)

    def loss(params: Any, key: jax.Array, graph: Any, y: jax.Array, mask: jax.Array) -> jax.Array:
        h = graph.nodes
        for depth, (kernel, bias) in enumerate(params):
            keep = jax.random.bernoulli(jax.random.fold_in(key, depth), 1 - DROPOUT, h.shape)
            h = jnp.where(keep, jax.nn.relu(h) if depth else h, 0) / (1 - DROPOUT)
            narrows = kernel.shape[1] < kernel.shape[0]
            h = jnp.asarray(convolve(graph._replace(nodes=h @ kernel if narrows else h)).nodes)
            h = (h if narrows else h @ kernel) + bias
        return optax.softmax_cross_entropy_with_integer_labels(h, y).mean(where=mask)

    @jax.jit
    def update(state: Any, *batch: Any) -> Any:
        params, moments, key = state
        key, used = jax.random.split(key)
        value, gradients = jax.value_and_grad(loss)(params, used, *batch)
        updates, moments = optimizer.update(gradients, moments)
        return (optax.apply_updates(params, updates), moments, key), value

    state = params, optimizer.init(params), jax.random.key(0)

    def step() -> float:
        nonlocal state
        state, value = jax.block_until_ready(update(state, graph, y, mask))
        return float(value)

    return step
