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

OWN_SETTINGS = "coordinator", "process_id", "progress", "out", "run", "data", *ROLES
"""What may differ between processes. The data's content is compared once it is read."""


@dataclass(frozen=True, kw_only=True)
class ClusterSettings:
    """Several processes"""

    coordinator: str | None = option(None, free=True)
    """HOST:PORT of process 0, to run on several. The port has no authentication."""
    processes: int | None = option(None, minimum=1, free=True)
    """How many processes run this command."""
    process_id: int | None = option(None, minimum=0, free=True)
    """Which of them this is, from 0. Process 0 writes the logs and results."""
    cluster: Literal["slurm", "ompi"] | None = option(None, free=True)
    """Take those three from Slurm or Open MPI. The processes of a node share out its GPUs."""


def join_processes(settings: ClusterSettings, check: bool = True) -> None:
    """Connect to the other processes, if there are any and that is not yet done.

    Without `check`, the caller makes sure that their settings are the same.
    """
    given = {name: getattr(settings, name) for name in ("coordinator", "processes", "process_id")}
    missing = [flag(name) for name, value in given.items() if value is None]
    if jax.distributed.is_initialized() or (len(missing) == 3 and not settings.cluster):
        return
    if missing and not settings.cluster:
        raise InputError(f"several processes need {' and '.join(missing)} too, or --cluster")
    if settings.coordinator is not None:
        found = re.fullmatch(r"[^/\s]+:(\d+)", settings.coordinator)
        if not (found and 0 < int(found[1]) < 2**16):
            raise InputError(f"--coordinator must be HOST:PORT, not {settings.coordinator}")
    if settings.processes is not None and (settings.process_id or 0) >= settings.processes:
        raise InputError(
            f"--process-id counts from 0, so with --processes {settings.processes} it cannot be "
            f"{settings.process_id}"
        )
    if settings.cluster:
        _join_launched(settings, launchers.read_rank(settings.cluster, os.environ))
    else:
        assert settings.coordinator and settings.processes and settings.process_id is not None
        print(
            f"waiting for {settings.processes} processes at {settings.coordinator}", file=sys.stderr
        )
        coordination.join(settings.coordinator, settings.processes, settings.process_id)
    if check:
        check_same_settings(settings)


def check_same_settings(settings: ClusterSettings) -> None:
    names = [field.name for field in fields(settings) if field.name not in OWN_SETTINGS]
    shared = {flag(name): getattr(settings, name) for name in names}
    versions = {"the task": type(settings).__module__, "JAX's version": jax.__version__}
    coordination.check_same(versions | shared)


def _join_launched(settings: ClusterSettings, rank: launchers.Rank) -> None:
    """Flags win over JAX's own variables, and those over the launcher's."""
    address = settings.coordinator or os.environ.get("JAX_COORDINATOR_ADDRESS") or rank.coordinator
    if address is None:
        raise InputError(
            f"{settings.cluster} does not tell where process 0 runs, so give --coordinator too"
        )
    gpus = launchers.own_gpus(rank, os.environ, len(list(Path("/dev").glob("nvidia[0-9]*"))))
    coordination.join(
        address,
        settings.processes or rank.processes,
        rank.process_id if settings.process_id is None else settings.process_id,
        None if os.environ.get("JAX_LOCAL_DEVICE_IDS") else gpus,
    )
