"""The settings that the `nodes` and `graphs` tasks share, and how they are checked together."""

import sys
from dataclasses import dataclass, replace
from typing import Self

from jraph import GraphsTuple

from jgraph.config import fields
from jgraph.data.collate import Graphs
from jgraph.data.transforms.paths import hub_reach
from jgraph.errors import InputError
from jgraph.models.transformer import HEADS
from jgraph.ops.dense import SCORE_BYTES, check_scores_fit
from jgraph.tasks.architecture import ModelSettings
from jgraph.tasks.attention import TRANSFORMERS, AttentionSettings
from jgraph.tasks.run_settings import RunSettings


@dataclass(frozen=True, kw_only=True)
class Settings(AttentionSettings, RunSettings, ModelSettings):
    def without_effect(self) -> dict[str, str]:
        reasons = self.unused_by_model()
        if self.clusters is not None and not self.is_clustered:
            reasons["clusters"] = "--clusters needs --reorder or --reform"
        always_sparse = self.attention == "sparse" and not self.check_pattern
        if self.attention_dropout and self.model in TRANSFORMERS and always_sparse:
            reasons["attention_dropout"] = "--attention-dropout has no part in sparse attention"
        return reasons | fields.without_effect(self)

    def checked(self) -> Self:
        """These settings on this machine, if all of them can go together."""
        config = self.on_this_machine()
        if reasons := config.without_effect():
            raise InputError("; ".join(reasons.values()))
        if config.dense_layers >= config.layers:
            raise InputError(
                f"--dense-layers {config.dense_layers} fills all --layers {config.layers}"
            )
        config.check_attention_settings(config.layout)
        return config

    def suited_to(self, sequences: GraphsTuple) -> Self:
        """With full attention, if --check-pattern finds a sequence that is too deep for sparse."""
        if not self.check_pattern:
            return self
        graphs = Graphs(sequences)
        for index, nodes in enumerate(graphs.n_node):
            if hub_reach(*graphs.ends(index), nodes) > self.layers:
                why = f"--check-pattern: sequence {index} is not joined within {self.layers} hops"
                if self.layout in ("halo", "grid"):
                    raise InputError(f"{why}, and full attention cannot run on {self.layout}")
                if self.progress:
                    print(f"{why}, so attention is full", file=sys.stderr)
                return replace(self, attention="full", reform="none", tuner=False)
        return self

    def check_full_attention(self, graphs: int, longest: int, hops: int | None = None) -> None:
        """Refuse batches whose scores cannot fit. `hops` are those of a path bias, if any."""
        if self.attention not in ("full", "hybrid"):
            return
        devices, heads = self.devices or 1, self.heads or HEADS
        graphs = -(-graphs // devices) if self.layout == "batch" else graphs
        heads = -(-heads // devices) if self.layout == "sequence" else heads
        bias_bytes = 0 if hops is None else 8 * heads + 4 * hops
        check_scores_fit(graphs, longest, heads * SCORE_BYTES + bias_bytes, devices)
