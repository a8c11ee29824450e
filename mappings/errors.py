"""Every error that ddbmigrate raises on purpose: what failed, where, and what to do."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


class MigrateError(Exception):
    """The root. `code` is stable for programs; `exit_code` is what the command returns."""

    code = "failed"
    exit_code = 1
    may_last_seconds = 0.0  # for a fault that is tried again: how long its cause is known to persist

    def __init__(self, problem: str, where: str | None = None, remedy: str | None = None) -> None:
        super().__init__(problem, where, remedy)
        self.problem = problem
        self.where = where
        self.remedy = remedy

    def __str__(self) -> str:
        text = f"{self.where}: {self.problem}" if self.where else self.problem
        return f"{text}\n{self.remedy}" if self.remedy else text


class UsageError(MigrateError):
    """A wrong option, address or plan."""

    code = "usage"
    exit_code = 2


class SourceError(MigrateError):
    """The source cannot be read whole."""

    code = "source"


class TargetError(MigrateError):
    """The target refused, or is not as it should be."""

    code = "target"


class NotPermitted(TargetError):
    """This login may not keep ddbmigrate's own records or locks on the server."""

    code = "not-permitted"


class StateError(MigrateError):
    """The journal disagrees with the plan, the source or the target."""

    code = "state"


class TransientError(MigrateError):
    """Worth another try, and certain to have changed nothing: a lost read, a lock, a busy server."""

    code = "passing-fault"


class OutcomeUnknown(MigrateError):
    """A write may or may not have landed, and may still land. Never resend it without a fence."""

    code = "outcome-unknown"
    learnt: dict[str, Any] | None = None  # to add to the upload's ticket, which may spare the fence some work
    may_be_too_large = False  # the server ran out of memory


class BatchTooLarge(TargetError):
    """Nothing was written; the same rows may succeed in smaller batches."""

    code = "batch-too-large"


class CountMismatch(StateError):
    """A guarded insert found another row count than the journal expects, and wrote nothing."""

    code = "count-mismatch"


class Interrupted(MigrateError):
    """The user or the system asked the run to stop."""

    code = "interrupted"


@contextmanager
def usage_errors_at(where: str) -> Iterator[None]:
    """Name `where` as the place of any `UsageError` that the block raises."""
    try:
        yield
    except UsageError as error:
        raise UsageError(error.problem, where, error.remedy) from None
