"""Reads pickles of plain data, NumPy arrays and PyTorch tensors without running their code.

This is the project's only reader of pickles. A pickle can only call what `find_class` hands it, and that is never more
than the small functions here. They check their arguments, so neither NumPy's nor PyTorch's own unpickling sees a file's
contents.
"""

import gzip
import io
import math
import pickle
import pickletools
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any

import numpy as np

from consign_jax.errors import UserError

MAX_BYTES = 32 * 2**30
# Real features shrink about twofold under gzip, and label files about tenfold.
MAX_EXPANSION, _ALWAYS_ALLOWED_BYTES = 100, 2**26
_LEGACY_TORCH_MAGIC = 0x1950A86A20F9469CFC6C
_STORAGE_TYPES = {
    "Float": "<f4", "Double": "<f8", "Half": "<f2", "Long": "<i8", "Int": "<i4",
    "Short": "<i2", "Char": "i1", "Byte": "u1", "Bool": "?",
}  # fmt: skip


def load_pickle(path: Path) -> Any:
    """Reads a pickle, gzipped or not, or a file from `torch.save`. Tensors become NumPy arrays."""
    if not path.is_file():
        raise UserError(f"There is no file {path}.")
    size = path.stat().st_size
    budget = _Budget(min(MAX_BYTES, max(_ALWAYS_ALLOWED_BYTES, MAX_EXPANSION * size)))
    try:
        budget.check(size)
        with path.open("rb") as file:
            magic = file.peek(2)[:2]
            if magic == b"PK":
                return _resolve(_load_torch_zip(zipfile.ZipFile(file), budget), {})
            source: Any = gzip.GzipFile(fileobj=file) if magic == b"\x1f\x8b" else file
            return _resolve(_load_stream(source, budget), {})
    except Exception as error:  # A damaged pickle can raise nearly anything.
        raise UserError(f"{path} cannot be read as a pickle of plain data: {str(error)[:300]}") from error


class _Budget:
    def __init__(self, limit: int) -> None:
        self._limit = limit

    def check(self, size: int) -> None:
        if size > self._limit:
            raise ValueError(f"it unpacks to more than its limit of {self._limit >> 20} MiB")


class _Limited:
    """Wraps a file, and refuses to read past the budget."""

    def __init__(self, file: IO[bytes], budget: _Budget) -> None:
        self._file, self._budget = file, budget

    def read(self, size: int) -> bytes:
        self._budget.check(self._file.tell() + size)
        return self._file.read(size)

    def readline(self) -> bytes:
        return self._file.readline(2**20)


class _Dtype:
    def __init__(self, code: str, *flags: object) -> None:
        self.value = np.dtype(str(code))
        if self.value.kind not in "biufUS":
            raise ValueError(f"it holds an array of {self.value}")

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.value = self.value.newbyteorder(state[1])


class _Lazy:
    """Stands in for an array whose bytes come later in the file than the reference to it."""

    build: Callable[[], np.ndarray]

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        shape, dtype, is_fortran, data = state[-4:]
        array = _from_buffer(data, dtype, shape, "F" if is_fortran else "C")
        self.build = lambda: array


class _Dict(dict[Any, Any]):
    """Stands in for an OrderedDict, and drops the metadata that a PyTorch state dict carries."""

    def __setstate__(self, state: object) -> None:
        pass


def _from_buffer(data: Any, dtype: _Dtype, shape: tuple[int, ...], order: Any) -> np.ndarray:
    return np.frombuffer(data.encode("latin1") if isinstance(data, str) else data, dtype.value).reshape(
        shape, order=order
    )


def _tensor(storage: _Lazy, offset: int, shape: tuple[int, ...], strides: tuple[int, ...], *flags: object) -> _Lazy:
    def build() -> np.ndarray:
        values = storage.build()
        if math.prod(shape) > len(values):
            raise ValueError("a tensor is larger than its storage")
        if not math.prod(shape):
            return np.empty(shape, values.dtype)
        # This constructor checks that the view stays inside the buffer.
        item = values.itemsize
        return np.ndarray(shape, values.dtype, values, offset * item, [stride * item for stride in strides])

    return _lazy(build)


def _lazy(build: Callable[[], np.ndarray]) -> _Lazy:
    lazy = _Lazy()
    lazy.build = build
    return lazy


class _Call:
    """Wraps a function that a pickle asks for. It can be called, but has no state that the pickle could alter."""

    __slots__ = ("_function",)

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    def __call__(self, *arguments: Any) -> Any:
        return self._function(*arguments)

    def __setstate__(self, state: object) -> None:
        raise ValueError("it tries to alter a function")


class _Unpickler(pickle.Unpickler):
    def __init__(self, data: bytes, budget: _Budget, storage: Callable[[str, np.dtype], np.ndarray]) -> None:
        super().__init__(io.BytesIO(data), encoding="latin1")
        self._storage = storage
        self.storage_types: dict[str, np.dtype] = {}
        self._allowed: dict[str, Callable[..., Any]] = {
            "collections.OrderedDict": _Dict,
            "_codecs.encode": lambda text, encoding: str.encode(text, "latin1"),
            "builtins.bytes": lambda: b"",
            "__builtin__.bytes": lambda: b"",
            "numpy.dtype": _Dtype,
            "numpy.ndarray": _Lazy,
            "numpy.core.multiarray._reconstruct": lambda *ignored: _Lazy(),
            "numpy.core.multiarray.scalar": lambda dtype, data: _from_buffer(data, dtype, (), "C").item(),
            "numpy.core.numeric._frombuffer": _from_buffer,
            "torch._utils._rebuild_tensor": _tensor,
            "torch._utils._rebuild_tensor_v2": _tensor,
            "torch._utils._rebuild_parameter": lambda tensor, *flags: tensor,
            "torch.storage._load_from_bytes": lambda data: _load_stream(io.BytesIO(data), budget),
        }

    def find_class(self, module: str, name: str) -> Any:
        if module in ("torch", "torch.cuda") and name.removesuffix("Storage") in _STORAGE_TYPES:
            return name.removesuffix("Storage")
        function = self._allowed.get(f"{module.replace('numpy._core', 'numpy.core')}.{name}")
        if function is None:
            raise ValueError(f"it asks for {module}.{name}, and loading never runs code")
        return _Call(function)

    def persistent_load(self, identifier: Any) -> _Lazy:
        _, kind, key = identifier[:3]
        dtype = self.storage_types[key] = np.dtype(_STORAGE_TYPES[kind])
        storage = self._storage
        return _lazy(lambda: storage(key, dtype))


def _next_pickle(file: _Limited) -> bytes:
    """Returns the bytes of the next pickle in the file.

    It first checks that the pickle's lengths and memo indices do not ask for more memory than the pickle's size
    warrants.
    """
    copy = io.BytesIO()

    class Copying:
        def read(self, size: int) -> bytes:
            copy.write(data := file.read(size))
            return data

        def readline(self) -> bytes:
            copy.write(data := file.readline())
            return data

    for count, (opcode, argument, _) in enumerate(pickletools.genops(Copying())):  # type: ignore[arg-type]
        if opcode.name.endswith("PUT") and int(argument or 0) > count + 1:
            raise ValueError("it is damaged")
    return copy.getvalue()


def _load_stream(source: IO[bytes], budget: _Budget) -> Any:
    """Loads a plain pickle, or a file in PyTorch's older format.

    That format has three header pickles, then the object, then the storages' keys, and then the storages' bytes.
    """
    file = _Limited(source, budget)
    storages: dict[str, np.ndarray] = {}

    def unpickler() -> _Unpickler:
        return _Unpickler(_next_pickle(file), budget, lambda key, dtype: storages[key])

    first = unpickler().load()
    if not isinstance(first, int) or first != _LEGACY_TORCH_MAGIC:
        return first
    unpickler(), unpickler()
    main = unpickler()
    value = main.load()
    for key in unpickler().load():
        dtype = main.storage_types[key]
        storages[key] = np.frombuffer(file.read(int.from_bytes(file.read(8), "little") * dtype.itemsize), dtype)
    return value


def _load_torch_zip(archive: zipfile.ZipFile, budget: _Budget) -> Any:
    budget.check(sum(member.file_size for member in archive.infolist()))
    [name] = [name for name in archive.namelist() if name.endswith("/data.pkl")]
    storages: dict[str, np.ndarray] = {}

    def storage(key: str, dtype: np.dtype) -> np.ndarray:
        if key not in storages:
            storages[key] = np.frombuffer(archive.read(f"{name.removesuffix('.pkl')}/{key}"), dtype)
        return storages[key]

    with archive.open(name) as file:
        return _Unpickler(_next_pickle(_Limited(file, budget)), budget, storage).load()


def _resolve(value: Any, done: dict[int, Any]) -> Any:
    """Returns the value with each `_Lazy` replaced by its array.

    Objects that the pickle shares stay shared, so that nesting cannot multiply the work.
    """
    if not isinstance(value, _Lazy | dict | list | tuple):
        return value
    if id(value) not in done:
        if isinstance(value, _Lazy):
            done[id(value)] = value.build()
        elif isinstance(value, dict):
            done[id(value)] = {key: _resolve(item, done) for key, item in value.items()}
        else:
            done[id(value)] = [_resolve(item, done) for item in value]
    return done[id(value)]
