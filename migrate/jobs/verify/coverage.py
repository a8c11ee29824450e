"""This says what of one table a verification has compared."""

from collections.abc import Sequence

from ddbmigrate.jobs.reconcile.sides import SourceSide
from ddbmigrate.jobs.scope import accepted_changes, request_scope
from ddbmigrate.jobs.table_load import TableLoad
from ddbmigrate.jobs.verify.accounts import Expectation
from ddbmigrate.mappings.records import replace
from ddbmigrate.mappings.units import counted, listed
from ddbmigrate.pipeline.conversion import Tally
from ddbmigrate.pipeline.inputs import SliceRange
from ddbmigrate.results.scope import TableScope
from ddbmigrate.results.verify import VerifiedTable


def total_tally(source: SourceSide, ranges: Sequence[SliceRange]) -> Tally:
    tallies = list(map(source.tally, ranges))
    read, filtered = sum(each.read for each in tallies), sum(each.filtered for each in tallies)
    return Tally(read, filtered, findings=source.findings(ranges))


def compared_scope(load: TableLoad, tally: Tally, target: Expectation, found: VerifiedTable) -> TableScope:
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
