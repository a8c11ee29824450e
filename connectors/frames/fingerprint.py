"""A table's content gets the same hash here, however its columns are chunked or sliced."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import xxhash

from ddbmigrate.mappings.buffers import Numbers, null_mask, raw_values
from ddbmigrate.mappings.convert.layouts import byte_parts, family_of, list_parts, unwrapped
from ddbmigrate.mappings.convert.rendering import as_text

_ROWS_AT_ONCE = 1 << 18


def fingerprint(rows: pa.Table) -> str:
    whole = xxhash.xxh3_128()
    for field, column in zip(rows.schema, rows.columns, strict=True):
        streams: defaultdict[str, xxhash.xxh3_128] = defaultdict(xxhash.xxh3_128)
        for chunk in column.chunks:
            for start in range(0, len(chunk), _ROWS_AT_ONCE):
                for name, numbers in _streams(chunk.slice(start, _ROWS_AT_ONCE)):
                    streams[name].update(np.ascontiguousarray(numbers).view(np.uint8).data)
        digests = sorted((name, stream.digest()) for name, stream in streams.items())
        whole.update(repr((field.name, str(field.type), digests)).encode())
    return whole.hexdigest()


def _streams(values: pa.Array) -> Iterator[tuple[str, Numbers]]:
    """Yield named arrays of numbers that determine the values, once each is joined over all chunks."""
    values = unwrapped(values)
    family = family_of(values.type)
    if pa.types.is_dictionary(values.type) or family in ("text", "bytes", "uuid", "nested", "null"):
        values = as_text(values)
    yield "nulls", null_mask(values)
    if pa.types.is_string(values.type):
        offsets, data = byte_parts(values.drop_null())
        yield "lengths", np.diff(offsets)
        yield "bytes", data
    elif family == "list":
        offsets, elements = list_parts(values)
        yield "lengths", np.diff(offsets)
        yield from ((f"element {name}", numbers) for name, numbers in _streams(elements))
    else:
        yield (
            "values",
            raw_values(values.drop_null(), "?" if family == "bool" else f"V{values.type.byte_width}"),
        )
