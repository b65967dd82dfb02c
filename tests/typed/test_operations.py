"""Operations and layers on bipartite graphs, and with features on edges, against dense formulas."""

import jax
import jax.numpy as jnp
import jraph
import numpy as np
import pytest
from flax import nnx

import jgraph
from jgraph import InputError, jraph_layers, layers
from tests.support import assert_close, layout, make_graph, normal, random_graph
from tests.typed.graphs import CITES, COUNTS, WRITES, awkward_graph, counts

LAYOUTS = ["single", "single-reordered", "halo4", "grid3x2", "grid4x1-sparse"]
TYPED = awkward_graph()
SENDERS, RECEIVERS = TYPED.edges[WRITES]
ENDS = np.eye(11)[SENDERS], np.eye(17)[RECEIVERS]
"""[edges, nodes], one-hot."""


def softmax_mean(scores, values):
    weights = ENDS[1].T[..., None] * jnp.exp(scores)
    totals = weights.sum(1, keepdims=True)
    return jnp.einsum("veh,ehd->vhd", weights / jnp.where(totals, totals, 1), values[SENDERS])


def dense(a, p, w):
    mean = counts(TYPED, WRITES) / np.maximum(counts(TYPED, WRITES).sum(1, keepdims=True), 1)
    largest = jnp.where(counts(TYPED, WRITES)[..., None, None] > 0, a, -jnp.inf).max(1)
    additive = (a[SENDERS] * a[0]).sum(2) + (p[RECEIVERS] * p[0]).sum(2) + w
    return {
        "mean": jnp.einsum("vu,uhd->vhd", mean, a),
        "max": jnp.where(jnp.isfinite(largest), largest, 0),
        "weighted": jnp.einsum("ev,e,ehd->vhd", ENDS[1], w[:, 0], a[SENDERS]),
        "by head": jnp.einsum("ev,eh,ehd->vhd", ENDS[1], w, a[SENDERS]),
        "attend": softmax_mean((p[RECEIVERS] * a[SENDERS]).sum(2) / 3**0.5, 2 * a),
        "additive": softmax_mean(jax.nn.leaky_relu(additive, 0.2), a),
        "at senders": jnp.einsum("eu,ehd->uhd", ENDS[0], a[SENDERS] * p[RECEIVERS]),
    }


def sharded(graph, a, p, w):
    edges, vectors = graph[WRITES], (a[0], p[0])
    a, p, w = graph["author"].put(a), graph["paper"].put(p), edges.put_edges(w)
    messages = jgraph.gather(edges, a) * jgraph.gather(edges, p, "receivers")
    at_papers = {
        "mean": jgraph.aggregate(edges, a, reduce="mean"),
        "max": jgraph.aggregate(edges, a, reduce="max"),
        "weighted": jgraph.aggregate(edges, a, w[:, 0]),
        "by head": jgraph.aggregate(edges, a, w),
        "attend": jgraph.attend(edges, p, a, 2 * a),
        "additive": jgraph.attend_additive(edges, (a, p), *vectors, edge_scores=w),
    }
    at_senders = graph["author"].get(jgraph.scatter(edges, messages, "senders"))
    return graph["paper"].get(at_papers) | {"at senders": at_senders}


def with_gradients(function, *arrays):
    def total(*arrays):
        outputs = function(*arrays)
        return sum(jnp.sin(one).sum() for one in jax.tree.leaves(outputs)), outputs

    return jax.grad(total, range(len(arrays)), has_aux=True)(*arrays)


def check_operations(name):
    graph, arrays = jgraph.shard(TYPED, layout(name)), (normal(0, 11, 2, 3), normal(1, 17, 2, 3))
    arrays = *arrays, normal(2, 40, 2)
    found = jax.jit(lambda graph, *own: with_gradients(lambda *x: sharded(graph, *x), *own))
    assert_close(found(graph, *arrays), with_gradients(dense, *map(jnp.asarray, arrays)), 1e-4)


@pytest.mark.parametrize("name", LAYOUTS)
def test_bipartite_operations_and_their_gradients(name):
    check_operations(name)


def test_they_are_the_same_on_the_portable_kernels():
    with jgraph.kernels.use("portable", edge_chunk=32):
        check_operations("halo2")


@pytest.mark.parametrize("name", ["single", "sequence2"])
def test_weights_by_head_on_a_graph_of_one_type(name):
    plain, x, w = random_graph(), normal(0, 23, 3, 2), normal(1, 90, 3)
    graph = jgraph.shard(plain, layout(name))
    found = graph.get(jgraph.aggregate(graph, graph.put(x), graph.put_edges(w)))
    assert_close(found, jraph.segment_sum(w[..., None] * x[plain.senders], plain.receivers, 23))


@pytest.mark.parametrize("name", ["single", "halo4"])
def test_a_pair_of_types_joins_its_relations(name):
    graph, x = jgraph.shard(TYPED, layout(name)), normal(0, 17, 2)
    for pair in ("paper", "paper"), ("paper", "venue"):
        edges, expected = graph[pair], 0
        for number, relation in enumerate(graph.relations):
            if relation[::2] == pair:
                own = counts(TYPED, relation)
                expected += number * own / np.maximum(own.sum(1, keepdims=True), 1) @ x
        weights = edges.edges.relation * edges.edges.share
        assert_close(edges.get(jgraph.aggregate(edges, graph["paper"].put(x), weights)), expected)


def test_every_block_has_its_share_of_each_type():
    rng = np.random.default_rng(0)
    hub = ("leaf", "of", "hub"), (np.arange(400), rng.integers(8, size=400))
    typed = jgraph.HeteroGraph({"leaf": 400, "hub": 8, "alone": 400}, dict([hub]))
    graph = jgraph.shard(typed, layout("halo4"))
    for name, most in {"leaf": 105, "hub": 3, "alone": 105}.items():
        assert np.reshape(graph[name].node_mask, (4, -1)).sum(1).max() <= most
        assert_close(graph[name].get(graph[name].node_ids), np.arange(typed.num_nodes(name)))


def copy_into(parameter, values):
    import torch

    parameter.data = torch.tensor(np.asarray(values)).reshape(parameter.shape)


@pytest.mark.parametrize("name", ["single", "grid2x2"])
def test_bipartite_layers_equal_pygs(name):
    pyg, torch = pytest.importorskip("torch_geometric.nn"), pytest.importorskip("torch")
    rngs, graph = nnx.Rngs(0), jgraph.shard(TYPED, layout(name))
    a, p, e = normal(0, 11, 3), normal(1, 17, 5), normal(2, 40, 4)
    x, edges = (graph["author"].put(a), graph["paper"].put(p)), graph[WRITES]
    theirs = (torch.tensor(a), torch.tensor(p)), torch.tensor(np.int64([SENDERS, RECEIVERS]))
    for width in 2, 6:  # Transforming first, and aggregating first.
        ours, peer = layers.SAGELayer((3, 5), width, rngs=rngs), pyg.SAGEConv((3, 5), width)
        copy_into(peer.lin_l.weight, ours.neighbours.kernel[...].T)
        copy_into(peer.lin_l.bias, ours.own.bias[...])
        copy_into(peer.lin_r.weight, ours.own.kernel[...].T)
        assert_close(edges.get(ours(edges, x)), peer(*theirs).detach().numpy())

    ours = layers.GATLayer((3, 5), 4, heads=2, edge_width=4, rngs=rngs)
    peer = pyg.GATConv((3, 5), 4, heads=2, edge_dim=4, add_self_loops=False)
    copy_into(peer.lin_src.weight, ours.linear.kernel[...].T)
    copy_into(peer.lin_dst.weight, ours.receiver_linear.kernel[...].T)
    copy_into(peer.att_src, ours.sender_vector[...])
    copy_into(peer.att_dst, ours.receiver_vector[...])
    copy_into(peer.lin_edge.weight, np.repeat(ours.edge_linear.kernel[...].T, 4, 0))
    copy_into(peer.att_edge, np.full(8, 0.25, np.float32))
    found = edges.get(ours(edges, x, edges=edges.put_edges(e)))
    assert_close(found, peer(*theirs, torch.tensor(e)).detach().numpy())


def test_gcn_gin_and_gine_between_two_types():
    graph, rngs, links = jgraph.shard(TYPED, layout("halo2")), nnx.Rngs(0), counts(TYPED, WRITES)
    a, p, e, edges = normal(0, 11, 4), normal(1, 17, 4), normal(2, 40, 4), graph[WRITES]
    x = graph["author"].put(a), graph["paper"].put(p)
    gcn = layers.GCNLayer(4, 2, rngs=rngs)
    scaled = links / np.sqrt(np.maximum(np.outer(links.sum(1), links.sum(0)), 1))
    for weights in None, edges.put_edges(np.ones(40, np.float32)):
        assert_close(edges.get(gcn(edges, x, weights)), scaled @ a @ gcn.linear.kernel[...])
    # On one graph of all nodes, the papers get the same.
    joint = make_graph((SENDERS, RECEIVERS + 11), 28)
    gin, gine = layers.GINLayer(4, 3, rngs=rngs), layers.GINELayer(4, 3, rngs=rngs)
    gin.eval()
    assert_close(edges.get(gin(edges, x)), gin(joint, np.vstack([a, p]))[11:])
    found = edges.get(gine(edges, x, edges=edges.put_edges(e)))
    assert_close(found, gine(joint, np.vstack([a, p]), edges=e)[11:])


@pytest.mark.parametrize("reduce", ["sum", "mean", "max"])
def test_hetero_conv_joins_the_relations_that_reach_a_type(reduce):
    graph, rngs = jgraph.shard(TYPED, layout("halo2")), nnx.Rngs(0)
    each = {WRITES: layers.SAGELayer((3, 5), 4, rngs=rngs), CITES: layers.GCNLayer(5, 4, rngs=rngs)}
    x, weights = graph.nodes, graph[CITES].put_edges(np.arange(35, dtype=np.float32))
    found = layers.HeteroConv(each, reduce)(graph, x, weights={CITES: weights})
    alone = [
        each[WRITES](graph[WRITES], (x["author"], x["paper"])),
        each[CITES](graph[CITES], x["paper"], weights),
    ]
    assert_close(found, {"paper": getattr(np, reduce)(alone, 0)})


@pytest.mark.parametrize(("name", "chunk"), [("single", None), ("halo4", 4), ("grid2x2", None)])
def test_a_bipartite_interaction_network_equals_jraphs_on_the_joint_graph(name, chunk):
    a, p, e = normal(0, 11, 4), normal(1, 17, 4), normal(2, 40, 4)
    updates = lambda e, s, r: jnp.tanh(e + s * r), lambda nodes, received: nodes * received
    joint = make_graph((SENDERS, RECEIVERS + 11), 28, jnp.vstack([a, p]))._replace(edges=e)
    expected = jraph.InteractionNetwork(*updates)(joint)
    typed = jgraph.HeteroGraph(
        {"author": a, "paper": p}, {WRITES: TYPED.edges[WRITES]}, {WRITES: e}
    )
    edges = jgraph.shard(typed, layout(name))[WRITES]
    found = jax.jit(jraph_layers.InteractionNetwork(*updates, edge_chunk=chunk))(edges)
    assert_close(edges.get(found.nodes), expected.nodes[11:])
    assert_close(edges.get_edges(found.edges), expected.edges)


@pytest.mark.parametrize(
    ("nodes", "edges", "message"),
    [
        (
            COUNTS,
            {WRITES: ([0, 11], [0, 11])},
            "edge 1 of .*author__writes__paper has the author 11",
        ),
        (COUNTS, {WRITES: ([0], [-1])}, "has the paper -1"),
        (COUNTS, {("author", "owns", "dog"): ([0], [0])}, "unknown type 'dog'"),
        (COUNTS, {("author", "paper"): ([0], [0])}, "source type, name, target type"),
        (COUNTS, {WRITES: ([0.5], [0])}, "must be integers"),
        (COUNTS, {WRITES: ([0, 1], [0])}, "of one length"),
        ({"author": 0}, {}, "author has no nodes"),
        ({"author": None}, {}, "author needs an array"),
    ],
)
def test_a_wrong_graph_is_refused_by_name(nodes, edges, message):
    with pytest.raises(InputError, match=message):
        jgraph.HeteroGraph(nodes, edges)


def test_misuse_is_named():
    graph = jgraph.shard(TYPED, layout("halo2"))
    a, p = graph.nodes["author"], graph.nodes["paper"]
    for message, call in {
        "no self-loops": lambda: jgraph.aggregate(graph[WRITES], a, self_loops=True),
        "this graph is typed": lambda: jgraph.aggregate(graph, a),
        "has no edges": lambda: jgraph.aggregate(graph["paper"], p, reduce="max"),
        "no type 'dog'": lambda: graph["dog"],
        "no relation": lambda: graph["paper", "topic"],
        r"give the layer \(x_src": lambda: layers.GCNLayer(3, 2, rngs=nnx.Rngs(0))(
            graph[WRITES], a
        ),
        "Single, Halo or Grid": lambda: jgraph.shard(TYPED, layout("sequence2")),
    }.items():
        with pytest.raises(InputError, match=message):
            call()
    with pytest.raises(ValueError, match="x has shape"):
        jgraph.aggregate(graph[WRITES], p)


def test_only_missing_reverses_are_added():
    edges = {
        ("a", "to", "b"): ([0, 1], [1, 2]),
        ("b", "back", "a"): ([2, 1], [1, 0]),
        ("a", "knows", "a"): ([0, 1], [1, 0]),
        ("a", "follows", "a"): ([0], [1]),
    }
    both = jgraph.HeteroGraph({"a": 2, "b": 3}, edges).with_reverse_relations()
    assert set(both.edges) - set(edges) == {("a", "rev_follows", "a")}
    assert_close(both.edges["a", "rev_follows", "a"], (np.array([1]), np.array([0])))
    assert set(both.with_reverse_relations().edges) == set(both.edges)
