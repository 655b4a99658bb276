"""Runs one job on several hosts."""

import atexit
import logging
import os
import secrets
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import jax

from consign_jax.devices.clusters import joining_arguments
from consign_jax.devices.mesh import from_all_hosts, is_lead, is_one_host
from consign_jax.errors import Interrupted, UserError
from consign_jax.progress import log

# After this long without a sign of life from a host, the others stop.
_HEARTBEAT_SECONDS = 30


@contextmanager
def joined_hosts(coordinator: str | None, hosts: int | None, index: int | None) -> Iterator[None]:
    """Connects this process to the other hosts of its job, if there are any.

    If the arguments are all None, it joins the SLURM step, Open MPI job or TPU pod that this process is part of.
    """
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
    """Returns `cache` if every host sees the same folder at that path. Otherwise it returns `instead`."""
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
