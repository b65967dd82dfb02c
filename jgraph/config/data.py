"""The settings that say where labelled data is, how it is split, and how it is prepared."""

import os
from dataclasses import dataclass
from typing import Literal

from jgraph.config.fields import option
from jgraph.data.dataset import Target
from jgraph.data.io.tabular.options import TableOptions
from jgraph.errors import InputError, check_option


@dataclass(frozen=True, kw_only=True)
class FileSettings(TableOptions):
    """Data"""

    data: str = option("", free=True)
    """A file, folder or database, a name like cora or ogbn-arxiv, or synthetic. --edges may stand
    for it."""

    def settle_files(self) -> None:
        self.tidy_table_options()
        if not isinstance(self.data, str | os.PathLike | None):
            raise InputError(
                f"data must be a path or a name, not a {type(self.data).__name__}. Save it to "
                "files first, or train on a Dataset with jgraph.fit"
            )
        object.__setattr__(self, "data", os.fspath(self.data or self.edges or ""))


@dataclass(frozen=True, kw_only=True)
class SourceSettings(FileSettings):
    """Data"""

    target: Target | None = None
    """What the labels are. By default that is told from their values."""
    split_index: int = option(0, minimum=0)
    """Which split to take, if the data has several."""
    split: tuple[float, float, float] | None = None
    """Training, validation and test shares: a seeded, stratified split replaces the data's own."""

    def check_data_settings(self) -> None:
        self.settle_files()
        if self.split is not None:
            check_shares(self.split)
        if self.split is not None and self.split_index:
            raise InputError(
                "--split-index cannot go with --split, which replaces the data's splits"
            )


@dataclass(frozen=True, kw_only=True)
class InputSettings:
    """Data"""

    node_inputs: Literal["auto", "degrees", "embeddings"] = "auto"
    """auto is the data's features; without any, learned embeddings, or degrees if --inductive."""
    unit_rows: bool = False
    """Scale each node's features so that their absolute values sum to 1."""
    standardize: bool = False
    """Give each feature mean 0 and deviation 1 over the training nodes."""
    rescale: bool = option(False, standardize=[False], node_inputs=["auto"])
    """If the nodes have real features, divide them all by one number, so that their unit does not
    matter."""


@dataclass(frozen=True, kw_only=True)
class NodeDataSettings(InputSettings, SourceSettings):
    """Data"""

    inductive: bool = False
    """Train on the training nodes' subgraph, and validate on that of training and validation."""
    seq_len: int | None = option(None, minimum=1, inductive=[False])
    """Cut each split's shuffled nodes into runs of this many, which keep only their own edges."""
    undirected: bool = False
    """Take each linked pair once in both directions."""
    add_self_loops: bool = False
    """Give each node exactly one loop in the data, so that graphsage and gin count it too."""
    edge_inputs: Literal["auto", "none"] | None = None
    """gat, gine, gps, gt: auto reads the edges' features, if they have any, and not their weights.
    gine and gps do so by default."""

    @property
    def hides_scored_nodes(self) -> bool:
        return self.inductive or self.seq_len is not None

    def check_data_settings(self) -> None:
        super().check_data_settings()
        check_option("--edge-inputs", self.edge_inputs, (None, "auto", "none"))
        if self.hides_scored_nodes and self.node_inputs == "embeddings":
            cause = "--inductive" if self.inductive else "--seq-len"
            raise InputError(
                f"{cause} cannot go with --node-inputs embeddings: new nodes have none"
            )


@dataclass(frozen=True, kw_only=True)
class GraphDataSettings(SourceSettings):
    """Data"""

    data: str = option("", free=True)
    """A name like ogbg-molhiv, zinc or NCI1; such a set's folder or archive; an .npz file; or a
    table with a column of SMILES."""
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


def check_shares(shares: tuple[float, float, float]) -> None:
    if not (min(shares) >= 0 and sum(shares) < 1 + 1e-9):
        raise InputError(f"--split needs shares that sum to at most 1, not {shares}")
