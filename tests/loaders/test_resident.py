from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

import jgraph
from jgraph.layers import BatchNorm, Dropout, Linear
from jgraph.loaders import GraphLoader, resident
from tests.support import assert_close, save_graphs


class Net(nnx.Module):
    """It reads all that a batch has, and does not mask the padding."""

    def __init__(self, rngs):
        self.linear, self.norm = Linear(5, 2, rngs=rngs), BatchNorm(2)
        self.dropout, self.steps = Dropout(0.3, rngs=rngs), nnx.Variable(jnp.array(0.0))

    def __call__(self, graph):
        self.steps.set_value(self.steps[...] + 0.5)
        weights = self.dropout(graph, 1.0 + graph.edges[:, 0], on="edges")
        h = jgraph.aggregate(graph, self.linear(graph, self.dropout(graph, graph.nodes)), weights)
        padding = graph.nodes.sum() + graph.edges.sum()
        return jgraph.pool(graph, self.norm(graph, h)) + graph.globals + padding / 100


class Watching(jgraph.Hook):
    steps = 0

    def on_step(self, batch, values):
        self.steps += 1


@pytest.fixture
def dataset(tmp_path):
    sizes = [*np.random.default_rng(0).integers(0, 9, 40), 60]
    found = jgraph.load(save_graphs(tmp_path / "g.npz", sizes, train_mask=np.arange(41) > 5))
    by_graph = np.random.default_rng(1).standard_normal((41, 2), np.float32)
    return replace(found, graph=found.graph._replace(globals=by_graph))


def test_batches_made_on_the_device_give_the_curve_of_those_from_the_host(dataset, monkeypatch):
    monkeypatch.setattr(resident, "_STEPS_A_CALL", 4)
    traces, hook = [], Watching()

    def loss(model, batch):
        traces.extend([batch.graph.num_nodes] * model.dropout.active)
        errors = jnp.square(model(batch.graph)[:, 0] - batch.labels) * batch.mask
        return errors.sum() / batch.mask.sum(), {"ids": batch.ids.sum(), "steps": model.steps[...]}

    def history(**more):
        loader = GraphLoader(dataset, 3)
        run = jgraph.fit(Net, loader, loss=loss, metrics=[], epochs=3, progress=False, **more)
        return run.history[["loss", "ids", "steps"]].to_numpy(), loader

    on_device, loader = history()
    assert loader._on_device is not None and 1 < len(traces) == len(set(traces))
    on_host, loader = history(hooks=[hook])
    assert loader._on_device is None and hook.steps == 3 * 12
    assert_close(on_device, on_host, 1e-4)


def test_a_loader_with_an_epoch_of_its_own_is_asked_for_it(dataset):
    loader = GraphLoader(dataset, 64)
    usual = loader.epoch
    loader.epoch = lambda epoch: (one._replace(mask=one.mask & False) for one in usual(epoch))
    with pytest.raises(jgraph.InputError, match="no rows to train on"):
        jgraph.fit(Net, loader, epochs=1, progress=False)


def test_the_folds_of_a_set_have_the_same_shapes(dataset):
    def shapes(seed):
        train = np.random.default_rng(seed).random(41) < 0.8
        loader = GraphLoader(replace(dataset, splits={"train": train, "val": ~train}), 4)
        loader.setup(Net(nnx.Rngs(0)), jgraph.sharding.Single(), seed)
        scored = [jax.tree.map(np.shape, batch) for batch, _ in loader.evaluation()]
        return loader._budgets._all.tolist(), str(scored)

    assert shapes(0) == shapes(1)
