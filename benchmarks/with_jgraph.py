"""The step of `python -m jgraph nodes`, on one device."""

from collections.abc import Callable
from pathlib import Path

import jgraph
from benchmarks.cases import DROPOUT, LEARNING_RATE, Case
from jgraph.tasks import nodes


def prepare(case: Case, data: Path) -> Callable[[], float]:
    config = nodes.Config(
        data=str(data),
        model=case.model,  # type: ignore[arg-type]
        layers=case.layers,
        hidden=case.hidden,
        dropout=DROPOUT,
        lr=LEARNING_RATE,
        weight_decay=0,
        layout="single",
    )
    dataset = jgraph.load(data)
    job = nodes.NodeJob(dataset, config.make_model(dataset.width, dataset.classes, 0), config)
    return lambda: job.train(1)["loss"] or 0.0
