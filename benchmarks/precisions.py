"""The int8 convolution's speed and error, on inputs that have passed a ReLU."""

from pathlib import Path

import numpy as np
import typer

from ortdeform import optimize, session
from ortdeform.bench.engines import OURS, PLAIN, convolution_engines, session_engine
from ortdeform.bench.layers import STANDARD_LAYERS, Layer, read_layers
from ortdeform.bench.report import milliseconds, print_markdown, with_progress
from ortdeform.bench.timing import best_times, describe_machine, timing_options
from ortdeform.graph.helpers.single_node import single_node_model


def measure(layer: Layer, threads: int, rounds: int) -> list[str]:
    inputs = layer.random_inputs(after_relu=True)
    model = single_node_model("DeformConv", inputs, layer.attributes(), constants={"W"})
    model = optimize(model, precision="int8")
    if all(attribute.name != "int8" for attribute in model.graph.node[0].attribute):
        return []
    engines = convolution_engines(layer, threads, inputs)
    del engines[PLAIN]
    engines["int8"] = session_engine(session(model, timing_options(threads)), inputs)
    exact = engines[OURS]()
    error = np.linalg.norm(engines["int8"]() - exact) / np.linalg.norm(exact)

    times = best_times(engines, rounds)
    ours = times.pop("int8"), times.pop(OURS)
    peer = min(times.values())
    return [*map(milliseconds, (*ours, peer)), f"{peer / ours[0]:.2f}x", f"{error:.1%}"]


def main(layers: Path = STANDARD_LAYERS, threads: int = 2, rounds: int = 7) -> None:
    timed = with_progress(read_layers(layers), "Timing layers")
    rows = {layer.name: measure(layer, threads, rounds) for layer in timed}
    header = ["Milliseconds", "int8", "float32", "Best peer", "Against it", "Relative L2 error"]
    print_markdown(describe_machine(threads), header, [[k, *row] for k, row in rows.items() if row])
    print("\nLeft in float32:", ", ".join(name for name, row in rows.items() if not row))


if __name__ == "__main__":
    typer.run(main)
