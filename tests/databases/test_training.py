import json

import numpy as np
import pandas as pd
import pytest
from flax import nnx

import jgraph
from jgraph.__main__ import main
from jgraph.data.timeline import WIDTH_OF_A_DATE
from jgraph.loaders import NeighborLoader
from jgraph.sharding import Single
from jgraph.tasks import nodes
from tests.databases import shop
from tests.databases.shop import save, saved
from tests.support import assert_close

SMALL = "--hidden 8 --devices 1 --no-progress"


def without_hint(own):
    return own | {"customers": own["customers"].drop(columns="segment")}


def log_odds(table):
    return np.log(table.p_1 / table.p_0).to_numpy()


def test_a_prediction_by_time_depends_on_no_later_row(tmp_path, capsys):
    own, out = without_hint(shop.tables()), tmp_path / "run"
    labels = shop.labels(own)
    data, given = save(own, tmp_path / "csv"), saved(labels, tmp_path / "y.csv")
    flags = f"nodes --data {data} --labels {given} --out {out} {SMALL} --batch-size 64"
    assert main([*flags.split(), "--fanout", "1", "3", "2", "--epochs", "12", "--lr", "0.02"]) == 0
    assert json.loads(capsys.readouterr().out)["test_score"] > 0.9
    table = jgraph.predict(out, devices=1)
    assert list(table) == ["id", "time", "prediction", "p_0", "p_1"]
    assert table.time.tolist() == labels["at"].astype(str).tolist()

    time = labels["at"].unique()[2]
    is_then = (labels["at"] == time).to_numpy()
    asked = saved(labels[is_then].drop(columns="happy"), tmp_path / "asked.csv")
    orders, lines = own["orders"], own["lines"]
    is_later, rng = orders.placed_at > time, np.random.default_rng(0)
    changed = orders.copy()
    changed.loc[is_later, "rating"] = -50
    changed.loc[is_later, "customer_id"] = rng.permutation(changed.customer_id[is_later].array)
    changed.loc[orders.shipped >= time.date(), "shipped"] = pd.Timestamp("2030-01-01").date()
    other_lines = lines.assign(
        quantity=lines.quantity.mask(lines.order_id.isin(orders.order_id[is_later]), 99)
    )
    is_last = orders.placed_at.between(time - pd.Timedelta(days=20), time)
    variants = {
        "deleted-parquet": {"orders": orders[~is_later]},  # Their lines now dangle.
        "changed": {"orders": changed, "lines": other_lines},
        "earlier": {"orders": orders[~is_last]},
    }
    found = {
        name: log_odds(
            jgraph.predict(out, save(own | one, tmp_path / name), labels=asked, devices=1)
        )
        for name, one in variants.items()
    }
    expected = log_odds(table)[is_then]
    assert np.abs(found.pop("earlier") - expected).max() > 1e-3
    for odds in found.values():
        assert np.abs(odds - expected).max() < 2e-5

    now = jgraph.predict(out, data, devices=2)
    assert len(now) == 40 and pd.Timestamp(now.time[0]) > orders.placed_at.max()
    assert (now.prediction.astype(int) == np.arange(40) % 2).mean() > 0.9
    again = jgraph.load(data, labels=given, schema=out / "schema.json")
    assert again.digest() == json.loads((out / "settings.json").read_bytes())["data_digest"]


def test_a_seed_takes_its_latest_rows_with_their_ages(tmp_path, kernels):
    own = shop.tables()
    labels = shop.labels(own)
    dataset = jgraph.load(save(own, tmp_path / "csv"), labels=saved(labels, tmp_path / "y.csv"))
    loader = NeighborLoader(dataset, (1, 3), batch_size=1)
    loader.setup(nnx.Module(), Single(), 0)
    orders = own["orders"].sort_values("order_id").reset_index(drop=True)
    for batch, _ in zip(loader.epoch(1), range(6), strict=False):
        seed = labels.iloc[int(np.asarray(batch.ids)[np.asarray(batch.mask)][0])]
        past = orders[(orders.customer_id == seed.customer_id) & (orders.placed_at <= seed["at"])]
        rows = batch.graph["orders"]
        ids = np.asarray(rows.node_ids)
        assert sorted(ids[ids >= 0]) == sorted(past.nlargest(3, "placed_at").index)
        days = (seed["at"] - orders.placed_at[ids[ids >= 0]]) / pd.Timedelta(days=1)
        features = np.asarray(rows.nodes)[ids >= 0]
        assert_close(features[:, 3 - 2 * WIDTH_OF_A_DATE], np.exp(-days.to_numpy() / 30))
        is_pending = orders.shipped[ids[ids >= 0]] >= seed["at"].date()
        assert np.array_equal(~features[:, -WIDTH_OF_A_DATE:].any(1), is_pending)


def test_a_column_is_predicted_from_linked_rows_and_for_new_ones(tmp_path):
    own, out = shop.tables(), tmp_path / "run"
    data = save(own, tmp_path / "shop.sqlite")
    flags = f"nodes --data {data} --label-column customers.segment --out {out} {SMALL} --layers 1"
    assert main([*flags.split(), "--epochs", "60", "--lr", "0.03", "--metric", "accuracy"]) == 0
    fresh = without_hint(shop.tables(seed=1))
    fresh["returns"] = fresh["returns"][:0]
    table = jgraph.predict(out, save(fresh, tmp_path / "parquet"), devices=1)
    assert table.id.tolist() == own["customers"].customer_id.astype(str).tolist()
    assert (table.prediction == own["customers"].segment).mean() > 0.85


def test_a_table_whose_only_key_is_predicted_trains_by_itself(tmp_path):
    own = shop.tables()
    orders = own["orders"].assign(customer_id=np.where(own["orders"].rating > 2.5, 5, 8))
    data = save({"customers": own["customers"], "orders": orders}, tmp_path / "csv")
    given = {"label_column": "orders.customer_id", "layers": 1, "epochs": 30, "lr": 0.03}
    config = nodes.preset("default", data=data, out=tmp_path / "run", devices=1, **given)
    assert nodes.run(config).test_score > 0.9


def test_fit_takes_times_only_through_samples_and_predicts_from_its_folder(tmp_path):
    own = shop.tables()
    own = {name: own[name] for name in ("customers", "orders")}
    data, labels = save(own, tmp_path / "csv"), saved(shop.labels(own), tmp_path / "y.csv")
    dataset = jgraph.load(data, labels=labels)
    model = jgraph.models.RGCN(dataset.metadata, 4, 2, rngs=nnx.Rngs(0))
    with pytest.raises(jgraph.InputError, match="would show each its future"):
        jgraph.fit(model, dataset)
    loader = NeighborLoader(dataset, (1, 4), 320)
    run = jgraph.fit(model, loader, epochs=1, out=tmp_path / "run", progress=False)
    stored = jgraph.predict(tmp_path / "run", data, labels=labels, model=model)
    assert_close(stored.p_1.to_numpy(), jgraph.predict(run).p_1.to_numpy())


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model": "sehgnn", "fanout": (1, 2)}, "sehgnn"),
        ({"split": (0.6, 0.2, 0.2)}, "--split would mix earlier and later rows"),
        ({"rescale": True}, "--rescale cannot go with times"),
        ({"model": "gcn"}, "is a typed graph"),
    ],
)
def test_what_would_see_later_rows_is_refused(tmp_path, settings, message):
    own = shop.tables()
    files = {"data": save(own, tmp_path / "csv"), "labels": saved(shop.labels(own), tmp_path / "y")}
    with pytest.raises(jgraph.InputError, match=message):
        nodes.run(nodes.preset("default", out=tmp_path / "run", devices=1, **files | settings))
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("task", ["links", "pretrain", "partition", "graphs"])
def test_other_tasks_refuse_a_database(tmp_path, task, capsys):
    data = save(shop.tables(), tmp_path / "shop.sqlite")
    assert main([task, "--data", str(data), "--out", str(tmp_path / "out")]) == 2
    assert "is a database, which only the task nodes trains on" in capsys.readouterr().err
