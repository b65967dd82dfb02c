import json
import pickle

import pytest

from jgraph import InputError, load
from tests.data.test_graph_sets import write
from tests.support import save_npz

TRIPLES = {
    "train.tsv": "007\tis\t7\n7\thas\tNA\n",
    "dev.tsv": "NA\tis\t007\n",
    "test.tsv": "007\thas\tnew\n",
    "entity2text.txt": "7\tseven\n007\tBond\tJames\nNA\tZürich\nnew\t\nunused\tx\n",
}


def edges(dataset):
    return list(zip(dataset.graph.senders, dataset.graph.receivers, strict=True))


def test_triples_give_a_graph_of_the_training_links_however_they_are_saved(tmp_path):
    dataset = load(write(tmp_path / "clean", TRIPLES))
    assert (dataset.level, dataset.ids) == ("links", ["007", "7", "NA", "new"])
    assert dataset.texts == ["Bond\tJames", "seven", "Zürich", ""]
    assert edges(dataset) == [(0, 1), (1, 2)]
    assert dataset.pairs.tolist() == [[0, 1], [1, 2], [2, 0], [0, 3]]
    assert (dataset.labels.tolist(), dataset.splits["test"].tolist()) == (
        [0, 1, 0, 1],
        [0, 0, 0, 1],
    )
    saved = {name: "\ufeff" + text.replace("\n", " \r\n\r\n") for name, text in TRIPLES.items()}
    assert load(write(tmp_path / "other", saved) / "train.tsv").digest() == dataset.digest()


def test_a_missing_text_and_a_ragged_line_are_named(tmp_path):
    with pytest.warns(UserWarning, match="3 entities, such as 007"):
        load(write(tmp_path, TRIPLES | {"entity2text.txt": "7\tseven"}))
    with pytest.raises(InputError, match=r"train\.tsv: line 2 is not 3 fields with tabs"):
        load(write(tmp_path, TRIPLES | {"train.tsv": "a\tb\tc\na,b,c"}))
    with pytest.raises(InputError, match="line 2 gives the id 7 a second"):
        load(write(tmp_path, TRIPLES | {"entity2text.txt": "7\tseven\n7\tsieben"}))


def test_citations_by_line_and_by_id(tmp_path):
    files = {"data.txt": "a b\nc\nd\n", "graph.txt": "0\t2\n", "group.txt": "1\n\n0\n"}
    by_line = load(write(tmp_path / "lines", files))
    files = {
        "docs.txt": "30 a b\n10 c\n20 d\n",
        "adjedges.txt": "30 99 20 \n99 10\n\n10 \n",
        "labels.txt": "20 0\n30 1\n",
    }
    by_id = load(write(tmp_path / "ids", files))
    assert by_id.digest() == by_line.digest()
    assert (by_id.texts, by_id.labels.tolist()) == (["a b", "c", "d"], [1, -1, 0])
    assert (edges(by_id), by_id.ids) == ([(0, 2)], ["30", "10", "20"])


def test_an_archive_needs_no_labels(tmp_path):
    masks = dict.fromkeys(["y", "train_mask", "val_mask", "test_mask"])
    dataset = load(save_npz(tmp_path / "g.npz", **masks))
    assert (dataset.classes, dataset.splits["train"].sum()) == (0, 0)


@pytest.mark.parametrize(
    ("name", "counts"),
    [
        ("cora-text", (2277, 5214, 7)),
        ("citeseer-m10", (10_310, 5923, 10)),
        ("wn18rr", (40_943, 86_835, 11)),
        ("fb15k-237", (14_541, 272_115, 237)),
    ],
)
def test_the_real_sets(real_data, name, counts):
    dataset = load(real_data / name)
    assert (len(dataset.texts), len(dataset.graph.senders), dataset.classes) == counts
    assert all(dataset.texts)


def test_lines_that_would_shift_the_nodes_and_classes_by_name(tmp_path):
    files = {"data.txt": "a\rb\r\nc\r\n", "graph.txt": "0 1", "group.txt": "theory\nagents\n\n"}
    dataset = load(write(tmp_path, files))
    assert (dataset.texts, dataset.labels.tolist()) == (["a\rb", "c"], [1, 0])
    with pytest.raises(InputError, match=r"2 lines, but data\.txt has 3 texts"):
        load(write(tmp_path, files | {"data.txt": "text\na\nc", "group.txt": "0\n1"}))


def test_citations_with_missing_classes_and_with_ids_that_do_not_meet(tmp_path):
    files = {"data.txt": "a\nb\nc\n", "graph.txt": "0 2\n", "group.txt": "1\nNULL\n0\n"}
    assert load(write(tmp_path / "lines", files)).labels.tolist() == [1, -1, 0]
    files = {"docs.txt": "p1 a\np2 b\n", "adjedges.txt": "p1 p2 p9\n"}
    assert "left out 1 links" in load(write(tmp_path / "ids", files)).describe()
    with pytest.raises(InputError, match=r"labels\.txt .* 'P1', and docs\.txt has 'p1'"):
        load(write(tmp_path / "ids", {"labels.txt": "P1 0\n"}))


def test_one_for_alls_triples_with_either_kind_of_texts(tmp_path):
    expected = load(write(tmp_path / "kg-bert", TRIPLES))
    names = {"train.tsv": "train.txt", "dev.tsv": "valid.txt", "test.tsv": "test.txt"}
    files = {names.get(name, name): text for name, text in TRIPLES.items()}
    files["test.txt"] = "007 has new\n"
    assert load(write(tmp_path / "wordnet", files)).digest() == expected.digest()
    entities = {name: {"label": name, "alternatives": [], "description": None} for name in "7"}
    entities["007"] = {"label": "Bond", "alternatives": ["James", "J."], "description": "a spy"}
    del files["entity2text.txt"]
    with pytest.warns(UserWarning, match="2 entities, such as NA, are not in entity2wikidata"):
        found = load(write(tmp_path / "fb", files | {"entity2wikidata.json": json.dumps(entities)}))
    assert found.texts == ["Bond. James, J.. a spy", "7", "", ""]
    assert found.pairs.tolist() == expected.pairs.tolist()


def test_conceptnet_has_names_for_texts_and_wiki_has_a_pickle_of_them(tmp_path):
    triples = [["Q1", "is a", "Q2"], ["Q3", "has", "Q1"], ["Q2", "is a", "Q3"]]
    write(tmp_path, {"path_graph.json": json.dumps(triples), "dev_tasks.json": "{}"})
    dataset = load(tmp_path)
    assert (dataset.texts, edges(dataset)) == (["Q1", "Q2", "Q3"], [(0, 1), (2, 0), (1, 2)])
    assert (dataset.labels.tolist(), dataset.class_names) == ([0, 1, 0], ["is a", "has"])
    assert "files not read: dev_tasks.json" in dataset.notes
    scraped = pickle.dumps({"Q3": "life", "Q1": "universe", "Q2": None})
    (tmp_path / "text_features_web_scraped.pb").write_bytes(scraped)
    assert load(tmp_path).texts == ["universe", "Q2", "life"]
    with pytest.raises(InputError, match=r"path_graph\.json: it must be a list"):
        load(write(tmp_path, {"path_graph.json": '[["a", "b"]]'}))
