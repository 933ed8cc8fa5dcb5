"""Time the CPU convolution on 1 to 16 threads, since a machine with a GPU has the cores for it."""

import os

import typer

from gpu_cases import Rehearse, layers
from ortdeform.bench.engines import PLAIN, convolution_engines
from ortdeform.bench.report import print_comparison
from ortdeform.bench.timing import best_times, describe_machine


def main(rehearse: Rehearse = False) -> None:
    for threads in (1, 2, 4, 8, 16):
        if threads > (os.cpu_count() or 1):
            break
        rows = {}
        for layer in layers(rehearse):
            engines = convolution_engines(layer, threads)
            del engines[PLAIN]
            rows[layer.name] = best_times(engines, rounds=3, turn_seconds=0.02)
        print_comparison(describe_machine(threads), rows)


if __name__ == "__main__":
    typer.run(main)
