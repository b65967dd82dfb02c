"""What experiments share: training runs that are not kept, and where the table and plot go."""

import itertools
from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from jgraph.training.loop import Loop, Trainer
from jgraph.training.objective import Row
from jgraph.training.run_folder import Duration, folder_for

_TABLE, _PLOT = "table.csv", "plot.png"
CURVES = "curves.csv"


def new_folder(out: Path | None, experiment: str) -> Path:
    """`out`, or else results/EXPERIMENT-N. Earlier results are never overwritten."""
    if out is None:
        numbered = (Path("results") / f"{experiment}-{number}" for number in itertools.count(1))
        out = next(path for path in numbered if not path.exists())
    return folder_for(out, [_TABLE, _PLOT, CURVES])


def train_aside(trainer: Trainer, epochs: int, eval_every: int) -> tuple[dict[str, Any], list[Row]]:
    """The result and the history of a run without a folder. The trainer keeps its best model."""
    loop = Loop(trainer, Duration(epochs, eval_every=eval_every))
    return loop.run({}, shown=False), loop.rows


def write_report(folder: Path, title: str, table: pd.DataFrame, figure: Figure) -> None:
    table.to_csv(folder / _TABLE, index=False)
    figure.suptitle(title, fontsize="medium", parse_math=False)
    figure.savefig(folder / _PLOT, dpi=110)
    print(title, table.to_string(index=False, float_format="{:.4g}".format), sep="\n")
    print(f"Saved {_TABLE} and {_PLOT} in {folder}")
