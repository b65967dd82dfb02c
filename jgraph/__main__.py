"""`python -m jgraph TASK ...`."""

import sys

from jgraph.cli import main

if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
