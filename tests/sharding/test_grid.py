import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

from jgraph import aggregate, dropout, shard
from jgraph.layers import GCNLayer
from jgraph.layers.order import in_order
from jgraph.models import GCN
from jgraph.sharding import Grid, bytes_sent
from tests.support import (
    adjacency,
    assert_close,
    collectives,
    hlo_bytes,
    layout,
    make_graph,
    mesh,
    normal,
    random_graph,
)

GRAPH = random_graph()


@pytest.mark.parametrize("exchange", ["", "-sparserandom"])
@pytest.mark.parametrize("shape", ["4x1", "3x2", "2x4", "1x1", "2x2", "4x2", "1x2"])
def test_both_orders_match_the_dense_product_and_its_gradients(shape, exchange):
    graph = shard(GRAPH, layout(f"grid{shape}{exchange}"))
    h, w, g, kernel = GRAPH.nodes, normal(1, 90), normal(2, 23, 3), normal(3, 5, 3)

    @jax.jit
    def both_orders(graph, h, w, g):
        def run(order):
            def layer(h, kernel, w):
                linear = nnx.Linear(5, 3, use_bias=False, rngs=nnx.Rngs(0))
                linear.kernel[...] = kernel
                return in_order(order, lambda x: aggregate(graph, x, w), linear, h)

            z, backward = jax.vjp(layer, h, kernel, w)
            return z, *backward(g)

        return run("aggregate_first"), run("transform_first")

    a = adjacency(GRAPH, w)
    by_edge = (g @ (h @ kernel).T)[GRAPH.receivers, GRAPH.senders]
    for z, dh, dk, dw in both_orders(graph, graph.nodes, graph.put_edges(w), graph.put(g)):
        actual = graph.get(z), graph.get(dh), dk, graph.get_edges(dw)
        assert_close(actual, (a @ h @ kernel, a.T @ g @ kernel.T, (a @ h).T @ g, by_edge), 1e-4)
        assert_close(np.vdot(z, graph.put(g)), np.vdot(graph.nodes, dh), 1e-4)


@pytest.mark.parametrize("depth", [2, 3])
def test_every_permutation_gives_the_same_rows(depth):
    model = GCN(5, 8, 3, layers=depth, rngs=nnx.Rngs(0))
    for name in "grid3x2-none", "grid3x2", "grid3x2-metis":
        graph = shard(GRAPH, layout(name))
        assert_close(graph.get(nnx.jit(GCN.__call__)(model, graph)), model(GRAPH))


def test_a_random_permutation_evens_out_a_band():
    senders = np.repeat(np.arange(4000), 8)
    band = make_graph((senders, (senders + np.tile(np.arange(1, 9), 4000)) % 4000), 4000)
    natural, shuffled = (
        shard(band, layout(name)).balance() for name in ("grid4x1-none", "grid4x1")
    )
    assert natural.largest_to_mean == pytest.approx((8000 - 36) / 2000)
    assert shuffled.largest_to_mean < 1.1
    assert 0 < shuffled.edge_padding < 0.1


@pytest.mark.parametrize(("rows", "copies"), [(4, 1), (2, 2), (4, 2), (2, 4)])
@pytest.mark.parametrize(("in_width", "out_width"), [(12, 4), (4, 12)])
def test_a_layer_sends_the_narrower_width_as_the_formula_says(rows, copies, in_width, out_width):
    graph = shard(random_graph(50, 300, in_width), layout(f"grid{rows}x{copies}"))
    layer = GCNLayer(in_width, out_width, rngs=nnx.Rngs(0))
    gradient = jax.jit(jax.grad(lambda x, graph: jnp.sum(layer(graph, x) ** 2)))
    block = (50 // rows + 1) * 4 * 4
    one_product = rows * (rows - 1) * block + rows * 2 * (copies - 1) * block
    compiled = gradient.lower(graph.nodes, graph).compile()
    assert bytes_sent(gradient, graph.nodes, graph) == 2 * one_product
    assert hlo_bytes(compiled, rows * copies, copies) == 2 * one_product
    assert "all-gather" not in {kind for kind, *_ in collectives(compiled)}


@pytest.mark.parametrize("trainable", [False, True])
@pytest.mark.parametrize("exchange", ["dense", "sparse"])
def test_temporary_memory_does_not_grow_with_the_rows(exchange, trainable):
    def temporary_bytes(rows):
        # Every tile is the identity, so blocks and tiles have the same size on each grid.
        ids = np.arange(rows * 64)
        senders = np.concatenate([np.roll(ids, 64 * shift) for shift in range(rows)])
        graph = make_graph((senders, np.tile(ids, rows)), len(ids), normal(0, len(ids), 512))
        graph = shard(graph, Grid(mesh(rows, 1), exchange=exchange, permutation="none"))
        gradient = jax.grad(
            lambda x, w, graph: jnp.sum(aggregate(graph, x, w) ** 2), (0, 1) if trainable else 0
        )
        lowered = jax.jit(gradient).lower(graph.nodes, graph.put_edges(senders * 1.0), graph)
        return lowered.compile().memory_analysis().temp_size_in_bytes

    assert temporary_bytes(8) < temporary_bytes(3) + 64 * 512 * 4 / 2


def test_the_sparse_exchange_sends_only_listed_rows():
    def sent(edges):
        graph = make_graph(edges, 12, normal(0, 12, 5))
        sharded = shard(graph, Grid(mesh(3, 1), exchange="sparse", permutation="none"))
        compiled = jax.jit(aggregate).lower(sharded, sharded.nodes).compile()
        assert_close(sharded.get(compiled(sharded, sharded.nodes)), adjacency(graph) @ graph.nodes)
        assert hlo_bytes(compiled, 3) == bytes_sent(aggregate, sharded, sharded.nodes)
        return hlo_bytes(compiled, 3)

    assert sent("0>1 4>5 9>8") == 0
    # Block 1 reads rows 0 and 2 of block 0. All 6 lists are padded to those 2 rows of 5 floats.
    assert sent("0>4 0>5 2>7 9>1 4>5") == 6 * 2 * 5 * 4


def test_copies_stay_identical_under_dropout():
    graph = shard(GRAPH, layout("grid2x4"))
    y = aggregate(graph, dropout(graph, graph.nodes, 0.5, jax.random.key(0)))
    y = dropout(graph, y, 0.5, jax.random.key(1))
    assert len(y.addressable_shards) == 8
    for copy in y.addressable_shards:
        np.testing.assert_array_equal(copy.data, np.asarray(y)[copy.index])
