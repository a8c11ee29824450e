"""`inspect` shows a source's tables, columns, sizes and first rows."""

from functools import partial
from typing import Unpack

from ddbmigrate.commands.calling import command
from ddbmigrate.commands.opening import open_command
from ddbmigrate.commands.reporting import reported
from ddbmigrate.connectors.source import Scanning
from ddbmigrate.jobs.inspect import inspect_table
from ddbmigrate.jobs.scope import request_scope, scope_of
from ddbmigrate.jobs.selection import select_tables
from ddbmigrate.options import Options
from ddbmigrate.results.inspect import InspectResult


@command
@reported
def inspect(source: object, *, rows: int = 5, **options: Unpack[Options]) -> InspectResult:
    """Describe the source, with the first `rows` rows of each table as text.

    What cannot be read is listed in the result's `damage`, and left out of its figures.
    """
    with open_command(source, None, options, "scan") as session:
        requests, notes = select_tables(session)
        tables = list(session.executor.map_retrying(partial(inspect_table, session, rows), requests))
        settings = {request.source_name: request.settings for request in requests}
        scope = scope_of(session, list(map(request_scope, requests)), settings)
        facts = next((dict(each.facts) for each in session.sources if isinstance(each, Scanning)), {})
        return InspectResult(scope, session.source_address, tables, notes, facts, session.all_damage())
