"""A file wherever it lies, and its bytes with any compression undone."""

import codecs
import functools
import io
import lzma
import os
import posixpath
import re
import tempfile
import zipfile
import zlib
from collections.abc import Generator, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
import pyarrow as pa
from msgspec import Struct

from ddbmigrate.connectors.files.charsets import is_utf8, marked_charset, named_charset
from ddbmigrate.connectors.files.paths import COMPRESSED_NAME
from ddbmigrate.connectors.source import Stamp
from ddbmigrate.mappings.errors import MigrateError, SourceError, TransientError
from ddbmigrate.mappings.records import replace

MAX_RECORD_BYTES = 32 << 20
MAX_EXPANSION = 500
FREE_EXPANSION_BYTES = 256 << 20
READ_FAULTS = (
    OSError,
    EOFError,
    pa.ArrowException,
    zipfile.BadZipFile,
    zlib.error,
    lzma.LZMAError,
    UnicodeDecodeError,
)
CHARSET_REMEDY = "Name the charset, as in --option encoding=gb18030 (Chinese), cp1252 (Western) or utf-16."
_WHOLE_FILE_BYTES = 1 << 20
TINY_BYTES = 1 << 15  # below this, calls into the system or numpy cost more than their work
_FIRST_BYTES = 1024
_NEAR_BYTES = 1 << 14
_CACHE_BYTES = 1 << 19  # what numpy can work on without leaving the processor's cache
_PLAIN_START = re.compile(rb"[\t-~]{4}")  # with no byte-order mark
_MAGIC = re.compile(
    rb"(?P<gzip>\x1f\x8b\x08)|(?P<zstd>\x28\xb5\x2f\xfd)|(?P<lz4>\x04\x22\x4d\x18)|(?P<xz>\xfd7zXZ\0)"
    rb"|(?P<bz2>BZh[1-9]1AY&SY)"
)


class DataFile(Struct, frozen=True, eq=False, dict=True):
    name: str  # relative to the source; it names the file's slice, and its extension tells the format
    path: str  # on `filesystem`
    size: int
    version: str  # changes when the content does
    filesystem: Any = None  # anything with pyarrow.fs's `open_input_file`; None for the local disk
    archive: "DataFile | None" = None  # the one that it is a member of
    other_name: str | None = None  # under which a journal may know it
    volumes: tuple["DataFile", ...] = ()  # of a split archive
    _first_seen: list[object] = []  # of an object in a bucket

    @classmethod
    def from_info(cls, filesystem: Any, info: Any, name: str) -> "DataFile":
        """From a `pyarrow.fs.FileInfo`."""
        return cls(name, info.path, info.size, str(info.mtime_ns), filesystem)

    @property
    def outermost(self) -> "DataFile":
        """Return the file on disk or in a bucket that holds this one, or else this one."""
        return self.archive.outermost if self.archive else self

    @property
    def place(self) -> str:
        """Return the whole path, through any archives."""
        return f"{self.archive.place}/{self.path}" if self.archive else self.path.replace(os.sep, "/")

    @property
    def series(self) -> str | None:
        """Return what a member shares with its namesakes in the archive's other folders of the same depth."""
        if self.archive is None:
            return None
        return f"{self.archive.place}/{'*/' * self.path.count('/')}{self.path.rpartition('/')[2]}"

    @property
    def modified(self) -> float:
        """Return the time of change in seconds since 1970, or 0 where the version is not a time."""
        version = self.outermost.version
        return int(version) / 1e9 if version.isdecimal() else 0

    @property
    def stamp(self) -> Stamp:
        return Stamp(f"{self.size}-{self.version}", self.modified)

    @property
    def stem(self) -> str:
        return self._stem_and_extension[0]

    @property
    def extension(self) -> str:
        return self._stem_and_extension[1]

    @functools.cached_property
    def _stem_and_extension(self) -> tuple[str, str]:
        stem, extension = posixpath.splitext(COMPRESSED_NAME.sub("", self.name.rpartition("/")[2]))
        return stem, extension[1:].lower()

    def line(self, number: int) -> str:
        return f"{self.name}, line {number}"

    def beside(self, extension: str) -> "DataFile":
        """Return the file of the same stem with another extension, which may not exist."""
        name, path = (f"{posixpath.splitext(text)[0]}.{extension}" for text in (self.name, self.path))
        return replace(self, name=name, path=path, _first_seen=[])


def damaged(where: str, error: BaseException) -> MigrateError:
    if "AWS Error" in str(error):
        is_passing = re.search("NETWORK|TIMEOUT|SLOW_DOWN|THROTTL|UNAVAILABLE|INTERNAL", str(error))
        remedy = "Check the connection and your rights to the object."
        return (TransientError if is_passing else SourceError)(f"cannot be fetched: {error}", where, remedy)
    if isinstance(error, FileNotFoundError | PermissionError):
        return SourceError(
            f"cannot be opened: {error.strerror or error}", where, "Check the path and its rights."
        )
    return SourceError(
        f"the file is cut off, damaged or in another format: {str(error).strip()[:300]}",
        where,
        "Copy or export it again, or name its format with --option format=NAME.",
    )


@contextmanager
def reading(file: DataFile, *faults: type[BaseException]) -> Iterator[None]:
    """Turns the libraries' errors into ours."""
    try:
        yield
    except (*READ_FAULTS, *faults) as error:
        with suppress(*READ_FAULTS):
            check_unchanged(file)  # a file that is replaced half-way looks damaged
        raise damaged(file.name, error) from None


def changed_meanwhile(file: DataFile) -> SourceError:
    remedy = "Wait until it is no longer being written. Run the command again, with --restart if rows landed."
    return SourceError("the file changed during the run", file.name, remedy)


def not_understood(what: str, file: DataFile) -> SourceError:
    remedy = (
        "Save it with plain values, or give --option metadata=ignore to load the values as they are stored."
    )
    return SourceError(f"{what}, which changes what the values mean and is not understood", file.name, remedy)


def check_unchanged(file: DataFile) -> None:
    """Raise if a file is no longer the one that was listed, since rows of two versions must not mix."""
    file = file.outermost
    for volume in file.volumes:
        check_unchanged(volume)
    if file.filesystem is None:
        status = os.stat(file.path)
        if (status.st_size, str(status.st_mtime_ns)) != (file.size, file.version):
            raise changed_meanwhile(file)
    elif file._first_seen:
        _open_object(file).close()


def _open_object(file: DataFile) -> Any:
    """Each request gets an object as it is then, so its ETag must stay what it was when first opened."""
    opened = file.filesystem.open_input_file(file.path)
    if isinstance(opened, pa.NativeFile):
        about = opened.metadata()
        state = (opened.size(), about.get("ETag") or about.get("Last-Modified"))
        if not file._first_seen:
            file._first_seen.append(state)
        if state != file._first_seen[0]:
            opened.close()
            raise changed_meanwhile(file)
    return opened


def check_expansion(where: str, packed: int, unpacked: int) -> None:
    if unpacked > max(FREE_EXPANSION_BYTES, packed * MAX_EXPANSION):
        raise SourceError(
            f"this unpacks to over {MAX_EXPANSION} times its size and over {FREE_EXPANSION_BYTES >> 20} MB",
            where,
            "If you trust the file, unpack it and load what it holds.",
        )


def record_too_long(where: str, remedy: str) -> SourceError:
    return SourceError(f"a row is longer than {MAX_RECORD_BYTES >> 20} MB", where, remedy)


def local_head(file: DataFile, size: int) -> bytes:
    """Read the first bytes of a local file in the fewest calls, which count over thousands of files."""
    descriptor = os.open(file.path, os.O_RDONLY | getattr(os, "O_BINARY", 0))
    try:
        head = os.read(descriptor, size)
        while len(head) < min(size, file.size) and (more := os.read(descriptor, size - len(head))):
            head += more
        return head
    finally:
        os.close(descriptor)


def open_raw(file: DataFile) -> Any:
    """Open a file's bytes as they are stored."""
    if file.archive:
        return file.filesystem.open_input_file(file.path)
    if file.filesystem is None:
        if file.size > TINY_BYTES:
            return pa.OSFile(os.fsencode(file.path))  # Arrow reads this without the interpreter lock
        with open(file.path, "rb", buffering=0) as tiny:
            return io.BytesIO(tiny.read())
    opened = _open_object(file)
    if file.size > _WHOLE_FILE_BYTES:
        return opened
    with opened:  # one request, where each small read would be one
        return io.BytesIO(opened.read())


class _Unpacked:
    def __init__(self, file: DataFile, packed: Any, codec: str | None) -> None:
        self._file, self._packed, self._stream, self._count = file, packed, packed, 0
        if codec:
            self._stream = lzma.open(packed) if codec == "xz" else pa.CompressedInputStream(packed, codec)  # noqa: SIM115

    def __enter__(self) -> "_Unpacked":
        return self

    def __exit__(self, *_: object) -> None:
        self._stream.close()
        self._packed.close()

    def read(self, size: int) -> bytes:
        data = self._stream.read(size)
        self._count += len(data)
        check_expansion(self._file.name, self._file.outermost.size, self._count)
        return data


def codec_of(file: DataFile, head: bytes) -> str | None:
    if file.name.lower().endswith((".zlib", ".deflate")):
        return "gzip"  # Arrow's gzip codec reads both
    return (magic := _MAGIC.match(head)) and magic.lastgroup


def open_stream(file: DataFile) -> Any:
    """Return a context manager with `read(size)`."""
    stream = open_raw(file)
    try:
        codec = codec_of(file, stream.read(10))
        stream.seek(0)
    except BaseException:
        stream.close()
        raise
    return _Unpacked(file, stream, codec) if codec or file.archive else stream


@contextmanager
def open_seekable(file: DataFile) -> Iterator[Any]:
    with open_stream(file) as stream:
        if not isinstance(stream, _Unpacked):
            yield stream
            return
        with tempfile.TemporaryFile() as copy:
            copy.writelines(iter(lambda: stream.read(1 << 20), b""))
            copy.seek(0)
            yield copy


def is_packed(file: DataFile) -> bool:
    """Tell whether `open_seekable` has to unpack all of it."""
    return file.archive is not None or COMPRESSED_NAME.search(file.name) is not None


def first_bytes(file: DataFile) -> bytes:
    with reading(file):
        if not (file.filesystem or codec_of(file, head := local_head(file, _FIRST_BYTES))):
            return head
        with open_stream(file) as stream:
            return stream.read(_FIRST_BYTES)


def count_lines(text: bytes) -> int:
    """Line ends of all three kinds."""
    if len(text) <= TINY_BYTES:
        return text.count(b"\n") + (text.count(b"\r") - text.count(b"\r\n") if b"\r" in text else 0)
    data, has_returns, count = np.frombuffer(text, np.uint8), b"\r" in text, 0
    for start in range(0, len(data), _CACHE_BYTES):
        window = data[start : start + _CACHE_BYTES + 1]
        ends = window == ord("\n")
        if has_returns:
            returns = window == ord("\r")
            returns[:-1] &= ~ends[1:]
            ends |= returns
        count += int(np.count_nonzero(ends[:_CACHE_BYTES]))
    return count


@functools.lru_cache(maxsize=64)
def _named_charset(file: DataFile, encoding: str) -> str:
    """Cached, since it may take a pass over the file."""

    def blocks() -> Iterator[bytes]:
        with open_stream(file) as stream:
            yield from iter(lambda: stream.read(_CACHE_BYTES), b"")

    return named_charset(encoding, blocks, file.name)


def utf8_blocks(file: DataFile, encoding: str | None, size: int, start: int = 0) -> Generator[bytes]:
    """Yield the file's text as UTF-8, without byte-order marks. Bytes that are not text stay invalid.

    Only a file of uncompressed UTF-8 can be read from a later `start`.
    """
    with open_stream(file) as stream:
        if start:
            stream.seek(start)
        # A small first block, since many readers want only the head and most files are small.
        raw, at_start = stream.read(min(size, 1 << 16)), not start
        if start:
            encoding = None
        elif marked := marked_charset(raw):
            encoding = marked
        elif encoding and len(raw) == file.size < min(size, 1 << 16):  # all of the file
            encoding = named_charset(encoding, [raw].copy, file.name)
        elif encoding:
            encoding = _named_charset(file, encoding)
        is_plain = not encoding or is_utf8(encoding)
        decoder = None if is_plain else codecs.getincrementaldecoder(encoding or "")("surrogateescape")
        while True:
            block = raw
            if decoder:
                try:
                    block = decoder.decode(raw, final=not raw).encode("utf-8", "surrogatepass")
                except UnicodeError as error:
                    raise SourceError(
                        f"this is not {encoding} text: {error}", file.name, CHARSET_REMEDY
                    ) from None
            if at_start and b"\0" in block[:4]:
                raise SourceError(f"this is not {encoding or 'UTF-8'} text", file.line(1), CHARSET_REMEDY)
            while at_start and block.startswith(codecs.BOM_UTF8):
                block = block.removeprefix(codecs.BOM_UTF8)
            at_start = False
            if block:
                yield block
            if not raw:
                return
            raw = stream.read(
                _to_line_end(stream, size) if is_plain and isinstance(stream, pa.OSFile) else size
            )


def _to_line_end(stream: pa.OSFile, size: int) -> int:
    """Lengthen a read to the end of a line if that is near, so that its block needs no copy to be whole."""
    start = stream.tell()
    stream.seek(start + size)
    more = stream.read(_NEAR_BYTES).find(b"\n") + 1
    stream.seek(start)
    return size + more


def line_blocks(file: DataFile, encoding: str | None, size: int, start: int = 0) -> Generator[bytes]:
    """Yield what `utf8_blocks` does, but in blocks that each end with a line end."""
    if file.size <= min(TINY_BYTES, size) and not (file.filesystem or file.archive or encoding or start):
        text = local_head(file, file.size + 1)  # the usual one among thousands of files needs nothing more
        if text.endswith(b"\n") and _PLAIN_START.match(text) and not codec_of(file, text):
            yield text
            return
    rest: list[bytes] = []
    for block in utf8_blocks(file, encoding, size, start):
        # A carriage return at the very end may be half of a line end.
        newline = block.rfind(b"\n")
        if end := max(newline, block.rfind(b"\r", newline + 1, -1)) + 1:
            is_whole = end == len(block) and not any(rest)
            yield block if is_whole else b"".join([*rest, memoryview(block)[:end]])
            rest = []
        rest.append(block[end:])
        if sum(map(len, rest)) > MAX_RECORD_BYTES:
            raise record_too_long(
                file.name, "Check that this is text, and name its format with --option format=NAME."
            )
    if tail := b"".join(rest):
        yield tail + b"\n"
