"""RelBench's Formula 1 tasks, beside LightGBM on aggregated rows and the mean of ten races."""

import itertools
import tempfile
import time
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
import scipy.stats
import tyro

from jgraph.tasks import nodes

History = Literal["frozen", "current"]
Scores = tuple[float, float]
"""On the validation rows, and on the test rows."""

_FROZEN_IN = {"valid": 2005, "test": 2010}
_MOST_YEARS_BACK = 4
_TABLES = "results", "qualifying", "driver_standings"
_WINDOWS = 1, 3, 10, 30


class Task(NamedTuple):
    label: str
    metric: str
    table: str
    column: str
    """Of that table. The rule is its mean over the last ten races."""


TASKS = {
    "dnf": Task("did_not_finish", "roc_auc", "results", "unfinished"),
    "top3": Task("qualifying", "roc_auc", "qualifying", "ahead"),
    "position": Task("position", "mae", "results", "positionOrder"),
}


def main(
    data: Path,
    tasks: tuple[str, ...] = tuple(TASKS),
    histories: tuple[History, ...] = ("frozen", "current"),
    methods: tuple[str, ...] = ("rule", "lightgbm", "jgraph"),
    seeds: int = 5,
) -> None:
    """Print each method's mean scores and their deviation. lightgbm needs the `peers` extra.

    Args:
        data: a folder with f1/, whose tasks are in f1/tasks.
        tasks: those to run.
        histories: with `current`, a row sees all races before its date. With `frozen`, a test row
            sees none from 2010 on, as in RelBench, and a validation row none from 2005 on.
        methods: those to compare.
        seeds: how many seeds, from 0.
    """
    functions = {"rule": with_rule, "lightgbm": with_lightgbm, "jgraph": with_jgraph}
    for name, history, method in itertools.product(tasks, histories, methods):
        rows = pd.read_csv(data / "f1" / "tasks" / f"driver-{name}.csv.gz", parse_dates=["date"])
        rows = _backdated(rows) if history == "frozen" else rows
        start, count = time.perf_counter(), 1 if method == "rule" else seeds
        scores = [functions[method](data / "f1", TASKS[name], rows, seed) for seed in range(count)]
        (val, test), deviation = np.mean(scores, 0), np.std(scores, 0)[1]
        print(
            f"{name}, {history}, {method}: validation {val:.4f}, test {test:.4f} "
            f"± {deviation:.4f}; {(time.perf_counter() - start) / count:.0f} s a seed",
            flush=True,
        )


def _backdated(rows: pd.DataFrame) -> pd.DataFrame:
    """Each row is predicted on the day of its freeze. Training rows get ones as long ago."""
    back = np.random.default_rng(0).integers(_MOST_YEARS_BACK + 1, size=len(rows))
    years = rows.split.map(_FROZEN_IN).fillna(rows.date.dt.year - back)
    return rows.assign(date=pd.to_datetime(years.astype(int).astype(str)))


def with_jgraph(folder: Path, task: Task, rows: pd.DataFrame, seed: int) -> Any:
    with tempfile.TemporaryDirectory() as scratch:
        rows.to_csv(labels := Path(scratch) / "labels.csv", index=False)
        given = {"metric": task.metric, "seed": seed, "devices": 1, "progress": False}
        out = Path(scratch) / "run"
        result = nodes.run(nodes.preset("default", data=folder, labels=labels, out=out, **given))
    return result.val_score, result.test_score


def with_rule(folder: Path, task: Task, rows: pd.DataFrame, seed: int) -> Scores:
    """A driver without a history gets the mean of the training years."""
    tables = _tables(folder)
    own = tables[task.table]
    usual = own[task.column][own.date.dt.year < _FROZEN_IN["valid"]].mean()
    means = _aggregated(tables, rows)[f"{task.table}.{task.column}.10"]
    return _scores(task, rows, means.fillna(usual).to_numpy())


def with_lightgbm(folder: Path, task: Task, rows: pd.DataFrame, seed: int) -> Scores:
    """The best of a few sizes of tree, each stopped early on the validation rows."""
    import lightgbm

    born = pd.read_csv(folder / "drivers.csv.gz", parse_dates=["dob"]).set_index("driverId").dob
    age = (rows.date - rows.driverId.map(born)).dt.days
    inputs = _aggregated(_tables(folder), rows).assign(age=age, month=rows.date.dt.month)
    train, val = (
        lightgbm.Dataset(inputs[rows.split == name], rows[task.label][rows.split == name])
        for name in ("train", "valid")
    )
    objective, metric = ("l1", "l1") if task.metric == "mae" else ("binary", "auc")
    settings = {"objective": objective, "metric": metric, "learning_rate": 0.03, "seed": seed}
    settings |= {"feature_fraction": 0.5, "bagging_fraction": 0.8, "bagging_freq": 1, "verbose": -1}
    found = []
    for leaves in 4, 12, 31:
        stop: Any = [lightgbm.early_stopping(100, verbose=False)]
        model = lightgbm.train(
            settings | {"num_leaves": leaves}, train, 2000, [val], callbacks=stop
        )
        found.append(_scores(task, rows, np.asarray(model.predict(inputs))))
    return (min if task.metric == "mae" else max)(found, key=lambda scores: scores[0])


def roc_auc(labels: np.ndarray, scores: np.ndarray) -> float:
    positive, negative = scores[labels == 1], scores[labels == 0]
    return scipy.stats.mannwhitneyu(positive, negative).statistic / positive.size / negative.size


def _scores(task: Task, rows: pd.DataFrame, predicted: np.ndarray) -> Scores:
    def score(split: str) -> float:
        labels, own = (
            rows[task.label][rows.split == split].to_numpy(),
            predicted[rows.split == split],
        )
        return np.abs(own - labels).mean() if task.metric == "mae" else roc_auc(labels, own)

    return score("valid"), score("test")


def _tables(folder: Path) -> dict[str, pd.DataFrame]:
    """The drivers' rows with their dates, and with their teams' standings after that race."""

    def read(name: str) -> pd.DataFrame:
        return pd.read_csv(folder / f"{name}.csv.gz", na_values=[r"\N"])

    dates = pd.to_datetime(read("races").set_index("raceId").date)
    tables = {name: read(name) for name in _TABLES}
    teams = read("constructor_standings")[["raceId", "constructorId", "position", "points"]]
    tables["results"] = (
        tables["results"]
        .assign(unfinished=lambda rows: 1.0 * (rows.statusId != 1))
        .assign(retired=lambda rows: 1.0 * rows.position.isna())
        .merge(teams, "left", ["raceId", "constructorId"], suffixes=("", "OfTeam"))
    )
    tables["qualifying"] = tables["qualifying"].assign(
        ahead=lambda rows: -rows.position, top3=lambda rows: 1.0 * (rows.position <= 3)
    )
    return {
        name: rows.assign(date=rows.raceId.map(dates)).sort_values("date", kind="stable")
        for name, rows in tables.items()
    }


def _aggregated(tables: dict[str, pd.DataFrame], rows: pd.DataFrame) -> pd.DataFrame:
    """Each number's mean over a driver's last few rows, their count, and the last one's age."""
    asked = rows[["driverId", "date"]].reset_index(drop=True).reset_index().sort_values("date")
    found = []
    for name, history in tables.items():
        numbers = [one for one in history.select_dtypes("number") if not one.endswith("Id")]
        by_driver = history.groupby("driverId")[numbers]
        means = [
            by_driver.rolling(size, min_periods=1).mean().droplevel(0).add_suffix(f".{size}")
            for size in _WINDOWS
        ]
        known = history[["driverId", "date"]].assign(last=history.date, rows=by_driver.cumcount())
        joined = pd.merge_asof(
            asked, known.join(means), on="date", by="driverId", allow_exact_matches=False
        )
        joined = joined.assign(last=(joined.date - joined["last"]).dt.days).set_index("index")
        found.append(joined.drop(columns=["driverId", "date"]).sort_index().add_prefix(f"{name}."))
    return pd.concat(found, axis=1)


if __name__ == "__main__":
    tyro.cli(main)
