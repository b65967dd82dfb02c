"""The step of `python -m jgraph nodes`, on one device."""

from collections.abc import Callable
from pathlib import Path

from benchmarks.cases import DROPOUT, LEARNING_RATE, Case
from jgraph.tasks import nodes


def prepare(case: Case, data: Path) -> Callable[[], float]:
    config = nodes.Config(
        data=str(data),
        model=case.model,
        layers=case.layers,
        hidden=case.hidden,
        heads=case.heads,
        dropout=DROPOUT,
        lr=LEARNING_RATE,
        weight_decay=0,
        layout="single",
        progress=False,
    )
    job = nodes.plan(config.load(), config)()
    return lambda: job.train(1)["loss"] or 0.0
