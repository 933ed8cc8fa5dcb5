"""The files in tests/stored, each with its inputs and eager PyTorch's result."""

from pathlib import Path

import numpy as np

FOLDER = Path(__file__).parents[1] / "stored"
FILES = sorted(FOLDER.glob("*.onnx"))
_TOLERANCES = {"conv-float16": 5e-3, "conv-int8": 2e-2, "layers-int16": 3e-4}


def stored_case(path):
    arrays = dict(np.load(path.with_suffix(".npz")))
    expected = arrays.pop("y")
    return list(arrays.values()), expected, _TOLERANCES.get(path.stem, 1e-4)
