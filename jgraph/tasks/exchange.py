"""The settings of a lossy halo exchange."""

from dataclasses import dataclass, fields
from typing import Any, Literal

from jgraph.config.fields import flag, option
from jgraph.sharding.lossy.views import Exchange, Lossiness


def _on_halo(default: Any) -> Any:
    return option(default, free="until finished", layout=["halo"])


@dataclass(frozen=True, kw_only=True)
class ExchangeSettings:
    exchange: Exchange = _on_halo("fp32")
    """halo: how boundary rows and their gradients travel. adaptive also switches pipelining."""
    pipeline: bool = _on_halo(False)
    """halo: use the rows and gradients sent an epoch ago, so that no step waits for its own."""
    sync_every: int | None = _on_halo(None)
    """While pipelining, make every so many epochs a synchronous one."""
    smoothing: float = _on_halo(0.0)
    """While pipelining, use a running average that keeps this share of the old rows."""
    gradient_smoothing: float = _on_halo(0.0)
    """The same for their gradients."""
    sample_rate: float = _on_halo(1.0)
    """halo: send only this share of the boundary rows, drawn anew each epoch."""
    base_bits: Literal[1, 2, 4, 8] = _on_halo(1)
    """adaptive: the fewest bits at the start."""
    timed_controller: bool = _on_halo(False)
    """adaptive: measure progress by the second and not by the epoch. Runs then do not repeat."""

    def lossiness(self, seed: int) -> Lossiness:
        chosen = {field.name: getattr(self, field.name) for field in fields(ExchangeSettings)}
        lossiness = Lossiness(**chosen, seed=seed)
        lossiness.check(flag)
        return lossiness
