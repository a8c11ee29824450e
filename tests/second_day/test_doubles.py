"""A slice is known by its rows, wherever it turns up."""

import os
from functools import partial

import pytest

import ddbmigrate
from ddbmigrate.mappings.errors import Interrupted
from tests.second_day.cases import fill, held, load, numbers_in, sync, verify
from tests.second_day.sources import TABLE, Files, Kdb, Volume, new_row


def archive(source, name):
    source.copy(name)
    source.remove(name)


@pytest.mark.parametrize("run", [sync, load])
@pytest.mark.parametrize("change", [Files.compress, archive, lambda source, _: source.move()])
def test_a_file_that_is_compressed_or_moved_is_not_loaded_again(tmp_path, destination, change, run):
    fill(source := Files(tmp_path), 1, 4)
    run(source, destination)
    change(source, source.name_for(1))
    fill(source, 7)
    assert run(source, destination).exit_code == 0
    assert held(destination) == numbers_in(source) and verify(source, destination).equal


def test_a_compacted_sym_file_and_compressed_days_write_nothing(tmp_path, destination):
    fill(source := Kdb(tmp_path), 1, 2, 3)
    sync(source, destination)
    source.compress(None)
    (table,) = sync(source, destination).tables
    assert (table.error, table.written, table.removed) == (None, 0, 0)
    assert verify(source, destination).equal


@pytest.mark.parametrize(("decision", "times"), [("reject", 1), ("accept", 2)])
def test_two_files_with_the_same_rows_need_a_decision(tmp_path, destination, decision, times):
    fill(source := Files(tmp_path), 1, 4)
    sync(source, destination)
    source.copy(source.name_for(1))
    fill(source, 7)
    (table,) = sync(source, destination).tables
    assert table.exit_code == 3 and "duplicate-rows" in table.error
    assert destination.bag(TABLE, "n").total() == len(destination.bag(TABLE, "n")) == 60
    assert sync(source, destination, **{decision: ["duplicate-rows"]}).exit_code == 0
    assert destination.bag(TABLE, "n")[100] == times
    assert not sync(source, destination).has_news and verify(source, destination).equal


def test_equal_size_and_time_do_not_make_a_rename(tmp_path, on_stage):
    fill(source := Files(tmp_path), 1, 4)
    sync(source, on_stage, keep_deleted=True)
    old = (source.root / source.name_for(1)).stat()
    source.remove(source.name_for(1))
    fill(source, 7)
    os.utime(new := source.root / source.name_for(7), ns=(old.st_atime_ns, old.st_mtime_ns))
    assert new.stat().st_size == old.st_size
    sync(source, on_stage)
    assert len(held(on_stage)) == 60


def test_an_append_without_any_record_checks_every_slice(source, destination):
    fill(source, 4, rows=3)
    load(source, destination)
    destination.lose_every_record()
    fill(source, 1, 7, rows=3)
    load(source, destination, mode="append")
    assert held(destination) == numbers_in(source)


def test_a_file_that_moves_and_grows_gives_only_its_new_rows(tmp_path, destination):
    fill(source := Files(tmp_path), 1)
    load(source, destination)
    source.move()
    fill(source, 1, rows=30)
    load(source, destination, mode="append")
    assert held(destination) == numbers_in(source)


def test_a_day_that_was_appended_from_a_write_down_is_not_doubled(tmp_path, destination):
    fill(source := Kdb(tmp_path), 1, 2)
    sync(source, destination)
    (tmp_path / "today").mkdir()
    fill(today := Kdb(tmp_path / "today"), 3, rows=6)
    load(today, destination, mode="append")
    fill(source, 3)
    assert sync(source, destination).exit_code == 0
    assert held(destination) == numbers_in(source) and verify(source, destination).equal


def test_copy_skips_what_a_load_brought_from_a_folder_named_files(tmp_path, destination, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    fill(source := Volume(tmp_path), 1, 4)
    load(source, destination)
    fill(source, 7)
    copy = f"COPY INTO {TABLE} FROM VOLUME v USING CSV OPTIONS ('header' = 'true') SUBDIRECTORY 'files'"
    (done,) = ddbmigrate.sql(copy, target=destination.address).statements
    assert [row[1] for row in done.rows] == ["SKIPPED", "SKIPPED", "SUCCESS"]
    sync(source, destination)
    assert held(destination) == numbers_in(source)


def test_an_upsert_leaves_one_row_for_a_key_whose_partition_changes(tmp_path, destination):
    keyed = {"engine": "PKEY", "primary_key": "n", "mode": "upsert", "partition_by": "DATE:time"}
    fill(source := Files(tmp_path), 1)
    load(source, destination, **keyed)
    source.write(source.name_for(9), later := [new_row(n, 9) for n in (100, 101)])
    load(source, destination, **keyed)
    assert held(destination) == list(range(100, 120))
    assert destination.bag(TABLE, "n", "time")[100, later[0].time] == 1


@pytest.mark.parametrize("is_recorded", [True, False])
def test_verify_never_calls_a_doubled_table_equal(source, destination, is_recorded):
    fill(source, 1, 4)
    load(source, destination)
    for number in range(20):
        destination.duplicate(TABLE, destination.position(TABLE, n=100 + number))
    if not is_recorded:
        destination.lose_every_record()
    assert not verify(source, destination).equal
    assert verify(source, destination, repair=True, yes=True).equal
    assert held(destination) == numbers_in(source)


def test_adopt_shows_what_it_would_do_asks_once_and_then_syncs(source, destination):
    fill(source, 1, 4)
    load(source, destination)
    destination.lose_every_record()
    first, second, *rest = source.slices[name := source.name_for(1)]
    source.write(name, [second._replace(price=9.5), *rest])
    fill(source, 7)
    assert not verify(source, destination).equal

    asked = []
    with pytest.raises(ddbmigrate.MigrateError):
        load(source, destination, mode="adopt", confirm=asked.append)
    assert first.n in held(destination) and len(held(destination)) == 40
    load(source, destination, mode="adopt", confirm=lambda proposal: not asked.append(proposal))
    assert len(asked) == 2 and "20 rows to add, 1 to change, 1 to remove" in asked[1].additions[0]
    fill(source, 10)
    assert sync(source, destination).exit_code == 0
    assert held(destination) == numbers_in(source) and verify(source, destination).equal


def test_copy_does_not_take_over_a_synced_file_that_is_still_there(tmp_path, on_stage, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    fill(source := Volume(tmp_path), 1, 4)
    sync(source, on_stage)
    source.copy(source.name_for(1))
    statement = f"COPY INTO {TABLE} FROM VOLUME v USING CSV OPTIONS ('header' = 'true') SUBDIRECTORY 'files'"
    with pytest.raises(ddbmigrate.MigrateError, match="duplicate-rows"):
        ddbmigrate.sql(statement, target=on_stage.address)
    source.remove(source.name_for(1))
    ddbmigrate.sql(statement, target=on_stage.address)
    assert held(on_stage) == numbers_in(source) and verify(source, on_stage).equal


class StoppingBeforeTheFirstWrite:
    def start(self, phase, total):
        if phase == "Loading":
            raise KeyboardInterrupt

    def advance(self, rows):
        pass


@pytest.mark.parametrize("layout", ["DATE:time", "none"])  # spilled, and read again
@pytest.mark.parametrize("are_same", [True, False])
def test_an_interrupted_append_skips_rows_that_came_meanwhile(tmp_path, destination, layout, are_same):
    fill(source := Files(tmp_path), 1, 2, 3)
    source.write("f04.csv", source.slices["f02.csv" if are_same else "f03.csv"])
    options = {"as_name": TABLE, "mode": "append"}
    ddbmigrate.load(source.root / "f01.csv", destination.address, partition_by=layout, **options)
    interrupted = partial(ddbmigrate.load, source.root / "f02.csv", destination.address, **options)
    with pytest.raises(Interrupted):
        interrupted(progress=StoppingBeforeTheFirstWrite())
    ddbmigrate.load(source.root / "f04.csv", destination.address, **options)
    interrupted(reject="duplicate-rows")
    assert held(destination) == [n for n in sorted({*numbers_in(source)}) if n < 300 or not are_same]
