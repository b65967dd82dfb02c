"""The same step in plain jraph, propagating on the narrower side of each layer as jgraph does."""

from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import jraph
import numpy as np
import optax

from benchmarks.cases import DROPOUT, LEARNING_RATE, Case, Prepared, layer_sizes, read_features
from jgraph.data.sparse import dense


def _convolve(graph: Any, h: jax.Array, kernel: jax.Array, _: jax.Array) -> jax.Array:
    narrows = kernel.shape[1] < kernel.shape[0]
    convolution = jraph.GraphConvolution(lambda rows: rows, add_self_edges=True)
    h = convolution(graph._replace(nodes=h @ kernel if narrows else h)).nodes
    return h if narrows else h @ kernel


def _sage(graph: Any, h: jax.Array, kernels: jax.Array, _: jax.Array) -> jax.Array:
    narrows = kernels.shape[2] < kernels.shape[1]
    sent = h @ kernels[0] if narrows else h
    mean = jraph.segment_mean(sent[graph.senders], graph.receivers, len(h))
    return (mean if narrows else mean @ kernels[0]) + h @ kernels[1]


def _attend(graph: Any, h: jax.Array, kernel: jax.Array, vectors: jax.Array) -> jax.Array:
    z = (h @ kernel).reshape(len(h), *vectors.shape[1:])
    by_sender, by_receiver = (z * vectors[:, None]).sum(3, keepdims=True)
    scores = jax.nn.leaky_relu(by_sender[graph.senders] + by_receiver[graph.receivers], 0.2)
    return _softmax_mean(graph, scores, z)


def _attend_by_dots(graph: Any, h: jax.Array, kernels: jax.Array, vectors: jax.Array) -> jax.Array:
    """TransformerConv, with `vectors` as the biases of the queries and the values."""
    q, k, v, skip = ((h @ kernel).reshape(len(h), *vectors.shape[1:]) for kernel in kernels)
    scores = ((q + vectors[0])[graph.receivers] * k[graph.senders]).sum(2, keepdims=True)
    return _softmax_mean(graph, scores / q.shape[2] ** 0.5, v + vectors[1]) + skip.reshape(
        len(h), -1
    )


def _softmax_mean(graph: Any, scores: jax.Array, values: jax.Array) -> jax.Array:
    nodes = len(values)
    weights = jraph.segment_softmax(scores, graph.receivers, nodes)
    messages = weights * values[graph.senders]
    return jraph.segment_sum(messages, graph.receivers, nodes).reshape(nodes, -1)


def prepare(case: Case, data: Path) -> Prepared:
    with np.load(data) as arrays:
        x = jnp.asarray(dense(read_features(arrays)))
        y, mask, (senders, receivers) = (
            jnp.asarray(arrays[name]) for name in ("y", "train_mask", "edge_index")
        )
    if case.model == "gat":
        senders, receivers = (jnp.append(end, jnp.arange(len(x))) for end in (senders, receivers))
    sizes: Any = jnp.array([len(x)]), jnp.array([len(senders)])
    graph = jraph.GraphsTuple(x, None, receivers, senders, None, *sizes)
    glorot, params = jax.nn.initializers.glorot_uniform(), []
    by_fan_in = jax.nn.initializers.variance_scaling(1 / 3, "fan_in", "uniform")  # As PyG starts.
    for depth, (width, out_width, heads) in enumerate(
        layer_sizes(case, x.shape[1], int(y.max()) + 1)
    ):
        *keys, last = jax.random.split(jax.random.key(depth), 5)
        draw = by_fan_in if case.model == "graphsage" else glorot
        kernels = jnp.stack([draw(key, (width, out_width)) for key in keys])
        vectors = glorot(last, (2, heads, out_width // heads))
        kernel = kernels[0] if case.model in ("gcn", "gat") else kernels
        params.append((kernel, vectors, jnp.zeros(out_width)))
    layer = {"gcn": _convolve, "graphsage": _sage, "gat": _attend, "attention": _attend_by_dots}[
        case.model
    ]
    optimizer = optax.adam(LEARNING_RATE)

    def loss(params: Any, key: jax.Array, graph: Any, y: jax.Array, mask: jax.Array) -> jax.Array:
        h = graph.nodes
        for depth, (kernel, vectors, bias) in enumerate(params):
            keep = jax.random.bernoulli(jax.random.fold_in(key, depth), 1 - DROPOUT, h.shape)
            h = jnp.where(keep, jax.nn.relu(h) if depth else h, 0) / (1 - DROPOUT)
            h = layer(graph, h, kernel, vectors) + bias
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

    return step, dict
