"""Dictionary-coded text is small in its batch and may be huge once decoded, so such batches are cut."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
import pyarrow as pa

from ddbmigrate.connectors.source import Batch
from ddbmigrate.mappings.buffers import run_starts
from ddbmigrate.mappings.convert.layouts import family_of, lengths_of, numbers_of


def cut_to_size(batch: Batch, size: int) -> Iterator[Batch]:
    """Yield the same rows in batches whose coded text decodes to about `size` bytes at most."""
    coded = [
        (lengths_of(values.dictionary), values.indices)
        for place, kind in enumerate(batch.data.schema.types)
        if pa.types.is_dictionary(kind) and family_of(kind) in ("text", "bytes")
        if len((values := batch.data.column(place)).dictionary)
    ]
    if len(batch.data) * sum(int(lengths.max()) for lengths, _ in coded) <= 2 * size:
        yield batch
        return
    spelt = np.zeros(len(batch.data), np.int64)
    for lengths, codes in coded:
        spelt += lengths.take(numbers_of(codes), mode="clip")
    edges = [*run_starts(np.cumsum(spelt) // size).tolist(), len(spelt)]
    yield from (batch.between(start, stop) for start, stop in pairwise(edges))
