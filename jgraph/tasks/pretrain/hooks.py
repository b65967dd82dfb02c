"""What pretraining does beside its steps: their figures, and scores of the frozen encoder."""

import resource
import statistics
import sys
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
import optax

from jgraph.config.parallel import make_layout
from jgraph.loaders import Batch
from jgraph.loaders.ego import sample_of
from jgraph.models.self_supervised import SelfSupervised
from jgraph.tasks.pretrain.config import Config, make_embedder
from jgraph.tasks.pretrain.corpus import Aligned
from jgraph.tasks.pretrain.embedder import Embedder
from jgraph.tasks.pretrain.evaluation import Scores, few_shot_scores, probe_scores
from jgraph.training.hooks import Hook
from jgraph.training.loggers import TensorBoardLogger
from jgraph.training.objective import Row
from jgraph.training.train_state import TrainState


class Figures(Hook):
    """Reports the rate, and what each step left in the model's buffers."""

    def __init__(self, model: SelfSupervised, names: Sequence[str], rate: optax.Schedule) -> None:
        self._rate = jax.jit(rate)
        self._terms = model.term_names if len(model.term_names) > 1 else ()
        self._sets = [f"loss/{name}" for name in names] if len(names) > 1 else []

    def on_start(self, state: TrainState) -> None:
        self._state = state
        shares = (name for name in state.state.buffers if name.endswith(".shares"))
        self._gates = [name for name in shares if name.startswith("encoder.")]

    def on_step(self, batch: Batch, values: dict[str, float]) -> None:
        buffers = self._state.state.buffers
        values["rate"] = float(np.asarray(self._rate(_steps(self._state) - 1)))
        report = np.asarray(buffers["report"])
        values |= dict(zip(self._terms, report[:, 0].tolist(), strict=False))
        if self._sets:
            drawn_on = np.unique(sample_of(batch).sources[batch.ids >= 0])
            values |= {self._sets[i]: float(report[:, 1 + i].sum()) for i in drawn_on}
        for name in self._gates:
            layer, shares = name.split(".")[2], np.asarray(buffers[name]).tolist()
            values |= {f"expert_share/{layer}.{i}": share for i, share in enumerate(shares)}

    def on_epoch(self, row: dict[str, Any]) -> None:
        row["memory"] = _peak_megabytes()


class StepLogger(TensorBoardLogger):
    """An epoch is long, so each step is logged, and the epochs under `epoch/`."""

    def on_start(self, state: TrainState) -> None:
        self._state = state

    def on_step(self, batch: Batch, values: dict[str, float]) -> None:
        self.write(_steps(self._state), values)

    def on_epoch(self, row: dict[str, Any]) -> None:
        names = "loss", "waiting", "memory", "seconds", "train_score", "val_score"
        self.write(_steps(self._state), {f"epoch/{name}": row.get(name) for name in names})


class Probes(Hook):
    """The run's scores are the means, over the graphs, of the linear probes' accuracies."""

    metrics = ("accuracy",)

    def __init__(self, graphs: Sequence[Aligned], config: Config) -> None:
        self._graphs, self._config = graphs, config
        self._probed: tuple[Any, dict[str, Scores]] = None, {}

    def on_start(self, state: TrainState) -> None:
        self._state = state

    def evaluate(self) -> Row:
        row: Row = {}
        for split in "train", "val", "test":
            name = f"probe_{split}"
            each = [scores[name] for scores in self._probes().values() if name in scores]
            row[f"{split}_accuracy"] = round(statistics.fmean(each), 6) if each else None
        return row

    def snapshot(self) -> dict[str, Any]:
        return {"in_width": self._graphs[0].features.shape[1]}

    def on_result(self, result: dict[str, Any]) -> None:
        embed, config = self._embedder(), self._config
        result["data"] = ", ".join(one.dataset.name for one in self._graphs)
        result["graphs"] = {
            name: probed | few_shot_scores(config, embed, one, config.seed)
            for (name, probed), one in zip(self._probes().items(), self._graphs, strict=True)
        }

    def _probes(self) -> dict[str, Scores]:
        if self._probed[0] is not (params := self._state.state.params):
            embed, config = self._embedder(), self._config
            scores = {
                one.dataset.name: probe_scores(config, embed, one, config.seed)
                for one in self._graphs
            }
            self._probed = params, scores
        return self._probed[1]

    def _embedder(self) -> Embedder:
        config = self._config
        return make_embedder(
            config, self._state.model().encoder, make_layout(config), config.progress
        )


def _steps(state: TrainState) -> int:
    return int(state.state.buffers["steps"])


def _peak_megabytes() -> float:
    """The first accelerator's, or else the process's."""
    if held := (jax.local_devices()[0].memory_stats() or {}).get("peak_bytes_in_use"):
        return round(held / 1e6)
    unit = 1 if sys.platform == "darwin" else 1024
    return round(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e6)
