"""The settings of `links`, and which of them each kind of model takes."""

from dataclasses import dataclass, fields, replace
from typing import Any, Literal

from jgraph.config import validate
from jgraph.config.data import FileSettings, check_shares
from jgraph.config.fields import changed, if_changed, naming_flags, option
from jgraph.config.model import MESSAGE_PASSING, TRANSFORMERS, ModelName
from jgraph.config.parallel import CutSettings, ExchangeSettings
from jgraph.config.sampling import check_fanout
from jgraph.data.io.links import Kind
from jgraph.data.io.tabular.options import LinkOptions
from jgraph.errors import InputError
from jgraph.loaders.neighbors import checked_fanout
from jgraph.tasks import supervised
from jgraph.tasks.supervised import WholeGraphSettings

LinkModelName = Literal[ModelName, "ncn", "lightgcn", "complex", "distmult", "rotate"]
OF_TRIPLES = "complex", "distmult", "rotate"
OF_ITEMS = "lightgcn", "rgcn", "hgt", "simple-hgn", "sehgnn"
_METRICS = {
    "pairs": ("roc_auc", "hits", "mrr"),
    "items": ("ndcg", "recall"),
    "triples": ("mrr", "hits"),
}
_SCALING = "node_inputs", "unit_rows", "standardize", "rescale"
_LOSSY = [one.name for one in fields(ExchangeSettings)]


@dataclass(frozen=True, kw_only=True)
class Config(WholeGraphSettings, LinkOptions, FileSettings):
    """Train a model to predict a graph's links, users' items, or a knowledge graph's triples."""

    model: LinkModelName = "gcn"  # type: ignore[assignment]
    """ncn, or any network whose rows are multiplied; lightgcn, rgcn, hgt or simple-hgn for users
    and items; complex, distmult or rotate for triples. Without this flag the data chooses: ncn,
    lightgcn or complex. gcn is the default only in Python, and for flags that ncn does not take."""
    encoder: Literal["none", "rgcn"] = option("none", model=OF_TRIPLES)
    """For triples: the network that gives the entities' rows, in place of a table."""
    regularization: float | None = option(None, minimum=0, model=(*OF_ITEMS[:-1], *OF_TRIPLES))
    """The weight of a penalty: for items on the squared parameters, and for triples N3, where
    it is by default √entities / 2,000, within .01 and .1."""
    split: tuple[float, float, float] = (0.85, 0.05, 0.1)
    """The shares of the links for training, validation and test. Others than these replace a split
    that comes with the data."""
    negatives: int = option(1, minimum=1, below=1000)
    """The unlinked pairs that are drawn for each linked one. For triples, the entities
    that are drawn for each query, which all queries of a step share."""
    batch_size: int | None = option(None, minimum=1)
    """The links of a step, over all devices; for triples, its queries. By default an
    epoch has at least 8 steps, but a plain network without --fanout takes all links at once."""
    fanout: tuple[int, ...] = option((), model=(*MESSAGE_PASSING, "ncn"))
    """Give each step only a sample around its pairs, with so many neighbours at each hop, as in
    10 5; -1 takes all. It sets the model's depth."""
    metric: Literal["roc_auc", "hits", "mrr", "recall", "ndcg"] = "roc_auc"
    """What chooses the best epoch: roc_auc, hits or mrr; for items ndcg or recall; for triples mrr
    or hits."""
    metrics: tuple[Literal["average_precision"], ...] = option((), free="until finished")
    """More scores to report."""
    class_weights: Literal["none", "balanced"] = "none"
    """balanced gives the linked pairs as much weight in the loss as all the --negatives."""
    hits_at: int = option(50, minimum=1)
    """K of Hits@K, Recall@K and nDCG@K."""
    hidden: int = changed(WholeGraphSettings, "hidden", 64)
    """The width of the layers, and of the nodes' rows."""
    dropout: float = changed(WholeGraphSettings, "dropout", 0.2)
    """The share of values that is dropped in training; for lightgcn, of messages."""
    weight_decay: float = changed(WholeGraphSettings, "weight_decay", 0.0)
    """This times each parameter is its decay."""
    epochs: int = changed(WholeGraphSettings, "epochs", 100)
    """Train until this many passes over the training links are done."""
    attention: Literal["sparse", "full", "flash"] = option("sparse", model=TRANSFORMERS)
    """sparse follows the edges; full and flash take all pairs."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.settle_files()
        check_shares(self.split)
        with naming_flags(self):
            counts = checked_fanout(self.fanout) if self.fanout not in ((), []) else ()
        object.__setattr__(self, "fanout", counts)

    @property
    def kind(self) -> Kind:
        """That of the links which the model is for."""
        if self.model in OF_TRIPLES:
            return "triples"
        return "items" if self.model in OF_ITEMS else "pairs"

    @property
    def is_one_step(self) -> bool:
        """Whether an epoch is one step on all pairs."""
        is_product = self.kind == "pairs" and self.model != "ncn"
        return is_product and self.batch_size is None and not self.fanout

    @property
    def network(self) -> Any:
        """These settings, with the encoder as their model if there is one."""
        return self if self.encoder == "none" else replace(self, model=self.encoder)


def without_effect(config: Config) -> dict[str, str]:
    has_encoder = config.kind == "triples" and config.encoder != "none"
    reasons = validate.without_effect(config.network if has_encoder else config)
    for name in "hidden", *["encoder"] * has_encoder:
        reasons.pop(name, None)
    if config.model in ("ncn", "lightgcn"):
        reasons.pop("layers", None)
    if config.is_clustered:
        reasons["reorder"] = "--reorder and --reform are for nodes and graphs, not links"
    if config.class_weights != "none" and config.negatives == 1:
        reasons["class_weights"] = "--class-weights needs --negatives above 1"
    if config.time_column and config.split_column:
        reasons["split_column"] = "--split-column cannot go with --time-column"
    return reasons | if_changed(config, _unused(config))


def _unused(config: Config) -> dict[str, str]:
    by_model = f"cannot go with --model {config.model}"
    unused: dict[str, str] = {}
    if config.model != "ncn":
        unused["directed"] = f"needs --model ncn, not {config.model}"
    if config.kind != "items":
        of_items = f"needs --model lightgcn, rgcn, hgt or simple-hgn, not {config.model}"
        unused |= dict.fromkeys(["bipartite", "relation", "min_rating"], of_items)
    else:
        unused |= dict.fromkeys(["negatives", "batch_size"], "is not for items: a step takes all")
    if config.kind != "pairs":
        unused |= dict.fromkeys(["metrics", "class_weights", "standardize"], by_model)
    if config.kind == "triples":
        unused |= dict.fromkeys(_SCALING, by_model)
    if config.kind == "triples" and config.encoder == "none":
        of_encoder = "dropout", "layers", "norm", "bases"
        unused |= dict.fromkeys(of_encoder, "needs --encoder rgcn, as a table has no layers")
    if config.kind == "items" and config.node_inputs == "degrees":
        unused["node_inputs"] = "degrees is for a graph of one type"
    if config.model in ("ncn", "lightgcn", *OF_TRIPLES):
        unused["dtype"] = by_model
    if not config.is_one_step:
        unused |= dict.fromkeys(_LOSSY, "needs a plain network that takes all pairs in one step")
    if config.fanout:
        unused |= {one.name: "cannot go with --fanout" for one in fields(CutSettings)}
    if config.split_column:
        unused["split"] = "cannot go with --split-column"
    return unused


def checked(config: Config) -> Config:
    if config.model == "sehgnn":
        raise InputError("--model sehgnn needs labels, so it is for nodes and not for links")
    config = supervised.checked_for_one_graph(config, without_effect)
    suitable = _METRICS[config.kind]
    if config.metric == Config.metric:
        config = replace(config, metric=suitable[0])  # type: ignore[arg-type]
    if config.metric not in suitable:
        raise InputError(f"--model {config.model} needs --metric {' or '.join(suitable)}")
    if config.kind != "pairs" and config.layout == "sequence":
        raise InputError(
            f"--model {config.model} takes --layout single, halo or grid, not sequence"
        )
    if config.fanout:
        check_fanout(config, config.fanout, config.layout)
    return config
