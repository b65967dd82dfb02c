"""Predicting with a federated run's ensemble."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from flax import nnx
from jax.sharding import NamedSharding, PartitionSpec

from jgraph.data import Dataset
from jgraph.data.collate import in_batches
from jgraph.data.datasets.cifar import Images
from jgraph.distributed.arrays import to_devices
from jgraph.errors import InputError
from jgraph.federated.ensemble import member_logits, vote
from jgraph.inference import tables
from jgraph.inference.forward import Inference, compiled_for_evaluation
from jgraph.inference.saved_run import SavedRun
from jgraph.layers.stacked import Stacked
from jgraph.sharding import Layout
from jgraph.tasks.federated.config import Config
from jgraph.tasks.federated.examples import image_member
from jgraph.tasks.federated.graph_examples import graph_member
from jgraph.tile import pad_to


class Voting(nnx.Module):
    """A federated run's ensemble, called like one of its members."""

    def __init__(self, saved: SavedRun, trained: Config) -> None:
        signature, rngs = saved.schema.signature, nnx.Rngs(0)
        assert signature is not None

        def member() -> nnx.Module:
            if signature.level == "images":
                return image_member(trained, signature.outputs, rngs)
            return graph_member(trained, signature, rngs)

        self.members = Stacked([member() for _ in range(trained.split_factor)])
        saved.restore(self.members)
        self.rule = trained.ensemble, trained.softmax_first

    def __call__(self, *inputs: Any) -> jax.Array:
        return vote(member_logits(self.members, lambda member, _: member(*inputs)), *self.rule)


class ImageInference(Inference):
    def table(self, source: Dataset | Images, layout: Layout, request: Any) -> pd.DataFrame:
        if not isinstance(source, Images):
            raise InputError(f"the model takes images, unlike {source}")
        mesh, (mean, deviation) = getattr(layout, "mesh", None), self.schema.moments
        size = self.batch_size or 1
        size += -size % (1 if mesh is None else mesh.size)
        by_image = None if mesh is None else NamedSharding(mesh, PartitionSpec(mesh.axis_names))
        logits = compiled_for_evaluation(
            self.make_model(),
            lambda model, x: model((x / 255 - mean) / deviation, jnp.ones(size, bool)),
        )
        batches = (pad_to(pixels, size) for pixels in in_batches(source.pixels, size))
        found = np.concatenate([logits(to_devices(pixels, by_image)) for pixels in batches])
        rows = np.arange(len(source.pixels))
        return tables.of_labels(rows, found[rows], "classes", self.schema.class_names)
