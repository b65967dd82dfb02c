"""The neighbour sampler, and `NeighborLoader` against training on the whole graph."""

import json
import os
import signal
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import scipy.stats
from flax import nnx

import jgraph
from jgraph import InputError, models
from jgraph.__main__ import main
from jgraph.data import Dataset
from jgraph.data.transforms import with_kept_edges
from jgraph.kernels import choice
from jgraph.kernels.neighbors import Adjacency, draw
from jgraph.loaders import FullBatchLoader, NeighborLoader
from jgraph.sampling.lengths import GrowingLimits, Lengths
from jgraph.training import loop
from jgraph.training.fit import make_trainer
from tests.support import (
    adjacency,
    assert_close,
    endings,
    layout,
    make_graph,
    normal,
    random_graph,
    save_npz,
    start_processes,
)
from tests.typed.graphs import awkward_dataset


def labelled(graph, trained=9):
    rows = np.arange(graph.n_node[0])
    is_trained = (rows < trained - 1) | (rows == rows[-1])  # The last node is isolated.
    splits = {"train": is_trained, "val": ~is_trained & (rows % 2 == 0)}
    return Dataset("small", graph, rows % 3, splits | {"test": ~is_trained & (rows % 2 == 1)})


DATA = labelled(random_graph(60, 170))
WEIGHTS = np.random.default_rng(0).choice([0, 0.3, 1, 3], 170).astype(np.float32)
WEIGHTED = replace(DATA, graph=DATA.graph._replace(edges=WEIGHTS))
SPARSE = replace(DATA, graph=DATA.graph._replace(nodes=scipy.sparse.csr_array(DATA.graph.nodes)))


class Own(nnx.Module):
    """Every kind of operation, over two hops."""

    def __init__(self, rngs):
        self.first, self.second = nnx.Linear(5, 4, rngs=rngs), nnx.Linear(12, 3, rngs=rngs)

    def __call__(self, graph):
        h = self.first(graph.nodes)
        h = h + jgraph.aggregate(graph, h, reduce="max") + jgraph.aggregate(graph, h) / 4
        messages = jnp.tanh(jgraph.gather(graph, h) - jgraph.gather(graph, h, "receivers"))
        attended = jgraph.attend(graph, *[h[:, None]] * 3, self_loops=True)[:, 0]
        reduced = [jgraph.scatter(graph, messages, reduce=how) for how in ("mean", "max")]
        return self.second(jnp.concatenate([attended, *reduced], 1))


def network(kind, **options):
    return lambda rngs: kind(5, 4, 3, dropout=0.3, **options, rngs=rngs)


def gradients(make_model, loader, on="single"):
    """The training nodes' outputs, and the gradient of their squares."""
    model = make_model(nnx.Rngs(0))
    loader.setup(model, layout(on), 0)
    (batch,) = loader.epoch(1)
    is_weighted = getattr(batch.graph, "edges", None) is not None
    structure, params, others = nnx.split(model, nnx.Param, ...)

    @jax.jit
    def run(params, graph, mask):
        def loss(params):
            model = nnx.merge(structure, params, others, copy=True)
            outputs = model(graph, None, graph.edges) if is_weighted else model(graph)
            return jnp.where(mask[:, None], outputs**2, 0).sum(), outputs

        return jax.grad(loss, has_aux=True)(params)

    by_params, outputs = jax.device_get(run(params, batch.graph, batch.mask))
    ids, mask = np.asarray(batch.ids), np.asarray(batch.mask)
    return outputs[mask][np.argsort(ids[mask])], jax.tree.leaves(by_params)


@pytest.mark.parametrize(
    ("make_model", "data", "on"),
    [
        (network(models.GCN), DATA, "single"),
        (network(models.GCN, sender_degree="in", residual=True, norm="layer"), WEIGHTED, "halo3"),
        (network(models.GraphSAGE), DATA, "halo2"),
        (network(models.GraphSAGE, layers=3, dense_layers=1), SPARSE, "single"),
        (network(models.GAT, heads=2, attention_dropout=0.3), WEIGHTED, "single"),
        (network(models.GAT), SPARSE, "halo3"),
        (network(models.APPNP, hops=2), WEIGHTED, "single"),
        (Own, DATA, "halo2"),
    ],
)
def test_full_fan_outs_give_the_whole_graphs_outputs_and_gradients(make_model, data, on):
    sampled = NeighborLoader(data, (-1, 50), weighted=data is WEIGHTED)
    expected = gradients(make_model, FullBatchLoader(data))
    assert_close(gradients(make_model, sampled, on), expected, 1e-4)


@pytest.mark.parametrize(
    ("kind", "options", "on"), [(models.RGCN, {"bases": 1}, "halo2"), (models.HGT, {}, "single")]
)
def test_full_fan_outs_give_a_typed_graphs_too(kind, options, on):
    data = awkward_dataset()

    def make_model(rngs):
        return kind(data.metadata, 4, 3, dropout=0.2, **options, rngs=rngs)

    expected = gradients(make_model, FullBatchLoader(data))
    assert_close(gradients(make_model, NeighborLoader(data, (-1, -1)), on), expected, 1e-4)


def batches(loader, epochs=1):
    loader.setup(nnx.Module(), layout("single"), 0)
    return [batch for epoch in range(1, epochs + 1) for batch in loader.epoch(epoch)]


@pytest.mark.parametrize("weighted", [False, True])
def test_a_sampled_sum_is_the_whole_sum_on_average(weighted):
    graph = random_graph(6, 60, 1)._replace(edges=WEIGHTS[:60])
    graph = graph._replace(nodes=1 + np.abs(graph.nodes))
    summed = jax.jit(lambda one: one.get(jgraph.aggregate(one, one.nodes, one.edges)))
    drawn = batches(NeighborLoader(labelled(graph, 6), (4,), weighted=weighted), 300)
    sums, expected = np.array([summed(one.graph) for one in drawn]), adjacency(graph, graph.edges)
    assert sums[:, 0].std() > 1
    np.testing.assert_allclose(sums.mean(0), expected @ graph.nodes, rtol=0.08)


def test_each_relations_mean_is_that_of_its_own_sample():
    data = awkward_dataset()
    (batch,) = batches(NeighborLoader(data, (1,)))
    joint, is_seed = batch.graph["paper", "paper"], np.asarray(batch.mask)
    totals = jgraph.aggregate(joint, jnp.ones(len(is_seed)), joint.edges.share)
    own = [ends[1] for key, ends in data.graph.edges.items() if key[::2] == ("paper", "paper")]
    relations = sum(np.isin(np.asarray(batch.ids)[is_seed], receivers) for receivers in own)
    assert_close(totals[is_seed], relations)
    assert int(joint.edge_mask.sum()) == relations.sum() > 11


def stars(count, degree, weights=None):
    """The first `count` nodes each receive from the same others."""
    bounds = np.minimum(np.arange(count + degree + 1), count) * degree
    senders = np.tile(np.arange(count, count + degree, dtype=np.int32), count)
    by_entry = None if weights is None else np.tile(np.float32(weights), count)
    seeds = np.arange(count, dtype=np.int32)
    return Adjacency(bounds, senders, weights=by_entry), seeds, np.zeros_like(seeds)


def test_every_subset_of_neighbours_is_drawn_equally_often():
    drawn = draw(choice.host_library(), *stars(35_000, 7), (3,), key=5)
    subsets = (1 << drawn.entries % 7).reshape(-1, 3).sum(1)
    values, counts = np.unique(subsets, return_counts=True)
    assert [int(one).bit_count() for one in values] == [3] * 35
    assert scipy.stats.chisquare(counts).pvalue > 0.01


def test_a_neighbour_is_drawn_in_proportion_to_its_weight():
    weights = np.array([1, 0, 2, 7])
    drawn = draw(choice.host_library(), *stars(20_000, 4, weights), (1,), key=5)
    counts = np.bincount(drawn.entries % 4, minlength=4)
    assert counts[1] == 0
    assert scipy.stats.chisquare(counts[weights > 0], 2000 * weights[weights > 0]).pvalue > 0.01


@pytest.mark.parametrize("weighted", [False, True])
def test_python_draws_what_the_library_does(weighted):
    rng = np.random.default_rng(0)
    keys = rng.integers([40, 3, 4], size=(900, 3), dtype=np.int32)
    receivers, relations, times = np.ascontiguousarray(keys[np.lexsort(keys.T[::-1])].T)
    weights = rng.integers(3, size=900).astype(np.float32) if weighted else None
    senders, bounds = rng.integers(40, size=900, dtype=np.int32), receivers.searchsorted(range(41))
    seeds = np.int32([3, 9, 20, 21]), np.int32([1, 3, 1, 0])
    arguments = Adjacency(bounds, senders, relations, times, weights), *seeds, (2, -1, 1), 2**63 + 1
    assert_close(tuple(draw(choice.host_library(), *arguments)), tuple(draw(None, *arguments)), 0)


def edges_of(graph):
    """The rows of each edge's ends, and its id."""
    rows = np.arange(len(graph.source_rows.node_ids)), np.arange(len(graph.node_ids))
    ends = jgraph.gather(graph, rows[0]), jgraph.gather(graph, rows[1], "receivers")
    return [np.asarray(own)[np.asarray(graph.edge_mask)] for own in (*ends, graph.edge_ids)]


def test_a_seed_reaches_all_that_is_no_later_than_it_and_nothing_else():
    rng, day = np.random.default_rng(0), np.datetime64("2020-01-01")
    data = labelled(random_graph(30, 300), 20)
    days = np.timedelta64(1, "D")
    node_time = day + rng.integers(6, size=30) * days
    edge_time = day + rng.integers(9, size=300) * days
    times = {"node_time": node_time, "edge_time": edge_time, "seed_time": node_time + 2 * days}
    for batch in batches(NeighborLoader(data, (-1, -1), 7, **times)):
        senders, receivers, ids = edges_of(batch.graph)
        assert np.array_equal(batch.graph.node_ids[senders], data.graph.senders[ids])
        for row in np.flatnonzero(batch.mask):
            seed = int(batch.ids[row])
            latest = np.maximum(edge_time, node_time[data.graph.senders])
            is_early = latest <= times["seed_time"][seed]
            near = [seed, *data.graph.senders[is_early & (data.graph.receivers == seed)]]
            expected = np.flatnonzero(is_early & np.isin(data.graph.receivers, near))
            assert set(ids[np.isin(receivers, [row, *senders[receivers == row]])]) == set(expected)
            reached = {row}
            for _ in range(30):
                reached |= set(senders[np.isin(receivers, list(reached))])
            assert is_early[ids[np.isin(receivers, list(reached))]].all()


def test_a_seed_gets_the_output_that_it_had_on_the_graph_of_its_time():
    edge_time, seed_time = np.arange(170) % 5, np.arange(60) % 3 + 2
    loader = NeighborLoader(WEIGHTED, (-1, -1), edge_time=edge_time, seed_time=seed_time)
    found, _ = gradients(network(models.GCN), loader, "halo2")
    for time in 2, 3, 4:
        then = FullBatchLoader(with_kept_edges(WEIGHTED, edge_time <= time))
        is_then = seed_time[WEIGHTED.splits["train"]] == time
        assert_close(found[is_then], gradients(network(models.GCN), then)[0][is_then])


def test_a_typed_sample_keeps_to_its_seeds_time_and_predicts_by_it():
    data, writes = awkward_dataset(), ("author", "writes", "paper")
    times = {"node_time": {"author": np.arange(11)}, "edge_time": {writes: np.arange(40) % 8}}
    loader = NeighborLoader(data, (3,), 1, **times, seed_time=np.arange(17) / 2)
    found = []
    for batch in batches(loader):
        senders, _, ids = edges_of(graph := batch.graph[writes])
        latest = np.maximum(np.asarray(graph.source.node_ids)[senders], ids % 8)
        found += list(latest <= int(batch.ids.max()) / 2)
    assert found and all(found)
    model = models.RGCN(data.metadata, 4, 3, layers=1, rngs=nnx.Rngs(0))
    run = jgraph.fit(model, loader, epochs=1, progress=False)
    assert len(jgraph.predict(run)) == 17
    with pytest.raises(InputError, match="sampled by time"):
        jgraph.predict(run, data)


def fit(on="single", epochs=3, fanout=(3, 2), data=DATA, make_model=None, **options):
    make_model = make_model or network(models.GraphSAGE, norm="batch")
    loader = NeighborLoader(data, fanout, 4)  # The last batch has one seed.
    return jgraph.fit(
        make_model, loader, layout=layout(on), epochs=epochs, progress=False, **options
    )


def curves(run):
    return run.history[["loss", "val_loss"]].to_numpy()


@pytest.mark.parametrize("make_model", [network(models.GCN, norm="layer"), Own])
def test_one_seed_gives_one_curve_on_any_number_of_devices(make_model):
    expected = curves(fit(make_model=make_model))
    assert_close(curves(fit("halo3", make_model=make_model)), expected, 1e-4)
    assert not np.allclose(curves(fit(make_model=make_model, seed=1)), expected, 1e-2)


class Signalling(jgraph.Hook):
    def __init__(self, step, number):
        self.steps, self._stop = 0, (step, number)

    def on_step(self, batch, values):
        self.steps += 1
        if self.steps == self._stop[0]:
            if self._stop[1] is None:
                raise SystemError("killed")
            os.kill(os.getpid(), self._stop[1])


def test_a_stopped_or_killed_run_resumes_at_its_step(tmp_path, monkeypatch, capsys):
    make_model = network(models.GraphSAGE)
    options = {"out": tmp_path, "make_model": make_model}
    with pytest.raises(SystemExit):
        fit(hooks=[Signalling(1, signal.SIGTERM)], **options)
    assert "saved after step 1 of epoch 1" in capsys.readouterr().err
    with monkeypatch.context() as patch, pytest.raises(SystemError):
        patch.setattr(loop, "_CHECKPOINT_SECONDS", 0)
        fit(hooks=[Signalling(5, None)], **options)  # It has saved step 2 of epoch 2.
    with pytest.raises(InputError, match=r"`fanout` \[3, 2\]"):
        fit(fanout=(3, 3), **options)
    with pytest.raises(InputError, match="is in epoch 2"):
        fit(epochs=1, **options)
    resumed = fit("halo2", hooks=[counting := Signalling(0, None)], **options)
    assert counting.steps == 4 and not (tmp_path / "unfinished-epoch").exists()
    assert_close(curves(resumed), curves(fit(make_model=make_model)), 1e-4)


@pytest.mark.slow
def test_two_processes_give_the_curve_of_one(tmp_path, capsys):
    train = f"nodes --data {save_npz(tmp_path / 'a.npz')} --fanout 3 2 --batch-size 8 --hidden 8"
    commands = [f"{train} --epochs 2 --out {tmp_path}/two"]
    processes = start_processes(2, "-m", "tests.in_processes", json.dumps(commands))
    assert main(f"{train} --epochs 2 --devices 1 --out {tmp_path}/one".split()) == 0
    for status, _, errors in endings(processes, 300):
        assert status == 0, errors
    one, two = (pd.read_csv(tmp_path / name / "metrics.csv") for name in ("one", "two"))
    assert_close(two[["loss", "val_loss"]].to_numpy(), one[["loss", "val_loss"]].to_numpy(), 1e-4)


def test_a_hub_of_a_million_edges_is_sampled_in_small_batches():
    count = 1_000_001
    graph = make_graph((np.arange(1, count), np.zeros(count - 1, int)), count, np.ones((count, 1)))
    (batch,) = batches(NeighborLoader(labelled(graph, 2), (10, 10)))
    assert int(batch.graph.edge_mask.sum()) == 10 and len(batch.graph.node_ids) < 2000
    assert_close(jgraph.aggregate(batch.graph, batch.graph.nodes)[:2, 0], [count - 1, 0])


def test_a_step_compiles_few_times_however_the_samples_grow():
    limits, growths = GrowingLimits(), 0
    for needed in range(1, 10**6, 37):
        lengths = Lengths(limits.current)
        if lengths("rows", needed) and not lengths.fit():
            limits.grow([lengths])
            growths += 1
    assert growths < 20
    data = labelled(random_graph(3000, 30_000), 2000)
    trainer = make_trainer(network(models.GCN)(nnx.Rngs(0)), NeighborLoader(data, (5, 5), 100))
    for epoch in 1, 2, 3:
        trainer.train(epoch)
    assert len(trainer.step._steps._made) == 1


def test_a_users_loss_sees_the_seeds_labels_and_no_others():
    def loss(model, batch):
        errors = jnp.square(model(batch.graph)[:, 0] - batch.labels)
        return jnp.where(batch.mask, errors, 0).sum(), {"labels": batch.labels.sum()}

    history = fit(epochs=1, loss=loss).history
    assert np.isfinite(history.val_loss[0])
    drawn = batches(NeighborLoader(DATA, (3, 2), 4))
    assert sum(one.labels.sum() for one in drawn) == DATA.labels[DATA.splits["train"]].sum()


class Pooling(nnx.Linear):
    def __call__(self, graph):
        return super().__call__(graph.nodes) + jgraph.pool(graph, graph.nodes)[:, :3]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"fanout": ()}, "a count for each hop"),
        ({"fanout": (3, 0)}, "a count for each hop"),
        ({"weighted": True}, "needs a weight on each edge"),
        ({"edge_time": np.zeros(170)}, "the seeds need a time"),
        ({"seed_time": np.zeros(60)}, "needs `node_time` or `edge_time`"),
        ({"node_time": np.zeros(3)}, "needs 60 numbers"),
        ({"node_time": np.full(60, np.nan)}, "no value at row 0"),
        ({"node_time": np.ones(60), "seed_time": normal(0, 60)}, "before its own `node_time`"),
        ({"on": "grid2x1"}, "take Single or Halo"),
        ({"model": lambda rngs: Pooling(5, 3, rngs=rngs)}, "pool needs all nodes"),
    ],
)
def test_what_cannot_be_sampled_is_refused(options, message):
    options = {"fanout": (2, 2), "on": "single", "model": network(models.GCN)} | options
    model, on = options.pop("model"), layout(options.pop("on"))
    with pytest.raises(InputError, match=message):
        jgraph.fit(model, NeighborLoader(DATA, **options), layout=on, progress=False)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--batch-size 8", "--batch-size needs --fanout"),
        ("--fanout 3 3 --layers 3", "reaches over 3 hop(s), so --fanout needs as many"),
        ("--fanout 3 --preset yelp", "--preset yelp is inductive"),
        ("--fanout 0", "--fanout takes a count"),
        ("--fanout 3 --inductive", "--inductive cannot go with --fanout"),
        ("--fanout 3 --layout grid --devices 2", "--fanout takes --layout single or halo"),
        ("--fanout 3 --devices 2 --partitioner random", "--partitioner cannot go with --fanout"),
        ("--fanout 3 --devices 2 --exchange int1", "--exchange cannot go with --fanout"),
    ],
)
def test_flags_that_do_not_go_with_sampling_are_refused(tmp_path, capsys, flags, message):
    assert main(f"nodes --data synthetic:nodes=50 --out {tmp_path}/run {flags}".split()) == 2
    assert message in capsys.readouterr().err
