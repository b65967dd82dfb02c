"""A trained model's outputs for new data, on any layout."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import jax
import numpy as np
from flax import nnx

from jgraph.config.parallel import LayoutName
from jgraph.config.validate import check_full_attention
from jgraph.data import Dataset, HeteroDataset
from jgraph.data.images import Images
from jgraph.data.io.sources import only_graphs
from jgraph.data.schema import DataSchema, count_rows
from jgraph.data.transforms.pipeline import GraphSetPipeline, NodePipeline
from jgraph.distributed.arrays import to_host
from jgraph.errors import InputError
from jgraph.loaders import Batch, FullBatchLoader, GraphLoader, Loader
from jgraph.loaders.graphs import tokenized_for
from jgraph.models.token_model import token_model_in
from jgraph.sharding import Layout
from jgraph.training.train_state import TrainState

if TYPE_CHECKING:
    import pandas as pd


def _call_on_graph(model: Any, batch: Batch) -> Any:
    return model(batch.graph)


@dataclass(frozen=True)
class Inference:
    """How a run's model is applied. A task whose table is not one of labels subclasses it."""

    schema: DataSchema
    make_model: Callable[[], Any]
    """With the trained variables. It starts JAX, so it is called once the devices are made."""
    pipeline: NodePipeline | GraphSetPipeline | None = None
    """That of training. Without one, the model takes the data as it is."""
    batch_size: int | None = None
    """None if one graph is taken whole."""
    heads: int | None = None
    needs_whole_graph: tuple[str, ...] | None = None
    """Why each process must read all of a partition folder. None if it never reads parts."""
    forward: Callable[[Any, Batch], Any] = _call_on_graph
    """As the `forward` of the loader that it was trained on."""

    own_flags: ClassVar[tuple[str, ...]] = ()
    """The flags of `predict` that only this kind of run takes."""

    @property
    def level(self) -> str:
        return "nodes" if self.schema.signature is None else self.schema.signature.level

    @property
    def sharded_layout(self) -> LayoutName:
        """What `auto` means on several devices."""
        if self.level != "nodes":
            return "batch"
        return "sequence" if self.schema.attention in ("full", "flash") else "halo"

    @property
    def ogb_texts(self) -> bool:
        """Whether the model takes the texts that OGB publishes, in place of a set's features."""
        return False

    def table(self, source: Dataset | Images, layout: Layout, request: Any) -> "pd.DataFrame":
        """`request` has the settings of `predict`."""
        from jgraph.inference import tables  # It loads pandas, which training does not need.

        dataset = only_graphs(source)
        found = self.outputs(dataset, layout)
        if isinstance(dataset, HeteroDataset):  # Files without labels do not tell the model's type.
            dataset = self.schema.admit(dataset, takes_features=False)
        if self.schema.signature and found.shape[1] != self.schema.signature.outputs:
            return tables.of_embeddings(ids_of(dataset), found)  # They are no logits of the labels.
        return tables.of_labels(ids_of(dataset), found, self.schema.target, self.schema.class_names)

    def outputs(self, source: Dataset, layout: Layout) -> np.ndarray:
        """A row for each node or graph, in the data's order."""
        dataset = self.schema.admit(source, self.pipeline is None or self.pipeline.keeps_features)
        count, model = len(dataset.labels), self.make_model()
        dataset = dataset if self.pipeline is None else self.pipeline(dataset)
        loader: Loader = (
            FullBatchLoader(dataset)
            if self.batch_size is None
            else GraphLoader(tokenized_for(model, dataset), self.batch_size)
        )
        if (network := token_model_in(model)) and network.attention == "full":
            sizes, mesh = loader.dataset.graph.n_node, getattr(layout, "mesh", None)
            at_once, devices = min(self.batch_size or 1, len(sizes)), mesh.size if mesh else 1
            name = type(layout).__name__.lower()
            check_full_attention(name, devices, self.heads, at_once, int(sizes.max()))
        loader.setup(model, layout, 0)
        model = TrainState(model, loader._typed_graph()).model()

        def checked(model: Any, batch: Batch) -> jax.Array:
            found = self.forward(model, batch)
            found = found[:, None] if getattr(found, "ndim", None) == 1 else found
            if getattr(found, "ndim", None) != 2 or len(found) != len(batch.mask):
                shapes = jax.tree.map(lambda one: list(one.shape), found)
                raise InputError(
                    f"`model` returns {shapes}, and not a row for each of the {self.level}"
                )
            return found

        forward, rows, found = compiled_for_evaluation(model, checked), [], []
        for batch, _ in loader.evaluation():
            labels, mask = to_host((batch.labels, batch.mask))
            rows.append(labels[mask])  # The schema has made each label its row's number.
            found.append(forward(batch)[mask])
        outputs = np.zeros((count, found[0].shape[1]), np.float32)
        outputs[np.concatenate(rows)] = np.concatenate(found)
        return outputs


def ids_of(dataset: Dataset) -> np.ndarray:
    if dataset.ids is not None:
        return np.array(dataset.ids, object)
    return np.arange(count_rows(dataset))


def compiled_for_evaluation(
    model: nnx.Module, function: Callable[[Any, Any], jax.Array]
) -> Callable[[Any], np.ndarray]:
    """`function(model, inputs)`, from inputs to a NumPy array."""
    model = nnx.clone(model)
    model.eval()
    structure, state = nnx.split(model)
    jitted = jax.jit(lambda state, inputs: function(nnx.merge(structure, state, copy=True), inputs))
    return lambda inputs: to_host(jitted(state, inputs)).astype(np.float32)
