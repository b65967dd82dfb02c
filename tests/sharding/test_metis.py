import ctypes

import jax
import numpy as np
import pytest

from jgraph.data import community_graph
from jgraph.sharding.layout import Edges
from jgraph.sharding.partition import metis, partitioners


@pytest.fixture
def joined(monkeypatch):
    """Call it, and processes seem joined."""
    return lambda: monkeypatch.setattr(jax.distributed, "is_initialized", lambda: True)


def edges(nodes):
    graph = community_graph(nodes).graph
    return Edges(graph.senders, graph.receivers, nodes)


@pytest.mark.parametrize("method", ["metis", "streaming"])
def test_joined_processes_get_the_same_parts_without_the_rand_that_jax_shares(method, joined):
    graph, libc = edges(1000), ctypes.CDLL(None)

    def parts_and_next_draw():
        libc.srand(7)
        return partitioners.parts_by(method, graph, 5, "volume", 0), libc.rand()

    libc.srand(7)
    untouched = libc.rand()
    alone, draw = parts_and_next_draw()
    assert draw != untouched
    joined()
    parts, draw = parts_and_next_draw()
    assert draw == untouched
    np.testing.assert_array_equal(parts, alone)


def test_a_killed_child_is_named_and_replaced(joined):
    joined()
    metis._child().kill()
    with pytest.raises(RuntimeError, match="METIS's process ended with status -9"):
        partitioners.metis_parts(edges(100), 2, "cut", 0)
    assert set(partitioners.metis_parts(edges(100), 2, "cut", 0)) == {0, 1}
