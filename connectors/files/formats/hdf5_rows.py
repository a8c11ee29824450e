"""This reads rows of an HDF5 dataset, as they are stored where numpy can take them so."""

from typing import Any

import numpy as np

from ddbmigrate.mappings.buffers import Numbers

# These are HDF5's classes of types. PyTables stores booleans as bit fields, which h5py cannot convert.
_STRING, BITFIELD, _COMPOUND, _ARRAY = 3, 4, 6, 10
_SPACE_PADDED = 2


def read_rows(dataset: Any, start: int, stop: int) -> Numbers:
    """Return rows `start` to `stop`. HDF5 takes ten times as long over records that it converts."""
    stored = dataset.id.get_type()
    fits = not dataset.dtype.hasobject and stored.get_size() == dataset.dtype.itemsize
    is_plain_record = fits and stored.get_class() == _COMPOUND and _needs_no_conversion(stored)
    if not (is_plain_record or (fits and stored.detect_class(BITFIELD))):
        return dataset[start:stop]
    shape = (len(range(len(dataset))[start:stop]), *dataset.shape[1:])
    rows = np.zeros(shape, dataset.dtype)  # HDF5 may leave alone what was never written
    if rows.size:
        in_file, in_memory = dataset.id.get_space(), dataset.id.get_space()
        in_file.select_hyperslab((start, *[0] * (len(shape) - 1)), shape)
        in_memory.set_extent_simple(shape)
        dataset.id.read(in_memory, in_file, rows, stored)
    return rows


def _needs_no_conversion(stored: Any) -> bool:
    from h5py import h5t

    kind = stored.get_class()
    if kind == _COMPOUND:
        return all(_needs_no_conversion(stored.get_member_type(n)) for n in range(stored.get_nmembers()))
    if kind == _ARRAY:
        return _needs_no_conversion(stored.get_super())
    if kind == _STRING:  # Whatever follows a NUL is dropped later.
        return stored.get_strpad() != _SPACE_PADDED
    return stored.equal(h5t.py_create(stored.dtype))
