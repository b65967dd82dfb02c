"""The settings that say which pairs a transformer attends to."""

import warnings
from dataclasses import dataclass
from typing import Any, Literal

from jgraph.config.fields import option
from jgraph.errors import InputError
from jgraph.layers.self_attention import Attention

TRANSFORMERS = "graphormer", "gt"
_WITH_EDGES = "sparse", "hybrid"
_REFORMS = "densest", "random"


def _when_reforming(default: Any, **limits: Any) -> Any:
    return option(default, reform=_REFORMS, **limits)


@dataclass(frozen=True, kw_only=True)
class AttentionSettings:
    attention: Literal["sparse", "full", "flash", "hybrid"] = option("sparse", model=TRANSFORMERS)
    """sparse follows the edges; full and flash take all pairs; hybrid is sparse with full steps."""
    switch_freq: int = option(8, minimum=1, attention=["hybrid"])
    """hybrid: the full steps in an epoch. With no more batches than this, every so many steps."""
    check_pattern: bool = option(False, model=TRANSFORMERS, attention=_WITH_EDGES)
    """Take full attention unless a hub joins all tokens of each sequence within --layers hops."""
    reorder: bool = option(False, model=TRANSFORMERS, layout=["single", "sequence", "batch"])
    """Renumber each sequence's tokens cluster by cluster. This changes no result."""
    clusters: int | None = option(None, minimum=1)
    """How many clusters METIS cuts a sequence into; by default 8, or 4 for small graphs."""
    reform: Literal["none", "densest", "random"] = option(
        "none", model=TRANSFORMERS, attention=_WITH_EDGES
    )
    """In training, replace the edges of sparse cluster pairs by so chosen dense blocks. Lossy."""
    block_size: int | None = _when_reforming(None, minimum=1)
    """The side of a block; by default 16, or 4 for small graphs."""
    threshold: float | None = _when_reforming(None, minimum=0, tuner=[False])
    """Cluster pairs up to this density are reformed; by default the whole sequence's density."""
    tuner: bool = _when_reforming(False)
    """Raise that threshold while the loss falls ever faster, and lower it while ever slower."""
    timed_tuner: bool = option(False, tuner=[True])
    """Measure that fall by the second and not by the epoch. Runs then do not repeat."""

    @property
    def is_clustered(self) -> bool:
        return self.reorder or self.reform != "none"

    @property
    def needs_whole_graphs(self) -> str | None:
        """The setting that rules out Halo and Grid, if there is one."""
        if self.attention != "sparse":
            return f"--attention {self.attention}"
        return None if self.reform == "none" else "--reform"

    def check_attention_settings(self, layout: str) -> None:
        if layout in ("halo", "grid") and self.needs_whole_graphs:
            raise InputError(
                f"{self.needs_whole_graphs} cannot run on --layout {layout}, which cuts a graph "
                "into parts. Take --layout sequence, or sparse attention over the real edges"
            )

    def check_hybrid(self, steps: int) -> None:
        if self.attention == "hybrid" and steps < self.switch_freq:
            message = f"none of these {steps} steps is full, with --switch-freq {self.switch_freq}"
            warnings.warn(message, stacklevel=1)

    @property
    def scored_attention(self) -> Attention:
        return "sparse" if self.attention == "hybrid" else self.attention

    def attention_at(self, epoch: int, batch: int, batches: int) -> Attention:
        """For that training batch of that epoch, both counted from 1."""
        every = self.switch_freq
        if batches <= every:
            is_full = ((epoch - 1) * batches + batch) % every == 0
        else:
            is_full = batch in (j * batches // every for j in range(1, every + 1))
        return "full" if is_full and self.attention == "hybrid" else self.scored_attention
