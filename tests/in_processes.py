"""Runs commands in turn, so that several tests share the start of their processes.

The first argument is a JSON list of commands, and the others are flags for all of them.
"""

import json
import sys

import jax

from jgraph.__main__ import main

if __name__ == "__main__":
    jax.config.update("jax_traceback_in_locations_limit", 0)
    for command in json.loads(sys.argv[1]):
        assert main([*command.split(), *sys.argv[2:]]) == 0
