"""The typed models against dense NumPy formulas and PyG."""

from itertools import pairwise

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from scipy.special import erf, expit, softmax

import jgraph
from jgraph import InputError, layers, models
from jgraph.data import propagate_labels
from jgraph.data.sparse import dense
from jgraph.training.train_state import TrainState
from tests.support import assert_close, layout, normal
from tests.typed.graphs import awkward_dataset, counts, with_few_relations
from tests.typed.test_operations import copy_into

DATA = awkward_dataset()
TYPED, TYPES, RELATIONS = DATA.graph, list(DATA.graph.nodes), list(DATA.graph.edges)
LINKS = {relation: counts(TYPED, relation) for relation in RELATIONS}


def mean(links):
    return links / np.maximum(links.sum(1, keepdims=True), 1)


def between(source, target):
    return sum(LINKS[one] for one in RELATIONS if one[::2] == (source, target))


def linear(p, name, x):
    return x @ p[f"{name}.kernel"] + p.get(f"{name}.bias", 0)


def inputs(p):
    return {
        name: p[f"inputs.encoders.{i}.table"]
        if TYPED.features(name) is None
        else linear(p, f"inputs.encoders.{i}", dense(TYPED.features(name)))
        for i, name in enumerate(TYPES)
    }


def rgcn(p, _):
    h = inputs(p)
    for at in "layers.0", "layers.1":
        kernels = p[f"{at}.kernels"]
        if f"{at}.coefficients" in p:
            kernels = np.tensordot(p[f"{at}.coefficients"], kernels, 1)
        y = {name: linear(p, f"{at}.root", h[name]) for name in h}
        for relation, kernel in zip(RELATIONS, kernels, strict=True):
            y[relation[2]] += mean(LINKS[relation]) @ h[relation[0]] @ kernel
        for number, name in enumerate(TYPES):
            if (norm := f"{at.replace('layers', 'norms')}.norms.{number}") + ".scale" in p:
                centred = y[name] - y[name].mean(1, keepdims=True)
                unit = centred / np.sqrt(centred.var(1, keepdims=True) + 1e-5)
                y[name] = unit * p[f"{norm}.scale"] + p[f"{norm}.bias"]
        h = {name: np.maximum(rows, 0) for name, rows in y.items()}
    return linear(p, "output", h["paper"])


def hgt(p, _):
    h = {name: np.maximum(rows, 0) for name, rows in inputs(p).items()}
    for at in "layers.0", "layers.1":
        q, k, v = (
            {n: linear(p, f"{at}.{kind}.{i}", h[n]).reshape(-1, 2, 2) for i, n in enumerate(TYPES)}
            for kind in ("query", "key", "value")
        )
        sums, totals = {}, {}
        for r, (source, _, target) in enumerate(RELATIONS):
            scores = np.einsum("vhe,uhd,hde->vuh", q[target], k[source], p[f"{at}.key_maps"][r])
            weights = LINKS[RELATIONS[r]][..., None] * np.exp(
                scores * p[f"{at}.priors"][r] / 2**0.5
            )
            own = np.einsum("vuh,uhd,hde->vhe", weights, v[source], p[f"{at}.value_maps"][r])
            sums[target] = sums.get(target, 0) + own
            totals[target] = totals.get(target, 0) + weights.sum(1)[..., None]
        for name in sums:
            x = (sums[name] / np.maximum(totals[name], 1e-30)).reshape(-1, 4)
            new = linear(p, f"{at}.output.{TYPES.index(name)}", x * (1 + erf(x / 2**0.5)) / 2)
            share = expit(p[f"{at}.skips"][TYPES.index(name)])
            h[name] = share * new + (1 - share) * h[name]
    return linear(p, "output", h["paper"])


def simple_hgn(p, frozen):
    """On the graph of all nodes. Earlier weights have no gradient, so `frozen` keeps the first."""
    starts = np.cumsum([0, *map(TYPED.num_nodes, TYPES)])
    rows = {name: slice(*starts[i : i + 2]) for i, name in enumerate(TYPES)}
    links = np.zeros((len(RELATIONS) + 1, starts[-1], starts[-1]))
    links[-1] = np.eye(starts[-1])
    for r, relation in enumerate(RELATIONS):
        links[r, rows[relation[2]], rows[relation[0]]] = LINKS[relation]
    h = np.vstack(list(inputs(p).values()))
    for depth in range(3):
        at = f"layers.{depth}"
        raw = (h @ p[f"{at}.receiver_vectors"])[:, None] + h @ p[f"{at}.sender_vectors"]
        raw = raw + 16 * p[f"{at}.relation_terms"][:, None, None]
        weights = (links[..., None] * np.exp(np.maximum(raw, 0.05 * raw))).sum(0)
        weights /= weights.sum(1, keepdims=True)
        weights = 0.95 * weights + 0.05 * frozen[depth - 1] if depth else weights
        frozen.setdefault(depth, weights)
        z = linear(p, f"{at}.linear", h).reshape(-1, 2, 2)
        h = h + np.einsum("vuh,uhd->vhd", weights, z).reshape(-1, 4)
        h = np.where(h > 0, h, np.expm1(h))
    h = h[rows["paper"]]
    return linear(p, "output", h / np.linalg.norm(h, axis=1, keepdims=True))


def along(path):
    product = np.eye(TYPED.num_nodes(path[0]))
    for target, source in pairwise(path):
        product = product @ mean(between(source, target))
    return product


def sehgnn(p, _):
    """As in the paper, the features are averaged before any weights."""

    def norm(number, x):
        x = (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-5)
        return np.maximum(x * p[f"norms.{number}.scale"] + p[f"norms.{number}.bias"], 0)

    model, channels = MODELS["sehgnn"][0](nnx.Rngs(0)), []
    for i, path in enumerate(model.metapaths):
        if (x := TYPED.features(path[-1])) is None:
            x = p[f"embeddings.{model.embedded.index(path[-1])}.table"]
        channels.append(linear(p, f"inputs.{i}", along(path) @ dense(x)))
    channels += list(np.einsum("npc,pcd->pnd", propagate_labels(DATA), p["label_kernels"]))
    h = norm(0, np.hstack(channels)).reshape(17, -1, 4)
    h = norm(1, np.einsum("ncd,cde->nce", h, p["kernels"]).reshape(17, -1)).reshape(17, -1, 4)
    q, k, v = (linear(p, name, h) for name in ("query", "key", "value"))
    h = h + p["gate"] * softmax(q @ k.swapaxes(1, 2), 2) @ v
    return linear(p, "output", norm(2, linear(p, "fusion", h.reshape(17, -1))))


def maker(kind, **options):
    return lambda rngs, dropout=0.0, data=DATA: kind(
        data.metadata, 4, 3, dropout=dropout, **options, rngs=rngs
    )


MODELS = {
    "rgcn": (maker(models.RGCN), rgcn),
    "rgcn-bases": (maker(models.RGCN, bases=2, norm="layer"), rgcn),
    "hgt": (maker(models.HGT, heads=2), hgt),
    "simple-hgn": (maker(models.SimpleHGN, heads=2), simple_hgn),
    "sehgnn": (maker(models.SeHGNN, layers=1, labels=propagate_labels(DATA)), sehgnn),
}


@pytest.mark.parametrize("name", MODELS)
def test_outputs_and_gradients_equal_the_dense_formulas(name):
    (make, formula), graph = MODELS[name], jgraph.shard(TYPED)
    state, rng = TrainState(make(nnx.Rngs(0))), np.random.default_rng(0)
    start = {
        key: np.float64(x) + 0.2 * rng.normal(size=x.shape) for key, x in state.state[0].items()
    }

    def total(params, graph):
        outputs = graph["paper"].get(state.model(params, state.state.buffers)(graph))
        return jnp.sin(outputs).sum(), outputs

    gradients, outputs = jax.jit(jax.grad(total, has_aux=True))(start, graph)
    assert_close(outputs, formula(start, frozen := {}), 1e-4)
    for key, values in start.items():
        step = 1e-6 * rng.normal(size=values.shape)
        up, down = (np.sin(formula(start | {key: values + s}, frozen)).sum() for s in (step, -step))
        assert_close(np.vdot(gradients[key], step) * 1e6, (up - down) / 2e-6, 1e-3)


def test_sehgnns_longer_metapaths_are_means_of_means():
    model = models.SeHGNN(DATA.metadata, 4, 3, layers=2, rngs=nnx.Rngs(0))
    graph = jgraph.shard(TYPED)
    x = {name: normal(0, TYPED.num_nodes(name), 4) for name in model.embedded}
    found = jax.jit(lambda graph: model._means(graph, graph.nodes | x, ("paper",)))(graph)
    expected = [
        along(path) @ dense(x.get(path[-1], TYPED.features(path[-1]))) @ layer.kernel[...]
        for path, layer in zip(model.metapaths, model.inputs, strict=True)
    ]
    assert ("paper", "venue", "editor") in model.metapaths
    assert_close(found, np.hstack(expected))


def test_labels_spread_along_metapaths_and_never_back_to_their_own_node():
    known = np.eye(3)[DATA.labels] * DATA.splits["train"][:, None]
    found = propagate_labels(DATA)
    paths = ["paper paper", "paper author paper", "paper paper paper", "paper venue paper"]
    for number, path in enumerate(paths):
        product = along(path.split())
        assert_close(found[:, number], (product - np.diag(product.diagonal())) @ known)
    labels = DATA.labels.copy()
    labels[0], labels[11:] = 1, 0
    other = propagate_labels(type(DATA)(**vars(DATA) | {"labels": labels}))
    assert_close(other[0], found[0])
    assert found.shape == (17, 12, 3) and not np.allclose(other, found)


@pytest.mark.parametrize("bases", [None, 2])
def test_rgcn_equals_pygs_with_the_same_weights(bases):
    pyg, torch = pytest.importorskip("torch_geometric.nn"), pytest.importorskip("torch")
    ours = layers.RGCNLayer(DATA.metadata, 4, 6, bases=bases, rngs=nnx.Rngs(0))
    peer = pyg.RGCNConv(4, 6, len(RELATIONS), num_bases=bases)
    pairs = [
        (peer.weight, ours.kernels),
        (peer.root, ours.root.kernel),
        (peer.bias, ours.root.bias),
    ]
    pairs += [(peer.comp, ours.coefficients)] if bases else []
    for theirs, own in pairs:
        copy_into(theirs, own[...])
    x = {name: normal(seed, TYPED.num_nodes(name), 4) for seed, name in enumerate(TYPES)}
    first = dict(zip(TYPES, np.cumsum([0, *map(len, x.values())]), strict=False))
    ends = [np.add(TYPED.edges[one], [[first[one[0]]], [first[one[2]]]]) for one in RELATIONS]
    kinds = np.repeat(range(len(ends)), [own.shape[1] for own in ends])
    expected = peer(*map(torch.tensor, (np.vstack(list(x.values())), np.hstack(ends), kinds)))
    expected.sin().sum().backward()
    gradients, found = with_gradients(ours, x)
    assert_close(np.vstack(list(found.values())), expected.detach().numpy())
    assert_close(gradients["kernels"], peer.weight.grad.numpy(), 1e-4)
    if bases:
        assert_close(gradients["coefficients"], peer.comp.grad.numpy(), 1e-4)


def with_gradients(layer, x):
    state = TrainState(layer)

    def total(params, graph):
        y = state.model(params, {})(graph, {name: graph[name].put(x[name]) for name in x})
        y = {name: graph[name].get(y[name]) for name in y}
        return sum(jnp.sin(rows).sum() for rows in y.values()), y

    graph = jgraph.shard(TYPED, layout("halo2"))
    return jax.jit(jax.grad(total, has_aux=True))(state.state.params, graph)


def test_hgt_equals_pygs_with_the_same_weights():
    pyg, torch = pytest.importorskip("torch_geometric.nn"), pytest.importorskip("torch")
    ours, peer = layers.HGTLayer(DATA.metadata, 6, heads=2, rngs=nnx.Rngs(0)), None
    ours.priors[...], ours.skips[...] = normal(0, len(RELATIONS), 2), normal(1, len(TYPES))
    peer = pyg.HGTConv(6, 6, (TYPES, RELATIONS), heads=2)
    for i, name in enumerate(TYPES):
        parts = ours.key[i], ours.query[i], ours.value[i]
        for seed, layer in enumerate([*parts, ours.output[i]]):
            layer.bias[...] = normal(seed, 6)
        copy_into(peer.kqv_lin.lins[name].weight, np.hstack([one.kernel[...] for one in parts]).T)
        copy_into(peer.kqv_lin.lins[name].bias, np.hstack([one.bias[...] for one in parts]))
        copy_into(peer.out_lin.lins[name].weight, ours.output[i].kernel[...].T)
        copy_into(peer.out_lin.lins[name].bias, ours.output[i].bias[...])
        copy_into(peer.skip[name], ours.skips[i])
    copy_into(peer.k_rel.weight, ours.key_maps[...].swapaxes(0, 1))
    copy_into(peer.v_rel.weight, ours.value_maps[...].swapaxes(0, 1))
    for r, relation in enumerate(RELATIONS):
        copy_into(peer.p_rel["__".join(relation)], ours.priors[r])
    x = {name: normal(seed, TYPED.num_nodes(name), 6) for seed, name in enumerate(TYPES)}
    ends = {one: torch.tensor(np.int64(TYPED.edges[one])) for one in RELATIONS}
    expected = peer({name: torch.tensor(rows) for name, rows in x.items()}, ends)
    sum(rows.sin().sum() for rows in expected.values()).backward()
    gradients, found = with_gradients(ours, x)
    assert_close(
        found, {"topic": x["topic"]} | {n: y.detach().numpy() for n, y in expected.items()}
    )
    by_maps = peer.k_rel.weight.grad.numpy().reshape(2, -1, 3, 3).swapaxes(0, 1)
    assert_close(gradients["key_maps"], by_maps, 1e-4)
    assert_close(gradients["output.0.kernel"], peer.out_lin.lins[TYPES[0]].weight.grad.T, 1e-4)


@pytest.mark.filterwarnings("ignore::jgraph.errors.TrainingWarning")
@pytest.mark.parametrize("name", [name for name in MODELS if name != "rgcn"])
def test_one_loss_curve_on_every_layout_with_dropout(name):
    data = with_few_relations(DATA)

    def make(rngs):
        model = MODELS[name][0](rngs, dropout=0.3, data=data)
        for layer in model.layers if name == "simple-hgn" else ():
            layer.dropout.rate = 0.3
        return model

    alone, *others = (
        jgraph.fit(make, data, layout=layout(own), epochs=6, progress=False).history.loss.to_numpy()
        for own in ("single", "halo4", "grid2x2")
    )
    assert_close(others, [alone, alone], 2e-4)
    assert len(set(alone)) == 6


def test_many_relations_share_one_set_of_tiles():
    rng = np.random.default_rng(0)
    edges = {("n", f"r{i:02}", "n"): rng.integers(9, size=(2, 5)) for i in range(70)}
    typed = jgraph.HeteroGraph({"n": normal(0, 9, 4)}, edges)
    graph, rngs = jgraph.shard(typed, layout("halo2")), nnx.Rngs(0)
    assert len(jax.tree.leaves(graph)) < 40
    layer = layers.RGCNLayer(typed.metadata(), 4, 3, bases=5, rngs=rngs)
    kernels, x = np.tensordot(layer.coefficients[...], layer.kernels[...], 1), typed.nodes["n"]
    expected = sum(mean(counts(typed, one)) @ x @ w for one, w in zip(edges, kernels, strict=True))
    found = graph["n"].get(layer(graph, graph.nodes)["n"])
    assert_close(found, expected + x @ layer.root.kernel[...])
    with pytest.raises(InputError, match="only up to 64 get a graph each"):
        graph["n", "r00", "n"]
    with pytest.raises(InputError, match="HGT takes at most 64 relations"):
        models.HGT(typed.metadata("n"), 4, 2, rngs=rngs)
