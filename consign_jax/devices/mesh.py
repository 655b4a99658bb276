"""How work is spread over devices and hosts."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

from consign_jax.ops import cpu
from consign_jax.ops.forms import forms_for
from consign_jax.ops.sharding import ROWS, TIME
from consign_jax.types import STRIDE, Batch, Share, steps_for

_GPU_OPTIONS = {
    # cuBLAS adds biases and sums in the product's own kernel, which makes an eighth fewer kernels than Triton does.
    "xla_gpu_enable_triton_gemm": False,
    # These passes move conversions ahead of slices, so a kernel that reads part of an array seems to read all of it.
    "xla_disable_hlo_passes": "slice-sinker,convert-mover",
}


def mesh_for(rows: int, devices: Sequence[Any] | None = None) -> Mesh:
    """Returns a mesh of the devices for a batch of `rows` rows.

    Devices take whole rows as far as the rows divide evenly among them. Beyond that, several devices share a row, and
    each takes a stretch of its frames.
    """
    # The devices are sorted by host, so that each host's share of a batch is contiguous.
    ordered = sorted(devices or jax.devices(), key=lambda device: (device.process_index, device.id))
    grid = np.array(ordered).reshape(math.gcd(rows, len(ordered)), -1)
    return Mesh(grid, (ROWS, TIME), axis_types=(AxisType.Auto,) * 2)


def replicated(mesh: Mesh | None = None) -> NamedSharding:
    return NamedSharding(mesh or mesh_for(1), PartitionSpec())


def batch_shardings(mesh: Mesh) -> Any:
    """Returns a Batch that holds a sharding in place of each field. Its `arrays` are also split in time."""
    by_rows, by_time = (NamedSharding(mesh, PartitionSpec(*axes)) for axes in ([ROWS], [ROWS, TIME]))
    return Batch._make(by_time if name == "arrays" else by_rows for name in Batch._fields)


@contextmanager
def tracing_for(mesh: Mesh) -> Iterator[None]:
    """Opens a context in which operations take the forms for the mesh's devices, and `whole_rows` knows the mesh."""
    with forms_for(platform_of(mesh)), jax.sharding.use_abstract_mesh(mesh.abstract_mesh):
        yield


def platform_of(mesh: Mesh) -> str:
    return mesh.devices.flat[0].platform


def compiler_options(mesh: Mesh) -> dict[str, Any]:
    return cpu.compiler_options() if platform_of(mesh) == "cpu" else _GPU_OPTIONS if platform_of(mesh) == "gpu" else {}


def own_share(rows: int, row_frames: int) -> Share:
    """Returns the part of a batch that this host's devices take."""
    mesh = mesh_for(rows)
    places = np.argwhere([[device.process_index == jax.process_index() for device in row] for row in mesh.devices])
    each = np.array([rows, _divisible_frames(row_frames, mesh)]) // mesh.devices.shape
    return Share(*map(range, places.min(0) * each, (places.max(0) + 1) * each))


def to_devices(batch: Batch) -> Batch:
    """Puts a batch on the devices. Each host needs to have filled only its `own_share` of the batch."""
    mesh = mesh_for(len(batch.starts))
    spare = _divisible_frames(batch.row_frames, mesh) - batch.row_frames

    if spare:
        padded = jax.tree.map(lambda x: np.pad(x, [(0, 0), (0, spare)] + [(0, 0)] * (x.ndim - 2)), batch.arrays)
        batch = batch._replace(arrays=padded)

    def place(field: Any, sharding: NamedSharding) -> Any:
        return jax.tree.map(lambda x: jax.make_array_from_callback(x.shape, sharding, x.__getitem__), field)

    return Batch(*map(place, batch, batch_shardings(mesh)))


def _divisible_frames(row_frames: int, mesh: Mesh) -> int:
    """Returns the length of a row once masked frames are added, if needed, so that its devices can share it equally."""
    if row_frames % mesh.shape[TIME] == 0:
        return row_frames
    unit = math.lcm(STRIDE, mesh.shape[TIME])
    return unit * steps_for(row_frames, unit)


def is_one_host() -> bool:
    return jax.process_count() == 1


def is_lead() -> bool:
    """Returns whether this is the host that writes logs and results."""
    return jax.process_index() == 0


def from_all_hosts(*values: int) -> list[int]:
    """Returns the maximum of each value over all hosts. It blocks until every host has called it."""
    if is_one_host():
        return list(values)
    return multihost_utils.process_allgather(np.array([*values, 0], np.int32)).max(0).tolist()[:-1]
