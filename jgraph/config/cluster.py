"""The settings that join several processes into one run."""

import os
import re
import sys
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Literal

import jax

from jgraph.config.fields import flag, option
from jgraph.data.io.tabular.options import ROLES
from jgraph.distributed import coordination, launchers
from jgraph.errors import InputError

_OWN = "coordinator", "process_id", "progress", "out", "run", "data", *ROLES
"""What may differ between processes. The data's content is compared once it is read."""


@dataclass(frozen=True, kw_only=True)
class ClusterSettings:
    coordinator: str | None = option(None, free=True)
    """HOST:PORT of process 0, to run on several. The port has no authentication."""
    processes: int | None = option(None, minimum=1, free=True)
    """How many processes run this command."""
    process_id: int | None = option(None, minimum=0, free=True)
    """Which of them this is, from 0. Process 0 writes the logs and results."""
    cluster: Literal["slurm", "ompi"] | None = option(None, free=True)
    """Take those three from Slurm or Open MPI. The processes of a node share out its GPUs."""

    def join(self) -> None:
        """Connect to the other processes, if there are any and that is not yet done."""
        given = {name: getattr(self, name) for name in ("coordinator", "processes", "process_id")}
        missing = [flag(name) for name, value in given.items() if value is None]
        if jax.distributed.is_initialized() or (len(missing) == 3 and not self.cluster):
            return
        if missing and not self.cluster:
            raise InputError(f"several processes need {' and '.join(missing)} too, or --cluster")
        if self.coordinator is not None:
            found = re.fullmatch(r"[^/\s]+:(\d+)", self.coordinator)
            if not (found and 0 < int(found[1]) < 2**16):
                raise InputError(f"--coordinator must be HOST:PORT, not {self.coordinator}")
        if self.processes is not None and (self.process_id or 0) >= self.processes:
            raise InputError(
                f"--process-id counts from 0, so with --processes {self.processes} it cannot be "
                f"{self.process_id}"
            )
        if self.cluster:
            self._join_launched(launchers.read_rank(self.cluster, os.environ))
        else:
            assert self.coordinator and self.processes and self.process_id is not None
            print(f"waiting for {self.processes} processes at {self.coordinator}", file=sys.stderr)
            coordination.join(self.coordinator, self.processes, self.process_id)
        shared = {flag(f.name): getattr(self, f.name) for f in fields(self) if f.name not in _OWN}
        versions = {"the task": type(self).__module__, "JAX's version": jax.__version__}
        coordination.check_same(versions | shared)

    def _join_launched(self, rank: launchers.Rank) -> None:
        """Flags win over JAX's own variables, and those over the launcher's."""
        address = self.coordinator or os.environ.get("JAX_COORDINATOR_ADDRESS") or rank.coordinator
        if address is None:
            raise InputError(
                f"{self.cluster} does not tell where process 0 runs, so give --coordinator too"
            )
        gpus = launchers.own_gpus(rank, os.environ, len(list(Path("/dev").glob("nvidia[0-9]*"))))
        coordination.join(
            address,
            self.processes or rank.processes,
            rank.process_id if self.process_id is None else self.process_id,
            None if os.environ.get("JAX_LOCAL_DEVICE_IDS") else gpus,
        )
