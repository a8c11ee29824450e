"""Progress and questions go to standard error, and only where that is a terminal."""

import threading
from typing import Self

import click
from rich.console import Console
from rich.progress import BarColumn, Progress, ProgressColumn, Task, TaskID, TextColumn, TimeRemainingColumn
from rich.text import Text

from ddbmigrate.cli.display_plan import remarks, show_proposal
from ddbmigrate.cli.screen import Screen
from ddbmigrate.jobs.consent import Proposal


class _RowsAndRate(ProgressColumn):
    def render(self, task: Task) -> Text:
        total = f" of {task.total:,.0f}" if task.total and task.total >= task.completed else ""
        return Text(f"{task.completed:,.0f}{total} rows, {task.speed or 0:,.0f} rows/s")


def _new_bar(phase: str, total_rows: int | None) -> Progress:
    columns = (TextColumn("{task.description}"), BarColumn(), _RowsAndRate(), TimeRemainingColumn(), "left")
    bar = Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False)
    bar.add_task(phase, total=total_rows)
    return bar


class Terminal:
    def __init__(self, *, is_verbose: bool = False) -> None:
        self._is_verbose = is_verbose
        self.seen: set[tuple[str, str]] = set()  # each table's notes that a question has shown
        self._bar = _new_bar("", None)
        self._drawing = threading.Lock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.hide_bar()

    def start(self, phase: str, total_rows: int | None) -> None:
        with self._drawing:
            self.hide_bar()
            self._bar = _new_bar(phase, total_rows)  # one that is started again erases the line above it
            self._bar.start()

    def advance(self, rows: int) -> None:
        self._bar.advance(TaskID(0), rows)

    def hide_bar(self) -> None:
        """Hide the progress bar until the next phase starts."""
        if self._bar.live.is_started:
            self._bar.stop()

    def ask_password(self, prompt: str) -> str:
        with self._drawing:
            self.hide_bar()
            text = Screen.measure(is_stderr=True).fit(prompt.rstrip(": "))
            return click.prompt(text, hide_input=True, default="", show_default=False, err=True)

    def confirm(self, proposal: Proposal) -> bool:
        self.seen.update(remarks(proposal.tables))
        screen = Screen.measure(is_stderr=True, is_verbose=self._is_verbose)
        return self._ask(screen, show_proposal(screen, proposal), default=not proposal.removals)

    def confirm_removal(self, removal: str) -> bool:
        """Ask before a removal. Ctrl-C counts as no, so that the `sql` prompt goes on."""
        return self._ask(Screen.measure(is_stderr=True), f"This REMOVES {removal}.", default=False)

    def _ask(self, screen: Screen, text: str, *, default: bool) -> bool:
        self.hide_bar()
        screen.echo(text)
        try:
            return click.confirm("Go ahead?", default=default, err=True)
        except click.Abort:
            click.echo(err=True)
            return False
