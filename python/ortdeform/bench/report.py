"""Timings as a Markdown table."""

from collections.abc import Iterable, Mapping
from statistics import geometric_mean

from .engines import OURS, PLAIN

Times = Mapping[str, float]


def speedup(times: Times) -> float:
    """Our speed as a multiple of the best peer's."""
    return min(time for name, time in times.items() if name not in (OURS, PLAIN)) / times[OURS]


def print_table(title: str, rows: Iterable[tuple[str, Times]]) -> None:
    """Print each row as it comes, in milliseconds."""
    print(f"\n## {title}\n")
    speedups: list[float] = []
    for name, times in rows:
        if not speedups:
            print(f"| Milliseconds | {' | '.join(times)} | Against the best peer |")
            print("|---" * (len(times) + 2) + "|")
        speedups.append(speedup(times))
        cells = " | ".join(f"{1000 * time:.3g}" for time in times.values())
        print(f"| {name} | {cells} | {speedups[-1]:.2f}x |", flush=True)
    print(f"\nGeometric mean {geometric_mean(speedups):.2f}x, lowest {min(speedups):.2f}x")
