"""Nothing leaves the target without a decision."""

import shutil

import pytest

import ddbmigrate
from tests.destinations import command
from tests.second_day.cases import fill, held, load, numbers_in, sync, verify
from tests.second_day.sources import TABLE, Files, Kdb, new_row


def shrink(source):
    source.write(name := source.name_for(1), source.slices[name][:5])


LOSSES = {
    "vanished": lambda source: source.remove(source.name_for(1)),
    "emptied": lambda source: source.write(source.name_for(1), []),
    "shrunk": shrink,
}


@pytest.mark.parametrize("layout", ["DATE:time", "MONTH:time"])
@pytest.mark.parametrize("how", LOSSES)
def test_lost_rows_are_held_and_then_kept_for_good(source, destination, how, layout):
    fill(source, 1, 4, 7)
    sync(source, destination, partition_by=layout)
    history = numbers_in(source)
    LOSSES[how](source)
    fill(source, 10)
    everything, lost = sorted({*history, *numbers_in(source)}), len({*history} - {*numbers_in(source)})

    (table,) = sync(source, destination).tables
    assert table.exit_code == 3 and [loss.count for loss in table.losses] == [lost]
    assert "--keep-deleted" in table.error and "--mirror-deletions" in table.error
    assert held(destination) == everything
    assert not verify(source, destination).equal

    assert sync(source, destination, keep_deleted=True).exit_code == 0
    source.remove(source.name_for(4))
    assert sync(source, destination).exit_code == 0
    assert held(destination) == everything
    checked = verify(source, destination, repair=True, yes=True)
    assert checked.equal and checked.tables[0].kept == lost + 20
    assert held(destination) == everything


@pytest.mark.parametrize("how", LOSSES)
def test_mirroring_is_remembered_and_stops_at_half_of_the_table(source, on_stage, how):
    fill(source, 1, 4, 7, 10)
    sync(source, on_stage)
    LOSSES[how](source)
    assert sync(source, on_stage, mirror_deletions=True).exit_code == 0
    source.remove(source.name_for(4))
    assert sync(source, on_stage).exit_code == 0
    assert held(on_stage) == (before := numbers_in(source))

    source.remove(source.name_for(7))
    source.write(name := source.name_for(10), source.slices[name][:1])
    arguments = ["sync", source.address, on_stage.address, "--as", TABLE, "--settle", 0]
    said = command(*arguments, expect=3)
    assert "over half of the table" in said.stdout + said.stderr and held(on_stage) == before
    command(*arguments, "--yes")
    assert held(on_stage) == numbers_in(source)


@pytest.mark.parametrize("numbers", [(1, 4), (1, 4, 7)], ids=["the old slices", "all slices"])
def test_a_column_that_went_keeps_its_values_until_yes(source, destination, numbers):
    fill(source, 1, 4, 7)
    sync(source, destination)
    notes = destination.values(TABLE, "note")
    for name in map(source.name_for, numbers):
        source.write(name, [row._replace(note=None) for row in source.slices[name]])
    for decision in ({}, {"mirror_deletions": True}):
        assert sync(source, destination, **decision).exit_code == 3
        assert destination.values(TABLE, "note") == notes
    assert sync(source, destination, mirror_deletions=True, yes=True).exit_code == 0
    assert destination.bag(TABLE, "note")[None] == 20 * len(numbers)


def test_an_upsert_does_not_empty_a_column_that_went(source, on_stage):
    keyed = {"engine": "PKEY", "primary_key": "n", "mode": "upsert", "partition_by": "HASH:n:2"}
    fill(source, 1, 4)
    load(source, on_stage, **keyed)
    notes = on_stage.values(TABLE, "note")
    name = source.name_for(1)
    source.write(name, [row._replace(note=None, price=7.5) for row in source.slices[name]])
    load(source, on_stage, **keyed)
    assert on_stage.values(TABLE, "note") == notes and on_stage.bag(TABLE, "price") == {0.5: 20, 7.5: 20}


def test_a_file_that_comes_again_cut_off_changes_nothing(tmp_path, destination):
    (folder := tmp_path / "prices").mkdir()
    text = "id,price\n" + "".join(f"{n},{100.5 + n}\n" for n in range(100))
    (folder / "a.csv").write_text(text)
    ddbmigrate.sync(folder, destination.address, as_name="t", settle=0)
    (folder / "a.csv").write_text(text[: text.index("3.5")])
    assert ddbmigrate.sync(folder, destination.address, as_name="t", settle=0).exit_code == 3
    assert destination.values("t", "price") == [100.5 + n for n in range(100)]


def test_a_segment_that_becomes_empty_goes_only_with_yes(tmp_path, on_stage):
    (root := tmp_path / "hdb").mkdir()
    segments = []
    for number, rows in enumerate([20, 5]):
        (tmp_path / str(number)).mkdir()
        segments.append(segment := Kdb(tmp_path / str(number)))
        fill(segment, 1, 2, rows=rows)
        for name, own in segment.slices.items():
            segment.write(name, [row._replace(n=row.n + 50 * number) for row in own])
        shutil.move(segment.root / "sym", root / "sym")
    (root / "par.txt").write_text("".join(f"{segment.root}\n" for segment in segments))
    ddbmigrate.sync(root, on_stage.address, settle=0)
    before = held(on_stage)
    for name in list(segments[1].slices):
        segments[1].remove(name)

    assert not ddbmigrate.verify(root, on_stage.address).equal
    (table,) = ddbmigrate.sync(root, on_stage.address, settle=0, mirror_deletions=True).tables
    assert table.exit_code == 3 and f"segment {segments[1].root}" in table.error
    assert held(on_stage) == before and len(before) == 50
    assert ddbmigrate.sync(root, on_stage.address, settle=0, yes=True).exit_code == 0
    assert held(on_stage) == numbers_in(segments[0])


def test_a_load_leaves_the_rows_of_a_vanished_file_even_where_a_sync_mirrors(tmp_path, on_stage):
    fill(source := Files(tmp_path), 1, 4, 7)
    sync(source, on_stage, mirror_deletions=True)
    source.remove(source.name_for(1))
    fill(source, 10)
    load(source, on_stage)
    assert len(held(on_stage)) == 80


def test_a_restart_asks_before_it_removes_rows_that_a_sync_holds_back(source, on_stage):
    fill(source, 1, 4)
    sync(source, on_stage)
    history, name = numbers_in(source), source.name_for(1)
    source.write(
        name, [*source.slices[name][5:], *(new_row(n, source.day_of(name, n)) for n in range(150, 160))]
    )
    assert sync(source, on_stage).exit_code == 3
    with pytest.raises(ddbmigrate.UsageError, match="rows that the source has lost"):
        load(source, on_stage, restart=True)
    assert held(on_stage) == history


def test_a_repair_under_a_narrower_filter_costs_others_no_row(tmp_path, on_stage):
    def put(name, numbers):
        (path := tmp_path / f"{name}.csv").write_text("n\n" + "".join(f"{n}\n" for n in numbers))
        return path, on_stage.address

    options = {"as_name": TABLE, "mode": "append"}
    ddbmigrate.load(*put("theirs", range(-5, 0)), **options)
    ddbmigrate.load(*(ours := put("ours", range(20))), **options)
    on_stage.delete(TABLE, on_stage.position(TABLE, n=15))
    ddbmigrate.verify(*ours, as_name=TABLE, where="n >= 10", repair=True, yes=True)
    assert ddbmigrate.verify(*ours, as_name=TABLE, repair=True, yes=True).tables[0].of_others == 5
    assert held(on_stage) == list(range(-5, 20))


@pytest.mark.parametrize("run", [load, sync])
@pytest.mark.parametrize("layout", ["none", "HASH:n:2", "DATE:time"])
@pytest.mark.parametrize("how", ["saved again", "moved"])
def test_the_values_that_an_upsert_kept_outlast_a_file_that_comes_again(tmp_path, on_stage, how, layout, run):
    fill(source := Files(tmp_path), 1, 2)
    options = {"mode": "upsert", "engine": "PKEY", "primary_key": "n", "partition_by": layout}
    load(source, on_stage, **options)
    source.write("f01.csv", [row._replace(note=None) for row in source.slices["f01.csv"]])
    load(source, on_stage, **options)
    assert verify(source, on_stage, **options).equal
    source.move() if how == "moved" else source.write("f01.csv", source.slices["f01.csv"])
    assert run(source, on_stage, **options).exit_code == 0
    assert on_stage.values(TABLE, "note") == [n + 100 for n in numbers_in(source)]
    assert verify(source, on_stage, **options).equal


def test_other_rows_are_no_restatement_by_columns_that_tell_only_their_neighbours_apart(tmp_path, on_stage):
    (folder := tmp_path / "orders").mkdir()
    places = str(folder), on_stage.address

    def write(name, rows):
        (folder / name).write_text("n,note,side,price\n" + "".join(f"{n},x{n},B,{p}\n" for n, p in rows))

    write("a.csv", [(1, 5), (2, 5), (3, 5)])
    write("b.csv", [(n, n) for n in range(10, 30)])
    ddbmigrate.sync(*places, settle=0, partition_by="none")
    write("a.csv", [(100, 5), (200, 5), (300, 5)])
    write("b.csv", [(n, n) for n in range(10, 31)])
    assert ddbmigrate.sync(*places, settle=0).exit_code == 3
    assert ddbmigrate.sync(*places, settle=0, keep_deleted=True).exit_code == 0
    assert on_stage.values("orders", "n") == [1, 2, 3, *range(10, 31), 100, 200, 300]


def test_an_upsert_takes_another_delivery_after_one_that_lost_a_column(tmp_path, on_stage):
    fill(source := Files(tmp_path), 1)
    options = {"mode": "upsert", "engine": "PKEY", "primary_key": "n"}
    load(source, on_stage, **options)
    source.write("f01.csv", [row._replace(note=None) for row in source.slices["f01.csv"]])
    load(source, on_stage, **options)
    source.move()
    source.write("f01.csv", [row._replace(price=9.5, n=row.n + 5) for row in source.slices["f01.csv"]])
    load(source, on_stage, **options)
    assert held(on_stage) == list(range(100, 125)) and on_stage.bag(TABLE, "price") == {0.5: 5, 9.5: 20}
    assert on_stage.values(TABLE, "note") == [*range(200, 220), *[None] * 5]
