"""What experiments share: training runs that are not kept, and where the table and plot go."""

import itertools
import tempfile
from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from jgraph.training.loop import Job, Progress, fit
from jgraph.training.run_folder import Row, RunFolder, folder_for

_TABLE, _PLOT = "table.csv", "plot.png"
CURVES = "curves.csv"


def new_folder(out: Path | None, experiment: str) -> Path:
    """`out`, or else results/EXPERIMENT-N. Earlier results are never overwritten."""
    if out is None:
        numbered = (Path("results") / f"{experiment}-{number}" for number in itertools.count(1))
        out = next(path for path in numbered if not path.exists())
    return folder_for(out, [_TABLE, _PLOT, CURVES])


def train_aside(job: Job, epochs: int, eval_every: int) -> tuple[Progress, list[Row]]:
    """Train in a folder that is thrown away. The job is left with its best model."""
    with tempfile.TemporaryDirectory() as folder:
        every: dict[str, Any] = {"eval_every": eval_every, "checkpoint_every": epochs}
        return fit(job, RunFolder(Path(folder)), epochs=epochs, progress_bar=False, **every)


def write_report(folder: Path, title: str, table: pd.DataFrame, figure: Figure) -> None:
    table.to_csv(folder / _TABLE, index=False)
    figure.suptitle(title, fontsize="medium", parse_math=False)
    figure.savefig(folder / _PLOT, dpi=110)
    print(title, table.to_string(index=False, float_format="{:.4g}".format), sep="\n")
    print(f"Saved {_TABLE} and {_PLOT} in {folder}")
