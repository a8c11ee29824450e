"""Conversions between types, with the server's silent rounding, wrapping and overflow."""

from dataclasses import replace
from decimal import ROUND_DOWN, ROUND_HALF_UP, Context, Decimal

import numpy as np

from tests.standin.values import DIGITS, ServerError, Type, Vector, null_vector, objects

_DAY = 86_400 * 10**9
_INSTANT_NANOS = {
    "DATE": _DAY,
    "DATEHOUR": 3600 * 10**9,
    "DATETIME": 10**9,
    "TIMESTAMP": 10**6,
    "NANOTIMESTAMP": 1,
}
_CLOCK_NANOS = {"MINUTE": 60 * 10**9, "SECOND": 10**9, "TIME": 10**6, "NANOTIME": 1}
MONTH_OF_EPOCH = 1970 * 12
NUMERIC = ("logical", "integral", "floating", "decimal")
_WHOLE = (Type("INT"), Type("LONG"))
_EXACT = Context(prec=400)


def cast(column, target, rounding="round"):
    source = column.type
    if source == target:
        return column
    if source.name == "VOID":
        return replace(null_vector(target, len(column)), form=column.form)
    if source.array != target.array:
        raise _no_cast(source, target)
    if source.category == target.category and source.category in ("literal", "binary"):
        return replace(column, type=target)
    nulls = column.nulls
    with np.errstate(all="ignore"):
        if source.category == "temporal" and target.category == "temporal":
            data = _retime(np.where(nulls, 0, column.data).astype(np.int64), source, target)
        elif source.category in NUMERIC and target.category == "decimal":
            return replace(column, type=target, data=decimal_data(decimals(column), target, rounding))
        elif source.category == "decimal" and target.category in NUMERIC:
            data = np.array([float(number or 0) for number in decimals(column)])
        elif (
            "integral" in (source.category, target.category)
            and "temporal"
            in (
                source.category,
                target.category,
            )
        ) or (source.category in NUMERIC and target.category in NUMERIC):
            data = column.data
        else:
            raise _no_cast(source, target)
        if target.category == "logical":
            data = data != 0
        elif data.dtype.kind == "f" and target.category == "integral":
            nulls = nulls | ~np.isfinite(data)
            data = np.trunc(data + np.copysign(0.5, data)).astype(np.int64)
        converted = data.astype(target.dtype)
    if target.category == "floating":
        nulls = nulls | (np.isinf(converted) & np.isfinite(data))
    converted[nulls] = target.null
    return replace(column, type=target, data=converted)


def _no_cast(source, target):
    return ServerError(f"Failed to convert {source} to {target}")


def _retime(ticks, source, target):
    name = source.name
    if name == "MONTH":
        name, ticks = "DATE", (ticks - MONTH_OF_EPOCH).view("M8[M]").astype("M8[D]").view(np.int64)
    if name in _CLOCK_NANOS and target.name not in _CLOCK_NANOS:
        raise _no_cast(source, target)
    units = _INSTANT_NANOS | _CLOCK_NANOS
    have, want = units[name], units.get(target.name, _DAY)
    if target.name in _CLOCK_NANOS:
        ticks = ticks % (_DAY // have)
    ticks = ticks // (want // have) if want >= have else ticks * (have // want)
    if target.name == "MONTH":
        return ticks.view("M8[D]").astype("M8[M]").view(np.int64) + MONTH_OF_EPOCH
    return ticks


def decimals(column):
    """The numbers of a numeric column, exactly, with None for NULL."""
    cells = column.data.tolist()
    if column.type.name == "DECIMAL128":
        cells = [int.from_bytes(cell, "little", signed=True) for cell in cells]
    return [
        None if null else Decimal(repr(cell)).scaleb(-column.type.scale, _EXACT)
        for cell, null in zip(cells, column.nulls, strict=True)
    ]


def decimal_data(numbers, target, rounding="round"):
    mode = ROUND_DOWN if rounding == "trunc" else ROUND_HALF_UP
    data = null_vector(target.element, len(numbers)).data
    for row, number in enumerate(numbers):
        if number is not None and number.is_finite():
            unscaled = int(number.scaleb(target.scale, _EXACT).to_integral_value(mode))
            if abs(unscaled) >= 10 ** DIGITS[target.name]:
                raise ServerError("Decimal math overflow. RefId:S05003")
            wide = target.name == "DECIMAL128"
            data[row] = unscaled.to_bytes(16, "little", signed=True) if wide else unscaled
    return data


def comparable(*columns):
    """Arrays that compare as the columns do on the server, where NULL is the least value."""
    if all(column.type in _WHOLE for column in columns) and not any(column.nulls.any() for column in columns):
        return [column.data for column in columns]
    kinds = {column.type for column in columns} - {Type("VOID")}
    categories = {kind.category for kind in kinds}
    if any(kind.array for kind in kinds) or "mixed" in categories:
        raise ServerError("Array vectors and IOTANY columns cannot be compared")
    if "decimal" in categories and categories <= set(NUMERIC):
        least = Decimal("-Infinity")
        return [objects([least if each is None else each for each in decimals(one)]) for one in columns]
    if len(kinds) == 1 or categories in ({"literal"}, {"binary"}):
        common = kinds.pop()
    elif categories <= set(NUMERIC):
        common = Type("DOUBLE" if "floating" in categories else "LONG")
    else:
        # The manual contradicts itself on mixed temporal comparisons, so none is accepted.
        raise ServerError(f"Cannot compare {' with '.join(str(column.type) for column in columns)}")
    arrays = [cast(column, common).data for column in columns]
    if common.category == "binary":
        return [objects([cell[::-1] for cell in data.tolist()]) for data in arrays]
    return arrays


def for_column(column, name, target, in_memory, rounding):
    """What a write makes of `column` on its way into a column of type `target`."""
    source = column.type
    if target.name == "IOTANY":
        return _tagged(column, name)
    accepted = {target.category, "void"}
    if target.category in ("floating", "decimal") or (in_memory and target.category == "integral"):
        accepted |= {"integral", "floating"}
    if source.category not in accepted or source.array != target.array:
        raise _wrong_type(name, target, source)
    return cast(column, target, rounding)


def _tagged(column, name):
    source = column.type
    if source.name == "IOTANY":
        return column
    holdable = source.category in ("logical", "integral", "floating") or source.name in ("SYMBOL", "STRING")
    if source.array or not holdable:
        raise _wrong_type(name, "IOTANY", source)
    return Vector(Type("IOTANY"), objects([(source.name, cell) for cell in column.cells()]))


def _wrong_type(name, expected, actual):
    return ServerError(
        f"The column [{name}] expects type of {expected}, but the actual type is {actual}. RefId:S05004"
    )
