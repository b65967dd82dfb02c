import json
import shutil
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import jgraph
from jgraph import InputError
from jgraph.data.io.sources import read_source
from jgraph.data.io.tabular.options import TableOptions
from jgraph.data.sparse import dense
from tests.databases import shop
from tests.databases.shop import save, saved

SEGMENT = {"label_column": "Customers.Segment"}


def pairs(dataset, *relation):
    return sorted(zip(*(ends.tolist() for ends in dataset.graph.edges[relation]), strict=True))


def columns_of(dataset, table):
    return [one["name"] for one in dataset.encodings if one.get("of") == table]


def keys_of(dataset):
    return dataset.encodings[0]["schema"]["tables"]


@pytest.mark.parametrize("is_timed", [False, True])
def test_every_format_and_any_order_of_rows_give_the_same_graph(tmp_path, is_timed):
    own = shop.tables()
    how = {"labels": saved(shop.labels(own), tmp_path / "y.csv")} if is_timed else SEGMENT
    names = "a.sqlite", "a.duckdb", "a.xlsx", "csv", "parquet"
    paths = [save(own, tmp_path / name) for name in names]
    shuffled = {name: table.sample(frac=1, random_state=1) for name, table in own.items()}
    paths += [save(shuffled, tmp_path / "shuffled"), shutil.make_archive(paths[3], "zip", paths[3])]
    first, *others = (jgraph.load(path, **how) for path in paths)
    assert [one.digest() for one in others] == [first.digest()] * 6
    assert all(keys_of(one)["returns"] == keys_of(first)["returns"] for one in others)


def test_rows_are_nodes_and_keys_are_edges_as_pandas_joins_them(tmp_path):
    own = shop.tables()
    own["orders"].loc[7, "customer_id"] = 999
    dataset = jgraph.load(save(own, tmp_path / "a.sqlite"), **SEGMENT)

    def numbered(name, by, called):
        return own[name].sort_values(by).reset_index(drop=True).reset_index(names=called)

    customers, orders = (
        numbered("customers", "customer_id", "c"),
        numbered("orders", "order_id", "o"),
    )
    lines = numbered("lines", ["order_id", "line"], "l")
    returns = numbered("returns", ["order_id", "line", "reason"], "r")
    products = numbered("products", "id", "p").rename(columns={"id": "product_id"})
    for relation, joined in {
        ("orders", "customer_id", "customers"): orders.merge(customers)[["o", "c"]],
        ("customers", "rev_customer_id", "orders"): orders.merge(customers)[["c", "o"]],
        ("returns", "order_id_line", "lines"): returns.merge(lines)[["r", "l"]],
        ("customers", "wishes", "products"): own["wishes"]
        .merge(customers)
        .merge(products)[["c", "p"]],
    }.items():
        assert pairs(dataset, *relation) == sorted(map(tuple, joined.values.tolist()))
    assert "wishes" not in dataset.graph.nodes and dataset.graph.num_nodes("orders") == 900
    assert "1 row(s) have a customer_id that customers lacks, such as '999'" in dataset.describe()
    assert dataset.ids[:2] == ["5", "8"] and dataset.class_names == ["gold", "plain"]
    assert dataset.labels.tolist() == [1, 0] * 20
    assert columns_of(dataset, "customers") == ["city", "spend"]


def test_a_predicted_foreign_key_is_hidden_and_a_table_may_refer_to_itself(tmp_path):
    staff = pd.DataFrame({"id": range(1, 31), "manager_id": [None, *np.arange(29) // 4 + 1]})
    staff["home_team_id"], staff["team_copy"] = [np.arange(30) % 3 + 101] * 2
    teams = pd.DataFrame({"id": [101, 102, 103], "budget": [1, 2, 3]})
    folder = save({"staff": staff, "teams": teams}, tmp_path / "csv")
    linked = jgraph.load(folder, label_column="teams.budget")
    assert pairs(linked, "staff", "manager_id", "staff") == [
        (n, (n - 1) // 4) for n in range(1, 30)
    ]
    assert len(pairs(linked, "staff", "home_team_id", "teams")) == 30
    hidden = jgraph.load(folder, label_column="staff.home_team_id")
    assert {one[1] for one in hidden.graph.edges} == {"manager_id", "rev_manager_id"}
    assert hidden.class_names == ["101", "102", "103"] and not columns_of(hidden, "staff")


def test_a_doubtful_key_is_named_and_a_corrected_schema_links_it(tmp_path):
    own = shop.tables()
    own["orders"]["agent_id"] = own["customers"].customer_id.to_numpy()[np.arange(900) % 9]
    folder = save(own, tmp_path / "csv")
    first = jgraph.load(folder, **SEGMENT)
    assert "orders.agent_id may refer to customers or orders" in first.describe()
    keys = keys_of(first)
    keys["orders"]["foreign_keys"].append({"columns": "Agent ID", "table": "Customers"})
    del keys["returns"]
    (schema := tmp_path / "schema.json").write_text(json.dumps({"tables": keys}))
    second = jgraph.load(folder, schema=schema, **SEGMENT)
    assert len(pairs(second, "orders", "agent_id", "customers")) == 900
    assert "left out, as not in --schema: returns" in second.describe()

    for wrong, message in [
        ({"tables": keys, "format": 2}, "from a newer jgraph"),
        ({"tables": {"order": {}}}, "there is no table order, but customers"),
        ({"tables": {"orders": {"primary_key": "no"}}}, "orders has no column no"),
        ({"tables": {"orders": {"primary": "order_id"}}}, "orders takes the entries"),
        ({"tables": {"orders": {}}}, "has no foreign keys"),
        ({"tables": keys | {"products": {"primary_key": "tags"}}}, None),
    ]:
        if message is None:
            wrong["tables"]["lines"]["foreign_keys"][1]["to"] = ["tags"]
        schema.write_text(json.dumps(wrong))
        with pytest.raises(InputError, match=message or "is there twice"):
            jgraph.load(folder, schema=schema, **SEGMENT)


@pytest.mark.parametrize("suffix", [".sqlite", ".duckdb"])
def test_names_with_quotes_spaces_and_sql_stay_names(tmp_path, suffix):
    parent, column = 'my "users"; DROP TABLE x; --', "it's a (kind)"
    declared = {
        parent: f'"user id" INTEGER PRIMARY KEY, {shop.quoted(column)} TEXT',
        "x": f'"by; whom" INTEGER REFERENCES {shop.quoted(parent)}, "select" DOUBLE',
    }
    users = pd.DataFrame({"id": range(10), "kind": ["a", "b"] * 5})
    own = {parent: users, "x": pd.DataFrame({"by": np.arange(20) % 10, "v": np.arange(20.0)})}
    (folder := tmp_path / f"what{'?' * (suffix == '.sqlite')} #1 100%").mkdir()
    before = (path := save(own, folder / f"a{suffix}", declared)).read_bytes()
    dataset = jgraph.load(path, label_column=f"{parent}.{column}")
    assert dataset.labels.tolist() == [0, 1] * 5 and dataset.graph.num_nodes("x") == 20
    assert [len(ends[0]) for ends in dataset.graph.edges.values()] == [20, 20]
    assert path.read_bytes() == before and list(folder.iterdir()) == [path]


@pytest.mark.parametrize("suffix", [".sqlite", ".duckdb"])
def test_a_locked_damaged_or_keyless_database_is_refused_and_left_as_it_is(tmp_path, suffix):
    own = shop.tables()
    path = save(own, tmp_path / f"a{suffix}")
    whole = path.read_bytes()
    opening = {
        ".sqlite": "import sqlite3; c = sqlite3.connect(p); c.execute('BEGIN EXCLUSIVE')",
        ".duckdb": "import duckdb; c = duckdb.connect(p)",
    }[suffix]
    code = f"p = {str(path)!r}; {opening}; print(flush=True); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", code], **pipes) as writer:
        writer.stdout.readline()
        try:
            with pytest.raises(InputError, match="it is locked"):
                jgraph.load(path, **SEGMENT)
        finally:
            writer.communicate(b"\n")
    for content in whole[:6000], b"not a database" * 100:
        path.write_bytes(content)
        with pytest.raises(InputError, match="it is damaged, or is no SQLite or DuckDB database"):
            jgraph.load(path, **SEGMENT)
        assert path.read_bytes() == content


def test_a_database_without_keys_is_given_a_schema_to_start_from(tmp_path):
    with closing(sqlite3.connect(path := tmp_path / "plain.db")) as engine:
        for name, table in shop.tables().items():
            table.astype(str).to_sql(name, engine, index=False)
    with pytest.raises(InputError, match="it declares no foreign keys") as refusal:
        jgraph.load(path, **SEGMENT)
    (schema := tmp_path / "keys.json").write_text(str(refusal.value).partition("\n")[2])
    dataset = jgraph.load(path, schema=schema, **SEGMENT)
    assert len(pairs(dataset, "lines", "order_id", "orders")) == 1800


def test_a_row_is_known_from_its_time_or_from_that_of_the_rows_that_it_refers_to(tmp_path):
    own = shop.tables()
    own["orders"].loc[0, "placed_at"] = pd.NaT
    own["lines"].loc[2, "order_id"] = 10**6
    labels = saved(shop.labels(own), tmp_path / "y.csv")
    dataset = jgraph.load(save(own, tmp_path / "csv"), labels=labels)
    orders = own["orders"].set_index("order_id").sort_index()
    seconds = (orders.placed_at - pd.Timestamp(0)).dt.total_seconds()
    known = dataset.timeline.known_from
    assert np.array_equal(known["orders"], seconds.fillna(np.inf))
    of_lines = own["lines"].sort_values(["order_id", "line"]).order_id.map(seconds)
    assert np.array_equal(known["lines"], of_lines.fillna(np.inf))
    assert "customers" not in known and np.isfinite(known["returns"]).mean() > 0.9
    ends_of_days = (pd.to_datetime(orders.shipped) - pd.Timestamp(0)).dt.total_seconds() + 86_399
    assert np.array_equal(dataset.timeline.dates["orders"][:, 1], ends_of_days)
    times = known[dataset.node_type]
    spans = [(times[mask].min(), times[mask].max()) for mask in dataset.splits.values()]
    assert spans[0][1] < spans[1][0] <= spans[1][1] < spans[2][0]


def test_no_statistic_is_fitted_on_a_row_after_the_last_training_time(tmp_path):
    own = shop.tables()
    labels = saved(shop.labels(own), tmp_path / "y.csv")
    first = jgraph.load(save(own, tmp_path / "first"), labels=labels)
    last = first.timeline.known_from[first.node_type][first.splits["train"]].max()
    is_later = own["orders"].placed_at > pd.Timestamp(last, unit="s")
    later = own["orders"].order_id[is_later]
    own["orders"].loc[is_later, "rating"] = 1e6
    own["returns"].loc[own["returns"].order_id.isin(later), "reason"] = "new"
    assert jgraph.load(save(own, tmp_path / "second"), labels=labels).encodings == first.encodings
    (rating,) = (one for one in first.encodings if one["name"] == "rating")
    assert rating["fill"] == pytest.approx(own["orders"].rating[~is_later].mean())


def test_a_word_among_numbers_is_a_gap_and_gaps_are_marked(tmp_path):
    own = shop.tables()
    own["customers"]["spend"] = ["unknown", "", *map(str, np.arange(38) / 10)]
    dataset = jgraph.load(save(own, tmp_path / "csv"), **SEGMENT)
    expected = np.column_stack([[1.85, 1.85, *np.arange(38) / 10], np.arange(40) < 2])
    assert np.allclose(dense(dataset.graph.features("customers"))[:, -2:], expected)
    assert "unknown among the numbers of spend counts as no value" in dataset.describe()


@pytest.mark.parametrize(
    ("how", "message"),
    [
        ({"label_column": "order_id"}, "is in several tables. Give lines.order_id or returns"),
        ({"label_column": "orders.order_id"}, "is its table's own key"),
        ({"label_column": "orders.no"}, "--label-column no is not among its columns"),
        ({"time_column": "at", **SEGMENT}, "--time-column needs --labels"),
        ({"directed": True, **SEGMENT}, "--directed is not for a database"),
        ({"labels": "none.csv"}, "is no file, nor a table of the database"),
        ({"ignore_columns": "no", **SEGMENT}, "--ignore-columns no is in none of the tables"),
    ],
)
def test_wrong_options_are_refused(tmp_path, how, message):
    with pytest.raises(InputError, match=message):
        jgraph.load(save(shop.tables(), tmp_path / "a.sqlite"), **how)


def test_wrong_labels_are_refused_and_those_from_the_future_are_warned_of(tmp_path):
    own = shop.tables()
    folder, labels = save(own, tmp_path / "csv"), shop.labels(own)
    for changes, message in [
        ({"at": ["soon", *labels["at"].astype(str)[1:]]}, "line 2: the time in the column at"),
        ({"until": labels["at"]}, "the time may be any of at, until. Pass --time-column"),
        ({"score": 1}, "the label may be any of the columns happy, score"),
        ({"customer_id": "x"}, "no column refers to the rows of a table"),
    ]:
        with pytest.raises(InputError, match=message):
            jgraph.load(folder, labels=saved(labels.assign(**changes), tmp_path / "y.csv"))
    for wrong, message in [
        (labels.assign(at="2023-04"), "the column at holds no dates"),
        (labels.drop(columns="at"), "a customer_id repeats, but there are no dates"),
        (labels[:0], "it has no rows to predict"),
    ]:
        with pytest.raises(InputError, match=message):
            jgraph.load(folder, labels=saved(wrong, tmp_path / "y.csv"), label_column="happy")
    mixed = labels.assign(split=["train", "val", "test", "train"] * 80)
    with pytest.warns(UserWarning, match="rows are earlier than the last training row"):
        jgraph.load(folder, labels=saved(mixed, tmp_path / "y.csv"))
    renamed = saved(labels.rename(columns={"customer_id": "who"}), tmp_path / "y.csv")
    assert jgraph.load(folder, labels=renamed, id_column="customers.who").ids[0] == "5"
    with pytest.raises(InputError, match="--time-column is for tables of your own"):
        jgraph.load("synthetic", time_column="at")


def timed(tmp_path, own, **how):
    labels = saved(shop.labels(own), tmp_path / "y.csv")
    return jgraph.load(
        save(own, Path(tempfile.mkdtemp(dir=tmp_path)) / "csv"), labels=labels, **how
    )


def test_a_time_column_is_read_or_refused_and_never_overlooked(tmp_path):
    own = shop.tables()
    own["customers"]["created_at"], own["products"]["last_update"] = "2020-05-01", "2030-01-01"
    orders = own["orders"].drop(columns=["shipped", "placed_at"])
    days = own["orders"].placed_at.dt.floor("D")

    def with_dates(cells, **how):
        return timed(tmp_path, own | {"orders": orders.assign(order_date=cells)}, **how)

    expected = with_dates(days)
    assert "products" not in expected.timeline.known_from
    assert with_dates(days.dt.strftime("%Y%m%d")).digest() == expected.digest()
    assert keys_of(with_dates(days.mask(days.index % 4 == 0)))["orders"]["time"] == "order_date"
    with pytest.warns(UserWarning, match="most rows have no order_date"):
        with_dates(days.mask(days.index % 4 > 0))
    for spelling in "%m/%d/%y", "%Y-%m":
        with pytest.raises(InputError, match="order_date seems to be its rows' time"):
            with_dates(days.dt.strftime(spelling))


def test_a_key_to_a_later_row_hides_no_customer_and_can_be_ignored(tmp_path):
    own = shop.tables()
    last = own["orders"].sort_values("placed_at").groupby("customer_id").order_id.last()
    own["customers"]["last_order_id"] = last.to_numpy()
    own["customers"]["employee_id"] = [1, None] * 20
    own["employees"] = pd.DataFrame({"id": [1], "hire_date": "2020-05-01"})
    linked = timed(tmp_path, own)
    assert linked.timeline.known_from["customers"].max() < shop.START.timestamp()
    assert ("customers", "last_order_id", "orders") in linked.graph.edges
    ignoring = timed(tmp_path, own, ignore_columns="customers.last_order_id")
    assert not any("last_order_id" in name for _, name, _ in ignoring.graph.edges)
    own["employees"]["hire_date"] = "2031-01-01"
    with pytest.warns(UserWarning, match="160 of its 320 rows are about a row of customers"):
        timed(tmp_path, own)


def test_counts_copies_and_large_or_repeated_keys(tmp_path):
    own = shop.tables()
    own["customers"]["num_orders"] = np.arange(40) % 7 + 1
    own["customers"]["city_code"] = own["customers"].city
    own["cities"] = pd.DataFrame({"city_code": ["Oslo", "Rome", "Kyiv"], "size": [1, 2, 3]})
    for name in "customers", "orders", "wishes":
        own[name]["customer_id"] = (own[name].customer_id + 10**11).astype(float)
    dataset = jgraph.load(save(own, tmp_path / "parquet"), label_column="customers.city")
    assert "num_orders" in columns_of(dataset, "customers") and "cities" not in dataset.graph.nodes
    assert dataset.ids[0] == "100000000005"
    assert len(pairs(dataset, "orders", "customer_id", "customers")) == 895
    own["customers"] = own["customers"].iloc[[0, *range(40)]]
    with pytest.raises(InputError, match="'100000000005' is there twice"):
        jgraph.load(save(own, tmp_path / "csv"), **SEGMENT)


def test_new_data_that_cannot_be_read_is_refused(tmp_path):
    own = shop.tables()
    stored = timed(tmp_path, own).encodings
    for name, cells in {"placed_at": "01/31/24", "rating": "12 kr"}.items():
        new = save(own | {"orders": own["orders"].assign(**{name: cells})}, tmp_path / name)
        with pytest.raises(InputError, match=f"the column {name} must hold"):
            read_source(new, TableOptions(), encodings=stored)


def test_a_graphs_column_with_a_dot_names_no_table(tmp_path):
    pd.DataFrame({"source": [1, 2], "target": [2, 3]}).to_csv(tmp_path / "edges.csv", index=False)
    saved(pd.DataFrame({"id": [1, 2, 3], "node.type": list("aba")}), tmp_path / "node.csv")
    assert jgraph.load(tmp_path, label_column="node.type").labels.tolist() == [0, 1, 0]


def test_formula_1_is_read_as_it_is(real_data):
    dataset = jgraph.load(real_data / "f1", labels=real_data / "f1/tasks/driver-top3.csv.gz")
    assert [mask.sum() for mask in dataset.splits.values()] == [1353, 588, 726]
    parents = {
        name: {one["table"] for one in own["foreign_keys"]}
        for name, own in keys_of(dataset).items()
    }
    assert parents["results"] == {"races", "drivers", "constructors", "status"}
    assert sum(map(len, parents.values())) == 14
    assert {name: own["time"] for name, own in keys_of(dataset).items() if own["time"]} == {
        "races": "date"
    }
    assert np.isfinite(dataset.timeline.known_from["results"]).sum() == 26_080
