"""Every command picks its executor, opens a session, and turns the system's errors into ours."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from ddbmigrate.commands.exhaustion import full_disk, lack_of_memory
from ddbmigrate.connectors.access import import_extra, without_secrets
from ddbmigrate.connectors.threads import limited_to
from ddbmigrate.jobs.consent import Confirm, Consent
from ddbmigrate.mappings.errors import Interrupted, MigrateError, UsageError
from ddbmigrate.mappings.records import replace
from ddbmigrate.options import Location, Options, check_names
from ddbmigrate.pipeline.executor import Executor
from ddbmigrate.session import Purpose, Session, open_session


@contextmanager
def open_command(
    source: object, target: Location | None, options: Options, purpose: Purpose = None
) -> Iterator[Session]:
    check_names(options)
    for role, address in (("source", source), ("target", target)):
        if isinstance(address, str) and not address:  # as from a variable that is not set
            raise UsageError(f"the {role} is empty text", remedy="Name it. For this folder, write a dot.")
    settings = options.get("jobs"), options.get("retries"), options.get("progress")
    with _as_our_errors(source, None), ExitStack() as stack:
        if address := options.get("cluster"):
            import_extra("distributed", "cluster")
            from ddbmigrate.cluster.client import DaskExecutor

            cluster = stack.enter_context(closing(DaskExecutor(address, *settings)))
            executor: Executor = stack.enter_context(cluster.connected())
        else:
            executor = stack.enter_context(closing(Executor(*settings)))
        stack.enter_context(limited_to(executor.jobs))
        session = stack.enter_context(open_session(source, target, options, executor, purpose))
        with _as_our_errors(source, session):  # before closing frees the room that was lacking
            yield session


def consent_in(session: Session, yes: bool, confirm: Confirm | None) -> Consent:
    """Return a consent whose question names the target, and the tables that a plan file has laid out."""
    if confirm is None:
        return Consent(yes)
    approved = [name for name, table in (session.plan.tables or {}).items() if table.engine]
    return Consent(
        yes, lambda asked: confirm(replace(asked, target=session.target.address, approved=approved))
    )


def _written_folders(session: Session | None) -> Iterator[Path]:
    if session and session.target_address:
        yield session.state_folder
    yield Path(tempfile.gettempdir())


@contextmanager
def _as_our_errors(source: object, session: Session | None) -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        raise Interrupted(
            "stopped before it was finished", remedy="Run the same command again to continue."
        ) from None
    except Exception as error:
        named = without_secrets(os.fspath(source)) if isinstance(source, str | os.PathLike) else ""
        if explained := lack_of_memory(error, named) or full_disk(error, _written_folders(session)):
            raise explained from error
        if not isinstance(error, OSError):
            raise
        raise MigrateError(
            error.strerror or str(error),
            None if error.filename is None else os.fsdecode(error.filename),
            "Run the same command again when the cause is gone; it continues where it stopped.",
        ) from error
