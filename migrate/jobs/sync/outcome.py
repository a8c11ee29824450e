"""Every way of following a live table reports its work through these functions."""

from collections import Counter
from collections.abc import Iterable, Sequence

from ddbmigrate.jobs.sync.jobs import tell_losses
from ddbmigrate.jobs.sync.table_sync import TableSync
from ddbmigrate.journal.losses import Loss, removed_rows
from ddbmigrate.journal.rejects_file import write_rejects
from ddbmigrate.mappings.convert import render
from ddbmigrate.pipeline import batch_files
from ddbmigrate.pipeline.conversion import Rejects
from ddbmigrate.pipeline.findings import Finding


def rejected_rows(groups: Iterable[Rejects]) -> Counter[tuple[str | None, ...]]:
    """Count rejected rows by their values, so that one that is read again is not news again."""
    rows: Counter[tuple[str | None, ...]] = Counter()
    for rejects in groups:
        columns = batch_files.decode(rejects.originals).data.columns
        rows.update(zip(*(render(column).to_pylist() for column in columns), strict=True))
    return rows


def tell(
    table: TableSync, written: int, rejected: int, findings: Sequence[Finding], losses: Sequence[Loss]
) -> None:
    """Add to a table's result. `rejected` counts the rows that were not set aside before."""
    result = table.result
    result.written += written
    result.removed += removed_rows(losses)
    result.rejected += rejected
    result.findings += [f for f in findings if (rejected if f.decision == "rejected" else written)]
    if not table.options.dry_run:
        path = write_rejects(table.journal)
        if rejected:
            result.note_rejects(path)
    tell_losses(result, losses)
