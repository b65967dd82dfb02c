"""Scoring a saved encoder on any graphs and saving its embeddings, or scoring a federated run."""

import dataclasses
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np

from jgraph.config import fields
from jgraph.config.cluster import join_processes
from jgraph.config.fields import option
from jgraph.config.parallel import PlacementSettings, make_layout, on_this_machine, use_kernels
from jgraph.data.io.tabular.options import ROLES
from jgraph.distributed import coordination
from jgraph.errors import InputError
from jgraph.inference.saved_run import SavedRun
from jgraph.tasks import federated, pretrain
from jgraph.tasks.pretrain.config import make_embedder, sharded_layout
from jgraph.tasks.pretrain.corpus import CorpusSettings, align, load_corpus, with_text_encoder
from jgraph.tasks.pretrain.embedder import Embedder
from jgraph.tasks.pretrain.evaluation import (
    EvaluationSettings,
    Scores,
    check_evaluation,
    few_shot_scores,
    probe_scores,
)
from jgraph.training.run_folder import folder_for, write_json

__all__ = ["Config", "Result", "run"]

_EMBEDDINGS = "embeddings-{}.npz"


@dataclass(frozen=True, kw_only=True)
class Config(EvaluationSettings, PlacementSettings, CorpusSettings):
    """Score a pretrained encoder, frozen, on graphs that it need never have seen.

    A federated run is scored on the data that it was trained on.
    """

    run: Path | None = None
    """The folder of a pretrain or federated run. Without it, the features themselves are scored."""
    text_encoder: str | None = option(None, run=[None])
    """As for pretrain, as are the next three. With --run they are that run's."""
    centre: bool = option(True, run=[None])
    unit_rows: bool = option(False, run=[None])
    rescale: bool = option(False, run=[None])
    feature_share: float | None = option(None, minimum=0, below=1)
    """Put a node's features before its embedding, as this share of the squared length. By default
    that of the --run."""
    seed: int = option(0, minimum=0, below=2**32)
    """Seeds the probes and the episodes."""
    out: Path | None = None
    """A folder for result.json, and for the embeddings."""
    embeddings: bool = False
    """Save every node's embedding and id, as embeddings-I.npz for the I-th graph, from 0."""
    progress: bool = True
    """Describe the data and show progress bars, on standard error."""

    def __post_init__(self) -> None:
        self.listed_data()
        fields.check_values(self)


@dataclass(frozen=True)
class Result:
    run: str | None
    graphs: dict[str, Scores]
    """Each graph's probe and few-shot accuracies."""


def run(config: Config) -> Result:
    join_processes(config)
    saved = None if config.run is None else SavedRun(config.run)
    if saved is not None and saved.task == "federated":
        return _of_federated(saved, config)
    if saved is not None and saved.task != "pretrain":
        raise InputError(
            f"{saved.path} holds a run of the task {saved.task}, not of pretrain or federated"
        )
    trained = None if saved is None else saved.settings(pretrain.Config)
    config = _checked(config, trained)
    with use_kernels(config):
        takes_columns = (
            saved and trained and not trained.text_encoder and saved.folder.model.exists()
        )
        encodings = saved.schema.encodings if saved and takes_columns else None
        corpus = load_corpus(config, encodings, trained is None or trained.text_encoder is not None)
        coordination.check_same_data(corpus)
        layout = make_layout(config)
        check_evaluation(config, corpus)
        own = config.out if coordination.is_first() else None
        out = own and _new_folder(own, len(config.data))
        if saved is None or trained is None:
            embed = Embedder(None, layout, 1, None, config.progress)
            graphs = align(with_text_encoder(config, corpus), corpus, config.progress)
        else:
            encoder = pretrain.stored_encoder(saved, trained)
            if config.feature_share is not None:
                encoder.feature_share = config.feature_share
            embed = make_embedder(trained, encoder, layout, config.progress)
            graphs = align(trained, corpus, config.progress, encoder.in_width)
        scores = {}
        for index, graph in enumerate(graphs):
            probed = probe_scores(config, embed, graph, config.seed)
            scores[graph.dataset.name] = probed | few_shot_scores(config, embed, graph, config.seed)
            if config.embeddings:
                rows = embed(graph, nodes := np.arange(len(graph.features)))
                ids = nodes if graph.dataset.ids is None else np.array(graph.dataset.ids)
                if out is not None:
                    np.savez(out / _EMBEDDINGS.format(index), ids=ids, embeddings=rows)
    if not (config.embeddings or any(scores.values())):
        raise InputError(
            f"there is nothing to score in {corpus.name}. To save embeddings, pass --embeddings"
        )
    return _stored(Result(None if saved is None else str(saved.path), scores), out)


def _checked(config: Config, trained: pretrain.Config | None) -> Config:
    placed = on_this_machine(config, "halo" if trained is None else sharded_layout(trained))
    reasons = fields.without_effect(placed)
    for name in "khop", "feature_share":
        if getattr(config, name) is not None and trained is None:
            reasons[name] = f"{fields.flag(name)} needs --run"
    if config.embeddings and config.out is None:
        reasons["embeddings"] = "--embeddings needs --out"
    fields.refuse(reasons)
    return placed


def _new_folder(out: Path, graphs: int) -> Path:
    return folder_for(
        out, ["settings.json", "result.json", *map(_EMBEDDINGS.format, range(graphs))]
    )


def _of_federated(saved: SavedRun, config: Config) -> Result:
    applies = "run", "data", "out", "progress", "kernels", "edge_chunk", *ROLES
    others = (field.name for field in dataclasses.fields(config) if field.name not in applies)
    reasons = fields.if_changed(config, dict.fromkeys(others, "is not for a federated run"))
    if reasons or len(config.data) != 1:
        raise InputError("; ".join(reasons.values()) or "a federated run takes one --data")
    out = None if config.out is None else _new_folder(config.out, 0)
    with use_kernels(config):
        name, scores = federated.saved_scores(
            saved, data=config.data[0], **{role: getattr(config, role) for role in ROLES}
        )
    known = {key: score for key, score in scores.items() if score is not None}
    return _stored(Result(str(saved.path), {name: known}), out)


def _stored(result: Result, out: Path | None) -> Result:
    if out is not None:
        write_json(out / "result.json", asdict(result))
    return result
