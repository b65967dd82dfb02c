"""What the `nodes`, `links` and `graphs` tasks share."""

import warnings
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from typing import Any, TypeVar

from jgraph.config import validate
from jgraph.config.data import InputSettings
from jgraph.config.fields import refuse
from jgraph.config.model import AttentionSettings, ModelSettings, takes
from jgraph.config.parallel import ExchangeSettings, lossiness, on_this_machine
from jgraph.config.trainer import ScoringSettings
from jgraph.config.validate import Supervised, SupervisedSettings
from jgraph.data import Dataset, HeteroDataset, propagate_labels, transforms
from jgraph.data.schema import Signature
from jgraph.data.transforms import sequences
from jgraph.data.transforms.pipeline import HeteroPipeline, NodePipeline
from jgraph.errors import InputError
from jgraph.inference.saved_run import SavedRun
from jgraph.loaders import GraphLoader
from jgraph.loaders.graphs import tokenized_for
from jgraph.loaders.torchgt import Sparsity, TorchGTLoader
from jgraph.models.token_model import token_model_in
from jgraph.planner import search
from jgraph.tasks.task_model import TaskModel, new_model
from jgraph.training.auto_tuner import AutoTuner
from jgraph.training.hooks import Hook
from jgraph.training.lossy_halos import LossyHalos
from jgraph.training.metrics import default_metric, named_metric
from jgraph.training.objective import make_objective


@dataclass(frozen=True, kw_only=True)
class WholeGraphSettings(ExchangeSettings, SupervisedSettings, InputSettings):
    """A model with a row for each node of one graph."""


Whole = TypeVar("Whole", bound=WholeGraphSettings)


def checked_for_one_graph(
    config: Whole, without_effect: Callable[[Whole], dict[str, str]]
) -> Whole:
    """These settings on this machine, if all of them can go together."""
    if config.layout == "batch":
        raise InputError("--layout batch is for sets of many graphs; take sequence or halo")
    is_whole = config.needs_whole_graphs or config.reorder or config.check_pattern
    config = on_this_machine(config, "sequence" if is_whole else "halo")
    refuse(without_effect(config))
    validate.check_together(config)
    if not lossiness(config).is_exact and config.devices == 1:
        raise InputError("--exchange, --pipeline and --sample-rate need more than one device")
    return config


def node_pipeline(
    config: WholeGraphSettings, has_new_nodes: bool, may_be_sparse: bool = True, **more: Any
) -> NodePipeline:
    """Nodes that training never sees have no learned rows, so without features they get degrees."""
    takes_degrees = has_new_nodes or config.node_inputs == "degrees"
    if takes(config.model, "metadata"):
        return HeteroPipeline(
            keeps_features=config.node_inputs == "auto",
            unit_rows=config.unit_rows,
            rescale=config.rescale,
        )
    encodes_ids = takes(config.model, "level")
    transforms_first = may_be_sparse and not encodes_ids and config.order != "aggregate_first"
    return NodePipeline(
        keeps_features=config.node_inputs == "auto",
        without_features="degrees" if takes_degrees else "ids" if encodes_ids else "nothing",
        unit_rows=config.unit_rows,
        standardize=config.standardize,
        rescale=config.rescale,
        sparse_above=config.hidden if transforms_first else None,
        **more,
    )


def node_model(
    dataset: Dataset,
    graphs: list[Dataset],
    config: Whole,
    outputs: int | None = None,
    **options: Any,
) -> tuple[TaskModel, list[Dataset], Whole]:
    """The model, the `graphs` as it takes them, and the settings once the pattern is checked."""
    if isinstance(dataset, HeteroDataset):
        return _typed_model(dataset, config), graphs, config
    signature = Signature.of(transforms.with_features(dataset, graphs[0].graph.nodes))
    signature = replace(signature, outputs=outputs or signature.outputs)
    model = new_model(signature, config, config.seed, **options)
    if config.reform != "none" and dataset.graph.edges is not None:
        raise InputError("--reform replaces edges, so it cannot keep the data's edge weights")
    if len(graphs) > 1 and is_torchgt(config):
        graphs = [sequences.joined(graphs)]
    graphs, config = with_attention(model, graphs, config, 1)
    return model, graphs, config


def _typed_model(dataset: HeteroDataset, config: WholeGraphSettings) -> TaskModel:
    signature, options = Signature.of(dataset), {}
    if takes(config.model, "labels"):
        options["labels"] = propagate_labels(dataset)
        signature = replace(signature, label_paths=options["labels"].shape[1])
    if dataset.graph.edge_features:
        warnings.warn(f"{config.model} does not read the edges' features or weights", stacklevel=1)
    return new_model(signature, config, config.seed, **options)


def with_attention(
    model: TaskModel, graphs: list[Dataset], config: Supervised, at_once: int
) -> tuple[list[Dataset], Supervised]:
    """For a model that reads tokens: give it those, and settle what it attends to."""
    if (network := token_model_in(model)) is None:
        return graphs, config
    graphs = [tokenized_for(model, one) for one in graphs]
    for one in graphs:
        config = validate.suited_to(config, one.graph)
    if config.attention in ("full", "hybrid"):
        longest = max(int(one.graph.n_node.max()) for one in graphs)
        validate.check_full_attention(
            config.layout,
            config.devices or 1,
            config.heads,
            at_once,
            longest,
            network.path_hops,
        )
    network.attention = config.scored_attention
    return graphs, config


def is_torchgt(settings: AttentionSettings) -> bool:
    """Whether the batches differ from the plain graphs."""
    return settings.attention == "hybrid" or settings.is_clustered


def graph_loader(
    dataset: Dataset, batch_size: int, settings: AttentionSettings
) -> tuple[GraphLoader, list[Hook]]:
    if not is_torchgt(settings):
        return GraphLoader(dataset, batch_size), []
    sparsity = Sparsity(
        settings.switch_freq if settings.attention == "hybrid" else None,
        settings.reorder,
        settings.clusters,
        settings.reform,
        settings.block_size,
        settings.threshold,
    )
    loader = TorchGTLoader(dataset, batch_size, sparsity)
    if settings.reform == "none":
        return loader, []
    return loader, [AutoTuner(loader, settings.tuner, settings.timed_tuner)]


def lossy_halos(config: WholeGraphSettings) -> Hook:
    return LossyHalos(**asdict(lossiness(config, config.seed)))


def scoring(dataset: Dataset, metric: str | None, settings: ScoringSettings) -> dict[str, Any]:
    """The arguments of `fit` that say what is minimised and measured, checked against the data."""
    if metric is not None:
        named_metric(dataset, metric, "metric")
    options: dict[str, Any] = {
        "metrics": [metric or default_metric(dataset), *settings.metrics],
        "class_weights": None if settings.class_weights == "none" else settings.class_weights,
    }
    make_objective(dataset, **options)
    return options


def with_planned_layout(config: Whole, given: Whole, problem: search.Problem | None) -> Whole:
    """The `given` settings, on the planner's layout if there is a `problem` for it."""
    if problem is not None and config.layout != "sequence" and not config.needs_whole_graphs:
        depth, width = max(config.layers, config.hops), config.hidden * (config.heads or 1)
        config = search.chosen(config, problem, depth, width, config.progress)
    return replace(given, layout=config.layout, replication=config.replication)


def restored_model(saved: SavedRun, trained: ModelSettings, **options: Any) -> TaskModel:
    signature, attention = saved.schema.signature, saved.schema.attention
    assert signature is not None
    model = new_model(signature, trained, 0, attention=attention, **options)
    saved.restore(model)
    return model
