"""The command line: `python -m jgraph TASK ...`."""

import dataclasses
import json
import sys
from collections.abc import Sequence

from jgraph.tasks import nodes
from jgraph.tasks.command_line import exit_status, parse_with_preset
from jgraph.tasks.presets import PRESETS

_USAGE = """usage: python -m jgraph TASK [--help] ...

tasks:
  nodes    train a model to predict labels for the nodes of one graph"""


@exit_status
def main(arguments: Sequence[str]) -> int:
    task, *flags = arguments or [""]
    if task != "nodes":
        asked = task in ("-h", "--help")
        print(_USAGE, file=sys.stdout if asked else sys.stderr)
        return 0 if asked else 2
    config = parse_with_preset("python -m jgraph nodes", flags, nodes.Config, nodes.preset, PRESETS)
    print(json.dumps(dataclasses.asdict(nodes.run(config)), indent=2))
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
