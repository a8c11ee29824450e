"""A lake table must be told from a folder of plain files, since it also holds deleted and replaced rows."""

import posixpath
import re
from collections.abc import Callable, Iterable
from pathlib import PurePosixPath
from typing import NamedTuple

from ddbmigrate.mappings.errors import SourceError

DELTA, ICEBERG, HUDI, PAIMON = "Delta", "Iceberg", "Hudi", "Paimon"
METADATA_FILE = re.compile(r"v?([0-9]+)(?:-[^/]*?)?(?:\.gz)?\.metadata\.json(?:\.gz)?")
# The folder in which each kind keeps its log, and the names of the files that prove it.
_LOGS = {
    DELTA: ("_delta_log", re.compile(".+")),
    HUDI: (".hoodie", re.compile(".+")),
    ICEBERG: ("metadata", METADATA_FILE),
    PAIMON: ("snapshot", re.compile(r"snapshot-[0-9]+")),
}
_LOG_FILE = re.compile(
    "|".join(
        rf"(?P<{kind}>(?:^|/){re.escape(log)}/(?:{name.pattern})$)" for kind, (log, name) in _LOGS.items()
    )
)


class Lake(NamedTuple):
    kind: str
    root: str  # on disk, or from the bucket's name
    log_files: tuple[str, ...]  # their names

    @property
    def is_readable(self) -> bool:
        return self.kind in (DELTA, ICEBERG)


def lake_at(path: str, names_in: Callable[[str], list[str]]) -> Lake | None:
    """Return the table at a folder, or the one that an Iceberg metadata file describes.

    `names_in` lists a folder, and gives nothing for one that is not there.
    """
    folder, name = posixpath.split(path)
    if METADATA_FILE.fullmatch(name):
        return Lake(ICEBERG, posixpath.dirname(folder), (name,))
    present = set(names_in(path))
    for kind, (log, pattern) in _LOGS.items():
        if log in present and (names := tuple(filter(pattern.fullmatch, names_in(f"{path}/{log}")))):
            return Lake(kind, path, names)
    return None


def check_outside_lakes(folders: Iterable[str], names_in: Callable[[str], list[str]]) -> None:
    """Refuse folders that are, or lie within, a lake table."""
    paths = {path for folder in folders for path in (PurePosixPath(folder), *PurePosixPath(folder).parents)}
    for path in sorted(paths):
        if path.name and (lake := lake_at(str(path), names_in)):
            raise refusal(lake.kind, lake.root)


def check_holds_no_lake(names: Iterable[str], where: str) -> None:
    """Refuse a list of files among which is a lake table's log."""
    names = list(names)
    together = "".join(names)  # which is searched many times as fast as each name
    for name in names if any(f"{log}/" in together for log, _ in _LOGS.values()) else ():
        if match := _LOG_FILE.search(name):
            kind = next(kind for kind in _LOGS if match[kind])
            raise refusal(kind, posixpath.join(where, name[: match.start()]).rstrip("/"))


def refusal(kind: str, where: str) -> SourceError:
    problem = (
        f"this is a table in the {kind} format, whose files also hold rows that were deleted or replaced"
    )
    if kind in (DELTA, ICEBERG):
        return SourceError(problem, where, "Give this folder alone as the source, on disk or in a bucket.")
    return SourceError(
        problem, where, f"{kind} is not read. Export the table's current rows as plain Parquet."
    )
