"""Batches are kept on local disk as Arrow streams, one after another, each preceded by its length."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec
import numpy as np
import pyarrow as pa

from ddbmigrate.connectors.disk import sync
from ddbmigrate.connectors.source import Batch
from ddbmigrate.mappings.errors import StateError
from ddbmigrate.mappings.flaws import Flaw
from ddbmigrate.mappings.kinds import Kind

_FLAWS_KEY = b"ddbmigrate.flaws"
_PREFIX_BYTES = 8
_StoredFlaw = tuple[str, Kind, str, bytes, list[str | None] | None, bytes | None, bool]


def _write_stream(sink: pa.NativeFile, batch: Batch) -> None:
    flaws: list[_StoredFlaw] = [
        (
            column,
            flaw.kind,
            flaw.problem,
            flaw.rows.astype("<i8").tobytes(),
            None if flaw.originals is None else flaw.originals.to_pylist(),
            None if flaw.lines is None else flaw.lines.astype("<i8").tobytes(),
            flaw.is_exact,
        )
        for column, found in batch.flaws.items()
        for flaw in found
    ]
    data = batch.data.replace_schema_metadata({_FLAWS_KEY: msgspec.msgpack.encode(flaws)} if flaws else None)
    with pa.ipc.new_stream(sink, data.schema) as stream:
        stream.write_batch(data)


def encode(batch: Batch) -> bytes:
    sink = pa.BufferOutputStream()
    _write_stream(sink, batch)
    return sink.getvalue().to_pybytes()


def decode(stream: bytes | pa.NativeFile) -> Batch:
    data = pa.ipc.open_stream(stream).read_next_batch()
    stored = (data.schema.metadata or {}).get(_FLAWS_KEY)
    if stored is None:
        return Batch(data)
    flaws: dict[str, list[Flaw]] = {}
    for column, kind, problem, rows, originals, lines, is_exact in msgspec.msgpack.decode(
        stored, type=list[_StoredFlaw]
    ):
        flaws.setdefault(column, []).append(
            Flaw(
                kind,
                problem,
                np.frombuffer(rows, "<i8"),
                None if originals is None else pa.array(originals, pa.string()),
                None if lines is None else np.frombuffer(lines, "<i8"),
                is_exact,
            )
        )
    return Batch(data.replace_schema_metadata(), flaws)


def write_batch(file: pa.NativeFile, batch: Batch) -> int:
    """Add a batch to a file, and return the offset at which `read_batch` finds it."""
    offset, measure = file.tell(), pa.MockOutputStream()
    _write_stream(measure, batch)
    file.write(measure.size().to_bytes(_PREFIX_BYTES, "little"))
    _write_stream(file, batch)
    return offset


@contextmanager
def batch_file(path: Path, durable: bool) -> Iterator[pa.NativeFile]:
    """Write a file that gets its name only once it is whole and, if `durable`, flushed to disk."""
    path.parent.mkdir(parents=True, exist_ok=True)
    unfinished = path.with_suffix(".unfinished")
    try:
        with pa.OSFile(str(unfinished), "wb") as file:
            sink = pa.BufferedOutputStream(file, 1 << 16)
            try:
                yield sink
            finally:
                sink.detach()  # or Arrow prints an error when it later flushes to the closed file
        if durable:
            sync(unfinished)
        unfinished.replace(path)
        if durable:
            sync(path.parent)
    finally:
        unfinished.unlink(missing_ok=True)


def read_batch(path: Path, offset: int) -> tuple[Batch, int]:
    """Return the batch at an offset, and the offset of the next.

    Each batch has its own memory mapping, which ends when the batch is dropped.
    """
    try:
        with pa.memory_map(str(path)) as file:
            file.seek(offset)
            length = int.from_bytes(file.read(_PREFIX_BYTES), "little")
            return decode(file), offset + _PREFIX_BYTES + length
    except (OSError, pa.ArrowInvalid, StopIteration):
        raise lost_rows_error(path) from None


def read_batches(path: Path) -> Iterator[Batch]:
    offset, size = 0, path.stat().st_size
    while offset < size:
        batch, offset = read_batch(path, offset)
        yield batch


def lost_rows_error(path: Path) -> StateError:
    return StateError(
        "this file of rows waiting to be written is missing or damaged",
        str(path),
        "Run `ddbmigrate verify --repair` with the same source and target to read them again.",
    )
