import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jgraph
from jgraph import aggregate, shard
from jgraph.sharding import bytes_sent
from tests.support import collectives, hlo_bytes, layout, make_graph, normal

GRAPH = jgraph.data.community_graph(2000, 8000, features=8).graph


def test_send_lists_hold_exactly_the_boundary_rows():
    graph = shard(GRAPH, layout("halo3"))
    ids = np.asarray(graph.node_ids).reshape(3, -1)
    for source, target in np.ndindex(3, 3):
        crossing = np.isin(GRAPH.senders, ids[source]) & np.isin(GRAPH.receivers, ids[target])
        rows = np.asarray(graph.tiling.send_list)[source, target]
        listed = sorted(ids[source][rows[rows < ids.shape[1]]])
        assert listed == ([] if source == target else sorted(set(GRAPH.senders[crossing])))


def test_metis_sends_much_less_than_random_parts():
    def sent(name):
        graph = shard(GRAPH, layout(name))
        return bytes_sent(aggregate, graph, graph.nodes)

    assert sent("halo4") < 0.6 * sent("halo4-random")
    assert sent("halo4-cut") < 0.6 * sent("halo4-random")


@pytest.mark.parametrize("dtype", [jnp.float32, jnp.bfloat16])
def test_rows_travel_at_their_own_size_in_both_directions(dtype):
    graph = shard(GRAPH, layout("halo4"))
    x = graph.nodes.astype(dtype)
    gradient = jax.jit(jax.grad(lambda x, graph: jnp.sum(aggregate(graph, x) ** 2)))
    expected = 2 * 4 * 3 * graph.tiling.send_list.shape[2] * 8 * x.dtype.itemsize
    assert bytes_sent(gradient, x, graph) == expected
    assert hlo_bytes(gradient.lower(x, graph).compile(), 4) == expected


def test_nothing_is_sent_when_no_edge_is_cut():
    graph = shard(make_graph("0>1 1>0 2>3 3>2", 4, normal(0, 4, 2)), layout("halo2"))
    assert not collectives(jax.jit(aggregate).lower(graph, graph.nodes).compile())
