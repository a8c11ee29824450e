"""The self-test's trials of whether values survive."""

import math
from collections.abc import Mapping
from contextlib import closing
from importlib.util import find_spec

import numpy as np
import pyarrow as pa

from ddbmigrate.connectors.dolphindb import scripts
from ddbmigrate.connectors.dolphindb.checks import Verdict, expect
from ddbmigrate.connectors.dolphindb.connection import MIN_BLOCK_ROWS
from ddbmigrate.connectors.dolphindb.decode import Vector
from ddbmigrate.connectors.dolphindb.encode import encode_table
from ddbmigrate.connectors.dolphindb.link import survives_compression
from ddbmigrate.connectors.dolphindb.rows import typed
from ddbmigrate.connectors.dolphindb.samples import EVERY_TYPE, LITERALS, edge_values, same_values
from ddbmigrate.connectors.dolphindb.scratch import (
    Scratch,
    append,
    expect_described,
    keyed_design,
    keyed_rows,
    read_back,
)
from ddbmigrate.connectors.dolphindb.sdk import sdk_session
from ddbmigrate.mappings.convert import convert
from ddbmigrate.mappings.design import Column, Engine, TableDesign
from ddbmigrate.mappings.errors import MigrateError
from ddbmigrate.mappings.records import replace
from ddbmigrate.mappings.types import DOUBLE, FLOAT, INT, LONG, STRING, SYMBOL, DdbType

Values = Mapping[DdbType, pa.Array]


def _store(scratch: Scratch, engine: Engine, name: str, values: Values) -> TableDesign:
    columns = (Column(f"c{number}", ddb_type) for number, ddb_type in enumerate(values))
    design = scratch.create(keyed_design(engine, name, *columns))
    rows = keyed_rows(design, *values.values())
    expect(append(scratch.target, design, rows), rows.num_rows, "rows stored")
    return design


def _stored(scratch: Scratch, engine: Engine, name: str, values: Values) -> Values:
    design = _store(scratch, engine, name, values)
    expect_described(scratch.target, design)
    return dict(zip(values, list(read_back(scratch.target, design).values())[2:], strict=True))


def _compare(found: Values, sent: Values) -> Verdict:
    if changed := [str(each) for each in sent if not same_values(found[each], sent[each])]:
        return "failed", f"values changed in {', '.join(changed)}"
    return "ok", f"{len(sent)} types came back unchanged"


def _literal_values() -> Values:
    types = {DdbType.parse(name): value for name, (_, value) in LITERALS.items()}
    return {ddb_type: pa.array([value], ddb_type.arrow) for ddb_type, value in types.items()}


def literals(scratch: Scratch) -> Verdict:
    """Pins the decoder to the server's own reading, so that two opposite faults cannot cancel."""
    for (literal, _), (ddb_type, expected) in zip(LITERALS.values(), _literal_values().items(), strict=True):
        expect(scratch.target.server.run(literal), Vector(ddb_type, expected).plain()[0], literal)
    return "ok", f"{len(LITERALS)} literals mean what ddbmigrate takes them to"


def round_trip(engine: Engine, scratch: Scratch) -> Verdict:
    types = [t for t in EVERY_TYPE if engine != "OLAP" or not (t.is_array or t.family == "blob")]
    sent = {ddb_type: edge_values(ddb_type) for ddb_type in types}
    scratch.target.rehearse(keyed_design(engine, "edges", *(Column("c", each) for each in types)))
    return _compare(_stored(scratch, engine, "edges", sent), sent)


def iotany(scratch: Scratch) -> Verdict:
    for ddb_type in (DOUBLE, LONG, STRING):
        design = keyed_design("IOTDB", f"any_{ddb_type}", Column("reading", ddb_type))
        design = scratch.create(replace(design, iotany="reading", compression={"ts": "delta"}))
        sent = edge_values(ddb_type)
        append(scratch.target, design, keyed_rows(design, sent))
        described = scratch.target.describe(design.database, design.name)
        expect(described and described.iotany, "reading", "the IOTANY column")
        expect(read_back(scratch.target, design)["reading"].to_pylist(), sent.to_pylist(), str(ddb_type))
    return "ok", "DOUBLE, LONG and STRING values came back unchanged"


def nan_and_infinity(scratch: Scratch) -> Verdict:
    special = [math.nan, math.inf, -math.inf, -0.0]
    for engine in ("OLAP", "TSDB"):
        sent = {each: pa.array(special, each.arrow) for each in (FLOAT, DOUBLE)}
        for ddb_type, found in _stored(scratch, engine, "special", sent).items():
            expect(repr(found.to_pylist()), repr(special), f"{ddb_type} on {engine}")
    return "ok", "NaN, both infinities and -0.0 are stored as they are"


def empty_arrays(scratch: Scratch) -> Verdict:
    rows = [[], [None], [1], []]
    found = _stored(scratch, "TSDB", "empty", {INT.array: pa.array(rows, INT.array.arrow)})
    expect(found[INT.array].to_pylist(), rows, "array rows")
    return "ok", "an empty row stays empty"


def large_batch(scratch: Scratch) -> Verdict:
    """Enough rows for several array blocks on the way in, and several fetches on the way out."""
    numbers = pa.array(np.arange(70_000, dtype=np.int32))
    sent = {
        INT.array: pa.ListArray.from_arrays(np.arange(len(numbers) + 1, dtype=np.int32), numbers),
        SYMBOL: pa.array(np.arange(len(numbers)) % 100).cast(pa.string()).dictionary_encode(),
        DdbType("BLOB"): numbers.cast(pa.string()).cast(pa.binary()),
    }
    status, detail = _compare(_stored(scratch, "TSDB", "large", sent), sent)
    return status, f"{len(numbers):,} rows: {detail}"


def compression(scratch: Scratch) -> Verdict:
    with closing(scratch.target.server.connect()) as connection:
        expect(survives_compression(connection), True, "compressed rows come back unchanged")
        for ddb_type in EVERY_TYPE:
            sent = pa.concat_arrays([edge_values(ddb_type)] * 20)
            connection.upload(
                scripts.PROBE, encode_table(pa.record_batch({"a": sent}), [ddb_type], True), True
            )
            blocks = connection.blocks(scripts.READ_PROBE, MIN_BLOCK_ROWS, True)
            found = pa.concat_arrays([typed(block.columns["a"], ddb_type, "") for block in blocks])
            expect(same_values(sent, found), True, f"compressed {ddb_type} values come back unchanged")
    return "ok", "every type goes there and back compressed"


def sdk_read_back(scratch: Scratch) -> Verdict:
    """Only plain values, because the SDK changes some extreme ones."""
    if not find_spec("dolphindb"):
        return "skipped", 'the SDK is not installed; it is in the extra "sdk"'
    if scratch.target.server.endpoint.tls:
        return "skipped", "the SDK cannot verify the server's certificate"
    sent = _literal_values()
    design = _store(scratch, "TSDB", "plain", sent)
    query = scripts.select(scratch.target.path(design.database), design.name, design.names[2:], ())
    with closing(sdk_session(scratch.target.server)) as session:
        try:
            frame = session.run(query)
        except RuntimeError as error:
            raise MigrateError(f"the SDK says: {error}") from None
    found = {}
    for ddb_type, name in zip(sent, design.names[2:], strict=True):
        values = pa.array(frame[name].to_numpy())
        if ddb_type.family == "clock":  # The SDK gives a moment on 1970-01-01.
            values = values.cast(pa.time64("ns"))
        found[ddb_type] = convert(values, ddb_type).array
    return _compare(found, sent)
