import jax
import jax.numpy as jnp
import jraph
import numpy as np
import pytest

from jgraph import InputError, aggregate, shard
from jgraph.sharding import Grid, Halo
from tests.support import (
    ALL_LAYOUTS,
    KINDS,
    adjacency,
    assert_close,
    layout,
    make_graph,
    mesh,
    normal,
    random_graph,
)

GRAPH = random_graph()


def summed(graph):
    return graph.get(aggregate(graph, graph.nodes))


@pytest.mark.parametrize("name", ALL_LAYOUTS)
def test_each_node_and_edge_has_one_place(name):
    graph = shard(GRAPH._replace(edges={"w": normal(0, 90, 2)}), layout(name))
    for ids, count in (graph.node_ids, 23), (graph.edge_ids, 90):
        np.testing.assert_array_equal(np.sort(np.asarray(ids)[np.asarray(ids) >= 0]), range(count))
    assert_close(graph.get(graph.nodes), GRAPH.nodes, 0)
    assert_close(graph.get_edges(graph.edges), {"w": normal(0, 90, 2)}, 0)
    a = adjacency(GRAPH)
    degrees = graph.get((graph.in_degree, graph.out_degree, graph.loop_count))
    assert_close(degrees, (a.sum(1), a.sum(0), a.diagonal()), 0)


@pytest.mark.parametrize("name", ["halo2", "halo8", "grid4x1", "grid4x2-sparse"])
@pytest.mark.parametrize(
    ("edges", "nodes"), [("0>1", 5), ("0>1 0>1 1>2 2>2", 4), ("0>1 2>0", 3), ("0>0", 1)]
)
def test_tiny_graphs(edges, nodes, name, capfd):
    graph = make_graph(edges, nodes, normal(0, nodes, 2))
    sharded = shard(graph, layout(name))
    assert sharded.node_mask.sum() == nodes
    assert_close(summed(sharded), adjacency(graph) @ graph.nodes)
    assert capfd.readouterr().out == ""


def test_metis_survives_many_repeats_and_loops():
    rng = np.random.default_rng(0)
    senders = rng.integers(60, size=5000)
    graph = make_graph((senders, (senders + rng.integers(2, size=5000)) % 60), 61, normal(0, 61, 2))
    assert_close(summed(shard(graph, layout("halo2"))), adjacency(graph) @ graph.nodes, 1e-4)


@pytest.mark.parametrize("wrong", [3, -1, 2**31 + 5])
def test_ids_out_of_range_are_named(wrong):
    graph = make_graph(f"0>1 1>{wrong}", 3, np.ones(3, np.float32))
    for attempt in shard, lambda graph: aggregate(graph, graph.nodes):
        with pytest.raises(InputError, match=f"id {wrong},"):
            attempt(graph)


@pytest.mark.parametrize("wrong", [3, -1])
def test_traced_ids_out_of_range_are_named_when_the_function_runs(wrong, kernels):
    graph = make_graph(f"0>1 {wrong}>1", 3, np.ones(3, np.float32))
    with pytest.raises(Exception, match=f"id {wrong},"):
        jax.jit(lambda graph: aggregate(graph, graph.nodes))(graph).block_until_ready()


def test_inconsistent_tuples_are_refused():
    with pytest.raises(InputError, match="3 nodes, but features"):
        shard(make_graph("0>1", 3, np.ones((2, 1))))
    with pytest.raises(InputError, match="integers"):
        shard(make_graph((np.array([0.5]), np.array([1.0])), 3))
    with pytest.raises(InputError, match="limits"):
        shard(make_graph("0>1", 2**31))
    with pytest.raises(InputError, match="outside jit"):
        jax.jit(lambda graph: shard(graph, layout("halo2")))(GRAPH)


@pytest.mark.parametrize("name", [*KINDS, "traced"])
def test_declared_padding_changes_nothing(name):
    batch = jraph.batch_np([random_graph(9, 20), random_graph(14, 30)])
    padded = jraph.pad_with_graphs(batch, 32, 64, 5)
    padded = padded._replace(nodes=np.where(np.arange(32)[:, None] < 23, padded.nodes, 7))
    if name == "traced":
        graph = jax.jit(lambda graph: shard(graph, padded=True))(padded)
    else:
        graph = shard(padded, layout(name), padded=True)
    assert (graph.node_mask.sum(), graph.edge_mask.sum()) == (23, 50)
    np.testing.assert_array_equal(graph.graph_mask, [True, True, False, False, False])
    np.testing.assert_array_equal(graph.get(graph.graph_ids)[:23], [0] * 9 + [1] * 14)
    assert_close(summed(graph), np.pad(adjacency(batch) @ batch.nodes, ((0, 9), (0, 0))))


def test_padded_batches_of_one_shape_compile_once():
    traces = []
    function = jax.jit(lambda graph: (traces.append(1), summed(graph))[1])
    for nodes, edges in (9, 20), (14, 30):
        graph = random_graph(nodes, edges)
        y = function(shard(jraph.pad_with_graphs(graph, 16, 32), padded=True))
        assert_close(y[:nodes], adjacency(graph) @ graph.nodes)
    assert len(traces) == 1


def test_layouts_use_only_their_own_axes_of_a_larger_explicit_mesh():
    larger = jax.make_mesh((2, 2, 2), ("x", "y", "z"), devices=mesh(8).devices.tolist())
    grids = [Grid(larger, axes=axes) for axes in [("x", "z"), ("z", "x")]]
    for chosen in Halo(larger, axis="y"), *grids:
        assert_close(summed(shard(GRAPH, chosen)), adjacency(GRAPH) @ GRAPH.nodes)
    with pytest.raises(InputError, match="one mesh axis"):
        Halo(larger)
    with pytest.raises(InputError, match="2 mesh axes"):
        Grid(mesh(4))


def test_set_mesh_works_with_auto_axes_and_is_refused_with_explicit_ones():
    with jax.set_mesh(mesh(4)):
        y = jax.jit(summed)(shard(GRAPH, layout("halo4")))
    assert_close(y, adjacency(GRAPH) @ GRAPH.nodes)
    explicit = jax.make_mesh((4,), ("a",))
    graph = shard(GRAPH, Halo(explicit))
    with jax.set_mesh(explicit):
        for attempt in lambda: shard(GRAPH, Halo(explicit)), lambda: summed(graph):
            with pytest.raises(InputError, match="Explicit"):
                attempt()


def test_put_takes_an_array_that_is_committed_to_one_device():
    graph = shard(GRAPH, layout("halo4"))
    x = jax.device_put(jnp.asarray(GRAPH.nodes), jax.devices()[1])
    assert graph.put(x).sharding == graph.nodes.sharding
    assert_close(graph.put(x), np.asarray(graph.nodes), 0)
    assert_close(jax.grad(lambda x: graph.put(x).sum())(x), np.ones((23, 5)), 0)
