"""Made-up sets in the layout of OGB's link sets."""

import shutil

import numpy as np
import pandas as pd
import pytest

import jgraph
from jgraph.tasks import links
from tests.support import normal

torch = pytest.importorskip("torch")
SMALL = {"hidden": 8, "epochs": 1, "progress": False, "devices": 1}
ENDS = np.random.default_rng(0).permutation(np.argwhere(np.triu(np.ones((30, 30)), 1)))
PARTS = {"train": ENDS[:100], "valid": ENDS[100:110], "test": ENDS[110:120]}


def save(folder, split_of, **how):
    (folder / "raw").mkdir(parents=True)
    (inner := folder / "split" / "time").mkdir(parents=True)
    for name, rows in {"num-node-list": [30], "node-feat": normal(0, 30, 3)}.items():
        pd.DataFrame(rows).to_csv(folder / "raw" / f"{name}.csv.gz", header=False, index=False)
    for name, ends in PARTS.items():
        torch.save(split_of(*ends.T), inner / f"{name}.pt", **how)
    return str(folder)


def embedded(out):
    return jgraph.predict(out, embeddings=True, devices=1).iloc[:, 1:].to_numpy()


def test_pairs_are_scored_against_the_published_negatives(tmp_path):
    others = ENDS[200:240]
    save(tmp_path / "ddi", lambda *ends: {"edge": np.stack(ends, 1), "edge_neg": others})
    data = shutil.make_archive(tmp_path / "ddi", "zip", tmp_path, "ddi")
    result = links.run(
        links.preset("default", data=data, out=tmp_path / "run", model="gcn", **SMALL)
    )
    scores = (rows := embedded(tmp_path / "run")) @ rows.T
    expected = np.mean(scores[*PARTS["test"].T] > np.sort(scores[*others.T])[-20])
    assert (result.metric, result.test_score) == ("hits@20", pytest.approx(expected))
    with pytest.raises(jgraph.InputError, match="has negatives for its own split"):
        links.run(links.preset("default", data=data, out=tmp_path, split=(0.5, 0.2, 0.3)))


def test_each_source_has_its_own_negatives(tmp_path):
    def split_of(sources, targets):
        others = (targets[:, None] + np.arange(1, 6)) % 30
        return {"source_node": sources, "target_node": targets, "target_node_neg": others}

    data = save(tmp_path / "ogbl_citation2", split_of, _use_new_zipfile_serialization=False)
    config = links.preset("default", data=data, out=tmp_path / "run", **SMALL)
    assert (config.model, config.metric, config.directed) == ("ncn", "mrr", True)
    either, test = np.zeros((30, 30)), split_of(*PARTS["test"].T)
    either[*PARTS["train"].T] = either[*PARTS["train"].T[::-1]] = 1
    own = (either @ either)[test["source_node"], test["target_node"]][:, None]
    others = (either @ either)[test["source_node"][:, None], test["target_node_neg"]]
    ranks = 1 + (others > own).sum(1) + (others == own).sum(1) / 2
    assert links.run(config).common_neighbours["mrr"] == pytest.approx(np.mean(1 / ranks))


@pytest.mark.filterwarnings("ignore:.* entities of the held-out triples")
def test_typed_triples_are_ranked_among_their_own_negatives(tmp_path):
    def split_of(heads, tails):
        found = {"head": heads, "relation": heads % 2, "tail": tails}
        found |= {"head_type": ["drug"] * len(heads), "tail_type": ["protein"] * len(heads)}
        return found | {f"{end}_neg": np.tile(found[end][:, None], 4) for end in ("head", "tail")}

    data = save(folder := tmp_path / "biokg", split_of)
    counts = pd.DataFrame({"drug": [30], "protein": [30]})
    counts.to_csv(folder / "raw" / "num-node-dict.csv.gz", index=False)
    config = links.preset("default", data=data, out=tmp_path / "run", **SMALL)
    source = links.read(config)
    assert source.dataset.ids[source.ends[1, 0]] == f"protein:{PARTS['train'][0, 1]}"
    assert np.array_equal(source.negatives["test"][0, :, 0], 30 + PARTS["test"][:, 1])
    assert links.run(config).test_score == pytest.approx(1 / 3)  # It ties with four of itself.
