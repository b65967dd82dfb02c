"""Predicting the labels of one graph's nodes."""

import warnings
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import Any

import numpy as np

from jgraph.config import validate
from jgraph.config.data import FileSettings, NodeDataSettings
from jgraph.config.fields import flag, if_changed, naming_flags, option, refuse
from jgraph.config.model import MESSAGE_PASSING, READING_EDGES, TYPED, takes
from jgraph.config.parallel import CutSettings, ExchangeSettings, lossiness, use_kernels
from jgraph.config.sampling import SamplingSettings, check_fanout, depth_for, hops_of
from jgraph.data import Dataset, HeteroDataset
from jgraph.data.checks import host_memory
from jgraph.data.dataset import DATABASE, has_weights, was_read_from
from jgraph.data.hetero_dataset import timeline_of
from jgraph.data.io.mapped import MappedDataset, against_memory, in_memory
from jgraph.data.io.sources import is_a_database, is_typed
from jgraph.data.io.tabular.options import DatabaseOptions
from jgraph.data.schema import DataSchema
from jgraph.data.transforms.pipeline import NodePipeline
from jgraph.errors import InputError
from jgraph.inference.forward import Inference
from jgraph.inference.saved_run import SavedRun
from jgraph.loaders import Loader, NeighborLoader
from jgraph.loaders.full_batch import NodeLoader
from jgraph.loaders.neighbors import checked_fanout
from jgraph.planner import sampled, search
from jgraph.tasks import sources, supervised
from jgraph.tasks.job import Job, Task, make_optimizer, over_seeds
from jgraph.tasks.presets.choosing import DEFAULT, from_preset
from jgraph.tasks.presets.nodes import OF_DATABASES, OF_LABEL_TABLES, PRESETS, SAMPLED, TYPED_MODEL
from jgraph.tasks.supervised import WholeGraphSettings
from jgraph.training import losses, metrics
from jgraph.training.result import Result
from jgraph.training.train_state import node_types_of

__all__ = ["Config", "Result", "preset", "run"]

_TAKING_EDGES = "gat", "gine", "gps", "gt"
_OF_WHOLE_GRAPHS = (
    *("inductive", "seq_len", "use_pp", "attention", "reform", "reorder", "check_pattern"),
    *("virtual_node", "remat"),
    *(one.name for kind in (CutSettings, ExchangeSettings) for one in fields(kind)),
)
_OF_ONE_TYPE = "inductive", "seq_len", "undirected", "add_self_loops", "standardize"


@dataclass(frozen=True, kw_only=True)
class Config(SamplingSettings, WholeGraphSettings, NodeDataSettings, DatabaseOptions):
    """Train a model to predict classes, sets of labels or values for the nodes of one graph."""

    metric: metrics.MetricName | None = None
    """What chooses the best epoch: by default accuracy, roc_auc for two classes, micro_f1 for
    multilabel and rmse for values."""
    use_pp: bool = option(False, model=MESSAGE_PASSING, seq_len=[None])
    """Make the first aggregation, or the first halo exchange, once and exactly, before training."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.check_data_settings()
        with naming_flags(self):
            object.__setattr__(
                self, "fanout", checked_fanout(self.fanout) if np.size(self.fanout) else ()
            )


def preset(name: str, /, **settings: Any) -> Config:
    """A preset's settings, overridden by those given. A typed graph gets a model of its own."""
    files = {one.name: settings[one.name] for one in fields(FileSettings) if one.name in settings}
    tables = {
        one.name: settings[one.name] for one in fields(DatabaseOptions) if one.name in settings
    }
    (options := DatabaseOptions(**tables)).tidy_table_options()
    if name == DEFAULT and is_a_database(files.get("data", ""), options):
        own = OF_DATABASES | (OF_LABEL_TABLES if options.labels else {})
        if "layers" in settings and "fanout" in own:
            own["fanout"] = (1, *own["fanout"][1:2] * (settings["layers"] - 1))
        settings = own | settings
    elif "model" not in settings and is_typed(files.get("data", ""), FileSettings(**files)):
        settings["model"] = TYPED_MODEL
    config = from_preset(Config, without_effect, PRESETS, name, settings)
    if not config.fanout:
        return config
    if PRESETS[name]["*"].get("inductive") and "inductive" not in settings:
        raise InputError(
            f"--preset {name} is inductive, which cannot go with --fanout. Pass --no-inductive to "
            "train with all nodes in the graph"
        )
    own = depth_for(config.model, len(config.fanout), config.dense_layers)
    own |= SAMPLED if name == DEFAULT else {}
    return from_preset(Config, without_effect, PRESETS, name, own | settings)


def run(config: Config) -> Result:
    """Train, or resume, the run in `config.out`. Each of several seeds has a folder in it."""
    config, outline = sources.outlined(config, config.data, _changes(config), config.progress)
    chooses_layout, config = config.layout == "auto", checked(config)
    with use_kernels(config), naming_flags(config):
        is_as_stored = not (config.target or config.split_index or config.given_for_tables())
        source = outline if outline and is_as_stored else load(config)
        task = Task("nodes", source)

        def run_one(settings: Config) -> dict[str, Any]:
            return make_job(source, settings, chooses_layout).run(task)

        return Result(**over_seeds(task, config, run_one, partial(make_job, source)))


def without_effect(config: Config) -> dict[str, str]:
    reasons = validate.without_effect(config)
    if config.node_inputs == "embeddings":
        reasons.pop("hidden", None)  # It is their width.
    if config.residual and config.use_pp:
        reasons["residual"] = "--residual cannot go with --use-pp, as it learns the first inputs"
    unused = {}
    if config.model in TYPED:
        unused = dict.fromkeys(_OF_ONE_TYPE, "is for a graph of one type")
        if config.node_inputs == "degrees":
            unused["node_inputs"] = "degrees is for a graph of one type"
    if config.model not in _TAKING_EDGES:
        unused["edge_inputs"] = f"needs --model {' or '.join(_TAKING_EDGES)}, not {config.model}"
    elif config.edge_inputs == "auto" and (cause := _against_edge_features(config)):
        unused["edge_inputs"] = f"auto cannot go with {cause}"
    if config.fanout:
        unused |= dict.fromkeys(_OF_WHOLE_GRAPHS, "cannot go with --fanout")
    else:
        unused["batch_size"] = "needs --fanout"
    return reasons | if_changed(config, unused)


def _against_edge_features(config: Config) -> str | None:
    if config.undirected:
        return "--undirected, which merges edges"
    return config.needs_whole_graphs if config.model == "gt" else None


def _reads_edges(config: Config) -> bool:
    is_default = config.model in READING_EDGES and not _against_edge_features(config)
    return is_default if config.edge_inputs is None else config.edge_inputs == "auto"


def checked(config: Config) -> Config:
    config = supervised.checked_for_one_graph(config, without_effect)
    if config.seq_len is not None and not lossiness(config).is_exact:
        raise InputError("a lossy exchange needs one graph for all steps, not --seq-len")
    if config.model in TYPED and config.layout == "sequence":
        raise InputError("a typed graph takes --layout single, halo or grid, not sequence")
    if config.fanout:
        check_fanout(config, config.fanout, config.layout)
    return config


def load(config: Config) -> Dataset:
    """A mapped folder stays on the disk only for sampled training."""
    dataset = read(config)
    if config.fanout:
        if isinstance(dataset, MappedDataset) and (config.undirected or config.add_self_loops):
            message = "--undirected and --add-self-loops read all edges of a folder into memory"
            warnings.warn(f"{message}; partition --undirected does not", stacklevel=1)
        return dataset
    if cause := too_large(dataset, config):
        raise InputError(cause)
    return in_memory(dataset)


def too_large(dataset: Dataset, config: Config) -> str | None:
    """If the graph's size alone rules out training on all of it at once: why, and what would do."""
    cause = against_memory(dataset)
    return cause and f"{cause}. {sampling_for(dataset, config).advice(host_memory())}"


def sampling_for(dataset: Dataset, config: Config) -> sampled.Sampling:
    width = max(config.hidden * (config.heads or 1 if config.average_heads else 1), dataset.classes)
    return sampled.Sampling(config.data, dataset, hops_of(config), width)


def read(config: Config) -> Dataset:
    how = {"keeps_sparse": True, "edge_features": _reads_edges(config), "typed": True}
    return sources.read_labelled(config, "nodes", config.out, **how, mapped=True)


def pipeline(config: Config) -> NodePipeline:
    return supervised.node_pipeline(
        config,
        config.hides_scored_nodes,
        undirected=config.undirected,
        add_self_loops=config.add_self_loops,
        may_be_sparse=not config.use_pp and config.seq_len is None,
        inductive=config.inductive,
        seq_len=config.seq_len,
        seed=config.seed,
    )


def prepare(source: Dataset, config: Config) -> Dataset:
    """The whole graph, as it is tested on. It has no features if they are to be learned."""
    return pipeline(config).transform(_split(source, config))


def _split(source: Dataset, config: Config) -> Dataset:
    if isinstance(source, HeteroDataset) != (config.model in TYPED):
        if config.model in TYPED:
            raise InputError(
                f"--model {config.model} is for typed graphs, and {source.name} has one type of "
                "node and of edge. If a column of its edges names relations, pass --type-column"
            )
        raise InputError(f"{source.name} is a typed graph, so --model takes {', '.join(TYPED)}")
    if timeline_of(source):
        _check_for_times(config)
    dataset = sources.with_split(source, config, config.seed, config.out)
    if config.hides_scored_nodes:
        return sources.fitted_on_training(dataset, config, config.out, _reads_edges(config))
    return dataset


def _check_for_times(config: Config) -> None:
    """Refuse what would let a prediction depend on later rows."""
    if not config.fanout:
        raise InputError("labels with times are trained on with --fanout, as in 1 8 8")
    if takes(config.model, "labels"):
        raise InputError(f"--model {config.model} sums over rows of all times; take rgcn or hgt")
    reasons = dict.fromkeys(["rescale", "unit_rows", "node_inputs"], "cannot go with times")
    reasons["split"] = "would mix earlier and later rows. Give the labels a column split"
    refuse(if_changed(config, reasons))


def make_job(source: Dataset, given: Config, chooses_layout: bool = False) -> Job:
    """Check the settings against the data."""
    source = _split(source, given)
    dataset = pipeline(given).transform(source)
    options = supervised.scoring(dataset, given.metric, given)
    graphs = pipeline(given).parts(dataset)
    if given.use_pp and not graphs[0].width:
        raise InputError("--use-pp cannot go with learned embeddings, which change each epoch")
    model, graphs, config = supervised.node_model(dataset, graphs, given)
    loader: Loader
    steps, problem = 1, None
    if config.fanout:
        by_weight = not isinstance(dataset, HeteroDataset) and has_weights(dataset)
        sampler = NeighborLoader(graphs[0], config.fanout, config.batch_size, weighted=by_weight)
        loader, steps = sampler, len(sampler)
    elif config.seq_len is not None or supervised.is_torchgt(config):
        batches, options["hooks"] = supervised.graph_loader(graphs[0], 1, config)
        loader, steps = batches, len(batches)
    else:
        loader = NodeLoader(dataset, graphs, config.use_pp)
        options["hooks"] = [supervised.lossy_halos(config)]
        if chooses_layout:
            loss = losses.default_loss(dataset, options["metrics"][0], options["class_weights"])
            problem = search.Problem(graphs[0], model, loss, sampling=sampling_for(dataset, config))
    validate.check_hybrid(config, config.epochs * steps)
    options["optimizer"] = make_optimizer(config, config.epochs, "epochs", steps)
    settings = supervised.with_planned_layout(config, given, problem)
    notes = [dataset.describe()]
    saves_nothing = settings.layout != "halo" and not takes(config.model, "order")
    if config.use_pp and config.devices != 1 and saves_nothing:
        notes.append(f"--use-pp saves {config.model} an exchange on Halo only")
    learned = sorted(set(node_types_of(model).values()))
    schema = DataSchema.of(source, dataset, model.signature, config.scored_attention, learned)
    return Job(settings, model, loader, schema, options, config.patience, notes)


def inference(saved: SavedRun) -> Inference:
    trained, encodings = saved.settings(Config), saved.schema.encodings or []
    has_times = was_read_from(encodings, DATABASE) and encodings[0]["targets"]["time"]
    by_time = partial(NeighborLoader, fanout=trained.fanout, batch_size=trained.batch_size)
    return Inference(
        saved.schema,
        partial(supervised.restored_model, saved, replace(trained, remat=None)),
        pipeline(trained),
        None if trained.seq_len is None else 1,
        trained.heads,
        tuple(_changes(trained)),
        is_sampled=bool(trained.fanout),
        make_loader=by_time if has_times else None,
    )


def _changes(config: Config) -> list[str]:
    """Why a partition folder's parts would not do."""
    names = "inductive", "seq_len", "undirected", "add_self_loops", "unit_rows", "standardize"
    if config.fanout:
        return ["--fanout draws from all of it. Without --devices, partition writes one to sample"]
    reasons = [f"{flag(name)} changes it" for name in names if getattr(config, name)]
    if (
        config.node_inputs == "degrees"
        or takes(config.model, "attention")
        or takes(config.model, "labels")
    ):
        reasons.append("the model's inputs are computed from all its edges")
    return reasons
