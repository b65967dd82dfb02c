import inspect
import itertools
from functools import partial

import jax
import jax.numpy as jnp
import jraph
import numpy as np
import pytest

import jgraph
from jgraph import InputError, jraph_layers
from tests.support import assert_close, layout, normal, random_graph, random_graphs


def mix(weights, *inputs):
    """Every leaf counts, and it is singular where all are zero."""
    rows = jnp.concatenate([x.reshape(len(x), -1) for x in jax.tree.leaves(inputs)], 1)
    rows = rows @ weights[: rows.shape[1]]
    return rows / jnp.linalg.norm(rows, axis=1, keepdims=True)


def network(library, weights, **options):
    def two(*inputs):
        return {"a": (rows := mix(weights[0], *inputs))[:, :1], "b": rows[:, 1:]}

    return library.GraphNetwork(
        two,
        partial(mix, weights[1]),
        partial(mix, weights[2]),
        jraph.segment_mean,
        jraph.segment_max,
        jraph.segment_mean,
        attention_logit_fn=lambda *inputs: mix(weights[3], *inputs)[:, :1],
        attention_reduce_fn=lambda edges, shares: jax.tree.map(lambda x: x * shares, edges),
        **options,
    )


def interactions(library, weights, **options):
    edges, nodes = (partial(mix, own) for own in weights[:2])
    embed = library.GraphMapFeatures(edges, nodes, jnp.sin)
    both_ends = library.InteractionNetwork(edges, nodes, jraph.segment_sum, True, **options)
    peaks = library.InteractionNetwork(edges, lambda x, m: x + jnp.exp(m), jraph.segment_max)
    return lambda graph: peaks(both_ends(embed(graph)))


GRAPHS = random_graphs([6, 9, 5])
GRAPHS = GRAPHS._replace(
    nodes={"x": GRAPHS.nodes, "y": normal(1, 20, 2, 2)},
    edges=normal(2, len(GRAPHS.senders), 2),
    globals=normal(3, 3, 2),
)
WEIGHTS = normal(4, 4, 32, 3)


def outputs_and_gradients(make, graph, get=lambda graph: graph[:2]):
    def loss(weights, nodes, graph):
        found = make(weights)(graph._replace(nodes=nodes))
        outputs = *get(found), found.globals
        return sum(jnp.sin(x).sum() for x in jax.tree.leaves(outputs)), outputs

    return jax.jit(jax.grad(loss, (0, 1), has_aux=True))(WEIGHTS, graph.nodes, graph)


@pytest.mark.parametrize(
    ("model", "name", "chunk"),
    [
        (network, "single", 7),
        (network, "halo4", None),
        (network, "batch2", 5),
        (interactions, "halo3", 4),
        (interactions, "grid3x2", None),
        (network, "grid2x2", 3),
    ],
)
def test_outputs_and_gradients_are_jraphs(model, name, chunk):
    graph = jgraph.shard(GRAPHS, layout(name))
    (by_weights, by_nodes), outputs = outputs_and_gradients(
        partial(model, jraph_layers, edge_chunk=chunk),
        graph,
        lambda found: (found.get(found.nodes), found.get_edges(found.edges)),
    )
    expected = outputs_and_gradients(partial(model, jraph), GRAPHS)
    assert_close(((by_weights, graph.get(by_nodes)), outputs), expected, 5e-4)


@pytest.mark.parametrize(("name", "chunk"), [("batch4", None), ("batch4", 8), ("grid3x2", 8)])
def test_a_second_step_is_jraphs_although_devices_tiles_and_graphs_are_empty(name, chunk):
    def loss(library, options, weights, graph):
        functions = (lambda *inputs, own=own: mix(own, *inputs[:3]) for own in weights[:3])
        layer = library.GraphNetwork(
            *functions, aggregate_nodes_for_globals_fn=jraph.segment_max, **options
        )
        return jnp.sin(layer(graph).globals[:3]).sum()

    padded = jgraph.shard(jraph.pad_with_graphs(GRAPHS, 24, 400, 5), layout(name), padded=True)
    weights = WEIGHTS
    for _ in range(2):  # The first leaves the weights on the mesh.
        before = np.asarray(weights)
        found = jax.jit(jax.grad(partial(loss, jraph_layers, {"edge_chunk": chunk})))(
            weights, padded
        )
        weights = weights - 0.01 * found
    assert_close(found, jax.jit(jax.grad(partial(loss, jraph, {})))(before, GRAPHS), 5e-4)


def other_networks(library, weights, graph):
    first, second, third, fourth = (partial(mix, own) for own in weights)

    def logits(*inputs):
        return second(*inputs)[:, :1]

    def in_heads(x):
        return jnp.stack([first(x), third(x)], 1)

    attending = library.GraphNetGAT(first, third, logits, jnp.multiply, fourth, jraph.segment_mean)
    graph = library.DeepSets(first, second, jraph.segment_mean)(attending(graph))
    graph = library.GAT(in_heads, lambda *inputs: second(*inputs)[:, :2, None])(graph)
    graph = library.GraphConvolution(lambda x: fourth(x + 1), add_self_edges=True)(graph)
    related = library.RelationNetwork(third, fourth, jraph.segment_mean)(graph)
    return related._replace(globals=related.globals + graph.globals)


def test_the_other_networks_are_jraphs_with_their_gradients():
    graph = jgraph.shard(GRAPHS, layout("halo2-random"))
    (by_weights, by_nodes), outputs = outputs_and_gradients(
        lambda weights: partial(other_networks, jraph_layers, weights),
        graph,
        lambda found: (found.get(found.nodes), found.get_edges(found.edges)),
    )
    expected = outputs_and_gradients(lambda own: partial(other_networks, jraph, own), GRAPHS)
    assert_close(((by_weights, graph.get(by_nodes)), outputs), expected, 5e-4)


def test_every_kind_of_graph_convolution_is_jraphs_with_loops_repeats_and_lone_nodes():
    reductions = jraph.segment_sum, jraph.segment_mean, jraph.segment_max
    kinds = list(itertools.product(reductions, (False, True), (False, True)))

    def all_kinds(library, graph):
        return [library.GraphConvolution(jnp.cos, *kind)(graph).nodes for kind in kinds]

    given = random_graph()
    graph = jgraph.shard(given, layout("halo2"))
    found = jax.jit(lambda graph: graph.get(all_kinds(jraph_layers, graph)))(graph)
    assert_close(found, jax.jit(partial(all_kinds, jraph))(given))


def test_no_network_of_jraphs_is_missing():
    networks = {
        name: found
        for name, found in vars(jraph).items()
        if inspect.isfunction(found) and found.__module__ == jraph.GraphNetwork.__module__
    }
    assert set(networks) == set(jraph_layers.__all__)
    for name, theirs in networks.items():
        wanted = [(one.name, one.default) for one in inspect.signature(theirs).parameters.values()]
        ours = inspect.signature(getattr(jraph_layers, name)).parameters.values()
        assert [(one.name, one.default) for one in ours][: len(wanted)] == wanted


def test_a_bare_tuple_gives_a_tuple():
    found, expected = (jax.jit(interactions(one, WEIGHTS))(GRAPHS) for one in (jraph_layers, jraph))
    assert isinstance(found, jraph.GraphsTuple)
    assert_close(found, expected)


def test_chunks_keep_no_activation_of_the_edge_function():
    graph = jgraph.shard(random_graphs([200]))
    graph = graph.replace(edges=None)

    def temporary(chunk):
        def loss(wide, graph):
            def edges(_, senders, receivers):
                return jnp.tanh((senders - receivers) @ wide) @ wide.T

            layer = jraph_layers.InteractionNetwork(edges, jnp.add, edge_chunk=chunk)
            return jnp.square(layer(graph).nodes).sum()

        step = jax.jit(jax.grad(loss)).lower(normal(0, 5, 256), graph).compile()
        return step.memory_analysis().temp_size_in_bytes

    assert temporary(256) < graph.num_edges * 256 * 4 / 3 < temporary(None) / 3


def test_refusals():
    with pytest.raises(InputError, match="segment_mean here, not segment_max"):
        jraph_layers.GraphNetwork(None, None, None, jraph.segment_max)
    layer = jraph_layers.InteractionNetwork(partial(mix, WEIGHTS[0]), partial(mix, WEIGHTS[1]))
    with pytest.raises(InputError, match="cannot run on Sequence"):
        layer(jgraph.shard(GRAPHS, layout("sequence2")))
    with pytest.raises(ValueError, match=r"graph\.nodes has shape .* graph\.put"):
        layer(jgraph.shard(GRAPHS, layout("halo2"))._replace(nodes=np.ones((20, 3))))
    with pytest.raises(ValueError, match="a row for each of the 3 graphs"):
        layer(GRAPHS._replace(globals=np.ones((2, 2))))
    with pytest.raises(ValueError, match="a row for each of a chunk's"):
        jraph_layers.InteractionNetwork(lambda e, *_: e.sum(), jnp.add, edge_chunk=9)(GRAPHS)
    with pytest.raises(TypeError, match=r"from jgraph\.jraph_layers"):
        jraph.GraphNetwork(None, None)(jgraph.shard(GRAPHS))
    nodes, relation = dict.fromkeys("ab", np.ones((2, 1))), ("a", "r", "b")
    typed = jgraph.shard(jgraph.HeteroGraph(nodes=nodes, edges={relation: ([0], [1])}))
    for network in jraph_layers.GraphConvolution(jnp.sin), jraph_layers.GAT(jnp.sin, jnp.add):
        with pytest.raises(InputError, match="On a bipartite graph"):
            network(typed[relation])
    with pytest.raises(TypeError, match="Halo takes a mesh, such as"):
        jgraph.sharding.Halo(4)
