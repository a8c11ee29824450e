"""JSON Lines whose records all have the first one's keys and no nesting, read a column at a time."""

import json
import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ddbmigrate.connectors.files.formats import json_kernels as kernels
from ddbmigrate.connectors.files.formats.cells import Column, Flat
from ddbmigrate.connectors.files.formats.documents import KeyNames
from ddbmigrate.connectors.files.formats.typed_cells import column_of_cells, join
from ddbmigrate.connectors.files.inference.profile import NUMBERS, STRINGS, Form
from ddbmigrate.mappings.buffers import Numbers, null_mask, pooled
from ddbmigrate.mappings.compiled import run

_STRING = rb'"(?:[^"\\\r\n]++|\\.)*+"'
_MEMBER = re.compile(rb"( *[{,] *(%b): *)(?:%b|[-+.\w]+)" % (_STRING, _STRING))
_END = re.compile(rb" *\} *\r?\n")


def read_flat(block: bytes, names: KeyNames) -> Flat | None:
    """`block` is whole lines. None unless each is spelt as the first is, but for its values."""
    members, position = [], 0
    while member := _MEMBER.match(block, position):
        members.append(member)
        position = member.end()
    leads, end = [member[1] for member in members], _END.match(block, position)
    if [lead.lstrip()[:1] for lead in leads] != [b"{", *[b","] * (len(leads) - 1)] or not end:
        return None
    text, width, edges = (
        join([block]),
        len(leads),
        np.cumsum([0, *map(len, leads), len(end[0])], dtype=np.int64),
    )
    most_rows = len(block) // (int(edges[-1]) + width)
    cells, kinds = pooled((width, most_rows), np.int64), np.zeros((width, kernels.KINDS), np.int64)
    rows = run(
        kernels.split_members, text, len(block), join([*leads, end[0]]), edges, width, most_rows, cells, kinds
    )
    if rows == kernels.FAILED:
        return None
    try:
        keys = [json.loads(member[2].decode(), strict=False) for member in members]
        if len(set(keys)) < width:
            return None
        each = zip(keys, cells, kinds.tolist(), names.forms(keys), strict=True)
        columns = {key: _column(text, own[:rows], counts, form) for key, own, counts, form in each}
    except ValueError:  # the general path says what is wrong with the text or its escapes
        return None
    return Flat(rows, columns)


def _column(text: Numbers, cells: Numbers, kinds: list[int], form: Form) -> Column:
    has_escapes = kinds[kernels.ESCAPED_STRING]
    said = NUMBERS if kinds[kernels.FRACTION] else None if kinds[kernels.BARE] else STRINGS
    values, said = column_of_cells(
        text, cells, kinds[kernels.NULL], Form.TEXT if has_escapes else form, said=said
    )
    if has_escapes:
        listed = pc.binary_join(pa.ListArray.from_arrays([0, len(values)], values.fill_null("")), '","')
        values = pa.array(json.loads(f'["{listed[0].as_py()}"]'), pa.string(), mask=null_mask(values))
    return values, said
