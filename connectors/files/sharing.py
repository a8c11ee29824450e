"""Shares the scan of files among a cluster's workers, which spill what they parse where all can read it."""

import itertools
from collections.abc import Iterator, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import NamedTuple

from ddbmigrate.connectors.files.advice import Unclear
from ddbmigrate.connectors.files.formats.catalogue import CSV, Format
from ddbmigrate.connectors.files.inference.profile import Profile
from ddbmigrate.connectors.files.options import Options
from ddbmigrate.connectors.files.pieces import Context, KeyPath, Part
from ddbmigrate.connectors.files.scanning import SMALL_FILE_BYTES, Run, Scanned, scan
from ddbmigrate.connectors.files.scratch import SharedScratch, Spill
from ddbmigrate.mappings.records import replace

TASK_BYTES = range(16 << 20, 128 << 20)  # of files, for one task
_TASKS_PER_THREAD = 4
_MOST_SHARES = 8  # of one file, since each must read all of it to find where its blocks end


class _Share(NamedTuple):
    """Some consecutive parts, or every `step`-th block of one."""

    parts: range
    first: int = 0
    step: int = 1


def scan_anywhere(
    parts: Sequence[Part], kind: Format, context: Context, spill: Spill, keep_text: frozenset[str]
) -> dict[KeyPath, Scanned]:
    """Give what `scan` would, and add to the context what its workers have learnt."""
    if (workers := context.workers) is None:
        return scan(parts, kind, context, spill, keep_text)
    shares = list(_shares(parts, kind, context.options, workers.threads))
    calls = [
        partial(
            _scan,
            [Part(parts[number].file, parts[number].section) for number in share.parts],
            kind,
            replace(context, workers=None, notes={}, samples={}, blocks=slice(share.first, None, share.step)),
            keep_text,
            workers.folder,
        )
        for share in shares
    ]
    try:
        results = workers.run(calls)
    except Unclear as error:  # it names a copy of the file
        error.file = next((p.file for p in parts if error.file and p.file.name == error.file.name), None)
        raise
    for _, learnt in results:
        context.take_in(learnt)
    paths = dict.fromkeys(path for found, _ in results for path in found)
    return {
        path: _joined(shares, [found.get(path, Scanned()) for found, _ in results], spill) for path in paths
    }


def _joined(shares: Sequence[_Share], scans: Sequence[Scanned], spill: Spill) -> Scanned:
    """Join what each share has found of one table, with the rows in the files' order."""
    profiles: dict[str, Profile] = {}
    placed: list[tuple[int, int, Run]] = []
    for share, scanned in zip(shares, scans, strict=True):
        profiles |= {
            name: profiles.get(name, Profile()).merged(own) for name, own in scanned.profiles.items()
        }
        for block, run in zip(itertools.count(share.first, share.step), scanned.runs, strict=False):
            placed.append((share.parts[run.part], block, run))
    runs = [run._replace(part=part) for part, _, run in sorted(placed, key=lambda each: each[:2])]
    for chunk in dict.fromkeys(run.chunk for run in runs):  # all the outlines together must fit here
        if not spill.takes_outlines(*chunk.outlines.values()):
            chunk.outlines = {}
    return Scanned(runs, profiles)


def _scan(
    parts: Sequence[Part], kind: Format, context: Context, keep_text: frozenset[str], folder: Path
) -> tuple[dict[KeyPath, Scanned], Context]:
    with closing(Spill(SharedScratch.within(folder))) as spill:
        return scan(parts, kind, context, spill, keep_text), context


def _shares(parts: Sequence[Part], kind: Format, options: Options, threads: int) -> Iterator[_Share]:
    even = sum(part.file.size for part in parts) // (_TASKS_PER_THREAD * threads)
    most = min(max(even, TASK_BYTES.start), TASK_BYTES.stop)
    has_own_blocks = kind is CSV and options.rows is None and not options.skip_footer
    start = size = 0
    for number, part in enumerate(parts):
        # Only on a disk can each share tell that it reads the same version of a file.
        can_be_cut = (
            has_own_blocks and part.file.outermost.filesystem is None and part.file.size > SMALL_FILE_BYTES
        )
        count = min(part.file.size // most, threads, _MOST_SHARES) if can_be_cut else 1
        if number > start and (count > 1 or size >= most):
            yield _Share(range(start, number))
            start, size = number, 0
        if count > 1:
            yield from (_Share(range(number, number + 1), first, count) for first in range(count))
            start = number + 1
        else:
            size += part.file.size
    if start < len(parts):
        yield _Share(range(start, len(parts)))
