"""`optimize`, from a model to a model, and from a file to a file."""

import copy
import gc

import onnx

from ..operators import Precision
from ..storage.drafts import FilePath, draft_of, unused_data_name
from ..storage.external_data import CAN_DELETE_MAPPED_FILES, data_locations
from ..storage.models import ModelSource, is_too_large, load_model, save_model, to_proto
from . import Pass, expect_precision, for_anywhere, for_other_runtimes, rewrite
from .report import Report


def optimize(
    model: ModelSource, *, precision: Precision = "float32", standard: bool = False
) -> onnx.ModelProto:
    """Return a copy of `model` whose deformable nodes are the plugin's, fused where they can be.

    `model` is a path, bytes or a `ModelProto`. A file's external data is loaded into the result.
    The result also runs without the plugin, or else the `ortdeform` logger says why not.
    `precision="int16"` lets all wide layers, plain ones too, compute in integers on the CPU.
    `"int8"` is coarser and faster, and only for the deformable ones. One may follow the other.
    `standard` gives standard operators alone, for other runtimes.
    """
    editable = load_model(model)
    if not rewrite(editable, _passes(precision, standard)) and isinstance(model, onnx.ModelProto):
        return copy.deepcopy(model)
    return to_proto(editable)


def optimize_file(
    source: FilePath,
    target: FilePath,
    *,
    precision: Precision = "float32",
    standard: bool = False,
) -> Report:
    """Write what `optimize` gives, whole or not at all, and say what was done. `target` may be
    `source`. It has external data if `source` has, or if it is over 2 GB."""
    with draft_of(target, model=source) as draft:
        model = load_model(source)
        has_data = bool(data_locations(model))
        rewrite(model, _passes(precision, standard), report := Report())
        data = unused_data_name(target) if has_data or is_too_large(model) else None
        save_model(model, draft, data)
        if data_locations(model):
            report.add("added", None, f"its weights, in {data!r}")
    if has_data and not CAN_DELETE_MAPPED_FILES:  # A graph has cycles, which hold on to its files.
        del model
        gc.collect()
    return report


def _passes(precision: Precision, standard: bool) -> list[Pass]:
    expect_precision(precision)
    if standard and precision != "float32":
        raise ValueError(f"Standard ONNX has no {precision} DeformConv: choose one of the two")
    return for_other_runtimes(or_fail=True) if standard else for_anywhere(precision)
