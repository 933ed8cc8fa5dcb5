"""The example on a real pretrained network. It compares with eager PyTorch itself."""

import subprocess
import sys
from pathlib import Path

import skimage.data
from PIL import Image

from graphs import plugin_nodes


def test_the_example(tmp_path):
    Image.fromarray(skimage.data.coffee()).save(photo := tmp_path / "coffee.png")
    script = Path(__file__).parents[2] / "examples" / "detr.py"
    output = subprocess.check_output([sys.executable, script, photo, tmp_path], text=True)
    found = [line for line in output.splitlines() if "finds:" in line]
    assert len(found) == output.count("The boxes are within") == 2
    assert all("cup" in line and "spoon" in line for line in found)
    assert plugin_nodes(tmp_path / "trained.onnx") == ["DeformConv"] * 3
