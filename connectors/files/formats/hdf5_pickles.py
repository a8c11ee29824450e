"""Attributes and objects as PyTables stores them. Many are pickles, which are decoded and never run."""

import io
import pickle
from typing import Any

import numpy as np


class Inert:
    """Stands for every class and function that a pickle names. It only keeps the state that it is given."""

    state: Any = None

    def __init__(self, *arguments: object) -> None:
        pass

    def __call__(self, *arguments: object) -> "Inert":
        return self

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _InertUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> type:
        return type("Inert", (Inert,), {})


def unpickled(data: bytes) -> Any:
    try:
        return _InertUnpickler(io.BytesIO(data), encoding="latin-1").load()
    except Exception as error:
        raise ValueError(f"a pickle in it is more than plain data ({type(error).__name__})") from None


def attribute_of(node: Any, name: str) -> Any:
    value = node.attrs.get(name)
    if isinstance(value, bytes):
        is_pickle = value.endswith(b".") and (value == b"N." or b"\n" in value or value[0] in b"(\x80")
        return unpickled(value) if is_pickle else value.decode()
    return None if type(value).__name__ == "Empty" else value


def flag_of(node: Any, name: str) -> bool:
    """h5py cannot convert PyTables' booleans, so the byte is read as it is stored."""
    if name not in node.attrs:
        return False
    attribute, value = node.attrs.get_id(name), np.zeros((), np.uint64)
    if attribute.shape != () or attribute.get_type().get_size() > value.itemsize:
        raise ValueError(f"its attribute {name} is not a boolean")
    attribute.read(value, attribute.get_type())
    return bool(value)
