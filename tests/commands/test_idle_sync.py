"""A sync of files that are as the last pass left them skips its work, and misses no change by that."""

import os
import shutil
import time

import pytest

import ddbmigrate
from ddbmigrate.mappings.records import replace
from tests.destinations import command_json


@pytest.fixture
def folder(tmp_path):
    (folder := tmp_path / "fills/march").mkdir(parents=True)
    for number in (1, 2, 3):
        (folder / f"fills_{number}.csv").write_text(f"n\n{number}\n")
    (folder / "README.txt").write_text("not data")
    return folder


@pytest.fixture(params=["fills", "fills/*/*"])
def sync(request, tmp_path, folder, destination):
    def run(**options):
        return ddbmigrate.sync(tmp_path / request.param, destination.address, **{"settle": 0, **options})

    assert run().tables[0].written == 3
    return run


def test_an_idle_pass_reports_what_a_full_one_would(sync, destination):
    def timeless(result):
        return replace(result, seconds=0, tables=[replace(t, lag_seconds=0) for t in result.tables])

    quick = sync()
    (cache,) = destination.journal().parent.glob("cache/idle-*")
    cache.write_text("{")
    assert timeless(quick) == timeless(sync())
    assert (quick.scope.rows, quick.tables[0].position) == (3, "march/fills_3.csv")
    assert "README.txt" in quick.left_out[0]
    time.sleep(0.2)
    started = time.time()
    assert not sync().has_news
    assert ddbmigrate.status(destination.address).tables[0].lag_seconds <= time.time() - started + 0.1


def test_every_change_to_the_files_is_seen(sync, folder, destination):
    (folder / "fills_4.csv").write_text("n\n4\n")
    assert sync(settle=60).tables[0].waiting == ["march/fills_4.csv"]
    assert sync().tables[0].written == 1
    (folder / "fills_1.csv").write_text("n\n1\n5\n")
    assert sync().has_news
    (folder / "fills_2.csv").write_text("n\n6\n")
    os.utime(folder / "fills_2.csv", (1, 1))
    assert sync(mirror_deletions=True).has_news
    (folder / "fills_3.csv").unlink()
    assert sync(mirror_deletions=True).tables[0].removed == 1
    assert destination.values("fills", "n") == [1, 4, 5, 6]


def test_a_lost_file_is_reported_by_every_pass(sync, folder):
    (folder / "fills_3.csv").unlink()
    assert [sync().exit_code, sync().exit_code] == [3, 3]


def test_a_change_to_the_target_or_by_another_command_is_seen(sync, folder, destination, tmp_path):
    shutil.move(folder / "fills_3.csv", tmp_path)
    sync(mirror_deletions=True, yes=True)
    shutil.move(tmp_path / "fills_3.csv", folder)
    assert sync().tables[0].written == 1
    destination.empty("fills")
    assert sync().exit_code == 1


def test_json_has_the_scope_and_the_history_without_a_report(folder, on_stage):
    for _ in range(2):
        result = command_json("sync", folder, on_stage.address, "--settle=0", "--exclude=*_3.csv")
        assert result["scope"]["tables"][0]["slices_left_out"] == ["fills_3.csv"]
        assert [run["written"] for run in result["tables"][0]["history"]] == [2]
