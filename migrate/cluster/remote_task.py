"""While a task runs on a worker, the calling process answers its requests here."""

from collections.abc import Sequence
from pathlib import Path

from msgspec import Struct, field

from ddbmigrate.cluster.leases import Lease
from ddbmigrate.cluster.packing import Packer
from ddbmigrate.cluster.worker_checks import SharedPath
from ddbmigrate.connectors.disk import sync
from ddbmigrate.writing.coordinator import Coordinator


class RemoteTask(Struct):
    """A worker calls these methods for one task, and passes the name of its attempt first."""

    packed: bytes
    packer: Packer
    places: Sequence[SharedPath]
    lease: Lease = field(default_factory=Lease)

    def task(self, _: str) -> tuple[Sequence[SharedPath], bytes]:
        return self.places, self.packed

    def shared(self, _: str, number: int) -> bytes:
        return self.packer.shared(number)

    def method(self, attempt: str, number: int, name: str, *arguments: object) -> object:
        owner = self.packer.objects[number]
        if not isinstance(owner, Coordinator):
            return getattr(owner, name)(*arguments)
        with self.lease.held_by(attempt, begins=name == "begin"):
            return getattr(owner, name)(*arguments)

    def keep_first(self, _: str, draft: Path, path: Path) -> None:
        """Move `draft` to `path`, unless an earlier attempt has already made that file.

        Two readings of a live source can differ, and the journal may already count rows of the first.
        """
        with self.lease.in_force():
            if not path.exists():
                draft.replace(path)
                sync(path.parent)
