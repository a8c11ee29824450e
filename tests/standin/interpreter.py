"""Runs a parsed script in a session."""

import inspect
import math
from functools import cache
from typing import NamedTuple

from tests.standin import cluster_calls, logins, queries, shared_calls, table_calls, value_calls
from tests.standin.operators import binary, negate, truth, vector_literal
from tests.standin.parser import QuotedName, walk
from tests.standin.schemes import SCHEME_IDS
from tests.standin.storage import require
from tests.standin.values import DIGITS, TYPES, ServerError, Type, plain, scalar
from tests.standin.wire import as_value

FUNCTIONS = cluster_calls.CALLS | logins.CALLS | shared_calls.CALLS | table_calls.CALLS | value_calls.CALLS
_KNOWN = {*FUNCTIONS, *queries.AGGREGATES, "partition", *DIGITS}
# Constants such as VALUE and INT evaluate to their own names.
_CONSTANTS = {name: name for name in [*TYPES, *SCHEME_IDS, "ALL", "FIRST", "LAST", "SHARED", "VAR"]}
_CONSTANTS |= {"NULL": None, "true": scalar("BOOL", 1), "false": scalar("BOOL", 0)}
_CONSTANTS |= {"pi": scalar("DOUBLE", math.pi), "e": scalar("DOUBLE", math.e)}


@cache
def _check_arguments(name, count, keywords):
    try:
        inspect.signature(FUNCTIONS[name]).bind(*range(count), **dict.fromkeys(keywords))
    except TypeError as error:
        raise ServerError(f"Wrong arguments for the function {name}: {error}") from None


class Function(NamedTuple):
    name: str
    bound: list  # None marks a gap

    def __call__(self, session, *arguments, **keywords):
        require(self.name in FUNCTIONS, f"Syntax Error: [line #1] Cannot recognize the token {self.name}")
        rest = list(arguments)
        filled = [rest.pop(0) if value is None and rest else value for value in self.bound] + rest
        _check_arguments(self.name, 1 + len(filled), tuple(keywords))
        return as_value(FUNCTIONS[self.name](session, *filled, **keywords))

    def __str__(self):
        arguments = ", ".join("" if value is None else str(plain(value)) for value in self.bound)
        return f"{self.name}{{{arguments}}}"


def request_kind(statements):
    nodes = list(walk(statements))
    words = {node[0] for node in nodes} | {
        node[1] for node in nodes if node[0] in ("call", "partial", "name")
    }
    if words & {"tableInsert", "upsert!"}:
        return "insert"
    if words & {"delete", "dropPartition", "truncate"}:
        return "delete"
    return "read" if "select" in words else "other"


class Interpreter:
    def __init__(self, session):
        self.session = session
        # Names are resolved before a script runs, so it cannot use a table that it shares itself.
        self.shared = dict(session.node.shared)

    def run(self, statements):
        for node in walk(statements):
            if node[0] == "call":
                require(node[1] in _KNOWN, f"Syntax Error: [line #1] Cannot recognize the token {node[1]}")
        result = None
        for statement in statements:
            result = self.evaluate(statement)
        return result

    def call(self, statements, arguments):
        """A `function` request, whose name may be a partial application."""
        function = self.run(statements)
        require(isinstance(function, Function), "The request does not name a function")
        return function(self.session, *arguments)

    def lookup(self, name, rows):
        if name in _CONSTANTS and not isinstance(name, QuotedName):
            return _CONSTANTS[name]
        if rows is not None and rows.has(name):
            return rows.column(name)
        for scope in (self.session.variables, self.shared):
            if name in scope:
                return scope[name]
        if rows is not None:
            return rows.column(name)
        require(name in FUNCTIONS, f"Syntax Error: [line #1] Cannot recognize the token {name}")
        return Function(name, [])

    def evaluate(self, node, rows=None):
        if node[0] == "literal":
            return node[1]
        session = self.session

        def each(nodes):
            return [self.evaluate(child, rows) for child in nodes]

        def named(nodes):
            return dict(zip(nodes, each(nodes.values()), strict=True))

        match node:
            case ("name", name):
                return self.lookup(name, rows)
            case ("vector", items):
                return vector_literal(each(items))
            case ("tuple", items):
                return each(items)
            case ("dictionary", entries):
                return named(entries)
            case ("negate", operand):
                return negate(self.evaluate(operand, rows))
            case ("binary", sign, left, right):
                return binary(sign, *each([left, right]))
            case ("array_type", element):
                return f"{self.evaluate(element)}[]"
            case ("call", name, [scale], _) if name in DIGITS:
                return f"{name}({plain(self.evaluate(scale))})"
            case ("call", name, arguments, keywords):
                return Function(name, [])(session, *each(arguments), **named(keywords))
            case ("partial", name, arguments):
                return Function(name, each(arguments))
            case ("select", *_):
                return queries.select(session, node, self.evaluate)
            case ("delete", table, where):
                queries.delete(session, self.evaluate(table), where, self.evaluate)
            case ("assign", name, value):
                session.assign(name, self.evaluate(value))
            case ("if", condition, body):
                if truth(self.evaluate(condition)).item():
                    self.run(body)
            case ("throw", message):
                raise ServerError(plain(self.evaluate(message)))
            case ("share", table, name):
                shared_calls.share(session, self.evaluate(table), name)
            case ("create", path, name, columns, keys, options):
                types = [Type.parse(self.evaluate(kind)) for _, kind in columns]
                names = [column for column, _ in columns]
                table_calls.create_by_statement(session, path, name, names, types, keys, named(options))
        return None
