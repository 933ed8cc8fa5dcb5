"""The docs' code runs, and their links lead somewhere."""

import re
import shlex
import shutil
from pathlib import Path

import onnx
import pytest
import torch
from PIL import Image
from torchvision.transforms.functional import to_tensor
from typer.testing import CliRunner

import ortdeform
from ortdeform.cli import app
from ortdeform_torch import DeformConv2d
from ortdeform_torch.demo.detector import trained_detector
from pages import PAGES, code_in
from pictures import SCENES, mmdeploy_model

COMMANDS = [
    line
    for page in PAGES
    for line in code_in(page, "sh").splitlines()
    # The first would not end, and the second needs a library: see tests/libraries.
    if line.startswith("ortdeform ") and line.split()[1] not in ("serve", "export")
]


@pytest.fixture
def readers_folder(demo_model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("photos").mkdir()
    shutil.copy(demo_model, "detector.onnx")
    for name in ("photo.jpg", "photos/1.jpg"):
        shutil.copy(SCENES[0], name)
    onnx.save(mmdeploy_model(), "mmdeploy.onnx")


@pytest.mark.parametrize(
    "page",
    [
        page for page in PAGES if code_in(page, "python") and page.stem != "precision"
    ],  # See test_int8.
    ids=lambda page: page.name,
)
def test_the_python(readers_folder, monkeypatch, page):
    monkeypatch.setattr("ray.serve.run", lambda application: None)  # See test_ray.
    if page.stem == "cuda" and (problem := ortdeform.info().cuda_problem):
        pytest.skip(f"No CUDA: {problem}")
    image = to_tensor(Image.open(SCENES[0]))
    target = {"boxes": torch.tensor([[20.0, 30, 120, 140]]), "labels": torch.tensor([1])}
    readers_names = {
        "README": {"model": DeformConv2d(3, 4, 3), "image": image[None]},
        "detectors": {"model": trained_detector()},
        "export": {"detector": trained_detector(), "image": image},
        "sessions": {"image": image.numpy()},
        "training": {"batches": [([image], [target])]},
    }
    exec(compile(code_in(page, "python"), page, "exec"), readers_names.get(page.stem, {}))


@pytest.mark.parametrize("line", COMMANDS)
def test_the_commands(readers_folder, line):
    result = CliRunner().invoke(app, shlex.split(line, comments=True)[1:], catch_exceptions=False)
    assert result.exit_code == 0, result.output


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links(page):
    for name, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / name if name else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [heading.lower().replace(" ", "-") for heading in headings]
