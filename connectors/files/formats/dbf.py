"""dBase and FoxPro tables, with their memo files. Records are fixed-width, so columns are cut out whole."""

import itertools
import struct
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Struct

from ddbmigrate.connectors.files.data_file import MAX_RECORD_BYTES, DataFile, open_seekable, reading
from ddbmigrate.connectors.files.formats.cells import Column, batch_of
from ddbmigrate.connectors.files.formats.fixed_width import decoded
from ddbmigrate.connectors.files.inference.profile import NUMBERS, STRINGS
from ddbmigrate.connectors.files.inference.times import spelt_out
from ddbmigrate.connectors.files.listing import local_file
from ddbmigrate.connectors.files.pieces import Context, Part, Piece, Pieces
from ddbmigrate.mappings.buffers import Numbers, from_numpy
from ddbmigrate.mappings.errors import SourceError

_BLOCK_BYTES, _WIDE_BLOCK_BYTES = 4 << 20, 20 << 20
_FEWEST_ROWS = 2_000  # each column of each block has a fixed cost
_JULIAN_DAY_OF_1970 = 2_440_588
_VISUAL_FOXPRO = (0x30, 0x31, 0x32)
_NULLABLE, _DELETED = 0x02, ord("*")
# By code page, the values of the header's language byte that stand for it.
_LANGUAGES = {
    "cp437": "01 09 0b 0d 0f 11 15 18 19 1b",
    "cp850": "02 0a 0e 10 12 14 16 1a 1d 25 37",
    "cp852": "1f 22 23 40 64 87",
    "cp865": "08 17 66",
    "cp866": "26 65",
    "cp874": "50 7c",
    "cp932": "13 7b",
    "cp936": "4d 7a",
    "cp949": "4e 79",
    "cp950": "4f 78",
    "cp1250": "c8",
    "cp1251": "c9",
    "cp1252": "03 57 58 59",
    "cp1253": "cb",
    "cp1254": "ca",
    "cp1255": "7d",
    "cp1256": "7e",
    "cp1257": "cc",
}
_CODE_PAGES = {
    language: name for name, languages in _LANGUAGES.items() for language in bytes.fromhex(languages)
}


class _Field(Struct, frozen=True):
    name: str
    kind: str
    span: slice
    length_bit: int | None  # in Visual FoxPro's _NullFlags: set where the last byte is the value's length
    null_bit: int | None


def _fields(descriptors: bytes, version: int, encoding: str | None, file: DataFile) -> Iterator[_Field]:
    start, bits = 1, itertools.count()
    for position in range(0, len(descriptors) - 31, 32):
        if descriptors[position] == ord("\r"):
            return
        raw_name, kind, width, decimals, flags = struct.unpack_from("<11sc4xBBB", descriptors, position)
        name = decoded(pa.array([raw_name.partition(b"\0")[0]]), encoding, file.name)[0].as_py().strip()
        width += 256 * decimals * (kind == b"C")
        length_bit = next(bits) if kind in b"VQ" else None
        null_bit = next(bits) if version in _VISUAL_FOXPRO and flags & _NULLABLE else None
        yield _Field(name, kind.decode("latin-1"), slice(start, start + width), length_bit, null_bit)
        start += width


def scan(part: Part, context: Context) -> Pieces:
    file = part.file
    with reading(file, struct.error, ValueError, IndexError), ExitStack() as stack:
        stream = stack.enter_context(open_seekable(file))
        version, count, header_size, width, language = struct.unpack("<B3xIHH17xB2x", stream.read(32))
        encoding = context.options.encoding or _CODE_PAGES.get(language)
        fields = list(_fields(stream.read(max(header_size - 32, 0)), version, encoding, file))
        if not fields or not all(field.span.start < field.span.stop <= width for field in fields):
            raise ValueError("its fields do not fit its records")
        count = _record_count(stream, count, header_size, width, file, context)
        flags = next((field.span for field in fields if field.kind == "0"), slice(0, 0))
        fields = [field for field in fields if field.kind != "0"]
        has_memo = any(map(_is_memo, fields))
        memo = _open_memo(file, context, stack) if has_memo else bytes
        fewest = min(_FEWEST_ROWS, _WIDE_BLOCK_BYTES // width)
        step = fewest if has_memo else max(fewest, _BLOCK_BYTES // width)
        for start in range(0, max(count, 1), step):
            size = min(step, count - start) * width
            if len(data := stream.read(size)) < size:
                raise EOFError(f"it ends at record {start + len(data) // width + 1:,} of {count:,}")
            records = np.frombuffer(data, np.uint8).reshape(-1, width)
            if not (is_written := records.any(axis=1)).all():
                raise EOFError(f"record {start + int(is_written.argmin()) + 1:,} is all zeros")
            if (deleted := records[:, 0] == _DELETED).any():
                context.note("records that are marked as deleted are left out", file)
                records = records[~deleted]
            bits = np.unpackbits(records[:, flags], axis=1, bitorder="little").view(np.bool_)
            columns = [_column(field, records[:, field.span], bits, memo, encoding, file) for field in fields]
            yield Piece(batch_of([field.name for field in fields], columns))


def _record_count(
    stream: Any, declared: int, start: int, width: int, file: DataFile, context: Context
) -> int:
    """Hold the header's count against the file's length, since a writer that is cut short leaves it stale."""
    stream.seek(0, 2)
    held = max(stream.tell() - start, 0) // width
    stream.seek(start + min(declared, held) * width)
    # What follows the mark that ends the file, or is only padding, holds no record.
    if held > declared and stream.read(1) in (b"\x1a", b"\0"):
        held = declared
    stream.seek(start)
    if held != declared and context.options.metadata == "obey":
        raise SourceError(
            f"its header counts {declared:,} records and it holds {held:,}, so it is cut off or unfinished",
            file.name,
            f"Copy or export it again, or give --option metadata=ignore to read the {held:,} whole records.",
        )
    return held


def _is_memo(field: _Field) -> bool:
    return field.kind in "MGPW" or (field.kind == "B" and field.span.stop - field.span.start == 10)


def _column(
    field: _Field,
    cells: Numbers,
    bits: Numbers,
    memo: Callable[[int], bytes],
    encoding: str | None,
    file: DataFile,
) -> Column:
    where = f"{file.name}, column {field.name}"
    cells = np.ascontiguousarray(cells)
    if _is_memo(field):
        blocks = (
            cells.view("<u4")[:, 0] if cells.shape[1] == 4 else [bytes(c).strip(b" \0") or 0 for c in cells]
        )
        values = pa.array([memo(block) if block else None for block in map(int, blocks)], pa.binary())
    elif field.length_bit is not None:
        lengths = np.where(bits[:, field.length_bit], cells[:, -1], cells.shape[1])
        values = pa.array(
            [bytes(cell[:length]) for cell, length in zip(cells, lengths, strict=True)], pa.binary()
        )
    else:
        values = _as_text(field.kind, cells, encoding, where)
    if field.kind in "MV":
        values = decoded(values, encoding, where)
    if field.null_bit is not None:
        values = pc.if_else(from_numpy(bits[:, field.null_bit]), None, values)
    has_points = field.kind in "BY" or (field.kind in "NF" and (cells == ord(".")).any())
    return values, STRINGS if field.kind in "CMV" else NUMBERS if has_points else None


def _as_text(kind: str, cells: Numbers, encoding: str | None, where: str) -> pa.Array:
    if kind in "IB":
        return from_numpy(cells.view("<i4" if kind == "I" else "<f8")[:, 0]).cast(pa.string())
    if kind == "Y":  # currency, in ten-thousandths
        return (
            from_numpy(cells.view("<i8")[:, 0])
            .cast(pa.decimal128(19))
            .view(pa.decimal128(19, 4))
            .cast(pa.string())
        )
    if kind == "T":
        days, milliseconds = cells.view("<i4").astype(np.int64).T
        blank = (days == 0) | (cells == ord(" ")).all(axis=1)
        return from_numpy(
            (days - _JULIAN_DAY_OF_1970) * 86_400_000 + milliseconds, pa.timestamp("ms"), blank
        ).cast(pa.string())
    if kind not in "CNFDL":
        raise SourceError(
            f"fields of the type {kind!r} cannot be read", where, "Save the table as dBase IV or FoxPro."
        )
    raw = from_numpy(cells.view(f"V{cells.shape[1]}")[:, 0], pa.binary(cells.shape[1])).cast(pa.binary())
    if kind != "C":  # a stray byte in a number is no matter of the charset
        encoding = "latin-1" if cells.max(initial=0) > 127 else None
    text = pc.ascii_rtrim(decoded(raw, encoding, where), " \0")
    if kind == "C":
        return text
    if kind == "L":
        return pa.array(["true", "true", "false", "false"]).take(
            pc.index_in(pc.ascii_upper(text), pa.array(list("TYFN")))
        )
    if kind == "D":
        return spelt_out(pc.if_else(pc.equal(text, "00000000"), None, text))
    text = pc.ascii_ltrim(text, " \0")
    has_zeros = pc.starts_with(text, "0").true_count or pc.starts_with(text, "-0").true_count
    return pc.replace_substring_regex(text, r"^(-?)0+(\d)", r"\1\2") if has_zeros else text


def _open_memo(file: DataFile, context: Context, stack: ExitStack) -> Callable[[int], bytes]:
    named = context.options.memo
    for candidate in [local_file(named, named)] if named else map(file.beside, ("fpt", "dbt", "FPT", "DBT")):
        try:
            stream = stack.enter_context(open_seekable(candidate))
        except FileNotFoundError:
            continue
        return _foxpro_memos(stream) if candidate.extension == "fpt" else _dbase_memos(stream)
    remedy = "Put the .dbt or .fpt file beside it, or name it with --option memo=PATH."
    raise SourceError("the memo file is missing", file.name, remedy)


def _read_memo(stream: Any, size: int) -> bytes:
    if not 0 <= size <= MAX_RECORD_BYTES or len(memo := stream.read(size)) < size:
        raise EOFError("a memo lies beyond the end of the memo file")
    return memo


def _foxpro_memos(stream: Any) -> Callable[[int], bytes]:
    (block_size,) = struct.unpack(">6xH", stream.read(8))

    def read(block: int) -> bytes:
        stream.seek(block * block_size)
        return _read_memo(stream, struct.unpack(">4xI", stream.read(8))[0])

    return read


def _dbase_memos(stream: Any) -> Callable[[int], bytes]:
    version, declared = struct.unpack("<16xB3xH", stream.read(22))
    block_size = 512 if version == 3 else declared or 512

    def read(block: int) -> bytes:
        stream.seek(block * block_size)
        parts = [stream.read(8)]
        if parts[0].startswith(b"\xff\xff\x08\x00"):  # dBase IV, whose length counts these 8 bytes
            return _read_memo(stream, int.from_bytes(parts[0][4:], "little") - 8)
        while b"\x1a" not in parts[-1]:
            parts.append(_read_memo(stream, 1) + stream.read(511))
        return b"".join(parts).partition(b"\x1a")[0]

    return read
