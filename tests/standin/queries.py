"""select, exec and delete. `evaluate(node, rows)` gives an expression's value over a table's rows."""

import numpy as np

from tests.standin.casts import cast, comparable
from tests.standin.operators import truth
from tests.standin.parser import walk
from tests.standin.storage import StoredTable, require
from tests.standin.values import (
    SCALAR,
    Table,
    Type,
    Vector,
    group_codes,
    group_rows,
    join_tables,
    join_vectors,
    null_vector,
    scalar,
)

AGGREGATES = ("count", "sum", "avg", "min", "max")
_COUNT = [[("call", "count", [], {}), None]]
_MAY_MATCH = {
    "==": lambda low, high, value: low <= value <= high,
    "<": lambda low, high, value: low < value,
    "<=": lambda low, high, value: low <= value,
    ">": lambda low, high, value: high > value,
    ">=": lambda low, high, value: high >= value,
}


def select(session, query, evaluate):
    node = session.node
    source = evaluate(query.source)
    if isinstance(source, Table):
        rows, source = source, StoredTable("", source.take(slice(0)), "memory")
        source.put((), rows)
    require(isinstance(source, StoredTable), "The FROM clause must return a table")
    if source.database:
        session.require_right("read table", source)
    if query.is_exec and query.items == _COUNT and not (query.where or query.groups or source.levels):
        rows = source.rows_in(())  # as below, but sooner: a load of many tables asks this twice for each
        node.on_query(session, rows.only([_narrowest(source.shape)]), True)
        return scalar(node.choose(node.settings.count_type, "INT", "LONG"), rows.count)
    items = query.items or [(("name", name), None) for name in source.shape.names]
    used = {each[1].lower() for each in walk([items, query.groups, query.order]) if each[0] == "name"}
    names = [name for name in source.shape.names if name.lower() in used] or [_narrowest(source.shape)]
    keys, matches = _scan(session, source, query.where, evaluate)
    parts = [source.rows_in(key).only(names).take(matches(source.rows_in(key))) for key in keys]
    rows = join_tables([source.shape.only(names), *parts])
    aggregated = any(_is_aggregate(expression) for expression, _ in items)
    settings = node.settings
    node.on_query(session, rows, aggregated)
    if query.groups or aggregated:
        is_known = settings.counts_by_partition or not _uses_partition(query.where)
        require(is_known, "The function partition is not supported in this query")
        if query.is_exec and source.levels and not keys and settings.empty_count != "zero":
            return scalar("INT", None) if settings.empty_count == "null" else null_vector(Type("INT"), 0)
        result = _summarise(node, rows, items, query.groups, evaluate, len(keys) if source.levels else 1)
        rows = result
    else:
        require(
            len(rows) <= (settings.max_result_rows or len(rows)), "Failed to merge results: Out of memory"
        )
        if source.engine not in (None, "OLAP"):
            rows = rows.take(node.order(len(rows)))
        columns = [_column(evaluate(expression, rows), len(rows)) for expression, _ in items]
        result = Table([_title(*item) for item in items], columns, rows.weights)
    if query.order:
        ranks = [_ranks(evaluate(key, rows)) * (-1 if descending else 1) for key, descending in query.order]
        result = result.take(np.lexsort(ranks[::-1]))
    if query.limit is not None:
        result = result.take(slice(query.offset, query.offset + query.limit))
    if query.is_exec and len(result.columns) == 1 and result.weights is None:
        return result.columns[0].item(0) if aggregated else result.columns[0]
    return result


def delete(session, table, where, evaluate):
    require(isinstance(table, StoredTable), "Can only delete from a stored table")
    require(table.kind != "stream", "Rows cannot be deleted from a stream table")
    session.require_right("delete from table", table)
    require(not _uses_partition(where), "The manual shows partition() only in a select")
    keys, matches = _scan(session, table, where, evaluate)

    def remaining(key):
        rows = table.rows_in(key)
        kept = np.ones(len(rows), bool)
        kept[matches(rows)] = False
        return rows.take(kept)

    session.commit(table, [key for key in keys if len(remaining(key)) < len(table.rows_in(key))], remaining)


def _uses_partition(where):
    return any(term[:2] == ("call", "partition") for term in _conjuncts(where))


def _narrowest(shape):
    widths = [(column.type.array, column.data.itemsize) for column in shape.columns]
    return shape.names[widths.index(min(widths))]


def _conjuncts(terms):
    for term in terms:
        yield from _conjuncts(term[2:]) if term[:2] == ("binary", "and") else [term]


def _scan(session, table, where, evaluate):
    """The partitions that a query touches, and a function that finds a partition's matching rows."""
    require(not table.dropped, f"table file does not exist: {table.path}.tbl")
    keys, conditions = sorted(table.partitions), []
    for term in _conjuncts(where):
        if term[:2] == ("call", "partition"):
            keys = _named_partitions(table, keys, term[2], evaluate)
        else:
            truth(evaluate(term, table.shape))  # a bad condition fails even where there are no rows
            conditions.append(term)
            keys = _prune(table, keys, term, evaluate, session.node.settings.release)
    limit = session.node.settings.max_partitions_per_query
    require(
        len(keys) <= limit,
        f"The number of partitions [{len(keys)}] relevant to the query is too large. RefId:S02039",
    )

    def matches(rows):
        mask = np.ones(len(rows), bool)
        for condition in conditions:
            mask &= truth(evaluate(condition, rows))
        return slice(None) if mask.all() else mask

    return keys, matches


def _named_partitions(table, keys, arguments, evaluate):
    column, wanted = arguments
    names = [name.lower() for name in table.partition_columns]
    require(column[0] == "name" and column[1].lower() in names, "partition() needs a partitioning column")
    depth = names.index(column[1].lower())
    selected = table.levels[depth].selected(evaluate(wanted))
    return [key for key in keys if key[depth] in selected]


def _prune(table, keys, term, evaluate, release):
    if term[0] != "binary" or term[1] not in (*_MAY_MATCH, "in") or term[2][0] != "name":
        return keys
    _, sign, (_, name), bound = term
    if name not in table.partition_columns or any(each[0] == "name" for each in walk(bound)):
        return keys
    kind, values = table.shape.column(name).type, evaluate(bound)
    if kind.category != values.type.category or kind.category == "binary" or values.nulls.any():
        return keys
    if kind.name == "NANOTIMESTAMP" and release < (2, 0, 10, 4):
        return keys
    may_match, cells = _MAY_MATCH.get(sign, _MAY_MATCH["=="]), values.cells()
    return [
        key for key in keys if any(may_match(*table.partitions[key].bounds(name), cell) for cell in cells)
    ]


def _is_aggregate(expression):
    return expression[0] == "call" and expression[1] in AGGREGATES


def _title(expression, alias):
    if alias or expression[0] == "name":
        return str(alias or expression[1])
    require(expression[0] == "call", "This column needs a name: add `as name`")
    return "_".join([expression[1], *(each[1] for each in expression[2] if each[0] == "name")])


def _column(value, rows):
    require(isinstance(value, Vector), "A column must be a vector")
    return value.take(np.zeros(rows, int)) if value.form == SCALAR else value


def _ranks(column):
    return np.unique(comparable(column)[0], return_inverse=True)[1]


def _summarise(node, rows, items, groups, evaluate, partitions):
    keys = [_column(evaluate(expression, rows), len(rows)) for expression, _ in groups]
    names = [_title(*group) for group in groups]
    members, columns = [slice(None)], []
    if keys:
        members = node.shuffled(group_rows(group_codes([key.data for key in keys])))
        columns = [key.take(np.array([each[0] for each in members], int)) for key in keys]
    count_type = node.choose(node.settings.count_type, "INT", "LONG")
    for expression, alias in items:
        if not _is_aggregate(expression):
            require(_title(expression, alias) in names, "A selected column must be aggregated or grouped by")
            continue
        _, function, arguments, _ = expression
        if arguments:
            require(rows.weights is None, "These rows were counted, and their values were not kept")
            values = evaluate(arguments[0], rows)
            if values.form == SCALAR:  # count(1) is taken once in each partition
                values = _column(values, partitions)
            found = [_aggregate(function, values.take(each), count_type) for each in [slice(0), *members]]
        else:
            counted = rows.only(rows.names[:1])
            found = [scalar(count_type, counted.take(each).count) for each in [slice(0), *members]]
        names.append(_title(expression, alias))
        columns.append(join_vectors(found).take(slice(1, None)))  # the first only gives the type
    return Table(names, columns)


def _aggregate(function, values, count_type):
    require(not values.type.array, f"{function} of an array vector is not supported")
    values = values.take(~values.nulls)
    if function == "count":
        return scalar(count_type, len(values))
    if function in ("min", "max"):
        if not len(values):
            return null_vector(values.type, 1)
        return values.item((np.argmin if function == "min" else np.argmax)(comparable(values)[0]))
    whole = function == "sum" and values.type.category in ("logical", "integral")
    data = cast(values, Type("LONG" if whole else "DOUBLE")).data
    total = (data.sum() if function == "sum" else data.mean()) if len(data) else None
    return scalar("LONG" if whole else "DOUBLE", total)
