import numpy as np
import pytest
from scipy.stats import mannwhitneyu

import jgraph
from jgraph import InputError
from jgraph.data.transforms.pairs import Pairs
from jgraph.tasks import links
from jgraph.training.metrics import hits
from tests.support import adjacency, assert_close, losses, make_graph, random_graph, save_npz

SMALL = {"hidden": 8, "progress": False, "devices": 1, "hits_at": 5, "split": (0.7, 0.1, 0.2)}


def test_splits_share_no_pair_and_negatives_are_not_linked():
    graph = random_graph()
    pairs, dense = Pairs(graph, (0.6, 0.2, 0.2), 0), adjacency(graph)
    linked = np.flatnonzero(np.triu(dense + dense.T, 1))
    assert np.array_equal(np.sort(np.concatenate([*pairs.linked.values()])), linked)
    unlinked = np.concatenate([*pairs.unlinked.values()])
    assert len(set(unlinked)) == len(unlinked) == len(linked) - len(pairs.linked["train"])
    drawn = pairs.negatives(5000, np.random.default_rng(0))
    assert not np.isin(unlinked, linked).any() and not np.isin(drawn, pairs.linked["train"]).any()
    assert len(set(drawn)) == 23 * 11 - len(pairs.linked["train"])
    seen = adjacency(make_graph(pairs.ends(pairs.linked["train"]), 23))
    assert_close(pairs.common_neighbours(linked), ((seen + seen.T) @ (seen + seen.T)).flat[linked])
    with pytest.raises(InputError, match="only 0 pairs are not linked"):
        Pairs(make_graph("0>1 1>2 2>0", 3), (0.4, 0.3, 0.3), 0)


def test_hits():
    scores, positive = np.float32([9, 5, 4, 1, 7, 4, 0]), np.arange(7) < 4
    assert [hits(k, scores, positive, scores > -1) for k in (1, 2, 3, 9)] == [0.25, 0.5, 1, 1]


def curve(data, **settings):
    config = links.checked(links.Config(data=data, **SMALL | settings))
    return losses(links.make_job(jgraph.load(data), config).trainer(), 3)


def test_every_layout_gives_one_curve(tmp_path):
    expected = curve(data := save_npz(tmp_path / "g.npz"))
    for layout in "halo", "grid", "sequence":
        assert_close(curve(data, layout=layout, devices=4), expected)


@pytest.mark.parametrize("model", ["gcn", "graphormer"])
def test_a_run_is_scored_without_its_held_out_pairs_and_gives_candidates(tmp_path, model):
    data, out = save_npz(tmp_path / "g.npz"), tmp_path / "run"
    own = {"heads": 2, "layers": 1} if model == "graphormer" else {}
    result = links.run(links.Config(data=data, out=out, epochs=20, model=model, **own, **SMALL))
    graph = jgraph.load(data).graph
    pairs = Pairs(graph, SMALL["split"], 0)

    def rows(data):
        return jgraph.predict(out, data, embeddings=True, devices=1).iloc[:, 1:].to_numpy()

    seen = rows(save_npz(tmp_path / "seen.npz", edge_index=pairs.ends(pairs.linked["train"])))
    scores = [(seen @ seen.T).flat[keys["test"]] for keys in (pairs.linked, pairs.unlinked)]
    area = mannwhitneyu(*scores).statistic / len(scores[0]) ** 2
    assert result.test_score == result.test["roc_auc"] == pytest.approx(area, 1e-3) and area > 0.65
    assert list(result.common_neighbours) == ["roc_auc", "hits@5"]

    dense, whole = adjacency(graph, self_loops=True), rows(None)
    expected = np.argsort(np.where(dense + dense.T, np.inf, -whole @ whole.T))[[7, 2], :3]
    table = jgraph.predict(out, top=3, nodes=("7", "2"), devices=1)
    assert table.id.tolist() == [7] * 3 + [2] * 3 and table["rank"].tolist() == [1, 2, 3] * 2
    assert table.candidate.tolist() == expected.ravel().tolist()
