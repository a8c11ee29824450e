"""Rows are looked up again by their hashes, so that people can read examples."""

from collections.abc import Callable, Collection, Iterable, Sequence

import numpy as np
import pyarrow as pa

from ddbmigrate.mappings.buffers import Numbers
from ddbmigrate.mappings.convert import render
from ddbmigrate.mappings.design import TableDesign

EXAMPLES = 3  # of each kind

Row = dict[str, str | None]


def find_rows(
    design: TableDesign,
    batches: Iterable[pa.RecordBatch],
    hashes_of: Callable[[pa.RecordBatch], Numbers],
    wanted: Collection[int],
    names: Sequence[str],
) -> dict[int, Row]:
    """Return a row for each wanted hash that is still there, and stop reading once all are found."""
    found: dict[int, Row] = {}
    for rows in batches:
        hashes = hashes_of(rows)
        for sought in set(wanted).difference(found):
            for position in np.flatnonzero(hashes == sought)[:1].tolist():
                found[sought] = {
                    name: render(rows.column(name).take([position]), design.type_of(name))[0].as_py()
                    for name in names
                }
        if len(found) == len(wanted):
            break
    return found
