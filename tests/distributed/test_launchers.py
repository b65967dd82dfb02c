"""Joining under each launcher's variables. Nothing here connects: `initialize` is replaced."""

import os
import sys

import jax
import pytest

from jgraph import InputError
from jgraph.config.cluster import ClusterSettings, join_processes
from jgraph.distributed import coordination, launchers, store


def srun(task, tasks, per_node, node, local, **more):
    """The output variables of srun's manual."""
    return {
        "SLURM_JOB_ID": "4242",
        "SLURM_STEP_ID": "0",
        "SLURM_STEP_NODELIST": "gpu[07-09,12],other",
        "SLURM_STEP_NUM_TASKS": str(tasks),
        "SLURM_STEP_TASKS_PER_NODE": per_node,
        "SLURM_PROCID": str(task),
        "SLURM_NODEID": str(node),
        "SLURM_LOCALID": str(local),
    } | more


def mpirun(rank, size, local_size, **more):
    """The variables that Open MPI's manual promises every process."""
    values = {"RANK": rank, "SIZE": size, "LOCAL_SIZE": local_size, "LOCAL_RANK": rank % local_size}
    return {f"OMPI_COMM_WORLD_{name}": str(value) for name, value in values.items()} | more


@pytest.fixture
def joined(monkeypatch):
    """What `jax.distributed.initialize` is asked for under an environment."""

    class Asked(Exception):
        pass

    def initialize(*arguments, local_device_ids, cluster_detection_method, **_):
        assert cluster_detection_method == "deactivate"
        raise Asked(*arguments, local_device_ids)

    def join(environment, **settings):
        monkeypatch.setattr(os, "environ", environment)
        with pytest.raises(Asked) as asked:
            join_processes(ClusterSettings(**settings))
        return asked.value.args

    monkeypatch.setattr(jax.distributed, "initialize", initialize)
    return join


@pytest.mark.parametrize(
    ("flags", "per_node", "local", "visible", "more", "gpus"),
    [
        ("--ntasks-per-node=4 --gpus-per-node=4", "4(x2)", 2, "0,1,2,3", {}, [2]),
        ("--ntasks-per-node=2 --gpus-per-node=4", "2(x2)", 1, "0,1,2,3", {}, [2, 3]),
        ("--ntasks-per-node=2 --gres=gpu:2", "2(x2)", 0, "2,3", {}, [0]),
        ("--ntasks-per-node=1 --gpus-per-node=4", "1(x2)", 0, "0,1,2,3", {}, None),
        ("--gpus-per-task=1", "4(x2)", 3, "3", {"SLURM_GPUS_PER_TASK": "1"}, None),
        ("--gpus-per-task=a100:2", "2(x2)", 1, "0,1", {"SLURM_GPUS_PER_TASK": "a100:2"}, None),
        ("--gpus-per-task=1 --gpu-bind=none", "2,2", 1, "0,1", {"SLURM_GPUS_PER_TASK": "1"}, [1]),
        ("--ntasks-per-gpu=1", "4(x2)", 3, "0", {}, [0]),
        ("--ntasks=5 --gpus-per-node=4", "4,1", 0, "0,1,2,3", {}, None),
    ],
)
def test_a_slurm_task_takes_its_own_gpus(joined, flags, per_node, local, visible, more, gpus):
    environment = srun(4, 8, per_node, 1, local, CUDA_VISIBLE_DEVICES=visible, **more)
    assert joined(environment, cluster="slurm")[1:] == (8, 4, gpus), flags


@pytest.mark.parametrize(
    ("nodes", "first"),
    [("gpu[07-09,12],other", "gpu07"), ("a,b[1-2]", "a"), ("r[2-3]n[01,04]-ib", "r2n01-ib")],
)
def test_the_tasks_of_a_step_meet_on_its_first_node(nodes, first):
    def address(task, **more):
        environment = srun(task, 2, "1(x2)", task, 0, SLURM_STEP_NODELIST=nodes, **more)
        return launchers.read_rank("slurm", environment).coordinator

    assert address(0) == address(1) != address(0, SLURM_STEP_ID="1")
    assert address(0).partition(":")[0] == first
    assert address(1, JAX_COORDINATOR_PORT="99") == f"{first}:99"


@pytest.mark.parametrize(
    ("more", "host"),
    [
        ({"OMPI_MCA_orte_hnp_uri": "1531576320.0;tcp://192.0.2.1,192.0.2.9:34911"}, "192.0.2.1"),
        ({"OMPI_MCA_orte_hnp_uri": "1314521088.0;tcp6://[2001:db8::2]:43370"}, "[2001:db8::2]"),
        (
            {
                "PMIX_NAMESPACE": "prterun-gpu-07-24849@1",
                "PMIX_SERVER_URI4": "prterun-gpu-07-24849@0.1;tcp4://127.0.0.1:33627",
            },
            "gpu-07",
        ),
    ],
)
def test_open_mpi_4_and_5_meet_on_the_host_of_mpirun(joined, more, host):
    environment = mpirun(3, 4, 2, CUDA_VISIBLE_DEVICES="0,1", **more)
    address, *others = joined(environment, cluster="ompi")
    assert (address.rpartition(":")[0], *others) == (host, 4, 3, [1])


def test_open_mpi_on_one_node_stays_on_loopback(joined):
    environment = mpirun(1, 2, 2, PMIX_NAMESPACE="prterun-gpu07-1@1")
    assert joined(environment, cluster="ompi")[0].startswith("127.0.0.1:")


def test_gpus_that_no_variable_lists_are_shared_out_too():
    rank = launchers.read_rank("ompi", mpirun(1, 2, 2))
    assert launchers.own_gpus(rank, {}, gpus_on_node=8) == [4, 5, 6, 7]


def test_what_the_user_gives_wins(joined):
    environment = srun(1, 2, "2", 0, 1, CUDA_VISIBLE_DEVICES="0,1", JAX_LOCAL_DEVICE_IDS="0")
    found = joined(environment, cluster="slurm", coordinator="127.0.0.1:99")
    assert found == ("127.0.0.1:99", 2, 1, None)  # JAX reads its own variable.


def test_a_launcher_that_says_too_little_is_refused(joined):
    with pytest.raises(InputError, match=r"SLURM_STEP_NODELIST is not set.*srun"):
        joined({"SLURM_JOB_ID": "1"}, cluster="slurm")
    with pytest.raises(InputError, match="give --coordinator"):
        joined(mpirun(0, 4, 2), cluster="ompi")


def test_only_several_processes_need_the_private_name_of_jax(monkeypatch):
    monkeypatch.setitem(sys.modules, "jax._src.distributed", None)
    assert (coordination.count(), coordination.is_first()) == (1, True)
    assert coordination.gathered("own") == ["own"]
    with pytest.raises(InputError, match="cannot reach the coordinator"):
        store.connection()
