"""Rows for an IOTANY column are split by type, since an insert holds values of only one.

A point's first value fixes its type.
"""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ddbmigrate.connectors.source import WHOLE_ROW, Batch
from ddbmigrate.connectors.streams.columns import infer_type
from ddbmigrate.connectors.streams.inbox import Inbox
from ddbmigrate.mappings.buffers import Positions
from ddbmigrate.mappings.convert import render
from ddbmigrate.mappings.flaws import Flaw
from ddbmigrate.mappings.kinds import Kind
from ddbmigrate.mappings.records import replace
from ddbmigrate.mappings.types import BOOL, DOUBLE, LONG, STRING, DdbType
from ddbmigrate.pipeline.table_plan import TablePlan

POINT_TYPES = (DOUBLE, LONG, BOOL, STRING)


def with_value_type(plan: TablePlan, value_type: DdbType) -> TablePlan:
    name = plan.design.iotany or ""
    columns = tuple(replace(c, type=value_type) if c.name == name else c for c in plan.columns)
    return replace(plan, columns=columns, design=plan.design.with_types({name: value_type}))


class PointTypes:
    def __init__(self, inbox: Inbox) -> None:
        self._inbox = inbox
        self._types = inbox.facts("points")

    def split(self, batch: Batch, keys: list[pa.Array], field: str, cells: list[Any]) -> dict[str, Batch]:
        """Split a batch by the type of each row's point. The `keys` columns identify the point."""
        texts = [render(key).fill_null("") for key in keys]
        points = pc.dictionary_encode(pc.binary_join_element_wise(*texts, "\x1f"))
        names, codes = points.dictionary.to_pylist(), points.indices.to_numpy()
        if not self._types.keys() >= set(names):
            self._learn(names, codes, field, cells)
        types = np.array([self._types.get(name, "") for name in names])[codes]
        bad = [flaw.rows for flaw in batch.flaws.get(WHOLE_ROW, ())]
        if len(untyped := np.setdiff1d(np.flatnonzero(types == ""), np.concatenate([*bad, []]))):
            problem = "without a value, before the first that gives its point a type"
            flaw = Flaw(Kind.MALFORMED, problem, untyped)
            batch = Batch(batch.data, {**batch.flaws, WHOLE_ROW: [*batch.flaws.get(WHOLE_ROW, ()), flaw]})
        types = np.where(types == "", str(STRING), types)
        return {str(name): batch.at(np.flatnonzero(types == name)) for name in np.unique(types)}

    def _learn(self, names: list[str], codes: Positions, field: str, cells: list[Any]) -> None:
        values: dict[str, list[Any]] = {}
        for code, cell in zip(codes.tolist(), cells, strict=False):
            if cell is not None and names[code] not in self._types:
                values.setdefault(names[code], []).append(cell)
        if new := {name: str(_type_of(field, found)) for name, found in values.items()}:
            self._inbox.save_facts("points", new)
            self._types |= new


def _type_of(field: str, cells: list[Any]) -> DdbType:
    if type(cells[0]) is int:  # declared so by the protocol, where JSON's 20 may be followed by 20.5
        return LONG
    found = infer_type(field, cells)
    return found if found in POINT_TYPES else STRING
