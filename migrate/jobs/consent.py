"""A command asks before it writes or removes anything."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

from msgspec import Struct

from ddbmigrate.mappings.errors import Interrupted, UsageError
from ddbmigrate.results.tables import PlannedTable


@dataclass(frozen=True)
class Proposal:
    """This is what a command is about to do, for the user to allow."""

    tables: Sequence[PlannedTable]
    removals: Sequence[str]
    additions: Sequence[str] = ()  # to a table that is being adopted
    target: str = ""
    approved: Collection[str] = ()  # source tables whose layout the user has in a plan file


Confirm = Callable[[Proposal], bool]


class NeedsConsent(UsageError):
    code = "needs-consent"
    removals: Sequence[str] = ()


class Consent(Struct, frozen=True):
    """With nobody to ask and no `yes`, a command goes ahead only where it removes nothing."""

    yes: bool = False
    confirm: Confirm | None = None

    def ask(self, proposal: Proposal) -> None:
        if self.yes:
            return
        if self.confirm is None and proposal.removals:
            listed = "\n".join(f"  {text}" for text in (*proposal.removals, *proposal.additions))
            remedy = "Nothing was changed. Add --yes to go ahead."
            error = NeedsConsent(f"this would remove rows:\n{listed}", remedy=remedy)
            error.removals = proposal.removals
            raise error
        if self.confirm is not None and not self.confirm(proposal):
            raise Interrupted("not confirmed; nothing was written")

    def ask_to_remove(self, removals: Sequence[str]) -> None:
        if removals:
            self.ask(Proposal([], removals))
