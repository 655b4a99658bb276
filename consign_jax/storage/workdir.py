"""Manages a run's folder, the workdir. It belongs to one experiment, and to one process at a time."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import filelock

from consign_jax.config import Config
from consign_jax.config_file import flatten, parse_config
from consign_jax.corpora.corpus import Clip
from consign_jax.errors import UserError, listing
from consign_jax.files.atomic import remove_partial, write_json
from consign_jax.files.locations import local_path
from consign_jax.files.text import read_lines
from consign_jax.progress import log
from consign_jax.storage.formats import EARLIER_BEHAVIOUR, FORMAT_VERSION, check_format

PRECISION_FILE = "precision.txt"
PATH_SETTINGS = (
    *(f"data.{name}" for name in ("root", "pretrain_root", "keypoints", "landmarker", "cache")),
    *(f"weights.{name}" for name in ("s3d", "resnet", "start_from")),
)
_READING = (f"data.{name}" for name in ("how_to_get", "workers", "columns", "gloss_separator", "media", "allow_leaks"))
# These settings cannot change a result. The data and weights that the paths point to are compared by content instead.
_FREE_SETTINGS = (*PATH_SETTINGS, "name", "logging.", "model.remat", *_READING)


class Workdir:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.model = path / "model"
        self.results = path / "results.json"
        self.hypotheses = path / "hypotheses"
        self.stages = path / "stages"
        self.teacher = path / "teacher"
        self.report = path / "report.html"
        self.cache = path / "cache"  # This is used only when the hosts of a job share no other cache folder.
        self._record = path / "config.json"

    @classmethod
    def of(cls, config: Config, path: str | Path | None) -> "Workdir":
        return cls(Path("runs", config.name) if path is None else local_path(path))

    @classmethod
    def existing(cls, path: str | Path) -> "Workdir":
        workdir = cls(local_path(path))
        if not workdir.is_claimed:
            raise UserError(f"{path} is not a workdir: it has no config.json.")
        return workdir

    @property
    def is_claimed(self) -> bool:
        return self._record.is_file()

    def fold(self, number: int) -> "Workdir":
        """Returns the workdir of one fold, if this folder holds a cross-validation."""
        return Workdir(self.path / f"fold{number}")

    def first_run(self) -> "Workdir":
        """Returns the workdir that has this folder's settings, which for a cross-validation is its first fold."""
        return self if self.is_claimed else self.fold(1)

    def precision(self, stage: str) -> str:
        """Returns the precision of a finished stage's activations.

        Formats 1 and 2 do not record it, and give float32.
        """
        file = self.best(stage) / PRECISION_FILE
        return file.read_text(encoding="utf-8") if file.is_file() else "float32"

    def fingerprint(self) -> dict[str, Any]:
        """Returns what identifies the run's data and starting weights."""
        return self._read()["data"]

    def best(self, stage: str) -> Path:
        """Returns the folder of a stage's best weights, which exists once the stage is done."""
        return self.stages / stage / "best"

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Locks the workdir against other runs.

        The operating system frees the lock when its process ends, so a killed run leaves no lock behind.
        """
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
        """Returns the settings of the experiment in this folder, or None if there is none."""
        if self._record.exists():
            return parse_config(self._read()["config"], self.earlier_behaviour())
        outputs = (self.model, self.results, self.hypotheses, self.stages, self.teacher, self.report)
        taken = [path.name for path in outputs if path.exists()]
        if taken:
            raise UserError(f"{self.path} is not a workdir, yet it holds {', '.join(taken)}. Give another --workdir.")
        return None

    def experiment(self) -> dict[str, Any]:
        """Returns the stored settings that can affect the results."""
        return _settings(self.stored_config() or Config())

    def earlier_behaviour(self) -> dict[str, str]:
        """Returns overrides for the settings that are newer than this run, so that it goes on as it began."""
        stored = dict(flatten(self._read()["config"])) if self._record.exists() else EARLIER_BEHAVIOUR
        return {key: value for key, value in EARLIER_BEHAVIOUR.items() if key not in stored}

    def check_config(self, config: Config) -> None:
        """Raises a UserError if the workdir holds an experiment with other settings.

        The decoding settings may differ, because decoding is tuned after training and can be tuned again.
        """
        if stored := self.stored_config():
            self._refuse_differences(
                _settings(stored), _settings(config.model_copy(update={"decoding": stored.decoding}))
            )

    def claim(self, config: Config, data: Mapping[str, Any], reader: str) -> None:
        """Records a new experiment, or checks that the data is the same as in the recorded one.

        Fingerprints of recordings can be compared only if they come from the same `reader`, which identifies the
        versions of the code that decoded them.
        """
        if not self._record.exists():
            record = {"format_version": FORMAT_VERSION, "config": config.model_dump(), "data": data, "reader": reader}
            write_json(self._record, record)
            return
        stored = self._read()
        there, now = dict(flatten(stored["data"])), dict(flatten(data))
        unsure = [key for key in now if key.endswith(".recordings") and there.get(key, now[key]) != now[key]]
        is_other_reader = bool(unsure) and stored.get("reader") != reader
        self._refuse_differences(there | {key: now[key] for key in unsure if is_other_reader}, now)
        if is_other_reader:
            log.warning(
                f"the recordings do not read as they did when {self.path} was begun, by other versions of this program "
                "or its decoders. If you have changed the files since, give a new --workdir."
            )
        remove_partial(self.path)

    def has_results_for(self, config: Config, clips: Sequence[Clip], overlap: Mapping[str, Any]) -> bool:
        """Returns whether the run has finished with these decoding settings, and with these clip ids and signers."""
        if not self.results.exists() or not config.trains_model:
            return self.results.exists()
        stored, results = self.stored_config(), json.loads(self.results.read_bytes())
        if (stored and stored.decoding != config.decoding) or results.get("overlap", overlap) != overlap:
            return False
        for split in ("dev", "test"):
            if (file := self.hypotheses / f"{split}.jsonl").exists():
                names = [(row["id"], row["signer"]) for row in map(json.loads, read_lines(file))]
                if names != [(clip.id, clip.signer) for clip in clips if clip.split == split]:
                    return False
        return True

    def reopen(self, config: Config, stages: Sequence[str]) -> None:
        """Stores the config's decoding settings, and removes the results of a finished run.

        The run is then scored again, from the weights of its stages.
        """
        if self.results.exists():
            if gone := [stage for stage in stages if not self.best(stage).exists()]:
                raise UserError(
                    f"{self.path} was scored with other decoding settings, ids or signers, and cannot be scored again "
                    f"without {self.best(gone[0])}. `consign evaluate` scores its model as it is."
                )
            log.info(f"the decoding settings, ids or signers of {self.path} have changed: scoring it again")
            self.results.unlink()
        if (stored := self.stored_config()) and stored.decoding != config.decoding:
            record = self._read()
            write_json(self._record, record | {"config": record["config"] | {"decoding": config.decoding.model_dump()}})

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
                f"Give another --workdir. To resume that one with its own settings, run: consign --workdir {self.path}"
            )


def stored_settings(workdir: str | Path | None) -> Config:
    """Returns the settings of a run that is to be resumed without its config."""
    if workdir is None:
        raise UserError("Give a config as --config, or a run to resume as --workdir. To try one: consign --config demo")
    config = Workdir.existing(workdir).stored_config()
    assert config is not None
    return config


def _settings(config: Config) -> dict[str, Any]:
    return {key: value for key, value in flatten(config.model_dump()) if not key.startswith(_FREE_SETTINGS)}
