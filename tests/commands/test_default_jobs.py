"""The default number of jobs fits the memory limit of a container."""

import pytest

from ddbmigrate.pipeline import executor


@pytest.mark.parametrize(("limit", "jobs"), [(256 << 20, 1), (1 << 30, 2), (2**63 - 4096, 16), ("max", 16)])
def test_a_small_container_on_a_large_machine(tmp_path, monkeypatch, limit, jobs):
    (tmp_path / "memory.max").write_text(f"{limit}\n")
    monkeypatch.setattr(executor, "MEMORY_LIMIT_FILES", [tmp_path / "absent", tmp_path / "memory.max"])
    monkeypatch.setattr(executor, "cores", lambda: 64)
    assert executor.default_jobs() == jobs
