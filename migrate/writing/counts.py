"""The quick check asks whether each scope holds as many rows as the journal says."""

from collections.abc import Mapping, Sequence

from ddbmigrate.connectors.target import Target
from ddbmigrate.journal.change import Change, ScopeEdit, enqueue
from ddbmigrate.journal.records import ScopeRecord
from ddbmigrate.journal.state import place_of
from ddbmigrate.journal.table_journal import TableJournal
from ddbmigrate.mappings.design import Key, TableDesign
from ddbmigrate.mappings.errors import StateError
from ddbmigrate.pipeline.executor import Executor
from ddbmigrate.pipeline.table_plan import scope_level, scope_name
from ddbmigrate.planning.continuity import REBUILD

_SHOWN_SCOPES = 5


def target_counts(target: Target, executor: Executor, design: TableDesign) -> dict[Key | None, int]:
    counts = executor.retrying(target.counts, design, scope_level(design))
    return {scope.key: rows for scope, rows in counts.items() if rows}


def counts_of_each(
    target: Target, executor: Executor, designs: Sequence[TableDesign]
) -> list[dict[Key | None, int]]:
    """Return `target_counts` of many tables. Those without partitions share their round trips."""
    whole = iter(executor.retrying(target.count_each, [design for design in designs if not design.levels]))
    partitioned = [design for design in designs if design.levels]
    by_scope = iter(list(executor.map_small(lambda each: target_counts(target, executor, each), partitioned)))
    return [
        next(by_scope) if design.levels else {None: rows} if (rows := next(whole)) else {}
        for design in designs
    ]


def check_counts(
    target: Target,
    journal: TableJournal,
    design: TableDesign,
    actual: Mapping[Key | None, int],
    *,
    is_ours_alone: bool,
    others_may_add: bool,
) -> None:
    """Raise unless the target's `actual` counts agree with the journal.

    Where others may add rows, theirs are recorded as foreign. That is not allowed in a scope that we are
    half-way through, unless rows merge by key: there our own could not be told from theirs.
    """
    records = journal.scopes()
    unfinished = journal.unfinished_writes() if others_may_add and not design.merge_key else ()
    begun = {write.key for write in unfinished if write.written}
    wrong, added = {}, {}
    for key in dict.fromkeys([*records, *actual]):
        record, rows = records.get(key) or ScopeRecord(), actual.get(key, 0)
        if rows == record.rows or record.must_clear or record.intent or record.is_open:
            continue
        if rows > record.rows and others_may_add and not is_ours_alone and key not in begun:
            added[key] = ScopeEdit(rows, record.foreign + rows - record.rows)
        elif key in records or is_ours_alone:
            wrong[key] = (rows, record.rows)
    if wrong:
        raise _disagreement(place_of(target, design), design, wrong, emptied=not actual)
    if added:
        enqueue(journal, Change(scopes=added))


def _disagreement(
    where: str, design: TableDesign, wrong: dict[Key | None, tuple[int, int]], emptied: bool
) -> StateError:
    lines = [
        f"  {scope_name(design, key)}: {rows:,} rows, where the journal has {expected:,}"
        for key, (rows, expected) in list(wrong.items())[:_SHOWN_SCOPES]
    ]
    if len(wrong) > _SHOWN_SCOPES:
        lines.append(f"  and {len(wrong) - _SHOWN_SCOPES:,} more")
    if emptied:
        cause, remedy = "it was emptied", "Load it anew with --restart, for this table alone."
    elif all(rows > expected for rows, expected in wrong.values()):
        cause = "someone else has written to it"
        remedy = (
            f"`ddbmigrate verify` shows those rows; `{REBUILD}` accepts them, and `--repair` removes them."
        )
    else:
        cause = "rows were removed from it, or the server lost them"
        remedy = "`ddbmigrate verify` shows which; `ddbmigrate verify --repair` loads them again."
    return StateError("\n".join([f"{cause}:", *lines]), where, remedy)
