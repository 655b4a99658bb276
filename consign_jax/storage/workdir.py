"""A run's folder. It belongs to one experiment, and to one process at a time."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import filelock

from consign_jax.config import Config
from consign_jax.config_file import flatten, resolve_config
from consign_jax.errors import UserError, listing
from consign_jax.files.atomic import remove_partial, write_json
from consign_jax.files.locations import local_path
from consign_jax.storage.formats import FORMAT_VERSION, check_format

PATH_SETTINGS = (
    *(f"data.{name}" for name in ("root", "pretrain_root", "keypoints", "landmarker", "cache")),
    *(f"weights.{name}" for name in ("s3d", "resnet", "start_from")),
)
# Settings that cannot change a result. The data and weights behind the paths are compared by content instead.
_FREE_SETTINGS = (*PATH_SETTINGS, "name", "logging.", "model.remat", "data.how_to_get", "data.workers")


class Workdir:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.model = path / "model"
        self.results = path / "results.json"
        self.hypotheses = path / "hypotheses"
        self.stages = path / "stages"
        self.teacher = path / "teacher"
        self.report = path / "report.html"
        self.cache = path / "cache"  # only for hosts that share no other
        self._record = path / "config.json"

    @classmethod
    def of(cls, config: Config, path: str | Path | None) -> "Workdir":
        return cls(Path("runs", config.name) if path is None else local_path(path))

    @classmethod
    def existing(cls, path: str | Path) -> "Workdir":
        workdir = cls(local_path(path))
        if not workdir._record.is_file():
            raise UserError(f"{path} is not a workdir: it has no config.json.")
        return workdir

    def identity(self, stage: str) -> str | None:
        """Equal for stages that were given the same data, settings and starting weights."""
        file = self.best(stage) / "identity.txt"
        return file.read_text(encoding="utf-8") if file.is_file() else None

    def best(self, stage: str) -> Path:
        """It exists once the stage is done."""
        return self.stages / stage / "best"

    @contextmanager
    def locked(self) -> Iterator[None]:
        """The system frees the lock when its process ends, so a killed run leaves none behind."""
        self.path.mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(self.path / ".lock", blocking=False)
        try:
            lock.acquire()
        except filelock.Timeout:
            raise UserError(f"{self.path} is busy: another run is using it. Wait, or give another --workdir.") from None
        try:
            yield
        finally:
            lock.release()

    def stored_config(self) -> Config | None:
        """The settings of the experiment that is here, if there is one."""
        if self._record.exists():
            return resolve_config(self._read()["config"])
        outputs = (self.model, self.results, self.hypotheses, self.stages, self.teacher, self.report)
        taken = [path.name for path in outputs if path.exists()]
        if taken:
            raise UserError(f"{self.path} is not a workdir, yet it holds {', '.join(taken)}. Give another --workdir.")
        return None

    def experiment(self) -> dict[str, Any]:
        """The stored settings that bear on results."""
        return _settings(self.stored_config() or Config())

    def check_config(self, config: Config) -> None:
        if stored := self.stored_config():
            self._refuse_differences(_settings(stored), _settings(config))

    def claim(self, config: Config, data: Mapping[str, Any]) -> None:
        """Records a new experiment, or makes sure that the data is that of the recorded one."""
        if self._record.exists():
            self._refuse_differences(dict(flatten(self._read()["data"])), dict(flatten(data)))
            remove_partial(self.path)
        else:
            write_json(self._record, {"format_version": FORMAT_VERSION, "config": config.model_dump(), "data": data})

    def _read(self) -> dict[str, Any]:
        try:
            stored = json.loads(self._record.read_bytes())
        except ValueError as error:
            raise UserError(f"{self._record} is not valid JSON: {error}") from error
        check_format(self._record, stored)
        return stored

    def _refuse_differences(self, there: Mapping[str, Any], now: Mapping[str, Any]) -> None:
        keys = [key for key in {**there, **now} if there.get(key) != now.get(key)]
        if keys:
            lines = [f"{key}: {there.get(key)} there, {now.get(key)} now" for key in keys]
            raise UserError(
                f"{self.path} holds a different experiment:\n{listing(lines)}\n"
                "Give another --workdir, or the same settings and data to resume it."
            )


def _settings(config: Config) -> dict[str, Any]:
    return {key: value for key, value in flatten(config.model_dump()) if not key.startswith(_FREE_SETTINGS)}
