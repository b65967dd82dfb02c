"""Given the same weights, layers equal PyTorch Geometric's, gradients included."""

import jax
import numpy as np
import pytest
from flax import nnx

from benchmarks.with_jgraph import AttentionLayer
from jgraph import shard
from jgraph.layers import GATLayer, GCNLayer, GINELayer, GPSLayer, SAGELayer
from tests.support import assert_close, layout, normal, random_graph, random_graphs

torch = pytest.importorskip("torch")
pyg = pytest.importorskip("torch_geometric.nn")

GRAPH = random_graph()


def compare(ours, theirs, names):
    """`names` maps each of PyG's parameters to ours."""
    for variable in names.values():
        variable[...] += normal(0, *variable.shape)
    shapes = {name: value.shape for name, value in theirs.state_dict().items()}
    arrays = {name: np.array(v[...].T if "weight" in name else v[...]) for name, v in names.items()}
    theirs.load_state_dict({k: torch.tensor(v).reshape(shapes[k]) for k, v in arrays.items()})
    x = torch.tensor(GRAPH.nodes, requires_grad=True)
    expected = theirs(x, torch.tensor(np.stack([GRAPH.senders, GRAPH.receivers])))
    g = normal(1, *expected.shape)
    expected.backward(torch.tensor(g))

    @jax.jit
    def with_gradient(graph):
        y, backward = jax.vjp(lambda x: graph.get(ours(graph, graph.put(x))), GRAPH.nodes)
        return y, *backward(g)

    actual = with_gradient(shard(GRAPH, layout("halo3")))
    assert_close(actual, (expected.detach().numpy(), x.grad.numpy()), 1e-4)


@pytest.mark.parametrize("concat", [True, False])
def test_gat(concat, kernels):
    ours = GATLayer(5, 4, heads=3, concat=concat, rngs=nnx.Rngs(0))
    names = {"att_src": ours.sender_vector, "att_dst": ours.receiver_vector, "bias": ours.bias}
    compare(ours, pyg.GATConv(5, 4, 3, concat), names | {"lin.weight": ours.linear.kernel})


def test_graphsage():
    ours = SAGELayer(5, 4, rngs=nnx.Rngs(0))
    names = {"lin_l.weight": ours.neighbours.kernel, "lin_r.weight": ours.own.kernel}
    compare(ours, pyg.SAGEConv(5, 4), names | {"lin_l.bias": ours.own.bias})


def test_gcn_with_pygs_rule():
    ours = GCNLayer(5, 4, sender_degree="in", rngs=nnx.Rngs(0))
    compare(ours, pyg.GCNConv(5, 4), {"lin.weight": ours.linear.kernel, "bias": ours.bias})


def copy_to_pyg(*pairs):
    """Our dense layers and norms get random parameters, which PyG's take. Other biases are 0."""
    for seed, (ours, theirs) in enumerate(pairs):
        weight = ours.kernel if isinstance(ours, nnx.Linear) else ours.scale
        weight[...] = 0.5 * normal(seed, *weight.shape)
        theirs.weight.data = torch.tensor(np.array(weight[...]).T)
        theirs.bias.data.zero_()
        if ours.bias is not None:
            ours.bias[...] = normal(seed + 100, *ours.bias.shape)
            theirs.bias.data = torch.tensor(np.array(ours.bias[...]))


def gine_conv(ours):
    first, second = (torch.nn.Linear(*one.kernel.shape) for one in (ours.first, ours.second))
    copy_to_pyg((ours.first, first), (ours.second, second))
    conv = pyg.GINEConv(torch.nn.Identity())  # It would draw the weights anew.
    conv.nn = torch.nn.Sequential(first, torch.nn.ReLU(), second)
    return conv


def compare_with_edges(ours, theirs, graphs, where):
    """`ours(graph, x, edges)` and `theirs(x, edge_index, edges)`, with both inputs' gradients."""
    inputs = graphs.nodes, normal(2, len(graphs.senders), graphs.nodes.shape[1])
    x, edges = (torch.tensor(one, requires_grad=True) for one in inputs)
    expected = theirs(x, torch.tensor(np.stack([graphs.senders, graphs.receivers])), edges)
    g = normal(1, *expected.shape)
    expected.backward(torch.tensor(g))

    @jax.jit
    def with_gradients(graph):
        y, backward = jax.vjp(
            lambda x, edges: graph.get(ours(graph, graph.put(x), graph.put_edges(edges))), *inputs
        )
        return y, *backward(g)

    actual = with_gradients(shard(graphs, layout(where)))
    assert_close(actual, (expected.detach().numpy(), x.grad.numpy(), edges.grad.numpy()), 1e-4)


def test_gine():
    layer = GINELayer(5, 4, rngs=nnx.Rngs(0))
    conv = gine_conv(layer)
    compare_with_edges(lambda graph, x, e: layer(graph, x, edges=e), conv, GRAPH, "halo3")
    # A weight of 2 is the edge twice, and without features an edge adds nothing to its message.
    twice = torch.tensor(np.tile([GRAPH.senders, GRAPH.receivers], 2))
    expected = conv(torch.tensor(GRAPH.nodes), twice, torch.zeros(180, 5)).detach()
    for edges in None, np.zeros((90, 5), np.float32):
        actual = nnx.jit(GINELayer.__call__)(
            layer, GRAPH, GRAPH.nodes, np.full(90, 2.0), edges=edges
        )
        assert_close(actual, expected, 1e-4)


def test_gps():
    graphs, layer = random_graphs([5, 1, 7], width=6), GPSLayer(6, 2, rngs=nnx.Rngs(0))
    conv, own = pyg.GPSConv(6, gine_conv(layer.local), heads=2), layer.attention
    query, key, value = (torch.nn.Linear(6, 6) for _ in range(3))
    copy_to_pyg(
        *[(own.query, query), (own.key, key), (own.value, value), (own.output, conv.attn.out_proj)],
        *[(layer.inner, conv.mlp[0]), (layer.outer, conv.mlp[3])],
        (layer.local_norm, conv.norm1.module),
        (layer.attention_norm, conv.norm2.module),
        (layer.ffn_norm, conv.norm3.module),
    )
    conv.attn.in_proj_weight.data = torch.cat([one.weight.data for one in (query, key, value)])
    conv.attn.in_proj_bias.data = torch.cat([one.bias.data for one in (query, key, value)])
    batch = torch.tensor(np.repeat(range(3), graphs.n_node))
    compare_with_edges(
        lambda graph, x, edges: nnx.clone(layer)(graph, x, edges=edges, longest=7),
        lambda x, index, edges: conv(x, index, batch, edge_attr=edges),
        graphs,
        "batch2",
    )


def test_the_benchmarks_attention_layer_is_transformer_conv():
    torch.manual_seed(0)
    layer, theirs = AttentionLayer(5, 6, 2, nnx.Rngs(0)), pyg.TransformerConv(5, 3, 2)
    for name in "query", "key", "value", "skip":
        ours, linear = getattr(layer, name), getattr(theirs, f"lin_{name}")
        ours.kernel[...], ours.bias[...] = (
            linear.weight.detach().numpy().T,
            linear.bias.detach().numpy(),
        )
    index = torch.tensor(np.stack([GRAPH.senders, GRAPH.receivers]))
    assert_close(layer(GRAPH, GRAPH.nodes), theirs(torch.tensor(GRAPH.nodes), index).detach())
