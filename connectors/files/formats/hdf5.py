"""HDF5 datasets: compound ones by member, matrices by column, and tables that pandas wrote."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import PurePosixPath
from typing import Any

from ddbmigrate.connectors.access import import_extra, unknown_name
from ddbmigrate.connectors.files.data_file import DataFile, open_seekable, reading
from ddbmigrate.connectors.files.formats.fixed_width import columns_of, read_by_range
from ddbmigrate.connectors.files.formats.hdf5_pandas import open_frame
from ddbmigrate.connectors.files.formats.hdf5_rows import read_rows
from ddbmigrate.connectors.files.options import Options
from ddbmigrate.connectors.files.pieces import Context, Part, TypedFile, check_width
from ddbmigrate.mappings.errors import SourceError

_PANDAS_MARK = "pandas_type"
_PYTABLES_INDEX = re.compile(r"(^|/)_i_")
_CATEGORIES = re.compile(r"/meta/[^/]+/meta$")


@contextmanager
def _opened(file: DataFile) -> Iterator[Any]:
    h5py = import_extra("h5py", "hdf5")
    import_extra("hdf5plugin", "hdf5")  # registers Blosc, LZ4, Zstandard and other filters
    # h5py reports damage and types that it lacks with the built-in errors.
    faults = (TypeError, ValueError, KeyError, RuntimeError)
    with reading(file, *faults), open_seekable(file) as stream, h5py.File(stream) as opened:
        yield opened


def sections(file: DataFile, context: Context) -> list[str]:
    found: list[str] = []
    frames: set[str] = set()

    def visit(name: str, node: Any) -> None:
        if _PYTABLES_INDEX.search(name):
            return
        is_in_frame = not frames.isdisjoint(map(str, PurePosixPath(name).parents))
        if _PANDAS_MARK in node.attrs:  # a frame's key may lie under another's
            if not (is_in_frame and _CATEGORIES.search(name)):
                frames.add(name)
                found.append(name)
        elif is_in_frame:
            return
        elif getattr(node, "shape", None):
            found.append(name)
        elif hasattr(node, "shape"):
            context.note("datasets that hold a single value or none are left out", file)

    with _opened(file) as opened:
        opened.visititems(visit)
    if (asked := context.options.dataset) is None:
        return found
    if asked.strip("/") not in found:
        raise unknown_name("dataset", asked, found, file.name)
    return [asked.strip("/")]


@contextmanager
def open_typed(part: Part, options: Options) -> Iterator[TypedFile]:
    with _opened(part.file) as opened:
        node = opened[part.section]
        if _PANDAS_MARK in node.attrs:
            yield open_frame(node, part.file)
            return
        if node.external or node.is_virtual:
            problem = f"the data of {part.section} lies in other files"
            raise SourceError(problem, part.file.name, "Load those, or gather it with h5repack.")
        check_width(node.shape[1] if node.ndim > 1 else 1, part.file, "Save the matrix with its rows first.")
        yield read_by_range(
            len(node),
            node.nbytes,
            lambda start, stop: columns_of(read_rows(node, start, stop), options.encoding, part.file),
        )
