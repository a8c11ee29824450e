"""Tar and 7z archives, which can be read only from their start.

Each is unpacked once, into a temporary file. The list of its members is kept between runs, so that a sync
opens only the archives that are new.
"""

import hashlib
import io
import os
import threading
from collections.abc import Iterable
from contextlib import closing, suppress
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import platformdirs

from ddbmigrate.connectors.access import Workers
from ddbmigrate.connectors.files.archives import seven_zip
from ddbmigrate.connectors.files.archives.members import Member
from ddbmigrate.connectors.files.data_file import DataFile, changed_meanwhile, check_unchanged, reading
from ddbmigrate.connectors.files.scratch import RangeReader, Scratch, SharedScratch
from ddbmigrate.mappings.errors import SourceError

_INDEX_VERSION = 1
_WHOLE_MEMBER_BYTES = 1 << 20


class _Unpacked(NamedTuple):
    members: list[Member]
    scratch: Scratch
    start: int


def _unpack(file: DataFile, encoding: str | None, scratch: Scratch) -> _Unpacked:
    from ddbmigrate.connectors.files.archives import tar  # slow to import

    with reading(file):
        is_7z = file.extension == "7z"
        members, start = seven_zip.unpack(file, scratch) if is_7z else tar.unpack(file, scratch, encoding)
        check_unchanged(file)
    return _Unpacked(members, scratch, start)


def _unpack_shared(file: DataFile, encoding: str | None, folder: Path) -> _Unpacked | SourceError:
    """Run on a worker. A fault is returned, since the other archives go on."""
    try:
        with closing(SharedScratch.within(folder)) as scratch:
            return _unpack(file, encoding, scratch)
    except SourceError as error:
        return error


class Unpacker:
    """Unpacks a source's archives into one temporary file, or has a cluster's workers unpack them.

    A copy made by pickling is empty, and has no workers.
    """

    def __init__(self, workers: Workers | None = None) -> None:
        self.workers = workers
        self.scratch = Scratch()
        self.lock = threading.RLock()  # so that each archive lies in one piece

    def __reduce__(self) -> tuple[Any, ...]:
        return Unpacker, ()

    def side_by_side(self, archives: Iterable["SolidArchive"]) -> None:
        """Have the workers, if there are any, unpack those of these archives that are still packed."""
        with self.lock:
            if self.workers and (packed := [each for each in archives if each.unpacked is None]):
                calls = [partial(_unpack_shared, a.file, a.encoding, self.workers.folder) for a in packed]
                for archive, unpacked in zip(packed, self.workers.run(calls), strict=True):
                    archive.unpacked = unpacked

    def close(self) -> None:
        self.scratch.close()


def unpack_ahead(files: Iterable[DataFile]) -> None:
    """Have a cluster's workers unpack the archives of these members all at once, and not as each is read."""
    archives = [
        each
        for each in dict.fromkeys(f.filesystem for f in files if f.archive)
        if isinstance(each, SolidArchive)
    ]
    if archives:
        archives[0].unpacker.side_by_side(archives)


class SolidArchive:
    """A filesystem of the members of one tar or 7z archive."""

    def __init__(self, file: DataFile, encoding: str | None, unpacker: Unpacker) -> None:
        self.file, self.encoding, self.unpacker = file, encoding, unpacker
        self.unpacked: _Unpacked | SourceError | None = None
        self._stamp = f"{_INDEX_VERSION} {file.size} {file.version} {file.outermost.version} {encoding}"
        self._members: dict[str, Member] = {}
        self._is_checked = False

    def __getstate__(self) -> dict[str, Any]:
        """Another process has to unpack it again, unless it was unpacked where all can read it."""
        is_shared = isinstance(self.unpacked, _Unpacked) and isinstance(self.unpacked.scratch, SharedScratch)
        return vars(self) if is_shared else vars(self) | {"unpacked": None, "_is_checked": False}

    @property
    def is_unlisted(self) -> bool:
        """Whether it must be unpacked to list its members."""
        return self.file.extension != "7z" and self._saved is None

    def members(self) -> list[Member]:
        members = self._saved
        if members is None:
            members = self._opened().members if self.is_unlisted else seven_zip.members(self.file)
            self._save(members)
        self._members = {member.name: member for member in members}
        return members

    def open_input_file(self, path: str) -> io.BufferedIOBase:
        if (member := self._members.get(path)) is None:
            raise FileNotFoundError(path)
        _, scratch, start = self._opened()
        if member.size <= _WHOLE_MEMBER_BYTES:
            return io.BytesIO(scratch.read(start + member.offset, member.size))
        return io.BufferedReader(RangeReader(scratch.read_into, start + member.offset, member.size))

    def _opened(self) -> _Unpacked:
        if self.unpacked is None:
            with self.unpacker.lock:
                self.unpacker.side_by_side([self])
                self.unpacked = self.unpacked or _unpack(self.file, self.encoding, self.unpacker.scratch)
        if isinstance(unpacked := self.unpacked, SourceError):
            raise unpacked
        if self._members and not self._is_checked:
            if self._members != {member.name: member for member in unpacked.members}:
                self._save(unpacked.members)
                raise changed_meanwhile(self.file)
            self._is_checked = True
        return unpacked

    @property
    def _index(self) -> Path:
        name = hashlib.sha256(os.fsencode(self.file.place)).hexdigest()[:32]
        return platformdirs.user_state_path("ddbmigrate") / "archives" / f"{name}.json"

    @cached_property
    def _saved(self) -> list[Member] | None:
        with suppress(OSError, msgspec.DecodeError):
            stamp, members = msgspec.json.decode(self._index.read_bytes(), type=tuple[str, list[Member]])
            if stamp == self._stamp:
                return members
        return None

    def _save(self, members: list[Member]) -> None:
        """Keep the list if that is possible. One that is lost or cut off is only made again."""
        with suppress(OSError):
            self._index.parent.mkdir(0o700, parents=True, exist_ok=True)
            self._index.write_bytes(msgspec.json.encode((self._stamp, members)))
