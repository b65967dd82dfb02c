"""A small shop's database, and its customers' labels at several times, in each format."""

import sqlite3
from contextlib import closing

import duckdb
import numpy as np
import pandas as pd

DECLARED = {
    "customers": "customer_id INTEGER PRIMARY KEY, city TEXT, spend DOUBLE, segment TEXT",
    "products": "id TEXT PRIMARY KEY, price DOUBLE, tags TEXT",
    "orders": "order_id INTEGER PRIMARY KEY, customer_id INTEGER REFERENCES customers, "
    "placed_at TIMESTAMP, shipped DATE, rating DOUBLE",
    "lines": "order_id INTEGER REFERENCES orders, line INTEGER, "
    "product_id TEXT REFERENCES products (id), quantity INTEGER, PRIMARY KEY (order_id, line)",
    "returns": "order_id INTEGER, line INTEGER, reason TEXT, "
    "FOREIGN KEY (order_id, line) REFERENCES lines (order_id, line)",
    "wishes": "customer_id INTEGER REFERENCES customers, product_id TEXT REFERENCES products",
}
START = pd.Timestamp("2023-01-01")


def tables(seed=0):
    rng = np.random.default_rng(seed)
    customers = pd.DataFrame({"customer_id": np.arange(40) * 3 + 5})
    customers["city"] = rng.choice(["Oslo", "Rome", "Kyiv"], 40)
    customers["spend"] = rng.normal(50, 20, 40).round(2)
    customers["segment"] = np.where(np.arange(40) % 2, "gold", "plain")
    products = pd.DataFrame({"id": [f"p{n}" for n in range(12)], "price": np.arange(12) * 2.5 + 1})
    products["tags"] = rng.choice(["a|b", "b", "a|c|d"], 12)
    buyers = rng.integers(40, size=900)
    orders = pd.DataFrame({"order_id": rng.permutation(900) + 1})
    orders["customer_id"] = pd.array(customers.customer_id.to_numpy()[buyers], "Int64")
    orders.loc[:4, "customer_id"] = pd.NA
    orders["placed_at"] = START + pd.to_timedelta(rng.integers(1, 360 * 86_400, 900), "s")
    orders["shipped"] = (orders.placed_at + pd.to_timedelta(rng.integers(1, 40, 900), "D")).dt.date
    orders["rating"] = (3 * (buyers % 2) + rng.normal(1, 0.5, 900)).round(1)
    lines = pd.DataFrame({"order_id": orders.order_id.repeat(2).to_numpy(), "line": [1, 2] * 900})
    lines["product_id"] = rng.choice(products.id, 1800)
    lines["quantity"] = rng.integers(1, 5, 1800)
    returns = lines[["order_id", "line"]].sample(100, random_state=seed, replace=True)
    returns["reason"] = rng.choice(["broken", "late"], 100)
    wishes = pd.DataFrame({"customer_id": customers.customer_id.repeat(2).to_numpy()})
    wishes["product_id"] = [f"p{n % 12}" for n in range(80)]
    return dict(zip(DECLARED, [customers, products, orders, lines, returns, wishes], strict=True))


def labels(own):
    """Whether a customer's next order is rated well, which only the earlier orders tell."""
    times = [START + pd.Timedelta(days=30 * month) for month in range(3, 11)]
    rows = own["customers"][["customer_id"]].merge(pd.DataFrame({"at": times}), how="cross")
    return rows.assign(happy=(rows.customer_id - 5) // 3 % 2)


def save(own, path, declared=DECLARED):
    """As a database if `path` ends in .sqlite or .duckdb, and else by the last word of its name."""
    if path.suffix == ".sqlite":
        with closing(sqlite3.connect(path)) as engine, engine:
            for name, table in own.items():
                engine.execute(f"CREATE TABLE {quoted(name)} ({declared[name]})")
                cells = table.astype(object).where(table.notna(), None)
                cells = cells.map(lambda one: str(one) if hasattr(one, "year") else one)
                rows = [[None if pd.isna(one) else one for one in row] for row in cells.values]
                marks = ", ".join("?" * table.shape[1])
                engine.executemany(f"INSERT INTO {quoted(name)} VALUES ({marks})", rows)
    elif path.suffix == ".duckdb":
        with duckdb.connect(path) as engine:
            for name, table in own.items():
                engine.execute(f"CREATE TABLE {quoted(name)} ({declared[name]})")
                engine.register("given", table)
                engine.execute(f"INSERT INTO {quoted(name)} SELECT * FROM given")
    elif path.suffix == ".xlsx":
        with pd.ExcelWriter(path) as writer:
            for name, table in own.items():
                table.to_excel(writer, sheet_name=name, index=False)
    else:
        path.mkdir()
        for name, table in own.items():
            if path.name.endswith("parquet"):
                table.to_parquet(path / f"{name}.parquet", index=False)
            else:
                table.to_csv(path / f"{name}.csv", index=False)
    return path


def saved(table, path):
    table.to_csv(path, index=False)
    return path


def quoted(name):
    return '"' + name.replace('"', '""') + '"'
