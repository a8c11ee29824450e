"""A call's value or error travels as bytes, since Dask would log an error and show it on its dashboard."""

import pickle
import traceback
from collections.abc import Callable
from typing import Any

import cloudpickle

from ddbmigrate.mappings.errors import MigrateError


def capture(action: Callable[[], object]) -> bytes:
    try:
        return cloudpickle.dumps((action(), None))
    except (MigrateError, OSError) as error:
        return pickle.dumps((None, error))
    except Exception as error:  # a library's own error may not pickle
        stand_in = RuntimeError(f"{type(error).__name__}: {error}")
        stand_in.add_note(traceback.format_exc())
        return pickle.dumps((None, stand_in))


def unwrap(outcome: bytes) -> Any:
    value, error = pickle.loads(outcome)
    if error is not None:
        raise error
    return value
