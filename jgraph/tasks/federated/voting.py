"""Predicting with a federated run's ensemble."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from flax import nnx
from jax.sharding import NamedSharding, PartitionSpec

from jgraph.data import Dataset
from jgraph.data.collate import in_batches
from jgraph.data.images import Images
from jgraph.distributed.arrays import to_devices
from jgraph.errors import InputError
from jgraph.federated.ensemble import member_logits, vote
from jgraph.inference import tables
from jgraph.inference.forward import Inference, compiled_for_evaluation
from jgraph.inference.saved_run import SavedRun
from jgraph.layers.stacked import Stacked
from jgraph.sharding import Layout
from jgraph.tasks.federated.config import Config
from jgraph.tasks.federated.graph_examples import graph_member
from jgraph.tasks.federated.image_examples import image_member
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


@dataclass(frozen=True, kw_only=True)
class ImageInference(Inference):
    side: int

    def tables(
        self, source: Dataset | Images, layout: Layout, request: Any
    ) -> Iterator[pd.DataFrame]:
        if not isinstance(source, Images):
            raise InputError(f"the model takes images, unlike {source}")
        mesh, (mean, deviation) = getattr(layout, "mesh", None), self.schema.moments
        size = min(self.batch_size or 1, len(source.labels))
        size += -size % (1 if mesh is None else mesh.size)
        by_image = None if mesh is None else NamedSharding(mesh, PartitionSpec(mesh.axis_names))
        logits = compiled_for_evaluation(
            self.make_model(),
            lambda model, x: model((x / 255 - mean) / deviation, jnp.ones(size, bool)),
        )
        rows = np.arange(len(source.labels))
        batches = (pad_to(source.squares(own, self.side), size) for own in in_batches(rows, size))
        found = np.concatenate([logits(to_devices(pixels, by_image)) for pixels in batches])
        ids = rows if source.ids is None else np.array(source.ids, object)
        return iter([tables.of_labels(ids, found[rows], "classes", self.schema.class_names)])
