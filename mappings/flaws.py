"""Values in one batch that would not arrive intact. Added up over a table, flaws become findings."""

import pyarrow as pa
from msgspec import Struct

from ddbmigrate.mappings.buffers import Positions, from_numpy
from ddbmigrate.mappings.kinds import Kind
from ddbmigrate.mappings.records import replace


class Flaw(Struct, frozen=True):
    """Rows of one batch with the same trouble. The array beside it holds what `--accept` makes of them."""

    kind: Kind
    problem: str  # the same words in every batch, with no value in them: "later than 2262-04-11"
    rows: Positions  # within the batch, ascending, each once
    originals: pa.Array | None = None  # text per row, where the input array could not hold the value
    lines: Positions | None = None  # per row, the line of its file
    is_exact: bool = True  # false where `originals` only point to the value, so that text cannot stand for it

    def narrowed(self, chosen: Positions) -> "Flaw | None":
        """Return the flaw for some of its own entries, or None for none."""
        if not len(chosen):
            return None
        return replace(
            self,
            rows=self.rows[chosen],
            originals=None if self.originals is None else self.originals.take(from_numpy(chosen)),
            lines=None if self.lines is None else self.lines[chosen],
        )
