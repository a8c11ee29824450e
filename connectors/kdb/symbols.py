"""Lists of symbols: enumeration domains, and where their files are found."""

import os
import threading
import zlib
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
from msgspec import Struct

from ddbmigrate.connectors.kdb.faults import damaged
from ddbmigrate.connectors.kdb.storage import File
from ddbmigrate.connectors.kdb.transcode import to_utf8
from ddbmigrate.mappings.buffers import Mask, Numbers, Positions
from ddbmigrate.mappings.errors import SourceError
from ddbmigrate.mappings.types import MAX_SYMBOL_BYTES

_LIST_HEADER = b"\xff\x01\x0b"
_LIST_HEADER_BYTES = 8


def split_names(data: Numbers) -> pa.Array:
    """Names that each end with a zero byte, as large binary."""
    in_name = data != 0
    ends = np.flatnonzero(~in_name)
    offsets = np.zeros(len(ends) + 1, np.int64)
    offsets[1:] = ends - np.arange(len(ends))
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(data[in_name])]
    return pa.Array.from_buffers(pa.large_binary(), len(ends), buffers)


def name_bytes(file: File) -> Numbers:
    """Return the body of a `.d` or domain file.

    Appending leaves its count behind, so that is only a minimum.
    """
    header = file.head(_LIST_HEADER_BYTES)
    if not header.startswith(_LIST_HEADER) or len(header) < _LIST_HEADER_BYTES:
        raise damaged("this is not a list of symbols", file.path)
    body = file.read(_LIST_HEADER_BYTES, file.size - _LIST_HEADER_BYTES)
    found = len(body) - np.count_nonzero(body)
    if (len(body) and body[-1]) or found < int.from_bytes(header[4:], "little"):
        raise damaged("the list of symbols is cut short", file.path)
    return body


def file_name(name: bytes, where: str) -> str:
    """Return a name from a file's content, which must not lead out of its folder."""
    if name in (b"", b".", b"..") or b"/" in name or b"\\" in name:
        raise damaged(f"{name!r} cannot be the name of a column or domain", where)
    return os.fsdecode(name)


class Vocabulary(Struct, frozen=True):
    """What a plan needs to know of a column's symbols."""

    most: int = 0  # an upper bound on the distinct ones
    is_text: bool = True  # every one fits a SYMBOL

    def __add__(self, other: "Vocabulary") -> "Vocabulary":
        return Vocabulary(self.most + other.most, self.is_text and other.is_text)


class Domain:
    """The symbols that indices point at, examined once."""

    def __init__(self, raw: pa.Array, encoding: str | None, path: str) -> None:
        self.raw, self.path = raw, path
        self._encoding = encoding

    def __len__(self) -> int:
        return len(self.raw)

    @cached_property
    def decoded(self) -> tuple[pa.Array, Positions]:
        """Return the names as binary, in UTF-8 if an encoding was given; and those that are not in it."""
        return to_utf8(self.raw.cast(pa.binary()), self._encoding)

    @cached_property
    def _lengths(self) -> Numbers:
        return np.diff(np.frombuffer(self.decoded[0].buffers()[1], np.int32, len(self) + 1))

    @cached_property
    def blanks(self) -> Positions:
        """Return the entries that stand for null: the empty name, and undecodable ones."""
        return np.flatnonzero(self._lengths == 0)

    @cached_property
    def text(self) -> pa.Array | None:
        """Return the names as strings, if every one fits a SYMBOL."""
        if self._lengths.max(initial=0) > MAX_SYMBOL_BYTES:
            return None
        try:
            return self.decoded[0].cast(pa.string())
        except pa.ArrowInvalid:
            return None

    @property
    def vocabulary(self) -> Vocabulary:
        return Vocabulary(len(self), self.text is not None)

    def mark(self, count: int | None = None) -> str:
        """Stands for the first `count` symbols, or for all."""
        count = len(self) if count is None else count
        _, offsets, names = self.raw.buffers()
        ends = np.frombuffer(offsets, np.int64, count + 1)
        return f"{count}:{zlib.crc32(memoryview(names)[: ends[-1]], zlib.crc32(ends.data)):08x}"

    def continues(self, mark: str) -> bool:
        """Tell whether the symbols that had this mark still have their numbers."""
        count = int(mark.partition(":")[0])
        return count <= len(self) and self.mark(count) == mark

    def check(self, indices: Numbers, where: str) -> Mask | None:
        """Return where the indices are null, if any is. One outside the domain discredits them all."""
        if not len(indices) or int(indices.view(f"<u{indices.itemsize}").max()) < len(self):
            return None
        nulls = indices == np.iinfo(indices.dtype).min
        outside = indices[~nulls & ((indices < 0) | (indices >= len(self)))]
        if len(outside):
            raise SourceError(
                f"symbol number {outside[0]} lies outside {self.path}, which holds {len(self)}",
                where,
                "That is not the sym file which this column was written with. "
                "Restore the right one, or name its folder with --option sym=FOLDER.",
            )
        return nulls


def read_domain(file: File, encoding: str | None) -> Domain:
    return Domain(split_names(name_bytes(file)), encoding, file.path)


class Domains:
    """The domain files of one database, each read again only when it has changed."""

    def __init__(self, folders: Sequence[str], encoding: str | None) -> None:
        self.folders, self.encoding = folders, encoding
        self._loaded: dict[str, tuple[object, Domain]] = {}
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return Domains, (self.folders, self.encoding)

    def sizes(self) -> dict[str, int]:
        """Return the number of symbols in each file that has been read, by its path."""
        return {path: len(domain) for path, (_, domain) in list(self._loaded.items())}

    def get(self, name: str, where: str) -> Domain:
        paths = [os.path.join(folder, name) for folder in self.folders]
        path = next(filter(os.path.exists, paths), None)
        if path is None:
            raise SourceError(
                f"its symbols are in a file that is missing: {paths[0]}",
                where,
                "Copy that file with the database, or name its folder with --option sym=FOLDER.",
            )
        with self._lock:
            file = File(path, may_grow=True)
            if path not in self._loaded or self._loaded[path][0] != file.stamp:
                self._loaded[path] = (file.stamp, read_domain(file, self.encoding))
            return self._loaded[path][1]
