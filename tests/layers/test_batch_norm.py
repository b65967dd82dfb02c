import jraph
import numpy as np
import pytest
from flax import nnx

from jgraph import BatchNorm, shard
from tests.support import KINDS, assert_close, layout, make_graph, random_graph


@pytest.mark.parametrize("name", [*KINDS, "halo8"])
def test_padding_is_left_out(name):
    padded = jraph.pad_with_graphs(make_graph("0>1", 2, np.array([[2.0], [4.0]])), 8, 2)
    graph = shard(padded, layout(name), padded=True)
    y = BatchNorm(1)(graph, np.where(graph.node_mask[:, None], graph.nodes, np.nan))
    assert_close(graph.get(y)[:2, 0], np.array([-1, 1]))


@pytest.mark.parametrize("name", KINDS)
def test_it_equals_flax_on_one_device_in_training_and_evaluation(name):
    plain = random_graph()
    graph = shard(plain, layout(name))
    ours, theirs = BatchNorm(5), nnx.BatchNorm(5, momentum=0.9, rngs=nnx.Rngs(0))
    for _ in "training", "evaluation":
        assert_close(graph.get(ours(graph, graph.nodes)), theirs(plain.nodes))
        assert_close((ours.mean[...], ours.var[...]), (theirs.mean[...], theirs.var[...]))
        ours.eval()
        theirs.eval()
