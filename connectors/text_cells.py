"""This makes Arrow arrays of texts that lie anywhere in a buffer, which has eight bytes to spare.

A cell is one integer, with a text's start in the high half and its length in the low half. A NULL is 0.
"""

import numpy as np
import pyarrow as pa

from ddbmigrate.connectors import text_kernels as kernels
from ddbmigrate.mappings.buffers import Mask, Numbers, from_numpy, pooled
from ddbmigrate.mappings.compiled import run

NO_QUOTE = -1
_LENGTH_BITS = (1 << 32) - 1


def as_bytes(text: Numbers, cells: Numbers, nulls: Mask | None, quote: int = NO_QUOTE) -> pa.Array:
    """Return the cells' bytes, with each doubled quote made single."""
    offsets, data = pooled(len(cells) + 1, np.int32), pooled(int(cells.sum()) & _LENGTH_BITS, np.uint8)
    size = run(kernels.gather_text, text, quote, cells, len(cells), offsets, data)
    validity = None if nulls is None else from_numpy(~nulls).buffers()[1]
    buffers = [validity, pa.py_buffer(offsets), pa.py_buffer(data[:size])]
    return pa.Array.from_buffers(pa.binary(), len(cells), buffers)


def as_strings(text: Numbers, cells: Numbers, nulls: Mask | None, quote: int = NO_QUOTE) -> pa.Array:
    """Return the same as text, or raise `pa.ArrowInvalid` if it is not UTF-8."""
    strings = as_bytes(text, cells, nulls, quote).view(pa.string())
    if np.frombuffer(strings.buffers()[2] or b"", np.uint8).max(initial=0) > 0x7F:
        strings.validate(full=True)
    return strings


def as_coded(
    text: Numbers, cells: Numbers, nulls: Mask | None, most: int, quote: int = NO_QUOTE
) -> pa.Array | None:
    """Return the same with a dictionary, or None if that would have over `most` entries. Not all are NULL."""
    bits = (2 * most + 1).bit_length()
    slots, found, codes = np.zeros(1 << bits, np.int32), pooled(most, np.int64), pooled(len(cells), np.int32)
    distinct = run(kernels.code_text, text, cells, len(cells), slots, bits, most, found, codes)
    if distinct == kernels.FAILED:
        return None
    dictionary = as_strings(text, found[:distinct], None, quote)
    return pa.DictionaryArray.from_arrays(from_numpy(codes, nulls=nulls), dictionary, safe=False)
