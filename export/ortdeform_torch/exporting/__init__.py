"""Export to ONNX: trace the model, finish the file, check it, and only then put it in place."""

import logging
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from torch import Tensor, nn

from ortdeform import Preprocessing
from ortdeform.detection.metadata import ClassNames, Metadata, read_class_names
from ortdeform.graph import expect_precision
from ortdeform.library import import_onnxruntime
from ortdeform.operators import Precision
from ortdeform.storage.drafts import draft_of, expect_writable, unused_data_name

from ..intrusions import one_at_a_time
from .check import FileCheck, convolution_errors, output_errors
from .dimensions import free_axes
from .errors import ExportError, ParityError
from .example import OWN_KERNEL, Example
from .signature import Signature
from .tolerance import Tolerance
from .tracers import TraceRequest, trace_with_dynamo, trace_with_torchscript
from .trials import given_examples, run_trials
from .writing import FileFormat

__all__ = ["ExportError", "ExportReport", "ParityError", "export"]

logger = logging.getLogger("ortdeform")


@dataclass(frozen=True)
class ExportReport:
    path: Path
    exporter: str
    """`dynamo` or `torchscript`."""
    differences: Mapping[str, float]
    """The largest absolute difference from eager, for each output and each deformable node."""
    references: Mapping[str, str]
    """For each function of another library that the model calls, what stood for it in eager."""
    int8_errors: Mapping[str, float]
    """With int8, the relative L2 error that has built up by each convolution, on the example."""
    data_path: Path | None = None
    """The file beside `path` that holds the weights, if there is one."""
    int16_errors: Mapping[str, float] = field(default_factory=dict)
    """With int16, the relative L2 error of each output, on the example."""


@one_at_a_time()
def export(
    model: nn.Module,
    args: tuple[Any, ...] | Tensor,
    path: str | os.PathLike[str],
    *,
    kwargs: Mapping[str, Any] | None = None,
    input_names: Sequence[str] | None = None,
    output_names: Sequence[str] | None = None,
    dynamic_shapes: Mapping[str, Any] | Sequence[Any] | None = None,
    dynamic_axes: Mapping[str, Mapping[int, str] | Sequence[int]] | None = None,
    opset_version: int = 19,
    ir_version: int | None = None,
    dynamo: bool | None = None,
    external_data: bool = False,
    precision: Precision = "float32",
    preprocessing: Preprocessing | None = None,
    class_names: ClassNames | None = None,
    check: bool = True,
    check_args: Sequence[tuple[Any, ...]] = (),
    rtol: float | None = None,
    atol: float | None = None,
    **options: Any,
) -> ExportReport:
    """Export `model`, as in evaluation mode, and check the file against eager PyTorch.

    `model` is left as it was, and `path` is only written once the check has passed. Arguments not
    listed below, `options` included, are those of `torch.onnx.export`.

    Args:
        input_names: By default, the names of `forward`'s parameters.
        output_names: By default, the keys of the dictionaries that the model returns.
        ir_version: By default 9, or the lowest that `opset_version` allows.
        dynamo: True or False forces an exporter. By default, the first whose file passes is used.
        external_data: Put the weights in `<path>.data`, or in `<path>.1.data` if that exists. A
            model over 2 GB always gets that.
        precision: As for `ortdeform.optimize`. The check is made before that step.
        preprocessing: What `ortdeform.Detector` must do to a picture before the model gets it.
        class_names: The names of labels 0, 1 and so on, or a file that has one on each line.
        check: False skips running the file.
        check_args: More examples like `args` to check. Other sizes and values are made from
            `args` as well.
        rtol, atol: A value may differ from eager's by `atol + rtol * abs(eager)`, and by what
            rounding is seen to do to it in eager. They default to 5e-4 and 1e-5, or to 1e-2 and
            1e-3 for a model in float16. If either is given, nothing in a tensor may differ by more
            than `atol + rtol * max(abs(eager))`.

    Raises:
        ParityError: The file differs from eager, or tracing froze a free dimension or a branch.
        ExportError: No exporter can trace the model.
    """
    inputs = [class_names] if isinstance(class_names, str | os.PathLike) else []
    try:
        expect_writable(path, inputs)
    except ValueError as error:
        raise ExportError(str(error)) from None
    expect_precision(precision)
    if check:
        import_onnxruntime()

    signature = Signature(model, args, kwargs or {}, input_names, output_names)
    axes = free_axes(signature, dynamic_shapes, dynamic_axes)
    request = TraceRequest(signature, axes, dynamic_axes or {}, opset_version, options)
    examples = given_examples(signature, check_args) if check else []
    tolerance = Tolerance.for_types(signature.types(), rtol, atol)

    metadata = Metadata(preprocessing, read_class_names(class_names))
    write = FileFormat(opset_version, ir_version, external_data, metadata).write
    tracers = {"dynamo": trace_with_dynamo, "torchscript": trace_with_torchscript}
    if dynamo is not None:
        del tracers["torchscript" if dynamo else "dynamo"]

    def attempt(exporter: str, draft: Path, scratch: Path) -> ExportReport:
        traced, data = tracers[exporter](request, scratch), unused_data_name(path)
        write(traced, draft, precision, data)
        differences = {}
        errors: dict[str, dict[str, float]] = {"int8": {}, "int16": {}}
        if check:
            exact, unfused = draft, scratch / "unfused.onnx"
            write(traced, unfused, None, "unfused.data")
            if precision != "float32":
                write(traced, exact := scratch / "exact.onnx", "float32", "exact.data")
                measure = convolution_errors if precision == "int8" else output_errors
                errors[precision] = measure(draft, exact, signature)
            file = FileCheck(exact, unfused, signature, tolerance)
            differences = run_trials(file, examples, request, exporter == "torchscript")
        data_path = Path(path).with_name(data) if draft.with_name(data).exists() else None
        if data_path and data != f"{Path(path).name}.data":
            logger.warning(
                "The weights are in %s: another model may read the older data", data_path
            )
        references = _references(examples)
        return ExportReport(
            Path(path),
            exporter,
            differences,
            references,
            errors["int8"],
            data_path,
            errors["int16"],
        )

    failures: dict[str, ExportError] = {}
    for name in tracers:
        try:
            with draft_of(path, inputs) as draft, TemporaryDirectory(dir=draft.parent) as scratch:
                return attempt(name, draft, Path(scratch))
        except ExportError as failure:
            failures[name] = failure

    # A mismatch says more than a failure to trace, so it leads.
    ranked = sorted(failures.items(), key=lambda item: not isinstance(item[1], ParityError))
    leading = ranked[0][1]
    reasons = "\n".join(f"With the {name} exporter: {failure}" for name, failure in ranked)
    kind = ParityError if isinstance(leading, ParityError) else ExportError
    raise kind(f"{path} was not written.\n{reasons}") from leading.__cause__


def _references(examples: Sequence[Example]) -> dict[str, str]:
    """A check that could not use a library's own kernel proves less, so the user is told."""
    pairs = [pair for example in examples for pair in example.references.items()]
    stand_ins = {function: used for function, used in pairs if used != OWN_KERNEL}
    for function, used in stand_ins.items():
        logger.warning("%s was checked against %s", function, used)
    return dict(pairs) | stand_ins
