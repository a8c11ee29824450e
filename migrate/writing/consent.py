"""Asking before anything is written or removed."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ddbmigrate.mappings.errors import Interrupted, UsageError
from ddbmigrate.writing.planned import PlannedTable


@dataclass(frozen=True)
class Proposal:
    """What a command is about to do, for the user to allow."""

    tables: Sequence[PlannedTable]
    removals: Sequence[str]
    doubts: Sequence[str] = ()  # rows that would be added although they seem to be there


Confirm = Callable[[Proposal], bool]


class NeedsConsent(UsageError):
    code = "needs-consent"


@dataclass(frozen=True)
class Consent:
    """With nobody to ask and no `yes`, a command goes ahead only where it removes and repeats nothing."""

    yes: bool = False
    confirm: Confirm | None = None

    def ask(self, proposal: Proposal) -> None:
        if self.yes:
            return
        if self.confirm is None and (proposal.removals or proposal.doubts):
            listed = "\n".join(f"  {text}" for text in (*proposal.removals, *proposal.doubts))
            verb = "remove" if proposal.removals else "repeat"
            remedy = "Nothing was changed. Add --yes to go ahead."
            raise NeedsConsent(f"this would {verb} rows:\n{listed}", remedy=remedy)
        if self.confirm is not None and not self.confirm(proposal):
            raise Interrupted("not confirmed; nothing was written")
