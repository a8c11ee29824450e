"""Rows set aside, and their replay."""

import csv

import pytest

import ddbmigrate
from examples.kdb_writer import Vector
from tests.commands.ticks import INFINITY, write_day
from tests.destinations import command


@pytest.fixture
def flawed(tmp_path):
    notes = [b"a", b"=1+1", b"c", b"d"]
    seen = Vector("timestamp", [0, INFINITY, -INFINITY, 0])
    return write_day(tmp_path / "hdb", 1, [1, 2, 3, 4], seen=seen, note=notes)


@pytest.mark.parametrize("layout", ["date", "HASH:sym:2"])
def test_read_is_loaded_plus_rejected_plus_filtered_and_a_replay_adds_the_rest(flawed, destination, layout):
    options = {"where": "size < 4", "partition_by": layout}
    result = ddbmigrate.load(flawed, destination.address, reject="infinity", **options)
    (table,) = result.tables
    assert (result.exit_code, table.read, table.loaded, table.rejected, table.filtered) == (5, 4, 1, 2, 1)
    assert ddbmigrate.verify(flawed, destination.address, where="size < 4").equal
    with open(table.rejects_file, newline="") as file:
        first = next(csv.DictReader(file))
    assert (first["size"], first["note"], first["reject_place"]) == ("2", "'=1+1", "2024.01.01, row 2")
    assert first["seen"] and "[infinity]" in first["reject_reason"]

    for _ in range(2):
        result = ddbmigrate.load(flawed, destination.address, accept="infinity", replay=True, **options)
        (table,) = result.tables
        assert (result.exit_code, table.read, table.loaded, table.rejected, table.filtered) == (0, 4, 3, 0, 1)
    assert destination.bag("trade", "size", "source_row") == {(1, 0): 1, (2, 1): 1, (3, 2): 1}
    assert ddbmigrate.verify(flawed, destination.address, where="size < 4").equal


def test_the_run_stops_past_the_limit_and_exits_5_within_it(flawed, on_stage):
    arguments = ("load", flawed, on_stage.address, "--reject", "infinity", "--max-rejects")
    assert "--max-rejects" in command(*arguments, 1, expect=1).stderr
    assert "2 rows set aside" in command(*arguments, 2, expect=5).stdout
    assert on_stage.values("trade", "size") == [1, 4]
    assert ddbmigrate.status(on_stage.address).tables[0].rejected == 2


def test_another_type_is_advised_only_for_a_finding_about_a_column(flawed, on_stage, tmp_path):
    assert "widen" in command("load", flawed, on_stage.address, expect=3).stderr
    (ragged := tmp_path / "ragged.csv").write_text("a,b\n1,2\n3,4\n5,6,7\n8,9\n")
    said = command("load", ragged, on_stage.address, expect=3).stderr
    assert "--reject malformed" in said and "widen" not in said


def test_a_filter_cannot_hide_a_value_that_it_could_not_see(flawed, on_stage):
    with pytest.raises(ddbmigrate.UndecidedError):
        ddbmigrate.load(flawed, on_stage.address, where="seen > '2020-01-01'")
