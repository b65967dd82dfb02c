import numpy as np
import pytest

from jgraph import InputError, load
from jgraph.data.transforms import sequences
from jgraph.tasks import nodes
from tests import support
from tests.support import save_npz

SMALL = {"hidden": 8, "layers": 1, "heads": 2, "progress": False, "devices": 1}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return str(save_npz(tmp_path_factory.mktemp("data") / "small.npz"))


def checked(data, **settings):
    return nodes.checked(nodes.Config(data=data, **SMALL | settings))


def make_trainer(data, **settings):
    config = checked(data, **settings)
    return nodes.make_job(nodes.load(config), config).trainer()


def losses(trainer):
    return support.losses(trainer, 4)


def test_one_curve_on_the_whole_graph_whatever_the_layout_and_order(data):
    settings = {"model": "graphormer", "dropout": 0.3, "embedding_dropout": 0.1}
    expected = losses(make_trainer(data, **settings))
    for others in {"devices": 3}, {"devices": 4, "reorder": True}:
        np.testing.assert_allclose(
            losses(make_trainer(data, **settings | others)), expected, rtol=1e-4
        )


def test_one_curve_in_sequences_with_blocks(data):
    settings = {"model": "gt", "seq_len": 20, "reform": "densest", "clusters": 2, "block_size": 3}
    one, several = (make_trainer(data, **settings, devices=devices) for devices in (1, 4))
    np.testing.assert_allclose(losses(several), losses(one), rtol=1e-4)
    assert 0 < one.loader.edges_kept() < 1


def test_auto_is_sequence_only_where_halo_cannot_run(data):
    options = [{}, {"attention": "flash"}, {"attention": "hybrid"}, {"reform": "random"}]
    layouts = [checked(data, model="gt", devices=2, **one).layout for one in options]
    assert layouts == ["halo", "sequence", "sequence", "sequence"]


def test_a_sequence_has_the_edges_among_its_nodes_and_none_is_empty(tmp_path):
    whole = load(save_npz(tmp_path / "g.npz", x=np.arange(60.0)[:, None]))
    cut = sequences.cut(whole, 10, seed=0)
    graph, ids = cut.graph, cut.graph.nodes[:, 0].astype(int)
    assert list(graph.n_node) == [10, 10, 10, 10, 5, 10, 5]
    assert sorted(ids) == list(range(60)) != list(ids)
    assert np.array_equal(cut.labels, whole.labels[ids])
    assert all(np.array_equal(cut.splits[name], whole.splits[name][ids]) for name in whole.splits)
    run_of = np.repeat(np.arange(7), graph.n_node)[np.argsort(ids)]
    real = zip(whole.graph.senders, whole.graph.receivers, strict=True)
    expected = sorted((u, v) for u, v in real if run_of[u] == run_of[v])
    assert sorted(zip(ids[graph.senders], ids[graph.receivers], strict=True)) == expected
    assert list(run_of[ids[graph.senders]]) == list(np.repeat(np.arange(7), graph.n_edge))


def test_labels_that_depend_only_on_neighbours_need_the_edges(tmp_path):
    rng = np.random.default_rng(0)
    colours, senders = rng.integers(3, size=600), rng.permutation(600)
    arrays = {"x": np.eye(3)[colours], "y": colours[senders]}

    def score(edge_index):
        data = str(save_npz(tmp_path / "g.npz", 600, edge_index=edge_index, **arrays))
        trainer = make_trainer(data, model="graphormer", hidden=16, dropout=0.0)
        for epoch in range(150):
            trainer.train(epoch + 1)
        return trainer.evaluate()["test_score"]

    assert score(np.stack([senders, np.arange(600)])) > 0.9
    assert score(np.zeros((2, 0), int)) < 0.5


def test_the_pattern_check_passes_with_a_global_token_and_else_falls_back(data):
    def attention(model):
        trainer = make_trainer(data, model=model, layers=2, check_pattern=True)
        return trainer.train_state.model().network.attention

    assert (attention("graphormer"), attention("gt")) == ("sparse", "full")


def test_full_attention_that_cannot_fit_is_refused_before_a_folder_is_made(tmp_path):
    data = "synthetic:nodes=400000,edges=0,features=1"
    with pytest.raises(InputError, match=r"400,000 tokens needs [\d,.]+ GB.*flash.*--seq-len"):
        nodes.run(checked(data, model="gt", attention="full", out=tmp_path / "run"))
    assert not (tmp_path / "run").exists()
    with pytest.raises(InputError, match="--layout batch is for sets of many graphs"):
        checked(data, layout="batch")
