"""How many rows make a page of bounded size, for readers that can only count rows."""

from collections.abc import Sequence

from msgspec import Struct

from ddbmigrate.connectors.sql.relation import Ask, Column

_LARGE = 4 << 10
_CELL_OVERHEAD = 16


class RowSizes(Struct, frozen=True):
    widest: int  # bytes of the longest value
    largest_row: int
    ordinary_row: int  # the most that a row takes, leaving out large values
    large_values: int  # the bytes of all those together

    def rows_in(self, budget: int) -> int:
        """Rows within twice the budget, or one row. A few large values do not shrink every page."""
        return max(1, budget // (self.ordinary_row if self.large_values <= budget else self.largest_row))


def measure(ask: Ask, rows: str, columns: Sequence[Column], length: str | None) -> RowSizes:
    """Has the server measure the columns of unknown width in `rows`, which is what follows FROM."""
    widths = [column.width for column in columns if column.width]
    unknown = [column.select for column in columns if not column.width]
    longest, large = [_LARGE] * len(unknown), 0
    if unknown and length:
        sizes = [length.format(select) for select in unknown]
        totals = [f"MAX({size}), SUM(CASE WHEN {size} > {_LARGE} THEN {size} END)" for size in sizes]
        found = [int(value or 0) for value in ask(f"SELECT {', '.join(totals)} FROM {rows}")[0]]
        longest, large = [size + 1 for size in found[::2]], sum(found[1::2])
    fixed = sum(widths) + _CELL_OVERHEAD * len(columns)
    ordinary = fixed + sum(min(size, _LARGE) for size in longest)
    return RowSizes(max(widths + longest), fixed + sum(longest), ordinary, large)
