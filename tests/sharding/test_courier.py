"""The courier in one process, against the collectives that it stands in for; and in two."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jgraph import InputError, aggregate, lossy, shard
from jgraph.sharding import Halo, bytes_sent
from jgraph.sharding.lossy import views
from jgraph.sharding.lossy.views import Lossiness, Views
from tests.sharding.test_lossy import PLAIN, WEIGHTS, deep_step, make_both_ways
from tests.support import assert_close, collectives, endings, layout, mesh, normal, start_processes


@pytest.fixture
def by_courier(monkeypatch):
    """Call it, and later views have a courier."""
    return lambda: monkeypatch.setattr(views, "needs_courier", lambda _: True)


def history(graph, lossiness, epochs, saved=(), bases=()):
    """Each epoch's results, and the buffers at the end. It also saves after the `saved` epochs."""
    step = make_both_ways()
    own = Views(graph, lossiness, lambda view: step(view, *normal(0, 2, 60, 8)))
    found = []
    for epoch in range(epochs):
        if bases:
            own.controller.base_bits = bases[epoch]
        found.append(step(own.view(), *normal(epoch, 2, 60, 8)))
        own.advance(lambda: 1.0, 1)
        if epoch in saved:
            own.snapshot()
    return jax.device_get((found, own.snapshot()[1]))


def assert_equal(actual, expected):
    jax.tree.map(np.testing.assert_array_equal, actual, expected)


def test_results_and_buffers_are_those_of_collectives_to_the_bit(by_courier):
    graph = shard(PLAIN, layout("halo4"))
    assert graph.tiling.wiring.rounds
    lossiness = Lossiness(pipeline=True, sync_every=5, smoothing=0.7, gradient_smoothing=0.3)
    expected = history(graph, lossiness, 8)
    by_courier()
    assert_equal(history(graph, lossiness, 8, saved={2, 5}), expected)


def test_rows_in_flight_are_decoded_with_the_bits_that_they_were_sent_with(by_courier):
    graph = shard(PLAIN, layout("halo2"))
    lossiness, bases = Lossiness(exchange="adaptive", base_bits=8, pipeline=True), (8, 8, 4, 4)
    expected = history(graph, lossiness, 4, bases=bases)
    by_courier()
    assert_equal(history(graph, lossiness, 4, bases=bases), expected)


def test_copies_on_another_mesh_axis_and_bfloat16(by_courier):
    graph = shard(PLAIN, Halo(mesh(3, 2), axis="a", partitioner="random"))
    lossiness = Lossiness(exchange="bf16", pipeline=True, smoothing=0.5)
    expected = history(graph, lossiness, 3)
    by_courier()
    assert_equal(history(graph, lossiness, 3, saved={0}), expected)


@pytest.mark.parametrize("style", ["scan", "remat"])
def test_with_frozen_parameters_gradients_become_exact(style, by_courier):
    by_courier()
    graph = shard(PLAIN, layout("halo2"))
    step = lossy(deep_step(style), pipeline=True)
    assert_close([step(WEIGHTS, graph) for _ in range(7)][-1], deep_step()(WEIGHTS, graph))


def test_the_step_has_no_exchange_but_its_bytes_are_counted(by_courier):
    by_courier()
    graph, step = shard(PLAIN, layout("halo4")), make_both_ways()
    rows = normal(0, 2, 60, 8)
    view = Views(graph, Lossiness(pipeline=True), lambda view: step(view, *rows)).view()
    kinds = {kind for kind, *_ in collectives(step.lower(view, *rows).compile())}
    assert not kinds & {"all-to-all", "collective-permute"}
    assert bytes_sent(step, view, *rows) == 2 * graph.tiling.wiring.sent * 8 * 4


def test_a_step_that_awaits_what_was_never_sent_is_refused(by_courier):
    @jax.jit(static_argnums=1)
    def step(graph, backward):
        def total(rows):
            return jnp.sum(aggregate(graph, rows))

        return (jax.grad(total) if backward else total)(graph.nodes)

    by_courier()
    graph, stale = shard(PLAIN, layout("halo2")), lossy(step, pipeline=True)
    stale(graph, False)
    with pytest.raises(InputError, match="same exchanges"):
        stale(graph, True)


TWO_PROCESSES = """
import os, sys, jax, numpy as np
from jax.sharding import Mesh
from jgraph import aggregate, lossy, shard
from jgraph.distributed import coordination
from jgraph.sharding import Halo
from tests.support import adjacency, random_graph

jax.config.update("jax_num_cpu_devices", 2)
coordination.join(sys.argv[2], 2, own := int(sys.argv[6]))
plain = random_graph(60, 400, 8)
graph = shard(plain, Halo(Mesh(jax.devices(), ("parts",))))
step = lossy(jax.jit(lambda graph: aggregate(graph, graph.nodes)), pipeline=True)
step(graph)
ids, rows = (np.asarray(x.addressable_data(0)) for x in (graph.node_ids, step(graph)))
assert np.allclose(rows[ids >= 0], (adjacency(plain) @ plain.nodes)[ids[ids >= 0]], atol=1e-4)
print("arrived", flush=True)
coordination.wait_for_all()
if own:
    os._exit(9)
for _ in range(2):  # These have no collective, so only the courier can notice.
    step(graph)
"""


def test_rows_cross_between_processes_and_a_lost_one_is_named():
    first, second = endings(start_processes(2, "-c", TWO_PROCESSES), 120)
    assert (first[0], second[0]) == (1, 9), first[2] + second[2]
    assert "arrived" in first[1]
    assert "another process was killed, or the link to it broke (to process 1" in first[2]
