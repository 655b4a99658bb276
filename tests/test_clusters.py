"""Joining a job, from made-up environments. Nothing here calls JAX's own detection or opens a connection."""

import pytest

from consign_jax import UserError
from consign_jax.devices import clusters


@pytest.fixture(autouse=True)
def device_files(tmp_path, monkeypatch):
    monkeypatch.setattr(clusters, "_DEVICE_FILES", tmp_path)
    return tmp_path


def arguments(env, coordinator=None, hosts=None, index=None):
    return clusters.joining_arguments({name: str(value) for name, value in env.items()}, coordinator, hosts, index)


def slurm(per_node, place, seen, **more):
    env = {"SLURM_STEP_NUM_TASKS": 8, "SLURM_STEP_TASKS_PER_NODE": per_node, "SLURM_LOCALID": place, "SLURM_NODEID": 1}
    return env | ({} if seen is None else {"CUDA_VISIBLE_DEVICES": seen}) | {f"SLURM_{k}": x for k, x in more.items()}


LAYOUTS = {
    "a task for each node": (slurm("1(x8)", 0, "0,1,2,3"), [0, 1, 2, 3]),
    "a task for each GPU": (slurm("4(x2)", 2, "0,1,2,3", GPUS_ON_NODE=4), [2]),
    "two tasks on four GPUs": (slurm("2(x4)", 1, "4,5,6,7"), [2, 3]),
    "--gpus-per-task=1": (slurm("4(x2)", 3, "0", GPUS_PER_TASK=1), [0]),
    "--gpus-per-task=a100:2": (slurm("2(x4)", 1, "GPU-aa,GPU-bb", GPUS_PER_TASK="a100:2"), [0, 1]),
    "--gpus-per-task=1 --gpu-bind=none": (slurm("4(x2)", 3, "0,1,2,3", GPUS_PER_TASK=1), [3]),
    "--gpu-bind=per_task:2": (slurm("2(x4)", 1, "2,3", GPUS_ON_NODE=4), [0, 1]),
    "nodes with different numbers of tasks": (slurm("4,2(x2)", 1, "0,1,2,3"), [2, 3]),
    "no GPUs": (slurm("4(x2)", 1, None), None),
    "the user's own choice": (slurm("1(x8)", 0, "0,1") | {"JAX_LOCAL_DEVICE_IDS": "1"}, None),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_under_slurm_every_gpu_is_used_by_exactly_one_task(layout):
    env, expected = LAYOUTS[layout]
    assert arguments(env) == {
        "coordinator_address": None,
        "local_device_ids": expected,
        "cluster_detection_method": "slurm",
    }


def test_tasks_that_cannot_share_the_gpus_are_refused():
    with pytest.raises(UserError, match="3 tasks cannot share this node's 4 GPUs"):
        arguments(slurm("3(x2),2", 0, "0,1,2,3"))


def test_gpus_that_no_variable_lists_are_counted_and_explicit_flags_keep_all_of_them(device_files):
    for name in ("nvidia0", "nvidia1", "nvidiactl", "nvidia-uvm"):
        (device_files / name).touch()
    assert arguments(slurm("1(x8)", 0, None), "node0:7000", 2, 1) == {
        "coordinator_address": "node0:7000",
        "num_processes": 2,
        "process_id": 1,
        "local_device_ids": [0, 1],
        "cluster_detection_method": "deactivate",
    }


@pytest.mark.parametrize("flags", [("node0:7000", None, None), (None, 2, 0), ("node0:7000", 2, 2), ("a:1", None, 0)])
def test_flags_that_do_not_describe_a_job_are_refused(flags):
    with pytest.raises(UserError, match="together"):
        arguments({}, *flags)


def open_mpi(local_size, **more):
    sizes = {"SIZE": 4, "RANK": 3, "LOCAL_SIZE": local_size, "LOCAL_RANK": 3 % local_size}
    return {f"OMPI_COMM_WORLD_{name}": x for name, x in sizes.items()} | {"CUDA_VISIBLE_DEVICES": "0,1,2,3"} | more


def test_open_mpi_4_goes_before_the_slurm_step_that_started_it():
    found = arguments(slurm("1(x8)", 0, None) | open_mpi(2, OMPI_MCA_orte_hnp_uri="1531576320.0;tcp://node0:34911"))
    assert (found["cluster_detection_method"], found["local_device_ids"]) == ("ompi", [2, 3])


def test_open_mpi_5_needs_a_coordinator_only_on_several_nodes():
    here, other_job = (arguments(open_mpi(4, PMIX_NAMESPACE=f"prterun-node0-{job}@1")) for job in (11, 12))
    assert here["coordinator_address"].startswith("127.0.0.1:") and here != other_job
    assert (here["num_processes"], here["process_id"], here["local_device_ids"]) == (4, 3, [3])
    with pytest.raises(UserError, match="Add --coordinator"):
        arguments(open_mpi(1))
    found = arguments(open_mpi(1), "node0:7000")
    assert (found["coordinator_address"], found["process_id"], found["local_device_ids"]) == (
        "node0:7000",
        3,
        [0, 1, 2, 3],
    )


@pytest.mark.parametrize(
    ("env", "joins"),
    [
        ({}, False),
        ({"SLURM_JOB_ID": 7, "SLURM_NTASKS": 4}, False),  # a batch script's own process
        ({"SLURM_STEP_NUM_TASKS": 1, "SLURM_LOCALID": 0, "CUDA_VISIBLE_DEVICES": "0,1,2,3"}, False),
        ({"TPU_ML_PLATFORM": "JAX"}, True),  # an ordinary TPU VM
        ({"TPU_ML_PLATFORM": "JAX", "TPU_PROCESS_BOUNDS": "1,1,1"}, False),
        ({"TPU_ML_PLATFORM": "JAX", "TPU_SKIP_MDS_QUERY": 1}, False),
        ({"TPU_ML_PLATFORM": "JAX", "JAX_PLATFORMS": "cpu"}, False),
        ({"TPU_ML_PLATFORM": "JAX", "TPU_WORKER_HOSTNAMES": "localhost"}, False),
        ({"TPU_WORKER_HOSTNAMES": "worker0,worker1"}, True),
        ({"TPU_PROCESS_ADDRESSES": "worker0:8471", "MEGASCALE_NUM_SLICES": 2}, True),
    ],
)
def test_a_process_joins_others_only_where_there_may_be_some(env, joins):
    assert (arguments(env) is not None) == joins
