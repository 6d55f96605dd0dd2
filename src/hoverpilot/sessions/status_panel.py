"""The status panel that a flight session refreshes on a terminal."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress

from hoverpilot.flight.channels import Channel

type PanelRows = Sequence[tuple[str, str]]
"""A (label, text) pair for each line."""


def format_control(channel: Channel, control: float) -> str:
    """Format a control on [-1, 1] as a percentage: from 0 for the throttle, otherwise signed."""
    if channel == "throttle":
        return f"{(control + 1) / 2:.0%}"
    return f"{round(100 * control):+d}%"


def format_panel_rows(rows: PanelRows) -> str:
    """Return `rows` as lines of text, with the labels in a column."""
    return "\n".join(f"{label:<10}{text}" for label, text in rows)


def _create_display(get_rows: Callable[[], PanelRows]) -> AbstractContextManager[object]:
    if not sys.stderr.isatty():
        return nullcontext()
    from rich.console import Console
    from rich.live import Live
    from rich.text import Text

    def render_panel() -> Text:
        return Text("\n" + format_panel_rows(get_rows()), no_wrap=True, overflow="ellipsis")

    return Live(
        get_renderable=render_panel,
        console=Console(stderr=True, soft_wrap=True),
        transient=True,
        redirect_stdout=sys.stdout.isatty(),
    )


@contextmanager
def show_panel(get_rows: Callable[[], PanelRows]) -> Iterator[None]:
    """Show the panel if stderr is a terminal. `get_rows` is called from another thread."""
    display = ExitStack()
    display.enter_context(_create_display(get_rows))
    try:
        yield
    finally:
        # Erasing the panel fails on a closed terminal, which must not abort the caller.
        with suppress(OSError):
            display.close()
