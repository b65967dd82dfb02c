"""The settings that say which graph the `nodes` task trains on, and how it is prepared."""

from dataclasses import dataclass, replace
from typing import Literal

from jgraph.data import Dataset, load, transforms
from jgraph.data.dataset import SPLITS, Target
from jgraph.errors import InputError
from jgraph.tasks.options import option


@dataclass(frozen=True, kw_only=True)
class DataSettings:
    data: str = option(free=True)
    """A file or folder; cora, citeseer or pubmed; or synthetic."""
    target: Target | None = None
    """What the labels are. By default that is told from their values."""
    split_index: int = option(0, minimum=0)
    """Which split to take, if the data has several."""
    split: tuple[float, float, float] | None = None
    """Training, validation and test shares: a seeded, stratified split replaces the data's own."""
    inductive: bool = False
    """Train on the training nodes' subgraph, and validate on that of training and validation."""
    node_inputs: Literal["auto", "degrees", "embeddings"] = "auto"
    """auto is the data's features; without any, learned embeddings, or degrees if --inductive."""
    unit_rows: bool = False
    """Scale each node's features so that their absolute values sum to 1."""
    standardize: bool = False
    """Give each feature mean 0 and deviation 1 over the training nodes."""
    undirected: bool = False
    """Take each linked pair once in both directions."""
    add_self_loops: bool = False
    """Give each node exactly one loop in the data, so that graphsage and gin count it too."""

    def check_data_settings(self) -> None:
        if self.split is not None and not (min(self.split) >= 0 and sum(self.split) < 1 + 1e-9):
            raise InputError(f"--split needs shares that sum to at most 1, not {self.split}")
        if self.split is not None and self.split_index:
            raise InputError(
                "--split-index cannot go with --split, which replaces the data's splits"
            )
        if self.inductive and self.node_inputs == "embeddings":
            raise InputError(
                "--inductive cannot go with --node-inputs embeddings: new nodes have none"
            )

    def load(self) -> Dataset:
        return load(self.data, target=self.target, split_index=self.split_index)

    def prepare(self, dataset: Dataset, seed: int) -> Dataset:
        """The whole graph, as it is tested on. It has no features if they are to be learned."""
        if self.split is not None:
            splits = transforms.stratified_split(dataset.labels, self.split, seed)
            dataset = replace(dataset, splits=splits)
        if not dataset.splits["train"].any():
            raise InputError(f"{self.data} has no training nodes")
        if self.undirected:
            dataset = transforms.with_both_directions(dataset)
        if self.add_self_loops:
            dataset = transforms.with_self_loops(dataset)
        if self.node_inputs != "auto":
            dataset = transforms.with_features(dataset, None)
        if not dataset.width and (self.unit_rows or self.standardize):
            raise InputError("--unit-rows and --standardize need features that come with the data")
        if self.unit_rows:
            dataset = transforms.with_unit_rows(dataset)
        return transforms.standardised(dataset) if self.standardize else dataset

    def graphs(self, dataset: Dataset) -> list[Dataset]:
        """The graph to train on first, then any others. Each keeps the splits scored on it."""
        parts = [dataset]
        if self.inductive:
            train, val = dataset.splits["train"], dataset.splits["val"]
            subgraphs = {"train": train, "val": train | val}
            parts = []
            for name in SPLITS:
                if dataset.splits[name].any():
                    part = replace(dataset, splits={name: dataset.splits[name]})
                    parts.append(
                        transforms.induced(part, subgraphs[name]) if name in subgraphs else part
                    )
        if not dataset.width and (self.inductive or self.node_inputs == "degrees"):
            return [transforms.with_degree_features(part) for part in parts]
        return parts
