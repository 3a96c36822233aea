"""Progress on standard error: bars on a terminal, and plain lines in a log."""

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator, Sized
from typing import TypeVar

from rich import progress
from rich.console import Console

from grabtorch._core.text import escape_text

Item = TypeVar("Item")


class Progress(progress.Progress):
    def __init__(self, *, quiet: bool = False) -> None:
        super().__init__(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.MofNCompleteColumn(),
            progress.TimeElapsedColumn(),
            console=Console(stderr=True, quiet=quiet, markup=False, emoji=False, highlight=False),
            transient=True,
        )

    @contextlib.contextmanager
    def open_task(self, label: str, total: int | None = None) -> Iterator[Callable[..., None]]:
        """Shows a bar within the block, and yields its `update` function."""
        task = self.add_task(escape_text(label), total=total)
        try:
            yield functools.partial(self.update, task)
        finally:
            self.remove_task(task)

    def track_items(
        self, items: Iterable[Item], label: str, total: int | None = None
    ) -> Iterator[Item]:
        total = len(items) if isinstance(items, Sized) else total
        with self.open_task(label, total) as update_task:
            for item in items:
                yield item
                update_task(advance=1)

    def log_message(self, line: str) -> None:
        self.console.print(escape_text(line), soft_wrap=True)
