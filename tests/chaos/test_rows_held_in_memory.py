"""A first load that is sorted in memory is killed, which loses the rows that it had yet to write."""

import json

import pytest

from tests.chaos import scenarios
from tests.chaos.faults import KILLED
from tests.chaos.judge import Verdict, ticks
from tests.chaos.scenarios import OURS
from tests.chaos.steps import WRITTEN, Trap
from tests.chaos.world import World


@pytest.fixture
def world(forks, tmp_path):
    return World(forks, None, tmp_path, "held")


def crash(world, *arguments):
    world.start(*arguments, trap=Trap("SIGKILL", WRITTEN, 3)).expect(KILLED)


@pytest.mark.parametrize(("jobs", "has_files"), [(1, True), (2, False)])
def test_only_one_job_sorts_through_files(world, jobs, has_files):
    world.jobs = jobs
    job = scenarios.create(world)
    crash(world, *job.arguments)
    assert any(world.folder.rglob("*.arrows")) == has_files
    assert 0 < world.verdict(OURS).lost < len(OURS)
    world.start(*job.arguments).expect(0)
    assert world.verdict(OURS) == Verdict()
    world.run("verify", job.arguments[1])


def test_a_second_kill_costs_no_row(world):
    job = scenarios.create(world)
    crash(world, *job.arguments)
    crash(world, *job.arguments)
    world.start(*job.arguments).expect(0)
    assert world.verdict(OURS) == Verdict()


@pytest.mark.parametrize("command", [("verify", "--repair"), ("sync", "--settle", 0)])
def test_another_command_finishes_it(world, command):
    job = scenarios.create(world)
    crash(world, *job.arguments)
    world.run(command[0], job.arguments[1], *command[1:])
    assert world.verdict(OURS) == Verdict()


def test_a_file_that_has_grown_meanwhile(world):
    crash(world, *scenarios.create(world).arguments)
    rows = [*OURS, *ticks(price=1.5, days=[4])]
    world.run("sync", world.source(rows), "--settle", 0)
    assert world.verdict(rows) == Verdict()


def test_rejected_rows_are_counted_once(world):
    source = world.source(OURS + ticks(price=2.5, sizes=range(40_000, 40_001)))
    loading = world.arguments("load", source, "--type", "size=SHORT", "--reject", "range", "--json")
    crash(world, *loading, "--rate-limit", 25)
    (table,) = json.loads(world.start(*loading).expect(5).output)["tables"]
    assert table["rejected"] == 3 * (1 + 40_000 // 3 % 3)
    assert world.verdict(OURS) == Verdict()


def test_a_folder_whose_files_share_days_and_some_rows(world):
    (world.folder / "files").mkdir()
    files = [OURS, ticks(price=1.5, sizes=range(25, 60))]
    for number, rows in enumerate(files):
        world.parquet(rows, f"files/ticks_{number}")
    loading = world.arguments("load", world.folder / "files", "--where", "size != 7")
    crash(world, *loading, "--rate-limit", 25)
    world.start(*loading).expect(0)
    assert world.verdict([row for rows in files for row in rows if row.size != 7]) == Verdict()


def test_kdb_days_that_go_to_buckets(world):
    world.source_kind, world.partitions = "kdb", "HASH:sym:2"
    job = scenarios.create(world)
    crash(world, *job.arguments)
    assert not any(world.folder.rglob("*.arrows"))
    world.start(*job.arguments).expect(0)
    assert world.verdict(OURS) == Verdict()


@pytest.mark.parametrize("way_on", ["restore", "--keep-deleted", "--mirror-deletions"])
def test_a_file_that_is_gone_with_rows_left_to_write_stops_the_load(world, way_on):
    (folder := world.folder / "files").mkdir()
    more = ticks(price=7.25)
    world.parquet(more, "a").rename(first := folder / "part_1.parquet")
    world.parquet(OURS, "b").rename(folder / "part_2.parquet")
    crash(world, *world.arguments("load", folder, "--rate-limit", 25))
    first.rename(aside := world.folder / "aside")
    assert "only part of part_1.parquet" in world.run("load", folder, expect=1).output
    if way_on == "restore":
        aside.rename(first)
    else:
        world.run("sync", folder, "--settle", 0, way_on, "--yes")
    world.run("load", folder)
    assert world.verdict(OURS + more if way_on == "restore" else OURS).lost == 0
    assert way_on != "--mirror-deletions" or world.verdict(OURS) == Verdict()
