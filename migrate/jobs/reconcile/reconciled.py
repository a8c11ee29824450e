"""Every comparison ends in one change, with what the user should be told of it."""

from collections.abc import Callable, Collection, Iterable, Sequence

import pyarrow as pa
from msgspec import Struct

from ddbmigrate.jobs.reconcile.sides import SourceSide
from ddbmigrate.journal.change import Change
from ddbmigrate.journal.losses import Loss
from ddbmigrate.pipeline.findings import Finding
from ddbmigrate.pipeline.inputs import SliceRange


class Reconciled(Struct, frozen=True):
    """This is the change that brings a table in step, and what the user should be told of it."""

    change: Change
    source: SourceSide
    ranges: Sequence[SliceRange]  # one for each of the change's slices
    findings: Sequence[Finding] = ()
    losses: Sequence[Loss] = ()
    notes: Sequence[str] = ()
    held: Collection[str] = ()  # the slices that wait for a decision
    added: int = 0  # rows that the target lacks, successors among them
    corrected: int = 0
    inexact: int = 0  # rows that it has, with another origin or without a new column
    removed: int = 0  # also those that are written again
    lost_rows: Callable[[], Iterable[pa.RecordBatch]] = tuple  # those of `losses`, of a whole table
