"""Arrays on disk, through Orbax."""

import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp

from consign_jax.errors import UserError
from consign_jax.progress import log
from consign_jax.types import Variables


def save_variables(folder: Path, variables: Variables) -> None:
    """Stores host arrays, which open on any number of devices."""
    arrays = jax.device_get(variables)
    with _writing(folder.parent), _on_this_host() as checkpointer:
        checkpointer.save(folder.absolute(), arrays, custom_metadata=_checksum(arrays))
    # Orbax notes the absolute path in its marker, and model folders get shared.
    for marker in folder.glob("commit_success.txt"):
        marker.write_bytes(b"")


def load_variables(folder: Path) -> Variables:
    try:
        with _on_this_host() as checkpointer:
            stored = checkpointer.metadata(folder.absolute())
            arrays = checkpointer.restore(folder.absolute(), _on_host(stored.item_metadata.tree))
            return _verified(arrays, stored.custom_metadata)
    except Exception as error:  # Orbax and TensorStore raise many kinds.
        raise UserError(f"The weights in {folder} are missing or damaged ({type(error).__name__}).") from error


class Checkpoints:
    """A stage's last two states. Each appears whole or not at all, and is written in the background."""

    def __init__(self, folder: Path) -> None:
        options = ocp.CheckpointManagerOptions(max_to_keep=2, cleanup_tmp_directories=True)
        self._folder = folder
        self._manager = ocp.CheckpointManager(folder.absolute(), options=options)

    @property
    def latest_step(self) -> int | None:
        return self._manager.latest_step()

    def save(self, step: int, arrays: Any, notes: Any) -> None:
        """`arrays` are NumPy's, and must not change while they are written. `notes` is anything that JSON can hold."""
        items = ocp.args.Composite(arrays=ocp.args.StandardSave(arrays), notes=ocp.args.JsonSave(notes))
        with _writing(self._folder):
            self._manager.save(step, args=items, force=True, custom_metadata=_checksum(arrays))

    def restore(self, like: Any) -> tuple[Any, Any]:
        """The latest whole arrays, in the structure of `like`, and their notes."""
        items = ocp.args.Composite(arrays=ocp.args.StandardRestore(_on_host(like)), notes=ocp.args.JsonRestore())
        damaged = []
        for step in sorted(self._manager.all_steps(), reverse=True):
            try:
                restored = self._manager.restore(step, args=items)
                arrays = _verified(restored["arrays"], self._manager.metadata(step).custom_metadata)
            except Exception:  # Orbax and TensorStore raise many kinds.
                damaged.append(step)
                continue
            for unusable in damaged:
                log.warning(f"the checkpoint {self._folder / str(unusable)} is damaged: going back to step {step}")
                self._manager.delete(unusable)
            return arrays, restored["notes"]
        raise UserError(f"Every checkpoint in {self._folder} is damaged. Delete that folder to start the stage again.")

    def wait(self) -> None:
        with _writing(self._folder):
            self._manager.wait_until_finished()

    def close(self) -> None:
        with _writing(self._folder):
            self._manager.close()


def _checksum(arrays: Any) -> dict[str, Any]:
    """Orbax keeps none, and would return damaged values without a word."""
    crc = 0
    for array in jax.tree.leaves(arrays):
        crc = zlib.crc32(np.asarray(array).tobytes(), crc)
    return {"crc32": crc}


def _verified(arrays: Any, stored_checksum: Any) -> Any:
    """Format 1 has no checksums."""
    if stored_checksum and stored_checksum != _checksum(arrays):
        raise ValueError("the arrays do not match their checksum")
    return arrays


@contextmanager
def _writing(folder: Path) -> Iterator[None]:
    # TensorStore reports a failed write as a ValueError.
    try:
        yield
    except (OSError, ValueError) as error:
        cause = re.search("No space left on device|Disk quota exceeded|File too large|Permission denied", str(error))
        raise UserError(
            f"Weights could not be written to {folder}: {cause[0] if cause else str(error)[:200]}. "
            "What was saved before is intact. Make room, and the same command goes on from there."
        ) from error


def _on_this_host() -> ocp.StandardCheckpointer:
    """It waits for no other host."""
    host = jax.process_index()
    alone = ocp.options.MultiprocessingOptions(
        primary_host=host, active_processes={host}, barrier_sync_key_prefix=f"host{host}"
    )
    return ocp.StandardCheckpointer(multiprocessing_options=alone)


def _on_host(shapes: Any) -> Any:
    return jax.tree.map(lambda x: np.empty(x.shape, x.dtype), shapes)
