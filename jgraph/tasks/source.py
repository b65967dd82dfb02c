"""The settings that say where labelled data is, and how it is split."""

import warnings
from dataclasses import dataclass, replace
from typing import TypeVar

from jgraph.data import Dataset, load, transforms
from jgraph.data.cifar import Images
from jgraph.data.dataset import Level, Target
from jgraph.errors import InputError
from jgraph.tasks.options import option

Labelled = TypeVar("Labelled", Dataset, Images)


@dataclass(frozen=True, kw_only=True)
class SourceSettings:
    data: str = option(free=True)
    """A file or folder; cora, citeseer or pubmed; or synthetic."""
    target: Target | None = None
    """What the labels are. By default that is told from their values."""
    split_index: int = option(0, minimum=0)
    """Which split to take, if the data has several."""
    split: tuple[float, float, float] | None = None
    """Training, validation and test shares: a seeded, stratified split replaces the data's own."""

    def check_data_settings(self) -> None:
        if self.split is not None and not (min(self.split) >= 0 and sum(self.split) < 1 + 1e-9):
            raise InputError(f"--split needs shares that sum to at most 1, not {self.split}")
        if self.split is not None and self.split_index:
            raise InputError(
                "--split-index cannot go with --split, which replaces the data's splits"
            )

    def _load(self, level: Level) -> Dataset:
        dataset = load(self.data, target=self.target, split_index=self.split_index)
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
            raise InputError(f"{self.data} has no training {dataset.level}")
        return dataset
