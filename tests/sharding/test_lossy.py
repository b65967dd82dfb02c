import re

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx

import jgraph
from jgraph import InputError, aggregate, attend, lossy, shard
from jgraph.sharding import bytes_sent
from jgraph.sharding.layouts.halo_schedule import HaloSchedule
from jgraph.sharding.lossy import routes
from jgraph.sharding.lossy.controller import Controller
from jgraph.sharding.lossy.views import Lossiness, Views
from tests.support import (
    adjacency,
    assert_close,
    collectives,
    hlo_bytes,
    layout,
    normal,
    random_graph,
)

PLAIN = random_graph(60, 400, 8)
G = normal(1, 60, 8)


@pytest.fixture
def graph():
    return shard(PLAIN, layout("halo4"))


def split_adjacency(graph):
    """The edges inside parts, and those between them."""
    part = np.empty(60, int)
    ids = np.asarray(graph.node_ids).reshape(4, -1)
    part[ids[ids >= 0]] = np.nonzero(ids >= 0)[0]
    inside = adjacency(PLAIN) * (part[:, None] == part)
    return inside, adjacency(PLAIN) - inside


def make_both_ways():
    @jax.jit
    def both_ways(graph, x, g):
        y, backward = jax.vjp(lambda x: aggregate(graph, x), graph.put(x))
        return graph.get((y, *backward(graph.put(g))))

    return both_ways


def deep_step(style="loop"):
    """Three exchanges in sequence, with frozen parameters."""

    def layer(graph, h, w):
        return jnp.tanh(aggregate(graph, h @ w, reduce="mean") + h)

    def loss(weights, graph):
        h = graph.nodes
        if style == "scan":
            h, _ = jax.lax.scan(lambda h, w: (layer(graph, h, w), None), h, weights)
        else:
            apply = {"loop": layer, "jit": jax.jit(layer), "remat": jax.checkpoint(layer)}[style]
            for w in weights:
                h = apply(graph, h, w)
        return jnp.sum(h * graph.put(G))

    return jax.jit(jax.value_and_grad(loss))


WEIGHTS = normal(2, 3, 8, 8) / 2


@pytest.mark.parametrize(("exchange", "step"), [("bf16", 2**-8), ("fp16", 2**-11), ("int8", 2**-7)])
def test_only_rows_that_cross_are_rounded_in_both_directions(graph, exchange, step, kernels):
    y, dx = lossy(make_both_ways(), exchange=exchange)(graph, PLAIN.nodes, G)
    a, (_, across) = adjacency(PLAIN), split_adjacency(graph)
    # Backward, what is rounded is each part's sum for a halo row.
    for actual, matrix, crossing, x in (y, a, across, PLAIN.nodes), (dx, a.T, across.T, G):
        error = np.abs(actual - matrix @ x).max(1)
        assert (error <= step * crossing @ np.abs(x).max(1) + 1e-5).all()
        assert error.max() > step / 4


@pytest.mark.parametrize(
    "options",
    [{"exchange": "int1"}, {"exchange": "adaptive"}, {"exchange": "int2", "sample_rate": 0.4}],
    ids=str,
)
def test_rounding_and_sampling_are_unbiased_in_both_directions(graph, options):
    step = lossy(make_both_ways(), **options, loss=lambda _: 1.0)
    draws = np.array([step(graph, PLAIN.nodes, G) for _ in range(400)])
    exact = np.stack([adjacency(PLAIN) @ PLAIN.nodes, adjacency(PLAIN).T @ G])
    assert draws.std(0).mean() > 0.2
    assert (np.abs(draws.mean(0) - exact) <= 5 * draws.std(0) / 400**0.5 + 0.02).all()


def test_a_sampled_exchange_and_its_gradient_are_adjoint(graph):
    y, dx = lossy(make_both_ways(), sample_rate=0.3)(graph, PLAIN.nodes, G)
    assert_close(np.vdot(y, G), np.vdot(PLAIN.nodes, dx), 1e-4)


def test_sampled_attention_is_a_softmax_over_the_rows_that_arrive(graph, kernels):
    @jax.jit
    def weights(graph):
        one_hot = graph.put(np.eye(60, dtype=np.float32)[:, None])
        sums = aggregate(graph, one_hot)
        return graph.get((sums[:, 0], attend(graph, 0 * one_hot, one_hot, one_hot)[:, 0]))

    scaled, attention = lossy(weights, sample_rate=0.5)(graph)
    kept, (inside, across) = adjacency(PLAIN) * (scaled > 0), split_adjacency(graph)
    assert 0.3 < (kept.sum() - inside.sum()) / across.sum() < 0.6
    assert_close(attention, kept / np.maximum(kept.sum(1, keepdims=True), 1))
    maximum = jax.jit(lambda graph: aggregate(graph, graph.nodes, reduce="max"))
    with pytest.raises(InputError, match="not a max"):
        lossy(maximum, sample_rate=0.5)(graph)


@pytest.mark.parametrize(
    ("exchange", "row_bytes"),
    [("fp32", 1024), ("bf16", 512), ("fp16", 512), ("int8", 264), ("int2", 72), ("int1", 40)],
)
def test_the_compiled_step_sends_packed_rows(graph, exchange, row_bytes):
    view = Views(graph, Lossiness(exchange=exchange), None).view()
    step, x = jax.jit(jax.grad(lambda x, g: jnp.sum(aggregate(g, x) ** 2))), normal(0, 60, 256)
    compiled = step.lower(graph.put(x), view).compile()
    expected = 2 * graph.tiling.wiring.sent * row_bytes
    assert hlo_bytes(compiled, 4) == bytes_sent(step, graph.put(x), view) == expected
    types = re.findall(r" = \(?(\w+)\[.* (?:all-to-all|collective-permute)\(", compiled.as_text())
    assert {name == "u8" for name in types} == {exchange.startswith("int")}


@pytest.mark.parametrize("smoothing", [(0, 0), (0.5, 0.25)])
def test_a_pipelined_epoch_uses_what_crossed_in_the_last(graph, smoothing):
    options = {"smoothing": smoothing[0], "gradient_smoothing": smoothing[1], "sync_every": 4}
    step = lossy(make_both_ways(), pipeline=True, **options)
    (inside, across), average = split_adjacency(graph), np.zeros((2, 60, 8))
    for epoch in range(6):
        now = normal(epoch, 2, 60, 8)
        used = now if epoch == 3 else average
        expected = inside @ now[0] + across @ used[0], inside.T @ now[1] + across.T @ used[1]
        assert_close(step(graph, *now), expected)
        share = 0 if epoch in (0, 3) else np.reshape(smoothing, (2, 1, 1))
        average = share * average + (1 - share) * now


@pytest.mark.parametrize("style", ["loop", "jit", "scan", "remat"])
def test_with_frozen_parameters_gradients_are_exact_after_twice_the_exchanges(graph, style):
    exact, step = deep_step()(WEIGHTS, graph), lossy(deep_step(style), pipeline=True)
    results = [step(WEIGHTS, graph) for _ in range(8)]
    assert_close(results[6:], [exact, exact])
    assert not np.allclose(results[5][1], exact[1], atol=1e-3)


def test_synchronising_every_epoch_or_resuming_gives_the_exact_step(graph):
    step = deep_step()
    for options in {"sync_every": 1}, {"first_epoch": 7}:
        stale = lossy(step, pipeline=True, **options)
        assert_close([stale(WEIGHTS, graph) for _ in range(2)], [step(WEIGHTS, graph)] * 2)


def test_no_exchange_feeds_a_pipelined_steps_result(graph):
    step = deep_step()
    views = Views(graph, Lossiness(pipeline=True), lambda view: step(WEIGHTS, view))
    view = views.view()

    @jax.jit
    def result_only(view):
        tiling = view.tiling
        private = jax.tree.map(
            lambda x: jax.new_ref(x[...]) if isinstance(x, jax.Ref) else x, tiling
        )
        return step(WEIGHTS, view.replace(tiling=private))

    def kinds(function, *arguments):
        return [kind for kind, *_ in collectives(function.lower(*arguments).compile())]

    assert kinds(step, WEIGHTS, view).count("collective-permute") == 6 * len(
        view.tiling.wiring.rounds
    )
    assert "all-gather" not in kinds(step, WEIGHTS, view)
    assert "collective-permute" not in kinds(result_only, view)


@pytest.mark.parametrize("base", [1, 2, 4, 8])
def test_bit_groups_cover_each_list_once(base):
    degrees = np.array([[[8, 7, 6, 5, 4, 3, 2, 1], [3] * 8], [[9, 1, 0, 0, 0, 0, 0, 0], [0] * 8]])
    groups = routes.bit_groups(degrees, degrees > 0, base)
    bits = np.array([*routes.BIT_GROUPS[base][0], 0])[groups]
    expected = {
        1: [8, 8, 8, 4, 4, 2, 2, 1],
        2: [8, 8, 8, 4, 4, 4, 2, 2],
        4: [8, 8, 8, 8, 8, 4, 4, 4],
        8: [8] * 8,
    }
    assert bits[0].tolist() == [expected[base], [8] * 8]
    forward, backward = routes.routes(HaloSchedule(2, 16), groups, len(routes.BIT_GROUPS[base][0]))
    for route, real in (forward, degrees > 0), (backward, degrees.swapaxes(0, 1) > 0):
        sent = np.concatenate(route.picks, 2)
        for p, q in np.ndindex(2, 2):
            listed = np.flatnonzero(real[p, q])
            arrived = sent[:, q].ravel()[route.places[q, 8 * p + listed]]
            assert sorted(sent[p, q][sent[p, q] < 16]) == [*(8 * q + listed)] == [*arrived]


def scripted_losses(rates):
    """Losses under which the smoothed loss falls by `rates`, from epoch 5."""
    smoothed = 1000 - np.cumsum([0] * 5 + rates)
    return [1000.0, *((smoothed[1:] - 0.9 * smoothed[:-1]) / 0.1)]


RATES = [9, 8, 7, 6, 5, 4, 3, 2, 3, 4, 5, 6, 7, 8, 9, 1]
BASES = [1] * 10 + [2, 4, 8, 8, 8, 8, 8, 4, 2, 1, 1]
PIPELINED = [True] * 10 + [False] * 7 + [True] * 4


def test_the_controller_follows_scripted_losses():
    controller, seen = Controller(1, True), []
    for loss in scripted_losses(RATES):
        seen.append((controller.base_bits, controller.pipelining))
        controller.update(loss, 1)
    assert seen == list(zip(BASES, PIPELINED, strict=True))
    flat, timed = Controller(2, False), Controller(2, False)
    for epoch, loss in enumerate(scripted_losses([1, 2, 3, 4, 5])):
        flat.update(0.0, 1)
        timed.update(loss, 10.0**epoch)
    assert (flat.base_bits, timed.base_bits) == (2, 4)


def test_staleness_never_exceeds_one_across_switches_in_at_most_eight_compilations(graph):
    traces = []

    @jax.jit
    def step(graph, epoch, loss):
        traces.append(1)
        rows = graph.put(np.ones((60, 3), np.float32)) * epoch  # Constant rows survive any bits.
        return graph.get(aggregate(graph, rows))[:, 0], loss

    adaptive = lossy(step, exchange="adaptive", pipeline=True, sync_every=5, loss=lambda r: r[1])
    inside, across = split_adjacency(graph)
    for epoch, loss in enumerate(scripted_losses(RATES)):
        stale = PIPELINED[epoch] and (epoch + 1) % 5 != 0
        expected = inside.sum(1) * (epoch + 1) + across.sum(1) * (epoch + 1 - stale)
        assert_close(adaptive(graph, np.float32(epoch + 1), np.float32(loss))[0], expected)
    assert len(traces) <= 8 + 1  # The dry run is one more.


def test_a_users_own_nnx_step_needs_no_change():
    class Network(nnx.Module):
        def __init__(self, rngs):
            self.inner, self.outer = nnx.Linear(32, 16, rngs=rngs), nnx.Linear(16, 4, rngs=rngs)
            self.norm = jgraph.BatchNorm(16)

        def __call__(self, graph):
            messages = jnp.tanh(jgraph.gather(graph, self.inner(graph.nodes)))
            h = self.norm(graph, jgraph.scatter(graph, messages, reduce="mean"))
            return self.outer(aggregate(graph, h, reduce="mean"))

    @nnx.jit(static_argnames="scale")
    def step(model, optimizer, batch, scale):
        graph, labels = batch

        def loss(model):
            return scale * optax.softmax_cross_entropy(model(graph), labels).mean()

        value, gradients = nnx.value_and_grad(loss)(model)
        optimizer.update(model, gradients)
        return value

    dataset = jgraph.data.community_graph(2000, classes=4)
    graph, model = shard(dataset.graph, layout("halo4-random")), Network(nnx.Rngs(0))
    optimizer = nnx.Optimizer(model, optax.adam(0.02), wrt=nnx.Param)
    step = lossy(step, exchange="int1", pipeline=True)
    for _ in range(60):
        step(model, optimizer, (graph, graph.put(np.eye(4)[dataset.labels])), scale=2)
    assert optimizer.step[...] == 60
    assert (graph.get(model(graph)).argmax(1) == dataset.labels).mean() > 0.9


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"exchange": "int3"}, "exchange must be one of"),
        ({"sample_rate": 0.5, "pipeline": True}, "sample_rate 0.5 cannot go with pipeline"),
        ({"sample_rate": 0.5, "exchange": "adaptive"}, "cannot go with"),
        ({"sample_rate": 0}, "above 0"),
        ({"smoothing": 0.9}, "smoothing 0.9 needs pipeline"),
        ({"base_bits": 2, "exchange": "int1"}, "base_bits 2 needs exchange adaptive"),
    ],
)
def test_options_that_cannot_go_together_are_named(options, message):
    with pytest.raises(InputError, match=message):
        lossy(deep_step(), **options)


def test_misuse_is_named(graph):
    with pytest.raises(InputError, match="needs the Halo layout"):
        lossy(deep_step(), exchange="int1")(WEIGHTS, shard(PLAIN))
    with pytest.raises(InputError, match="needs the loss"):
        lossy(deep_step(), exchange="adaptive")(WEIGHTS, graph)
    step = lossy(deep_step(), pipeline=True)
    with pytest.raises(InputError, match="outside jit"):
        jax.jit(step)(WEIGHTS, graph)
    step(WEIGHTS, graph)
    with pytest.raises(InputError, match="same exchanges"):
        step(WEIGHTS[:2], graph)
    with pytest.raises(InputError, match="graph of its first call"):
        step(WEIGHTS, shard(PLAIN, layout("halo4")))


def test_a_step_that_ignores_its_view_or_binds_its_model_is_pointed_out(graph):
    with pytest.warns(UserWarning, match="exchanges no rows"):
        lossy(jax.jit(lambda view: aggregate(graph, view.nodes)), pipeline=True)(graph)
    model = jgraph.models.GCN(8, 4, 2, dropout=0.5, rngs=nnx.Rngs(0))
    bound = nnx.cached_partial(nnx.jit(lambda model, graph: model(graph)), model)
    with pytest.raises(InputError, match="cached_partial"):
        lossy(bound, pipeline=True)(graph)


def test_resuming_keeps_the_controller_unless_its_start_has_changed(graph):
    def views(base_bits):
        return Views(graph, Lossiness(exchange="adaptive", base_bits=base_bits), lambda _: None)

    before, same, changed = views(1), views(1), views(8)
    before.controller.base_bits = 2
    for after in same, changed:
        after.resume(12, before.snapshot()[0], dict)
    assert (same.fewest_bits, changed.fewest_bits) == (2, 8)
