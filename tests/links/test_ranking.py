import jax
import numpy as np
import pytest
import scipy.sparse
from scipy.stats import rankdata

import jgraph
from jgraph.distributed.arrays import to_host
from jgraph.ops import candidates
from jgraph.ops.candidates import Candidates
from jgraph.ops.selection import Selector, Sums
from jgraph.sharding import bytes_sent
from jgraph.training.ranking import list_scores, middle_ranks
from tests.support import assert_close, layout, normal, random_graph


@pytest.mark.parametrize("where", ["single", "halo3-random", "grid2x2"])
def test_a_selection_is_a_sparse_matrix_times_the_rows(where):
    graph, rng = jgraph.shard(host := random_graph(), layout(where)), np.random.default_rng(0)
    nodes, outputs = rng.integers(23, size=200), rng.integers(6, size=200)
    selector = Selector(to_host(graph.node_ids), 23, graph.tiling.node_sharding)
    selection = selector(Sums(6, nodes[:5]), Sums(6, nodes, outputs))
    matrix = np.zeros((6, 23), np.float32)
    np.add.at(matrix, (outputs, nodes), 1)
    chosen, sums = jax.jit(lambda one, rows: one(rows))(selection, graph.nodes)
    assert_close([chosen[:5], sums], [host.nodes[nodes[:5]], matrix @ host.nodes])
    slope = jax.jit(jax.grad(lambda rows, one: one(rows)[1].sum()))(graph.nodes, selection)
    assert_close(graph.get(slope), matrix.T @ np.ones((6, 5)))
    if where == "halo3-random":  # Each device sends the two others their thirds of its sums.
        assert bytes_sent(selection, graph.nodes) == 3 * 2 * (12 // 3) * 5 * 4


@pytest.mark.parametrize("where", ["single", "halo4"])
def test_ranks_and_best_candidates_are_those_of_the_dense_scores(where, monkeypatch):
    monkeypatch.setattr(candidates, "_SCORES_AT_ONCE", 64)
    keys, queries = np.round(normal(0, 21, 2)), np.round(normal(1, 30, 2))  # With many ties.
    queries[0], rng = 0, np.random.default_rng(0)
    answers, is_out = rng.integers(21, size=30), rng.random((30, 21)) < 0.3
    is_out[1] = True
    found = Candidates.of(keys, layout(where)._node_sharding())
    scores, excluded = queries @ keys.T, scipy.sparse.csr_array(is_out)
    filtered = np.where(is_out & (np.arange(21) != answers[:, None]), -np.inf, scores)
    expected = rankdata(-filtered, "average", axis=1)[np.arange(30), answers]
    assert found.ranks(queries, answers, excluded).tolist() == expected.tolist()
    for count in 3, 50:
        best, values = found.top(queries, excluded, count)
        order = np.argsort(np.where(is_out, np.inf, -scores), kind="stable")[:, :count]
        is_none = np.take_along_axis(is_out, order, 1)
        assert np.array_equal(best[:, :21], np.where(is_none, -1, order))
        assert_close(values[:, :21][~is_none], np.take_along_axis(scores, order, 1)[~is_none])


def test_no_device_holds_the_scores_of_all_candidates():
    sharding, shape = layout("halo4")._node_sharding(), (64, 4000)
    keys = jax.device_put(np.ones((4000, 2), np.float32), sharding)
    is_out = jax.device_put(np.zeros(shape, bool), candidates.by_column(sharding))
    queries, answers = np.ones((64, 2), np.float32), np.zeros(64, np.int32)
    for lowered in (
        candidates._ranks.lower(queries, keys, answers, is_out),
        candidates._top.lower(queries, keys, is_out, 5, sharding),
    ):
        text = lowered.compile().as_text()
        assert "[64,1000]" in text and "[64,4000]" not in text and "[4000,2]" not in text


def test_ties_are_ranked_in_the_middle():
    own, others = np.array([3.0, 2.0, 0.0]), np.array([2.0, 2.0, 1.0])
    assert middle_ranks(own, others).tolist() == [1, 2, 4]
    assert middle_ranks(own, np.tile(others, (3, 1))).tolist() == [1, 2, 4]


def test_recall_and_ndcg():
    relevant = scipy.sparse.csr_array(np.array([[1, 0, 1, 1], [0, 1, 0, 0]], bool))
    found = list_scores(np.array([[1, 2], [1, -1]]), relevant, 2)
    second = 1 / np.log2(3)
    assert found == pytest.approx({"ndcg@2": (second / (1 + second) + 1) / 2, "recall@2": 2 / 3})
