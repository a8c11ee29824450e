"""This decides what is safe to delete: nothing leaves the target unless the user has said so."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from msgspec import Struct

from ddbmigrate.journal.records import TableRecord
from ddbmigrate.mappings.errors import UsageError
from ddbmigrate.mappings.records import replace
from ddbmigrate.mappings.units import counted, listed
from ddbmigrate.settings import Deletions, TableSettings

Fate = Literal["held", "kept", "removed"]


@dataclass(frozen=True)
class Loss:
    """A loss is rows that have no successor in the source, or a column whose values would turn NULL."""

    table: str
    count: int
    column: str | None = None
    places: Sequence[str] = ()  # the slices or partitions that they are in
    examples: Sequence[str] = ()
    segments: Sequence[str] = ()  # those of the source that are gone whole
    fate: Fate = "held"
    needs_yes: str | None = None  # why mirroring alone did not remove them
    set_aside: int = 0  # of the rows, those that the source has in a form that was rejected

    def describe(self) -> str:
        subject = f"{self.table}.{self.column}" if self.column else self.table
        amount = counted(self.count, "value" if self.column else "row")
        is_lost = self.set_aside < self.count
        what = "that the source no longer has" if is_lost else "whose new values were set aside"
        lines = [f"{subject}: {amount} {what}, {_OUTCOMES[self.fate]}"]
        if self.set_aside and is_lost:
            lines.append(f"it has {self.set_aside:,} of them with new values, which were set aside")
        lines += [f"in {listed(self.places)}"] if self.places else []
        lines += [*self.examples, *(_ways_out(self.needs_yes, is_lost) if self.fate == "held" else ())]
        return "\n    ".join(lines)


_OUTCOMES = {"held": "held back in the target", "kept": "kept in the target", "removed": "removed"}


def _ways_out(needs_yes: str | None, is_lost: bool) -> list[str]:
    mirror = (
        f"--mirror-deletions --yes removes them ({needs_yes})"
        if needs_yes
        else "--mirror-deletions removes them"
    )
    mend = "if the source lost them by mistake, restore it" if is_lost else "mend them in the source"
    return [
        f"{mend} and run this again; otherwise decide for this table:",
        "--keep-deleted keeps them for good, or in the plan, keep_deleted: true",
        f"{mirror}, or in the plan, mirror_deletions: true",
    ]


class Decision(Struct, frozen=True):
    """This is what the user has said about one table's losses."""

    asked: Deletions | None  # by this command
    remembered: Deletions | None
    yes: bool = False
    is_shared: bool = False  # other sources feed the table too

    @property
    def choice(self) -> Deletions | None:
        return self.asked or self.remembered

    @property
    def ends_keeping(self) -> bool:
        return (self.remembered, self.asked) == ("keep", "mirror")

    def news(self, losses: Sequence[Loss]) -> list[Loss]:
        """Return the losses to report. Kept rows are found again and again, and are news only once."""
        return [loss for loss in losses if loss.fate != "kept" or self.remembered != "keep"]

    def after(self, fate: Fate) -> Deletions | None:
        """Return the choice to remember.

        A table goes on keeping rows until they have really gone, and for good if some may be another
        source's.
        """
        return self.remembered if self.ends_keeping and (fate == "held" or self.is_shared) else self.choice


def decision_for(settings: TableSettings, record: TableRecord | None, *, yes: bool = False) -> Decision:
    if settings.mirror_deletions and settings.keep_deleted:
        raise UsageError("deleted rows cannot be both mirrored and kept", remedy="Choose one of the two.")
    asked: Deletions | None = (
        "mirror" if settings.mirror_deletions else "keep" if settings.keep_deleted else None
    )
    return Decision(asked, record.deletions if record else None, yes)


def removed_rows(losses: Sequence[Loss]) -> int:
    return sum(loss.count for loss in losses if loss.fate == "removed" and not loss.column)


def columns_given_up(losses: Sequence[Loss]) -> list[str]:
    return [loss.column for loss in losses if loss.fate == "removed" and loss.column]


def fate_of(losses: Sequence[Loss]) -> Fate:
    """Return the fate that `judge` gave these losses. With none, every row stays."""
    return losses[0].fate if losses else "kept"


def judge(losses: Sequence[Loss], decision: Decision, rows_in_table: int) -> list[Loss]:
    """Give a pass's losses in one table their fate, which is the same for all."""
    reason = _why_yes_is_needed(losses, decision, rows_in_table)
    may_remove = decision.choice == "mirror" and (decision.yes or not reason)
    fate: Fate = "kept" if decision.choice == "keep" else "removed" if may_remove else "held"
    return [replace(loss, fate=fate, needs_yes=reason) for loss in losses]


def _why_yes_is_needed(losses: Sequence[Loss], decision: Decision, rows_in_table: int) -> str | None:
    if segments := [segment for loss in losses for segment in loss.segments]:
        return f"the whole segment {listed(segments)} would go"
    if any(loss.column for loss in losses):
        return "a whole column would go"
    if 2 * sum(loss.count for loss in losses) > rows_in_table:
        return "over half of the table would go"
    return "rows that were kept would go" if decision.ends_keeping else None
