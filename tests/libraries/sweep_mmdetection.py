"""Export every config of mmdetection that has a deformable layer, and print a table.

`make sweep-mmdetection` runs this. Its argument is a pattern for the configs' names. It fails if a
file differs from mmdetection, or if an export ends in anything but a refusal.
"""

import contextlib
import copy
import functools
import io
import logging
import multiprocessing
import os
import re
import sys
import tempfile
from collections import Counter, defaultdict
from pathlib import Path

import torch
from mmcv.ops import DeformRoIPool
from mmdetection_models import CONFIGS, build, infer, random_model, save, small_config
from mmengine.registry import MODELS, init_default_scope

from ortdeform_torch import ExportError, ParityError, export_detector
from whole_detectors import compare, inference_of

COLUMNS = "Config", "Result", "Matched", "Boxes", "Scores", "Mask IoU", "Stand-in, or cause"


@contextlib.contextmanager
def silence():
    logging.disable()
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        yield


@silence()
def identity(name):
    """What tells a deformable detector from others, as its schedule does not. Or else None."""
    try:
        config = small_config(name)
        text = str(config.model.to_dict())
    except Exception:  # It is a fragment, or needs another project.
        return name if re.search("dcn|deform", (CONFIGS / name).read_text(), re.I) else None
    is_deformable = re.search("DCN|Deform|DINO|GLIP|CascadeRPN", text)  # If it cannot be built.
    init_default_scope("mmdet")
    for device in () if "language_model" in config.model else ("meta", "cpu"):
        with contextlib.suppress(Exception), torch.device(device):
            layers = MODELS.build(copy.deepcopy(config.model)).modules()
            is_deformable = any(map(_is_deformable, layers))
            break
    return f"{text}{config.get('test_dataloader')}" if is_deformable else None


def _is_deformable(layer):
    is_named_so = "Deform" in type(layer).__name__
    return is_named_so or getattr(layer, "use_deform", False) or hasattr(layer, "deform_sampling")


@silence()
def row_for(name):
    with tempfile.TemporaryDirectory() as place:
        folder = Path(place)
        model, source, checkpoint = None, CONFIGS / name, folder / "nothing.pth"
        torch.save({"weight": torch.zeros(1)}, checkpoint)
        # Where mmdetection itself cannot build or run it, the export must still say why.
        for make in (random_model, build):
            with contextlib.suppress(Exception):
                if model is None and "language_model" not in (config := small_config(name)).model:
                    source, checkpoint = save(model := make(config), folder)
        try:
            export_detector(source, path := folder / "detector.onnx", checkpoint=checkpoint)
        except ExportError as error:
            cause = re.sub(rf"({folder}|{CONFIGS})/|\S+ was not written: ", "", str(error))
            # A RoundingError says that the library differs from itself too much to be compared.
            return "DIFFERS" if type(error) is ParityError else "refused", *[""] * 4, cause
        found = compare(inference_of(path), own := functools.partial(infer, model))
    result = "same" if found.detections else "DIFFERS"
    notes = ["`roi_align` on moved boxes"] * any(
        isinstance(x, DeformRoIPool) for x in model.modules()
    )
    if found.unmatched:
        unsteady = compare(with_other_rounding(own), own).unmatched
        result = "unsteady" if unsteady else "DIFFERS"
        notes.append(f"without oneDNN, mmdetection differs from itself in {unsteady}")
    return (
        result,
        f"{found.detections - found.unmatched} of {found.detections}",
        f"{found.box_error:.1e}",
        f"{found.score_error:.1e}",
        "" if found.mask_iou is None else f"{found.mask_iou:.4f}",
        "; ".join(notes),
    )


def with_other_rounding(function):
    return torch.backends.mkldnn.flags(enabled=False)(function)


def main(pattern=""):
    paths = (path.relative_to(CONFIGS) for path in sorted(CONFIGS.rglob("*.py")))
    names = [
        str(path) for path in paths if "_base_" not in path.parts and re.search(pattern, str(path))
    ]
    results, twins = Counter(), defaultdict(list)
    print(f"| {' | '.join(COLUMNS)} |\n{'|---' * len(COLUMNS)}|")
    # Workers are replaced, to give their memory back. ProcessPoolExecutor hangs on doing that.
    with multiprocessing.get_context("spawn").Pool(
        min(os.cpu_count(), 4), maxtasksperchild=8
    ) as pool:
        for name, key in zip(names, pool.imap(identity, names, chunksize=50), strict=True):
            if key:
                twins[key].append(name)
        rows = pool.imap(row_for, [group[0] for group in twins.values()])
        for group, row in zip(twins.values(), rows, strict=True):
            for name in group:
                print(f"| {name} | {' '.join(' | '.join(row).split())} |", flush=True)
                results[row[0]] += 1
    print(f"\n{results.total()} configs, of {len(twins)} different detectors: {dict(results)}")
    return results["DIFFERS"] > 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
