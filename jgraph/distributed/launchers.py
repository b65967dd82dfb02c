"""What Slurm and Open MPI tell a process through its environment."""

import re
import zlib
from collections.abc import Mapping
from typing import Literal, NamedTuple

from jgraph.errors import InputError

Launcher = Literal["slurm", "ompi"]
Environment = Mapping[str, str]


class Rank(NamedTuple):
    """A process's place in its job."""

    coordinator: str | None
    """None if the launcher does not tell where process 0 runs."""
    processes: int
    process_id: int
    local_processes: int
    """How many run on this node."""
    local_id: int


def read_rank(launcher: Launcher, environment: Environment) -> Rank:
    try:
        return _slurm(environment) if launcher == "slurm" else _open_mpi(environment)
    except KeyError as error:
        command = "srun" if launcher == "slurm" else "mpirun"
        raise InputError(
            f"the processes cannot be joined: {error.args[0]} is not set; "
            f"was this started by {launcher}? Start it with {command}"
        ) from error


def own_gpus(rank: Rank, environment: Environment, gpus_on_node: int) -> list[int] | None:
    """Which of the GPUs that it can see this process takes, or None for all of them.

    CUDA numbers the visible GPUs from 0, whatever CUDA_VISIBLE_DEVICES calls them.
    """
    listed = environment.get("CUDA_VISIBLE_DEVICES")
    visible = gpus_on_node if listed is None else len([one for one in listed.split(",") if one])
    if rank.local_processes == 1 or visible == _gpus_per_task(environment):
        return None
    if visible == 0:  # There is none, or we cannot count them.
        return [rank.local_id]
    if visible < rank.local_processes:  # The launcher has bound them, or processes share them.
        return [rank.local_id % visible]
    each = visible // rank.local_processes
    return list(range(rank.local_id * each, (rank.local_id + 1) * each))


def _gpus_per_task(environment: Environment) -> int | None:
    """What --gpus-per-task binds to each task, unless the binding is switched off."""
    bindings = (environment.get(name, "") for name in ("SLURM_GPU_BIND", "SLURM_TRES_BIND"))
    asked = environment.get("SLURM_GPUS_PER_TASK")
    if asked is None or any(binding.endswith("none") for binding in bindings):
        return None
    return sum(int(kind.rpartition(":")[2]) for kind in asked.split(","))  # As in a100:2,t4:1.


def _slurm(environment: Environment) -> Rank:
    # The first of node[07-09,12],other is node07.
    first = re.sub(r"\[(\d+)[^]]*]", r"\1", environment["SLURM_STEP_NODELIST"]).partition(",")[0]
    job = f"{environment['SLURM_JOB_ID']}.{environment['SLURM_STEP_ID']}"
    # 2(x3),1 says that three nodes have two tasks each, and the fourth has one.
    runs = re.findall(r"(\d+)(?:\(x(\d+)\))?", environment["SLURM_STEP_TASKS_PER_NODE"])
    by_node = [int(tasks) for tasks, nodes in runs for _ in range(int(nodes or 1))]
    return Rank(
        f"{first}:{_port(job, environment)}",
        int(environment["SLURM_STEP_NUM_TASKS"]),
        int(environment["SLURM_PROCID"]),
        by_node[int(environment["SLURM_NODEID"])],
        int(environment["SLURM_LOCALID"]),
    )


def _open_mpi(environment: Environment) -> Rank:
    names = "SIZE", "RANK", "LOCAL_SIZE", "LOCAL_RANK"
    rank = Rank(None, *(int(environment[f"OMPI_COMM_WORLD_{name}"]) for name in names))
    # These name the job and mpirun's host, on which process 0 is taken to run.
    if uri := environment.get("OMPI_MCA_orte_hnp_uri"):  # Up to version 4.
        job, found = uri, re.search(r"tcp://([^,:]+)|tcp6://\[([^],]+)", uri)
        host = found and (found[1] or f"[{found[2]}]")
    else:  # From version 5, PMIx calls the job prterun-HOST-PID@1.
        job = environment.get("PMIX_NAMESPACE", "")
        found = re.fullmatch(r"(?:prterun|mpirun|mpiexec)-(.+)-\d+@\d+", job)
        host = found and found[1]
    if rank.local_processes == rank.processes:
        host = "127.0.0.1"
    return rank._replace(coordinator=f"{host}:{_port(job, environment)}" if host else None)


def _port(job: str, environment: Environment) -> int:
    """Jobs that share a node need different ports. These lie above Linux's ephemeral ones."""
    return int(environment.get("JAX_COORDINATOR_PORT") or 61_440 + zlib.crc32(job.encode()) % 4096)
