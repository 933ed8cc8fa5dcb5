"""Single layers beside the peers: those tuned to, unseen ones, and poolings."""

from pathlib import Path

import typer
from matplotlib.figure import Figure

from ortdeform.bench.engines import OURS, PLAIN
from ortdeform.bench.layers import read_layers
from ortdeform.bench.poolings import POOLINGS
from ortdeform.bench.report import Times, print_comparison, speedup
from ortdeform.bench.standard import time_layers
from ortdeform.bench.timing import describe_machine
from ortdeform.storage.drafts import draft_of

# Do not tune to these: they show whether the speed is general.
UNSEEN_LAYERS = Path(__file__).with_name("unseen_layers.csv")


def draw_chart(tables: dict[str, dict[str, Times]], machine: str, path: Path) -> None:
    figure = Figure(figsize=(10, 4.6), layout="constrained")
    for axes, (title, rows) in zip(figure.subplots(1, len(tables)), tables.items(), strict=True):
        ours = [speedup(times) or 0 for times in rows.values()]
        plain = [ratio * t[OURS] / t[PLAIN] for ratio, t in zip(ours, rows.values(), strict=True)]
        axes.barh(list(rows), ours, color="#2f6fb7", label=OURS)
        axes.plot(plain, list(rows), "k|", markersize=12, label="A plain convolution")
        axes.axvline(1, color="#d1495b", label="The best peer")
        axes.set(title=title, xscale="log", xlim=(0.7, 32), xlabel="Speed against the best peer")
        axes.set_xticks([1, 2, 4, 8, 16, 32], labels=["1x", "2x", "4x", "8x", "16x", "32x"])
        axes.minorticks_off()
        axes.invert_yaxis()
    figure.axes[0].legend(loc="upper right")
    figure.suptitle(machine, fontsize=10)
    with draft_of(path) as draft:
        figure.savefig(draft, dpi=100)


def main(threads: int = 2, rounds: int = 7, chart: Path | None = None) -> None:
    print(describe_machine(threads))
    tables = {}
    for title, layers in {
        "Standard layers": read_layers(),
        "Unseen layers": read_layers(UNSEEN_LAYERS),
    }.items():
        tables[title] = time_layers(layers, threads, rounds)
        print_comparison(title, tables[title])
    print_comparison("Pooling", time_layers(POOLINGS, threads, rounds))
    if chart:
        draw_chart(tables, describe_machine(threads), chart)


if __name__ == "__main__":
    typer.run(main)
