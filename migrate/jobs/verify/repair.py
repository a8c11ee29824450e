"""A repair or a rebuild rewrites the journal from a comparison. Only a repair also plans to remove rows."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from msgspec import Struct, structs

from ddbmigrate.jobs.reconcile.reconciled import Reconciled
from ddbmigrate.jobs.reconcile.sides import SourceSide
from ddbmigrate.jobs.reconcile.whole_table import WholeTable
from ddbmigrate.jobs.verify.accounts import Expectation, has_true_file_names
from ddbmigrate.jobs.verify.checked_table import CheckedTable
from ddbmigrate.journal.change import ScopeEdit
from ddbmigrate.journal.losses import Decision, columns_given_up, fate_of, judge
from ddbmigrate.mappings.buffers import Mask
from ddbmigrate.mappings.design import Key
from ddbmigrate.mappings.errors import StateError
from ddbmigrate.mappings.kinds import Kind
from ddbmigrate.mappings.records import replace
from ddbmigrate.mappings.units import counted
from ddbmigrate.pipeline.findings import UndecidedError
from ddbmigrate.pipeline.table_plan import SOURCE_FILE


class Repair(Struct, frozen=True):
    reconciled: Reconciled
    keys: Sequence[Key | None]  # the scopes that are written to
    removals: Sequence[str]  # what the user must allow
    leaves_strays: bool


class _ScopePlan(Struct):
    going: Mask
    edit: ScopeEdit
    removals: dict[str, int] = {}
    strays: int = 0


def plan_repair(
    address: str, checked: CheckedTable, source: SourceSide, *, yes: bool, may_remove: bool
) -> Repair:
    """Plan the change that mends the scopes that differ.

    Unless it `may_remove`, rows that are not the source's are recorded as someone else's.
    """
    load, ranges, target, checks = checked.load, checked.ranges, checked.target, checked.checks
    if not may_remove and any(check.changed for check in checks.values()):
        problem = "some rows have other values than the source's, so the journal cannot be rebuilt from them"
        raise StateError(
            problem, f"table {load.name}", "`verify` shows them; `verify --repair` loads them again."
        )
    with_files = has_true_file_names(load)
    is_named_anew = not with_files and SOURCE_FILE in {column.content for column in load.plan.columns}
    is_accepting = load.plan.accepts(Kind.DUPLICATE_ROWS)
    keys = [
        key
        for key, check in checks.items()
        if check.differs or is_named_anew or (is_accepting and check.of_others)
    ]
    compare = partial(
        WholeTable.compare,
        *(load, ranges, source, target.side, keys),
        is_keeping=target.is_keeping,
        with_files=with_files,
        elsewhere=target.occupied,
    )
    table = compare()
    if given_up := _columns_given_up(table, load.decision(yes=yes and may_remove)):
        table = compare(given_up=given_up)
    comparison, state = table.comparison, load.state
    changed = [*load.slices.outdated, *load.slices.gone, *(r for r in state.slices if r.fingerprint is None)]
    stale = {write.key for write in state.writes if write.slice_id in {record.id for record in changed}}
    plans = {
        key: _plan_scope(
            table, target, key, checks[key].copies if key in checks else 0, key in stale, may_remove
        )
        for key in comparison.successors
    }
    for key in stale.intersection(plans) if may_remove and not target.is_keeping else ():
        comparison.check_old_forms_can_go(key)
    going = {key: plan.going for key, plan in plans.items()}
    reconciled = table.reconciled(address, going, None)
    edits = reconciled.change.scopes
    counted_anew = {
        key: structs.replace(plan.edit, removal=edits[key].removal) for key, plan in plans.items()
    }
    change = structs.replace(reconciled.change, scopes={**edits, **counted_anew})
    written = {key for read in change.slices for key in read.spilled}
    written |= {key for key, edit in edits.items() if edit.removal}
    removals = [
        f"{load.name}, {checks[key].partition if key in checks else key}: {counted(rows, 'row')} {what}"
        for key, plan in plans.items()
        for what, rows in plan.removals.items()
        if rows > 0
    ]
    leaves_strays = any(plan.strays for plan in plans.values())
    return Repair(
        replace(reconciled, change=change), [key for key in checks if key in written], removals, leaves_strays
    )


def _columns_given_up(table: WholeTable, decision: Decision) -> list[str]:
    """Return the columns that the source has lost and the user has let go, or stop at an undecided one."""
    kept = {name for record in table.load.state.slices for name in record.details.kept_columns}
    lost = [loss for loss in table.comparison.losses() if loss.column and loss.column not in kept]
    losses = judge(lost, decision, 0)
    if fate_of(losses) == "held":
        problem = "\n".join(loss.describe() for loss in losses)
        raise UndecidedError(f"the source has lost a column\n\n{problem}\n", remedy="Nothing was written.")
    return columns_given_up(losses)


def _plan_scope(
    table: WholeTable, target: Expectation, key: Key | None, copies: int, is_stale: bool, may_remove: bool
) -> _ScopePlan:
    """Choose which of a scope's left-over rows go, and count those that the user must be asked about.

    `is_stale` says that the scope has rows of a slice that has changed or vanished, or is live.
    """
    comparison, state, design = table.comparison, table.load.state, table.load.plan.design
    diff, account, record = comparison.diffs[key], comparison.accounts[key], state.scope(key)
    rows, is_orphan = target.side.counts.get(key, 0), comparison.is_orphan(key)
    going, removals = comparison.is_corrected(key) & may_remove, {}
    beyond = max(rows - record.rows, 0) + record.strays
    holds_kept = target.is_keeping and (is_stale or account.kept > 0)
    if may_remove and (account.others or holds_kept):
        going[np.flatnonzero(diff.is_repeat & is_orphan)[:copies]] = True
        removals["repeating rows of the source"] = int((going & is_orphan).sum())
    elif may_remove:
        # Where the source is as it was, any row that takes another's place mends damage.
        has_new = any(whole.place not in state.places for whole in diff.new)
        is_as_it_was = key in state.scopes and not (is_stale or has_new)
        unpaired = max(comparison.arriving(key) - int(going.sum()), 0) * is_as_it_was
        going |= is_orphan
        strangers = (
            min(beyond, len(going))
            if is_stale
            else max(min(beyond, len(going)), int(is_orphan.sum()) - unpaired)
        )
        removals["that this migration did not write"] = strangers
        removals["that the source no longer has"] = (int(is_orphan.sum()) - strangers) * is_stale
    staying = int((~going).sum())
    if account.others and state.record and not (design.merge_key or target.side.is_cut):
        removals["of others that equal ours, and would be taken for ours"] = account.others - len(going)
    unexplained = max(
        staying - account.others - (account.kept if not is_stale else staying - beyond) * holds_kept, 0
    )
    is_accepted = table.load.plan.accepts(Kind.DUPLICATE_ROWS)
    repeats = max(int((diff.is_repeat & ~going).sum()) - record.repeats, 0) * is_accepted
    if state.record is None or not may_remove:
        foreign = min(record.foreign, staying) + (staying if state.record is None else unexplained)
        foreign += 0 if key in state.scopes else rows - diff.old_rows
        return _ScopePlan(going, ScopeEdit(rows, foreign, 0, repeats), removals)
    edit = ScopeEdit(
        rows, min(record.foreign, staying + rows - diff.old_rows), unexplained * target.is_keeping, repeats
    )
    return _ScopePlan(going, edit, removals, unexplained)
