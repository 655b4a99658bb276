"""Works out this process's place in a job from its launcher's environment. Nothing here opens a connection."""

import re
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from consign_jax.errors import UserError

Environment = Mapping[str, str]

_DEVICE_FILES = Path("/dev")
_FIRST_PORT, _PORTS = 61440, 4096


def joining_arguments(
    env: Environment, coordinator: str | None, hosts: int | None, index: int | None
) -> dict[str, Any] | None:
    """Returns the arguments for `jax.distributed.initialize`, or None for a process that works alone."""
    if hosts is not None or index is not None:
        if coordinator is None or index not in range(hosts or 0):
            raise UserError("Give --coordinator HOST:PORT, --hosts N and --host-index (0 to N-1) together.")
        job = _stated(hosts, index)
    elif int(env.get("OMPI_COMM_WORLD_SIZE", 1)) > 1:
        # Open MPI is checked before SLURM, because mpirun's processes inherit the variables of the SLURM step that
        # started its daemons.
        if "OMPI_MCA_orte_hnp_uri" in env:
            job = {"cluster_detection_method": "ompi"}
        else:
            coordinator = coordinator or env.get("JAX_COORDINATOR_ADDRESS") or _open_mpi_5_coordinator(env)
            job = _stated(int(env["OMPI_COMM_WORLD_SIZE"]), int(env["OMPI_COMM_WORLD_RANK"]))
    elif int(env.get("SLURM_STEP_NUM_TASKS", 1)) > 1:
        job = {"cluster_detection_method": "slurm"}
    elif _may_be_tpu_pod(env):
        job = {}
    elif coordinator is not None:
        raise UserError("Outside SLURM and Open MPI, give --coordinator, --hosts and --host-index together.")
    else:
        return None
    return {"coordinator_address": coordinator, "local_device_ids": _own_gpus(env), **job}


def _stated(hosts: int | None, index: int | None) -> dict[str, Any]:
    return {"num_processes": hosts, "process_id": index, "cluster_detection_method": "deactivate"}


def _open_mpi_5_coordinator(env: Environment) -> str:
    """Returns a coordinator address for an Open MPI 5 job, provided that all of it runs on this node.

    Unlike version 4, Open MPI 5 gives its processes no address.
    """
    if env.get("OMPI_COMM_WORLD_LOCAL_SIZE") != env["OMPI_COMM_WORLD_SIZE"]:
        raise UserError(
            "Open MPI 5 does not say where rank 0 runs. Add --coordinator HOST:PORT, with that host and a free port."
        )
    return f"127.0.0.1:{_FIRST_PORT + zlib.crc32(env.get('PMIX_NAMESPACE', '').encode()) % _PORTS}"


def _may_be_tpu_pod(env: Environment) -> bool:
    """Returns whether this process may be one of several hosts of a TPU pod.

    Kubernetes, Colab and Kaggle list the workers in the environment. On an ordinary TPU VM, only JAX can count them.
    """
    if env.get("TPU_PROCESS_BOUNDS") == "1,1,1" or env.get("JAX_PLATFORMS") == "cpu":
        return False
    if workers := env.get("TPU_PROCESS_ADDRESSES") or env.get("TPU_WORKER_HOSTNAMES"):
        return "," in workers or int(env.get("MEGASCALE_NUM_SLICES") or 1) > 1
    # Importing JAX sets TPU_ML_PLATFORM if it finds TPU chips and their library, and TPU_SKIP_MDS_QUERY if it finds no
    # chips.
    return "TPU_ML_PLATFORM" in env and "TPU_SKIP_MDS_QUERY" not in env


def _own_gpus(env: Environment) -> list[int] | None:
    """Returns which of its visible GPUs this process should use, or None to leave the choice to JAX.

    By itself, JAX would take only the GPU with the process's number, whether or not that GPU exists.
    """
    listed = env.get("CUDA_VISIBLE_DEVICES", env.get("ROCR_VISIBLE_DEVICES"))
    seen = len(list(_DEVICE_FILES.glob("nvidia[0-9]*")) if listed is None else re.findall("[^,]+", listed))
    if not seen or "JAX_LOCAL_DEVICE_IDS" in env:
        return None
    place, neighbours = _place_on_node(env)
    per_task = re.search(r"\d+$", env.get("SLURM_GPUS_PER_TASK", ""))
    sees_only_its_own = (
        seen == 1 or seen < int(env.get("SLURM_GPUS_ON_NODE", 0)) or (per_task and seen <= int(per_task[0]))
    )
    if sees_only_its_own:
        return list(range(seen))
    if seen % neighbours:
        raise UserError(
            f"{neighbours} tasks cannot share this node's {seen} GPUs equally. Start one task on each node."
        )
    share = seen // neighbours
    return list(range(place * share, (place + 1) * share))


def _place_on_node(env: Environment) -> tuple[int, int]:
    """Returns this process's index among the job's processes on its node, and the number of those processes."""
    if "OMPI_COMM_WORLD_LOCAL_SIZE" in env:
        return int(env["OMPI_COMM_WORLD_LOCAL_RANK"]), int(env["OMPI_COMM_WORLD_LOCAL_SIZE"])
    # A value such as "4(x2),3" means four tasks on each of two nodes, and three on a third.
    runs = re.findall(r"(\d+)(?:\(x(\d+)\))?", env.get("SLURM_STEP_TASKS_PER_NODE", ""))
    by_node = [int(tasks) for tasks, nodes in runs for _ in range(int(nodes or 1))]
    return (int(env["SLURM_LOCALID"]), by_node[int(env.get("SLURM_NODEID", 0))]) if by_node else (0, 1)
