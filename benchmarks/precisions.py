"""Single layers in int16 and int8: speed and error, on inputs that have passed a ReLU."""

from pathlib import Path
from statistics import geometric_mean

import typer

from ortdeform import session
from ortdeform.bench.engines import OURS, PLAIN, convolution_engines, session_engine
from ortdeform.bench.errors import relative_error
from ortdeform.bench.layers import STANDARD_LAYERS, Layer, read_layers
from ortdeform.bench.report import milliseconds, print_markdown, with_progress
from ortdeform.bench.timing import best_times, describe_machine, timing_options
from ortdeform.graph.helpers.single_node import single_node_model
from ortdeform.operators import Precision

MOST_ERROR: dict[Precision, float] = {"int16": 1e-3, "int8": 0.05}


def measure(layer: Layer, threads: int, rounds: int) -> tuple[list[str], list[float]]:
    """A row of the table, and each precision's speed against the best peer."""
    inputs = layer.random_inputs(after_relu=True)
    model = single_node_model("DeformConv", inputs, layer.attributes(), constants={"W"})
    engines = convolution_engines(layer, threads, inputs)
    del engines[PLAIN]
    errors = {}
    for precision, most in MOST_ERROR.items():
        opened = session(model, timing_options(threads), precision=precision)
        engines[precision] = session_engine(opened, inputs)
        errors[precision] = relative_error(engines[precision](), engines[OURS]())
        if not errors[precision] < most:
            raise ValueError(f"{layer.name} has an error of {errors[precision]:.1e} in {precision}")

    times = best_times(engines, rounds)
    peer = min(time for name, time in times.items() if name not in (OURS, *errors))
    row = [layer.name, milliseconds(peer), milliseconds(times[OURS])]
    for precision, error in errors.items():
        row += [milliseconds(times[precision]), f"{peer / times[precision]:.2f}x"]
        row += [f"{error:.1e}" if error else "In float32"]
    return row, [peer / times[precision] for precision in errors]


def main(layers: Path = STANDARD_LAYERS, threads: int = 2, rounds: int = 7) -> None:
    timed = with_progress(read_layers(layers), "Timing layers")
    rows, ratios = zip(*(measure(layer, threads, rounds) for layer in timed), strict=True)
    header = ["Milliseconds", "Best peer", "float32"]
    header += [title for precision in MOST_ERROR for title in (precision, "Speed", "Error")]
    print_markdown(describe_machine(threads), header, rows)
    for precision, column in zip(MOST_ERROR, zip(*ratios, strict=True), strict=True):
        print(f"\nGeometric mean in {precision}: {geometric_mean(column):.2f}x")


if __name__ == "__main__":
    typer.run(main)
