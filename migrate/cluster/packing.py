"""Pickling a task decides what stays in the calling process, and what each worker gets only once."""

import io
import pickle
import threading
from collections.abc import Callable
from functools import cache
from typing import Any, Literal

import cloudpickle

from ddbmigrate.connectors.source import Local, Source, SourceTable
from ddbmigrate.connectors.target import Target
from ddbmigrate.mappings.records import replace
from ddbmigrate.pipeline.executor import Executor, RateLimit, log
from ddbmigrate.pipeline.inputs import Input
from ddbmigrate.pipeline.table_plan import TablePlan
from ddbmigrate.writing.coordinator import Coordinator
from ddbmigrate.writing.sending import Writers

# A "shared" object is sent once to each worker that needs it. The others stay in the calling process.
_Kind = Literal["executor", "proxy", "shared"]
Reference = tuple[_Kind, int]

_SHARED = (Input, SourceTable, TablePlan, Writers)  # they grow with the table, or hold connections


class Packer:
    """This packs the tasks of one phase only, since sources and plans can change between phases."""

    def __init__(self) -> None:
        self.objects: dict[int, Any] = {}  # by id, which holding them keeps unique
        self._connectors = set[int]()
        self._packed: dict[int, bytes] = {}
        self._sendable: dict[tuple[int, str], bool] = {}
        self._lock = threading.RLock()

    def pack(self, value: object) -> bytes:
        file = io.BytesIO()
        _Pickler(file, lambda part: None if part is value else self._reference(part)).dump(value)
        return file.getvalue()

    def shared(self, number: int) -> bytes:
        with self._lock:
            if number not in self._packed:
                self._packed[number] = self.pack(self._for_workers(self.objects[number]))
            return self._packed[number]

    def can_send(self, source: Source, table: SourceTable) -> bool:
        """Tell whether workers can read a table. Otherwise the tasks that do are run in this process."""
        with self._lock:
            if (key := (id(source), table.name)) not in self._sendable:
                reason = source.why_local(table) if isinstance(source, Local) else None
                if reason := reason or self._why_unpicklable(source, table):
                    log.info("%s is read by this process, since %s", table.name, reason)
                self._sendable[key] = not reason
            return self._sendable[key]

    def _why_unpicklable(self, source: Source, table: SourceTable) -> str | None:
        self._connectors.add(id(source))
        try:
            for value in (source, table):
                self._reference(value)
                self.shared(id(value))
        except (pickle.PicklingError, TypeError):
            return "it cannot be sent to a worker"
        return None

    def _reference(self, value: object) -> Reference | None:
        kind = "shared" if id(value) in self._connectors else _kind_of(type(value))  # type: ignore[arg-type]
        if kind is None:
            return None
        self.objects[id(value)] = value
        return kind, id(value)

    def _for_workers(self, value: Any) -> object:
        if not isinstance(value, Input):
            return value
        # A task that only reads spill files must not drag a source along that cannot travel.
        if self.can_send(value.source, value.table):
            return replace(value)
        left_out: dict[str, Any] = {"source": None, "rules": None}
        return replace(value, table=replace(value.table, handle=None), **left_out)


@cache
def _kind_of(cls: type) -> _Kind | None:
    if issubclass(cls, _SHARED) or hasattr(cls, Target.fence.__name__):
        return "shared"
    if issubclass(cls, Executor):
        return "executor"
    return "proxy" if issubclass(cls, Coordinator | RateLimit) else None


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """This pickles some objects as references. `persistent_id` would be called for every string too."""

    def __init__(self, file: io.BytesIO, reference: Callable[[object], Reference | None]) -> None:
        super().__init__(file)
        self._reference = reference

    def reducer_override(self, value: object) -> Any:
        if reference := self._reference(value):
            return _referred_to, (reference,)
        return super().reducer_override(value)


def _referred_to(reference: Reference) -> object:
    raise pickle.UnpicklingError("a packed task must be opened by `unpack`")


def unpack(packed: bytes, resolve: Callable[[Reference], object]) -> Any:
    class Unpickler(pickle.Unpickler):
        def find_class(self, module: str, name: str) -> Any:
            is_reference = (module, name) == (__name__, _referred_to.__name__)
            return resolve if is_reference else super().find_class(module, name)

    return Unpickler(io.BytesIO(packed)).load()
