"""The top of the page says go or no go, in words that claim no more than the run has shown."""

from collections.abc import Mapping, Sequence
from typing import Literal

from msgspec import Struct

from ddbmigrate.connectors.source import Damage
from ddbmigrate.mappings.errors import MigrateError
from ddbmigrate.mappings.units import bytes_text, counted, seconds_text
from ddbmigrate.pipeline.findings import Finding, UndecidedError, undecided
from ddbmigrate.results.audit import AuditResult
from ddbmigrate.results.inspect import InspectResult
from ddbmigrate.results.load import LoadResult
from ddbmigrate.results.plan import PlanResult
from ddbmigrate.results.sync import SyncResult
from ddbmigrate.results.verify import VerifyResult

Outcome = InspectResult | SyncResult | AuditResult | PlanResult | LoadResult | VerifyResult | MigrateError


class Verdict(Struct, frozen=True):
    tone: Literal["go", "caution", "stop"]
    headline: str
    detail: str
    next_step: str = ""


class Summary(Struct, frozen=True):
    kind: Literal["inspect", "sync", "audit", "plan", "load", "verify", "stopped"]
    verdict: Verdict
    figures: Mapping[str, object] = {}  # those that follow the number of tables
    limit: str = ""  # what the run did not look at


def summarize(outcome: Outcome) -> Summary:
    match outcome:
        case AuditResult():
            return _audit(outcome)
        case InspectResult():
            return _inspect(outcome)
        case SyncResult():
            return _sync(outcome)
        case PlanResult():
            return _plan(outcome)
        case LoadResult():
            return _dry_run(outcome) if outcome.dry_run else _load(outcome)
        case VerifyResult():
            return _verify(outcome)
        case UndecidedError(findings=findings) if findings:
            return Summary("stopped", _undecided(findings), limit="The run stopped here.")
        case _:
            detail = "It did not finish, so this page vouches for no data."
            return Summary("stopped", Verdict("stop", "No go: the run stopped", detail))


def _amount(findings: Sequence[Finding]) -> str:
    values = sum(finding.count for finding in findings if finding.column)
    rows = sum(finding.count for finding in findings if not finding.column)
    return " and ".join(counted(count, noun) for count, noun in ((values, "value"), (rows, "row")) if count)


def _undecided(findings: Sequence[Finding]) -> Verdict:
    tables = counted(len({finding.table for finding in findings}), "table")
    return Verdict(
        "stop",
        f"No go: {counted(len(findings), 'finding')} to decide",
        f"{_amount(findings)} in {tables} would not arrive intact. A load stops rather than change them.",
        "Choose a way out for each finding below, then run the audit.",
    )


def _damaged(damage: Sequence[Damage]) -> Verdict:
    return Verdict(
        "stop",
        f"No go: {counted(len(damage), 'place')} cannot be read",
        "They are listed below, and are left out of all figures on this page. A load stops at the first.",
        "Mend each, or leave it out with --exclude.",
    )


def _inspect(result: InspectResult) -> Summary:
    detail = "The tables were listed, and their first rows read. No other value was checked."
    listed = Verdict("caution", "Not yet a go: the source is ready to audit", detail, "Run the audit.")
    figures = {
        "Rows": "not known" if result.rows is None else result.rows,
        "Estimated size": bytes_text(sum(table.size for table in result.tables)),
        "Cannot be read": len(result.damage),
    }
    return Summary("inspect", _damaged(result.damage) if result.damage else listed, figures)


def _sync(result: SyncResult) -> Summary:
    written, rejected = sum(t.written for t in result.tables), sum(t.rejected for t in result.tables)
    is_limited = any(t.waiting for t in result.tables) or (result.scope and result.scope.qualifications)
    detail, check = f"This pass wrote {counted(written, 'row')}.", "Run verify to compare every value."
    if stopped := [table.name for table in result.tables if table.error]:
        headline = f"No go: {counted(len(stopped), 'table')} stopped"
        verdict = Verdict("stop", headline, f"{detail} The reasons are given below.")
    elif result.dry_run:
        detail = f"It would write {counted(written, 'row')}."
        verdict = Verdict("caution", "Dry run: nothing was written", detail)
    elif rejected or is_limited:
        verdict = Verdict("caution", "Qualified: in step within a limited scope", detail, check)
    else:
        verdict = Verdict("go", "Go: the target is in step", detail, check)
    figures = {
        "Rows written": written,
        "Rows removed": sum(table.removed for table in result.tables),
        "Rows set aside": rejected,
        "Time taken": seconds_text(result.seconds),
    }
    return Summary("sync", verdict, figures)


def _audit(result: AuditResult) -> Summary:
    read = sum(table.read for table in result.tables)
    open_findings = undecided(findings := result.findings)
    if result.damage:
        verdict = _damaged(result.damage)
    elif open_findings:
        verdict = _undecided(open_findings)
    elif result.sampled:
        verdict = Verdict(
            "caution",
            "Not yet a go: only a sample was checked",
            f"Nothing is left to decide in the {counted(read, 'row')} of the sample.",
            "Run the audit without --sample.",
        )
    elif not (kept := read - sum(table.filtered for table in result.tables)):
        detail = "The source is empty, or the filter leaves nothing."
        verdict = Verdict("caution", "Not yet a go: there were no rows to check", detail)
    elif findings:
        detail = (
            f"As decided, {_amount(findings)} will be changed or set aside. The rest would arrive intact."
        )
        verdict = Verdict("go", "Go: every finding is decided", detail, "Run the load.")
    else:
        detail = f"The audit converted {counted(kept, 'row')} as a load would, and wrote nothing."
        verdict = Verdict("go", "Go: every value would arrive intact", detail, "Run the load.")
    figures = {
        "Rows in the sample" if result.sampled else "Rows read": read,
        "Estimated size": bytes_text(sum(table.plan.size for table in result.tables)),
        "Findings to decide": len(open_findings),
        "Time taken": seconds_text(result.seconds),
    }
    limit = "This is a sample. The other rows were not read, and may hold more." if result.sampled else ""
    return Summary("audit", verdict, figures, limit)


def _plan(result: PlanResult) -> Summary:
    if open_findings := undecided(result.findings):
        verdict = _undecided(open_findings)
    else:
        detail = "It proposes a type for each column and a layout for each table. Nothing was written."
        verdict = Verdict("caution", "Not yet a go: the plan is ready to audit", detail, "Run the audit.")
    figures = {
        "Rows": sum(table.plan.rows or 0 for table in result.tables),
        "Estimated size": bytes_text(result.size),
        "Estimated time to read and convert": seconds_text(result.seconds),
    }
    limit = "The time, and a large table's findings, come from a short read. The target's time comes on top."
    sample = "The plan rests on a sample of the rows. " if result.sampled else ""
    return Summary("plan", verdict, figures, sample + limit)


def _dry_run(result: LoadResult) -> Summary:
    removes = " It would remove rows from the target, as listed below." if result.removals else ""
    verdict = Verdict(
        "caution",
        "Dry run: nothing was written",
        f"This page shows what a load would do.{removes}",
        "Run the audit to check every value, then the load without --dry-run.",
    )
    figures = {
        "Rows": sum(table.plan.rows or 0 for table in result.tables),
        "Estimated size": bytes_text(sum(table.plan.size for table in result.tables)),
    }
    return Summary("load", verdict, figures)


def _load(result: LoadResult) -> Summary:
    loaded = sum(table.loaded for table in result.tables)
    detail = f"{counted(loaded, 'row')} loaded, and the target's row counts match."
    if accepted := [finding for finding in result.findings if finding.decision == "accepted"]:
        detail += f" As decided, this run changed {_amount(accepted)}."
    if rejected := sum(table.rejected for table in result.tables):
        headline = f"Not complete: {counted(rejected, 'row')} set aside"
        verdict = Verdict("caution", headline, detail, "Mend the cause, then run the load with --replay.")
    else:
        verdict = Verdict("go", "Go: the load is complete", detail, "Run verify to compare every value.")
    figures = {
        "Rows loaded": loaded,
        "Loaded by this run": result.rows,
        "Rows set aside": rejected,
        "Time taken": seconds_text(result.seconds),
    }
    limit = "Earlier runs loaded rows too; their findings are not shown." if loaded != result.rows else ""
    return Summary("load", verdict, figures, limit)


def _verify(result: VerifyResult) -> Summary:
    rows = sum(table.source_rows for table in result.tables)
    differing = sum(table.missing + table.extra + table.changed for table in result.tables)
    if not result.equal:
        tables = counted(sum(table.differs for table in result.tables), "table")
        detail = f"The differences are in {tables} of {len(result.tables):,}, and are listed below."
        repair = "Run verify with --repair, which loads the differing partitions again."
        next_step = repair if result.is_repairable else ""
        verdict = Verdict("stop", "No go: source and target differ", detail, next_step)
    elif result.quick:
        headline = "Not yet a go: only the row counts were checked"
        detail = f"The counts match, for {counted(rows, 'row')}."
        verdict = Verdict("caution", headline, detail, "Run verify without --quick.")
    elif changing := sum(table.changing for table in result.tables):
        headline = f"Not yet a go: the source was changing {counted(changing, 'row')}"
        detail = "Those rows were not judged. Every other value is equal."
        verdict = Verdict("caution", headline, detail, "Run verify again when the source is at rest.")
    else:
        detail = f"Source and target were compared value by value, over {counted(rows, 'row')}."
        if repaired := sum(len(table.repaired) for table in result.tables):
            detail += f" That was after a repair of {counted(repaired, 'partition')}."
        verdict = Verdict("go", "Go: every value is equal", detail)
        if result.scope.qualifications:
            detail += " They are equal, but only as far as the scope below goes."
            verdict = Verdict("caution", "Qualified: equal within a limited scope", detail)
        elif not rows:
            verdict = Verdict("caution", "Not yet a go: there were no rows to compare", detail)
        if rejected := sum(table.rejected for table in result.tables):
            headline = f"Not complete: {counted(rejected, 'row')} set aside"
            verdict = Verdict("caution", headline, detail, "Replay the rows set aside.")
    figures = {
        "Source rows compared": result.scope.rows_text,
        "Target rows": sum(table.target_rows for table in result.tables),
        "Rows that differ": differing,
        "Time taken": seconds_text(result.seconds),
    }
    limit = "Only row counts were compared, not values." if result.quick else ""
    return Summary("verify", verdict, figures, limit)
