"""Describes NVIDIA cards to XLA's compiler, so that it can compile for a card that this machine does not have."""

from typing import Any, NamedTuple


class Card(NamedTuple):
    """The specifications of one GPU, taken from NVIDIA's data sheets."""

    generation: tuple[int, int]
    processors: int
    gigahertz: float
    gib: float  # the memory that is left after the driver takes its share
    bytes_per_second: float
    flops: float  # the peak rate of its tensor cores, for dense products in half precision
    shared_kib: int  # the most shared memory that one block can use
    cache_mib: int

    @property
    def memory_limit(self) -> int:
        """The number of bytes that JAX may use, which by default is three quarters of the card's memory."""
        return int(0.75 * self.gib * 2**30)


CARDS = {
    "h100": Card((9, 0), 132, 1.98, 79, 3.35e12, 989e12, 227, 50),
    "a100": Card((8, 0), 108, 1.41, 39, 1.55e12, 312e12, 163, 40),
    "l4": Card((8, 9), 58, 2.04, 22, 0.30e12, 121e12, 99, 48),
    "t4": Card((7, 5), 40, 1.59, 14.7, 0.32e12, 65e12, 64, 4),
}

# This is XLA's GpuTargetConfigProto in text format.
_TARGET = """
platform_name: "CUDA"
device_description_str: "{name}"
runtime_version {{ major: 13 }}
dnn_version_info {{ major: 9 minor: 12 }}
gpu_device_info {{
  cuda_compute_capability {{ major: {card.generation[0]} minor: {card.generation[1]} }}
  core_count: {card.processors}
  fpus_per_core: 128
  clock_rate_ghz: {card.gigahertz}
  device_memory_size: {memory}
  memory_bandwidth: {card.bytes_per_second:.0f}
  l2_cache_size: {cache}
  shared_memory_per_block: 49152
  shared_memory_per_block_optin: {shared}
  shared_memory_per_core: {shared_with_reserve}
  registers_per_block_limit: 65536
  registers_per_core_limit: 65536
  threads_per_warp: 32
  threads_per_block_limit: 1024
  threads_per_core_limit: 2048
  block_dim_limit_x: 2147483647
  block_dim_limit_y: 65535
  block_dim_limit_z: 65535
}}
"""


def absent_devices(name: str, count: int = 1) -> list[Any]:
    """Returns stand-in devices for the card `name`. XLA can compile for them, but they cannot run anything."""
    from jax.experimental import topologies

    card = CARDS[name]
    sizes = {"memory": int(card.gib * 2**30), "cache": card.cache_mib * 2**20, "shared": card.shared_kib * 1024}
    target = _TARGET.format(name=name, card=card, shared_with_reserve=sizes["shared"] + 1024, **sizes)
    return topologies.get_topology_desc(name, "cuda", target_config=target, topology=f"1x1x{count}").devices
