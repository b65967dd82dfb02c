"""The command line: `python -m jgraph TASK ...`."""

import dataclasses
import json
import sys
from collections.abc import Sequence
from typing import Any

import tyro

from jgraph.config.cluster import ClusterSettings
from jgraph.distributed import coordination
from jgraph.tasks import (
    doctor,
    evaluate,
    federated,
    graphs,
    links,
    nodes,
    partition,
    plan,
    predict,
    presets,
    pretrain,
)
from jgraph.tasks.command_line import exit_status, parse_with_preset

_TASKS: dict[str, Any] = {
    "nodes": (nodes, presets.PRESETS),
    "links": (links, None),
    "graphs": (graphs, presets.GRAPH_PRESETS),
    "pretrain": (pretrain, presets.PRETRAIN_PRESETS),
    "federated": (federated, presets.FEDERATED_PRESETS),
    "predict": (predict, None),
    "evaluate": (evaluate, None),
    "plan": (plan, None),
    "partition": (partition, None),
    "doctor": (doctor, None),
}
_USAGE = """usage: python -m jgraph TASK [--help] ...

tasks:
  nodes      train a model to predict labels for the nodes of one graph
  links      train a model to predict which nodes of one graph are linked
  graphs     train a model to predict a label for each of many graphs
  pretrain   train one encoder on several graphs, without their labels
  federated  train one model on simulated clients, with images or graphs
  predict    write a run's predictions, for its own data or for new data
  evaluate   score a pretrained encoder on any graphs, or a federated run
  plan       estimate what each layout would cost for a graph and a model
  partition  cut a graph once, so that each process reads only its own parts
  doctor     check and time this machine's kernels, for a bug report"""


@exit_status
def main(arguments: Sequence[str]) -> int:
    name, *flags = arguments or [""]
    if name not in _TASKS:
        asked = name in ("-h", "--help")
        print(_USAGE, file=sys.stdout if asked else sys.stderr)
        return 0 if asked else 2
    (task, named), program = _TASKS[name], f"python -m jgraph {name}"
    if named is None:
        config = tyro.cli(task.Config, prog=program, args=flags)
    else:
        config = parse_with_preset(program, flags, task.Config, task.preset, named)
    if isinstance(config, ClusterSettings):
        config.join()
    if not coordination.is_first():
        config = dataclasses.replace(config, progress=False)
    result = task.run(config)
    coordination.wait_for_all()  # The first may still be writing, and may yet fail.
    if coordination.is_first():
        print(json.dumps(dataclasses.asdict(result), indent=2))
    return int(task is doctor and bool(result.failed))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
