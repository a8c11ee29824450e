"""This holds one table during a verification, and says in the end what was compared and what differs."""

from collections.abc import Sequence

from msgspec import Struct, field

from ddbmigrate.jobs.history import past_runs
from ddbmigrate.jobs.scope import accepted_changes, request_scope
from ddbmigrate.jobs.table_load import TableLoad
from ddbmigrate.jobs.verify.accounts import Expectation
from ddbmigrate.jobs.verify.checks import Checks
from ddbmigrate.journal.state import place_of
from ddbmigrate.mappings.records import replace
from ddbmigrate.mappings.units import counted, listed
from ddbmigrate.pipeline.conversion import Tally
from ddbmigrate.pipeline.inputs import SliceRange
from ddbmigrate.results.scope import TableScope
from ddbmigrate.results.tables import partitions_of
from ddbmigrate.results.verify import PartitionCheck, PartitionChecksum, VerifiedTable
from ddbmigrate.session import Session

_TOTALS = [
    "source_rows",
    "target_rows",
    "missing",
    "extra",
    "changed",
    "of_others",
    "kept",
    "copies",
    "changing",
]


class CheckedTable(Struct, frozen=True, eq=False):
    load: TableLoad
    ranges: Sequence[SliceRange]
    target: Expectation
    copies: Sequence[SliceRange] = ()  # ranges that are left out by a decision
    checks: Checks = {}
    rejected: int = 0
    tally: Tally = field(default_factory=Tally)
    repaired: Sequence[PartitionCheck] = ()
    notes: Sequence[str] = ()


def verified(session: Session, table: CheckedTable) -> VerifiedTable:
    load, design, existing = table.load, table.load.plan.design, table.load.state.existing
    found = list(table.checks.values())
    notes = [*load.request.notes, *table.notes]
    if table.target.is_blind:
        notes.append("the filter uses columns that the target lacks, so extra rows are not looked for")
    if load.state.record is None and any(check.extra for check in found):
        notes.append(
            "no journal accounts for its other rows; `load --mode adopt` takes the table over, and"
            " `verify --mode append --rebuild-journal` accepts them as someone else's"
        )
    if table.target.misses_merged_rows and design.merge_key and any(check.missing for check in found):
        notes.append(
            f"it keeps one row for each {', '.join(design.merge_key)}, and any others count as missing;"
            " --accept duplicate-key compares only those that it keeps"
        )
    if table.target.kept_columns:
        notes.append(
            f"values that only the target still has are not compared: {', '.join(table.target.kept_columns)}"
        )
    return VerifiedTable(
        name=load.name,
        location=place_of(session.target, design),
        exists=existing is not None,
        **{total: sum(getattr(check, total) for check in found) for total in _TOTALS},
        rejected=table.rejected,
        missing_columns=[name for name in design.names if existing and name not in existing.types],
        differences=[check for check in found if check.differs or check.changing],
        repaired=list(table.repaired),
        partitions=partitions_of(
            design, {key: check.target_rows for key, check in table.checks.items()}, load.plan.row_bytes
        ),
        notes=list(dict.fromkeys(notes)),
        has_journal=load.state.record is not None,
        checksums=[
            PartitionChecksum(c.partition, c.source_rows, c.target_rows, c.source_checksum, c.target_checksum)
            for c in found
            if c.source_checksum
        ],
        history=past_runs(load.journal),
    )


def compared_scope(table: CheckedTable, found: VerifiedTable) -> TableScope:
    load, tally, target = table.load, table.tally, table.target
    scope = request_scope(load.request, tally.read)
    compared = {column.source for column in load.plan.columns if column.name in target.columns}
    merged = tally.read - tally.filtered - found.rejected - found.source_rows
    limits = {
        f"{counted(merged, 'row')} merged with others of the same key": merged > 0
        and load.plan.design.merge_key,
        "extra rows in the target were not looked for": target.is_blind,
        f"{counted(found.changing, 'row')} that the source was changing were not judged": found.changing,
        f"values that only the target has in {listed(target.kept_columns)}": target.kept_columns,
    }
    return replace(
        scope,
        rows=tally.read - tally.filtered - found.rejected,
        columns=[name for name in scope.columns if name in compared],
        columns_left_out=[*scope.columns_left_out, *(name for name in scope.columns if name not in compared)],
        accepted=accepted_changes(tally.findings),
        filtered=tally.filtered,
        rejected=found.rejected,
        kept=found.kept,
        of_others=found.of_others,
        limits=[text for text, applies in limits.items() if applies],
    )
