"""Saves and loads arrays through Orbax."""

import re
import shutil
import uuid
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

_READ_FAULTS = re.compile(
    "UNAVAILABLE|DEADLINE_EXCEEDED|RESOURCE_EXHAUSTED|PERMISSION_DENIED|ABORTED|Input/output error|Stale file handle"
    "|Too many open files|timed out|not connected"
)


def save_variables(folder: Path, variables: Variables) -> None:
    """Saves the variables as host arrays, so that they can be loaded on any number of devices."""
    arrays = jax.device_get(variables)
    with _writing(folder.parent), _on_this_host() as checkpointer:
        checkpointer.save(folder.absolute(), arrays, custom_metadata=_checksum(arrays))
    # Orbax writes the absolute path into its marker file. Model folders get shared, so the path is erased.
    for marker in folder.glob("commit_success.txt"):
        marker.write_bytes(b"")


def load_variables(folder: Path) -> Variables:
    try:
        with _on_this_host() as checkpointer:
            stored = checkpointer.metadata(folder.absolute())
            arrays = checkpointer.restore(folder.absolute(), _on_host(stored.item_metadata.tree))
            return _verified(arrays, stored.custom_metadata)
    except Exception as error:  # Orbax and TensorStore raise many kinds of error.
        raise UserError(f"The weights in {folder} are missing or damaged ({type(error).__name__}).") from error


class Checkpoints:
    """Keeps a stage's last two training states. Each is written in the background, and appears whole or not at all."""

    def __init__(self, folder: Path) -> None:
        options = ocp.CheckpointManagerOptions(max_to_keep=2, cleanup_tmp_directories=True)
        self._folder = folder
        self._manager = ocp.CheckpointManager(folder.absolute(), options=options)

    @property
    def latest_step(self) -> int | None:
        return self._manager.latest_step()

    def save(self, step: int, arrays: Any, notes: Any) -> None:
        """Starts to save a checkpoint in the background.

        `arrays` must be NumPy arrays, and must not change while they are written. `notes` is anything that JSON can
        hold.
        """
        items = ocp.args.Composite(arrays=ocp.args.StandardSave(arrays), notes=ocp.args.JsonSave(notes))
        with _writing(self._folder):
            self._manager.save(step, args=items, force=True, custom_metadata=_checksum(arrays))

    def restore(self, like: Any) -> tuple[Any, Any]:
        """Returns the arrays of the latest undamaged checkpoint, in the structure of `like`, and their notes."""
        damaged = []
        for step in sorted(self._manager.all_steps(), reverse=True):
            # Each checkpoint is tried twice, in case the first attempt meets a temporary fault.
            if (found := self._attempt(step, like, last=False) or self._attempt(step, like, last=True)) is None:
                damaged.append(step)
                continue
            for unusable in damaged:
                self._set_aside(unusable, step)
            return found
        raise UserError(f"Every checkpoint in {self._folder} is damaged. Delete that folder to start the stage again.")

    def _attempt(self, step: int, like: Any, last: bool) -> tuple[Any, Any] | None:
        """Tries to restore one checkpoint, and returns None if that fails.

        The `last` attempt returns None only if the checkpoint is damaged. It raises a UserError if the files cannot be
        read, or if they hold other arrays than `like`.
        """
        place = self._folder / str(step)
        try:
            restored = self._manager.restore(step, args=_restoring(like))
            if fits := _shapes(restored["arrays"]) == _shapes(like):
                return _verified(restored["arrays"], self._manager.metadata(step).custom_metadata), restored["notes"]
        except Exception as error:  # Orbax and TensorStore raise many kinds of error.
            if last and (cause := _read_fault(error)):
                raise UserError(
                    f"The checkpoint {place} could not be read ({cause}). It is as it was: give the command again."
                ) from error
            fits = isinstance(error, _WrongChecksum) or not (last and self._opens_as_stored(step))
        if last and not fits:
            raise UserError(
                f"The checkpoint {place} is whole, but has other arrays than this model. Has the model's code changed? "
                "Undo that to resume, or give a new --workdir."
            )
        return None

    def _opens_as_stored(self, step: int) -> bool:
        try:
            shapes = self._manager.metadata(step).item_metadata["arrays"].tree
            self._manager.restore(step, args=_restoring(shapes))
        except Exception:  # Orbax and TensorStore raise many kinds of error.
            return False
        return True

    def _set_aside(self, step: int, fallback: int) -> None:
        """Moves a damaged checkpoint to the folder `damaged`, so that its step can be saved again."""
        kept = self._folder / "damaged" / f"{step}-{uuid.uuid4().hex[:8]}"
        log.warning(f"the checkpoint {self._folder / str(step)} is damaged: going back to step {fallback}")
        if jax.process_index() == 0:
            shutil.copytree(self._folder / str(step), kept)
        self._manager.delete(step)

    def wait(self) -> None:
        with _writing(self._folder):
            self._manager.wait_until_finished()

    def close(self) -> None:
        with _writing(self._folder):
            self._manager.close()


def _read_fault(error: BaseException | None) -> str | None:
    """Returns the fault that kept a file from being read, or None if the error is about what the file holds.

    TensorStore tells the two apart only in the text of its messages.
    """
    if error is None:
        return None
    if isinstance(error, OSError | MemoryError) and not isinstance(error, FileNotFoundError):
        return str(error) or type(error).__name__
    said = _READ_FAULTS.search(str(error))
    return said[0] if said else _read_fault(error.__cause__ or error.__context__)


def _shapes(arrays: Any) -> list[tuple[int, ...]]:
    return [x.shape for x in jax.tree.leaves(arrays)]


def _restoring(like: Any) -> Any:
    return ocp.args.Composite(arrays=ocp.args.StandardRestore(_on_host(like)), notes=ocp.args.JsonRestore())


class _WrongChecksum(ValueError):
    pass


def _checksum(arrays: Any) -> dict[str, Any]:
    """Returns a checksum of the arrays. Orbax keeps none, and would silently return damaged values."""
    crc = 0
    for array in jax.tree.leaves(arrays):
        crc = zlib.crc32(np.asarray(array).tobytes(), crc)
    return {"crc32": crc}


def _verified(arrays: Any, stored_checksum: Any) -> Any:
    """Returns the arrays after checking them against the stored checksum, if there is one. Format 1 has none."""
    if stored_checksum and stored_checksum != _checksum(arrays):
        raise _WrongChecksum("the arrays do not match their checksum")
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
    """Returns a checkpointer that works on this host alone, and waits for no other host."""
    host = jax.process_index()
    alone = ocp.options.MultiprocessingOptions(
        primary_host=host, active_processes={host}, barrier_sync_key_prefix=f"host{host}"
    )
    return ocp.StandardCheckpointer(multiprocessing_options=alone)


def _on_host(shapes: Any) -> Any:
    return jax.tree.map(lambda x: np.empty(x.shape, x.dtype), shapes)
