"""These checks run on a worker, which must have the calling process's version and see its folders."""

import os
import tempfile
from collections.abc import Iterable
from importlib import metadata
from typing import NamedTuple

from ddbmigrate.mappings.errors import UsageError

PACKAGE = "ddbmigrate"


class SharedPath(NamedTuple):
    path: str
    probe: str  # a file or folder there, which tells it from another of the same name
    is_written: bool
    remedy: str


def check_places(places: Iterable[SharedPath], worker: str) -> None:
    for place in places:
        if not os.access(place.probe, os.R_OK):
            raise UsageError(f"the worker {worker} does not see this", place.path, place.remedy)
        if place.is_written:
            try:
                tempfile.TemporaryFile(dir=place.path).close()
            except OSError as error:
                problem = f"the worker {worker} cannot write here: {error.strerror}"
                raise UsageError(problem, place.path, "Run the workers as the same user.") from None


def check_version(found: object, wanted: str, worker: str) -> None:
    if found != wanted:
        has = f"{PACKAGE} {found}" if isinstance(found, str) else f"no {PACKAGE}"
        raise UsageError(
            f"the worker {worker} has {has}, and this is {wanted}",
            remedy="Install the same version on every worker, and restart them.",
        )


def own_version() -> str:
    return metadata.version(PACKAGE)
