"""COPY INTO and COPY OVERWRITE choose the files that `load` gets, and say what became of each."""

import hashlib
from collections.abc import Mapping
from contextlib import closing

from ddbmigrate.connectors.files import DataFile
from ddbmigrate.jobs.audit import audit_tables
from ddbmigrate.jobs.consent import Consent
from ddbmigrate.jobs.load.job import load_source
from ddbmigrate.jobs.load.loading import LoadOptions
from ddbmigrate.jobs.reconcile.by_slice import ALREADY_THERE, PARTLY_THERE
from ddbmigrate.jobs.sql import history, table_statements
from ddbmigrate.jobs.sql.copy_source import CopySource
from ddbmigrate.jobs.sql.engine import sql_text
from ddbmigrate.jobs.sql.history import FileStatus
from ddbmigrate.jobs.sql.outcomes import Outcome, rows_of
from ddbmigrate.jobs.sql.partition_clause import condition, partition_constants
from ddbmigrate.jobs.sql.query_shapes import is_row_wise
from ddbmigrate.jobs.sql.scan_options import changed_options
from ddbmigrate.jobs.sql.scans import scanned_files
from ddbmigrate.jobs.sql.statements import Copy
from ddbmigrate.jobs.sql.workspace import Workspace
from ddbmigrate.journal.change import Change, enqueue
from ddbmigrate.journal.state import place_of
from ddbmigrate.mappings.errors import MigrateError, SourceError, StateError, UsageError
from ddbmigrate.mappings.kinds import Kind
from ddbmigrate.mappings.units import counted
from ddbmigrate.options import Options, comma_list
from ddbmigrate.pipeline.findings import NOTHING_WRITTEN, UndecidedError, stop_if_undecided
from ddbmigrate.results.load import LoadResult

Files = Mapping[DataFile, FileStatus]
History = Mapping[str, list[history.Entry]]

_ROWS_SET_ASIDE = 5


def copy_files(space: Workspace, copy: Copy) -> Outcome:
    return _Copying(space, copy).run()


def _entry(found: History, file: DataFile, status: FileStatus) -> history.Entry:
    """Return the journal's entry for a file that has been loaded."""
    for entry in reversed(found.get(file.name, ())):
        record = entry.record
        if entry.is_done and (record.name, record.fingerprint) == (status.slice, status.fingerprint):
            return entry
    raise StateError("another run changed the table meanwhile", file.name, "Run the statement again.")


class _Copying:
    def __init__(self, space: Workspace, copy: Copy) -> None:
        self.space, self.copy, self.design = space, copy, space.table(copy.table)
        self.volume, self.files, self.notes = scanned_files(space, copy.scan)
        self.failures: dict[DataFile, MigrateError] = {}
        self._partition = condition(partition_constants(copy, self.design))
        self._is_row_wise = is_row_wise(copy.query)
        self._skips_bad_files = copy.continues and self._is_row_wise
        tags = space.session.executor.map(self.volume.content_tag, self.files)
        self._contents = dict(zip(self.files, tags, strict=True))
        self._before = self._history()

    def run(self) -> Outcome:
        statuses = self._statuses()
        due = {file: status for file, status in statuses.items() if status.state != "loaded"}
        if due and not self._is_row_wise:
            due = statuses
        if self._skips_bad_files:
            self._find_bad_files({file: s for file, s in due.items() if s.state == "new"})
            due = {file: status for file, status in due.items() if file not in self.failures}
        errors = list(self.failures.values())
        blames_statement = all(isinstance(error, UsageError) for error in errors)
        if len(errors) == len(self.files) and (self.copy.overwrites or blames_statement):
            raise errors[0]
        result = self._load(due)
        after = self._history()  # the load has just checked it against the target's counts
        recorded = {
            file: _entry(after if file in due else self._before, file, status)
            for file, status in statuses.items()
            if file not in self.failures
        }
        if self.copy.purges:
            self._purge(recorded)
        return self._outcome(result, due, recorded)

    def _history(self) -> History:
        journal = self.space.journal_of(self.design.name)
        if (record := journal.record()) and record.phase == "removing":
            place = place_of(self.space.target, self.design)
            raise StateError("the removal of its rows was interrupted", place, "TRUNCATE or DROP it again.")
        return history.by_path(journal, self.volume.address, self._partition)

    def _options_digest(self) -> str:
        """Return a digest of the options, columns and query that decide which rows a file gives.

        How the file was picked is no part of it.
        """
        scan, query = self.copy.scan, self.copy.query
        facts = [
            changed_options(scan),
            scan.options.get("timezone"),
            [(column.name, str(column.type)) for column in scan.columns],
            query and sql_text([t._replace(value=t.key or t.value, is_joined=False) for t in query.tokens]),
            None if self._is_row_wise else [(file.name, tag) for file, tag in self._contents.items()],
        ]
        return hashlib.sha256(repr(facts).encode()).hexdigest()[:16]

    def _statuses(self) -> dict[DataFile, FileStatus]:
        recorded, digest, statuses = self._before, self._options_digest(), {}
        # Running an interrupted statement again must finish it, not force its files once more.
        known = [entry for file in self.files for entry in recorded.get(file.name, ())]
        is_forced = self.copy.is_forced and all(entry.is_done for entry in known if entry.is_copied)
        for file, content in self._contents.items():
            earlier = [] if self.copy.overwrites else recorded.get(file.name, [])
            copied = [entry for entry in earlier if entry.is_copied]
            try:
                if earlier and not (copied or is_forced):
                    statuses[file] = history.status_after_load(file, earlier, self.copy.query is not None)
                else:
                    statuses[file] = history.status(file.name, content, digest, copied, is_forced)
            except StateError as error:
                if not self._skips_bad_files:
                    raise
                self.failures[file] = error
        return statuses

    def _source(self, files: Files) -> closing[CopySource]:
        """Open these files as a source.

        With FORCE, no earlier file counts as gone, so that a forced file is not taken for one that moved.
        """
        others = [file.name for file in self.files if file not in files]
        if self.copy.is_forced:
            others += [record.name for record in self.space.journal_of(self.design.name).slices()]
        recorded = (entry for name in others for entry in self._before.get(name, ()))
        loaded = frozenset(entry.record.place for entry in recorded if not entry.is_copied)
        return closing(
            CopySource(self.space, self.copy, self.design, self.volume.address, files, others, loaded)
        )

    def _options(self) -> Options:
        options: Options = {**self.space.session.options, "as_name": self.design.name, "mode": "append"}
        if self.design.primary_key and not self.design.keeps_first:
            options["mode"] = "upsert"  # in ClickZetta too, a row replaces the one with its key
        if self.copy.is_forced:
            options["accept"] = [*comma_list(options.get("accept")), Kind.DUPLICATE_ROWS]
        return options

    def _check(self, source: CopySource) -> None:
        (table,), _ = audit_tables(self.space.session.with_source(source, self._options()))
        stop_if_undecided(table.findings, NOTHING_WRITTEN)

    def _find_bad_files(self, files: Files) -> None:
        """Find the files that cannot be loaded, by bisection, so that a few among many cost a few passes."""
        try:
            if files:
                with self._source(files) as source:
                    self._check(source)
        except (SourceError, UndecidedError, UsageError) as error:
            items = list(files.items())
            if len(items) > 1:
                self._find_bad_files(dict(items[: len(items) // 2]))
                self._find_bad_files(dict(items[len(items) // 2 :]))
            else:
                self.failures[items[0][0]] = error

    def _load(self, files: Files) -> LoadResult:
        space, options = self.space, self._options()
        with self._source(files) as source:
            self.notes += source.remarks
            if not self.design.levels and table_statements.is_large(source.rows, source.size):
                if not self._skips_bad_files:  # without partitions, rows are written as they are read
                    self._check(source)
                if not space.target.shared_kind:
                    self.notes += table_statements.lay_out_for(space, self.design, source)
            if self.copy.query:
                self._discard_earlier_results()
            if self.copy.overwrites:
                options |= self._prepare_overwrite()
            # An overwrite has asked already.
            result = load_source(space.session.with_source(source, options), LoadOptions(Consent(yes=True)))
        if self.copy.overwrites and self._partition:
            self._forget_replaced(files)
        return result

    def _discard_earlier_results(self) -> None:
        """Remove the query results that a refused run kept, since a joined table may be mended by now."""
        journal = self.space.claim(self.design.name)
        if all(entry.is_done for entry in history.entries(journal)):
            journal.remove_copies()

    def _prepare_overwrite(self) -> Options:
        design = self.space.table(self.design.name)
        where = self._partition
        if rows := sum(self.space.counts(design).values()):
            removed = f"the rows where {where}" if where else counted(rows, "row")
            self.space.ask(f"{place_of(self.space.target, design)}: {removed}")
        table_statements.prepare_overwrite(self.space, design)
        return {"mode": "overwrite", "where": where} if where else {"mode": "overwrite"}

    def _forget_replaced(self, files: Files) -> None:
        """Forget the partition's other files, whose rows the overwrite has removed."""
        kept = {(self.volume.address, s.slice, s.fingerprint) for s in files.values()}
        journal, own = self.space.claim(self.design.name), history.source_table(self._partition)
        records = (record for record in journal.slices() if record.source_table == own)
        gone = [r.id for r in records if not r.asked or (r.source, r.name, r.fingerprint) not in kept]
        enqueue(journal, Change(forget=gone), durable=True)

    def _purge(self, recorded: Mapping[DataFile, history.Entry]) -> None:
        any_rejects = any(entry.record.rejected for entry in recorded.values())

        def purge(file: DataFile) -> str | None:
            if recorded[file].record.rejected or (any_rejects and not self._is_row_wise):
                return f"{file.name} is not purged, since rows were set aside"
            if (now := self.volume.find(file.name)) is None:
                return None
            if now.version != file.version or self.volume.content_tag(now) != self._contents[file]:
                return f"{file.name} is not purged, since it changed during the load"
            self.volume.remove(file)
            return None

        kept = list(filter(None, self.space.session.executor.map(purge, recorded)))
        self.notes += [*kept, f"purged {counted(len(recorded) - len(kept), 'file')}"]

    def _outcome(self, result: LoadResult, due: Files, recorded: Mapping[DataFile, history.Entry]) -> Outcome:
        rows: list[tuple[str, str, int, str | None]] = []
        for file in self.files:
            if file in self.failures:
                rows.append((file.name, "LOADED_FAILED", 0, _first_error(self.failures[file])))
            elif file in due:
                rows.append((file.name, "SUCCESS", recorded[file].loaded, None))
            else:
                rows.append((file.name, "SKIPPED", 0, None))
        (table,) = result.tables
        notes = [
            *self.notes,
            *(note for note in table.plan.notes if note.startswith((ALREADY_THERE, PARTLY_THERE))),
            *(finding.describe() for finding in table.findings),
        ]
        if rejected := sum(entry.record.rejected for entry in recorded.values()):
            notes.append(f"{counted(rejected, 'row')} set aside, listed in {table.rejects_file}")
        if skipped := len(recorded) - len(due):
            notes.append(
                f"{counted(skipped, 'file')} skipped as loaded before; FORCE = TRUE loads a file again"
            )
        loaded = counted(sum(row[2] for row in rows), "row")
        return Outcome(
            f"Loaded {loaded}; {self.design.name} now holds {table.rows_in_target:,}.",
            rows_of("file status rows_loaded first_error", rows),
            notes,
            _ROWS_SET_ASIDE if rejected or self.failures else 0,
        )


def _first_error(error: MigrateError) -> str:
    if isinstance(error, UndecidedError):
        finding = error.findings[0]
        examples = (f"; {example.place}: {example.before}" for example in finding.examples[:1])
        return finding.headline + "".join(examples)
    return f"{error.where}: {error.problem}" if error.where else error.problem
