from collections import Counter
from functools import partial

import jax
import numpy as np
import pytest

from jgraph import InputError, attend, shard
from jgraph.ops.attend import attend_with_blocks
from jgraph.sharding.layout import Edges
from jgraph.sharding.layouts.reformation import lay_out_blocks, reform
from jgraph.sharding.lossy.controller import Tuner
from jgraph.sharding.partition import partitioners
from tests.support import assert_close, layout, make_graph, normal

RNG = np.random.default_rng(0)
CLUSTERS = RNG.permutation(np.repeat([-1, 0, 1, 3], [1, 14, 9, 2]))
EDGES = Edges(*np.nonzero(RNG.random((26, 26)) < np.where(CLUSTERS == 1, 0.8, 0.15)), 26)


def reformed(threshold, choice="densest"):
    return reform(EDGES, CLUSTERS, threshold, 4, choice, np.random.default_rng(0))


def expanded(result):
    stay = zip(EDGES.senders[result.stays], EDGES.receivers[result.stays], strict=True)
    pairs = ((u, v) for senders, receivers in result.blocks for u in senders for v in receivers)
    return [*stay, *((u, v) for u, v in pairs if u != v and min(u, v) >= 0)]


def test_a_threshold_of_zero_keeps_every_edge():
    result = reformed(0)
    assert (result.stays.all(), len(result.blocks), result.covered) == (True, 0, len(EDGES.senders))


@pytest.mark.parametrize("choice", ["densest", "random"])
def test_blocks_stay_inside_the_sparse_pairs_and_no_pair_counts_twice(choice):
    result, real = reformed(0.5, choice), list(zip(*EDGES[:2], strict=True))
    counts = Counter((CLUSTERS[u], CLUSTERS[v]) for u, v in real if u != v)
    sparse = (0, 0), (1, 0)  # Edges into cluster 1 are dense, and cluster 3 is under a block.
    wanted = {
        p: -(-counts[p] // 16) if choice == "densest" else counts[p] // 16 + 1 for p in sparse
    }
    ends = [[set(CLUSTERS[end[end >= 0]]) for end in block] for block in result.blocks]
    assert Counter((*senders, *receivers) for senders, receivers in ends) == wanted
    assert list(result.stays) == [
        u == v or (CLUSTERS[u], CLUSTERS[v]) not in sparse for u, v in real
    ]
    pairs = expanded(result)
    assert len(pairs) == len(set(pairs))
    assert result.covered == len(set(pairs) & set(real))


def test_the_densest_block_is_taken():
    graph = make_graph("0>7 4>1 5>2 6>3", 8)
    edges = Edges(graph.senders, graph.receivers, 8)
    result = reform(edges, np.zeros(8, int), 1, 4, "densest", RNG)
    assert (result.blocks.tolist(), result.covered) == ([[[4, 5, 6, 7], [0, 1, 2, 3]]], 3)


@pytest.mark.parametrize("name", ["single-reordered", "sequence4", "batch2"])
def test_blocks_equal_sparse_attention_on_the_expanded_edges(name):
    result, values = reformed(0.5), tuple(2 * normal(seed, 26, 2, 3) for seed in range(3))
    kept = make_graph([end[result.stays] for end in EDGES[:2]], 26)
    graph, whole = shard(kept, layout(name)), make_graph(np.array(expanded(result)).T, 26)

    def ours(graph, blocks, *values):
        return graph.get(attend_with_blocks(graph, *graph.put(values), blocks, 5.0))

    def with_gradients(function, *first):
        y, backward = jax.vjp(partial(function, *first), *values)
        return y, backward(values[0])

    actual = jax.jit(partial(with_gradients, ours))(graph, lay_out_blocks(graph, result.blocks, 1))
    sparse = partial(attend, clip=5.0, self_loops=True)
    assert_close(actual, jax.jit(partial(with_gradients, sparse))(shard(whole)), 1e-4)


def test_blocks_are_refused_on_halo():
    with pytest.raises(InputError, match="block attention cannot run on Halo"):
        lay_out_blocks(shard(make_graph("0>1", 26), layout("halo2")), reformed(1).blocks, 1)


def test_the_global_token_is_in_no_cluster():
    graph = make_graph(" ".join(f"0>{n} {n}>0 {n}>{n % 9 + 1}" for n in range(1, 10)), 10)
    edges = Edges(graph.senders, graph.receivers, 10)
    assert set(partitioners.clusters(edges, 2)[1:]) == {0, 1}
    assert partitioners.cluster_order(edges)[0] == 0


@pytest.mark.parametrize(
    ("losses", "after_epoch_8"),
    [
        ([100 - epoch**2 for epoch in range(15)], [0.015, 0.05, 0.07, 0.1, 1, 1, 1]),
        ([9] + [1] * 10, [0, 0, 0]),
        ([1] * 11, [0.01] * 3),
        ([1, 2] * 6, [0.01] * 4),
    ],
)
def test_the_tuner_follows_scripted_losses(losses, after_epoch_8):
    tuner, thresholds = Tuner(), []
    for loss in losses:
        tuner.update(loss, 1)
        thresholds.append(tuner.threshold(0.01))
    assert thresholds == pytest.approx([0.01] * 8 + after_epoch_8)
