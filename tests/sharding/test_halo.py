import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jgraph
from jgraph import aggregate, shard
from jgraph.sharding import bytes_sent
from jgraph.sharding.layout import Edges
from jgraph.sharding.layouts.halo_schedule import HaloSchedule
from jgraph.sharding.partition.partitioners import parts_by
from tests.support import collectives, hlo_bytes, layout, make_graph, normal

GRAPH = jgraph.data.community_graph(2000, 8000, features=8).graph


def test_send_lists_hold_exactly_the_boundary_rows():
    graph = shard(GRAPH, layout("halo3"))
    ids = np.asarray(graph.node_ids).reshape(3, -1)
    first, _, room = graph.tiling.wiring.lists()
    for source, target in np.ndindex(3, 3):
        crossing = np.isin(GRAPH.senders, ids[source]) & np.isin(GRAPH.receivers, ids[target])
        rows = np.asarray(graph.tiling.send_list)[source, first[source, target] :][
            : room[source, target]
        ]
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
    expected = 2 * graph.tiling.wiring.sent * 8 * x.dtype.itemsize
    assert bytes_sent(gradient, x, graph) == expected
    assert hlo_bytes(gradient.lower(x, graph).compile(), 4) == expected


def test_nothing_is_sent_when_no_edge_is_cut():
    graph = shard(make_graph("0>1 1>0 2>3 3>2", 4, normal(0, 4, 2)), layout("halo2"))
    assert not collectives(jax.jit(aggregate).lower(graph, graph.nodes).compile())


@pytest.mark.parametrize("parts", [2, 3, 8, 20])
def test_uneven_lists_travel_in_rounds_with_little_padding(parts):
    lengths = (10 * np.random.default_rng(parts).pareto(1, (parts, parts))).astype(int)
    np.fill_diagonal(lengths, 0)
    wiring = HaloSchedule.of(lengths)
    assert lengths.sum() <= wiring.sent <= 1.25 * lengths.sum()
    assert (wiring.lists()[2] >= lengths).all()
    for one in wiring.rounds:
        assert [len(set(side)) for side in zip(*one.pairs, strict=True)] == [len(one.pairs)] * 2
    assert HaloSchedule.of(9 - 9 * np.eye(parts + 1, dtype=int)).rounds is None


def test_facebook_in_8_parts_sends_at_most_a_quarter_more_than_its_boundary(real_data):
    whole = jgraph.load(real_data / "facebook").graph._replace(nodes=None)
    graph = shard(whole, layout("halo8"))
    owners = np.asarray(graph.get(jnp.repeat(jnp.arange(8), len(graph.node_ids) // 8)))
    needed = set(zip(whole.senders, owners[whole.receivers], strict=True))
    boundary = sum(owners[node] != part for node, part in needed)
    assert 1 <= bytes_sent(aggregate, graph, graph.in_degree * 1.0) / 4 / boundary <= 1.25


@pytest.mark.parametrize("kept", [None, 0, 40])
def test_streaming_parts_are_even_and_cut_few_edges(kept):
    whole = jgraph.data.community_graph(8000, features=1).graph
    edges = Edges(whole.senders[:kept], whole.receivers[:kept], 8000)
    found, best = (parts_by(how, edges, 4, "cut", 0) for how in ("streaming", "metis"))
    cut = [np.sum(owners[edges.senders] != owners[edges.receivers]) for owners in (found, best)]
    assert np.bincount(found).max() <= 1.05 * 2000
    assert cut[0] <= 1.5 * cut[1] + 10
