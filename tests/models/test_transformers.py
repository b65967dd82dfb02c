import functools
import re

import jax
import jax.numpy as jnp
import jraph
import numpy as np
import pytest
import scipy.special
from flax import nnx

from jgraph import InputError, shard
from jgraph.data import community_graph
from jgraph.data.collate import Graphs
from jgraph.models import GT, Graphormer
from tests.support import (
    assert_close,
    collectives,
    layout,
    make_graph,
    normal,
    random_graphs,
)

SIZES = [1, 6, 0, 3]
GRAPHS = random_graphs(SIZES)
BIAS = {"path_bias": "multi_hop", "edge_width": (3, 3), "max_distance": 3}


def make(kind, level="graphs", **options):
    """With parameters large enough for every term to show."""
    options = {"layers": 1, "heads": 2, "level": level} | options
    model = kind(5, 8, 3, **options, rngs=nnx.Rngs(0))
    for seed, (_, param) in enumerate(nnx.to_flat_state(nnx.state(model, nnx.Param))):
        param.set_value(jnp.asarray(0.4 * normal(seed, *param.shape)))
    return model


forward = nnx.jit(lambda model, graph: model(graph))


@functools.cache
def outputs_and_gradients(kind, level, attention, name):
    extra = BIAS if (kind, level) == (Graphormer, "graphs") and attention != "flash" else {}
    extra = {"laplacian": 4, "random_walk": 2} if kind is GT else extra
    model = make(kind, level, attention=attention, **extra)
    graph = shard(model.prepare(GRAPHS if level == "graphs" else random_graphs([2])), layout(name))

    def loss(model, graph):
        outputs = model(graph) if level == "graphs" else graph.get(model(graph))
        return jnp.sin(outputs).sum(), outputs

    return jax.device_get(nnx.jit(nnx.grad(loss, has_aux=True))(model, graph))


@pytest.mark.parametrize(
    ("kind", "level", "attention", "names"),
    [
        (Graphormer, "graphs", "sparse", "sequence2 batch4 halo3-random"),
        (Graphormer, "graphs", "full", "sequence4 batch2"),
        (Graphormer, "graphs", "flash", "batch4"),
        (Graphormer, "nodes", "sparse", "sequence4"),
        (Graphormer, "nodes", "full", "sequence1"),
        (Graphormer, "nodes", "flash", "sequence2-reordered"),
        (GT, "graphs", "sparse", "sequence4 grid2x2"),
        (GT, "graphs", "full", "batch4"),
        (GT, "graphs", "flash", "sequence4"),
        (GT, "nodes", "sparse", "sequence2"),
        (GT, "nodes", "full", "sequence4"),
        (GT, "nodes", "flash", "sequence4"),
    ],
)
def test_outputs_and_gradients_match_one_device(kind, level, attention, names):
    expected = outputs_and_gradients(kind, level, attention, "single")
    for name in names.split():
        assert_close(outputs_and_gradients(kind, level, attention, name), expected, 1e-4)


def dense(layer, x):
    return x @ np.asarray(layer.kernel[...]) + np.asarray(layer.bias[...])


def norm(layer, x):
    unit = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)
    return unit * np.asarray(layer.scale[...]) + np.asarray(layer.bias[...])


def attention(layer, x, bias, clip=np.inf):
    q, k, v = (dense(one, x).reshape(len(x), 2, 4) for one in (layer.query, layer.key, layer.value))
    scores = np.clip(np.einsum("qhw,khw->qkh", q, k) / 2, -clip, clip) + bias
    return np.einsum("qkh,khw->qhw", scipy.special.softmax(scores, 1), v).reshape(x.shape)


@pytest.mark.parametrize(
    ("kind", "bias"), [("full", "multi_hop"), ("full", "edge"), ("sparse", "multi_hop")]
)
def test_graphormer_equals_its_formula(kind, bias):
    # The path 1 > 0 > 2 > 3, and a node 4 that nothing reaches.
    features, types = normal(0, 5, 5), np.array([[0, 1], [2, 2], [1, 0]])
    graph = make_graph("1>0 0>2 2>3", 5, features)._replace(edges=types)
    model = make(Graphormer, attention=kind, **BIAS | {"path_bias": bias})
    own = model.path_bias
    table, by_type = np.asarray(own.by_distance[...]), np.asarray(own.by_edge.table[...])
    by_edge = (by_type[types[:, 0]] + by_type[3 + types[:, 1]]) / 2
    paths = {(1, 0): [0], (0, 2): [1], (2, 3): [2], (1, 2): [0, 1], (0, 3): [1, 2]}
    added = np.full((6, 6, 2), table[1] if kind == "full" else -np.inf)  # [receiver, sender]
    added[range(6), range(6)] = table[2]
    added[0] = added[:, 0] = table[0]
    added[4, 2] = -np.inf  # From node 1 to node 3 is max_distance.
    for (u, v), path in paths.items():
        if bias == "edge":
            term = by_edge[path[0]] * (len(path) == 1)
        else:
            term = np.mean([by_edge[e] @ own.by_hop[hop] for hop, e in enumerate(path)], 0)
        if kind == "full" or len(path) == 1:
            added[v + 1, u + 1] = table[2 + len(path)] + term

    degrees = np.asarray(model.degrees.table[...])
    x = dense(model.encoder.linear, features) + degrees[[1, 0, 1, 1, 0]]
    x = np.vstack([model.token[...], x + degrees[64 + np.array([1, 1, 1, 0, 0])]])
    layer, clip = model.layers[0], np.inf if kind == "full" else 5
    mixed = attention(layer.attention, norm(layer.attention_norm, x), added, clip)
    x = x + dense(layer.attention.output, mixed)
    inner = dense(layer.inner, norm(layer.ffn_norm, x))
    x = x + dense(layer.outer, inner * scipy.special.ndtr(inner))
    expected = dense(model.output, norm(model.norm, x))
    assert_close(forward(model, model.prepare(graph)), expected[:1], 1e-4)
    model.level = "nodes"  # The global token alone would not see the other pairs' bias.
    assert_close(forward(model, model.prepare(graph)), expected, 1e-4)


def test_gt_equals_its_formula():
    graph, model = random_graphs([6]), make(GT, attention="full")
    x, layer = dense(model.encoder.linear, graph.nodes), model.layers[0]
    mixed = dense(layer.attention.output, attention(layer.attention, x, 0))
    x = norm(layer.attention_norm, x + mixed)
    x = norm(layer.ffn_norm, x + dense(layer.outer, np.maximum(dense(layer.inner, x), 0)))
    x = x.mean(0, keepdims=True)
    for hidden in model.readout[:2]:
        x = np.maximum(dense(hidden, x), 0)
    assert_close(forward(model, graph), dense(model.readout[2], x), 1e-4)


@pytest.mark.parametrize("kind", ["sparse", "full"])
def test_padding_companions_and_renumbering_change_no_prediction(kind):
    model = make(Graphormer, attention=kind, layers=2, **BIAS | {"max_distance": 9})
    graph = Graphs(GRAPHS).take(np.array([1]))
    new = np.random.default_rng(0).permutation(6)
    renumbered = graph._replace(
        nodes=graph.nodes[np.argsort(new)],
        senders=new[graph.senders][::-1],
        receivers=new[graph.receivers][::-1],
        edges=graph.edges[::-1],
    )
    padded = jraph.pad_with_graphs(model.prepare(GRAPHS, longest=11), 40, 90, 9)
    together = forward(model, shard(padded, padded=True))
    assert_close(forward(model, model.prepare(renumbered))[0], together[1], 1e-4)


def test_an_edge_of_weight_two_counts_twice():
    model, features = make(GT, "nodes"), normal(0, 3, 5)
    call = nnx.jit(lambda model, graph, weights: model(graph, weights=weights))
    weighted = call(model, make_graph("0>2 1>2 2>0", 3, features), np.array([2.0, 1, 0]))
    assert_close(weighted, call(model, make_graph("0>2 0>2 1>2", 3, features), np.ones(3)))


def test_remat_changes_no_gradient_and_no_draw():
    def gradients(remat):
        model = make(GT, "nodes", layers=2, dropout=0.3, remat=remat)
        step = nnx.jit(nnx.grad(lambda model, graph: jnp.sin(model(graph)).sum()))
        return [step(model, shard(GRAPHS)) for _ in range(2)]

    assert_close(gradients(True), gradients(False))


def test_with_remat_memory_hardly_grows_with_the_layers():
    def temporary(layers):
        model = nnx.eval_shape(lambda: GT(5, 32, 3, layers=layers, remat=True, rngs=nnx.Rngs(0)))
        step = nnx.jit(nnx.grad(lambda model, graph: model(graph).sum()))
        return step.lower(model, graph).compile().memory_analysis().temp_size_in_bytes

    graph = shard(make_graph("0>1", 5000, normal(0, 5000, 5)))
    assert temporary(6) < 1.5 * temporary(2)


def test_slim_has_111912_parameters_on_ogbn_arxiv():
    model = nnx.eval_shape(lambda: Graphormer(128, 64, 40, layers=4, heads=8, rngs=nnx.Rngs(0)))
    assert sum(leaf.size for leaf in jax.tree.leaves(nnx.state(model, nnx.Param))) == 111_912


@pytest.mark.parametrize("kind", ["sparse", "flash", "full"])
def test_only_full_attention_lowers_to_an_array_of_all_pairs(kind):
    model = make(Graphormer, "nodes", attention=kind, attention_dropout=0.1)
    graph = shard(model.prepare(community_graph(999, features=5).graph), layout("sequence2"))
    step = nnx.jit(nnx.grad(lambda model, graph: model(graph).sum()))
    shapes = set(re.findall(r"tensor<([\dx]+)x[a-z]", step.lower(model, graph).as_text()))
    largest = max(np.prod([int(size) for size in shape.split("x")]) for shape in shapes)
    assert (largest >= 1000**2) == (kind == "full")


def test_on_sequence_the_bias_is_not_sent():
    model = make(Graphormer, attention="full", path_bias="distance", max_distance=9)
    graph = shard(model.prepare(random_graphs([127])), layout("sequence2"))
    compiled = nnx.jit(nnx.grad(lambda model, graph: model(graph).sum())).lower(model, graph)
    sizes = [size for kind, size, _ in collectives(compiled.compile()) if kind != "all-gather"]
    assert max(sizes) < 128 * 128 * 4 / 2


def test_mistakes_are_named():
    with pytest.raises(InputError, match="3 heads do not divide the hidden width 8"):
        make(GT, heads=3)
    with pytest.raises(InputError, match=r"model\.prepare"):
        make(Graphormer)(GRAPHS)
    with pytest.raises(InputError, match="needs edge features"):
        make(Graphormer, path_bias="edge")
    with pytest.raises(InputError, match="edges must stand together"):
        make(GT).prepare(GRAPHS._replace(senders=GRAPHS.senders[::-1]))
    with pytest.raises(InputError, match=r"features of shape \[rows, 5\], but got None"):
        make(GT)(GRAPHS._replace(nodes=None))
    assert make(Graphormer, path_bias="distance", max_distance=10**9).path_bias.max_distance == 5000
    with pytest.raises(InputError, match="a graph has 6 nodes"):
        make(GT).prepare(GRAPHS, longest=5)
