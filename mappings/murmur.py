"""DolphinDB's hash of text: 32-bit MurmurHash2 with seed 0, computed for all values at once."""

import numpy as np
import pyarrow as pa

from ddbmigrate.mappings.buffers import Numbers, offsets_of
from ddbmigrate.mappings.compiled import run
from ddbmigrate.mappings.partition_kernels import MURMUR_MULTIPLIER, murmur_words

_MULTIPLIER = np.uint32(MURMUR_MULTIPLIER)
_SHORT_BYTES = 256  # Up to here numpy takes a word of every value at a time, and no kernel need be loaded.


def murmur2(texts: pa.Array) -> Numbers:
    """Return one uint32 per value of a string, binary or fixed-size binary array."""
    texts = texts.cast(pa.binary())
    offsets, data_buffer = offsets_of(texts), texts.buffers()[2]
    starts, lengths = offsets[:-1], np.diff(offsets)
    padded = np.concatenate([np.frombuffer(data_buffer or b"", np.uint8), np.zeros(4, np.uint8)])
    word_at = np.ndarray(len(padded) - 3, "<u4", padded, strides=(1,))

    hashes = lengths.astype(np.uint32)
    active, longest = np.arange(len(texts)), int(lengths.max(initial=0))
    if longest > _SHORT_BYTES:
        run(murmur_words, hashes, len(hashes), padded, starts.astype(np.int64), offsets[1:].astype(np.int64))
    for done in range(0, longest - 3, 4) if longest <= _SHORT_BYTES else ():
        active = active[lengths[active] >= done + 4]
        word = word_at[starts[active] + done] * _MULTIPLIER
        hashes[active] = (hashes[active] * _MULTIPLIER) ^ ((word ^ (word >> 24)) * _MULTIPLIER)

    spare = lengths % 4
    tail = word_at[starts + lengths - spare] & ((1 << (8 * spare)) - 1).astype(np.uint32)
    hashes = np.where(spare > 0, (hashes ^ tail) * _MULTIPLIER, hashes)
    hashes = (hashes ^ (hashes >> 13)) * _MULTIPLIER
    return hashes ^ (hashes >> 15)
