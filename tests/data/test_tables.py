import bz2
import csv
import gzip
import io
import json
import lzma
import random
import tarfile
import zipfile

import numpy as np
import pandas as pd
import pytest
import scipy.io
import scipy.sparse

import jgraph
from jgraph import InputError
from jgraph.data import checks
from jgraph.data.io import archives
from tests.support import adjacency, assert_close

EDGES = [["source", "target", "weight"], ["007", "7", "0.5"], ["NA", "7", "2"]]
EDGES += [["Zürich", "NA", "1.25"], ["=x", "007", "3"], ["7", "007", "1"], ["7", "7", "1"]]
NODES = [
    ["node_id", "size", "colour", "about", "owner_id", "label"],
    ["7", "1.5", "red", "a big, old town", "11", "None"],
    ["007", "-2.25", "blue", "old spy", "12", "=y"],
    ["NA", "", "Red", "no big name", "13", ""],
    ["Zürich", "0.75", "", "lake town", "14", "Zürich"],
    ["=x", "4", "blue", "", "15", "None"],
    ["lone", "1", "red", "far off", "16", "=y"],
]


def text(rows, separator=",", **options):
    out = io.StringIO()
    csv.writer(out, **{"delimiter": separator, "lineterminator": "\n"} | options).writerows(rows)
    return out.getvalue()


def folder(path, **files):
    for name, content in files.items():
        (path / name.replace("_", ".")).write_bytes(
            content.encode() if isinstance(content, str) else content
        )
    return path


def saved(path, save=text, suffix="csv"):
    return folder(path, **{f"edges_{suffix}": save(EDGES), f"nodes_{suffix}": save(NODES)})


def assert_is_the_graph(dataset):
    assert dataset.ids == ["007", "7", "=x", "NA", "Zürich", "lone"]
    assert dataset.class_names == ["=y", "None", "Zürich"]
    assert dataset.labels.tolist() == [0, 1, 1, -1, 2, 0]
    # size, with its mean for the gap; blue and red; big, old and town.
    features = [[-2.25, 1, 0, 0, 1, 0], [1.5, 0, 1, 1, 1, 1], [4, 1, 0, 0, 0, 0]]
    features += [[1, 0, 1, 1, 0, 0], [0.75, 0, 0, 0, 0, 1], [1, 0, 1, 0, 0, 0]]
    assert_close(dataset.graph.nodes, np.array(features))
    weights = np.zeros((6, 6))
    weights[[0, 1, 3, 0], [1, 3, 4, 2]] = 1, 2, 1.25, 3
    assert_close(adjacency(dataset.graph, dataset.graph.edges), weights + weights.T)


def with_decimal_commas(rows):
    return [[cell.replace(".", ",") for cell in row] for row in rows]


def shuffled(rows):
    return [rows[0], *random.Random(0).sample(rows[1:], len(rows) - 1)]


def as_parquet(rows):
    table = pd.DataFrame(rows[1:], columns=rows[0])
    numeric = table.columns.intersection(["size", "weight"])
    return table.assign(**{name: pd.to_numeric(table[name]) for name in numeric}).to_parquet()


WAYS = {
    "clean": text,
    "semicolons": lambda rows: text(with_decimal_commas(rows), ";"),
    "quoted commas": lambda rows: text(with_decimal_commas(rows)),
    "tabs": lambda rows: text(rows, "\t"),
    "spaces": lambda rows: text(rows, " ", quoting=csv.QUOTE_ALL).replace('" "', '"  "'),
    "crlf and bom": lambda rows: "\ufeff" + text(rows, lineterminator="\r\n"),
    "quoted": lambda rows: text(rows, quoting=csv.QUOTE_ALL),
    "headers": lambda rows: text(
        [[f" {c.upper()} ".replace("_", " ") for c in rows[0]], *rows[1:]]
    ),
    "blanks": lambda rows: "\n" + text(rows).replace("\n", "\n\n  \n,,\n"),
    "comments": lambda rows: "# a, b\n" + text(rows).replace("\n", "\n# c, d, e\n%note\n"),
    "title": lambda rows: "My graph\n\n" + text(rows),
    "title with a comma": lambda rows: "Export, of 2024, by us\n" + text(rows),
    "padded title": lambda rows: text([["Nodes"] + [""] * (len(rows[0]) - 1), *rows]),
    "shuffled": lambda rows: text(shuffled(rows)),
    "columns reversed": lambda rows: (
        text([row[::-1] for row in rows]) if rows is EDGES else text(rows)
    ),
    "index": lambda rows: pd.DataFrame(rows[1:], columns=rows[0]).to_csv(),
    "trailing separator": lambda rows: text([[*row, ""] for row in rows]),
}


@pytest.mark.parametrize("way", WAYS)
def test_a_graph_is_the_same_however_it_is_saved(tmp_path, way):
    assert_is_the_graph(jgraph.load(saved(tmp_path, WAYS[way])))


@pytest.mark.parametrize(
    ("suffix", "save"),
    [
        ("csv_gz", lambda rows: gzip.compress(text(rows).encode())),
        ("tsv_bz2", lambda rows: bz2.compress(text(rows, "\t").encode())),
        ("txt_xz", lambda rows: lzma.compress(text(rows).encode())),
        ("parquet", as_parquet),
    ],
)
def test_other_formats(tmp_path, suffix, save):
    edges, nodes = sorted(saved(tmp_path, save, suffix).iterdir())
    assert_is_the_graph(jgraph.load(edges=edges, features=nodes))
    with zipfile.ZipFile(tmp_path / "all.zip", "w") as packed:
        for path in edges, nodes:
            packed.write(path, f"inner/{path.name}")
    assert_is_the_graph(jgraph.load(tmp_path / "all.zip"))


def test_without_headers_and_with_separate_labels(tmp_path):
    features = [row[:4] for row in NODES[1:]]
    labels = [row[::5] for row in NODES[1:] if row[5]]
    files = {
        "edges_txt": text(EDGES[1:], " "),
        "x_csv": text(features),
        "y_csv": text(labels[::-1]),
    }
    assert_is_the_graph(jgraph.load(folder(tmp_path, **files)))


def test_a_first_row_of_a_known_node_is_no_header(tmp_path):
    folder(tmp_path, edges_csv="ann,bob\nbob,cy\n", labels_csv="ann,y\nbob,n\ncy,n\n", meta="")
    assert jgraph.load(tmp_path).labels.tolist() == [1, 0, 0]


def test_the_description_says_what_was_understood_and_left_out(tmp_path):
    described = jgraph.load(saved(tmp_path, WAYS["comments"])).describe()
    for part in "6 nodes, 8 edges, 6 features, 3 classes", "both ways", "1 self-loop(s), 1 repeat":
        assert part in described
    for part in "owner_id is no feature: an id", "comment line", "1 node(s) have none", "1 missing":
        assert part in described


def test_a_directed_graph_keeps_its_rows(tmp_path):
    dataset = jgraph.load(saved(tmp_path), directed=True)
    ends = dataset.graph.senders, dataset.graph.receivers, dataset.graph.edges
    found = [(dataset.ids[a], dataset.ids[b], w) for a, b, w in zip(*ends, strict=True)]
    assert sorted(found) == sorted((a, b, float(w)) for a, b, w in EDGES[1:])


def test_no_id_and_no_copy_of_the_label_is_a_feature(tmp_path):
    rows = [["key", "again", "userId", "mail", "kind", "leak", "income", "zip", "split"]]
    for i in range(30):
        split = ["train", "Valid", "test"][i // 10]
        rows.append(
            [i * 7, i * 7, i + 50, f"u{i}@x", "ab"[i % 2], "ab"[i % 2], 1000 * i, i % 3, split]
        )
    folder(tmp_path, edges_csv="0,7\n7,14\n", nodes_csv=text(rows))
    dataset = jgraph.load(tmp_path, label_column="Kind", categorical_columns="zip")
    assert [one["name"] for one in dataset.encodings] == ["income", "zip"]
    assert_close(dataset.graph.nodes[:, 0], (np.arange(30) - 14.5) / np.arange(30).std())
    assert dataset.splits["val"].tolist() == [10 <= i < 20 for i in range(30)]


@pytest.mark.parametrize(
    ("content", "ids", "edges"),
    [
        ("1 4000000000\n4000000000 5\n", ["1", "5", "4000000000"], 4),
        ("# Nodes: 3\n# FromNodeId\tToNodeId\n10\t2\n#9\t9\n2\t-1\n", ["-1", "2", "10"], 4),
        ("007,7\n7,+7\n", ["+7", "007", "7"], 4),
        ("#jax,#flax\n#flax,x\n# not, this\n", ["#flax", "#jax", "x"], 4),
        ("user_1,user_2\nuser_3,user_1\n", ["user_1", "user_2", "user_3"], 4),
        ("caller,callee\n1,2\n", ["1", "2"], 2),
        ('1 2\n# the "old part\n2 3\n3 4\n', ["1", "2", "3", "4"], 6),
        ("edge_id,date,node1,node2\n0,9,a,b\n", ["a", "b"], 2),
        ("source,target\nshop,target\nsource,target\nx,shop\n", ["shop", "target", "x"], 4),
        ('source, target\n"a", "b"\n"b", "c"\n', ["a", "b", "c"], 4),
        ('"from" "to"\n"1" 10 20\n"2" 20 30\n', ["10", "20", "30"], 4),
        ("Friends,2024\nsource,target\n1,2\n", ["1", "2"], 2),
        ("from, to\n1, 2\n", ["1", "2"], 2),
        ("0 1 {}\n1 2 {}\n", ["0", "1", "2"], 4),
        ("1 2 1300000000\n2 3 1300000009\n", ["1", "2", "3"], 4),
    ],
)
def test_an_edge_list_alone(tmp_path, content, ids, edges):
    dataset = jgraph.load(folder(tmp_path, g_txt=content) / "g.txt")
    assert (dataset.ids, len(dataset.graph.senders), dataset.graph.edges) == (ids, edges, None)


@pytest.mark.parametrize(
    ("files", "message", "settled"),
    [
        ({"edges_csv": "ann,bob\ncy,di\n"}, r"edges.csv: line 1.*--header", {"header": "no"}),
        (
            {"edges_csv": "id,a,b\n0,1,2\n"},
            r"edges.csv.*id, a, b.*--edge-col",
            {"edge_columns": "ab"},
        ),
        (
            {"nodes_tsv": "id\tv\n1\t7\n2\t1,234\n"},
            r"nodes.tsv: line 3.*--decimal",
            {"decimal": "point"},
        ),
        (
            {"labels_csv": "id,p,q\n1,a,b\n2,b,b\n"},
            r"labels.csv.*p, q.*--label-",
            {"label_column": 3},
        ),
        (
            {"nodes_csv": "v,a,b\n9,1,2\n8,2,1\n"},
            r"nodes.csv.*a, b.*--id-column",
            {"id_column": "b"},
        ),
    ],
)
def test_an_ambiguity_names_the_flag_that_settles_it(tmp_path, files, message, settled):
    folder(tmp_path, **{"edges_csv": "1,2\n"} | files)
    with pytest.raises(InputError, match=message):
        jgraph.load(tmp_path)
    settled = {k: tuple(v) if k == "edge_columns" else v for k, v in settled.items()}
    assert len(jgraph.load(tmp_path, **settled).graph.senders)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"edges_csv": "1,2\n\n2,9\n"}, "edges.csv: line 3: an edge has the unknown node '9'"),
        (
            {"nodes_csv": "id,v\n1,0\n2,0\n1,0\n"},
            "nodes.csv: .*'1' is repeated, on line 2 and line 4",
        ),
        ({"edges_csv": "1,2\n2,1\n1,2,3\n"}, "edges.csv: line 3 has 3 fields"),
        ({"edges_csv": "1,2,3\n2,1\n1,2\n"}, "edges.csv: line 1 has 3 fields"),
        ({"nodes_csv": "id,v,w\n1,0,0\n2,0\n"}, "nodes.csv: line 3 has 2 fields"),
        ({"nodes_csv": "id,v\n1,0\n2,-inf\n"}, "nodes.csv: line 3: the column v .* infinite"),
        ({"nodes_csv": "id,v\n1,1e39\n2,0\n"}, "nodes.csv: line 2: the column v .* infinite"),
        ({"edges_csv": "\n"}, "edges.csv: it is empty"),
        ({"edges_csv": "source,target\n"}, "edges.csv: it is empty, but for its header"),
        ({"edges_csv": "1,2\n2,\n"}, "edges.csv: line 2: an edge lacks"),
        ({"edges_csv": "1,2,1\n2,1,-2\n"}, "edges.csv: line 2: the weight .* negative"),
        ({"labels_csv": "id,y\n1,a\n5,b\n"}, "labels.csv: line 3: the node '5' is unknown"),
        ({"nodes_csv": "id,v\n1,é\n2,e\n".encode("cp1252")}, "nodes.csv: it is not UTF-8"),
        ({"edges_csv": 'from,to\n1,2\n1,"2\n2,1\n'}, "edges.csv: the quote .* is never closed"),
        ({"edges_csv": "1,2.0\n2,1\n"}, "edges.csv: line 1: the id '2.0' is also written 2"),
        ({"edges_csv": "a,b,x\nb,c\nc,b\n"}, "edges.csv: line 1 has 3 fields"),
        ({"edges_csv": "year,who,whom\n9,1,2\n"}, "any two of year, who, whom"),
        ({"nodes_csv": "id;a;b\n1;0,5;1.100\n2;1;2\n"}, "line 2: 1.100 .* --decimal"),
        ({"nodes_csv": ",who\n1,2\n2,1\n"}, "any of index, who. Pass --id-column"),
        ({"links_csv": "1,2\n"}, "any of edges.csv, links.csv may hold the edges. Pass --edges"),
    ],
)
def test_a_fault_is_named(tmp_path, files, message):
    folder(tmp_path, **{"edges_csv": "1,2\n", "nodes_csv": "id,v\n1,0\n2,1\n"} | files)
    with pytest.raises(InputError, match=message):
        jgraph.load(tmp_path)


@pytest.mark.parametrize(
    ("nodes", "features", "labels"),
    [
        ("id,v,code,y\n1,5,1,1.0\n2,6,0,0.0\n3,7,0,\n", ["v"], [1, 0, -1]),
        ('"","id","v","y"\n"1",3,7,NA\n"2",2,6,"NA"\n"3",1,5,"b"\n', ["v"], [1, 0, -1]),
        ("#,v,label\n1,5,b\n2,6,a\n3,7,\nTotal,18,\n", ["v"], [1, 0, -1]),
        ("id,0,1\n1,5,0\n2,6,0\n3,7,0\n", ["0", "1"], [-1] * 3),
        ('id,v+,v-,split\n1,5.0,"1,2",train\n2,6.0,0,NA\n3,7.0,0,\n', ["v+", "v-"], [-1] * 3),
        ("id,v,label,class\n1,5,0,0\n2,6,0,1\n3,7,1,1\n", ["v"], [-1] * 3),
    ],
)
def test_node_tables_as_r_and_pandas_write_them(tmp_path, nodes, features, labels):
    dataset = jgraph.load(folder(tmp_path, edges_csv="1,2\n2,3\n", nodes_csv=nodes))
    assert [one["name"] for one in dataset.encodings] == features
    assert (dataset.graph.nodes[:, 0].tolist(), dataset.labels.tolist()) == ([5, 6, 7], labels)


def test_parquet_with_an_index_and_lists_beside_an_array_of_labels(tmp_path):
    table = pd.DataFrame(
        {"deg": [2, 0, 1], "e": [[1, 2]] * 3, "odd": [[1], [], []], "topic": [*"aba"]}
    )
    table.rename_axis("id").to_parquet(folder(tmp_path, edges_csv="0,1\n1,2\n") / "nodes.parquet")
    np.save(tmp_path / "y.npy", [1, 0, 1])
    dataset = jgraph.load(tmp_path, label_column="topic")
    assert dataset.graph.nodes.tolist() == [[2, 1, 2, 1], [0, 1, 2, 0], [1, 1, 2, 0]]
    assert jgraph.load(tmp_path, ignore_columns=("e", "odd", "topic")).width == 1


def test_json_features_are_joined_by_id(tmp_path):
    members = json.dumps({"b": [4_000_000_000, 3], "a": [], "c": [3]})
    dataset = jgraph.load(folder(tmp_path, edges_csv="a,b\nb,c\n", g_json=members))
    assert dataset.graph.nodes.tolist() == [[0, 0], [1, 1], [1, 0]]
    with pytest.raises(InputError, match="'a' is repeated"):
        jgraph.load(folder(tmp_path, g_json='{"a": [1], "a": [2]}'))


MATRIX = scipy.sparse.csr_array([[0, 2, 0], [0, 0, 1], [3, 0, 0.0]])


def parts(prefix, matrix):
    return {prefix + name: getattr(matrix, name) for name in ("data", "indices", "indptr", "shape")}


@pytest.mark.parametrize(
    "prefixes", [("adj_", "attr_"), ("adj_matrix.", "attr_matrix."), ("", "features_")]
)
def test_csr_parts(tmp_path, prefixes):
    arrays = parts(prefixes[0], MATRIX) | parts(prefixes[1], 2 * MATRIX[:, :2])
    np.savez(tmp_path / "g.npz", **arrays, labels=[1, 0, 1], class_names=np.array([{}], object))
    dataset = jgraph.load(tmp_path / "g.npz")
    assert_close(jgraph.data.to_scipy(dataset).toarray(), MATRIX.toarray())
    assert_close(
        (dataset.graph.nodes, dataset.labels), (2 * MATRIX.toarray()[:, :2], np.r_[1, 0, 1])
    )


@pytest.mark.parametrize("kind", ["mtx", "csc", "coo"])
def test_a_matrix_with_arrays_that_stay_on_disk(tmp_path, kind):
    if kind == "mtx":
        scipy.io.mmwrite(tmp_path / "web.mtx", MATRIX)
    else:
        scipy.sparse.save_npz(tmp_path / "adj.npz", MATRIX.asformat(kind))
    np.save(tmp_path / "x.npy", np.eye(3, dtype=np.float32))
    np.save(tmp_path / "y.npy", ["b", "a", "b"])
    dataset = jgraph.load(tmp_path)
    assert_close(jgraph.data.to_scipy(dataset).toarray(), MATRIX.toarray())
    assert isinstance(dataset.graph.nodes.base, np.memmap) and dataset.class_names == ["a", "b"]
    assert dataset.ids == list("123" if kind == "mtx" else "012")


def test_archives_may_not_escape(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as packed:
        packed.writestr("../edges.csv", "1,2")
    link = tarfile.TarInfo("edges.csv")
    link.type, link.linkname = tarfile.SYMTYPE, "../../outside.csv"
    with tarfile.open(tmp_path / "b.tar", "w") as packed:
        packed.addfile(link)
    for name, message in ("a.zip", "would escape the folder"), ("b.tar", "not safe to unpack"):
        with pytest.raises(InputError, match=message):
            jgraph.load(tmp_path / name)


def test_limits_are_refused_from_what_a_file_declares(tmp_path, monkeypatch):
    head = "%%MatrixMarket matrix coordinate pattern general\n"
    folder(tmp_path, a_mtx=f"{head}4000000000 4000000000 1\n1 1\n", b_mtx=f"{head}9 9 3000000000\n")
    for name in "a.mtx", "b.mtx":
        with pytest.raises(InputError, match="the limits are 1,073,741,823 and 2,147,483,646"):
            jgraph.load(tmp_path / name)
    monkeypatch.setattr(archives, "_ANY_RATIO_BYTES", 2**20)
    with pytest.raises(InputError, match="over 500 times its size"):
        jgraph.load(folder(tmp_path, c_gz=gzip.compress(b"1,2\n" * 2**20)) / "c.gz")
    with zipfile.ZipFile(tmp_path / "d.zip", "w", zipfile.ZIP_DEFLATED) as packed:
        packed.writestr("edges.csv", "1,2\n" * 1000)
    monkeypatch.setattr(checks, "MAX_UNPACKED", 1000)
    with pytest.raises(InputError, match="it unpacks to"):
        jgraph.load(tmp_path / "d.zip")


def test_the_published_tables(real_data):
    facebook, chameleon = (jgraph.load(real_data / name) for name in ("facebook", "chameleon"))
    assert "22,470 nodes, 341,646 edges, 4,714 features, 4 classes" in repr(facebook)
    assert facebook.class_names[facebook.labels[0]] == "tvshow"
    assert chameleon.target == "values" and chameleon.labels[:3, 0].tolist() == [171, 8089, 8568]


@pytest.mark.filterwarnings("error")
def test_none_and_a_minus_are_ordinary_classes(tmp_path):
    (tmp_path / "edges.csv").write_text("source,target\na,b\nb,c\n")
    (tmp_path / "labels.csv").write_text("id,label\na,+\nb,-\nc,None\n")
    assert jgraph.load(tmp_path).class_names == ["+", "-", "None"]
