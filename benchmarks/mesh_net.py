"""A MeshGraphNet-style network, written for jraph, on one device and sharded."""

import time
from itertools import pairwise
from typing import Any

import jax
import jax.numpy as jnp
import jraph
import numpy as np
import pandas as pd
import tyro

import jgraph
from jgraph.distributed.devices import take_devices


def triangulated(side: int) -> Any:
    """A square of points. An edge's features are the step from its sender to its receiver."""
    ids, rng = np.arange(side**2).reshape(side, side), np.random.default_rng(0)
    pairs = (ids[1:], ids[:-1]), (ids[:, 1:], ids[:, :-1]), (ids[1:, 1:], ids[:-1, :-1])
    ends = np.concatenate([np.reshape(pair, (2, -1)) for pair in pairs], 1)
    senders, receivers = np.concatenate([ends, ends[::-1]], 1)
    points = np.stack(np.divmod(ids.ravel(), side), 1) + rng.uniform(0, 0.5, (side**2, 2))
    features = rng.standard_normal((side**2, 4)), points[receivers] - points[senders]
    fields: Any = *(one.astype(np.float32) for one in features), receivers, senders, None
    return jraph.GraphsTuple._make([*fields, np.array([side**2]), np.array([len(senders)])])


def parameters(width: int, steps: int) -> Any:
    rng = np.random.default_rng(1)

    def layers(*widths: int) -> list[np.ndarray]:
        return [rng.standard_normal(two, np.float32) * two[0] ** -0.5 for two in pairwise(widths)]

    blocks = [[layers(3 * width, width, width, width) for _ in "en"] for _ in range(steps)]
    return [layers(2, width, width), layers(4, width, width)], blocks, layers(width, 2)[0]


def _perceptron(weights: list[jax.Array], *inputs: Any) -> jax.Array:
    h = jnp.concatenate(jax.tree.leaves(inputs), 1)
    for matrix in weights[:-1]:
        h = jax.nn.silu(h @ matrix)
    return jax.nn.standardize(h @ weights[-1])


def predict(library: Any, params: Any, graph: Any, **options: Any) -> jax.Array:
    """`library` is `jraph` or `jgraph.jraph_layers`."""
    encoders, blocks, decoder = params
    graph = library.GraphMapFeatures(*(jax.tree_util.Partial(_perceptron, w) for w in encoders))(
        graph
    )
    for by_edge, by_node in blocks:
        graph = library.GraphNetwork(
            lambda edges, *others, own=by_edge: edges + _perceptron(own, edges, others),
            lambda nodes, *others, own=by_node: nodes + _perceptron(own, nodes, others),
            **options,
        )(graph)
    return graph.nodes @ decoder


def main(side: int = 100, width: int = 64, steps: int = 8, devices: int = 4) -> None:
    """Print each one's temporary memory for a gradient, and its distance from jraph's results.

    Args:
        side: the mesh has this many points each way.
        width: of the nodes' and the edges' rows.
        steps: of message passing.
        devices: how many Halo runs on.
    """
    mesh = jax.sharding.Mesh(take_devices(devices), ("nodes",))
    whole, params = triangulated(side), parameters(width, steps)
    sharded = jgraph.shard(whole, jgraph.sharding.Halo(mesh))

    def measured(library: Any, graph: Any, **options: Any) -> tuple[Any, float, float]:
        def loss(params: Any, graph: Any) -> tuple[jax.Array, jax.Array]:
            outputs = predict(library, params, graph, **options)
            return jnp.square(outputs).sum() / side**2, outputs

        step = jax.jit(jax.grad(loss, has_aux=True)).lower(params, graph).compile()
        gradients, outputs = jax.block_until_ready(step(params, graph))
        start, sizes = time.perf_counter(), step.memory_analysis()
        jax.block_until_ready(step(params, graph))
        seconds, outputs = (
            time.perf_counter() - start,
            outputs if graph is whole else graph.get(outputs),
        )
        flat = np.concatenate([np.ravel(one) for one in jax.tree.leaves(gradients)])
        return (np.asarray(outputs), flat), sizes.temp_size_in_bytes / 2**20, seconds  # type: ignore[union-attr]

    found = {
        "jraph, 1 device": measured(jraph, whole),
        f"jgraph, {devices} devices": measured(jgraph.jraph_layers, sharded),
        "the same, edge_chunk=2048": measured(jgraph.jraph_layers, sharded, edge_chunk=2048),
    }
    expected, most, _ = found["jraph, 1 device"]
    rows = [
        [size, size / most, seconds]
        + [np.linalg.norm(a - b) / np.linalg.norm(b) for a, b in zip(own, expected, strict=True)]
        for own, size, seconds in found.values()
    ]
    columns = ["a device's MiB", "share", "step s", "error of outputs", "of gradients"]
    print(pd.DataFrame(rows, list(found), columns).to_string(float_format="{:.3g}".format))


if __name__ == "__main__":
    tyro.cli(main)
