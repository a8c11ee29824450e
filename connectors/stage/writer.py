"""A batch's way into a stage: `upload` writes its files, `insert` grants them, `commit` publishes them."""

from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import chain

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from ddbmigrate.connectors.disk import disk_errors
from ddbmigrate.connectors.stage import contents, layout, parquet
from ddbmigrate.connectors.stage.catalog import Table
from ddbmigrate.connectors.stage.manifest import Manifest
from ddbmigrate.connectors.stage.merging import key_bounds, merge, overlap, share_a_key
from ddbmigrate.connectors.stage.parquet import without_spare_symbols
from ddbmigrate.connectors.stage.pending import Draft, PendingArea
from ddbmigrate.connectors.stage.records import Change, Keys, LiveFile
from ddbmigrate.connectors.target import Ticket, Upload
from ddbmigrate.mappings.design import Scope, TableDesign
from ddbmigrate.mappings.errors import CountMismatch, TargetError, TransientError
from ddbmigrate.mappings.partitions import scope_text, split
from ddbmigrate.mappings.refusals import check_rows
from ddbmigrate.mappings.types import MAX_SYMBOLS_PER_PARTITION, SYMBOL

_FLUSHES_AT_ONCE = 8  # The file system serves those that wait together with one commit of its own journal.


class _Basis(msgspec.Struct):
    """This is a partition as a merge saw it."""

    keys: Keys
    version: int
    # If no row was replaced or left out, only files after this one can be in the way.
    last_file: int | None


class _Grant(msgspec.Struct):
    """All that `commit` needs, which may run in another process."""

    change: Change
    rows: int
    scope: Scope
    table_version: int
    merged_with: list[_Basis]
    rows_before: int | None = None


class StageWriter:
    def __init__(self, manifest: Manifest, pending: PendingArea) -> None:
        self._manifest = manifest
        self._pending = pending
        self._uploaded: dict[str, tuple[_Grant, Draft]] = {}

    def upload(self, design: TableDesign, scope: Scope, rows: pa.RecordBatch) -> Ticket:
        return self._upload(design, scope, rows, flushes=True)

    def _upload(self, design: TableDesign, scope: Scope, rows: pa.RecordBatch, flushes: bool) -> Ticket:
        with self._manifest.reading():
            table = self._manifest.table(design.name)
            design, version = table.design, table.version
        check_rows(design, scope, rows)
        with self._pending.draft(design) as draft:
            versions = [
                self._write_partition(draft, table, keys, part, flushes)
                for keys, part in split(rows, design, range(len(design.levels)))
            ]
            grant = _Grant(
                draft.change(flushes=flushes), len(rows), scope, version, versions if design.merge_key else []
            )
        self._uploaded[draft.batch] = grant, draft
        return {"batch": draft.batch}

    def _write_partition(
        self, draft: Draft, table: Table, keys: Keys, rows: pa.RecordBatch, now: bool
    ) -> _Basis:
        """Add the rows to the draft, and return the state of the partition that they build on."""
        design = draft.design
        rows = without_spare_symbols(rows)
        symbols = sum(len(rows.column(name).dictionary) for name in _symbol_columns(design))
        with self._manifest.reading():
            partition = table.partition(keys)
            version, symbols_before = partition.version, partition.symbols
            may_overflow = symbols_before + symbols > MAX_SYMBOLS_PER_PARTITION
            files = list(partition.files.values()) if may_overflow or design.merge_key else []
        if may_overflow:
            symbols = self._count_symbols(design, keys, files, rows) - symbols_before
        bounds, before = key_bounds(design, rows), (len(rows), len(draft.removed))
        if design.merge_key:
            rows = merge(self._manifest, draft, [f for f in files if overlap(bounds, f.bounds)], rows)
        if len(rows):
            draft.add_later(keys, rows, bounds, symbols)
        if now:
            draft.write()
        only_adds = before == (len(rows), len(draft.removed))
        return _Basis(keys, version, max((file.number for file in files), default=-1) if only_adds else None)

    def _count_symbols(
        self, design: TableDesign, keys: Keys, files: Sequence[LiveFile], rows: pa.RecordBatch
    ) -> int:
        """Over all SYMBOL columns, which share one dictionary in a partition."""
        names = _symbol_columns(design)
        stored = chain.from_iterable(contents.read_file(self._manifest, design, f, names) for f in files)
        found = _count_distinct(batch.column(name) for batch in chain(stored, [rows]) for name in names)
        if found > MAX_SYMBOLS_PER_PARTITION:
            raise TargetError(
                f"a partition holds at most {MAX_SYMBOLS_PER_PARTITION:,} distinct symbols",
                str(self._manifest.root / design.name / layout.partition_folder(design.levels, keys)),
                f"In the plan, make {' or '.join(names)} STRING, or choose smaller partitions.",
            )
        return found

    def insert(self, ticket: Ticket, rows_before: int | None) -> int:
        if ticket["batch"] not in self._uploaded:
            raise _withdrawn(self._manifest)
        grant, draft = self._uploaded[ticket["batch"]]
        draft.flush()
        grant.rows_before = rows_before
        path = layout.grant_file(self._manifest.root, ticket["batch"])
        with disk_errors(path):
            path.write_bytes(msgspec.json.encode(grant))
        del self._uploaded[ticket["batch"]]
        return grant.rows

    def upload_each(self, uploads: Sequence[Upload]) -> list[Ticket]:
        """Leave the flushes to `insert_each`, since the caller can do other work while that waits."""
        tickets = [self._upload(*each, flushes=False) for each in uploads]
        for _, draft in self._uploaded.values():  # Small files are written far sooner in one go.
            draft.write()
        return tickets

    def insert_each(self, tickets: Sequence[Ticket], rows_before: Sequence[int | None]) -> list[int]:
        with ThreadPoolExecutor(_FLUSHES_AT_ONCE, thread_name_prefix="ddbmigrate") as pool:
            list(pool.map(Draft.flush, [draft for _, draft in self._uploaded.values()]))
        return [self.insert(*each) for each in zip(tickets, rows_before, strict=True)]

    def close(self) -> None:
        while self._uploaded:
            self._pending.discard(self._uploaded.popitem()[0])


def _symbol_columns(design: TableDesign) -> list[str]:
    return [column.name for column in design.columns if column.type == SYMBOL]


def _count_distinct(columns: Iterable[pa.Array]) -> int:
    seen: list[pa.Array] = []
    for symbols in columns:
        if sum(map(len, seen)) > 2 * MAX_SYMBOLS_PER_PARTITION:
            seen = [pc.unique(pa.chunked_array(seen))]
        seen.append(pc.unique(symbols).dictionary_decode())
    return pc.count_distinct(pa.chunked_array(seen)).as_py()


def _withdrawn(manifest: Manifest) -> TargetError:
    return TargetError(
        "this batch no longer waits to be stored", str(manifest.root), "Run the same command again."
    )


def commit(manifest: Manifest, pending: PendingArea, batches: Sequence[str]) -> None:
    with manifest.writing() as catalog:
        paths = {
            each: layout.grant_file(manifest.root, each) for each in batches if each not in catalog.batches
        }
        if not paths:
            return
        try:
            grants = [msgspec.json.decode(path.read_bytes(), type=_Grant) for path in paths.values()]
        except FileNotFoundError:
            raise _withdrawn(manifest) from None
        try:
            for grant in grants:
                _check(manifest, grant)
            manifest.record(*(grant.change for grant in grants))
        except (CountMismatch, TransientError, TargetError):
            with manifest.reading() as catalog:  # A full disk may have taken some of the records.
                for batch in paths.keys() - catalog.batches:
                    pending.discard(batch)
            raise
    with suppress(OSError):  # the rows are stored, and a later run sweeps up
        for path in paths.values():
            path.unlink()


def _check(manifest: Manifest, grant: _Grant) -> None:
    table = manifest.table(grant.change.table)
    design = table.design
    where = f"{manifest.root / design.name}, {scope_text(design, grant.scope)}"
    # The footers are read only where the manifest disagrees, which keeps a commit's cost constant.
    if grant.rows_before not in (None, table.recorded_rows(grant.scope)):
        found = contents.count(manifest, design.name, grant.scope)
        if found != grant.rows_before:
            raise CountMismatch(
                f"expected {grant.rows_before:,} rows before this batch, and found {found:,}",
                where,
                "Something else has changed the table. Run verify to see what differs.",
            )
    for position in range(len(grant.change.added)):
        if not layout.pending_file(manifest.root, grant.change.batch, position).exists():
            raise _withdrawn(manifest)
    if table.version != grant.table_version or any(_is_stale(manifest, grant, b) for b in grant.merged_with):
        raise TransientError("the table changed while this batch was being written", where)


def _is_stale(manifest: Manifest, grant: _Grant, basis: _Basis) -> bool:
    """Tell whether a merge would now come out otherwise. Batches with other keys can be written at once."""
    table, change = manifest.table(grant.change.table), grant.change
    design, partition = table.design, table.partition(basis.keys)
    if partition.version == basis.version or basis.last_file is None:
        return partition.version != basis.version
    position = [each.keys for each in change.added].index(basis.keys)
    newer = (file for file in partition.files.values() if file.number > basis.last_file)
    rivals = [file for file in newer if overlap(change.added[position].bounds, file.bounds)]
    if not rivals:
        return False
    own = parquet.read(
        str(layout.pending_file(manifest.root, change.batch, position)), design, design.merge_key
    )
    theirs = (
        rows for file in rivals for rows in contents.read_file(manifest, design, file, design.merge_key)
    )
    return share_a_key(design, [*own, *theirs])
