"""These statements manage connections, volumes and their files."""

import glob
import posixpath
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from datetime import UTC, datetime
from pathlib import Path
from urllib.parse import unquote

import pyarrow as pa

from ddbmigrate.connectors.access import without_secrets
from ddbmigrate.connectors.files import DataFile, is_glob
from ddbmigrate.connectors.files.download import Download
from ddbmigrate.connectors.files.listing import list_local
from ddbmigrate.connectors.volumes.volume import inside, read_blocks, replacing
from ddbmigrate.jobs.sql.outcomes import Outcome, absent, created, rows_of
from ddbmigrate.jobs.sql.statements import Pick
from ddbmigrate.jobs.sql.workspace import Workspace
from ddbmigrate.mappings.errors import SourceError, UsageError
from ddbmigrate.mappings.units import counted

MAX_UPLOAD_BYTES = 5 << 30  # the most that a bucket renames in one step
_VOLUME_COLUMNS = "volume_name external url connection recursive create_time"
_LISTING = pa.schema(
    {
        "relative_path": pa.string(),
        "url": pa.string(),
        "size": pa.int64(),
        "last_modified_time": pa.timestamp("s"),
    }
)


def create_connection(
    space: Workspace, name: str, if_missing: bool, kind: str, settings: Mapping[str, str]
) -> Outcome:
    return created("connection", name, space.catalogue.add_connection(name, kind, settings), if_missing)


def create_volume(
    space: Workspace, name: str, if_missing: bool, recursive: bool, url: str | None, connection: str | None
) -> Outcome:
    return created("volume", name, space.catalogue.add_volume(name, recursive, url, connection), if_missing)


def drop_connection(space: Workspace, name: str, if_present: bool) -> Outcome:
    is_dropped = space.catalogue.drop_connection(name)
    return Outcome(f"Dropped connection {name}.") if is_dropped else absent("connection", name, if_present)


def drop_volume(space: Workspace, name: str, if_present: bool) -> Outcome:
    if not space.catalogue.drop_volume(name):
        return absent("volume", name, if_present)
    return Outcome(f"Dropped volume {name}; its files stay.")


def refresh(space: Workspace, name: str) -> Outcome:
    space.catalogue.entry(name)
    return Outcome("Listings are always current, so there is nothing to refresh.")


def show_volumes(space: Workspace, name: str | None = None) -> Outcome:
    catalogue = space.catalogue
    entries = sorted(catalogue.entries().volumes.items()) if name is None else [catalogue.entry(name)]
    rows = [
        (
            name,
            entry.location is not None,
            entry.location or f"volume://{name}",
            entry.connection,
            entry.recursive,
            f"{datetime.fromtimestamp(entry.created, UTC):%Y-%m-%d %H:%M:%S}",
        )
        for name, entry in entries
    ]
    return Outcome(rows=rows_of(_VOLUME_COLUMNS, rows))


def show_connections(space: Workspace) -> Outcome:
    connections = space.catalogue.entries().connections
    return Outcome(rows=rows_of("name type", sorted((name, c.kind) for name, c in connections.items())))


def listing(space: Workspace, pick: Pick) -> pa.Table:
    volume, files = space.picked(pick)
    rows = [(file.name, volume.url_of(file.name), file.size, int(file.version) // 10**9) for file in files]
    return rows_of(_LISTING, rows)


def list_files(space: Workspace, pick: Pick) -> Outcome:
    return Outcome(rows=listing(space, pick))


def _local_files(source: str, downloads: ExitStack) -> list[tuple[str, DataFile]]:
    """Return the files that a path, glob or URL names, each with an address that is safe to show."""
    if re.match(r"(?i)https?://", source):
        download = Download(source)
        downloads.callback(download.close)
        return [(download.address, download.file())]
    if source.lower().startswith("file://"):
        source = unquote(source[len("file://") :])
    files = []
    if source and "\0" not in source:
        path = Path(source).expanduser().absolute()
        if path.exists() or (is_glob(source) and glob.glob(str(path), recursive=True)):
            files = list_local(path).files()
    if not files:
        raise SourceError("no file is there", without_secrets(source), "Check the path.")
    return sorted(((file.path, file) for file in files), key=lambda pair: pair[0])


def put(space: Workspace, sources: Sequence[str], place: Pick) -> Outcome:
    volume = space.volume(place.volume)
    with ExitStack() as downloads:
        found = [pair for source in sources for pair in _local_files(source, downloads)]
        if place.files and len(found) > 1:
            raise UsageError(f"FILE names one file, and {len(found):,} are given", remedy="Use SUBDIRECTORY.")
        folder = inside(place.folder)
        paths = [inside(place.files[0] if place.files else posixpath.join(folder, f.name)) for _, f in found]
        if (most := Counter(paths).most_common(1)[0])[1] > 1:
            remedy = "PUT them into different subdirectories."
            raise UsageError(f"{most[1]} of these files would be named {most[0]!r}", remedy=remedy)
        for shown, file in found:
            if volume.bucket and file.size > MAX_UPLOAD_BYTES:
                raise SourceError("PUT takes up to 5 GB to a bucket", shown, "Use the vendor's own tool.")
        stored = space.session.executor.map(
            lambda n: volume.write(paths[n], read_blocks(found[n][1])), range(len(found))
        )
        rows = [(shown, file.name, file.size) for (shown, _), file in zip(found, stored, strict=True)]
    return Outcome(rows=rows_of("local_path volume_path size", rows))


def get(space: Workspace, pick: Pick, local: str) -> Outcome:
    volume, files = space.picked(pick)
    if not local or "\0" in local:
        raise UsageError("the local folder has no valid name", remedy="Write '.' for the current one.")
    folder = Path(local).expanduser().absolute()
    above = posixpath.dirname(files[0].name) if pick.files else inside(pick.folder)

    def fetch(file: DataFile) -> tuple[str, str, int]:
        path = folder / file.name[len(above) :].lstrip("/")
        with replacing(path) as copy:
            copy.writelines(volume.blocks(file))
        return file.name, str(path), path.stat().st_size

    return Outcome(rows=rows_of("name local_path size", list(space.session.executor.map(fetch, files))))


def remove(space: Workspace, pick: Pick) -> Outcome:
    volume, files = space.picked(pick)
    if files:
        space.ask(f"{counted(len(files), 'file')} from {volume.url}")
    space.session.executor.each(volume.remove, files)
    return Outcome(f"Removed {counted(len(files), 'file')}.")
