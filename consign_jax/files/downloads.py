"""Downloads published model files once, and verifies their checksums. Nothing but the request is sent."""

import hashlib
from pathlib import Path
from typing import NamedTuple

from consign_jax.errors import UserError
from consign_jax.files.atomic import atomic_path
from consign_jax.progress import log


class Download(NamedTuple):
    name: str
    url: str
    sha256: str  # This may be only the start of the checksum, if the publisher gives no more.

    def fetch(self, cache: Path, setting: str) -> Path:
        """Returns the file's path in the cache, and downloads it first if needed.

        Error messages name `setting` as the option with which the user can give the file's path instead.
        """
        path = cache / "downloads" / self.name
        if path.is_file() and file_digest(path).startswith(self.sha256):
            return path
        import pooch

        log.info(f"downloading {self.url}")
        remedy = f"Download it elsewhere, and give its path as {setting}."
        with atomic_path(path) as partial:
            try:
                pooch.HTTPDownloader(timeout=30)(self.url, str(partial), None)
            except OSError as error:
                raise UserError(f"{self.url} could not be downloaded ({type(error).__name__}). {remedy}") from error
            if not file_digest(partial).startswith(self.sha256):
                raise UserError(f"What came from {self.url} has the wrong checksum, and was discarded. {remedy}")
        return path


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
