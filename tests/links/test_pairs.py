import json

import numpy as np
import pandas as pd
import pytest
from scipy.stats import mannwhitneyu

import jgraph
from jgraph import InputError
from jgraph.__main__ import main
from jgraph.data import Dataset, transforms
from jgraph.data.links import Links
from jgraph.data.transforms.neighbourhoods import Neighbourhoods
from jgraph.data.transforms.pairs import Pairs, linked_or_same
from jgraph.loaders.pairs import PairBatches, pair_logits
from jgraph.sharding import Single
from jgraph.tasks import links
from jgraph.training.metrics import hits
from tests.support import adjacency, assert_close, losses, make_graph, random_graph, save_npz

SMALL = {"hidden": 8, "progress": False, "devices": 1, "hits_at": 5, "split": (0.7, 0.1, 0.2)}


def pairs_of(graph, shares, directed=False):
    return Pairs(Links.of_graph(Dataset("graph", graph, None, {})), shares, 0, directed)


def test_splits_share_no_pair_and_negatives_are_not_linked():
    graph = random_graph()
    pairs, dense = pairs_of(graph, (0.6, 0.2, 0.2)), adjacency(graph)
    linked = np.flatnonzero(np.triu(dense + dense.T, 1))
    assert np.array_equal(np.sort(np.concatenate([*pairs.linked.values()])), linked)
    unlinked = np.concatenate([*pairs.unlinked.values()])
    assert len(set(unlinked)) == len(unlinked) == len(linked) - len(pairs.linked["train"])
    drawn = pairs.negatives(5000, np.random.default_rng(0))
    assert not np.isin(unlinked, linked).any() and not np.isin(drawn, pairs.linked["train"]).any()
    assert len(set(drawn)) == 23 * 11 - len(pairs.linked["train"])


def test_a_nearly_complete_graph_gives_its_few_negatives_or_a_message():
    with pytest.raises(InputError, match="only 0 pairs are not linked"):
        pairs_of(make_graph("0>1 1>2 2>0", 3), (0.4, 0.3, 0.3))
    first, second = np.triu_indices(700, 1)
    pairs = pairs_of(make_graph((first[2:], second[2:]), 700), (1, 0, 0))
    assert set(pairs.negatives(100_000, np.random.default_rng(0))) == {1, 2}


@pytest.mark.parametrize("directed", [False, True])
def test_neighbourhoods_are_those_of_the_dense_matrix_without_the_hidden_pairs(directed):
    graph = random_graph()
    ends = np.stack([graph.senders, graph.receivers])
    hidden = ends[:, 10:30][:, ends[0, 10:30] != ends[1, 10:30]]
    whole, incoming = Neighbourhoods(ends, 23, directed), adjacency(graph) * (1 - np.eye(23)) > 0
    receivers, senders = np.nonzero(either := incoming | incoming.T)
    every = np.indices((23, 23)).reshape(2, -1)
    shares = np.where(either | np.eye(23, dtype=bool), 0, either / either.sum(0).clip(1) @ either)
    best = whole.likeliest(np.arange(23), linked_or_same(ends, 23, False), 4)
    found = np.where(best < 0, 0, np.take_along_axis(shares, best, 1))
    assert_close(found, -np.sort(-shares)[:, :4])

    incoming = incoming if directed else either
    incoming[*hidden] = incoming[*hidden[::-1]] = False
    seen, either = whole.without(hidden), incoming | incoming.T
    degrees = either.sum(0).clip(2)
    expected = [(either * w) @ either for w in (1.0, 1 / np.log(degrees), 1 / degrees)]
    assert_close(seen.heuristics(every), np.stack(expected, -1).reshape(-1, 3))
    shares = either / either.sum(0).clip(1)
    assert_close(seen.three_hops(every), (shares @ shares @ either).ravel())
    assert_close(seen.degrees(np.arange(23)), np.stack([either, incoming, incoming.T]).sum(2))
    values = np.stack([incoming[receivers, senders], incoming[senders, receivers]], 1)
    assert_close(seen.edge_values(np.arange(len(senders))), values[:, : 1 + directed])


def test_hits():
    scores, positive = np.float32([9, 5, 4, 1, 7, 4, 0]), np.arange(7) < 4
    assert [hits(k, scores, positive, scores > -1) for k in (1, 2, 3, 9)] == [0.25, 0.5, 1, 1]


def job_of(data, **settings):
    config = links.checked(links.Config(data=data, **SMALL | settings))
    return links.make_job(links.read(config), config)


def curve(data, **settings):
    return losses(job_of(data, **settings).trainer(), 2)


NCN = {"model": "ncn", "layers": 1, "batch_size": 67}


@pytest.mark.parametrize(
    ("settings", "layouts"),
    [
        ({}, "halo grid sequence"),
        (NCN, "halo grid sequence"),
        (NCN | {"directed": True, "fanout": (2,)}, "halo"),
        ({"model": "graphsage", "batch_size": 67, "fanout": (3, 2)}, "halo"),
    ],
)
def test_every_layout_gives_one_curve(tmp_path, settings, layouts):
    expected = curve(data := save_npz(tmp_path / "g.npz"), **settings)
    for layout in layouts.split():
        copies = {"replication": 2} if layout == "grid" else {}
        assert_close(curve(data, layout=layout, devices=4, **copies, **settings), expected, 1e-4)


@pytest.mark.parametrize("settings", [NCN, {"batch_size": 67, "layers": 1}])
def test_a_full_fanout_gives_the_curve_of_the_whole_graph(tmp_path, settings):
    data = save_npz(tmp_path / "g.npz")
    assert_close(curve(data, fanout=(-1,), **settings), curve(data, **settings), 1e-4)


def test_ncn_is_not_shown_the_links_that_it_is_asked_about(tmp_path):
    """Its logits in a step are those on a graph that never had that step's links."""
    job = job_of(data := save_npz(tmp_path / "g.npz"), **NCN, dropout=0.0)
    loader, model, pairs = job.loader, job.model, job.loader._pairs
    loader.setup(model, Single(), 0)
    asked, rest = map(pairs.ends, np.split(pairs.linked["train"], [40]))
    (batch,) = loader.batches.of([(asked, 40)], 1)
    dataset = transforms.with_both_directions(transforms.with_edges(jgraph.load(data), *rest, None))
    without = PairBatches(dataset, Neighbourhoods(rest, 60, False), model, Single())
    found = pair_logits(model, model(batch.graph), batch.ids)[:40]
    assert_close(found, without.logits(model, asked), 1e-4)
    assert np.abs(loader.batches.logits(model, asked) - without.logits(model, asked)).max() > 0.01


def save_table(path, held_out_seed=0):
    """Links of 40 nodes over 200 days. The last 50 depend on the seed, and 10 are answers."""
    first, second = np.triu_indices(40, 1)
    order = np.random.default_rng(0).permutation(len(first))
    later = np.random.default_rng(held_out_seed).permutation(order[150:])[:50]
    chosen = np.append(order[:150], later)
    table = pd.DataFrame({"a": first[chosen], "b": second[chosen]})
    table = pd.concat([table, table[:10].rename(columns={"a": "b", "b": "a"})], ignore_index=True)
    days = np.append(np.arange(200), [199] * 10)
    table["When"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(days, "D")
    table["part"] = np.where(days < 150, "Train", np.where(days < 170, "valid", "test"))
    table.sample(frac=1, random_state=0).to_csv(path, index=False)
    return str(path)


@pytest.mark.parametrize(
    "settings",
    [
        {"time_column": "when", "split": (0.75, 0.1, 0.15), "directed": True},
        {"split_column": "part", "split": links.Config.split, "node_inputs": "degrees"},
    ],
)
def test_training_does_not_depend_on_the_held_out_links_or_their_reverses(tmp_path, settings):
    settings |= NCN | {"edge_columns": ("a", "b")}
    jobs = [job_of(save_table(tmp_path / f"{seed}.csv", seed), **settings) for seed in (1, 2)]
    assert "split 150/20/30" in jobs[0].notes[0] and "10 rows repeat a link" in jobs[0].notes[0]
    assert not np.array_equal(*(job.loader._pairs.linked["test"] for job in jobs))
    assert losses(jobs[0].trainer(), 2)[:2] == losses(jobs[1].trainer(), 2)[:2]


def test_a_random_split_keeps_a_link_and_its_reverse_together():
    pairs = pairs_of(random_graph(edges=200), (0.6, 0.2, 0.2), directed=True)
    either_way = [set(map(frozenset, pairs.ends(keys).T)) for keys in pairs.linked.values()]
    assert sum(map(len, either_way)) == len(set.union(*either_way))
    assert len(either_way[0]) < len(pairs.linked["train"])


def test_the_command_takes_ncn_and_gives_its_best_candidates(tmp_path, capsys):
    data, out = save_table(tmp_path / "edges.csv"), tmp_path / "run"
    flags = f"--time-column when --edge-columns a b --hidden 8 --hits-at 5 --devices 1 --out {out}"
    assert main(f"links --edges {data} {flags} --epochs 2".split()) == 0
    printed, said = capsys.readouterr()
    assert "linked pairs" in said and "--label" not in said
    result = json.loads(printed)
    assert json.loads((out / "settings.json").read_text())["settings"]["model"] == "ncn"
    assert [*result["heuristics"]] == ["common_neighbours", "adamic_adar", "resource_allocation"]
    shared = result["heuristics"]["resource_allocation"]
    assert 0 < shared["hard_mrr"] < 1 and shared.keys() == result["test"].keys()

    with pytest.warns(UserWarning, match="40 of the lists have fewer than 99"):
        every = jgraph.predict(out, top=99, devices=1)
    edges = pd.read_csv(data)
    linked = {frozenset(map(str, pair)) for pair in zip(edges.a, edges.b, strict=True)}
    listed = set(map(frozenset, zip(every.id, every.candidate, strict=True)))
    assert len(every) == 2 * len(listed) == 2 * (780 - 200) and not listed & linked
    best = jgraph.predict(out, top=2, nodes=np.array([7, 7]), devices=4)
    expected = every[every.id == "7"].nlargest(2, "score")
    assert best.candidate.tolist() == expected.candidate.tolist()
    assert_close(best.score.to_numpy(), expected.score.to_numpy(), 1e-4)


@pytest.mark.parametrize(
    ("given", "model"),
    [
        ({}, "ncn"),
        ({"fanout": (5, 5)}, "ncn"),
        ({"norm": "layer"}, "gcn"),
        ({"model": "gat"}, "gat"),
    ],
)
def test_the_default_model_is_one_that_takes_the_given_flags(tmp_path, given, model):
    config = links.checked(links.preset("default", data="cora", out=tmp_path, **given))
    assert config.model == model


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--model gcn --directed", "--directed needs --model ncn"),
        ("--model gcn --bipartite", "--bipartite needs --model lightgcn"),
        ("--model ncn --metric ndcg", "needs --metric roc_auc or hits or mrr"),
        ("--model ncn --layers 2 --fanout 3", "needs as many counts"),
        ("--time-column part", "line 2: the time in the column part is no number"),
        ("--split-column when", "the column when takes train, val or test"),
        ("--split-column part --split 0.5 0.2 0.3", "--split cannot go with --split-column"),
        ("--split 0.9 0 0.1 --hits-at 2 --patience 2", "--patience needs a validation split"),
        ("--time-column day", "--time-column day is not among its columns"),
    ],
)
def test_what_does_not_go_together_is_refused(tmp_path, capsys, flags, message):
    data = save_table(tmp_path / "edges.csv")
    assert (
        main(f"links --edges {data} --edge-columns a b {flags} --out {tmp_path}/run".split()) == 2
    )
    assert message in capsys.readouterr().err


@pytest.mark.parametrize("model", ["gcn", "graphormer"])
def test_a_run_is_scored_without_its_held_out_pairs_and_gives_candidates(tmp_path, model):
    data, out = save_npz(tmp_path / "g.npz"), tmp_path / "run"
    own = {"heads": 2, "layers": 1} if model == "graphormer" else {}
    result = links.run(links.Config(data=data, out=out, epochs=20, model=model, **own, **SMALL))
    graph = jgraph.load(data).graph
    pairs = pairs_of(graph, SMALL["split"])

    def rows(data):
        return jgraph.predict(out, data, embeddings=True, devices=1).iloc[:, 1:].to_numpy()

    seen = rows(save_npz(tmp_path / "seen.npz", edge_index=pairs.ends(pairs.linked["train"])))
    scores = [(seen @ seen.T).flat[keys["test"]] for keys in (pairs.linked, pairs.unlinked)]
    area = mannwhitneyu(*scores).statistic / len(scores[0]) ** 2
    assert result.test_score == result.test["roc_auc"] == pytest.approx(area, 1e-3) and area > 0.65
    assert list(result.common_neighbours) == ["roc_auc", "hits@5", "mrr", "hard_mrr"]

    dense, whole = adjacency(graph, self_loops=True), rows(None)
    expected = np.argsort(np.where(dense + dense.T, np.inf, -whole @ whole.T))[[7, 2], :3]
    table = jgraph.predict(out, top=3, nodes=("7", "2"), devices=1)
    assert table.id.tolist() == [7] * 3 + [2] * 3 and table["rank"].tolist() == [1, 2, 3] * 2
    assert table.candidate.tolist() == expected.ravel().tolist()
