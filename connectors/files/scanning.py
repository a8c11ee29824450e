"""One pass over files without types: threads parse and profile their pieces, and spill the columns."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import pyarrow as pa
from msgspec import Struct

from ddbmigrate.connectors.files.columns import folder_values
from ddbmigrate.connectors.files.data_file import TINY_BYTES, check_unchanged, reading
from ddbmigrate.connectors.files.formats.catalogue import Format
from ddbmigrate.connectors.files.inference.profile import Form, Profile, Profiler
from ddbmigrate.connectors.files.outlines import short_outline_of
from ddbmigrate.connectors.files.pieces import (
    Context,
    KeyPath,
    Owners,
    Part,
    Pending,
    Piece,
    Pieces,
    Reread,
    rows_of,
)
from ddbmigrate.connectors.files.scratch import Spill, Stored
from ddbmigrate.connectors.source import Outline
from ddbmigrate.connectors.threads import Result, in_threads
from ddbmigrate.mappings.buffers import joined
from ddbmigrate.mappings.flaws import Flaw
from ddbmigrate.mappings.records import replace

# Small files are profiled together, since each call into Arrow costs as much as thousands of values.
SMALL_FILE_BYTES = 256 << 10
CHUNK_BYTES = 2 << 20  # how much of them is profiled at once
OUTLINED_FROM_BYTES = 16 << 20  # of all files; below this, planning is quick anyway
_REUSED_BYTES = 24 << 20
_FILES_PER_JOB = 500
_LOOKS_PER_JOB = 25
Job = list[tuple[int, Pieces]]  # with the number of each part


@dataclass(eq=False)
class Chunk:
    """Rows that were profiled and stored together."""

    table: KeyPath
    rows: int = 0
    is_shared: bool = False  # by several runs
    stored: Stored = field(init=False)
    profiles: dict[str, Profile] = field(default_factory=dict)  # until they are added to their table's
    outlines: dict[str, Outline] = field(default_factory=dict)


class Run(NamedTuple):
    """Consecutive rows of one part, within a chunk."""

    part: int
    chunk: Chunk
    start: int
    rows: int
    flaws: Mapping[str, Sequence[Flaw]]


class Scanned(Struct):
    """One table's rows."""

    runs: list[Run] = []
    profiles: dict[str, Profile] = {}  # by a column's name in its files

    def add(self, run: Run) -> None:
        self.runs.append(run)
        for name, profile in run.chunk.profiles.items():
            self.profiles[name] = self.profiles.get(name, Profile()).merged(profile)
        run.chunk.profiles = {}


def _are_local(parts: Sequence[Part], most_bytes: int) -> bool:
    """Tell whether all are small files on a local disk, over which threads would only take turns."""
    return not any(part.file.size > most_bytes or part.file.outermost.filesystem for part in parts)


def look_at_each(work: Callable[[Part], Result], parts: Sequence[Part]) -> list[Result]:
    """Take a quick look at each file, several at once, since on a remote one that is mostly waiting."""
    if _are_local(parts, SMALL_FILE_BYTES):
        return list(map(work, parts))
    jobs = (parts[start : start + _LOOKS_PER_JOB] for start in range(0, len(parts), _LOOKS_PER_JOB))
    return list(itertools.chain.from_iterable(in_threads(lambda job: list(map(work, job)), jobs)))


def scan(
    parts: Sequence[Part], kind: Format, context: Context, spill: Spill, keep_text: frozenset[str]
) -> dict[KeyPath, Scanned]:
    scanner = _Scanner(parts, kind, context, spill, keep_text)
    if scanner.context.scanned_bytes > _REUSED_BYTES:
        bytes(_REUSED_BYTES)  # once glibc has freed this much, it reuses the pages of smaller blocks
    tables: dict[KeyPath, Scanned] = defaultdict(Scanned, {(): Scanned()})
    each_of = map if _are_local(parts, TINY_BYTES) else in_threads
    try:
        for run in itertools.chain.from_iterable(
            each_of(scanner.runs_of, _jobs(parts, kind, scanner.context))
        ):
            tables[run.chunk.table].add(run)
    finally:  # a mixture of two versions of a file may well have looked damaged
        look_at_each(_check_unchanged, list({part.file.outermost: part for part in parts}.values()))
    return dict(tables)


class _Scanner:
    """This does the jobs of one scan, on any thread."""

    def __init__(
        self, parts: Sequence[Part], kind: Format, context: Context, spill: Spill, keep_text: frozenset[str]
    ) -> None:
        self._parts, self._spill = parts, spill
        self._parsed = getattr(kind.reader, "parsed_together", _one_by_one)
        self._profilers = defaultdict[KeyPath, Profiler](
            partial(Profiler, context.options, keep_text, context.expected)
        )
        # The readers' copy shares the sets and dictionaries in which they note what they learn.
        self.context = replace(context, scanned_bytes=sum(part.file.size for part in parts))
        if context.options.rows is None and not context.options.skip_footer:  # rows left out sway no type
            self.context.form_of = self._profilers[()].form_of

    def runs_of(self, job: Job) -> list[Run]:
        runs, size = [], 0
        waiting: dict[tuple[KeyPath, bytes], tuple[Chunk, list[pa.RecordBatch]]] = {}
        pieces = ((number, piece) for number, own in job for piece in own)
        for owners, pending in self._parsed(pieces):
            piece, part = _done(pending), self._parts[owners[0][0]]
            data = _with_folder_values(piece.batch.data, part)
            if piece.rereader:  # it can be read again only as a whole, so it is a chunk of its own
                runs += _added(chunk := Chunk(piece.table), piece, owners)
                self._store(chunk, [data], partial(_rereader_of, piece.rereader, part))
                continue
            key = (piece.table, data.schema.serialize().to_pybytes())
            chunk, batches = waiting.setdefault(key, (Chunk(piece.table), []))
            runs += _added(chunk, piece, owners)
            batches.append(data)
            size += data.get_total_buffer_size()
            while size > CHUNK_BYTES and waiting:
                self._store(*waiting.popitem()[1])
            size *= bool(waiting)
        for chunk, batches in waiting.values():
            self._store(chunk, batches)
        return runs

    def _store(
        self, chunk: Chunk, batches: list[pa.RecordBatch], rereader: Callable[[], Reread] | None = None
    ) -> None:
        profiler, spill, data, columns = self._profilers[chunk.table], self._spill, joined(batches), {}
        for column, values in zip(data.schema, data.columns, strict=True):
            chunk.profiles[column.name], columns[column.name] = profiler.read(column, values)
        if self.context.scanned_bytes >= OUTLINED_FROM_BYTES and not chunk.is_shared:
            for name, values in columns.items():
                if (outline := short_outline_of(values)) and spill.takes_outlines(outline):
                    chunk.outlines[name] = outline
        if rereader and not spill.has_room(data.get_total_buffer_size()):
            chunk.stored = Stored(spill.positions_of(columns), partial(_fetch_again, rereader(), profiler))
        else:
            chunk.stored = spill.store(columns)


def _added(chunk: Chunk, piece: Piece, owners: Owners) -> list[Run]:
    """Count a piece's rows into a chunk, and return them as a run for each owner."""
    runs = []
    for number, rows in owners:
        count = len(piece.batch.data) if rows is None else rows
        runs.append(Run(number, chunk, chunk.rows, count, piece.batch.flaws))
        chunk.is_shared |= chunk.rows > 0
        chunk.rows += count
    return runs


def _check_unchanged(part: Part) -> None:
    with reading(part.file):
        check_unchanged(part.file)


def _one_by_one(pieces: Iterable[tuple[int, Pending]]) -> Iterator[tuple[Owners, Pending]]:
    return (([(number, None)], piece) for number, piece in pieces)


def _done(piece: Pending) -> Piece:
    return piece if isinstance(piece, Piece) else piece()


def _rereader_of(rereader: Callable[[], Reread], part: Part) -> Reread:
    return partial(_reread, rereader(), part)


def _reread(reread: Reread, part: Part, forms: Mapping[str, Form]) -> pa.RecordBatch:
    return _with_folder_values(reread(forms), part)


def _fetch_again(reread: Reread, profiler: Profiler, names: Sequence[str]) -> list[pa.Array]:
    data = reread({name: profiler.form_of(name) for name in names})
    return [profiler.as_asked(each) if each.type == pa.string() else each for each in map(data.column, names)]


def _with_folder_values(data: pa.RecordBatch, part: Part) -> pa.RecordBatch:
    for name, value in folder_values(part.file).items():
        if name not in data.schema.names:
            data = data.append_column(name, pa.repeat(pa.scalar(value, pa.string()), len(data)))
    return data


def _jobs(parts: Sequence[Part], kind: Format, context: Context) -> Iterator[Job]:
    read, wanted = kind.reader.scan, context.options.rows
    small: Job = []
    size = 0
    for number, part in enumerate(parts):
        pieces = read(part, context)
        if wanted is not None and not kind.has_children:  # those pick records before they split them
            pieces = map(Piece, rows_of((_done(piece).batch for piece in pieces), wanted.start, wanted.stop))
        if part.file.size > SMALL_FILE_BYTES:
            own = itertools.islice(pieces, context.blocks.start, None, context.blocks.step)
            yield from ([(number, iter([piece]))] for piece in own)
            continue
        small.append((number, pieces))
        size += part.file.size
        if size > CHUNK_BYTES or len(small) == _FILES_PER_JOB:
            yield small
            small, size = [], 0
    yield small
