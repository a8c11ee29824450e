"""Data files on disk, at a URL or in a bucket."""

import os
import posixpath
import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from ddbmigrate.connectors.access import Access, Workers, check_options
from ddbmigrate.connectors.files.archives import Archives
from ddbmigrate.connectors.files.data_file import DataFile
from ddbmigrate.connectors.files.listing import GLOB_MARK, list_local, local_names
from ddbmigrate.connectors.files.object_stores import bucket_lister, list_bucket, store_settings
from ddbmigrate.connectors.files.options import STORE_OPTIONS, Options
from ddbmigrate.connectors.files.paths import VOLUME, natural_order, unwrapped
from ddbmigrate.connectors.files.source import FileSource
from ddbmigrate.connectors.lakes import open_lake
from ddbmigrate.connectors.lakes.recognition import check_outside_lakes, lake_at
from ddbmigrate.connectors.source import Source
from ddbmigrate.mappings.errors import UsageError
from ddbmigrate.mappings.records import replace

__all__ = ["DataFile", "is_glob", "open_files", "open_source", "recognises"]


def recognises(path: Path) -> bool:
    return path.is_file() or path.is_dir()


def is_glob(address: str) -> bool:
    return GLOB_MARK.search(address) is not None


def open_source(address: str, access: Access) -> Source:
    """Open a file, a folder, a glob, an http(s) URL, or an s3, oss or cos address."""
    if access.query is not None:
        raise UsageError("files take no --query", remedy="Use --where, or --option columns=A,B.")
    options = Options.parse(access.options, "files")
    options = replace(options, text=(*options.text, *access.text_columns))
    digest = None
    if is_download := re.match(r"(?i)https?://", address):
        from ddbmigrate.connectors.files.download import Download

        download = Download(address)
        address, folder, files = download.address, "", [download.file()]
    else:
        bucket = None
        names_in: Callable[[str], list[str]] = local_names
        if scheme := re.match(r"(?i)(s3|oss|cos)://", address):
            if re.match(r"\w+://([^/]*@|[^/]*:.*@)", address):
                raise UsageError("keys do not belong in the address", remedy="Set them in the environment.")
            bucket = store_settings(scheme[1].lower(), access.options)
            path, names_in = address[scheme.end() :].strip("/"), bucket_lister(bucket)
        else:
            address = os.path.abspath(address)
            path = address.replace(os.sep, "/")
        if lake := lake_at(path, names_in):
            check_options(access.options, STORE_OPTIONS, address)
            return open_lake(lake, scheme[0] + lake.root if scheme else lake.root, bucket)
        if scheme:
            folder, files = list_bucket(address, access.options)
        else:
            listing = list_local(Path(address))
            folder, files, digest = listing.folder.name, listing.files(), listing.digest()
        _check_outside_lakes(files, path, names_in)
    is_one_file = len(files) == 1 and (not folder or address.endswith(files[0].name))
    if volume := VOLUME.fullmatch(os.path.basename(address)):
        folder = unwrapped(volume[1])
    name = (files[0].stem if is_one_file and not volume else folder) or "data"
    source = open_files(
        address, files, name, options, access.is_sync, None if is_download else access.workers
    )
    source.listing_digest = digest
    return source


def _check_outside_lakes(files: Sequence[DataFile], path: str, names_in: Callable[[str], list[str]]) -> None:
    """A glob or a subfolder can pick a lake table's data files without its log."""
    data = {
        posixpath.dirname(f.place) for f in files if f.extension in ("parquet", "orc") and f.place != path
    }
    # A partition's folder is not a table, and a large table has many.
    check_outside_lakes({re.sub(r"(/[^/=]+=[^/]*)+$", "", folder) for folder in data}, names_in)


def open_files(
    address: str,
    files: Iterable[DataFile],
    name: str,
    options: Options,
    is_sync: bool = False,
    workers: Workers | None = None,
) -> FileSource:
    """Open listed files, and the archives among them. `name` is that of a table which they all make."""
    archives = Archives(options.encoding, is_sync, workers)
    try:
        found = sorted(archives.opened(files), key=lambda file: natural_order(file.name))
        if archives.unreadable and not found:
            raise next(iter(archives.unreadable.values()))
        return FileSource(address, found, options, name, options.group == "all", archives, workers, is_sync)
    except BaseException:
        archives.close()
        raise
