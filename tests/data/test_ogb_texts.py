"""The texts that OGB publishes apart from its graphs, on small files in those layouts."""

import gzip
import io
import json
import tarfile

import numpy as np
import pytest

from jgraph import InputError, load
from jgraph.config.data import SourceSettings
from jgraph.data.io.sources import read_source
from jgraph.data.io.tabular.options import TableOptions
from jgraph.tasks.sources import read_labelled
from tests.data.test_published_folders import X, write_ogb

TEXTS = ['"Nets. On nets', "NA. Zürich", "Trees", "", "Only a body"]
PARTS = [('"Nets', "On nets"), ("NA", "Zürich"), ("Trees", ""), ("", ""), ("", "Only a body")]
ORDER = 4, 0, 2, 1


def save(path, lines):
    path.parent.mkdir(parents=True, exist_ok=True)
    text = "".join(f"{line}\n" for line in lines).encode()
    path.write_bytes(gzip.compress(text) if path.suffix == ".gz" else text)
    return path


def write_arxiv(folder, home):
    write_ogb(folder)
    rows = [f"{node},{900 - node}" for node in range(5)]
    save(folder / "mapping" / "nodeidx2paperid.csv.gz", ["node idx,paper id", *rows])
    rows = ["\t".join([str(900 - node), *PARTS[node]]) for node in ORDER]
    return save(home / "titleabs.tsv.gz", [*rows, "3\tOf no\tnode"])


def write_products(folder, home):
    write_ogb(folder)
    rows = [f"{node},00{node}" for node in range(5)]
    save(folder / "mapping" / "nodeidx2asin.csv.gz", ["node idx,asin", *rows])
    rows = [
        json.dumps({"uid": f"00{node}", "title": f"{PARTS[node][0]}\n", "content": PARTS[node][1]})
        for node in ORDER
    ]
    save(home / "Amazon-3M.raw" / "trn.json.gz", rows[:3])
    return save(home / "Amazon-3M.raw" / "tst.json.gz", rows[3:]).parent


def write_papers(folder, home):
    """As in the real set, a node outside the splits has NaN for a label."""
    raw = write_ogb(folder, binary=True).parent
    np.savez(raw / "node-label.npz", node_label=np.float32([[2], [0], [1], [1], [np.nan]]))
    save(folder / "split" / "time" / "test.csv.gz", [2])
    for part, name in enumerate(["idx_title.tsv", "idx_abs.tsv"]):
        rows = [f"{node}\t{PARTS[node][part]}" for node in ORDER if PARTS[node][part]]
        save(home / "paperinfo" / name, rows)
    return home / "paperinfo"


WRITERS = {"arxiv": write_arxiv, "products": write_products, "papers100M": write_papers}


@pytest.mark.parametrize("name", WRITERS)
def test_texts_in_the_folder_join_their_nodes_unless_the_task_has_no_use_for_them(tmp_path, name):
    WRITERS[name](tmp_path, tmp_path)
    dataset = load(tmp_path)
    assert (dataset.texts, dataset.graph.nodes.tolist()) == (TEXTS, X.tolist())
    assert ("1 rows belong to no node" in dataset.describe()) == (name == "arxiv")
    assert read_labelled(SourceSettings(data=str(tmp_path)), "nodes").texts is None


def test_sets_that_share_a_parent_each_find_their_texts_there(tmp_path):
    for name, write in WRITERS.items():
        write(tmp_path / f"ogbn_{name}", tmp_path)
    for name in WRITERS:
        dataset = read_source(tmp_path / f"ogbn_{name}", TableOptions(), texts=True)
        assert (dataset.texts, dataset.graph.nodes) == (TEXTS, None)
    (tmp_path / "titleabs.tsv.gz").unlink()
    with pytest.warns(UserWarning, match=r"titleabs\.tsv is not in or beside"):
        assert read_source(tmp_path / "ogbn_arxiv", TableOptions(), texts=True).width == 2


def test_a_table_with_a_header_or_in_a_tar_file_and_one_of_another_set(tmp_path):
    table = write_arxiv(tmp_path, tmp_path)
    text = gzip.decompress(table.read_bytes())
    with tarfile.open(table, "w:gz") as packed:
        member = tarfile.TarInfo("titleabs.tsv")
        member.size = len(text)
        packed.addfile(member, io.BytesIO(text))
    assert load(tmp_path).texts == TEXTS
    (tmp_path / "titleabs.tsv").write_bytes(b"id\ttitle\r\n" + text.replace(b"\n", b"\r\n\r\n"))
    assert load(tmp_path).texts == TEXTS
    save(tmp_path / "titleabs.tsv", ["1\tOther\tpapers"])
    with pytest.raises(InputError, match=r"titleabs\.tsv: none of its rows has the id of a node"):
        load(tmp_path)
    (tmp_path / "mapping" / "nodeidx2paperid.csv.gz").unlink()
    with pytest.raises(InputError, match=r"nodeidx2paperid\.csv is missing"):
        load(tmp_path)
