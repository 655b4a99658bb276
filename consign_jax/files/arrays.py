"""Reads arrays of numbers from NumPy's files, without running any code from them."""

import zipfile
from collections.abc import Iterator
from contextlib import suppress
from mmap import mmap
from pathlib import Path

import numpy as np

from consign_jax.errors import UserError

MAX_FEATURES = 2**15
MAX_UNPACKED_BYTES = 4 * 2**30


def open_features(path: Path) -> np.ndarray:
    features = open_array(path)
    if features.ndim != 2 or not features.size or features.shape[1] > MAX_FEATURES:
        raise UserError(f"{path} has shape {features.shape}; features are [frames, up to {MAX_FEATURES} values]")
    return features


def rows_of(array: np.ndarray, first: int = 0) -> Iterator[np.ndarray]:
    """Yields the array's rows, from row `first` on.

    The rows of a memory-mapped array are read from its file, because mapped pages would add up in this process's
    memory.
    """
    # A part of a mapped array keeps the offset of the whole, so only the whole can be read from the file.
    if not isinstance(array, np.memmap) or not isinstance(array.base, mmap) or not array.flags.c_contiguous:
        yield from array[first:]
        return
    with Path(str(array.filename)).open("rb") as file:
        file.seek(array.offset + first * array.strides[0])
        for _ in range(first, len(array)):
            yield np.frombuffer(file.read(array.strides[0]), array.dtype).reshape(array.shape[1:])


def open_array(path: Path) -> np.ndarray:
    """Opens a `.npy` file as a memory-mapped array, so that only the frames that are used get read."""
    if not path.is_file():
        raise UserError(f"{path} does not exist")
    try:
        array = np.lib.format.open_memmap(path, mode="r")
    except Exception as error:  # A damaged header reaches Python's tokenizer and parser, which raise many errors.
        raise UserError(f"{path} cannot be read as a .npy array of numbers ({error})") from error
    if array.dtype.kind not in "fiu":
        raise UserError(f"{path} holds {array.dtype}, not numbers")
    return array


def open_archive(path: Path) -> dict[str, np.ndarray]:
    """Returns the arrays of numbers in a `.npz` file, by name."""
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED_BYTES:
                raise ValueError(f"the limit is {MAX_UNPACKED_BYTES >> 30} GiB, unpacked")
        arrays = {}
        with np.load(path) as stored:
            for name in stored:
                # NumPy refuses a member that holds objects, such as a tool's notes.
                with suppress(ValueError):
                    arrays[name] = np.asarray(stored[name])
    except Exception as error:  # As in `open_array`, a damaged header can raise many kinds of error.
        raise UserError(f"{path} cannot be read as a .npz file ({error})") from error
    return {name: array for name, array in arrays.items() if array.dtype.kind in "fiu"}
