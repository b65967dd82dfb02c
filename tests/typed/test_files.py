"""Reading typed graphs, and the features of one graph's edges."""

import gzip
import json
import shutil

import numpy as np
import pandas as pd
import pytest

import jgraph
from jgraph import InputError
from jgraph.data.hetero_dataset import conformed
from jgraph.data.io.sources import is_typed
from jgraph.data.io.tabular.options import TableOptions
from jgraph.data.sparse import dense
from tests.support import assert_close, normal, save_npz
from tests.typed.graphs import WRITES, awkward_dataset, write_shop

BUYS = "user", "buys", "item"


def pairs(dataset, relation):
    names = (dataset.ids_by_type[name] for name in relation[::2])
    ends = (
        np.take(own, end) for own, end in zip(names, dataset.graph.edges[relation], strict=True)
    )
    return sorted(zip(*ends, strict=True))


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        data = text.encode()
        (folder / name).write_bytes(gzip.compress(data) if name.endswith(".gz") else data)
    return folder


@pytest.fixture
def shop(tmp_path):
    write_shop(tmp_path / "shop")
    return tmp_path / "shop"


def test_a_folder_of_tables_keeps_each_types_ids_apart(tmp_path):
    bought = write_shop(tmp_path / "shop")
    data = jgraph.load(tmp_path / "shop")
    assert (
        data.metadata.node_types == (("item", 8, 0), ("user", 40, 1)) and data.node_type == "user"
    )
    assert pairs(data, BUYS) == sorted((str(user), str(item)) for user, item in bought)
    assert pairs(data, ("item", "rev_buys", "user")) == sorted(
        one[::-1] for one in pairs(data, BUYS)
    )
    assert data.class_names == ["a", "b"] and data.labels.tolist() == [0, 1] * 20
    for understood in "user__buys__item: 80 edges", "from user_id to item_id", "had no reverse":
        assert understood in data.describe()
    assert list(jgraph.load(tmp_path / "shop", directed=True).graph.edges) == [BUYS]


def test_files_as_people_save_them_give_the_same_graph(shop, tmp_path):
    (other := tmp_path / "other").mkdir()
    names = {
        "users": "User.CSV",
        "items": "item_nodes.csv",
        "user__buys__item": "User___Buys___Item.csv",
    }
    for old, new in names.items():
        table = pd.read_csv(shop / f"{old}.csv").sample(frac=1, random_state=0)
        text = table.rename(columns=str.upper).to_csv(
            index=False, sep=";", lineterminator="\r\n\r\n"
        )
        (other / new).write_text(text, "utf-8-sig")
    archive = shutil.make_archive(tmp_path / "packed", "zip", tmp_path, "other")
    assert (
        jgraph.load(other).digest() == jgraph.load(archive).digest() == jgraph.load(shop).digest()
    )
    assert is_typed(archive, TableOptions()) and is_typed(other, TableOptions())


def test_a_relation_may_be_empty_and_labels_may_have_a_file(shop):
    users = pd.read_csv(shop / "users.csv")
    users.drop(columns="label").to_csv(shop / "users.csv", index=False)
    users[["id", "label"]][:30].to_csv(shop / "user_labels.csv", index=False)
    data = jgraph.load(write(shop, {"user__returns__item.csv": "source,target\n"}))
    assert pairs(data, ("user", "returns", "item")) == []
    assert data.labels.tolist() == [0, 1] * 15 + [-1] * 10


@pytest.mark.parametrize(
    ("files", "options", "message"),
    [
        (
            {"user__sees__item.csv": "source,target\n1,2\n2,30"},
            {},
            "line 3.* the item '30'.*items.csv",
        ),
        ({"user__sees__itme.csv": "source,target\n1,2"}, {}, "unknown type 'itme'"),
        ({"user__sees__item.csv": "source,target\n1,2\n3,"}, {}, "lacks one of its ends"),
        (
            {"items.csv": "id,label\n" + "\n".join(f"{i},x" for i in range(8))},
            {},
            "item.label, user.label",
        ),
        ({"user_labels.json": "{}"}, {}, "must be in tables"),
        ({}, {"edge_columns": ("a", "b")}, "no relation's file has --edge-columns a b"),
        ({}, {"edge_columns": ("userId", "itemId", "w")}, "only the two ends"),
        ({"user.csv": "id\n1"}, {}, "both list the users"),
        ({}, {"label_column": "churn"}, "churn is in the table of no type"),
        ({}, {"ignore_columns": ["height"]}, "height is in the table of no type"),
    ],
)
def test_wrong_tables_are_refused_by_name(shop, files, options, message):
    with pytest.raises(InputError, match=message):
        jgraph.load(write(shop, files), **options)


@pytest.mark.parametrize(
    ("rename", "options"),
    [
        ({"itemId": "item_id", "userId": "buyer"}, {}),
        ({"itemId": "bought", "userId": "who"}, {"edge_columns": ("who", "bought")}),
    ],
)
def test_ends_and_ids_are_told_by_their_types_names(shop, rename, options):
    expected, edges = pairs(jgraph.load(shop), BUYS), pd.read_csv(shop / "user__buys__item.csv")
    items = "user_id,item,price\n" + "\n".join(f"{7 - i},{i},{i / 4}" for i in range(8))
    files = {"user__buys__item.csv": edges.rename(columns=rename).to_csv(index=False)}
    files |= {"items.csv": items, "user__follows__user.csv": "source,target\n1,2"}
    data = jgraph.load(write(shop, files), ignore_columns="user.age", **options)
    assert pairs(data, BUYS) == expected and data.graph.features("user") is None
    assert_close(dense(data.graph.features("item"))[:, 0], np.arange(8) / 4)


def test_a_log_of_users_and_items_has_two_types(tmp_path):
    files = {"edges.csv": "user_id,item_id,action\n7,7,buys\n8,7,sees"}
    files["labels.csv"] = "id,type,node_type,label\n7,gold,user,a\n8,basic,user,b"
    data = jgraph.load(write(tmp_path, files), type_column="action")
    assert data.metadata.node_types == (("item", 1, 0), ("user", 2, 0))
    write(tmp_path, {"labels.csv": files["labels.csv"].replace("user", "users")})
    with pytest.raises(InputError, match="the type 'users', and the edges only item, user"):
        jgraph.load(tmp_path, type_column="action")


def test_a_relation_that_new_data_lacks_is_named(shop):
    metadata = jgraph.load(write(shop, {"user__sees__item.csv": "source,target\n1,2"})).metadata
    (shop / "user__sees__item.csv").unlink()
    with pytest.warns(UserWarning, match="lacks the model's relation user__sees__item"):
        conformed(jgraph.load(shop), metadata, True)


def test_a_label_column_may_name_its_type(shop):
    write(shop, {"items.csv": "id,label\n" + "\n".join(f"{i},{'xy'[i % 2]}" for i in range(8))})
    data = jgraph.load(shop, label_column="Items.label")
    assert (data.node_type, data.class_names) == ("item", ["x", "y"])


def test_a_type_column_gives_the_same_graph_as_a_file_for_each(shop, tmp_path):
    edges = pd.read_csv(shop / "user__buys__item.csv").set_axis(["target", "source"], axis=1)
    edges = edges.assign(source_type="User", target_type="item", relation=["buys", "Buys"] * 40)
    each = [pd.read_csv(shop / f"{name}s.csv").assign(node_type=name) for name in ("user", "item")]
    files = {
        "edges.csv": edges.to_csv(index=False),
        "nodes.csv": pd.concat(each).to_csv(index=False),
    }
    folder = write(tmp_path / "joined", files)
    assert jgraph.load(folder, type_column="relation").digest() == jgraph.load(shop).digest()
    assert "pass --type-column relation" in jgraph.load(folder / "edges.csv").describe()
    write(folder, {"edges.csv": files["edges.csv"] + "1,1,user,shop,visits"})
    with pytest.raises(InputError, match="unknown type 'shop'"):
        jgraph.load(folder, type_column="relation")


def test_triples_are_relations_within_one_type(tmp_path):
    path = write(tmp_path, {"triples.tsv": "ann\tknows\tbo\nbo\tknows\tann\nbo\tpays\tcy\n"})
    data = jgraph.load(path / "triples.tsv", type_column="2", header="no")
    assert [name for _, name, _ in data.graph.edges] == ["knows", "pays", "rev_pays"]
    assert pairs(data, ("node", "pays", "node")) == [("bo", "cy")]


HGB = {
    "node.dat": "0\tAnn\t0\t1,0\n1\t\t0\t0,2.5\n2\tBo\t0\t1,1\n3\tx\t1\n4\ty\t1\n",
    "link.dat": "0\t4\t0\t1.0\n2\t3\t0\t1.0\n4\t0\t1\t1.0\n3\t2\t1\t1.0\n",
    "label.dat": "0\tAnn\t0\t1\n1\t\t0\t0\n",
    "label.dat.test": "2\tBo\t0\t1\n",
    "info.dat": json.dumps({"node.dat": {"node type": {"0": "author", "1": "paper"}}}),
}


def test_hgb_counts_each_type_from_zero(tmp_path):
    data = jgraph.load(write(tmp_path, HGB))
    assert data.metadata.relations == (("author", "0", "paper"), ("paper", "1", "author"))
    assert np.array(data.graph.edges["author", "0", "paper"]).tolist() == [[0, 2], [1, 0]]
    assert_close(dense(data.graph.features("author")), np.array([[1, 0], [0, 2.5], [1, 1]]))
    assert data.labels.tolist() == [1, 0, 1] and data.splits["test"].tolist() == [0, 0, 1]
    write(tmp_path, {"label.dat": "0\tAnn\t0\t0,2\n"})
    assert jgraph.load(tmp_path).labels.tolist() == [[1, 0, 1], [-1, -1, -1], [0, 1, 0]]
    for link, message in ("0\t5\t0\t1", "the node 5"), ("0\t1\t0\t1", "types author and paper"):
        with pytest.raises(InputError, match=message):
            jgraph.load(write(tmp_path, {"link.dat": HGB["link.dat"] + link}))


def test_acm_has_its_published_sizes(real_data):
    data = jgraph.load(real_data / "hgb" / "ACM.tar.xz")
    sizes = {
        "author": (5959, 1902),
        "paper": (3025, 1902),
        "subject": (56, 1902),
        "term": (1902, 0),
    }
    assert {one.name: one[1:] for one in data.metadata.node_types} == sizes
    assert "547,872 edges of 8 relation(s); paper has 3 classes, split 907/0/2,118" in repr(data)


def test_ogbs_typed_layout(tmp_path):
    relation = "raw/relations/author___writes___paper"
    files = {
        "raw/num-node-dict.csv.gz": "author,paper\n2,3\n",
        "raw/triplet-type-list.csv.gz": "author,writes,paper\n",
        f"{relation}/edge.csv.gz": "0,2\n1,0\n",
        f"{relation}/num-edge-list.csv.gz": "2\n",
        "raw/node-feat/paper/node-feat.csv.gz": "1,2\n3,4\n5,6\n",
        "raw/node-feat/paper/node_year.csv.gz": "2001\n2002\n2003\n",
        "raw/node-label/paper/node-label.csv.gz": "0\n1\n0\n",
    }
    files |= {
        f"split/time/paper/{s}.csv.gz": str(i) for i, s in enumerate(["train", "valid", "test"])
    }
    data = jgraph.load(write(tmp_path, files))
    assert data.metadata.node_types == (("author", 2, 0), ("paper", 3, 2))
    assert np.array(data.graph.edges["paper", "rev_writes", "author"]).tolist() == [[2, 0], [0, 1]]
    assert data.splits["val"].tolist() == [0, 1, 0] and "node_year" in data.describe()
    with pytest.raises(InputError, match="author__writes__paper has the author 2"):
        jgraph.load(write(tmp_path, {f"{relation}/edge.csv.gz": "0,2\n2,0\n"}))


def test_hetero_data_goes_both_ways():
    torch = pytest.importorskip("torch")
    data = awkward_dataset()
    theirs = jgraph.data.to_pyg(data)
    assert theirs.validate() and theirs["venue"].num_nodes == 3
    back = jgraph.data.from_pyg(theirs)
    assert back.metadata == data.metadata
    assert_close(
        (back.graph.edges, back.labels, back.splits), (data.graph.edges, data.labels, data.splits)
    )
    assert_close(dense(back.graph.features("topic")), dense(data.graph.features("topic")))
    theirs[WRITES].edge_attr, theirs["author"].y = torch.ones(40, 2), torch.zeros(11).long()
    with pytest.raises(InputError, match="choose one by `node_type`"):
        jgraph.data.from_pyg(theirs)
    with pytest.warns(UserWarning, match="left out: author.y"):
        assert jgraph.data.from_pyg(theirs, node_type="paper").graph.edge_features[
            WRITES
        ].shape == (40, 2)


def test_an_edge_tables_other_columns_are_features_on_request(tmp_path):
    rows = "source,target,kind,weight\nb,c,wire,2\na,b,card,-1\na,b,wire,3\n"
    path = write(tmp_path, {"edges.csv": rows}) / "edges.csv"
    graph = jgraph.load(path, edge_features=True, directed=True).graph
    assert (graph.senders.tolist(), graph.receivers.tolist()) == ([0, 0, 1], [1, 1, 2])
    assert graph.edges.tolist() == [[1, 0, -1], [0, 1, 3], [0, 1, 2]]
    both = jgraph.load(path, edge_features=True).graph
    assert both.edges[both.receivers == 0].tolist() == [[1, 0, -1], [0, 1, 3]]


def test_a_relations_other_columns_are_its_features_both_ways(shop):
    write(shop, {"user__rates__item.csv": "user,item,stars\n3,1,5\n2,0,1\n"})
    graph = jgraph.load(shop, edge_features=True).graph
    assert {name: rows.tolist() for (_, name, _), rows in graph.edge_features.items()} == {
        "rates": [[1], [5]],
        "rev_rates": [[1], [5]],
    }


def test_edge_attr_is_features_on_request_and_survives_saving(tmp_path):
    path = save_npz(tmp_path / "graph.npz", edge_attr=(by_edge := normal(0, 300, 3)))
    assert jgraph.load(path).graph.edges is None
    data = jgraph.load(path, edge_features=True)
    jgraph.data.save(data, tmp_path / "again.npz")
    assert_close(jgraph.load(tmp_path / "again.npz", edge_features=True).graph.edges, by_edge)
    pytest.importorskip("torch_geometric")
    assert_close(
        jgraph.data.from_pyg(jgraph.data.to_pyg(data), edge_features=True).graph.edges, by_edge
    )
