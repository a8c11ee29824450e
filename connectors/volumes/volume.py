"""A volume's files are listed, read and written here. No path may lead out of the volume."""

import os
import posixpath
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import xxhash
from pyarrow import fs

from ddbmigrate.connectors.disk import sync
from ddbmigrate.connectors.files.data_file import DataFile
from ddbmigrate.connectors.files.listing import is_litter
from ddbmigrate.mappings.errors import SourceError, UsageError

_BLOCK_BYTES = 4 << 20
MAX_PATH_BYTES = 1024  # S3's limit on a key
_UNFINISHED = ".ddbmigrate-unfinished-"


def _is_plain(path: str) -> bool:
    parts = path.split("/")
    return not ({"", ".", ".."} & {*parts} or "\\" in path or "\0" in path or _UNFINISHED in path)


def inside(path: str) -> str:
    """Return the path from the volume's root, which `''` and `'/'` both name."""
    plain = "/".join(part for part in path.split("/") if part not in ("", "."))
    if len(path.encode()) > MAX_PATH_BYTES:
        raise UsageError(f"a path is longer than {MAX_PATH_BYTES:,} bytes", remedy="Use a shorter one.")
    if plain and (path.startswith("/") or not _is_plain(plain)):
        remedy = "Write it from the volume's root, as in 'march/fills.csv': no '..', leading / or backslash."
        raise UsageError(f"{path!r} is not a path inside the volume", remedy=remedy)
    return plain


def data_files(files: Iterable[DataFile]) -> list[DataFile]:
    """Return the files without the markers and checksums that tools leave beside their data."""
    return [file for file in files if not is_litter(file.name)]


def read_blocks(file: DataFile) -> Iterator[bytes]:
    """Yield the file's bytes as they are stored."""
    with file.filesystem.open_input_file(file.path) if file.filesystem else open(file.path, "rb") as stream:
        yield from iter(lambda: stream.read(_BLOCK_BYTES), b"")


@contextmanager
def replacing(path: Path) -> Iterator[Any]:
    """Yield a local file that appears whole, or not at all."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f"{_UNFINISHED}{uuid.uuid4().hex}")
    try:
        with draft.open("xb") as file:
            yield file
        sync(draft)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


@dataclass(frozen=True)
class Volume:
    """A volume holds files, which it names by their paths from its root."""

    name: str
    address: str
    url: str  # of its root: the bucket's, or else `address`
    root: str  # on the bucket's filesystem, or a real local path
    bucket: Any = None
    recursive: bool = True
    secrets: Sequence[str] = field(default=(), repr=False)

    @property
    def _filesystem(self) -> Any:
        return self.bucket or fs.LocalFileSystem()

    def url_of(self, path: str) -> str:
        return f"{self.url}/{path}"

    def _place(self, path: str) -> str:
        place = posixpath.join(self.root, inside(path)).rstrip("/")
        if not self.bucket and os.path.realpath(place) != place:
            problem = "this is a link, or lies behind one, and a volume follows no links"
            raise UsageError(problem, self.url_of(path), "PUT the file itself into the volume.")
        return place

    @contextmanager
    def _faults(self, path: str) -> Iterator[None]:
        try:
            yield
        except (OSError, ValueError) as error:
            problem = str(error)
            for secret in self.secrets:
                problem = problem.replace(secret, "***")
            remedy = "Check the bucket, and the connection's keys, region and endpoint."
            raise SourceError(
                problem, self.url_of(path), remedy if self.bucket else "Check the path and the disk."
            ) from None

    def find(self, path: str) -> DataFile | None:
        with self._faults(path):
            info = self._filesystem.get_file_info(self._place(path))
        return DataFile.from_info(self.bucket, info, inside(path)) if info.is_file and inside(path) else None

    def file(self, path: str) -> DataFile:
        if (file := self.find(path)) is None:
            remedy = "File names are case-sensitive; LIST shows them. For a folder, write SUBDIRECTORY."
            raise SourceError("there is no such file", self.url_of(path), remedy)
        return file

    def files_under(self, folder: str) -> list[DataFile]:
        """List the files below a folder, without links, or objects whose keys would lead elsewhere."""
        place = self._place(folder)
        with self._faults(folder):
            infos = self._objects(place) if self.bucket else self._local_files(place)
        named = ((info, info.path[len(self.root) + 1 :]) for info in infos if info.is_file)
        return sorted(
            (DataFile.from_info(self.bucket, info, path) for info, path in named if _is_plain(path)),
            key=lambda file: file.name,
        )

    def _objects(self, place: str) -> list[Any]:
        found = self.bucket.get_file_info(fs.FileSelector(place, True, self.recursive))
        bucket = self.root.partition("/")[0]
        if not found and self.bucket.get_file_info(bucket).type == fs.FileType.NotFound:
            raise FileNotFoundError(f"there is no bucket {bucket}")
        return found

    def _local_files(self, place: str) -> list[Any]:
        paths, folders = [], [place] if os.path.isdir(place) else []
        while folders:
            for entry in os.scandir(folders.pop()):
                if entry.is_file(follow_symlinks=False):
                    paths.append(entry.path)
                elif self.recursive and entry.is_dir(follow_symlinks=False):
                    folders.append(entry.path)
        return self._filesystem.get_file_info(paths)

    def blocks(self, file: DataFile) -> Iterator[bytes]:
        with self._faults(file.name):
            yield from read_blocks(file)

    def content_tag(self, file: DataFile) -> str:
        """Return a tag that stays the same when the same bytes are put again, unlike a time of change."""
        if self.bucket:
            with self._faults(file.name), self.bucket.open_input_file(file.path) as stream:
                tag = stream.metadata().get("ETag", file.version.encode()).decode().strip('"')
            return f"{file.size}-{tag}"
        digest = xxhash.xxh3_128()
        for block in self.blocks(file):
            digest.update(block)
        return f"{file.size}-{digest.hexdigest()}"

    def write(self, path: str, blocks: Iterable[bytes]) -> DataFile:
        """Write a file. It replaces one of the same name only once it is whole."""
        if not inside(path):
            raise UsageError("a file needs a name", self.url, "Write FILE 'name', or SUBDIRECTORY 'folder'.")
        place = self._place(path)
        with self._faults(path):
            if self.bucket:
                self._upload(place, blocks)
            else:
                with replacing(Path(place)) as file:
                    file.writelines(blocks)
        return self.file(path)

    def _upload(self, place: str, blocks: Iterable[bytes]) -> None:
        # Arrow completes an upload when its stream closes, even after a failure, so it gets another name.
        draft = posixpath.join(posixpath.dirname(place), f"{_UNFINISHED}{uuid.uuid4().hex}")
        try:
            with self.bucket.open_output_stream(draft, compression=None) as stream:
                for block in blocks:
                    stream.write(block)
            self.bucket.copy_file(draft, place)
        finally:
            if self.bucket.get_file_info(draft).is_file:
                self.bucket.delete_file(draft)

    def remove(self, file: DataFile) -> None:
        with self._faults(file.name):
            self._filesystem.delete_file(self._place(file.name))
