"""A run that dies, or a disk that fills, at each file operation in turn leaves all of a change or none."""

import errno
import importlib
import itertools
import os
import pickle
import resource
import shutil
import signal
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import pytest

from ddbmigrate.connectors.access import Access
from ddbmigrate.connectors.registry import open_source, open_target
from ddbmigrate.connectors.target import Upload
from ddbmigrate.mappings.design import WHOLE_TABLE, Scope
from ddbmigrate.mappings.digests import row_hashes
from ddbmigrate.mappings.errors import OutcomeUnknown, SourceError, TargetError
from ddbmigrate.mappings.records import replace
from tests.contract.samples import batch, multiset
from tests.contract.tables import (
    BY_DAY,
    BY_SYMBOL_HASH,
    MONDAY,
    TUESDAY,
    append,
    columns,
    created,
    held,
    ticks,
)
from tests.stage.looking import data_files, leftovers, seen_from_outside

DESIGN = ticks(engine="PKEY", levels=(BY_DAY, BY_SYMBOL_HASH), partition_columns=("day", "sym"))
OLD = [(MONDAY, "A", 1, 1.0), (MONDAY, "A", 2, 2.0)]
NEW = [(MONDAY, "A", 2, 3.0), (TUESDAY, "A", 1, 4.0)]


def append_together(stage):
    uploads = [Upload(DESIGN, Scope(0, row[0]), batch(DESIGN, [row])) for row in NEW]
    with closing(stage.writer()) as writer:
        tickets = writer.upload_each(uploads)
        writer.insert_each(tickets, [2, 0])
        stage.commit(*tickets)


# Each change, and the tables after it.
CHANGES = {
    "merge": (lambda stage: append(stage, DESIGN, NEW, rows_before=2), {"trade": OLD[:1] + NEW}),
    "bundle": (append_together, {"trade": OLD[:1] + NEW}),
    "create two": (
        lambda stage: stage.create(replace(DESIGN, name="a"), replace(DESIGN, name="b")),
        {"trade": OLD, "a": [], "b": []},
    ),
    "clear": (lambda stage: stage.clear(DESIGN, Scope(0, MONDAY)), {"trade": []}),
    "widen": (
        lambda stage: stage.add_columns(DESIGN, columns(n="INT")),
        {"trade": [(*row, None) for row in OLD]},
    ),
    "create": (lambda stage: stage.create(replace(DESIGN, name="other")), {"trade": OLD, "other": []}),
    "rename": (lambda stage: stage.rename(DESIGN, "other"), {"other": OLD}),
    "drop": (lambda stage: stage.drop(DESIGN), {}),
}
NEED_SPACE = ("fsync", "replace", "mkdir")
ALL_OPERATIONS = (*NEED_SPACE, "unlink", "rmdir")


def in_a_process(function, *arguments):
    code = f"import sys; from {__name__} import *; {function.__name__}(*sys.argv[1:])"
    return subprocess.Popen([sys.executable, "-c", code, *arguments], cwd=Path(__file__).parents[2])


def strike(patch, operations, nth, fault):
    """Call `fault` just before the nth file operation."""
    calls = itertools.count(1)

    def struck(operation):
        def call(*args, **kwargs):
            if next(calls) == nth:
                fault()
            return operation(*args, **kwargs)

        return call

    for name in operations:
        patch.setattr(os, name, struck(getattr(os, name)))
    return calls


def kill_at_every_step(template, change):
    """Runs in a process of its own, which can fork safely. Leaves a copy of the stage for each step."""
    # Loads modules and compiled loops once, for all children, and starts no thread.
    open_target(template, Access())
    row_hashes(batch(DESIGN, OLD).columns)
    importlib.import_module("pyarrow.acero")
    for nth in itertools.count(1):
        root = shutil.copytree(template, Path(template).with_name(f"killed{nth}"))
        if not (child := os.fork()):
            stage = open_target(root, Access())
            strike(pytest.MonkeyPatch(), ALL_OPERATIONS, nth, lambda: os.kill(os.getpid(), signal.SIGKILL))
            CHANGES[change][0](stage)
            os._exit(0)
        if (status := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])) != -signal.SIGKILL:
            sys.exit(status)


def tables_after_recovery(root):
    with closing(open_target(root, Access())) as stage:
        designs = filter(None, (stage.describe("", name) for name in ("trade", "other", "a", "b")))
        found = {design.name: held(stage, design) for design in designs}
        assert found == {folder.name: seen_from_outside(folder) for folder in root.glob("[!_]*")}
        created(stage, replace(DESIGN, name="later"), OLD)
    assert not leftovers(root)
    return found


def outcomes(change):
    return [{"trade": multiset(OLD)}, {name: multiset(rows) for name, rows in CHANGES[change][1].items()}]


@pytest.fixture
def template(tmp_path):
    with closing(open_target(tmp_path / "template", Access())) as stage:
        created(stage, DESIGN, OLD)
    return tmp_path / "template"


@pytest.mark.parametrize("change", CHANGES)
def test_sigkill_at_every_step(template, change):
    assert in_a_process(kill_at_every_step, template, change).wait() == 0
    found = [tables_after_recovery(root) for root in template.parent.glob("killed*")]
    assert all(tables in outcomes(change) for tables in found)
    assert found.count(outcomes(change)[1]) > 1


@pytest.mark.parametrize("change", CHANGES)
def test_a_full_disk_at_every_step(template, change):
    def fill():
        raise OSError(errno.ENOSPC, "full")

    before, after = outcomes(change)
    for nth in itertools.count(1):
        root = shutil.copytree(template, template.with_name(f"full{nth}"))
        with closing(open_target(root, Access())) as stage, pytest.MonkeyPatch.context() as patch:
            calls = strike(patch, NEED_SPACE, nth, fill)
            try:
                CHANGES[change][0](stage)
                expected = after
            except (TargetError, OutcomeUnknown) as error:
                assert "No space left" in str(error)
                expected = after if isinstance(error, OutcomeUnknown) else before
        assert tables_after_recovery(root) == expected
        if next(calls) <= nth:
            break
    assert nth > 1


def test_a_manifest_cut_anywhere_in_its_last_commit_shows_none_of_it(root, stage):
    created(stage, DESIGN, OLD)
    manifest = root / "_ddbmigrate/manifest.jsonl"
    whole = manifest.read_bytes()
    line = whole.splitlines()[-2]
    for size in (1, len(line) // 2, len(line)):
        manifest.write_bytes(whole + line[:size])
        with closing(open_target(root, Access())) as later:
            assert held(later, DESIGN) == multiset(OLD)
            later.add_partitions(DESIGN, 0, [1])
        assert 1 in open_target(root, Access()).scheme("").levels[0].values


def test_a_source_does_not_read_or_finish_half_a_commit(root, stage):
    created(stage, DESIGN, OLD)
    manifest = root / "_ddbmigrate/manifest.jsonl"
    manifest.write_text(manifest.read_text().removesuffix('{"type":"Done"}\n'))
    with pytest.raises(SourceError, match="running, or was interrupted"):
        open_source(root, Access()).table_names()


def test_only_a_writer_sweeps_and_only_after_the_dead(root, stage):
    created(stage, DESIGN)
    tickets = []
    live, dead = (pickle.loads(pickle.dumps(stage)) for _ in range(2))
    for run in (live, dead):
        writer = run.writer()
        tickets.append(writer.upload(DESIGN, WHOLE_TABLE, batch(DESIGN, OLD)))
        writer.insert(tickets[-1], 0)
    dead.close()
    assert stage.count(DESIGN, WHOLE_TABLE) == 0
    assert [path.name for path in data_files(root)] == ["empty.parquet"]
    assert len(leftovers(root)) == 4
    created(stage, replace(DESIGN, name="quote"), OLD)
    assert len(leftovers(root)) == 2
    stage.commit(tickets[0])
    assert held(live, DESIGN) == multiset(OLD)
    live.close()
    assert not leftovers(root)


@pytest.mark.parametrize("cut", ["data file", "manifest"])
def test_a_write_that_the_system_cuts_short_stores_nothing(root, stage, cut):
    created(stage, DESIGN, OLD)
    stage.add_partitions(DESIGN, 0, range(2000))  # makes the manifest the largest file
    limit = 100 if cut == "data file" else (root / "_ddbmigrate/manifest.jsonl").stat().st_size + 10
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (limit, usual[1]))
    try:
        with pytest.raises(TargetError, match="File too large"):
            append(stage, DESIGN, NEW)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)
    assert (held(stage, DESIGN), leftovers(root)) == (multiset(OLD), [])
    append(stage, DESIGN, NEW, rows_before=2)
    assert seen_from_outside(root / "trade") == multiset(OLD[:1] + NEW)


def load_alongside(root, name):
    with closing(open_target(root, Access())) as stage:
        design = created(stage, ticks(name))
        for seq in range(25):
            append(stage, design, [(MONDAY, name, seq, 1.0)], rows_before=seq)


def test_two_processes_load_one_stage_while_a_third_counts(root, stage):
    runs = [in_a_process(load_alongside, root, name) for name in "ab"]
    while None in [run.poll() for run in runs]:
        if design := stage.describe("", "a"):
            assert stage.count(design, WHOLE_TABLE) <= 25
        time.sleep(0.005)
    assert [run.returncode for run in runs] == [0, 0]
    for name in "ab":
        assert seen_from_outside(root / name) == multiset((MONDAY, name, seq, 1.0) for seq in range(25))
