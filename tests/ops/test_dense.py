from functools import partial
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import jraph
import numpy as np
import pytest

from jgraph import InputError, attend, attend_dense, gather, pool, scatter, shard
from jgraph.kernels import dense
from jgraph.ops.dense import SCORE_BYTES
from jgraph.sharding import bytes_sent
from tests.support import assert_close, layout, make_graph, normal, random_graphs

SIZES = [1, 3, 0, 6]
GRAPHS = random_graphs(SIZES)


def arrays(nodes, heads=3, width=4):
    return tuple(normal(seed, nodes, heads, width) for seed in range(3))


def reference(sizes, q, k, v, bias=None):
    means = []
    for own in np.split(np.arange(sum(sizes)), np.cumsum(sizes)[:-1]):
        if len(own):
            scores = jnp.einsum("qhw,khw->qhk", q[own], k[own]) / np.sqrt(q.shape[2])
            weights = jax.nn.softmax(scores + (0 if bias is None else bias[own, :, : len(own)]))
            means.append(jnp.einsum("qhk,khw->qhw", weights, v[own]))
    return jnp.concatenate(means)


def ours(graph, *values, **options):
    nodes = len(values[0])
    padded = (jnp.pad(x, [(0, graph.num_nodes - nodes), (0, 0), (0, 0)]) for x in values)
    return graph.get(attend_dense(graph, *graph.put(tuple(padded)), **options))[:nodes]


def with_gradients(function, first, *values):
    y, backward = jax.vjp(partial(function, first), *values)
    return y, backward(normal(4, *y.shape))


def run(graph, *values, **options):
    return jax.jit(partial(with_gradients, partial(ours, **options)))(graph, *values)


def expected(sizes, *values):
    return jax.jit(partial(with_gradients, reference, sizes))(*values)


@pytest.mark.parametrize("name", ["single", "sequence4", "batch4"])
def test_padded_graphs_of_1_and_3_nodes_and_none_equal_the_formula(name):
    graph = shard(jraph.pad_with_graphs(GRAPHS, 30, 40, 7), layout(name), padded=True)
    values = *arrays(10), normal(5, 10, 3, 6)
    assert_close(run(graph, *values), expected(SIZES, *values))
    plain = expected(SIZES, *arrays(10))
    assert_close(run(graph, *arrays(10), flash=True, longest=6), plain)
    assert_close(run(graph, *arrays(10)), plain)


def test_flash_over_several_chunks_equals_full_with_the_same_dropout_on_another_layout():
    nodes = 2 * dense.CHUNK + 7
    bare, values = make_graph("", nodes), arrays(nodes, heads=2)
    options = {"dropout": 0.3, "key": jax.random.key(0)}
    flash = run(shard(bare, layout("sequence3-reordered")), *values, flash=True, **options)
    assert_close(flash, run(shard(bare), *values, **options))
    ones = attend_dense(bare, *values[:2], np.ones_like(values[2]), **options)
    assert (ones.mean(), ones.std() > 0.01) == (pytest.approx(1, abs=0.01), True)


def test_sparse_attention_on_a_complete_graph_is_full_attention():
    complete, values = make_graph(np.nonzero(1 - np.eye(7)), 7), arrays(7)
    sparse = attend(complete, *values, clip=5.0, self_loops=True)
    assert_close(sparse, attend_dense(complete, *values))


def test_flash_memory_is_linear_and_the_refusal_knows_what_full_holds():
    def temporary(nodes, flash):
        graph, x = shard(make_graph("", nodes)), normal(0, nodes, 2, 4)
        loss = jax.grad(lambda x, graph: jnp.sum(attend_dense(graph, x, x, x, flash=flash) ** 2))
        return jax.jit(loss).lower(x, graph).compile().memory_analysis().temp_size_in_bytes

    assert temporary(16_384, True) < 2 * temporary(8192, True) < 8192**2 / 2
    assert temporary(4096, False) == pytest.approx(2 * 4096**2 * SCORE_BYTES, rel=0.3)


def test_a_sequence_sends_four_exchanges_of_its_share():
    graph = shard(make_graph("0>1", 36), layout("sequence4"))
    x = graph.put(normal(0, 36, 8, 2))
    for operation in attend, attend_dense:
        sent = bytes_sent(lambda graph, *x, f=operation: f(graph, *x), graph, x, x, x)
        assert sent / 4 == 4 * (4 * 36 * 16 * 3 / 4**2)


def test_refusals():
    x = jax.ShapeDtypeStruct((10**6, 8, 8), jnp.float32)
    with pytest.raises(InputError, match=r"1,000,000 tokens needs [\d,.]+ GB.*sparse or flash"):
        jax.eval_shape(
            partial(attend_dense, shard(make_graph("", 10**6), layout("single"))), x, x, x
        )
    for name in "halo2", "grid2x1":
        graph = shard(GRAPHS, layout(name))
        with pytest.raises(InputError, match=f"dense attention cannot run on {name[:4].title()}"):
            attend_dense(graph, *graph.put(arrays(10)))
    graph = shard(GRAPHS, layout("sequence2"))
    with pytest.raises(InputError, match="gather cannot run on Sequence"):
        gather(graph, graph.nodes)
    with pytest.raises(InputError, match="scatter cannot run on Sequence"):
        scatter(graph, graph.edges)
    with pytest.raises(InputError, match="leads from one to another"):
        shard(make_graph("0>2", 3)._replace(n_node=np.array([2, 1])), layout("batch2"))
    assert np.isnan(attend_dense(GRAPHS, *arrays(10), longest=5)).any()


@pytest.mark.parametrize(
    ("version", "capability", "width", "suits"),
    [
        ("cuda 12090", "8.0", 8, True),
        ("cuda 12090", "7.5", 8, False),
        ("cuda 12090", "9.0", 12, False),
        ("cuda 12090", "9.0", 256, False),
        ("rocm 6", "gfx90a", 8, False),
    ],
)
def test_cudnn_is_chosen_on_ampere_and_later(monkeypatch, version, capability, width, suits):
    client = SimpleNamespace(platform_version=version)
    device = SimpleNamespace(client=client, compute_capability=capability)
    monkeypatch.setattr(jax, "local_devices", lambda: [device])
    assert dense.suits_cudnn(width, width) == suits


@pytest.mark.parametrize("name", ["single", "halo3-random", "grid2x2", "sequence4", "batch4"])
def test_pool_ignores_padding_and_gives_an_empty_graph_zeros(name):
    graph = shard(jraph.pad_with_graphs(GRAPHS, 15, 40, 6), layout(name), padded=True)
    ways = {"sum": np.sum, "mean": np.mean, "max": np.max}
    ways["sqrt"] = lambda x, axis: np.sum(x, axis) / len(x) ** 0.5
    pooled = jax.jit(lambda g: [pool(g, g.nodes - 5, how) for how in ways])(graph)
    parts = [*np.split(GRAPHS.nodes - 5, np.cumsum(SIZES)), []]
    for actual, how in zip(pooled, ways.values(), strict=True):
        assert_close(actual, np.array([how(x, 0) if len(x) else np.zeros(5) for x in parts]))
