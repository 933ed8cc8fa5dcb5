"""Single layers beside the peers: those tuned to, unseen ones, and the other operators."""

from collections.abc import Sequence
from pathlib import Path

import typer
from matplotlib.figure import Figure

from ortdeform.bench.engines import OURS, PLAIN
from ortdeform.bench.layers import read_layers
from ortdeform.bench.poolings import POOLINGS
from ortdeform.bench.report import Times, print_comparison, speedup
from ortdeform.bench.sample_sums import ATTENTIONS, CONVOLUTIONS_V3, Attention, ConvV3
from ortdeform.bench.standard import AnyLayer, time_layers
from ortdeform.bench.timing import describe_machine
from ortdeform.storage.drafts import draft_of

# Do not tune to these: they show whether the speed is general.
UNSEEN_LAYERS = Path(__file__).with_name("unseen_layers.csv")
UNSEEN_SUMS: list[AnyLayer] = [
    Attention("BEVFormer's temporal attention, 100 x 100", ((100, 100),), batch=2),
    Attention("BEVFormer's spatial attention", ((29, 50),), queries=1500, batch=6, points=8),
    Attention("RF-DETR's decoder", ((40, 40),), queries=300, heads=16, channels=16, points=2),
    ConvV3("InternImage-H's stage 3, 640 x 640", 40, 40, groups=40, channels=32),
    ConvV3("InternImage-B's stage 2, a batch of 8", 28, 28, groups=14, batch=8),
]
OTHER_OPERATORS: dict[str, Sequence[AnyLayer]] = {
    "Pooling": POOLINGS,
    "Attention": ATTENTIONS,
    "DCNv3": CONVOLUTIONS_V3,
    "Unseen attention and DCNv3": UNSEEN_SUMS,
}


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
    for title, others in OTHER_OPERATORS.items():
        print_comparison(title, time_layers(others, threads, rounds))
    if chart:
        draw_chart(tables, describe_machine(threads), chart)


if __name__ == "__main__":
    typer.run(main)
