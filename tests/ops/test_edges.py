import jax
import jax.numpy as jnp
import jraph
import numpy as np
import pytest

from jgraph import InputError, gather, scatter, shard
from tests.support import assert_close, layout, make_graph, normal, random_graph

GRAPH = random_graph()


@pytest.mark.parametrize("name", ["bare", "single", "halo3", "grid3x2", "grid4x1-sparse"])
def test_an_edge_function_between_gather_and_scatter_equals_jraph(name):
    def reference(x, e):
        messages = jnp.tanh(x[GRAPH.senders] * e - x[GRAPH.receivers]) + 1
        peak = jraph.segment_max(messages, GRAPH.receivers, 23)
        return messages, [
            jraph.segment_sum(messages, GRAPH.receivers, 23),
            jraph.segment_mean(messages, GRAPH.senders, 23),
            jnp.where(jnp.isfinite(peak), peak, 0),
        ]

    def network(graph, x, e):
        messages = jnp.tanh(gather(graph, x) * e - gather(graph, x, "receivers")) + 1
        return messages, [
            scatter(graph, messages),
            scatter(graph, messages, "senders", "mean"),
            scatter(graph, messages, reduce="max"),
        ]

    def ours(graph, x, e):
        if name == "bare":
            return network(graph, x, e)
        messages, totals = network(graph, graph.put(x), graph.put_edges(e))
        return graph.get_edges(messages), graph.get(totals)

    def with_gradients(function):
        outputs, backward = jax.vjp(function, GRAPH.nodes, normal(1, 90, 5))
        return outputs, backward(outputs)

    graph = GRAPH if name == "bare" else shard(GRAPH, layout(name))
    actual = jax.jit(lambda graph: with_gradients(lambda x, e: ours(graph, x, e)))(graph)
    assert_close(actual, with_gradients(reference), 1e-4)


@pytest.mark.parametrize("name", ["halo3", "grid3x2"])
def test_integers_are_gathered_exactly(name):
    graph = shard(GRAPH, layout(name))
    ids = gather(graph, graph.put(np.arange(23) + 2**30))
    np.testing.assert_array_equal(graph.get_edges(ids), GRAPH.senders + 2**30)


def test_bfloat16_is_scattered_in_float32():
    star = make_graph((np.arange(1, 1001), np.zeros(1000, int)), 1001)
    assert scatter(star, jnp.ones(1000, jnp.bfloat16))[0] == 1000


def test_a_maximum_at_the_senders_is_refused():
    with pytest.raises(InputError, match="receivers only"):
        scatter(GRAPH, jnp.ones(90), "senders", "max")
