"""Running an exported file beside eager PyTorch."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

import ortdeform
from ortdeform.library import import_onnxruntime

from .check_nodes import compare_node, deformable_nodes, with_outputs
from .compare import Tolerance, compare_detections, compare_tensors
from .errors import ExportError, ParityError
from .example import Example
from .signature import KeyPath, Signature, key_of

_FROZEN_HINT = " The example passed, so tracing seems to have frozen that dimension."


def check_file(
    path: Path,
    unfused: Path,
    signature: Signature,
    examples: Sequence[Example],
    tolerance: Tolerance,
) -> dict[str, float]:
    """Return the largest difference for each output and deformable node, or raise.

    Eager has no counterpart of a fused node. So the nodes of the `unfused` graph are compared with
    eager, and those of the file with the values of the same name in that graph.
    """
    session = _open(path)
    nodes = deformable_nodes(unfused)
    results = {node.output for node in nodes}
    fused = [
        n for n in deformable_nodes(path) if n.output not in results and not n.follows_selection
    ]
    fused_results = {node.output for node in fused}
    wanted = results.union(
        fused_results, *(node.inputs for node in nodes if node.follows_selection)
    )
    # Extra outputs can change how nodes are fused, so they go into copies.
    probe = _open(with_outputs(unfused, wanted)) if nodes else None
    fused_probe = _open(with_outputs(path, fused_results)) if fused else None

    largest: dict[str, float] = defaultdict(float)
    for example in examples:
        try:
            found = _check_outputs(session, example, signature, tolerance)
            values = _run(probe, example, signature) if probe else {}
            for index, node in enumerate(nodes):
                found[node.name] = compare_node(node, index, values, example.calls, tolerance)
            fused_values = _run(fused_probe, example, signature) if fused_probe else {}
            for node in fused:
                pair = fused_values[node.output], values[node.output]
                compare_tensors(f"the fused {node.name}", *pair, tolerance)
        except ParityError as error:
            cause = _FROZEN_HINT if example.is_resized else ""
            raise ParityError(f"for {example.label}, {error}.{cause}") from error.__cause__
        for name, difference in found.items():
            largest[name] = max(largest[name], difference)
    return dict(largest)


def relative_errors(
    path: Path, exact: Path, signature: Signature, example: Example
) -> dict[str, float]:
    """Each convolution's result in one file, against that in the other."""
    nodes = [
        n for n in deformable_nodes(path) if n.op_type == "DeformConv" and not n.follows_selection
    ]
    actual, expected = (
        _run(_open(with_outputs(file, {node.output for node in nodes})), example, signature)
        for file in (path, exact)
    )
    errors = {}
    for node in nodes:
        ours, theirs = actual[node.output].double(), expected[node.output].double()
        errors[node.name] = float((ours - theirs).norm() / theirs.norm().clamp(min=1e-300))
    return errors


def _open(path: Path) -> Any:
    options = import_onnxruntime().SessionOptions()
    options.log_severity_level = 4  # Each failure also comes as an exception.
    options.enable_cpu_mem_arena = False
    try:
        return ortdeform.session(path, options, ["CPUExecutionProvider"])
    except Exception as error:  # ONNX Runtime's exceptions have no common base.
        raise ExportError(f"ONNX Runtime cannot open the file: {error}") from error


def _check_outputs(
    session: Any, example: Example, signature: Signature, tolerance: Tolerance
) -> dict[str, float]:
    actual = _run(session, example, signature)
    try:
        return dict(_compare_outputs(actual, example, signature, tolerance))
    except ParityError:
        if not example.selects_among_ties:
            raise
    # A tie among proposals changes detections whose own scores are not tied. Such an example
    # proves nothing either way, so the verdict comes from the same one without ties.
    noisy = example.with_noise()
    return dict(_compare_outputs(_run(session, noisy, signature), noisy, signature, tolerance))


def _run(session: Any, example: Example, signature: Signature) -> dict[str, Tensor]:
    feed = dict(zip(signature.input_names, example.inputs, strict=True))
    # An exporter may drop an input that nothing reads.
    arrays = {entry.name: feed[entry.name].numpy() for entry in session.get_inputs()}
    try:
        results = session.run(None, arrays)
    except Exception as error:
        raise ParityError(f"ONNX Runtime fails with: {' '.join(str(error).split())}") from error
    outputs = zip(session.get_outputs(), results, strict=True)
    return {entry.name: torch.from_numpy(result) for entry, result in outputs}


def _compare_outputs(
    actual: Mapping[str, Tensor], example: Example, signature: Signature, tolerance: Tolerance
) -> Iterator[tuple[str, float]]:
    if list(actual) != signature.output_names or len(example.outputs) != len(actual):
        raise ParityError(f"the file's outputs {list(actual)} are not those of the model")
    expected = dict(zip(signature.output_names, example.outputs, strict=True))
    for scores, fields in _detection_sets(signature, dict(expected)):
        wanted = {name: expected.pop(name) for name in fields}
        yield from compare_detections(actual, wanted, scores, tolerance).items()
    for name, tensor in expected.items():
        yield name, compare_tensors(f"output {name!r}", actual[name], tensor, tolerance)


def _detection_sets(
    signature: Signature, outputs: Mapping[str, Tensor]
) -> Iterator[tuple[str, list[str]]]:
    """Outputs called `boxes` and `scores` make a set, with their siblings of the same length."""
    siblings: dict[KeyPath, dict[Any, str]] = defaultdict(dict)
    for path, name in zip(signature.output_paths, signature.output_names, strict=True):
        if path:
            key = key_of(path[-1])
            siblings[path[:-1]][key if isinstance(key, str) else name] = name
    for names in siblings.values():
        if {"boxes", "scores"} <= names.keys() and outputs[names["scores"]].dim() == 1:
            count = outputs[names["scores"]].shape
            yield names["scores"], [n for n in names.values() if outputs[n].shape[:1] == count]
