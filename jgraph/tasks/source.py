"""The settings that say where labelled data is, and how it is split."""

import os
import warnings
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from jgraph.config.fields import option
from jgraph.data import Dataset, transforms
from jgraph.data.dataset import Level, Target
from jgraph.data.datasets.cifar import Images
from jgraph.data.io.sources import only_graphs, read_source
from jgraph.data.io.tabular.options import TableOptions
from jgraph.errors import InputError

Labelled = TypeVar("Labelled", Dataset, Images)


@dataclass(frozen=True, kw_only=True)
class FileSettings(TableOptions):
    data: str = option("", free=True)
    """A file or folder; cora, citeseer or pubmed; or synthetic. --edges may stand for it."""

    def settle_files(self) -> None:
        self.tidy_table_options()
        object.__setattr__(self, "data", os.fspath(self.data or self.edges or ""))

    def read(self, **how: Any) -> Dataset | Images:
        return read_source(self.data, self, **how)

    def read_graphs(self, **how: Any) -> Dataset:
        return only_graphs(self.read(**how))


@dataclass(frozen=True, kw_only=True)
class SourceSettings(FileSettings):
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

    def _load(self, level: Level) -> Dataset:
        dataset = self.read_graphs(target=self.target, split_index=self.split_index)
        if dataset.level != level:
            task = "pretrain" if dataset.level == "links" else dataset.level
            raise InputError(
                f"{self.data} has labels for {dataset.level}, not {level}: "
                f"run python -m jgraph {task}"
            )
        if dataset.texts is not None and not dataset.width:
            message = f"only pretrain encodes texts, so {dataset.name} has no features here"
            warnings.warn(message, stacklevel=1)
        return dataset

    def with_split(self, dataset: Labelled, seed: int) -> Labelled:
        if self.split is not None:
            splits = transforms.stratified_split(dataset.labels, self.split, seed)
            dataset = replace(dataset, splits=splits)
        if not dataset.splits["train"].any():
            notes: Any = dataset.notes
            why: list[str] = [note for note in notes if note.startswith("labels")]
            raise InputError("; ".join([f"{self.data} has no training {dataset.level}", *why]))
        return dataset


def check_shares(shares: tuple[float, float, float]) -> None:
    if not (min(shares) >= 0 and sum(shares) < 1 + 1e-9):
        raise InputError(f"--split needs shares that sum to at most 1, not {shares}")
