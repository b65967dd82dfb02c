"""What `fit` returns."""

import base64
import html
import io
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from jgraph.loaders import Loader
from jgraph.training.loggers import COLUMNS
from jgraph.training.objective import Row
from jgraph.training.plot import plot_curves
from jgraph.training.result import in_words

if TYPE_CHECKING:
    import pandas as pd


class Run:
    """A trained model and its scores, as `fit` returns them. A notebook shows its curves.

    `model` is the best epoch's model, in evaluation mode. `train_score`, `val_score` and
    `test_score` are its scores in the monitored `metric`, or None for a split without rows.
    `scores` has every metric on every split, `per_class` each class's precision, recall and F1, and
    `best_epoch` counts from 1. `result` is all that result.json holds.

    Of several seeds, `runs` has each one's own run, the scores are means, `test_deviation` is the
    standard deviation, and `model` and `history` are those of the best seed on validation.
    """

    def __init__(
        self,
        model: Any,
        result: dict[str, Any],
        rows: Sequence[Row],
        loader: Loader,
        runs: Sequence["Run"] = (),
    ) -> None:
        self.model, self.result, self.runs = model, result, list(runs)
        self.metric: str = result["metric"]
        self.train_score: float | None = result["train_score"]
        self.val_score: float | None = result["val_score"]
        self.test_score: float | None = result["test_score"]
        self.test_deviation: float | None = result.get("test_deviation")
        self.best_epoch: int = result["best_epoch"]
        self.scores: dict[str, Row] = result["scores"]
        self.per_class: dict[str, dict[str, Row]] = result["per_class"]
        self._rows, self._loader = rows, loader

    @property
    def history(self) -> "pd.DataFrame":
        """A row for each epoch, with the columns of metrics.csv."""
        import pandas as pd

        columns = dict.fromkeys([*COLUMNS, *(name for row in self._rows for name in row)])
        table = pd.DataFrame(self._rows, columns=[n for n in columns if not n.startswith("test_")])
        return table.astype(dict.fromkeys(["train_score", "val_score", "val_loss"], float))

    def __repr__(self) -> str:
        length = f"epoch {self.best_epoch} of {self.result['epochs']}"
        which = f"mean of {len(self.runs)} seeds" if self.runs else length
        return f"Run on {self.result['data']}, {which}, {in_words(self.result)}"

    def _repr_html_(self) -> str:
        import pandas as pd

        plot_curves(self._rows, self.metric, picture := io.BytesIO())
        source = f"data:image/png;base64,{base64.b64encode(picture.getvalue()).decode()}"
        table = pd.DataFrame(self.scores).to_html(float_format="{:.4g}".format)
        return f'<p>{html.escape(repr(self))}</p>{table}<img src="{source}" alt="The curves">'
