"""A trained model's outputs for new data, on any layout."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import jax
import numpy as np
from flax import nnx

from jgraph.config.parallel import LayoutName
from jgraph.config.validate import check_full_attention
from jgraph.data import Dataset, HeteroDataset, timeline
from jgraph.data.dataset import MOLECULES, was_read_from
from jgraph.data.images import Images
from jgraph.data.io.mapped import MappedDataset, in_memory
from jgraph.data.io.sources import only_graphs
from jgraph.data.schema import DataSchema, count_rows
from jgraph.data.sparse import is_sparse
from jgraph.data.transforms.pipeline import GraphSetPipeline, NodePipeline
from jgraph.distributed.arrays import to_host
from jgraph.errors import InputError
from jgraph.inference.layerwise import Layerwise
from jgraph.loaders import Batch, FullBatchLoader, GraphLoader, Loader
from jgraph.loaders.graphs import tokenized_for
from jgraph.models.token_model import token_model_in
from jgraph.sharding import Layout, Single
from jgraph.training.train_state import TrainState

if TYPE_CHECKING:
    import pandas as pd

_MOST_AT_ONCE = 2**25
"""A graph with more values is predicted layer by layer, if it was sampled or is mapped."""
_USUAL_WIDTH, _VALUES_AN_EDGE = 256, 16
_ROWS_A_TABLE = 2**16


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
    is_sampled: bool = False
    """Whether it was trained on sampled neighbourhoods."""
    make_loader: Callable[[Dataset], Loader] | None = None
    """If the outputs are those on a loader's own batches, as under times, and not on the graph."""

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

    def read(self, files: Any, read_graph: Callable[[dict[str, Any]], Any]) -> Any:
        """What `tables` takes. `read_graph` reads the `files`, with some options changed."""
        return read_graph({})

    def tables(
        self, source: Dataset | Images, layout: Layout, request: Any
    ) -> Iterator["pd.DataFrame"]:
        """The table, in consecutive pieces. `request` has the settings of `predict`."""
        from jgraph.inference import tables  # It loads pandas, which training does not need.

        dataset, first = only_graphs(source), 0
        if isinstance(layout, Single) and self.is_layerwise(dataset):
            pieces = self._layer_by_layer(dataset, request.progress)
        else:
            pieces = iter([self.outputs(dataset := in_memory(dataset), layout)])
        if isinstance(dataset, HeteroDataset):  # Files without labels do not tell the model's type.
            dataset = self.schema.admit(dataset, takes_features=False)
        for found in pieces:
            rows, first = slice(first, first + len(found)), first + len(found)
            ids, schema = ids_of(dataset, rows), self.schema
            if schema.signature and found.shape[1] != schema.signature.outputs:
                table = tables.of_embeddings(ids, found)  # They are no logits of the labels.
            else:
                table = tables.of_labels(ids, found, schema.target, schema.output_names)
            if isinstance(dataset, HeteroDataset) and dataset.timeline is not None:
                times = dataset.timeline.known_from[dataset.node_type]
                table.insert(1, "time", timeline.spelled(times[rows]))
            if was_read_from(dataset.encodings, MOLECULES):
                table = tables.emptied(table, dataset.graph.n_node[rows] == 0)  # Invalid SMILES.
            yield table

    def is_layerwise(self, dataset: Dataset | Images) -> bool:
        """Whether one device takes the graph a piece at a time."""
        is_local = self.batch_size is None and self.schema.attention in (None, "sparse")
        is_wanted = self.is_sampled or isinstance(dataset, MappedDataset)
        if not (isinstance(dataset, Dataset) and is_local and is_wanted) or self.make_loader:
            return False
        if isinstance(dataset, HeteroDataset):
            nodes = sum(one.nodes for one in dataset.metadata.node_types)
            edges, width = sum(len(ends[0]) for ends in dataset.graph.edges.values()), 0
        else:
            nodes, edges = len(dataset.labels), len(dataset.graph.senders)
            width = 0 if is_sparse(dataset.graph.nodes) else dataset.width
        return nodes * (width + _USUAL_WIDTH) + edges * _VALUES_AN_EDGE > _MOST_AT_ONCE

    def _admitted(self, source: Dataset) -> Dataset:
        return self.schema.admit(source, self.pipeline is None or self.pipeline.keeps_features)

    def _prepared(self, admitted: Dataset) -> Dataset:
        return admitted if self.pipeline is None else self.pipeline(admitted)

    def _checked_forward(self, model: Any, batch: Batch) -> jax.Array:
        found = self.forward(model, batch)
        found = found[:, None] if getattr(found, "ndim", None) == 1 else found
        if getattr(found, "ndim", None) != 2 or len(found) != len(batch.mask):
            shapes = jax.tree.map(lambda one: list(one.shape), found)
            raise InputError(
                f"`model` returns {shapes}, and not a row for each of the {self.level}"
            )
        return found

    def _layer_by_layer(self, source: Dataset, shown: bool) -> Iterator[np.ndarray]:
        model = self.make_model()
        dataset = tokenized_for(model, self._prepared(self._admitted(source)))

        def forward(model: Any, graph: Any) -> jax.Array:
            nodes = graph[dataset.node_type] if isinstance(dataset, HeteroDataset) else graph
            return self._checked_forward(model, Batch(graph, None, nodes.node_mask, nodes.node_ids))

        first, held = 0, []
        for rows in Layerwise(model, forward, dataset, shown):
            held.append(
                rows[dataset.splits["train"][first : first + len(rows)]]
            )  # No global token.
            first += len(rows)
            if first == len(dataset.labels) or sum(map(len, held)) >= _ROWS_A_TABLE:
                yield np.concatenate(held)
                held = []

    def outputs(self, source: Dataset, layout: Layout) -> np.ndarray:
        """A row for each node or graph, in the data's order."""
        admitted = self._admitted(source)
        count, dataset, model = len(admitted.labels), self._prepared(admitted), self.make_model()
        loader: Loader
        if self.make_loader is not None:
            loader = self.make_loader(dataset)
        elif self.batch_size is None:
            loader = FullBatchLoader(dataset)
        else:
            loader = GraphLoader(tokenized_for(model, dataset), self.batch_size)
        if (network := token_model_in(model)) and network.attention == "full":
            sizes, mesh = loader.dataset.graph.n_node, getattr(layout, "mesh", None)
            at_once, devices = min(self.batch_size or 1, len(sizes)), mesh.size if mesh else 1
            name = type(layout).__name__.lower()
            check_full_attention(name, devices, self.heads, at_once, int(sizes.max()))
        loader.setup(model, layout, 0)
        model = TrainState(model, loader._typed_graph()).model()
        forward, rows, found = compiled_for_evaluation(model, self._checked_forward), [], []
        batches = (batch for batch, _ in loader.evaluation())
        for batch in batches if self.make_loader is None else loader.epoch(0):
            labels, mask = to_host((batch.labels, batch.mask))
            rows.append(labels[mask])  # The schema has made each label its row's number.
            found.append(forward(batch)[mask])
        outputs = np.zeros((count, found[0].shape[1]), np.float32)
        outputs[np.concatenate(rows)] = np.concatenate(found)
        return outputs


def ids_of(dataset: Dataset, rows: slice = slice(None)) -> np.ndarray:
    if dataset.ids is not None:
        return np.array(dataset.ids[rows], object)
    return np.arange(*rows.indices(count_rows(dataset)))


def compiled_for_evaluation(
    model: nnx.Module, function: Callable[[Any, Any], jax.Array]
) -> Callable[[Any], np.ndarray]:
    """`function(model, inputs)`, from inputs to a NumPy array."""
    model = nnx.clone(model)
    model.eval()
    structure, state = nnx.split(model)
    jitted = jax.jit(lambda state, inputs: function(nnx.merge(structure, state, copy=True), inputs))
    return lambda inputs: to_host(jitted(state, inputs)).astype(np.float32)
