"""SIGKILL at each step that commits something, then the same command again."""

import re

import pytest

from tests.chaos import scenarios
from tests.chaos.faults import KILLED
from tests.chaos.judge import TABLE, Verdict
from tests.chaos.steps import CLEARED, ENQUEUED, FINISHED, FORGOTTEN, GRANTED, NEXT_PHASE, WRITTEN, Trap
from tests.chaos.world import TARGETS, World

SPILLED, SPILL_REMOVED = r"^rename \.unfinished", r"^unlink \.arrows"
# These differ between a stage and a server.
ROWS_SENT = {"stage": r"^(rename \.tmp|fsync \.jsonl)", "server": r"^sent tableInsert"}
SWAPPED = {"stage": r"^rename folder", "server": r"^sen[dt] renameTable"}
DROPPED = {"stage": r"^unlink \.parquet", "server": r"^sen[dt] dropTable"}
ROWS_REMOVED = {
    "stage": r"^unlink \.parquet",
    "server": r"^commit replace removals|^sent (delete|dropPartition)",
}
RECORD_STORED = {"server": r"^commit replace stored"}

SWEEPS = [
    (
        scenarios.create,
        "direct",
        [ENQUEUED, NEXT_PHASE, GRANTED, ROWS_SENT, WRITTEN, RECORD_STORED, FINISHED],
    ),
    (scenarios.create, "sorted", [ENQUEUED, GRANTED, WRITTEN]),
    (scenarios.create, "held", [ENQUEUED, NEXT_PHASE, GRANTED, WRITTEN]),
    (scenarios.append, "held", [WRITTEN]),
    (scenarios.overwrite, "held", [WRITTEN]),
    (scenarios.overwrite, "direct", [SWAPPED, DROPPED, FORGOTTEN]),
    (scenarios.overwrite_their_rows, "hashed", [SPILLED, ENQUEUED, ROWS_REMOVED, CLEARED, SPILL_REMOVED]),
    (scenarios.repair, "direct", [ENQUEUED, CLEARED]),
    (scenarios.restart, "direct", [DROPPED, FORGOTTEN]),
    (scenarios.replay, "file", [SPILLED, ENQUEUED, FINISHED]),
    (scenarios.sync, "direct", [ENQUEUED, ROWS_REMOVED, CLEARED, WRITTEN, RECORD_STORED, FINISHED]),
    (scenarios.copy_into, "direct", [ENQUEUED, GRANTED, WRITTEN, FINISHED]),
]


def kills_for(labels, steps, target):
    """Return a trap for each place at which one of the steps was taken. Every step must have been."""
    patterns = filter(None, (step.get(target) if isinstance(step, dict) else step for step in steps))
    met = {pattern: [label for label in labels if re.search(pattern, label)] for pattern in patterns}
    assert all(met.values()), f"never met: {[pattern for pattern in met if not met[pattern]]} in {labels}"
    # A step's second turn comes inside a slice, or between the two renames of a swap.
    chosen = dict.fromkeys(label for found in met.values() for label in found)
    return [Trap("SIGKILL", re.escape(label), nth=min(labels.count(label), 2)) for label in chosen]


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(
    ("scenario", "route", "steps"), SWEEPS, ids=[f"{each[0].__name__}, {each[1]}" for each in SWEEPS]
)
def test_a_kill_at_each_step_costs_no_row(forks, server, tmp_path_factory, target, scenario, route, steps):
    def run_with(trap):
        world = World(forks, server if target == "server" else None, tmp_path_factory.mktemp("step"), route)
        job = scenario(world)
        return world, job, world.start(*job.arguments, trap=trap)

    for trap in kills_for(run_with(Trap("trace"))[2].expect(0).steps, steps, target):
        world, job, command = run_with(trap)
        command.expect(KILLED)
        world.start(*job.arguments).expect(0)
        assert (world.verdict(job.expected), world.destination.tables()) == (Verdict(), [TABLE]), trap
