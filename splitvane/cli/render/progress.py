"""The progress bar of commands that work through many calls."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress


def progress_bar() -> Progress:
    """Drawn on standard error if that is a terminal, and gone afterwards. Standard output is left alone."""
    console = Console(stderr=True)
    return Progress(
        *Progress.get_default_columns(),
        MofNCompleteColumn(),
        console=console,
        transient=True,
        redirect_stdout=False,
        disable=not console.is_terminal,
    )


@contextmanager
def progress_steps(title: str) -> Iterator[Callable[[int], Callable[[], None]]]:
    """A function that takes the number of steps, and gives the function to call after each."""
    with progress_bar() as bar:
        yield lambda total: partial(bar.advance, bar.add_task(title, total=total))
