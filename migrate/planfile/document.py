"""A plan's YAML is read as a tree of untyped text, in which every node knows its line."""

import re
from collections.abc import Sequence
from pathlib import Path

import yaml
from yaml import MappingNode, Node, ScalarNode, SequenceNode

from ddbmigrate.connectors.access import without_secrets
from ddbmigrate.mappings.errors import UsageError

MAX_BYTES = 32 << 20
MAX_DEPTH = 20
MAX_VALUES = 2_000_000  # with every alias written out

_Loader = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
_SYNTAX_HELP = (
    "Indent with spaces, and put a value in 'single quotes' if it starts with a sign, holds ': ' or ' #', "
    "or holds any of , [ ] { } inside brackets."
)


class Document:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        self._entries: dict[Node, dict[str, tuple[Node, Node]]] = {}
        text = self._text()
        try:
            self._check_limits(text)
            self.root: Node | None = yaml.compose(text, _Loader)
        except yaml.MarkedYAMLError as error:
            # The library's own message quotes the line, which may hold a password.
            is_unfinished = re.search("flow|quoted|simple key", str(error.context))
            mark = error.context_mark if is_unfinished else error.problem_mark
            where = f"{self.path}:{mark.line + 1 if mark else 1}"
            raise UsageError(f"this is not valid YAML: {error.problem}", where, _SYNTAX_HELP) from None
        except yaml.reader.ReaderError as error:
            line = text[: text.find(chr(error.character))].count("\n") + 1
            raise UsageError(
                "there is a control character here", f"{self.path}:{line}", "Remove it."
            ) from None

    def place_of(self, at: Node | yaml.Event) -> str:
        return f"{self.path}:{_line(at)}"

    def place_of_key(self, keys: Sequence[str]) -> str:
        """Return the file and line of a key, such as ("tables", "trade"), or else the file alone."""
        key_node = node = self.root
        for key in keys:
            entries = self.entries(node) if isinstance(node, MappingNode) else {}
            key_node, node = entries.get(key, (None, None))
        return self.place_of(key_node) if key_node else str(self.path)

    def mistake(self, at: Node | yaml.Event, problem: str, remedy: str | None = None) -> UsageError:
        return UsageError(problem, self.place_of(at), remedy)

    def entries(self, mapping: Node) -> dict[str, tuple[Node, Node]]:
        """Return each key's node and value, including those that `<<` brings in."""
        if mapping not in self._entries:
            self._entries[mapping] = self._read_entries(mapping)
        return self._entries[mapping]

    def _read_entries(self, mapping: Node) -> dict[str, tuple[Node, Node]]:
        own: dict[str, tuple[Node, Node]] = {}
        merged: dict[str, tuple[Node, Node]] = {}
        for key, value in mapping.value:
            if not isinstance(key, ScalarNode):
                raise self.mistake(key, "a key must be a name", "Put it in quotes.")
            if key.value == "<<" and is_bare(key):
                for other in value.value if isinstance(value, SequenceNode) else [value]:
                    if not isinstance(other, MappingNode):
                        raise self.mistake(key, "<< takes keys with values", "Write it as <<: *name.")
                    merged = self.entries(other) | merged
            elif key.value in own:
                first = _line(own[key.value][0])
                problem = f"{without_secrets(key.value)!r} is given twice, first on line {first}"
                raise self.mistake(key, problem, "Keep one, or join the two.")
            else:
                own[key.value] = key, value
        return merged | own

    def _text(self) -> str:
        try:
            with self.path.open("rb") as file:
                data = file.read(MAX_BYTES + 1)
            if len(data) > MAX_BYTES:
                raise UsageError(f"the plan is larger than {MAX_BYTES >> 20} MB", str(self.path))
            return data.decode("utf-8-sig")
        except OSError as error:
            raise UsageError(f"the plan cannot be read: {error.strerror}", str(self.path)) from None
        except UnicodeDecodeError as error:
            number = error.object[: error.start].count(b"\n") + 1
            raise UsageError(
                "this is not UTF-8", f"{self.path}:{number}", "Save the plan as UTF-8."
            ) from None

    def _check_limits(self, text: str) -> None:
        """Measure the tree as a stream of events, before anything recurses into it."""
        count = 0
        opened: list[tuple[str | None, int]] = []
        anchored: dict[str | None, int] = {}
        for event in yaml.parse(text, _Loader):
            if getattr(event, "tag", None):
                raise self.mistake(event, "a plan takes no !tags", "Put text that starts with ! in quotes.")
            if isinstance(event, yaml.AliasEvent):
                if event.anchor not in anchored:
                    remedy = "Put text that starts with * in quotes."
                    raise self.mistake(event, "this alias has no finished anchor before it", remedy)
                count += anchored[event.anchor]
            elif isinstance(event, yaml.ScalarEvent):
                anchored[event.anchor] = 1 + len(event.value) // 100
                count += anchored[event.anchor]
            elif isinstance(event, yaml.CollectionStartEvent):
                opened.append((event.anchor, count))
                count += 1
            elif isinstance(event, yaml.CollectionEndEvent):
                anchor, before = opened.pop()
                anchored[anchor] = count - before
            elif isinstance(event, yaml.DocumentStartEvent) and count:
                raise self.mistake(event, "a second document starts here", "Keep one plan to a file.")
            if len(opened) > MAX_DEPTH:
                raise self.mistake(event, f"the plan is nested more than {MAX_DEPTH} deep")
            if count > MAX_VALUES:
                raise self.mistake(event, f"the plan holds more than {MAX_VALUES:,} values, counting aliases")


def _line(at: Node | yaml.Event) -> int:
    return at.start_mark.line + 1 if at.start_mark else 1


def is_bare(node: Node) -> bool:
    """Tell whether this is one value written without quotes."""
    return isinstance(node, ScalarNode) and not node.style
