"""This tells kdb+ files by their first bytes. Every path is shown to it, so it imports no reader."""

import os
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

SERIALIZED, VECTOR_2, VECTOR_3, PAGED = b"\xff\x01", b"\xff\x20", b"\xfe\x20", b"\xfd\x20"
_SIGNATURES = (SERIALIZED, VECTOR_2, VECTOR_3, PAGED, b"\xfesym\0", b"kxzipp")
RESEMBLES_PARTITION = re.compile(r"\d.*")
FILES_TO_SNIFF = 50
_DATA_FILE = re.compile(r"(?i).*\.(csv|tsv|txt|json|jsonl|ndjson|parquet|arrow|feather|orc|xlsx)(\.\w+)?")


def has_signature(path: str) -> bool:
    if not os.path.isfile(path):
        return False
    try:
        with open(path, "rb", buffering=0) as file:
            return file.read(8).startswith(_SIGNATURES)
    except OSError:
        return False


def _candidates(folder: str, depth: int) -> Iterator[str]:
    """Yield a few paths that would be kdb+ files if the folder were a database, a partition or a table."""
    with os.scandir(folder) as found:
        listed = [entry for entry in found if not _DATA_FILE.fullmatch(entry.name)]
    yield f"{folder}/.d"
    yield f"{folder}/sym"
    yield from islice((entry.path for entry in listed if entry.is_file()), FILES_TO_SNIFF)
    for entry in listed:
        if depth and entry.is_dir() and os.access(entry.path, os.R_OK):
            is_partition = depth == 2 and RESEMBLES_PARTITION.fullmatch(entry.name)
            yield from _candidates(entry.path, 1 if is_partition else 0)


def recognises(path: Path) -> bool:
    if not path.is_dir():
        return has_signature(str(path))
    try:
        return (path / "par.txt").is_file() or any(
            has_signature(file) or (file.endswith("/.d") and os.path.isfile(file))
            for file in _candidates(str(path), 2)
        )
    except OSError:
        return False
