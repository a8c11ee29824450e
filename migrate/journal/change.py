"""Every job says what must happen to a table as one `Change`, and `enqueue` alone puts it in the journal."""

from collections.abc import Collection, Mapping, Sequence

from msgspec import Struct, field, structs

from ddbmigrate.journal.records import Deletion, Position, SliceRecord, SourceKey, SourceRecord, TableRecord
from ddbmigrate.journal.slices import add_slices, count_rows, remove_slices, save_extent, withdraw_rejects
from ddbmigrate.journal.table_journal import TableJournal
from ddbmigrate.journal.writes import NewWrite, add_writes, confirm_writes, save_written
from ddbmigrate.mappings.design import Key
from ddbmigrate.mappings.errors import MigrateError, StateError
from ddbmigrate.pipeline.conversion import Tally
from ddbmigrate.pipeline.spill import SpillBlock, rows_in

DEFAULT_MAX_REJECTS = 10_000


class SliceRead(Struct, frozen=True):
    """These are rows of a slice, and where each belongs. A record with an id gets them beside its own."""

    record: SliceRecord
    tally: Tally = field(default_factory=Tally)  # of the rows that have been read already
    spilled: Mapping[Key | None, Sequence[SpillBlock]] = {}
    # Rows that a scope holds already. A negative number is of old rows that others here take the place of.
    present: Mapping[Key | None, int] = {}
    direct: Sequence[tuple[Key | None, int, int | None]] = ()  # ranges that are read as they are written
    has_grown: bool = False  # the record has an id, and a new fingerprint and row count to be saved


class Removal(Struct, frozen=True):
    """This takes rows out of a scope before its pending writes are made."""

    keys: bytes | None = None  # for `Target.delete`; without them the scope is cleared
    rows_left: int = 0
    put_back: Sequence[SpillBlock] = ()  # rows that are to stay, and that the removal takes with it


class ScopeEdit(Struct, frozen=True):
    """This is what a job found in one scope. What is None stays as the journal has it."""

    rows: int | None = None
    foreign: int | None = None
    strays: int | None = None
    more_repeats: int = 0
    removal: Removal | None = None


class Change(Struct, frozen=True):
    table: TableRecord | None = None
    moved: tuple[SourceKey, SourceKey] | None = None  # a source's old and new name
    sources: Mapping[SourceKey, SourceRecord | None] = {}  # None forgets one
    forget: Collection[int] = ()  # slice records that are superseded
    reread: Collection[int] = ()  # slice records whose rejected rows are among `slices` again, or are gone
    slices: Sequence[SliceRead] = ()
    scopes: Mapping[Key | None, ScopeEdit] = {}
    positions: Mapping[SourceKey, Position] = {}
    taken_over: Mapping[int, int] = {}  # by the id of a finished write, how many rows are still its own
    filtered: Mapping[int, int] = {}  # by a slice record's id, its rows that pass to one with another filter
    may_lose: int = 0  # how many rows may go with none to take their place, by the user's decision
    max_rejects: int | None = None

    @property
    def removes_rows(self) -> bool:
        return any(edit.removal for edit in self.scopes.values())

    @property
    def rows_to_write(self) -> int:
        """Count the rows that are known to be pending. Those of ranges that are not read yet come on top."""
        spilled = (rows_in(blocks) for read in self.slices for blocks in read.spilled.values())
        return sum(spilled) + sum(_direct_rows(read) for read in self.slices)


class TooManyRejects(MigrateError):
    code = "too-many-rejects"


def check_reject_limit(journal: TableJournal, more: int, limit: int | None) -> None:
    limit = DEFAULT_MAX_REJECTS if limit is None else limit
    if more and journal.rejected() + more > limit:
        raise TooManyRejects(
            f"more than {limit:,} rows would be set aside",
            f"table {journal.name}",
            "Run `ddbmigrate audit` to see why. Mend the cause or raise --max-rejects, then run this again.",
        )


def enqueue(journal: TableJournal, change: Change, *, durable: bool = False) -> list[int]:
    """Apply a change in one transaction, and return the id of each of its slices.

    Before it the old journal stands, and after it any run can finish the work.
    """
    with journal.transaction(durable=durable or change.removes_rows):
        if change.table:
            journal.save(change.table)
        if change.moved:
            journal.move_source(*change.moved)
        for source, record in change.sources.items():
            journal.save_source(source, record) if record else journal.remove_source(source)
        remove_slices(journal, change.forget)
        save_written(journal, change.taken_over)
        for slice_id, rows in change.filtered.items():
            count_rows(journal, slice_id, Tally(filtered=rows))
        for slice_id in change.reread:
            withdraw_rejects(journal, slice_id)
        check_reject_limit(journal, sum(read.tally.rejected for read in change.slices), change.max_rejects)
        removed = sum(_edit_scope(journal, key, edit) for key, edit in change.scopes.items())
        if change.removes_rows and (lost := removed - change.rows_to_write - change.may_lose) > 0:
            raise _own_fault(journal, f"{lost:,} rows would go with no decision")
        journal.forget_progress(
            {read.record.source_key for read in change.slices}.difference(change.positions)
        )
        for source, position in change.positions.items():
            journal.save_position(source, position)
        return _add_slices(journal, change.slices)


def _edit_scope(journal: TableJournal, key: Key | None, edit: ScopeEdit) -> int:
    """Save an edit of a scope, and return the number of rows that it removes for good."""
    old, removal = journal.scope(key), edit.removal
    rows = old.rows if edit.rows is None else edit.rows
    staying = removal.rows_left + rows_in(removal.put_back) if removal else rows
    record = structs.replace(
        old,
        rows=rows,
        foreign=min(old.foreign if edit.foreign is None else edit.foreign, staying),
        strays=old.strays if edit.strays is None else edit.strays,
        repeats=old.repeats + edit.more_repeats,
    )
    if edit.rows is not None:  # a fresh count outranks what was in doubt
        record = structs.replace(record, intent=None, is_open=False)
    if removal:
        deletion = None if removal.keys is None else Deletion(removal.keys, removal.rows_left)
        record = structs.replace(record, must_clear=True, deletion=deletion)
        confirm_writes(journal, key)
        add_writes(journal, [NewWrite(None, key, removal.put_back)] if removal.put_back else [])
    journal.save_scope(key, record)
    return rows - staying


def _add_slices(journal: TableJournal, reads: Sequence[SliceRead]) -> list[int]:
    """Record the slices and where their rows go, in few statements, since there may be a million."""
    new_ids = iter(add_slices(journal, [_counted(read) for read in reads if not read.record.id]))
    ids, writes = [read.record.id or next(new_ids) for read in reads], list[NewWrite]()
    for slice_id, read in zip(ids, reads, strict=True):
        placed = sum(map(rows_in, read.spilled.values())) + sum(read.present.values())
        if read.tally.kept != placed:
            raise _own_fault(
                journal, f"{read.record.name} gave {read.tally.kept:,} rows, and {placed:,} have a place"
            )
        if read.has_grown:
            save_extent(journal, read.record)
        if read.tally.rejects or (read.record.id and read.tally.read):
            count_rows(journal, slice_id, read.tally)
        writes += [NewWrite(slice_id, key, blocks) for key, blocks in read.spilled.items()]
        writes += [NewWrite(slice_id, key, written=rows) for key, rows in read.present.items()]
        writes += [NewWrite(slice_id, key, None, start, stop) for key, start, stop in read.direct]
    add_writes(journal, writes)
    return ids


def _counted(read: SliceRead) -> SliceRecord:
    """Return a new record with its counts. Those of one with rejected rows are stored with the rows."""
    record, tally = read.record, read.tally
    if tally.rejects:
        return record
    return structs.replace(record, read=record.read + tally.read, filtered=record.filtered + tally.filtered)


def _direct_rows(read: SliceRead) -> int:
    return sum((stop or read.record.rows or start) - start for _, start, stop in read.direct)


def _own_fault(journal: TableJournal, problem: str) -> StateError:
    remedy = (
        "Nothing was changed. This is a fault in ddbmigrate: run it with --log FILE, and send us that file."
    )
    return StateError(problem, f"table {journal.name}", remedy)
