"""Training one model on simulated clients, by FedAvg or FedDCT."""

import sys
import warnings
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from flax import nnx

from jgraph.config.cluster import OWN_SETTINGS
from jgraph.config.data import FileSettings
from jgraph.config.fields import naming_flags
from jgraph.config.model import READING_EDGES
from jgraph.config.parallel import (
    device_count,
    use_kernels,
)
from jgraph.data import Dataset
from jgraph.data.images import Images
from jgraph.data.schema import DataSchema, Signature
from jgraph.data.transforms.pipeline import GraphSetPipeline, NodePipeline
from jgraph.errors import InputError
from jgraph.inference.forward import Inference
from jgraph.inference.saved_run import SavedRun
from jgraph.tasks import sources
from jgraph.tasks.federated.config import Config, checked, image_side, without_effect
from jgraph.tasks.federated.defaults import AwaitingData, for_level
from jgraph.tasks.federated.examples import Examples
from jgraph.tasks.federated.graph_examples import GraphExamples, NodeExamples
from jgraph.tasks.federated.image_examples import ImageExamples
from jgraph.tasks.federated.trainer import FederatedTrainer
from jgraph.tasks.federated.voting import ImageInference, Voting
from jgraph.tasks.job import Task, finished
from jgraph.tasks.presets.choosing import DEFAULT, from_preset
from jgraph.tasks.presets.federated import FEDERATED_PRESETS
from jgraph.training import result
from jgraph.training.loop import Loop
from jgraph.training.objective import Row
from jgraph.training.run_folder import Duration, StoredRun
from jgraph.training.train_state import TrainState

__all__ = ["Config", "Result", "preset", "run"]

_KEPT_CHECKPOINTS = 5


@dataclass(frozen=True)
class Result(result.Result):
    """An epoch is a round, and a score is the ensemble's top-1 accuracy."""

    test_top5: float | None
    members: list[Row]
    """Each member's `top1` and `top5` on the test split, if there are several."""
    client_memory_bytes: int
    client_traffic_bytes: int
    """What a client would send and receive in a round that it takes part in."""


def preset(name: str, /, **settings: Any) -> Config:
    """A preset's settings, overridden by those given.

    Those of `default` depend on the data, so `run` fills them in once it has read that.
    """
    if name == DEFAULT:
        return AwaitingData(**settings, given=tuple(sorted(settings.keys() - OWN_SETTINGS)))
    return from_preset(Config, without_effect, FEDERATED_PRESETS, name, settings)


def run(config: Config) -> Result:
    """Train, or resume, the run in `config.out`."""
    device_count(config, config.layout == "single")  # Before the kernels start JAX.
    with use_kernels(config), naming_flags(config):
        source = load(config)
        examples = deal(source, config, StoredRun(config.out).saved_epochs() > 0)
        examples.make_member(nnx.Rngs(0))  # Wrong sizes are refused before a folder is made.
        config, task = examples.config, Task("federated", source, Result, _KEPT_CHECKPOINTS)
        folder = task.folder(config, _schema(source, examples))
        duration = Duration(
            config.rounds, None, config.eval_every, config.checkpoint_every, "rounds"
        )
        if stored := finished(folder, duration, config.progress):
            return Result(**stored)
        if config.progress:
            print(examples.dataset.describe(), file=sys.stderr)
        described = {"data": source.name, "layout": config.layout, "devices": config.devices}
        loop = Loop(FederatedTrainer(examples), duration, folder)
        return Result(**loop.run(described, config.progress))


def load(config: Config) -> Dataset | Images:
    if (images := own_images(config, labelled=True)) is None:
        return sources.read_for_run(
            config, config.out, target=config.target, split_index=config.split_index
        )
    if config.split_index or config.target not in (None, "classes"):
        raise InputError(
            f"the images of {config.data} have one split, and their labels are classes"
        )
    return images


def own_images(files: FileSettings, labelled: bool) -> Images | None:
    """None if the data is no folder, archive or table of image files."""
    from jgraph.data.io.images.read import read_images  # It loads pandas.

    return read_images(files.data, files, labelled)


def deal(source: Dataset | Images, config: Config, is_resumed: bool = False) -> Examples:
    """Check the settings against the data, and deal it to the clients."""
    config = for_level(config, source.level)
    if config.model is None and isinstance(source, Images) and source.ids is not None:
        config = replace(config, model="resnet18")
    return _examples(source, checked(config, source.level), is_resumed)


def _examples(source: Dataset | Images, config: Config, is_resumed: bool) -> Examples:
    if isinstance(source, Images):
        images = sources.with_split(source, config, config.seed, config.out)
        return ImageExamples(images, config, is_resumed)
    dataset, steps = (
        sources.with_split(source, config, config.seed, config.out),
        _pipeline(config, source.level),
    )
    if isinstance(steps, GraphSetPipeline):
        if config.model in READING_EDGES and dataset.graph.edges is not None:
            message = f"in federated training, {config.model} does not read the edge features"
            warnings.warn(message, stacklevel=1)
        return GraphExamples(steps(sources.with_stored_scaling(dataset, config.out)), config)
    return NodeExamples(steps.transform(dataset), config)


def _pipeline(config: Config, level: str) -> GraphSetPipeline | NodePipeline:
    if level == "graphs":
        return GraphSetPipeline(undirected=config.undirected)
    return NodePipeline(
        without_features="degrees",
        undirected=config.undirected,
        unit_rows=config.unit_rows,
        rescale=config.rescale,
    )


def _schema(source: Dataset | Images, examples: Any) -> DataSchema:
    if isinstance(source, Dataset):
        return DataSchema.of(
            source, examples.dataset, examples.signature, examples.config.attention
        )
    return DataSchema(
        signature=Signature("images", 3, source.classes, 0, None, 0, None),
        class_names=None if source.class_names is None else list(source.class_names),
        scaling=np.stack(examples.moments).tolist(),
    )


def inference(saved: SavedRun) -> Inference:
    trained, signature = saved.settings(Config), saved.schema.signature
    assert signature is not None
    make_model = partial(Voting, saved, trained)
    if signature.level == "images":
        return ImageInference(
            saved.schema, make_model, batch_size=trained.eval_batch_size, side=image_side(trained)
        )
    size = trained.batch_size if signature.level == "graphs" else None
    return Inference(
        saved.schema, make_model, _pipeline(trained, signature.level), size, trained.heads
    )


def saved_scores(saved: SavedRun, **files: Any) -> tuple[str, Row]:
    """The data's name, and the scores of a run's best model on it, without training."""
    trained = saved.settings(Config)
    config = replace(trained, **files, layout="single", devices=1, out=saved.path)
    source = load(config)
    if source.digest() != saved.data_digest:
        raise InputError(f"{saved.path} was trained on other data ({trained.data})")
    trainer = FederatedTrainer(_examples(source, config, is_resumed=True))
    saved.restore(model := trainer.train_state.model())
    trainer.train_state.state = TrainState(model).state
    return source.name, trainer.scores("val") | trainer.scores("test")
