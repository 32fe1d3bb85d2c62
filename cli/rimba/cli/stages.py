"""A job's notices and progress on standard error: a bar on a terminal, else a line for each stage."""

import sys
from typing import TYPE_CHECKING, Self

if TYPE_CHECKING:
    from rich.progress import Progress


class Stages:
    def __init__(self) -> None:
        self._stage = ""
        self._bar: Progress | None = None

    def __enter__(self) -> Self:
        if sys.stderr.isatty():
            from rich.console import Console
            from rich.progress import Progress

            self._bar = Progress(console=Console(stderr=True), transient=True, redirect_stdout=False)
            self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar:
            self._bar.stop()

    def say(self, notice: str) -> None:
        if self._bar:
            self._bar.console.out(notice, highlight=False)
        else:
            print(notice, file=sys.stderr)

    def advance(self, stage: str, n_done: int, n_due: int) -> None:
        is_new, self._stage = stage != self._stage, stage
        if not self._bar:
            if is_new:
                print(f"{stage}…", file=sys.stderr)
            return
        if is_new:
            for task in self._bar.task_ids:
                self._bar.remove_task(task)
            self._bar.add_task(stage, total=n_due if n_due > 1 else None)
        self._bar.update(self._bar.task_ids[0], completed=n_done)
