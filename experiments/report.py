"""Where an experiment's table and plot go."""

import itertools
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from jgraph import InputError

_TABLE, _PLOT = "table.csv", "plot.png"
CURVES = "curves.csv"


def new_folder(out: Path | None, experiment: str) -> Path:
    """`out`, or else results/EXPERIMENT-N. Earlier results are never overwritten."""
    if out is None:
        numbered = (Path("results") / f"{experiment}-{number}" for number in itertools.count(1))
        out = next(path for path in numbered if not path.exists())
    for name in _TABLE, _PLOT, CURVES:
        if (out / name).exists():
            raise InputError(f"{out / name} exists already; choose another --out")
    try:
        out.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot write to --out {out}: {error.strerror}") from error
    return out


def write_report(folder: Path, title: str, table: pd.DataFrame, figure: Figure) -> None:
    table.to_csv(folder / _TABLE, index=False)
    figure.suptitle(title, fontsize="medium", parse_math=False)
    figure.savefig(folder / _PLOT, dpi=110)
    print(title, table.to_string(index=False, float_format="{:.4g}".format), sep="\n")
    print(f"Saved {_TABLE} and {_PLOT} in {folder}")
