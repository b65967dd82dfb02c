"""What someone who comes from jraph or PyG, or with a loop of their own, tries first."""

from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import jraph
import numpy as np
import optax
import orbax.checkpoint as ocp
import pandas as pd
import pytest
from flax import nnx

import jgraph
from jgraph import InputError, layers, models
from jgraph.__main__ import main
from jgraph.tasks.nodes import Config
from tests.support import adjacency, assert_close, layout, mesh, random_graph, random_graphs

GRAPH = random_graph()
RELATION = "a", "to", "b"
TYPED = jgraph.HeteroGraph(
    nodes=dict.fromkeys("ab", GRAPH.nodes), edges={RELATION: (GRAPH.senders, GRAPH.receivers)}
)


def test_a_graph_says_what_stands_in_for_the_attributes_that_it_lacks():
    graph = jgraph.shard(GRAPH)
    lacking = [name for name in jraph.GraphsTuple._fields if not hasattr(graph, name)]
    for name in *lacking, "x", "edge_index", "edge_attr", "edge_weight", "batch", "num_graphs":
        with pytest.raises(AttributeError, match=rf"has no {name}: .*graph\.\w+"):
            getattr(graph, name)
    with pytest.raises(AttributeError, match=r"graph\.node_mask"):
        jraph.get_node_padding_mask(graph)
    with pytest.raises(AttributeError, match="object has no attribute 'nods'"):
        _ = graph.nods


def test_the_stand_ins_give_jraphs_counts():
    graphs = random_graphs([6, 9, 5])
    graph = jgraph.shard(graphs, layout("halo2-random"))

    @jax.jit
    def found(graph):
        counts = jgraph.pool(graph, graph.node_mask), jgraph.pool(graph, graph.in_degree)
        return *counts, graph.get_edges(jgraph.gather(graph, graph.graph_ids))

    assert_close(found(graph), (graphs.n_node, graphs.n_edge, np.repeat([0, 1, 2], graphs.n_edge)))


def everything_that_takes_a_graph():
    rngs, metadata = nnx.Rngs(0), TYPED.metadata("b")
    on_nodes = [layers.GCNLayer, layers.SAGELayer, layers.GATLayer, layers.GINLayer]
    on_nodes += [layers.GINELayer, layers.GPSLayer, layers.Linear]
    found = {kind.__name__: kind(8, 8, rngs=rngs) for kind in on_nodes}
    found["BatchNorm"], found["Dropout"] = layers.BatchNorm(8), layers.Dropout(0.0, rngs=rngs)
    found["HeteroConv"] = layers.HeteroConv({RELATION: layers.SAGELayer(8, 8, rngs=rngs)})
    found["HGTLayer"] = layers.HGTLayer(metadata, 8, rngs=rngs)
    found["RGCNLayer"] = layers.RGCNLayer(metadata, 8, 8, rngs=rngs)
    for name in set(models.__all__) - {"HGT", "RGCN", "SeHGNN", "SimpleHGN"}:
        small = {} if name in ("APPNP", "DAGNN", "GIN") else {"layers": 1}
        found[name] = getattr(models, name)(8, 8, 8, **small, rngs=rngs)
    return found


def test_pygs_order_of_arguments_is_refused_in_a_sentence():
    calls = nnx.eval_shape(everything_that_takes_a_graph)
    calls |= {"gcn_propagate": layers.gcn_propagate, "project": layers.project}
    assert set(layers.__all__) - set(calls) == {"NodeEmbedding"}  # It takes only the graph.
    operations = [jgraph.aggregate, jgraph.gather, jgraph.scatter, jgraph.pool]
    operations.append(partial(jgraph.dropout, rate=0.5, key=jax.random.key(0)))
    graph, x = jgraph.shard(GRAPH), np.ones((23, 8), np.float32)
    edge_index = np.stack([GRAPH.senders, GRAPH.receivers])
    for call in *calls.values(), *operations:
        for arguments in (x, graph), ((x, x), edge_index), ({"a": x}, {RELATION: edge_index}):
            with pytest.raises(TypeError, match=r"graph first, as in layer\(graph, x\)"):
                call(*arguments)


def test_negative_weights_are_refused_where_they_would_give_nan():
    graph, rngs = jgraph.shard(GRAPH), nnx.Rngs(0)
    weights = graph.put_edges(np.full(90, -1, np.float32))
    with pytest.raises(InputError, match=r"negative edge weights.*square root"):
        layers.gcn_propagate(graph, graph.nodes, weights)
    for layer in layers.GATLayer(5, 5, rngs=rngs), models.GT(5, 5, 5, layers=1, heads=1, rngs=rngs):
        with pytest.raises(InputError, match=r"negative edge weights.*logarithms"):
            layer(graph, graph.nodes, weights)


def test_a_negative_weight_that_leaves_the_degrees_positive_still_counts():
    weights = np.ones(90, np.float32)
    weights[2] = -0.5
    matrix = adjacency(GRAPH, weights, self_loops=True)
    expected = matrix / np.sqrt(np.outer(matrix.sum(1), matrix.sum(0))) @ GRAPH.nodes
    assert_close(layers.gcn_propagate(GRAPH, GRAPH.nodes, weights), expected)


def test_fit_names_negative_weights_when_the_loss_is_nan():
    class Weighted(layers.GCNLayer):
        def __call__(self, graph):
            return super().__call__(graph, graph.nodes, graph.edges)

    dataset = jgraph.load("synthetic:nodes=50,features=4")
    weights = np.full(len(dataset.graph.senders), -1, np.float32)
    dataset = replace(dataset, graph=dataset.graph._replace(edges=weights))
    with pytest.raises(FloatingPointError, match="negative edge weights"):
        jgraph.fit(Weighted(4, dataset.classes, rngs=nnx.Rngs(0)), dataset, progress=False)


def test_a_loop_of_ones_own_goes_on_from_an_orbax_checkpoint_on_other_devices(tmp_path):
    adam = optax.adam(0.1)

    def new():
        model = models.GCN(5, 5, 5, layers=1, dropout=0.5, rngs=nnx.Rngs(0))
        return model, nnx.Optimizer(model, adam, wrt=nnx.Param)

    @nnx.jit
    def step(model, optimizer, graph):
        def loss(model):
            return jnp.square(graph.get(model(graph))).mean()

        value, gradients = nnx.value_and_grad(loss)(model)
        optimizer.update(model, gradients)
        return value

    trained, graph = new(), jgraph.shard(GRAPH)
    step(*trained, graph)
    with ocp.StandardCheckpointer() as checkpointer:
        checkpointer.save(tmp_path / "saved", nnx.state(trained))
        checkpointer.wait_until_finished()
        restored = new()
        nnx.update(restored, checkpointer.restore(tmp_path / "saved", nnx.state(restored)))
    explicit = jax.make_mesh((2,), ("nodes",), devices=list(mesh(2).devices))
    halves = jgraph.shard(GRAPH, jgraph.sharding.Halo(explicit))
    restored = jgraph.sharding.replicate(halves, restored)
    for _ in range(2):
        assert_close(step(*restored, halves), step(*trained, graph))


@pytest.mark.parametrize(("name", "devices"), [("single", 1), ("grid2x2", 4)])
def test_replicate_follows_a_typed_graph(name, devices):
    elsewhere = jax.device_put(np.arange(3), mesh(2).devices[1])
    copied = jgraph.sharding.replicate(jgraph.shard(TYPED, layout(name)), elsewhere)
    assert copied.devices() == set(jax.devices()[:devices]) and copied.is_fully_replicated


class WithFlaxLayers(nnx.Module):
    def __init__(self, rngs):
        self.norm = nnx.BatchNorm(5, rngs=rngs)
        self.dropouts = nnx.List([nnx.Dropout(0.0), nnx.Dropout(0.5, rngs=rngs)])

    def __call__(self, graph):
        return self.dropouts[1](self.dropouts[0](self.norm(graph.nodes)))


def splits_of(count):
    return {name: np.arange(count) % 3 == at for at, name in enumerate(["train", "val", "test"])}


def test_flax_layers_that_depend_on_the_layout_are_named():
    data = jgraph.Dataset("graph", GRAPH, np.arange(23) % 5, splits_of(23))
    jgraph.fit(WithFlaxLayers, data, epochs=1, progress=False)  # A warning would be an error.
    with pytest.warns(UserWarning, match="take jgraph.layers") as caught:
        jgraph.fit(WithFlaxLayers, data, layout=layout("halo2"), epochs=1, progress=False)
    named = [str(one.message).split(",")[0] for one in caught if "nnx." in str(one.message)]
    assert named == ["dropouts.1 is an nnx.Dropout", "norm is an nnx.BatchNorm"]


def test_labels_that_no_relation_reaches_are_named():
    def fit(data):
        model = models.RGCN(data.metadata, 4, 2, layers=1, rngs=nnx.Rngs(0))
        return jgraph.fit(model, data, epochs=1, progress=False)

    data = jgraph.data.HeteroDataset("one", TYPED, np.arange(23) % 2, splits_of(23), node_type="a")
    with pytest.warns(UserWarning, match="no relation ends at a"):
        fit(data)
    assert data.with_reverse_relations().metadata.relations == (RELATION, ("b", "rev_to", "a"))
    with pytest.raises(InputError, match="at least one relation"):
        fit(replace(data, graph=replace(TYPED, edges={})))


def test_frames_stand_for_files_and_new_tables_replace_the_old(tmp_path):
    ids = [f"n{number}" for number in range(23)]
    edges = pd.DataFrame({"source": GRAPH.senders, "target": GRAPH.receivers}).map(ids.__getitem__)
    nodes = pd.DataFrame({"size": GRAPH.nodes[:, 0], "label": [*"ab" * 11, None]})
    nodes = nodes.set_index(pd.Index(ids, name="id"))
    edges.to_csv(tmp_path / "e.csv", index=False)
    nodes.to_csv(tmp_path / "n.csv")
    data = jgraph.load(edges=edges, features=nodes)
    assert data.digest() == jgraph.load(tmp_path / "e.csv", features=tmp_path / "n.csv").digest()
    run = jgraph.fit(models.GCN(1, 4, 2, rngs=nnx.Rngs(0)), data, epochs=1, progress=False)
    unlabelled = nodes.drop(columns="label")
    assert jgraph.predict(run, edges=edges, features=unlabelled).equals(jgraph.predict(run))
    with pytest.raises(InputError, match=r"^edges.parquet.*unknown node.*replace the run's own"):
        jgraph.predict(run, edges=edges, features=unlabelled[5:])
    with pytest.raises(TypeError, match="Give frames as `edges`"):
        jgraph.load(edges)
    with pytest.raises(InputError, match=r"frame `features` cannot be read.*size"):
        jgraph.load(edges=edges, features=nodes.assign(size=[1, *"x" * 22]))
    with pytest.raises(InputError, match="data must be a path or a name, not a Dataset"):
        Config(data=data)


def test_a_changed_flag_for_tables_is_named_when_a_run_is_not_resumed(tmp_path, capsys):
    (tmp_path / "edges.csv").write_text("source,target\n0,1\n1,2\n")
    rows = "".join(f"{n},{n / 7},{n % 4 / 3},{'ab'[n % 2]}\n" for n in range(20))
    (tmp_path / "nodes.csv").write_text(f"id,u,v,label\n{rows}")
    command = f"nodes --data {tmp_path} --out {tmp_path}/run --model gcn --epochs 1 --devices 1"
    assert main(command.split()) == 0
    assert main([*command.split(), "--ignore-columns", "v"]) == 2
    assert "read with another --ignore-columns" in capsys.readouterr().err
    (tmp_path / "nodes.csv").write_text(f"id,u,v,old\n{rows}")
    assert main(f"predict --run {tmp_path}/run --devices 1".split()) == 0
    assert "2 features, no labels\n" in capsys.readouterr().err
