"""GraphAlign's data as folders, on small files in the published layouts."""

import json
import pickle

import numpy as np
import pytest

import jgraph
from jgraph import text
from jgraph.tasks import evaluate, pretrain
from tests.data.test_graph_sets import write
from tests.data.test_ogb_texts import TEXTS, WRITERS, write_arxiv
from tests.data.test_published_folders import write_ogb
from tests.support import assert_close

pytestmark = pytest.mark.filterwarnings("ignore:1 texts of")
QUIET = {"devices": 1, "progress": False, "probe": False}
SMALL = QUIET | {"hidden": 4, "layers": 1, "epochs": 1, "model": "gcn", "few_shot": False}


@pytest.fixture(autouse=True)
def encoded(monkeypatch):
    """Counts of letters stand in for a sentence encoder. These are the texts that it was given."""
    given = set()

    def encode(texts, *_, **__):
        given.update(texts)
        return np.float16([[one.count(letter) for letter in "aenorst"] for one in texts])

    monkeypatch.setattr(text, "encode", encode)
    return given


def test_the_graphalign_preset_trains_scores_and_predicts_from_folders(tmp_path, encoded):
    folders, run = [tmp_path / f"ogbn_{name}" for name in WRITERS], tmp_path / "run"
    for folder, writer in zip(folders, WRITERS.values(), strict=True):
        writer(folder, tmp_path)
    sizes = {"batch_size": 16, "ego_size": 4}
    pretrain.run(pretrain.preset("graphalign", data=folders, out=run, **SMALL | sizes))
    assert encoded == set(TEXTS)

    words = "cat dog fish bird tree leaf".split()
    triples = [[a, "before" if a < b else "after", b] for a in words for b in words if a != b]
    files = {"path_graph.json": json.dumps(triples)}
    wiki, concepts = (write(tmp_path / name, files) for name in ("Wiki", "ConceptNet"))
    (wiki / "text_features_web_scraped.pb").write_bytes(pickle.dumps({"cat": "A small feline"}))
    asked = {"episodes": 2, "few_shot_runs": 1, "embeddings": True, "out": tmp_path / "scores"}
    config = evaluate.Config(run=run, data=(folders[0], wiki, concepts), **asked, **QUIET)
    scores = evaluate.run(config).graphs
    assert scores["Wiki"]["ways"] == scores["ConceptNet"]["ways"] == 2
    assert encoded == {*TEXTS, *words, "A small feline"}
    with np.load(tmp_path / "scores" / "embeddings-0.npz") as saved:
        table = jgraph.predict(run, folders[0], devices=1)
        assert_close(table.iloc[:, 1:].to_numpy(), saved["embeddings"])


def test_a_run_on_ogbs_features_keeps_them_when_texts_appear(tmp_path, encoded):
    folder, run = tmp_path / "arxiv", tmp_path / "run"
    write_ogb(folder)
    config = pretrain.Config(data=folder, out=run, **SMALL)
    with pytest.warns(UserWarning, match="has no texts"):
        result = pretrain.run(config)
    before = jgraph.predict(run, devices=1)
    write_arxiv(tmp_path / "copy", folder)
    (tmp_path / "copy" / "mapping").rename(folder / "mapping")
    assert pretrain.run(config) == result
    assert jgraph.predict(run, devices=1).equals(before)
    asked = {"embeddings": True, "few_shot": False, "out": tmp_path / "scores"}
    evaluate.run(evaluate.Config(run=run, data=folder, **asked, **QUIET))
    assert not encoded
