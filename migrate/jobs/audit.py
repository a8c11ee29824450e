"""An audit converts every value as a load would, and writes nothing."""

from collections.abc import Sequence

from ddbmigrate.jobs.load.checks import copies_among, merge_findings
from ddbmigrate.jobs.load.preparing import fit, locate, with_files
from ddbmigrate.jobs.planned import planned_table
from ddbmigrate.jobs.selection import select_tables
from ddbmigrate.jobs.spill_limit import SpillRoom
from ddbmigrate.jobs.table_load import TableLoad, plan_loads
from ddbmigrate.journal.state import TableState
from ddbmigrate.mappings.records import replace
from ddbmigrate.mappings.types import SYMBOL
from ddbmigrate.pipeline.checking import CheckResult, ColumnFacts, all_rows, check_rows, symbol_count_finding
from ddbmigrate.pipeline.findings import Finding
from ddbmigrate.pipeline.inputs import SliceRange
from ddbmigrate.planning.request import TableRequest
from ddbmigrate.results.audit import AuditedColumn, AuditedTable
from ddbmigrate.results.tables import partitions_of
from ddbmigrate.session import Session

_SAMPLED_SLICES = 8
_SAMPLED_ROWS = 50_000


def plan_without_writing(session: Session, sample: bool) -> tuple[list[TableLoad], list[str]]:
    """Plan as a load would, for all of the source's rows or for a sample."""
    requests, notes = select_tables(session)
    room = SpillRoom(session, [] if sample else requests)

    def prepare(asked: TableRequest, state: TableState) -> tuple[TableRequest, TableState]:
        request, state = fit(session, *locate(session, asked, state))
        request = with_files(session, request, state)
        if not sample:
            return room.fit(request), state
        request = request.with_inputs(lambda source: replace(source, copies=None))
        return replace(request, ranges=_sampled(request.ranges), is_sampled=True), state

    return plan_loads(session, room.requests or requests, prepare), notes


def _sampled(ranges: Sequence[SliceRange]) -> list[SliceRange]:
    """Return the first rows of slices spread from the first to the last."""
    count = min(len(ranges), _SAMPLED_SLICES)
    chosen = [ranges[number * (len(ranges) - 1) // max(count - 1, 1)] for number in range(count)]
    return [replace(r, stop=_SAMPLED_ROWS) if r.rows is None or r.rows > _SAMPLED_ROWS else r for r in chosen]


def audit_tables(session: Session, sample: bool = False) -> tuple[list[AuditedTable], list[str]]:
    loads, notes = plan_without_writing(session, sample)
    jobs = [(load.plan, load.request.ranges) for load in loads]
    checked = check_rows(jobs, session.executor, "Auditing", describe_columns=True)
    return [_audited(session, load, found) for load, found in zip(loads, checked, strict=True)], notes


def all_findings(session: Session, load: TableLoad, found: CheckResult) -> list[Finding]:
    """Return the findings on a table's checked values, and those on its keys, copies and symbols."""
    plan, ranges, executor = load.plan, load.request.ranges, session.executor
    return [
        *found.tally.findings,
        *merge_findings(session, load, ranges, are_new=load.request.earlier is None),
        *([] if load.request.is_sampled else copies_among(session, load, ranges).values()),
        *symbol_count_finding(plan, found, all_rows(plan, ranges, executor), executor.scratch),
    ]


def _audited(session: Session, load: TableLoad, found: CheckResult) -> AuditedTable:
    plan, table = load.plan, planned_table(session, load)
    columns = []
    for column, planned in zip(plan.columns, table.columns, strict=True):
        facts = found.columns.get(column.name, ColumnFacts(column.type))
        lowest, highest = facts.range() or (None, None)
        distinct = len(facts.symbols) if column.type == SYMBOL and facts.symbols is not None else None
        columns.append(
            AuditedColumn(
                **vars(planned), nulls=facts.nulls, lowest=lowest, highest=highest, distinct=distinct
            )
        )
    partitions = partitions_of(plan.design, found.rows, found.size / max(found.rows.total(), 1))
    counts = found.tally.read, found.tally.filtered, found.rejected
    return AuditedTable(load.name, *counts, columns, all_findings(session, load, found), partitions, table)
