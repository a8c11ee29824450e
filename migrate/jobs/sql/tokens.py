"""A script is split into tokens, and a cursor walks one statement's and explains what it expected."""

import difflib
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Literal, NamedTuple, TypeVar, cast

from ddbmigrate.mappings.errors import UsageError

MAX_SCRIPT_CHARACTERS = 4 << 20
MAX_TOKENS = 50_000  # in one statement
MAX_NESTING = 64

Item = TypeVar("Item")
Kind = Literal["word", "name", "text", "quoted", "number", "mark", "end"]

_TOKEN = re.compile(
    r"""(?P<space>[\s\ufeff]++|--[^\n]*+|/\*.*?\*/)
    |(?P<raw>[rR]'[^']*+')
    |(?P<text>'(?:[^'\\]++|\\.|'')*+')
    |(?P<quoted>"(?:[^"\\]++|\\.|"")*+")
    |(?P<name>`(?:[^`]++|``)*+`)
    |(?P<open>['"`]|/\*)
    |(?P<number>[0-9]\w*+)
    |(?P<word>\w++)
    |(?P<mark>[-+*/%<>=!~^&|(),.;:\[\]{}])""",
    re.VERBOSE | re.DOTALL,
)
_ESCAPES = {"t": "\t", "n": "\n", "r": "\r", "0": "\0", "\\": "\\", "'": "'", '"': '"'}
_KEY_WORDS = re.compile(r"(?i)connection|access_?(key|id)|secret")
_NOT_TEXT = re.compile("[\0\ud800-\udfff]")


class SqlSyntaxError(UsageError):
    code = "syntax"


class Unfinished(SqlSyntaxError):
    """The script ends inside a quote or a comment, so more text could complete it."""


class Token(NamedTuple):
    kind: Kind  # a "name" is in backticks, and "quoted" in double quotes
    value: str
    line: int
    column: int
    is_joined: bool = False  # nothing stands between it and the token before

    @property
    def key(self) -> str:
        """Return the text that keywords and punctuation are matched against, or "" for other tokens."""
        return self.value.upper() if self.kind in ("word", "mark") else ""

    @property
    def place(self) -> str:
        return f"line {self.line}, column {self.column}"


def may_hold_keys(text: str) -> bool:
    return _KEY_WORDS.search(text) is not None


def _unquoted(text: str) -> str:
    """Remove the quotes around text and resolve its escapes.

    An unknown escape keeps its backslash, which suits patterns and Windows paths.
    """

    def plain(match: re.Match[str]) -> str:
        if match[1] or match[2]:
            code = int(match[1], 8) if match[1] else int(match[2], 16)
            return match[0] if 0xD800 <= code <= 0xDFFF else chr(code)
        return _ESCAPES.get(match[3], match[0]) if match[3] else text[0]

    return re.sub(rf"(?s)\\([01][0-7]{{2}})|\\u([0-9a-fA-F]{{4}})|\\(.)|{text[0] * 2}", plain, text[1:-1])


def tokens_of(script: str) -> Iterator[Token]:
    """Yield a script's tokens, and last a token of the kind `end`."""
    if len(script) > MAX_SCRIPT_CHARACTERS:
        raise UsageError(f"the script has over {MAX_SCRIPT_CHARACTERS:,} characters", remedy="Split it.")
    position, line, line_start, is_joined = 0, 1, 0, False
    while position < len(script):
        match, column = _TOKEN.match(script, position), position - line_start + 1
        if match is None or match.lastgroup == "open" or _NOT_TEXT.search(match[0]):
            raise _unreadable(match, f"line {line}, column {column}")
        kind, text = match.lastgroup, match[0]
        if kind == "raw":
            yield Token("text", text[2:-1], line, column, is_joined)
        elif kind == "name":
            yield Token("name", text[1:-1].replace("``", "`"), line, column, is_joined)
        elif kind != "space":
            value = _unquoted(text) if kind in ("text", "quoted") else text
            yield Token(cast(Kind, kind), value, line, column, is_joined)
        if "\n" in text:
            line, line_start = line + text.count("\n"), position + text.rindex("\n") + 1
        position, is_joined = match.end(), kind != "space"
    yield Token("end", "", line, position - line_start + 1)


def _unreadable(match: re.Match[str] | None, place: str) -> SqlSyntaxError:
    if match is None:
        return SqlSyntaxError("this character has no meaning here", place, "Put text in 'single quotes'.")
    if match.lastgroup != "open":
        return SqlSyntaxError("this holds bytes that are not text", place, "Save the script as UTF-8.")
    if match[0] == "/*":
        return Unfinished("this comment is not closed", place, "End it with */.")
    return Unfinished("this quote is not closed", place, r"Close it. A backslash in text is written '\\'.")


def split_statements(script: str) -> Iterator[list[Token]]:
    """Yield the tokens of each statement, closed by a token of the kind `end`."""
    statement: list[Token] = []
    depth = 0
    for token in tokens_of(script):
        if token.kind == "end" or token.key == ";":
            if statement:
                yield [*statement, token._replace(kind="end")]
            statement, depth = [], 0
            continue
        statement.append(token)
        depth = max(depth + (token.key in ("(", "[", "{")) - (token.key in (")", "]", "}")), 0)
        if depth > MAX_NESTING:
            raise SqlSyntaxError(f"brackets are nested over {MAX_NESTING} deep", token.place, "Use fewer.")
        if len(statement) > MAX_TOKENS:
            problem = f"the statement has over {MAX_TOKENS:,} words and marks"
            raise SqlSyntaxError(problem, token.place, "Split it, or pick files with SUBDIRECTORY or REGEXP.")


class Cursor:
    def __init__(self, tokens: Sequence[Token]) -> None:
        self._tokens = tokens
        self._position = 0
        self._tried: dict[str, None] = {}  # what would have fitted at this position
        self.has_secrets = any(may_hold_keys(token.value) for token in tokens)

    def peek(self, ahead: int = 0) -> Token:
        return self._tokens[min(self._position + ahead, len(self._tokens) - 1)]

    def advance(self) -> Token:
        token = self.peek()
        self._position += 1
        self._tried.clear()
        return token

    def sees(self, *keys: str) -> bool:
        """Tell whether one of these keys comes next."""
        self._tried |= dict.fromkeys(keys)
        return self.peek().key in keys

    def take(self, *keys: str) -> str:
        """Consume and return the next token's key if it is one of these, or else return ""."""
        return self.advance().key if self.sees(*keys) else ""

    def expect(self, *keys: str) -> str:
        if not self.sees(*keys):
            raise self.unexpected()
        return self.advance().key

    def phrase(self, words: str) -> bool:
        """Consume a phrase if its first word comes next, and tell whether it did."""
        first, *others = words.split()
        if not self.take(first):
            return False
        for word in others:
            self.expect(word)
        return True

    def _value(self, what: str, *kinds: Kind) -> str:
        if self.peek().kind not in kinds:
            raise self.unexpected(what)
        return self.advance().value

    def text(self, what: str) -> str:
        return self._value(f"{what} in quotes", "text", "quoted")

    def word(self, what: str) -> str:
        return self._value(what, "word", "name", "quoted")

    def name(self, what: str) -> str:
        """Parse a name, with its schema if it has one."""
        parts = [self.word(what)]
        while self.peek().key == ".":
            self.advance()
            parts.append(self.word(what))
        return ".".join(parts)

    def number(self) -> int:
        if not re.fullmatch("[0-9]{1,9}", self.peek().value):
            raise self.unexpected("a whole number")
        return int(self._value("a whole number", "number"))

    def constant(self) -> str:
        """Parse quoted text, a word or a number, and return it as text."""
        sign = self.advance().value if self.peek().key == "-" else ""
        value = sign + self._value("a value", "text", "quoted", "word", "number")
        if self.peek().key == "." and self.peek(1).kind == "number":
            value += self.advance().value + self.advance().value
        return value

    def flag(self, on: str = "TRUE", off: str = "FALSE") -> bool:
        self.take("=")
        return self.expect(on, off) == on

    def several(self, item: Callable[[], Item]) -> tuple[Item, ...]:
        items = [item()]
        while self.take(","):
            items.append(item())
        return tuple(items)

    def bracketed(self, item: Callable[[], Item]) -> tuple[Item, ...]:
        self.expect("(")
        items = self.several(item)
        self.expect(")")
        return items

    def error(self, problem: str, remedy: str, at: Token | None = None) -> SqlSyntaxError:
        return SqlSyntaxError(problem, (at or self.peek()).place, remedy)

    def unexpected(self, *also: str) -> SqlSyntaxError:
        """Return the error for an unexpected token, which it quotes only if that cannot be a secret."""
        token, options = self.peek(), [*self._tried, *also]
        expected = " or ".join(filter(None, [", ".join(options[:-1]), options[-1]]))
        found = {"end": "the end of the statement", "text": "quoted text", "quoted": "quoted text"}.get(
            token.kind, "something else" if self.has_secrets else token.value[:40]
        )
        guess = difflib.get_close_matches(token.key[:40], list(self._tried), n=1, cutoff=0.7)
        remedy = f"Did you mean {guess[0]}?" if guess else "`ddbmigrate sql --help` lists the statements."
        return self.error(f"expected {expected}, and found {found}", remedy)
