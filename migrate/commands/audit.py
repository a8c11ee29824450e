"""`audit` reports every value that would not arrive intact."""

from typing import Unpack

from ddbmigrate.commands.calling import command
from ddbmigrate.commands.opening import open_command
from ddbmigrate.commands.reporting import reported
from ddbmigrate.commands.stopwatch import Stopwatch
from ddbmigrate.jobs.audit import audit_tables
from ddbmigrate.jobs.damage import past_damage
from ddbmigrate.options import Location, Options
from ddbmigrate.results.audit import AuditResult


@command
@reported
def audit(
    source: object, target: Location | None = None, *, sample: bool = False, **options: Unpack[Options]
) -> AuditResult:
    """Convert every value and write nothing. A table that exists is audited against its real design."""
    stopwatch = Stopwatch(options)
    with open_command(source, target, options, "scan") as session:
        tables, notes = past_damage(session, lambda: audit_tables(session, sample))
        source, target, seconds = session.source_address, session.target_address, stopwatch.seconds
        return AuditResult(source, target, sample, seconds, tables, notes, session.all_damage())
