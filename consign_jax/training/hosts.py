"""One job on several hosts."""

import atexit
import logging
import os
import secrets
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import jax

from consign_jax.errors import Interrupted, UserError
from consign_jax.ops.devices import from_all_hosts, is_lead, is_one_host
from consign_jax.progress import log
from consign_jax.training.clusters import joining_arguments

# After this long without a sign of life from a host, the others stop.
_HEARTBEAT_SECONDS = 30


@contextmanager
def joined_hosts(coordinator: str | None, hosts: int | None, index: int | None) -> Iterator[None]:
    """With no arguments, it joins a SLURM step, an Open MPI job or a TPU pod if this process is part of one."""
    arguments = joining_arguments(os.environ, coordinator, hosts, index)
    if arguments is None:
        yield
        return
    jax.distributed.initialize(**arguments, heartbeat_timeout_seconds=_HEARTBEAT_SECONDS)
    if not is_lead():
        log.setLevel(logging.ERROR)
    try:
        yield
    except Interrupted:
        raise
    except BaseException as error:
        # JAX's own exit would wait for the other hosts, which are waiting for this one.
        atexit.register(_leave, 2 if isinstance(error, UserError | OSError) else 1)
        raise


def shared_cache(cache: Path, instead: Path) -> Path:
    """`cache` if every host sees the same folder there, and else `instead`."""
    if is_one_host():
        return cache
    [number] = from_all_hosts(secrets.randbits(31))
    marker = cache / f".shared-{number}"
    if is_lead():
        marker.touch()
    from_all_hosts()
    [unseen] = from_all_hosts(not marker.exists())
    marker.unlink(missing_ok=True)
    return instead if unseen else cache


def _leave(status: int) -> None:
    sys.stderr.flush()
    os._exit(status)
