import functools
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse
from flax import nnx

import jgraph
from jgraph import InputError, SparseRows, models, shard
from jgraph.data import sparse, transforms
from jgraph.layers import Dropout, Linear
from tests.support import assert_close, collectives, layout, normal, random_graph, save_npz

X = np.where(np.random.default_rng(1).random((40, 30)) < 0.1, normal(0, 40, 30), 0)
X[3], X[4] = 0, 1  # An empty row, and a full one.
GRAPH = random_graph(40, 130)


def test_put_keeps_a_matrix_sparse_and_sums_its_repeated_entries():
    graph = shard(GRAPH, layout("halo3-random"))
    entries = [1.0, 2.0, 5.0], ([7, 7, 39], [2, 2, 0])
    rows, expected = graph.put(scipy.sparse.coo_matrix(entries, (40, 3))), np.zeros((40, 3))
    expected[7, 2], expected[39, 0] = 3, 5
    assert isinstance(rows, SparseRows) and rows.shape == (len(graph.node_ids), 3)
    assert_close(graph.get(rows), expected)
    assert_close(graph.get(jnp.square(rows)), expected**2)
    assert_close(graph.get(graph.put(scipy.sparse.csr_array((40, 3)))), 0 * expected)
    with pytest.raises(InputError, match="outside jit"):
        jax.jit(lambda graph: graph.put(scipy.sparse.csr_array(X)))(graph)


@pytest.mark.parametrize(
    ("placement", "kernels"),
    [
        ("single-reordered", "native"),
        ("halo4", "portable"),
        ("grid2x2", "native"),
        ("sequence2", "native"),
    ],
    indirect=["kernels"],
)
def test_linear_with_dropout_equals_the_dense_formula(placement, kernels):
    graph = shard(GRAPH._replace(nodes=scipy.sparse.csr_array(X)), layout(placement))
    layer = Linear(30, 4, bias_init=nnx.initializers.ones, rngs=nnx.Rngs(0))
    key, slope = jax.random.key(0), normal(2, 40, 4)

    def loss(layer, graph, slope):
        y = layer(graph, jgraph.dropout(graph, graph.nodes, 0.4, key))
        return jnp.sum(y * slope), y

    step = nnx.jit(nnx.grad(loss, has_aux=True))
    gradients, y = step(layer, graph, graph.put(slope))
    dropped = np.asarray(jgraph.dropout(GRAPH, X, 0.4, key))
    assert_close(graph.get(y), dropped @ np.asarray(layer.kernel[...]) + 1)
    assert_close(gradients["kernel"][...], dropped.T @ slope)
    compiled = step.lower(layer, graph, graph.put(slope)).compile()
    assert {kind for kind, *_ in collectives(compiled)} <= {"all-reduce"}


@pytest.mark.parametrize("name", ["GCN", "GraphSAGE", "GAT", "GIN", "APPNP", "DAGNN", "JKNet"])
def test_a_model_gives_the_same_outputs_and_never_makes_the_features_dense(name, monkeypatch):
    make = functools.partial(getattr(models, name), 30, 8, 3, dropout=0.3)
    forward = nnx.jit(lambda model, graph: model(graph))
    expected = forward(make(rngs=nnx.Rngs(0)), shard(GRAPH._replace(nodes=X)))
    for method in "todense", "__jax_array__":
        monkeypatch.delattr(SparseRows, method)
    graph = shard(GRAPH._replace(nodes=scipy.sparse.csr_array(X)))
    assert_close(forward(make(rngs=nnx.Rngs(0)), graph), expected, 1e-4)


def test_fit_takes_a_sparse_matrix_as_features(tmp_path):
    class Net(nnx.Module):
        def __init__(self, rngs):
            self.linear, self.dropout = Linear(30, 3, rngs=rngs), Dropout(0.2, rngs=rngs)

        def __call__(self, graph):
            return jgraph.aggregate(graph, self.linear(graph, self.dropout(graph, graph.nodes)))

    dense = jgraph.load(save_npz(tmp_path / "graph.npz", nodes=40, x=X))
    compact = replace(dense, graph=dense.graph._replace(nodes=scipy.sparse.csr_array(X)))
    assert compact.digest() == dense.digest()
    runs = [jgraph.fit(Net, data, epochs=3, progress=False) for data in (dense, compact)]
    assert_close(*(run.history.loss.to_numpy() for run in runs))
    expected = jgraph.predict(runs[0]).to_numpy()
    assert_close(jgraph.predict(runs[1]).to_numpy(), expected)
    assert_close(jgraph.predict(runs[1], compact.graph).to_numpy(), expected)
    batched = jgraph.fit(Net, jgraph.loaders.GraphLoader(compact, 1), epochs=3, progress=False)
    assert_close(batched.history.loss.to_numpy(), runs[0].history.loss.to_numpy())


@pytest.mark.parametrize("name", ["with_unit_rows", "rescaled", "standardised"])
def test_transforms_agree_on_both_forms(tmp_path, name):
    dense = jgraph.load(save_npz(tmp_path / "graph.npz", nodes=40, x=X))
    compact = transforms.with_features(dense, scipy.sparse.csr_array(X))
    found, expected = (getattr(transforms, name)(one).graph.nodes for one in (compact, dense))
    assert sparse.is_sparse(found) == (name != "standardised")
    assert found.dtype == expected.dtype == np.float32
    assert_close(sparse.dense(found), expected)


def test_only_real_features_that_are_mostly_zeros_become_sparse():
    assert sparse.is_sparse(sparse.compact(np.eye(9, dtype=np.float32)))
    assert not sparse.is_sparse(sparse.compact(np.eye(9, dtype=np.int32)))
    assert not sparse.is_sparse(sparse.compact(scipy.sparse.eye_array(7, format="csr")))
