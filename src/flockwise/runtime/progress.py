"""Progress bars and status messages on stderr."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar

from rich.console import Console
from rich.markup import escape
from rich.progress import Progress

from flockwise.runtime.interruption import defer_signals

console = Console(stderr=True, markup=False, highlight=False, soft_wrap=True)

_status_callback: ContextVar[Callable[[str], None] | None] = ContextVar("status_callback", default=None)


@contextmanager
def open_progress_bar(description: str, show: bool = True) -> Iterator[Callable[[float], None]]:
    """Yield a callback that takes the completed fraction. The bar is drawn if `show`, on a terminal only."""
    is_visible = show and console.is_terminal
    bar = Progress(console=console, transient=True, refresh_per_second=4, disable=not is_visible)
    with defer_signals() if is_visible else nullcontext(), bar:  # the bar must restore the cursor on exit
        task = bar.add_task(escape(description), total=1)

        def set_status(status: str) -> None:
            bar.update(task, description=escape(f"{description} ({status})" if status else description))

        token = _status_callback.set(set_status if is_visible else None)
        try:
            yield lambda fraction: bar.update(task, completed=fraction)
        finally:
            _status_callback.reset(token)


@contextmanager
def display_status(status: str) -> Iterator[None]:
    """Display `status` on the current progress bar, or as a line on stderr if no bar is visible."""
    set_status = _status_callback.get()
    if set_status is None:
        console.print(f"flockwise: {status}")
        yield
        return
    set_status(status)
    try:
        yield
    finally:
        set_status("")
