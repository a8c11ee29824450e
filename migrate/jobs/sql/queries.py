"""A SELECT reads scans, listings and the target's tables, each as a stream."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager

import pyarrow as pa

from ddbmigrate.connectors.source import WHOLE_ROW, Batch
from ddbmigrate.jobs.sql import history, volume_statements
from ddbmigrate.jobs.sql.engine import Engine, Stream
from ddbmigrate.jobs.sql.outcomes import Outcome
from ddbmigrate.jobs.sql.query_shapes import is_plain_count, rows_needed
from ddbmigrate.jobs.sql.scans import ScanReader, scanned_files
from ddbmigrate.jobs.sql.statements import LoadHistory, Pick, Query
from ddbmigrate.jobs.sql.workspace import Workspace
from ddbmigrate.mappings.convert import render
from ddbmigrate.mappings.design import WHOLE_TABLE, Column, TableDesign
from ddbmigrate.mappings.errors import SourceError
from ddbmigrate.mappings.records import replace
from ddbmigrate.rules.cells import with_originals

Streams = dict[tuple[str, str], Stream]

_BATCH_BYTES = 4 << 20


def _intact(batch: Batch, place: str, start: int) -> pa.RecordBatch:
    """Return a batch's rows, or raise at its first flaw.

    A query cannot say which of its results a damaged value touched, so no row can be set aside.
    """
    for name, flaws in batch.flaws.items():
        flaw = flaws[0] if name == WHOLE_ROW else with_originals(flaws, batch.data.column(name))[0]
        at = f"row {start + flaw.rows[0] + 1}" if flaw.lines is None else f"line {flaw.lines[0]}"
        value = "" if flaw.originals is None else f": {str(flaw.originals[0])[:80]}"
        raise SourceError(
            f"{'the row' if name == WHOLE_ROW else f'column {name} is'} {flaw.problem}{value}",
            f"{place}, {at}",
            "Mend the file, the OPTIONS or the declared type. A COPY with no SELECT can --reject such rows.",
        )
    return batch.data


def scan_stream(reader: ScanReader, paths: Sequence[str], most: int | None = None) -> Stream:
    """Return these files' rows as a stream. Rows after the first `most` are neither read nor checked."""

    def batches() -> Iterator[pa.RecordBatch]:
        left = sum(reader.slice_of(path).rows or 0 for path in paths) if most is None else most
        for path in paths:
            start = 0
            for batch in reader.batches(path, 0, _BATCH_BYTES) if left else ():
                rows = _intact(batch.between(0, left), path, start)
                start, left = start + len(rows), left - len(rows)
                yield rows
                if not left:
                    return

    return Stream(reader.schema, batches)


def _table_stream(space: Workspace, design: TableDesign, most: int | None) -> Stream:
    """Return a target table's rows as a stream, with ids as text, since DuckDB would show their bytes."""
    schema = pa.schema(
        (c.name, pa.string() if c.type.family == "id" else c.type.arrow) for c in design.columns
    )

    def batches() -> Iterator[pa.RecordBatch]:
        rows = 0
        for batch in space.target.read(design, WHOLE_TABLE):
            pairs = zip(batch.columns, design.columns, strict=True)
            yield pa.record_batch(
                [render(v, c.type) if c.type.family == "id" else v for v, c in pairs], schema
            )
            if most is not None and (rows := rows + len(batch)) >= most:
                return

    return Stream(schema, batches, lambda: sum(space.counts(design).values()))


def open_query(
    space: Workspace,
    query: Query,
    stack: ExitStack,
    notes: list[str],
    besides: str = "",
    texts: Sequence[Column] = (),
) -> tuple[Engine, Streams]:
    """Return the query's engine, and a stream for each table and relation that it reads.

    Scans keep the columns in `texts` as written. The scan named `besides` gets no stream.
    """
    engine = stack.enter_context(closing(Engine(query, space.session.executor.scratch / "query")))
    most = rows_needed(query)
    streams: Streams = {}
    for (schema, name), is_defined in engine.table_names().items():
        spelt = f"{schema}.{name}" if schema else name
        if not is_defined or (space.session.optional_target and space.find_table(spelt)):
            streams[schema, name] = _table_stream(space, space.table(spelt), most)
    for name, relation in query.relations.items():
        if isinstance(relation, Pick):
            streams["", name] = Stream.of(volume_statements.listing(space, relation))
        elif isinstance(relation, LoadHistory):
            streams["", name] = Stream.of(history.load_history(space, relation.table))
        elif name != besides:
            volume, files, left_out = scanned_files(space, relation)
            reader = stack.enter_context(closing(ScanReader(relation, files, volume.url, texts)))
            notes += [*left_out, *reader.notes]
            streams["", name] = scan_stream(reader, reader.paths, most)
    return engine, streams


@contextmanager
def running(
    space: Workspace, query: Query, notes: list[str]
) -> Iterator[tuple[pa.Schema, Iterator[pa.RecordBatch]]]:
    with ExitStack() as stack:
        engine, streams = open_query(space, query, stack, notes)
        if is_plain_count(query) and (count := next((stream.count for stream in streams.values()), None)):
            emptied = {key: replace(stream, batches=list) for key, stream in streams.items()}
            with engine.run(emptied) as (schema, _):  # for the column's name
                yield schema, iter([pa.record_batch([[count()]], schema=schema)])
        else:
            yield stack.enter_context(engine.run(streams))


def select(space: Workspace, query: Query) -> Outcome:
    """Run a SELECT, and stop reading as soon as it has given more rows than a result shows."""
    notes: list[str] = []
    kept, rows = [], 0
    with running(space, query, notes) as (schema, batches):
        for batch in batches:
            kept.append(batch)
            if (rows := rows + len(batch)) > space.max_rows:
                break
    table = pa.Table.from_batches(kept, schema)
    names = ["count(*)" if name == "count_star()" else name for name in schema.names]
    return Outcome("", table.rename_columns(names)[: space.max_rows], notes, is_cut_off=rows > space.max_rows)
