"""Predicting links: a plain graph's pairs, users' items, and a knowledge graph's triples."""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from jgraph.config.fields import naming_flags
from jgraph.config.parallel import use_kernels
from jgraph.data import Dataset
from jgraph.data.io import links as reader
from jgraph.data.io.sources import only_graphs
from jgraph.data.links import Links
from jgraph.errors import InputError
from jgraph.tasks import sources
from jgraph.tasks.job import Job, Task, over_seeds
from jgraph.tasks.links import pairs, queries
from jgraph.tasks.links.config import Config, checked
from jgraph.tasks.links.defaults import preset
from jgraph.tasks.links.inference import inference as inference
from jgraph.training import result

__all__ = ["Config", "Result", "preset", "run"]


@dataclass(frozen=True)
class Result(result.Result):
    """The training links are not scored."""

    test: dict[str, float]
    """Every score of the test links."""
    common_neighbours: dict[str, float]
    """For a plain graph, that entry of `heuristics`."""
    heuristics: dict[str, dict[str, float]] = field(default_factory=dict)
    """The test scores of `common_neighbours`, `adamic_adar` and `resource_allocation` in the
    training graph, or for items those of `popularity`."""


def run(config: Config) -> Result:
    """Train, or resume, the run in `config.out`. Each of several seeds has a folder in it."""
    chooses_layout, config = config.layout == "auto", checked(config)
    with use_kernels(config), naming_flags(config):
        source = read(config)
        task = Task("links", source, Result)

        def run_one(settings: Config) -> dict[str, Any]:
            return make_job(source, settings, chooses_layout).run(task)

        return Result(**over_seeds(task, config, run_one, partial(make_job, source)))


def read(config: Config) -> Links:
    def read_graph(changes: dict[str, Any]) -> Dataset:
        how = {"keeps_sparse": True, "typed": config.kind == "items"}
        return only_graphs(sources.read_for_run(replace(config, **changes), config.out, **how))

    links = reader.read(config.data, config.kind, config, config, read_graph)
    if links.owners is None or config.split_column:
        return links
    if config.split == Config.split:
        note = "the files' own split is kept, since only other shares in --split replace it"
        return replace(links, dataset=replace(links.dataset, notes=[*links.dataset.notes, note]))
    if links.negatives:
        raise InputError(f"{config.data} has negatives for its own split, which --split would lose")
    return replace(links, owners=None)


def make_job(source: Links | Dataset, config: Config, chooses_layout: bool = False) -> Job:
    """Check the settings against the data."""
    links = source if isinstance(source, Links) else reader.of_dataset(source, config.kind, config)
    if config.kind == "pairs":
        return pairs.make_job(links, config, chooses_layout)
    return queries.make_job(links, config)
