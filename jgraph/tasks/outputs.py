"""A saved model's outputs for new data, on any layout."""

from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.sharding import NamedSharding, PartitionSpec
from jaxtyping import Array

from jgraph.data import Dataset, transforms
from jgraph.data.collate import in_batches
from jgraph.data.datasets.cifar import Images
from jgraph.data.transforms import sequences
from jgraph.distributed.arrays import to_devices, to_host
from jgraph.federated.ensemble import member_logits, vote
from jgraph.layers.path_bias import HOPS
from jgraph.layers.stacked import Stacked
from jgraph.sharding import Layout
from jgraph.tasks.attention import TRANSFORMERS, AttentionSettings
from jgraph.tasks.batcher import Batcher
from jgraph.tasks.examples import image_member
from jgraph.tasks.graph_examples import graph_member
from jgraph.tasks.intake import Intake
from jgraph.tasks.partitioned import graph_of
from jgraph.tasks.predictor import Predictor
from jgraph.tasks.saved import SavedRun
from jgraph.tasks.settings import Settings
from jgraph.tasks.whole_graph import with_ids_as_features
from jgraph.tile import pad_to
from jgraph.training.prefetch import prefetched


class Voting(nnx.Module):
    """A federated run's ensemble, called like one of its members."""

    def __init__(self, saved: SavedRun, trained: Any) -> None:
        signature: Any = saved.intake.signature
        rngs, members = nnx.Rngs(0), range(trained.split_factor)
        if signature.level == "images":
            self.members = Stacked(
                [image_member(trained, signature.outputs, rngs) for _ in members]
            )
        else:
            self.members = Stacked([graph_member(trained, signature, rngs) for _ in members])
        saved.restore(self.members)
        self.rule = trained.ensemble, trained.softmax_first

    @property
    def network(self) -> Any:
        return self.members.first().network

    def __call__(self, *inputs: Any, **pattern: Any) -> Array:
        logits = member_logits(self.members, lambda member, _: member(*inputs, **pattern))
        return vote(logits, *self.rule)


def of_nodes(
    model: Predictor | Voting, dataset: Dataset, trained: Any, intake: Intake, layout: Layout
) -> np.ndarray:
    """`dataset` is prepared, and its labels are its row numbers."""
    signature: Any = intake.signature
    if not dataset.width and signature.width:
        is_learned = isinstance(signature.width, tuple)
        dataset = (with_ids_as_features if is_learned else transforms.with_degree_features)(dataset)
    count, length = len(dataset.labels), getattr(trained, "seq_len", None)
    if length is not None:
        dataset = sequences.cut(dataset, length, trained.seed)
    if trained.model in TRANSFORMERS:
        dataset = sequences.with_tokens(dataset, model.network.prepare(dataset.graph))
        _check_fits(trained, intake, layout, 1, dataset)
    if length is None:
        pattern = {"attention": intake.attention} if trained.model in TRANSFORMERS else {}
        rows = _call(model, lambda model, graph: graph.get(model(graph, **pattern)))
        found = rows(graph_of(dataset, layout))
    else:
        found = _in_batches(model, dataset, 1, intake, layout, None)
    is_node = dataset.splits["train"]  # Unlike a global token.
    outputs = np.zeros((count, found.shape[1]), np.float32)
    outputs[dataset.labels[is_node]] = found[is_node]
    return outputs


def of_graphs(
    model: Predictor | Voting, dataset: Dataset, trained: Any, intake: Intake, layout: Layout
) -> np.ndarray:
    bias = getattr(trained, "path_bias", "none")
    graph = dataset.graph if HOPS[bias] else dataset.graph._replace(edges=None)
    graph = model.network.prepare(graph) if trained.model in TRANSFORMERS else graph
    dataset, hops = replace(dataset, graph=graph), None if bias == "none" else HOPS[bias]
    _check_fits(trained, intake, layout, min(trained.batch_size, len(dataset.labels)), dataset)
    return _in_batches(model, dataset, trained.batch_size, intake, layout, hops)


def of_images(
    model: Voting, images: Images, intake: Intake, layout: Layout, size: int
) -> np.ndarray:
    mesh, (mean, deviation) = getattr(layout, "mesh", None), intake.moments
    size += -size % (1 if mesh is None else mesh.size)
    by_image = None if mesh is None else NamedSharding(mesh, PartitionSpec(mesh.axis_names))
    logits = _call(
        model, lambda model, x: model((x / 255 - mean) / deviation, jnp.ones(size, bool))
    )
    batches = (pad_to(pixels, size) for pixels in in_batches(images.pixels, size))
    found = [logits(to_devices(pixels, by_image)) for pixels in batches]
    return np.concatenate(found)[: len(images.pixels)]


def _check_fits(
    trained: Any, intake: Intake, layout: Layout, at_once: int, dataset: Dataset
) -> None:
    if intake.attention == "full":
        mesh = getattr(layout, "mesh", None)
        placed = Settings(
            attention="full",
            heads=trained.heads,
            layout=type(layout).__name__.lower(),  # type: ignore[arg-type]
            devices=1 if mesh is None else mesh.size,
        )
        placed.check_full_attention(at_once, int(np.max(np.asarray(dataset.graph.n_node))))


def _in_batches(
    model: Any, dataset: Dataset, size: int, intake: Intake, layout: Layout, hops: int | None
) -> np.ndarray:
    attention: Any = intake.attention
    batcher = Batcher(dataset, layout, size, AttentionSettings(attention=attention), 0, hops)

    def rows(model: Any, inputs: Any) -> Array:
        outputs = inputs.outputs(model)
        return inputs.graph.get(outputs) if dataset.level == "nodes" else outputs

    call = _call(model, rows)
    batches = prefetched(lambda members: batcher.make(members, attention), batcher.scored)
    return np.concatenate([call(made.inputs)[: len(made.rows)] for made in batches])


def _call(model: Any, function: Any) -> Any:
    """`function(model, inputs)`, compiled for evaluation, from inputs to a NumPy array."""
    model.eval()
    structure, state = nnx.split(model)
    jitted = jax.jit(lambda state, inputs: function(nnx.merge(structure, state), inputs))
    return lambda inputs: to_host(jitted(state, inputs)).astype(np.float32)
