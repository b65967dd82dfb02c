"""The settings that say which graph the `nodes` task trains on, and how it is prepared."""

from dataclasses import dataclass, replace
from typing import Literal

from jgraph.config.fields import option
from jgraph.data import Dataset, transforms
from jgraph.data.dataset import SPLITS
from jgraph.data.transforms import sequences
from jgraph.errors import InputError
from jgraph.tasks.source import SourceSettings


@dataclass(frozen=True, kw_only=True)
class InputSettings:
    node_inputs: Literal["auto", "degrees", "embeddings"] = "auto"
    """auto is the data's features; without any, learned embeddings, or degrees if --inductive."""
    unit_rows: bool = False
    """Scale each node's features so that their absolute values sum to 1."""
    standardize: bool = False
    """Give each feature mean 0 and deviation 1 over the training nodes."""

    def with_inputs(self, dataset: Dataset) -> Dataset:
        if self.node_inputs != "auto":
            dataset = transforms.with_features(dataset, None)
        if not dataset.width and (self.unit_rows or self.standardize):
            raise InputError("--unit-rows and --standardize need features that come with the data")
        if self.unit_rows:
            dataset = transforms.with_unit_rows(dataset)
        return transforms.standardised(dataset) if self.standardize else dataset


@dataclass(frozen=True, kw_only=True)
class DataSettings(InputSettings, SourceSettings):
    inductive: bool = False
    """Train on the training nodes' subgraph, and validate on that of training and validation."""
    seq_len: int | None = option(None, minimum=1, inductive=[False])
    """Cut each split's shuffled nodes into runs of this many, which keep only their own edges."""
    undirected: bool = False
    """Take each linked pair once in both directions."""
    add_self_loops: bool = False
    """Give each node exactly one loop in the data, so that graphsage and gin count it too."""

    @property
    def _hides_scored_nodes(self) -> bool:
        return self.inductive or self.seq_len is not None

    def check_data_settings(self) -> None:
        super().check_data_settings()
        if self._hides_scored_nodes and self.node_inputs == "embeddings":
            cause = "--inductive" if self.inductive else "--seq-len"
            raise InputError(
                f"{cause} cannot go with --node-inputs embeddings: new nodes have none"
            )

    def load(self) -> Dataset:
        return self._load("nodes")

    def prepare(self, dataset: Dataset, seed: int) -> Dataset:
        """The whole graph, as it is tested on. It has no features if they are to be learned."""
        return self.transformed(self.with_split(dataset, seed))

    def transformed(self, dataset: Dataset) -> Dataset:
        if self.undirected:
            dataset = transforms.with_both_directions(dataset)
        if self.add_self_loops:
            dataset = transforms.with_self_loops(dataset)
        return self.with_inputs(dataset)

    def graphs(self, dataset: Dataset, seed: int) -> list[Dataset]:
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
        if not dataset.width and (self._hides_scored_nodes or self.node_inputs == "degrees"):
            parts = [transforms.with_degree_features(part) for part in parts]
        return parts if self.seq_len is None else [sequences.cut(parts[0], self.seq_len, seed)]
