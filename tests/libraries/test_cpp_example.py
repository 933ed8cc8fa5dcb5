"""The C++ example, built against conda-forge's ONNX Runtime."""

import subprocess
from pathlib import Path

import numpy as np
from PIL import Image
from torchvision.transforms.functional import to_tensor

import ortdeform
from pictures import SCENES

ROOT = Path(__file__).parents[2]


def test_it_gives_the_detectors_answers(demo_model, tmp_path):
    prefix = f"-DCMAKE_PREFIX_PATH={ROOT / 'build' / 'onnxruntime-cpp'}"
    subprocess.run(["cmake", "-S", ROOT / "examples" / "cpp", "-B", tmp_path, prefix], check=True)
    subprocess.run(["cmake", "--build", tmp_path], check=True)

    image = to_tensor(Image.open(SCENES[0])).numpy()
    command = [tmp_path / "run_model", ortdeform.library_path(), demo_model, *map(str, image.shape)]
    lines = subprocess.check_output(command, input=image.tobytes()).decode().splitlines()
    printed = {name: np.float32(values) for name, *values in map(str.split, lines)}
    expected = ortdeform.Detector(demo_model, threshold=0)(SCENES[0])
    assert len(expected.scores) > 0
    for name, values in expected._asdict().items():
        np.testing.assert_allclose(printed[name], values.ravel(), atol=1e-2)
