"""Defines and checks the format version of the files that users keep: model folders and workdirs."""

from pathlib import Path
from typing import Any

from consign_jax.errors import UserError

# A later format only adds settings. A new setting's default gives the behaviour of the earlier formats, unless
# EARLIER_BEHAVIOUR lists another value that does.
FORMAT_VERSION = 3
EARLIER_BEHAVIOUR = {"data.allow_leaks": "True", "data.convert_keypoints": "False", "weights.keep_vocabulary": "False"}


def check_format(file: Path, stored: Any) -> None:
    version = stored.get("format_version") if isinstance(stored, dict) else None
    if not isinstance(version, int):
        raise UserError(f"{file} was not written by consign_jax: it has no format_version.")
    if version > FORMAT_VERSION:
        raise UserError(f"{file} has format {version}, and this release reads {FORMAT_VERSION}. Upgrade consign_jax.")
