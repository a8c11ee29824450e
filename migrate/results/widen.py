"""`widen` returns these records."""

from dataclasses import dataclass


@dataclass(frozen=True)
class WidenedColumn:
    name: str
    before: str
    after: str


@dataclass(frozen=True)
class WidenResult:
    table: str  # its place in the target
    rows: int  # that were written anew; 0 where the table had these types already
    columns: list[WidenedColumn]
    seconds: float
    exit_code = 0
