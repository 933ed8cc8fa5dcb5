"""Running an exported file beside eager PyTorch."""

from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor

from ortdeform.bench.errors import relative_error

from .check_nodes import DeformableNode, NodeCheck, Values, compare_layer, deformable_nodes
from .compare import compare_tensors
from .compare_detections import compare_detections
from .errors import ParityError, RoundingError
from .example import Example, is_image
from .rounding import RUNS, allowing_for_rounding, shaken
from .sensitivity import Sensitivity
from .signature import Signature
from .taps import Runner, Taps
from .tolerance import Tolerance

_MOSTLY_TIED = 0.25


class FileCheck:
    """Eager has no counterpart of a fused node. So the nodes of the `unfused` graph are compared
    with eager, and those of the file with the values of the same name in that graph."""

    def __init__(
        self, path: Path, unfused: Path, signature: Signature, tolerance: Tolerance
    ) -> None:
        self._run, self._signature, self._tolerance = Runner(path, signature), signature, tolerance
        self._nodes = deformable_nodes(unfused)
        results = {node.output for node in self._nodes}
        self._fused = [
            n for n in deformable_nodes(path) if n.output not in results and not n.follows_selection
        ]
        fused_results = {node.output for node in self._fused}
        wanted = fused_results.union(*(node.places_to_tap() for node in self._nodes))
        self._taps = Taps(unfused, wanted, signature)
        self._fused_taps = Taps(path, fused_results, signature)
        self.unreached = list(self._nodes)
        """Those in branches that no example has taken."""

    def check(self, example: Example, with_all_nodes: bool) -> dict[str, float]:
        """Return the largest difference for each output and deformable node, or raise.

        Without `with_all_nodes`, only those are compared that no example has reached before.
        """
        sensitivity = Sensitivity(example, self._tolerance)
        found = self._check_outputs(sensitivity)
        if not (with_all_nodes or self.unreached):
            return found
        values = self._taps(example.inputs)
        nodes = NodeCheck(values, sensitivity, self._tolerance)
        for node in self._nodes if with_all_nodes else self.unreached:
            if differences := nodes.differences(node):
                found[node.name] = max(*differences, found.get(node.name, 0))
        self._check_fused(example, values)
        self.unreached = [node for node in self.unreached if not values[node.output]]
        return found

    def reaches_more(self, inputs: Sequence[Tensor]) -> bool:
        try:
            values = self._taps(inputs)
        except ParityError:  # Whether eager takes these inputs is for `check` to find out.
            return True
        return any(values[node.output] for node in self.unreached)

    def _check_outputs(self, sensitivity: Sensitivity) -> dict[str, float]:
        try:
            return self._compare_outputs(sensitivity)
        except ParityError:
            if not sensitivity.example.tied_share:
                raise
        # A tie among proposals changes detections whose own scores are not tied. Such an example
        # proves nothing either way, so the verdict comes from the same one without ties.
        noisy = sensitivity.example.with_noise()
        try:
            return self._compare_outputs(Sensitivity(noisy, self._tolerance))
        except ParityError as error:
            if noisy.tied_share < _MOSTLY_TIED:
                raise
            raise RoundingError(
                f"{error}. Many scores are tied, so that may be by chance"
            ) from error

    def _compare_outputs(self, sensitivity: Sensitivity) -> dict[str, float]:
        example, expected, tolerance = sensitivity.example, sensitivity.expected, self._tolerance
        actual = {name: torch.from_numpy(x) for name, x in self._run(example.inputs).items()}
        if list(actual) != self._signature.output_names or len(example.outputs) != len(actual):
            raise ParityError(f"the file's outputs {list(actual)} are not those of the model")

        def compare() -> dict[str, float]:
            found: dict[str, float] = {}
            for scores, fields, spreads in sensitivity.detections:
                wanted = {name: expected[name] for name in fields}
                found |= compare_detections(actual, wanted, scores, tolerance, spreads)
            for name, spread in sensitivity.tensors.items():
                pair = actual[name], expected[name]
                found[name] = compare_tensors(f"output {name!r}", *pair, tolerance, spread)
            return found

        return allowing_for_rounding(compare, sensitivity.measure)

    def _check_fused(self, example: Example, values: Values) -> None:
        generator = torch.Generator().manual_seed(0)

        def rounded(node: DeformableNode, turn: int) -> Tensor:
            inputs = [shaken(x, generator) if is_image(x) else x for x in example.inputs]
            tensors = self._taps(inputs)[node.output]
            return tensors[turn] if turn < len(tensors) else values[node.output][turn]

        fused = self._fused_taps(example.inputs)
        for node in self._fused:
            for turn, pair in enumerate(zip(fused[node.output], values[node.output], strict=False)):
                others = (rounded(node, turn) for _ in range(RUNS))
                compare_layer(f"the fused {node.name}", *pair, others, self._tolerance)


def output_errors(path: Path, exact: Path, signature: Signature) -> dict[str, float]:
    """Each output in one file against that in the other, where it has floats and the same shape."""
    actual, expected = (Runner(file, signature)(signature.inputs) for file in (path, exact))
    return {
        name: relative_error(actual[name], values)
        for name, values in expected.items()
        if values.dtype.kind == "f" and values.shape == actual[name].shape
    }


def convolution_errors(path: Path, exact: Path, signature: Signature) -> dict[str, float]:
    """The result of each node that may be in int8, in one file, against that in the other."""
    lowered = (node for node in deformable_nodes(path) if node.op_type == "DeformConv")
    nodes = [node for node in lowered if not node.follows_selection]
    actual, expected = (
        Taps(file, {node.output for node in nodes}, signature)(signature.inputs)
        for file in (path, exact)
    )
    return {
        node.name: relative_error(ours.numpy(), theirs.numpy())
        for node in nodes
        for ours, theirs in zip(actual[node.output], expected[node.output], strict=False)
    }
