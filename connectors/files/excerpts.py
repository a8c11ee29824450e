"""An excerpt is text that lies in plain local files, so that it can be read again in place of a copy."""

import codecs
from collections.abc import Sequence
from typing import NamedTuple

import xxhash
from msgspec import Struct

from ddbmigrate.connectors.files.charsets import is_utf8, marked_charset
from ddbmigrate.connectors.files.data_file import (
    DataFile,
    changed_meanwhile,
    check_unchanged,
    codec_of,
    local_head,
    reading,
)
from ddbmigrate.mappings.buffers import Numbers

_HEAD_BYTES = 64


class Span(NamedTuple):
    file: DataFile
    start: int
    size: int  # it may take in the line end that the file's last line lacks


class Excerpt(Struct, frozen=True):
    spans: Sequence[Span]
    checksum: int

    @classmethod
    def of(cls, spans: Sequence[Span], text: Numbers) -> "Excerpt":
        return cls(spans, xxhash.xxh3_64_intdigest(text.data[: sum(span.size for span in spans)]))

    @property
    def size(self) -> int:
        return sum(span.size for span in self.spans)

    def read_into(self, text: Numbers) -> None:
        """Fill a buffer as it was filled before, or raise if those bytes of the files have changed."""
        room = text.data
        for file, start, size in self.spans:
            with reading(file), open(file.path, "rb") as stream:
                stream.seek(start)
                room[size - 1] = ord("\n")
                if stream.readinto(stored := room[: min(size, file.size - start)]) < len(stored):
                    raise changed_meanwhile(file)
            room = room[size:]
        if xxhash.xxh3_64_intdigest(text.data[: self.size]) != self.checksum:
            for span in self.spans:
                with reading(span.file):
                    check_unchanged(span.file)
            raise changed_meanwhile(self.spans[0].file)


def start_of_text(file: DataFile, encoding: str | None) -> int | None:
    """Return where a file's text starts, or None unless it lies on a local disk as uncompressed UTF-8."""
    if file.filesystem or file.archive:
        return None
    head = local_head(file, _HEAD_BYTES)
    charsets = (marked_charset(head) or encoding or "utf-8").split(",")
    start = len(codecs.BOM_UTF8) * head.startswith(codecs.BOM_UTF8)
    is_plain = all(map(is_utf8, charsets)) and not codec_of(file, head)
    return start if is_plain and not head.startswith(codecs.BOM_UTF8, start) else None
