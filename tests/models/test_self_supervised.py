import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

from jgraph.layers.experts import Experts, Mixture
from jgraph.loaders.ego import lay_out
from jgraph.models import grace
from jgraph.models.augmentation import Augmenter, Changes, share_of
from jgraph.sampling import subgraphs
from jgraph.sharding.layout import PaddingBudget
from jgraph.tasks.pretrain.model import EncoderSettings
from jgraph.tasks.pretrain.model import make_model as pretrain_model
from tests.support import assert_close, layout, normal, random_graph

GRAPH = random_graph(40, 120)
SYMMETRISED = subgraphs.Symmetrised(GRAPH)
STILL = {"dropout": 0.0, "attention_dropout": 0.0, "drop_edge_rate": (0.0,)}
VARIANTS = {
    "graphmae": {"model": "gat", "replace_rate": 0.3, "decoder_experts": True},
    "graphmae2": {"model": "dotgat", "edge_mode": ("random", "directed_to_undirected")},
    "grace": {"model": "gcn", "top_k": 2},
    "bgrl": {"model": "gcn", "norm": "batch", "gate_softmax": "all"},
}


def make(objective, sets=1, **settings):
    chosen = EncoderSettings(objective=objective, hidden=8, layers=1, heads=2, **settings)
    return pretrain_model(chosen, 5, sets, 10, 1, nnx.Rngs(0))


def egos(name="single", budget=(40, 200, 6)):
    """Three around the nodes of each of two data sets."""
    around = subgraphs.neighbourhoods(SYMMETRISED, np.arange(40), 1)
    parts = [(GRAPH.nodes, around), (-GRAPH.nodes, around)]
    return lay_out(
        parts, [np.array([0, 39, 5]), np.array([7, 8, 9])], layout(name), PaddingBudget(*budget)
    )


def whole(graph=SYMMETRISED, x=GRAPH.nodes):
    return lay_out([(x, subgraphs.whole(graph))], [np.zeros(1, int)], layout("single"), None)


def cosines(x, y):
    return (x * y).sum(1) / np.linalg.norm(x, axis=1) / np.linalg.norm(y, axis=1)


def by_hand(model, formula):
    """The model's loss, and what `formula` makes of a copy that draws the same."""
    twin = nnx.clone(model)
    return nnx.jit(type(model).loss)(model, whole()), jax.device_get(
        nnx.jit(formula)(twin, whole())
    )


def test_graphmae_restores_exactly_its_share_of_masked_nodes():
    def pieces(model, sample):
        masked = model.augmenter.places(sample.graph)[:, None] < 28
        encoded = model.encoder(sample.graph, jnp.where(masked, model.token[...], GRAPH.nodes))
        return masked[:, 0], model.decoder(sample.graph, model.bridge(encoded) * ~masked)

    model = make("graphmae", mask_rate=0.7, gamma=3.0, **STILL)
    model.token[...] = normal(1, 5)
    model.decoder.bias[...] = normal(2, 5)
    loss, (masked, restored) = by_hand(model, pieces)
    assert masked.sum() == 28 == share_of(jnp.int32(40), 0.7)
    assert_close(loss, np.mean((1 - cosines(restored, GRAPH.nodes)[masked]) ** 3))


def test_graphmae2_sums_three_decodings_and_the_latent_term():
    def pieces(model, sample):
        graph = sample.graph
        masked, *hidden = (model.augmenter.places(graph)[:, None] < 20 for _ in range(4))
        encoded = model.encoder(graph, jnp.where(masked, model.token[...], GRAPH.nodes))
        codes = [jnp.where(one, model.second_token[...], model.bridge(encoded)) for one in hidden]
        target = model.projector(model.encoder(graph, GRAPH.nodes))  # The teacher starts as a copy.
        guess = model.predictor(model.projector(encoded))
        return masked[:, 0], [model.decoder(graph, one) for one in codes], guess, target

    model = make("graphmae2", **STILL)
    model.token[...], model.second_token[...] = normal(1, 5), normal(2, 8)
    loss, (masked, restored, guess, target) = by_hand(model, pieces)
    first = sum(np.mean((1 - cosines(one, GRAPH.nodes)[masked]) ** 3) for one in restored)
    assert_close(model.report[:, 0], np.array([first, 5 * np.mean(1 - cosines(guess, target))]))
    assert_close(loss, model.report[:, 0].sum())


def two_views(model, sample):
    return [model.encoder(sample.graph, model.augmenter.features(sample, n)) for n in range(2)]


@pytest.mark.parametrize("at_once", [4096, 17])
def test_grace_equals_its_formula(at_once, monkeypatch):
    monkeypatch.setattr(grace, "_ROOTS_AT_ONCE", at_once)
    model = make("grace", temperature=0.3 + 1 / at_once, **STILL)
    loss, views = by_hand(model, lambda model, sample: [*map(model.head, two_views(model, sample))])
    u, v = (x / np.linalg.norm(x, axis=1, keepdims=True) for x in views)

    def costs(u, v):
        across, within = (np.exp(u @ x.T / model.temperature) for x in (v, u))
        return -np.log(across.diagonal() / (across.sum(1) + within.sum(1) - within.diagonal()))

    assert not np.allclose(u, v)
    assert_close(loss, np.mean([costs(u, v), costs(v, u)]))


def test_bgrl_equals_its_formula():
    def pieces(model, sample):
        return (views := two_views(model, sample)), [*map(model.predictor, views)]

    loss, (views, guesses) = by_hand(make("bgrl", **STILL), pieces)
    both = 4 - 2 * cosines(guesses[0], views[1]) - 2 * cosines(guesses[1], views[0])
    assert_close(loss, both.mean())


@pytest.mark.parametrize(
    ("objective", "settings", "momenta"),
    [
        ("graphmae2", {"delayed_ema_epoch": 2}, [1, 1, 0.9, 0.9]),
        ("bgrl", {}, [1 - 0.05 * (1 + np.cos(np.pi * t / 10)) for t in range(4)]),
    ],
)
def test_teachers_follow_their_formula_and_are_no_parameters(objective, settings, momenta):
    model = make(objective, momentum=0.9, **settings)
    assert not jax.tree.leaves(nnx.state(model.teacher, nnx.Param))
    slow, fast = (one.layers[0].convolution.linear.kernel for one in (model.teacher, model.encoder))
    expected = np.array(fast[...])
    for momentum in momenta:
        fast[...] += 1
        model.after_step()
        expected = momentum * expected + (1 - momentum) * np.array(fast[...])
        assert_close(slow[...], expected, 1e-6)


@functools.cache
def loss_and_gradients(objective, name, budget):
    model = make(objective, 2, drop_edge_rate=(0.2, 0.5), **VARIANTS[objective])
    _, gradients = nnx.jit(nnx.value_and_grad(type(model).loss))(model, egos(name, budget))
    return jax.device_get((model.report[...], gradients))


@pytest.mark.parametrize(
    ("objective", "name"),
    [
        ("graphmae", "batch2"),
        ("graphmae2", "batch4"),
        ("grace", "batch4"),
        ("bgrl", "batch2"),
    ],
)
def test_devices_and_padding_change_nothing_and_the_experts_are_used(objective, name):
    report, gradients = loss_and_gradients(objective, "single", (40, 200, 6))
    assert_close(loss_and_gradients(objective, name, (90, 500, 9)), (report, gradients), 1e-4)
    assert np.all(report[:, 1:].min(1) < report[:, 0]) and np.all(
        report[:, 0] < report[:, 1:].max(1)
    )
    layer = gradients["encoder"]["layers"][0]
    for experts in layer["convolution"]["linear"], layer["skip"]:
        by_expert = np.abs(experts["maps"]["kernel"].get_value()).reshape(5, 4, 8).sum((0, 2))
        assert np.count_nonzero(by_expert) > 1
        learns = np.abs(experts["gate"]["kernel"].get_value()).max() > 1e-7
        assert learns == (objective in ("grace", "bgrl"))


@pytest.mark.parametrize("mixture", [Mixture(1), Mixture(3, 2), Mixture(3, 1, "all")])
def test_experts_equal_their_formula_and_one_is_a_dense_layer(mixture):
    layer, x = Experts(5, 4, mixture, None, nnx.Rngs(0)), normal(0, 30, 5)
    layer.maps.bias[...] = normal(1, 4 * mixture.experts)
    outputs, odds = np.asarray(layer.maps(x)).reshape(30, -1, 4), np.exp(layer.gate(x))
    chosen = odds * (np.argsort(np.argsort(-odds)) < mixture.top_k)
    gates = chosen / (odds if mixture.softmax == "all" else chosen).sum(1, keepdims=True)
    assert_close(layer(x), np.einsum("ne,new->nw", gates, outputs))


@pytest.mark.parametrize("rate", [0.1, 0.9])
def test_drop_rates_remove_their_shares(rate):
    sample = whole(subgraphs.Symmetrised(random_graph(300, 5000)), np.ones((300, 2000), np.float32))
    augmenter = Augmenter((Changes(False, rate, (rate, 0.0)),), nnx.Rngs(0))
    kept = sample.graph.get_edges(augmenter.edges(sample))
    assert 1 - kept.mean() == pytest.approx(rate, abs=0.015)
    x = np.asarray(augmenter.features(sample, 0))
    assert (set(np.unique(x)), np.ptp(x, 0).max()) == ({0, 1}, 0)
    assert 1 - x.mean() == pytest.approx(rate, abs=0.03)


def test_self_loops_survive_when_every_edge_is_dropped():
    model, sample = make("graphmae", residual="never", norm="none", **STILL), whole()
    layer = model.encoder.layers[0]
    alone = model.encoder(sample.graph, GRAPH.nodes, jnp.zeros_like(sample.is_given, float))
    assert_close(alone, layer.activation(layer.convolution.linear(GRAPH.nodes)))


def test_each_set_has_its_own_edge_mode_and_whole_ego_graphs_are_symmetrised():
    changes = Changes(False, 0.0, (0, 0)), Changes(True, 0.5, (0, 0))
    augmenter, sample = Augmenter(changes, nnx.Rngs(0)), egos()
    draw = nnx.jit(Augmenter.edges)
    draws = np.array([draw(augmenter, sample) for _ in range(90)])
    real, given, owners = (np.asarray(x) for x in (sample.graph.edge_mask, *sample[2:4]))
    assert draws[:, real & (given | (owners < 3))].all()
    added = [draws[:, real & ~given & (owners == graph)] for graph in (3, 4, 5)]
    added = [one for one in added if one.size]
    assert all(np.ptp(one, 1).max() == 0 for one in added)
    assert np.mean([one.mean() for one in added]) == pytest.approx(0.5, abs=0.12)
    assert not np.array_equal(added[0][:, 0], added[1][:, 0])
