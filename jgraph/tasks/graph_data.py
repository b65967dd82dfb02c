"""The settings that say which graphs the `graphs` task trains on, and how they are prepared."""

from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from jgraph.config.fields import option
from jgraph.data import Dataset, transforms
from jgraph.data.transforms import encodings
from jgraph.errors import InputError
from jgraph.tasks.source import SourceSettings


@dataclass(frozen=True, kw_only=True)
class GraphDataSettings(SourceSettings):
    data: str = option("", free=True)
    """A TU, OGB or MalNet set, as a folder or an archive, or an .npz file of many graphs."""
    folds: int | None = option(None, minimum=3)
    """Cross-validate: each fold is tested on in turn, and the next one validates."""
    fold: int | None = option(None, minimum=0)
    """Run only this one of the --folds, counted from 0."""
    node_inputs: Literal["auto", "degrees", "profile"] = "auto"
    """auto is the data's features, or degrees without any. profile is MalNet's five integers."""
    undirected: bool = False
    """Take each linked pair once in both directions, without its features."""

    def check_data_settings(self) -> None:
        super().check_data_settings()
        if self.folds is not None and (self.split is not None or self.split_index):
            raise InputError("--folds makes its own splits, so --split and --split-index cannot")
        if self.fold is not None and self.fold >= (self.folds or 0):
            raise InputError(
                f"--fold {self.fold} needs --folds of at least {max(self.fold + 1, 3)}"
            )

    def load(self) -> Dataset:
        return self._load("graphs")

    def with_fold(self, dataset: Dataset, fold: int, seed: int) -> Dataset:
        if self.folds is None:
            return dataset
        splits = transforms.stratified_fold(dataset.labels, self.folds, fold, seed)
        if (count := np.sum(list(splits.values()))) < self.folds:
            raise InputError(f"--folds {self.folds} is more than the {count} labelled graphs")
        return replace(dataset, splits=splits)

    def prepare(self, dataset: Dataset, seed: int) -> Dataset:
        dataset = self.with_fold(dataset, self.fold or 0, seed)
        return self.transformed(self.with_split(dataset, seed))

    def transformed(self, dataset: Dataset) -> Dataset:
        graph: Any = dataset.graph
        nodes = int(graph.n_node.sum())
        if self.undirected:
            senders, receivers = transforms.undirected(graph.senders, graph.receivers, nodes)
            n_edge = np.diff(np.searchsorted(receivers, graph.n_node.cumsum()), prepend=0)
            graph = graph._replace(senders=senders, receivers=receivers, n_edge=n_edge, edges=None)
            dataset = replace(dataset, graph=graph)
        if self.node_inputs == "profile":
            profile = encodings.degree_profile(graph.senders, graph.receivers, nodes)
            return transforms.with_features(dataset, profile)
        if self.node_inputs == "degrees" or not dataset.width:
            return transforms.with_degree_features(dataset)
        is_trained = np.repeat(dataset.splits["train"], graph.n_node)
        if graph.nodes.dtype.kind != "f" or not is_trained.any():
            return dataset
        return transforms.scaled(dataset, dataset.scaling or _scaling(graph.nodes, is_trained))


def _scaling(features: np.ndarray, is_trained: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Real columns get mean 0 and deviation 1 over the training graphs, unless they are 0 or 1."""
    mean, deviation = transforms.moments(features[is_trained])
    is_flag = ((features == 0) | (features == 1)).all(0)
    return np.where(is_flag, 0, mean), np.where(is_flag, 1, deviation)
