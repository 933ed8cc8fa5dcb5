"""Showing timings: progress while they are taken, and Markdown tables afterwards."""

from collections.abc import Iterable, Mapping, Sequence
from statistics import geometric_mean
from typing import TypeVar

from rich.console import Console
from rich.progress import track

from .engines import OURS, PLAIN

Times = Mapping[str, float]
"""Seconds, by engine."""
Item = TypeVar("Item")


def with_progress(items: Sequence[Item], description: str) -> Iterable[Item]:
    # No thread of its own redraws the bar, which would disturb the timing.
    return track(
        items, description, console=Console(stderr=True), transient=True, auto_refresh=False
    )


def speedup(times: Times) -> float | None:
    """Our speed as a multiple of the best peer's, if there is a peer."""
    peers = [time for name, time in times.items() if name not in (OURS, PLAIN)]
    return min(peers) / times[OURS] if peers else None


def milliseconds(seconds: float | None) -> str:
    if seconds is None:
        return ""
    return f"{1000 * seconds:.3g}" if seconds < 0.1 else f"{1000 * seconds:.0f}"


def print_markdown(title: str, header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    # Names come from the user's model, and must not break the table or steer the terminal.
    cells = [[repr(cell)[1:-1].replace("|", r"\|") for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    print(f"\n## {title}\n")
    for row in cells:
        print("|", " | ".join(map(str.ljust, row, widths)), "|", flush=True)


def print_comparison(title: str, rows: Mapping[str, Times]) -> None:
    engines = list(dict.fromkeys(engine for times in rows.values() for engine in times))
    speedups = {name: ratio for name, times in rows.items() if (ratio := speedup(times))}
    print_markdown(
        title,
        ["Milliseconds", *engines, "Against the best peer"],
        (
            [
                name,
                *(milliseconds(times.get(e)) for e in engines),
                f"{speedups[name]:.2f}x" if name in speedups else "",
            ]
            for name, times in rows.items()
        ),
    )
    if ratios := list(speedups.values()):
        print(f"\nGeometric mean {geometric_mean(ratios):.2f}x, lowest {min(ratios):.2f}x")
