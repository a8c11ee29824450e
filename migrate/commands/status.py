"""`status` shows what the journals say is done, pending and rejected. It reads nothing else."""

from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from platformdirs import user_state_path

from ddbmigrate.commands.calling import command
from ddbmigrate.connectors.access import Access, without_secrets
from ddbmigrate.connectors.registry import open_target
from ddbmigrate.jobs.status import statuses_in
from ddbmigrate.journal.database import FILE_NAME
from ddbmigrate.mappings.errors import StateError
from ddbmigrate.options import Location
from ddbmigrate.planfile.addresses import is_plan_file
from ddbmigrate.planfile.merging import is_pattern
from ddbmigrate.planfile.reading import read_plan
from ddbmigrate.results.status import StatusResult


@command
def status(target: Location | None = None, *, state: Location | None = None) -> StatusResult:
    """Report what is done, pending and rejected for a target, which may also be given as a plan file.

    With neither argument, it covers this user's servers and the stages in or right below this folder.
    """
    planned: list[str] = []
    if target is not None and is_plan_file(Path(target)):
        plan = read_plan(Path(target))
        named = (name for name in plan.tables or () if not is_pattern(name))
        is_excluded = Access(exclude=plan.exclude or ()).excludes
        target, planned = plan.target, [name for name in named if not is_excluded(name)]
    if state is not None:
        folders = [Path(state).expanduser()]
    elif target is not None:
        with closing(open_target(target, Access())) as opened:
            folders = [opened.state_folder]
    else:
        folders = sorted({path.parent for path in _known_journals()})
    if (state or target) and not (folders[0] / FILE_NAME).exists():
        remedy = "Check the address, and give --state if the load had it."
        raise StateError("no load has been recorded here", without_secrets(str(state or target)), remedy)
    tables = [table for folder in folders for table in statuses_in(folder)]
    begun = {name for table in tables for name in table.source_tables}
    return StatusResult(tables, [name for name in planned if name not in begun])


def _known_journals() -> Iterator[Path]:
    """Yield the journals of servers, and those of stages in or right below the working directory."""
    yield from user_state_path("ddbmigrate").glob(f"**/{FILE_NAME}")
    for pattern in ("", "*/"):
        yield from Path.cwd().glob(f"{pattern}_ddbmigrate/{FILE_NAME}")
