"""Script text to syntax trees. A node is a tuple whose first item names its kind."""

import re
from functools import lru_cache
from typing import NamedTuple

from tests.standin.literals import PATTERNS, QUOTED, literal, unquote
from tests.standin.values import ServerError

_TOKENS = {  # the most frequent first
    "sign": r"==|!=|<>|<=|>=|&&|\|\||\.\.|[-+*<>=:;,.!(){}\[\]\n]",
    "word": r"[^\W\d_]\w*(?:!(?!=))?",
    "space": r"[ \t\r]+",
    "odd": f"_{QUOTED}",
    **PATTERNS,
    "bad": r".",
}
_TOKEN = re.compile("|".join(f"(?P<{kind}>{pattern})" for kind, pattern in _TOKENS.items()), re.DOTALL)
_SPELLINGS = {"||": "or", "&&": "and", "=": "==", "<>": "!="}
_PRECEDENCE = {"or": 1, "and": 2, ":": 4, "+": 5, "-": 5, "..": 6}
_PRECEDENCE |= dict.fromkeys(["==", "!=", "<", "<=", ">", ">=", "in", "between"], 3)
_KEYWORDS = {"select", "exec", "from", "where", "group", "order", "by", "limit", "as", "delete", "if"}
_KEYWORDS |= {"end", "map", "exists", "transaction", "assert", "drop", "values", "const", "mutable"}
_BRANCHES = (tuple, list, dict)
_literal = lru_cache(maxsize=4096)(literal)


class QuotedName(str):
    """Written as _"name": a column, whatever else has that name."""


class Select(NamedTuple):
    tag: str
    is_exec: bool
    items: list | None  # (expression, alias); None for *
    source: tuple
    where: list
    groups: list
    order: list  # (expression, descending)
    offset: int
    limit: int | None


def walk(tree):
    """Every node in a tree or list of trees."""
    found = [tree]
    for branch in found:
        for child in branch.values() if isinstance(branch, dict) else branch:
            if isinstance(child, _BRANCHES) and child:
                found.append(child)
    return [each for each in found if isinstance(each, tuple) and each and isinstance(each[0], str)]


def parse(text):
    return _Parser(text).statements("")


class _Parser:
    def __init__(self, text):
        found = ((match.lastgroup, match[0]) for match in _TOKEN.finditer(text))
        self.tokens = [token for token in found if token[0] != "space"] + [("end", "")] * 2
        self.at = 0
        self.in_where = False  # only there does = compare

    def peek(self, ahead=0):
        return self.tokens[self.at + ahead][1]

    def accept(self, *texts):
        for place, text in enumerate(texts, self.at):
            if self.tokens[place][1] != text:
                return False
        self.at += len(texts)
        return True

    def expect(self, *texts):
        if not self.accept(*texts):
            raise self.unexpected()

    def unexpected(self):
        return ServerError(
            f"Syntax Error: [line #1] Cannot recognize the token {self.peek() or 'at the end'}"
        )

    def token(self, *kinds):
        kind, text = self.tokens[self.at]
        if kind not in kinds or text in _KEYWORDS:
            raise self.unexpected()
        self.at += 1
        return QuotedName(unquote(text[1:])) if kind == "odd" else unquote(text) if kind == "quoted" else text

    def several(self, parse_one):
        found = [parse_one()]
        while self.accept(","):
            found.append(parse_one())
        return found

    def enclosed(self, parse_one, closer):
        found = [] if self.peek() == closer else self.several(parse_one)
        self.expect(closer)
        return found

    def statements(self, closer):
        found = []
        while not self.accept(closer):
            if self.accept(";") or self.accept("\n"):
                continue
            found.append(self.statement())
            if found[-1][0] != "if" and self.peek() not in (";", "\n", closer):
                raise self.unexpected()
        return found

    def statement(self):
        if self.accept("if", "("):
            condition = self.expression()
            self.expect(")")
            return ("if", condition, self.statements("}") if self.accept("{") else [self.statement()])
        if self.accept("throw"):
            return ("throw", self.expression())
        if self.accept("share"):
            table = self.expression()
            self.expect("as")
            return ("share", table, self.token("word"))
        if self.accept("delete", "from"):
            return ("delete", self.operand(), self.where())
        if self.accept("create", "table"):
            return self.create_table()
        if self.peek(1) == "=":
            name = self.token("word")
            self.expect("=")
            return ("assign", name, self.expression())
        return self.expression()

    def create_table(self):
        database = self.token("quoted")
        self.expect(".")
        name = self.token("quoted")
        self.expect("(")
        columns = self.enclosed(self.column_definition, ")")
        partitioned = self.accept("partitioned", "by")
        keys, options = self.arguments(self.several(self.argument) if self.peek() not in (";", "") else [])
        if bool(keys) != partitioned or any(key[0] != "name" for key in keys):
            raise ServerError("Syntax Error: partitioned by takes column names")
        methods = {column: method for column, _, method in columns if method}
        options["compressMethods"] = ("dictionary", methods)
        return (
            "create",
            database,
            name,
            [each[:2] for each in columns],
            [str(key[1]) for key in keys],
            options,
        )

    def column_definition(self):
        name, kind, method = self.token("word", "odd"), self.operand(), None
        if self.accept("[", "compress", "="):
            method = self.operand()
            self.expect("]")
        return [str(name), kind, method]

    def where(self):
        if not self.accept("where"):
            return []
        outer, self.in_where = self.in_where, True
        terms = self.several(self.expression)
        self.in_where = outer
        return terms

    def aliased(self):
        return [self.expression(), self.token("word", "odd") if self.accept("as") else None]

    def ordering(self):
        return [self.expression(), not self.accept("asc") and self.accept("desc")]

    def select(self, is_exec):
        limit = int(self.token("number")) if self.accept("top") else None
        items = None if self.accept("*") else self.several(self.aliased)
        self.expect("from")
        source, where = self.operand(), self.where()
        groups = self.several(self.aliased) if self.accept("group", "by") else []
        order = self.several(self.ordering) if self.accept("order", "by") else []
        offset = 0
        if self.accept("limit"):
            limit = int(self.token("number"))
            if self.accept(","):
                offset, limit = limit, int(self.token("number"))
        return Select("select", is_exec, items, source, where, groups, order, offset, limit)

    def expression(self, tighter_than=0):
        left = self.operand()
        while (text := self.peek()) != "=" or self.in_where:
            sign = _SPELLINGS.get(text, text)
            if _PRECEDENCE.get(sign, 0) <= tighter_than:
                break
            self.at += 1
            left = ("binary", sign, left, self.expression(_PRECEDENCE[sign]))
        return left

    def operand(self):
        kind, text = self.tokens[self.at]
        if kind in PATTERNS:
            self.at += 1
            return ("literal", _literal(kind, text))
        if kind == "word" and text not in _KEYWORDS:
            return self.named()
        if self.accept("select") or self.accept("exec"):
            return self.select(text == "exec")
        if self.accept("-"):
            return ("negate", self.operand())
        if self.accept("!"):
            return ("call", "not", [self.operand()], {})
        if self.accept("("):
            items = self.enclosed(self.expression, ")")
            return items[0] if len(items) == 1 else ("tuple", items)
        if self.accept("["):
            return ("vector", self.enclosed(self.expression, "]"))
        if self.accept("{"):
            return ("dictionary", dict(self.enclosed(self.entry, "}")))
        return self.named()

    def named(self):
        name = self.token("word", "odd")
        node = ("name", name)
        if name == "count" and self.accept("(", "*", ")"):
            return ("call", "count", [], {})
        if self.accept("("):
            node = ("call", name, *self.arguments(self.enclosed(self.argument, ")")))
        elif self.accept("{"):
            node = ("partial", name, self.arguments(self.enclosed(self.argument, "}"))[0])
        return ("array_type", node) if self.accept("[", "]") else node

    def entry(self):
        key = self.token("word", "quoted")
        self.expect(":")
        return key, self.expression()

    def argument(self):
        if self.peek() in (",", ")", "}"):
            return None, ("name", "NULL")
        if self.peek(1) == "=" and not self.in_where:
            keyword = self.token("word")
            self.expect("=")
            return keyword, self.expression()
        return None, self.expression()

    def arguments(self, pairs):
        positional = [node for keyword, node in pairs if keyword is None]
        if any(keyword for keyword, _ in pairs[: len(positional)]):
            raise ServerError("Syntax Error: a positional argument follows a keyword argument")
        return positional, dict(pairs[len(positional) :])
