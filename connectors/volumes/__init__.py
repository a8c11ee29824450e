"""A volume is a named tree of files, kept in the user's data folder or in a bucket."""

import posixpath
import re

from ddbmigrate.connectors.access import Access
from ddbmigrate.connectors.files import open_files
from ddbmigrate.connectors.files.listing import split_glob
from ddbmigrate.connectors.files.object_stores import matches_glob
from ddbmigrate.connectors.files.options import Options
from ddbmigrate.connectors.lakes.recognition import check_holds_no_lake
from ddbmigrate.connectors.source import Source
from ddbmigrate.connectors.volumes.catalogue import Catalogue
from ddbmigrate.connectors.volumes.volume import Volume, data_files, inside
from ddbmigrate.mappings.errors import UsageError
from ddbmigrate.mappings.records import replace

_ADDRESS = re.compile(r"(?is)volume:(user:|table:)?//([^/]+)/?(.*)")


def open_source(address: str, access: Access) -> Source:
    """Open a file, folder or glob in a named, user or table volume."""
    if access.query is not None:
        raise UsageError("files take no --query", remedy="Use --where, or `ddbmigrate sql`.")
    volume, path = _locate(address)
    options = Options.parse(access.options, volume.address)
    options = replace(options, text=(*options.text, *access.text_columns))
    if file := volume.find(path):
        files, name = [replace(file, name=posixpath.basename(path))], file.stem
    else:
        folder, pattern = split_glob(path)
        files = [
            replace(file, name=file.name[len(folder) :].lstrip("/")) for file in volume.files_under(folder)
        ]
        check_holds_no_lake((file.name for file in files), f"{volume.address}/{folder}")
        wanted = pattern.split("/") if pattern else []
        files = [file for file in data_files(files) if matches_glob(file.name.split("/"), wanted)]
        name = posixpath.basename(folder) or volume.name
    place = f"{volume.address}/{path}".rstrip("/")
    return open_files(place, files, name, options)


def path_of_slice(volume: str, source: str, name: str) -> str | None:
    """Return a slice's path in the volume at this address, if `open_source` took it from there."""
    if not f"{source}/".startswith(f"{volume}/"):
        return None
    path = source[len(volume) + 1 :]
    return path if posixpath.basename(path) == name else posixpath.join(split_glob(path)[0], name)


def _locate(address: str) -> tuple[Volume, str]:
    match = _ADDRESS.fullmatch(address)
    kind = (match[1] or "").lower() if match else ""
    if not match or "@" in match[2] or (kind == "user:" and match[2] != "~"):
        remedy = "Write volume://name/path, volume:user://~/path or volume:table://table/path."
        raise UsageError("this is not the address of a volume", remedy=remedy)
    catalogue = Catalogue()
    if kind == "table:":
        return catalogue.only_table_volume(match[2]), inside(match[3])
    return catalogue.user_volume() if kind else catalogue.volume(match[2]), inside(match[3])
