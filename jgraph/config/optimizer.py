"""The settings of the optimiser and of its learning rate."""

from dataclasses import dataclass

from jgraph.config.fields import option
from jgraph.training.optimizer import Optimizer, Schedule


@dataclass(frozen=True, kw_only=True)
class OptimizerSettings:
    """Optimiser"""

    optimizer: Optimizer = "adam"
    """adam and adagrad add the weight decay to the gradient, and adamw to the update."""
    lr: float = option(0.01, minimum=0)
    """The peak learning rate."""
    weight_decay: float = option(5e-4, minimum=0)
    """This times each parameter is its decay."""
    schedule: Schedule = "constant"
    """How the rate falls by the end of the run: to zero, or if polynomial to --end-lr."""
    warmup: int = option(0, minimum=0)
    """The steps over which the rate first rises: epochs for nodes, and updates for graphs."""
    end_lr: float = option(1e-9, minimum=0, schedule=["polynomial"])
    """polynomial: the rate from --decay-steps on."""
    decay_steps: int | None = option(None, minimum=1, schedule=["polynomial"])
    """polynomial: the step at which the rate stops falling; by default the last."""
    decay_power: float = option(1.0, minimum=1e-3, schedule=["polynomial"])
    """polynomial: the power of the share of steps that is left."""
