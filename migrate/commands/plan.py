"""`plan` proposes types and layouts."""

from pathlib import Path
from typing import Unpack

from ddbmigrate.commands.calling import command
from ddbmigrate.commands.opening import open_command
from ddbmigrate.commands.reporting import reported
from ddbmigrate.connectors.disk import disk_errors
from ddbmigrate.jobs.audit import plan_without_writing
from ddbmigrate.jobs.plan_text import as_yaml
from ddbmigrate.jobs.proposal import propose
from ddbmigrate.mappings.errors import UsageError
from ddbmigrate.options import Location, Options
from ddbmigrate.planfile.addresses import is_plan_file
from ddbmigrate.results.plan import PlanResult
from ddbmigrate.session import Session


@command
@reported
def plan(
    source: object,
    target: Location | None = None,
    *,
    output: Location | None = None,
    sample: bool = False,
    dry_run: bool = False,
    **options: Unpack[Options],
) -> PlanResult:
    """Propose a plan, and save it to `output` if given. Nothing is written to the target.

    Each new table has its script in the result, with or without `dry_run`.
    """
    with open_command(source, target, options) as session:
        if output is not None:
            _check_output(Path(output), session)
        loads, notes = plan_without_writing(session, sample)
        tables = propose(session, loads)
        result = PlanResult(
            session.source_address,
            session.target_address,
            sample,
            sum(table.plan.size for table in tables),
            sum(table.seconds for table in tables),
            tables,
            notes,
            as_yaml(session, loads, tables),
        )
        if output is not None:
            with disk_errors(Path(output)):
                Path(output).write_text(result.yaml, encoding="utf-8")
    return result


def _check_output(path: Path, session: Session) -> None:
    if not is_plan_file(path):
        remedy = "Use -o plan.yaml, for example."
        raise UsageError("a plan's name must end in .yaml or .yml", str(path), remedy)
    if session.plan_file and path.exists() and path.samefile(session.plan_file.path):
        remedy = "Save it under another name."
        raise UsageError("this would overwrite the plan that it reads", str(path), remedy)
