"""Inside other people's meshes and `shard_map`s, and their mistakes. docs/your-code.md has more."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import PartitionSpec

import jgraph
from jgraph import InputError, aggregate, attend, shard
from tests.support import adjacency, assert_close, layout, mesh, random_graph

GRAPH = random_graph()
SUMS = adjacency(GRAPH) @ GRAPH.nodes


@pytest.mark.parametrize("name", ["halo3", "grid2x2"])
def test_inside_a_shard_map_over_the_layouts_axes(name):
    graph = shard(GRAPH, layout(name))
    rows = graph.tiling.node_sharding

    def inside(function):
        own = jax.shard_map(
            function, mesh=rows.mesh, in_specs=(graph.specs(),), out_specs=rows.spec
        )
        return jax.jit(own)(graph)

    assert_close(graph.get(inside(lambda own: aggregate(own, own.nodes))), SUMS)
    for needs_all in jgraph.pool, jgraph.BatchNorm(5), jgraph.Graph.get:
        with pytest.raises(InputError, match="needs the rows of all devices"):
            inside(lambda own, function=needs_all: function(own, own.nodes))


def test_inside_a_shard_map_over_a_data_axis():
    both = mesh(2, 3)
    graph = shard(GRAPH, jgraph.sharding.Halo(both, axis="b"))
    specs = {"in_specs": (PartitionSpec(), PartitionSpec("a")), "out_specs": PartitionSpec("a")}
    own = jax.shard_map(lambda g, x: aggregate(g, x[0])[None], mesh=both, axis_names={"a"}, **specs)
    found = jax.jit(own)(graph, jnp.stack([graph.nodes, -graph.nodes]))
    assert_close([graph.get(one) for one in found], [SUMS, -SUMS])


def test_mistakes_say_what_to_call():
    graph = shard(GRAPH, layout("halo2"))
    x, weights = graph.nodes, graph.put_edges(np.ones((90, 5), np.float32))
    others = jax.sharding.Mesh(mesh(4).devices[2:], ("a",))
    mistakes = {
        r"graph\.put\(\.\.\.\)": lambda: aggregate(graph, GRAPH.nodes),
        "another mesh": lambda: aggregate(shard(GRAPH, jgraph.sharding.Halo(others)), x),
        r"must be \[edges\].*jgraph\.scatter": lambda: aggregate(graph, x, weights),
        r"\[nodes, heads, width\].*reshape": lambda: attend(graph, x, x, x),
        "not complex64": lambda: aggregate(graph, x * 1j),
        "as bias=": lambda: attend(graph, *[x[:, None]] * 3, mask=weights[:, 0]),
    }
    for advice, mistake in mistakes.items():
        with pytest.raises((ValueError, TypeError), match=advice):
            mistake()
