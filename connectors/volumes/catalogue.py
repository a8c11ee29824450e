"""The catalogue keeps the user's volumes and storage connections in one versioned file."""

import hashlib
import os
import re
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import msgspec
import platformdirs
from pyarrow import fs

from ddbmigrate.connectors.access import unknown_name
from ddbmigrate.connectors.volumes import connections
from ddbmigrate.connectors.volumes.sealing import Sealed, seal, unseal
from ddbmigrate.connectors.volumes.volume import Volume, inside, replacing
from ddbmigrate.mappings.errors import StateError, UsageError

FORMAT_VERSION = 1
_NAME = re.compile(r"\w[\w.-]{0,79}")


class Connection(msgspec.Struct, frozen=True):
    kind: str
    settings: Sealed  # with the endpoint, so that nobody can point the keys at another host


class VolumeEntry(msgspec.Struct, frozen=True):
    created: float
    recursive: bool
    location: str | None = None
    connection: str | None = None


class _Versioned(msgspec.Struct):
    version: int


class Entries(_Versioned):
    connections: dict[str, Connection] = {}
    volumes: dict[str, VolumeEntry] = {}


def _key(name: str) -> str:
    key = name.lower().removeprefix("public.")
    if not _NAME.fullmatch(key):
        raise UsageError(f"{name!r} cannot be a name", remedy="Use up to 80 letters, digits and underscores.")
    return key


class Catalogue:
    """This reads and changes the catalogue. Each `add` and `drop` tells whether it changed anything."""

    def __init__(self) -> None:
        self._folder = platformdirs.user_data_path("ddbmigrate").resolve() / "volumes"
        self._path = self._folder / "catalogue.json"

    def entries(self) -> Entries:
        if not self._path.exists():
            return Entries(FORMAT_VERSION)
        stored = self._path.read_bytes()
        try:
            version = msgspec.json.decode(stored, type=_Versioned).version
            if version <= FORMAT_VERSION:
                return msgspec.json.decode(stored, type=Entries)
        except (msgspec.DecodeError, UnicodeError) as error:
            remedy = "Restore it, or remove it and create the volumes again; their files stay."
            raise StateError(f"the volume catalogue is damaged ({error})", str(self._path), remedy) from None
        problem = f"the volume catalogue has format {version}, and this release reads up to {FORMAT_VERSION}"
        raise StateError(problem, str(self._path), "Upgrade ddbmigrate.")

    def _own_folder(self) -> Path:
        self._folder.mkdir(0o700, parents=True, exist_ok=True)
        return self._folder

    @contextmanager
    def _changing(self) -> Iterator[Entries]:
        from filelock import FileLock

        with FileLock(self._own_folder() / "catalogue.lock"):
            entries = self.entries()
            yield entries
            with replacing(self._path) as file:
                file.write(msgspec.json.format(msgspec.json.encode(entries)))

    def add_connection(self, name: str, kind: str, given: Mapping[str, str]) -> bool:
        settings = connections.connection_settings(kind, given)
        with self._changing() as entries:
            if is_new := _key(name) not in entries.connections:
                entries.connections[_key(name)] = Connection(kind, seal(settings))
        return is_new

    def drop_connection(self, name: str) -> bool:
        with self._changing() as entries:
            return entries.connections.pop(_key(name), None) is not None

    def add_volume(self, name: str, recursive: bool, location: str | None, connection: str | None) -> bool:
        with self._changing() as entries:
            if location is not None:
                kind, bucket, prefix = connections.split_location(location)
                location = f"{kind.lower()}://{bucket}/{inside(prefix)}".rstrip("/")
                _connection_for(entries, connection or "", kind)
            if is_new := _key(name) not in entries.volumes:
                entries.volumes[_key(name)] = VolumeEntry(time.time(), recursive, location, connection)
        return is_new

    def drop_volume(self, name: str) -> bool:
        with self._changing() as entries:
            return entries.volumes.pop(_key(name), None) is not None

    def entry(self, name: str) -> tuple[str, VolumeEntry]:
        volumes = self.entries().volumes
        if _key(name) not in volumes:
            raise unknown_name("volume", name, volumes)
        return _key(name), volumes[_key(name)]

    def volume(self, name: str) -> Volume:
        name, entry = self.entry(name)
        address = f"volume://{name}"
        if entry.location is None:
            return self._managed(name, address, Path("named", name), entry.recursive)
        kind, bucket, prefix = connections.split_location(entry.location)
        connection = _connection_for(self.entries(), entry.connection or "", kind)
        settings = unseal(connection.settings, f"connection {entry.connection}")
        root = f"{connections.full_bucket_name(bucket, settings)}/{prefix}".rstrip("/")
        filesystem = fs.S3FileSystem(**connections.filesystem_arguments(kind, settings))
        secrets = (settings["secret_key"], settings["access_key"])
        return Volume(name, address, entry.location, root, filesystem, entry.recursive, secrets)

    def user_volume(self) -> Volume:
        return self._managed("user_volume", "volume:user://~", Path("user"))

    def table_volume(self, target: str, table: str) -> Volume:
        """Return a table's own volume. `target` tells apart tables of one name in several targets."""
        return self._table_volume(hashlib.sha256(os.fsencode(target)).hexdigest()[:16], _key(table))

    def only_table_volume(self, table: str) -> Volume:
        found = [path for path in (self._folder / "table").glob(f"*/{_key(table)}") if path.is_dir()]
        if len(found) != 1:
            problem = f"{len(found) or 'no'} targets have files in the volume of a table {table}"
            raise UsageError(problem, remedy="Use `ddbmigrate sql --target`, or a named volume.")
        return self._table_volume(found[0].parent.name, _key(table))

    def _table_volume(self, target: str, table: str) -> Volume:
        return self._managed(table, f"volume:table://{table}", Path("table", target, table))

    def _managed(self, name: str, address: str, folder: Path, recursive: bool = True) -> Volume:
        return Volume(name, address, address, str((self._own_folder() / folder).resolve()), None, recursive)


def _connection_for(entries: Entries, name: str, kind: str) -> Connection:
    if (connection := entries.connections.get(_key(name))) is None:
        raise unknown_name("connection", name, entries.connections)
    if connection.kind != kind:
        problem = f"the connection {name} is of TYPE {connection.kind}, and the location is on {kind}"
        raise UsageError(problem, remedy=f"Use a connection of TYPE {kind}.")
    return connection
