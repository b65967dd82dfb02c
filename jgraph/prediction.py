"""`python -m jgraph predict` as one call."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jgraph.data import Dataset

if TYPE_CHECKING:
    import pandas as pd


def predict(
    run: str | os.PathLike[str],
    data: Dataset | str | os.PathLike[str] | None = None,
    *,
    out: str | os.PathLike[str] | None = None,
    **settings: Any,
) -> "pd.DataFrame":
    """A saved run's predictions, under the data's own ids and class names.

    Args:
        run: the folder of a run of any task.
        data: what `load` takes, or a `Dataset` of arrays; by default the training data.
        out: a file to write them to as well.
        settings: the command's other flags, such as `edges`, `features`, `layout` and `top`.
    """
    # Importing jgraph stays quick without these.
    from jgraph.tasks import predict as task
    from jgraph.tasks import predictions

    dataset, source = (data, "") if isinstance(data, Dataset) else (None, os.fspath(data or ""))
    settings.setdefault("progress", False)
    config = task.Config(run=Path(run), data=source, **settings)
    files = None if out is None else predictions.files_of(Path(out), config.overwrite)
    table = task.table(config, dataset)
    if files is not None:
        predictions.write(table, files)
    return table
