"""`python -m jgraph TASK ...`."""

import gc
import sys

from jgraph.cli import main
from jgraph.training.compiled import keep_compilations

if __name__ == "__main__":
    gc.freeze()  # What is imported stays, so no collection need look at it again.
    keep_compilations()
    sys.exit(main(sys.argv[1:]))
