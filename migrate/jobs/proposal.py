"""A proposal adds findings, suggested rules and an estimate of the time to each table's plan."""

import time
from collections import Counter
from collections.abc import Sequence

from ddbmigrate.connectors.changes import propose_cursor
from ddbmigrate.connectors.threads import cores
from ddbmigrate.jobs.audit import all_findings
from ddbmigrate.jobs.load.routes import CHECKED_WHOLE_BYTES
from ddbmigrate.jobs.planned import planned_table
from ddbmigrate.jobs.table_load import TableLoad
from ddbmigrate.mappings.design import Key
from ddbmigrate.mappings.records import replace
from ddbmigrate.pipeline.checking import CheckResult, check_rows
from ddbmigrate.pipeline.conversion import convert_rows
from ddbmigrate.pipeline.findings import Finding, add_up
from ddbmigrate.pipeline.inputs import SliceRange, read_rows
from ddbmigrate.pipeline.spill import known_scope
from ddbmigrate.results.plan import ProposedTable, RuleSuggestion
from ddbmigrate.results.tables import Partitions, partitions_of
from ddbmigrate.rules.suggestions import suggest
from ddbmigrate.session import Session

_TRIAL_ROWS = 500_000
_TRIAL_BYTES = 8 << 20


def propose(session: Session, loads: Sequence[TableLoad]) -> list[ProposedTable]:
    """Check every row of the tables that are small or in doubt, as a load would before it writes."""
    small = {load for load in loads if sum(each.size for each in load.request.ranges) <= CHECKED_WHOLE_BYTES}
    whole = [load for load in loads if load in small or load.plan.may_have_findings]
    jobs = [(load.plan, load.request.ranges) for load in whole]
    found = check_rows(jobs, session.executor, "Checking", describe_columns=True)
    checked = dict(zip(whole, found, strict=True))
    return [_proposed(session, load, checked.get(load)) for load in loads]


def _proposed(session: Session, load: TableLoad, checked: CheckResult | None) -> ProposedTable:
    table = planned_table(session, load)
    seconds, suggestions, findings = session.executor.retrying(_trial_read, session, load)
    findings = all_findings(session, load, checked) if checked else findings
    design = replace(load.plan.design, name=load.name)
    is_new = session.optional_target and not table.exists
    script = session.executor.retrying(session.target.script, design) if is_new else None
    partitions = _known_partitions(load)
    return ProposedTable(table, seconds, suggestions, _cursor(load), findings, script, partitions)


def _known_partitions(load: TableLoad) -> Partitions | None:
    """Count each partition's rows from the source's own listing, which a sample does not limit."""
    rows: Counter[Key | None] = Counter()
    for source in load.request.inputs:
        for source_slice in (each for each in source.table.slices if each.rows != 0):
            scope = known_scope(load.plan, SliceRange(source, source_slice, None))
            if scope is None or source_slice.rows is None or source.where:
                return None
            rows[scope[0]] += source_slice.rows
    return partitions_of(load.plan.design, rows, load.plan.row_bytes)


def _cursor(load: TableLoad) -> str | None:
    if load.request.settings.cursor or not (proposal := propose_cursor(load.request.inputs[0].table)):
        return None
    column, reason = proposal
    return f"sync would follow {column}: {reason}"


def _trial_read(session: Session, load: TableLoad) -> tuple[float, list[RuleSuggestion], list[Finding]]:
    """Read and convert the start of the largest slice, straight from the source."""
    if not load.request.ranges:
        return 0, [], []
    largest = max(load.request.ranges, key=lambda slice_range: slice_range.size)
    slice_range = replace(largest, input=replace(largest.input, copies=None), stop=_TRIAL_ROWS)
    first, read, findings = None, 0, []
    started = time.monotonic()
    for rows in read_rows(slice_range, load.plan.source_columns, session.executor, _TRIAL_BYTES):
        first = first or rows.batch
        findings += convert_rows(load.plan, rows)[1].findings
        read += rows.original.data.num_rows
    workers = min(session.executor.jobs, cores(), len(load.request.ranges))
    seconds = (time.monotonic() - started) * (load.plan.rows or read) / max(read, 1) / workers
    if first is None:
        return seconds, [], []
    ruled = {column.name: column for column in slice_range.input.rules.columns}
    without_rules = [column for column in slice_range.input.table.columns if column == ruled[column.name]]
    suggestions = [
        RuleSuggestion(column, ", ".join(f"{key}: {value!r}" for key, value in rule.items()), reason)
        for column, (rule, reason) in suggest(without_rules, first.data).items()
    ]
    return seconds, suggestions, add_up(findings)
