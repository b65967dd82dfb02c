"""RelBench's Formula 1 tasks, beside LightGBM on aggregated rows and the mean of ten races."""

import shutil
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy.stats
import tyro

import jgraph
from jgraph.tasks import nodes

FROZEN_AT = {"val": "2005-01-01", "test": "2010-01-01"}
_HISTORIES = "results", "qualifying", "driver_standings"
_WINDOWS = 1, 3, 10, 30

Scores = dict[tuple[str, str], float]
"""By history, which is `frozen` or `current`, and by split."""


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
    methods: tuple[str, ...] = ("rule", "lightgbm", "jgraph"),
    seeds: int = 5,
    splits: tuple[str, ...] = ("val", "test"),
) -> None:
    """Print each method's mean score and its deviation. lightgbm needs the `peers` extra.

    With `current` history a row sees all races before its date. With `frozen` history it sees none
    after its split began, as in RelBench. Both are scored with one model, chosen on validation.

    Args:
        data: a folder with f1/, whose tasks are in f1/tasks.
        tasks: those to run.
        methods: those to compare.
        seeds: how many seeds, from 0.
        splits: those whose scores are shown.
    """
    functions = {"rule": with_rule, "lightgbm": with_lightgbm, "jgraph": with_jgraph}
    for task in tasks:
        for method in methods:
            start, count = time.perf_counter(), 1 if method == "rule" else seeds
            runs = pd.DataFrame(functions[method](data / "f1", task, seed) for seed in range(count))
            shown = [
                f"{history} {split} {own.mean():.4f} ± {own.std(ddof=0):.4f}"
                for (history, split), own in runs.items()
                if split in splits
            ]
            seconds = (time.perf_counter() - start) / count
            print(f"{task}, {method}: {'; '.join(shown)}; {seconds:.0f} s a seed", flush=True)


def with_jgraph(folder: Path, task: str, seed: int, **settings: Any) -> Scores:
    with tempfile.TemporaryDirectory() as scratch:
        out, labels = Path(scratch) / "run", _path_of(folder, task)
        given = {"metric": TASKS[task].metric, "seed": seed, "devices": 1, "progress": False}
        nodes.run(nodes.preset("default", data=folder, labels=labels, out=out, **given | settings))

        def predicted(rows: pd.DataFrame, until: str | None) -> np.ndarray:
            rows.to_csv(asked := Path(scratch) / "asked.csv", index=False)
            database = folder if until is None else _cut(folder, until, Path(scratch) / until)
            table = jgraph.predict(out, database, labels=asked, devices=1)
            return table["p_1" if "p_1" in table else "prediction"].to_numpy()

        return _scores(folder, task, predicted)


def with_rule(folder: Path, task: str, seed: int) -> Scores:
    """A driver without a history gets the mean of all rows that were known."""
    histories, own = _histories(folder), TASKS[task]

    def predicted(rows: pd.DataFrame, until: str | None) -> np.ndarray:
        known = histories[own.table].query("date < @FROZEN_AT['val']")[own.column].mean()
        means = _aggregated(histories, rows, until)[f"{own.table}.{own.column}.10"]
        return means.fillna(known).to_numpy()

    return _scores(folder, task, predicted)


def with_lightgbm(folder: Path, task: str, seed: int) -> Scores:
    """The best of a few sizes of tree, each stopped early on the validation rows."""
    import lightgbm

    histories, own = _histories(folder), TASKS[task]
    rows = pd.read_csv(_path_of(folder, task), parse_dates=["date"])
    born = pd.read_csv(folder / "drivers.csv.gz", parse_dates=["dob"]).set_index("driverId").dob

    def features(rows: pd.DataFrame, until: str | None = None) -> pd.DataFrame:
        age = (rows.date - rows.driverId.map(born)).dt.days.to_numpy()
        return _aggregated(histories, rows, until).assign(age=age, month=rows.date.dt.month.values)

    parts = [rows[rows.split == name] for name in ("train", "valid")]
    train, val = (lightgbm.Dataset(features(part), part[own.label]) for part in parts)
    objective, metric = ("l1", "l1") if own.metric == "mae" else ("binary", "auc")
    settings = {"objective": objective, "metric": metric, "learning_rate": 0.03, "seed": seed}
    settings |= {"feature_fraction": 0.5, "bagging_fraction": 0.8, "bagging_freq": 1, "verbose": -1}
    stop = [lightgbm.early_stopping(100, verbose=False)]
    models = [
        lightgbm.train(settings | {"num_leaves": leaves}, train, 2000, [val], callbacks=stop)
        for leaves in (4, 12, 31)
    ]
    sign = 1 if own.metric == "mae" else -1
    best = min(models, key=lambda model: sign * model.best_score["valid_0"][metric])
    return _scores(
        folder, task, lambda rows, until: np.asarray(best.predict(features(rows, until)))
    )


def roc_auc(labels: np.ndarray, scores: np.ndarray) -> float:
    positive, negative = scores[labels == 1], scores[labels == 0]
    return scipy.stats.mannwhitneyu(positive, negative).statistic / positive.size / negative.size


def _path_of(folder: Path, task: str) -> Path:
    return folder / "tasks" / f"driver-{task}.csv.gz"


def _scores(
    folder: Path, task: str, predicted: Callable[[pd.DataFrame, str | None], np.ndarray]
) -> Scores:
    rows = pd.read_csv(_path_of(folder, task), parse_dates=["date"]).query("split != 'train'")
    split = rows.split.replace("valid", "val").to_numpy()
    current, scores = predicted(rows, None), {}
    for name, until in FROZEN_AT.items():
        labels = rows[TASKS[task].label].to_numpy()[split == name]
        frozen = predicted(rows[split == name], until)
        for history, found in ("frozen", frozen), ("current", current[split == name]):
            is_value = TASKS[task].metric == "mae"
            score = np.abs(found - labels).mean() if is_value else roc_auc(labels, found)
            scores[history, name] = float(score)
    return dict(sorted(scores.items()))


def _cut(folder: Path, until: str, out: Path) -> Path:
    """A copy without the races from that day on, and without their rows in other tables."""
    out.mkdir()
    races = pd.read_csv(folder / "races.csv.gz", dtype=str)
    for path in folder.glob("*.csv.gz"):
        table = pd.read_csv(path, dtype=str, keep_default_na=False)
        if "raceId" in table:
            table[table.raceId.isin(races.raceId[races.date < until])].to_csv(
                out / path.name, index=False
            )
        else:
            shutil.copy(path, out)
    return out


def _histories(folder: Path) -> dict[str, pd.DataFrame]:
    """The drivers' rows with their dates, and with their teams' standings after that race."""

    def read(name: str) -> pd.DataFrame:
        return pd.read_csv(folder / f"{name}.csv.gz", na_values=[r"\N"])

    dates = pd.to_datetime(read("races").set_index("raceId").date)
    tables = {name: read(name) for name in _HISTORIES}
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


def _aggregated(
    histories: dict[str, pd.DataFrame], rows: pd.DataFrame, until: str | None
) -> pd.DataFrame:
    """Each number's mean over a driver's last few rows, how many there are, and the last one's age."""
    asked = rows[["driverId", "date"]].reset_index(drop=True).reset_index().sort_values("date")
    found = []
    for name, history in histories.items():
        history = history if until is None else history[history.date < until]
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
