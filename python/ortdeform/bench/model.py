"""A user's model: its time and error in each precision, beside the peers."""

import tempfile
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from ..detection.outputs import find_decoder
from ..runtime.providers import CPU, Provider
from ..runtime.sessions import session
from .engines import OPENVINO, OURS, STOCK
from .errors import BoxError, TensorError, error_between
from .feeds import make_feed, picture_feed
from .model_engines import ModelEngine, lower_precisions, openvino, session_engine, stock_runtime
from .profile import NodeTime, profile_nodes
from .report import milliseconds, print_markdown, with_progress
from .timing import best_times, timing_options


@dataclass(frozen=True)
class EngineResult:
    seconds: float
    error: TensorError | BoxError
    """From stock ONNX Runtime or, where that cannot run, from the plugin."""


@dataclass(frozen=True)
class ModelTimes:
    inputs: Mapping[str, tuple[int, ...]]
    with_plugin: float
    without_plugin: float | None
    """None if ONNX Runtime cannot run the model alone."""
    engines: Mapping[str, EngineResult | None]
    nodes: list[NodeTime]

    def speedup(self, engine: str) -> float | None:
        """Over the faster peer."""
        peers = [peer.seconds for name in (STOCK, OPENVINO) if (peer := self.engines.get(name))]
        result = self.engines.get(engine)
        return min(peers) / result.seconds if peers and result else None

    def print(self) -> None:
        print(
            "Inputs:", ", ".join(f"{name!r} {list(shape)}" for name, shape in self.inputs.items())
        )
        header = ["", "Milliseconds", "Against the best peer", "Error"]
        print_markdown("The model", header, map(self._row, self.engines))
        if self.nodes:
            rows = (
                [n.name, n.op_type, milliseconds(n.seconds), f"{n.share:.1%}"] for n in self.nodes
            )
            print_markdown(
                "Its deformable nodes", ["Node", "Operator", "Milliseconds", "Share"], rows
            )

    def _row(self, name: str) -> list[str]:
        if (result := self.engines[name]) is None:
            return [name, "cannot run", "", ""]
        ratio = self.speedup(name)
        return [
            name,
            milliseconds(result.seconds),
            f"{ratio:.2f}x" if ratio else "",
            str(result.error),
        ]


def time_model(
    path: Path,
    inputs: Iterable[str] | Path,
    providers: Sequence[Provider],
    threads: int,
    rounds: int,
) -> ModelTimes:
    """`inputs` are a picture, or as for `make_feed`."""
    ours = session(path, timing_options(threads), providers)
    feed = (
        picture_feed(path, ours, inputs)
        if isinstance(inputs, Path)
        else make_feed(ours.get_inputs(), inputs)
    )
    shapes = {name: array.shape for name, array in feed.items()}
    error = partial(error_between, decode=find_decoder(ours.get_outputs()), shapes=shapes)

    engines: dict[str, ModelEngine | None] = {OURS: (own := session_engine(ours, feed))}
    own()  # An input that does not fit is best known now.
    with tempfile.TemporaryDirectory() as folder:
        is_on_cpu = list(providers) == [CPU]
        engines |= lower_precisions(path, feed, threads, Path(folder)) if is_on_cpu else {}
        engines |= stock_runtime(path, feed, providers, threads)
        engines |= openvino(path, feed, threads, Path(folder)) if is_on_cpu else {}
        running = {name: engine for name, engine in engines.items() if engine}
        expected = running.get(STOCK, own)()
        errors = {name: error(engine(), expected) for name, engine in running.items()}
        turns = [best_times(running, 1) for _ in with_progress(range(rounds), "Timing the model")]
    best = {name: min(times[name] for times in turns) for name in running}
    results = {n: EngineResult(best[n], errors[n]) if n in best else None for n in engines}
    nodes = profile_nodes(path, feed, providers, threads)
    return ModelTimes(shapes, best[OURS], best.get(STOCK), results, nodes)
