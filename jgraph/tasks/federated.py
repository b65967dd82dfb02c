"""Training one model on simulated clients, by FedAvg or FedDCT."""

import contextlib
import sys
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
from flax import nnx

from jgraph.data import Dataset
from jgraph.data.datasets.cifar import Images
from jgraph.errors import InputError
from jgraph.tasks import run as running
from jgraph.tasks.client_costs import client_costs
from jgraph.tasks.examples import Examples, ImageExamples
from jgraph.tasks.federated_job import FederatedJob
from jgraph.tasks.federated_settings import Config
from jgraph.tasks.graph_data import GraphDataSettings
from jgraph.tasks.graph_examples import GraphExamples, NodeExamples
from jgraph.tasks.intake import Intake
from jgraph.tasks.node_data import DataSettings
from jgraph.tasks.predictor import Signature
from jgraph.tasks.presets import FEDERATED_PRESETS, from_preset
from jgraph.tasks.saved import SavedRun
from jgraph.training.boards import Boards
from jgraph.training.holder import Holder
from jgraph.training.run_folder import Row, RunFolder

__all__ = ["Config", "Result", "preset", "run"]


@dataclass(frozen=True)
class Result(running.Result):
    """An epoch is a round, and a score is the ensemble's top-1 accuracy."""

    test_top5: float | None
    members: list[Row]
    """Each member's `top1` and `top5` on the test split, if there are several."""
    client_memory_bytes: int
    client_traffic_bytes: int
    """What a client would send and receive in a round that it takes part in."""


def preset(name: str, /, **settings: Any) -> Config:
    """A preset's settings, overridden by those given."""
    return from_preset(Config, FEDERATED_PRESETS, name, settings)


def run(config: Config) -> Result:
    """Train, or resume, the run in `config.out`."""
    config.device_count(config.layout == "single")  # Before the kernels start JAX.
    with config.use_kernels(), contextlib.ExitStack() as stack:
        source = load(config)
        examples = plan(source, config)
        examples.make_member(nnx.Rngs(0))  # Wrong sizes are refused before a folder is made.

        def make_job() -> FederatedJob:
            job = FederatedJob(examples)
            if config.progress:
                print(examples.dataset.describe(), file=sys.stderr)
            boards = Boards(RunFolder(config.out).path, None, asdict(config))
            job.boards = stack.enter_context(contextlib.closing(boards))
            return job

        planned = running.Plan(make_job, _intake(source, examples))
        return running.train("federated", examples.config, source, planned, Result, _tested)


def load(config: Config) -> Dataset | Images:
    return config.read(target=config.target, split_index=config.split_index)


def plan(source: Dataset | Images, config: Config) -> Examples:
    """Check the settings against the data, and deal it to the clients."""
    return _examples(source, config.checked(source.level))


def _examples(source: Dataset | Images, config: Config) -> Examples:
    if isinstance(source, Images):
        return ImageExamples(config.with_split(source, config.seed), config)
    kind = GraphExamples if source.level == "graphs" else NodeExamples
    return kind(data_settings(config, source.level).prepare(source, config.seed), config)


def data_settings(config: Config, level: str) -> GraphDataSettings | DataSettings:
    common: Any = {"data": config.data, "split": config.split, "undirected": config.undirected}
    if level == "graphs":
        return GraphDataSettings(**common)
    return DataSettings(**common, unit_rows=config.unit_rows)


def _intake(source: Dataset | Images, examples: Any) -> Intake:
    if isinstance(source, Dataset):
        known = {"signature": examples.signature, "attention": examples.config.attention}
        return Intake.of(source, examples.dataset, **known)
    return Intake(
        signature=Signature("images", 3, source.classes, 0, None, 0, None),
        class_names=None if source.class_names is None else list(source.class_names),
        scaling=np.stack(examples.moments).tolist(),
    )


def saved_scores(saved: SavedRun, **files: Any) -> tuple[str, Row]:
    """The data's name, and the scores of a run's best model on it, without training."""
    trained = saved.settings(Config)
    config = replace(trained, **files, layout="single", devices=1)
    source = load(config)
    if source.digest() != saved.data_digest:
        raise InputError(f"{saved.path} was trained on other data ({trained.data})")
    job = FederatedJob(_examples(source, config))
    saved.restore(model := job.learner.model())
    job.learner.state = Holder(model).state
    return source.name, job.scores("val") | job.scores("test")


def _tested(job: FederatedJob) -> dict[str, Any]:
    scores = job.scores("test")
    members = [
        {top: scores[f"test_{top}/{member}"] for top in ("top1", "top5")}
        for member in range(job.config.split_factor)
        if f"test_top1/{member}" in scores
    ]
    fields = {"test_score": scores["test_score"], "test_top5": scores["test_top5"]}
    return fields | {"members": members} | client_costs(job.examples, job.learner.model().first())
