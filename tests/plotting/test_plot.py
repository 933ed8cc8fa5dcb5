"""The plotted coordinates, against known offsets."""

import itertools

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn
from typer.testing import CliRunner

import ortdeform
from ortdeform.cli import app
from ortdeform_torch import (
    DeformConv2d,
    DeformPSRoIPool,
    DeformRoIPool,
    deform_psroi_pool,
    deform_roi_pool,
    export,
)
from pictures import SCENES, passthrough

GRID = np.array([(x, y) for y in (-1, 0, 1) for x in (-1, 0, 1)])
MOVES = np.random.default_rng(0).uniform(-0.9, 0.9, (3, 9, 2))


def moved_by(moves, **settings):
    layer = DeformConv2d(3, 3, 3, **settings)
    layer.conv_offset.bias.data[:18] = torch.tensor(moves[:, ::-1].flatten())
    return layer


def exported(model, path, size=(128, 160), **options):
    export(model, torch.rand(1, 3, *size), path / "m.onnx", dynamo=False, check=False, **options)
    return path / "m.onnx"


def points_of(axes):
    return [np.asarray(collection.get_offsets()) for collection in axes.collections]


def boxes_of(axes):
    return np.array([patch.get_bbox().extents for patch in axes.patches])


@pytest.mark.parametrize("zoom", [1, 3])
def test_three_layers_through_strides_dilation_pooling_and_padding(tmp_path, zoom):
    model = nn.Sequential(
        nn.ZeroPad2d((3, 0, 1, 0)),  # Pixel i is the image's i - (3, 1).
        nn.Conv2d(3, 3, 3, stride=2),  # 2i + 1
        moved_by(MOVES[2], padding=1),
        nn.AvgPool2d(2),  # 2i + 0.5
        moved_by(MOVES[1], stride=2, padding=2, dilation=2, modulated=True),  # 2i
        nn.Conv2d(3, 3, 1),
        nn.ReLU(),
        moved_by(MOVES[0], padding=1),
    )
    picture, point = Image.new("RGB", (160 * zoom, 128 * zoom)), (80 * zoom, 65 * zoom)
    plain, deformable = ortdeform.plot(exported(model, tmp_path), picture, [point]).axes

    def in_picture(top, middle, bottom):
        first_map = 2 * (2 * (np.array([10, 8]) + top) + middle) + 0.5 + bottom
        return zoom * (2 * first_map + 1 - np.array([3, 1]) + 0.5)

    for axes, moves in ((plain, 0 * MOVES), (deformable, MOVES)):
        taps = itertools.product(GRID + moves[0], 2 * GRID + moves[1], GRID + moves[2])
        samples, centre = points_of(axes)
        np.testing.assert_allclose(samples, [in_picture(*each) for each in taps], atol=1e-4)
        np.testing.assert_allclose(centre, [in_picture(0, 0, 0)])
        assert len(samples) == 9**3


def test_the_samples_are_where_the_network_really_reads(tmp_path):
    """The offsets vary over the map, and an image of coordinates says where each read fell."""
    first, second = DeformConv2d(3, 3, 1, bias=False), DeformConv2d(3, 3, 1, 2, bias=False)
    for layer in (first, second):
        layer.weight.data = torch.eye(3)[..., None, None]
        nn.init.uniform_(layer.conv_offset.weight, -9, 9)
    model = nn.Sequential(first, nn.Upsample(scale_factor=0.5, mode="bilinear"), second)
    pixels = np.stack([*np.meshgrid(np.arange(160), np.arange(128)), np.zeros((128, 160))], -1)
    read = 255 * model(torch.tensor(pixels / 255).float().permute(2, 0, 1)[None])[0, :2, 15, 20]

    figure = ortdeform.plot(exported(model, tmp_path), pixels.astype(np.uint8), [(81, 61)])
    np.testing.assert_allclose(points_of(figure.axes[1])[0], [read.detach() + 0.5], atol=1e-3)
    assert np.abs(read.detach().numpy() - [80.5, 60.5]).max() > 1


class Pooled(nn.Module):
    def __init__(self, pool, head=None):
        super().__init__()
        self.head = head or nn.Identity()
        self.stem, self.pool = nn.Conv2d(3, 4, 3, stride=2, padding=1), pool

    def forward(self, image):
        rois = torch.tensor([[0.0, 100, 10, 150, 50], [0, 20, 30, 60, 110]])
        scores = self.head(self.pool(self.stem(image), rois)).mean((1, 2, 3)) * 0 + torch.tensor(
            [0.6, 0.9]
        )
        return {"boxes": rois[:, 1:] + 1, "scores": scores, "labels": torch.tensor([0, 0])}


def test_the_bins_of_a_detection(tmp_path):
    pool = DeformRoIPool(4, 2, 0.5)
    pool.offset_fc.bias.data = torch.tensor([1.0, 0, 0, 0, 0, 0, 0, -2])
    path, picture = (
        exported(Pooled(pool, DeformConv2d(4, 4, 1)), tmp_path),
        Image.new("RGB", (320, 256)),
    )
    regular, moved = map(boxes_of, ortdeform.plot(path, picture).axes)
    bins = np.array([[20, 30, 40, 70], [40, 30, 60, 70], [20, 70, 40, 110], [40, 70, 60, 110]])
    np.testing.assert_allclose(regular, 2 * np.vstack([bins, [20, 30, 60, 110]]))
    shifts = [[4, 0, 4, 0], [0] * 4, [0] * 4, [0, -16, 0, -16], [0] * 4]
    np.testing.assert_allclose(moved - regular, 2 * np.array(shifts), atol=1e-4)
    second = boxes_of(ortdeform.plot(path, picture, detection=1).axes[0])
    np.testing.assert_allclose(second[-1], [200, 20, 300, 100])


def test_a_plain_pooling_has_no_moved_bins_to_draw(tmp_path):
    def plain(x, rois):
        return deform_roi_pool(x, rois, None, 2, 0.5)

    with pytest.raises(ValueError, match="pooled no RoI with offsets"):
        ortdeform.plot(exported(Pooled(plain), tmp_path), Image.new("RGB", (160, 128)))


def test_position_sensitive_bins(tmp_path):
    pool = DeformPSRoIPool(1, 2, spatial_scale=0.5)
    pool.conv_offset.bias.data[0] = 1
    figure = ortdeform.plot(exported(Pooled(pool), tmp_path), Image.new("RGB", (160, 128)))
    regular, moved = map(boxes_of, figure.axes)
    np.testing.assert_allclose(regular[-1], [20, 30, 61, 111])
    np.testing.assert_allclose(moved - regular, [[4.1, 0, 4.1, 0], *[[0] * 4] * 4], atol=1e-4)


def test_a_graph_that_resizes_its_own_input(demo_model):
    scene = Image.open(SCENES[0])
    large = scene.resize((2 * scene.width, 2 * scene.height), Image.Resampling.NEAREST)
    small, doubled = (ortdeform.plot(demo_model, picture).axes for picture in (scene, large))
    assert len(small) == 8
    np.testing.assert_allclose(points_of(doubled[4])[0], 2 * points_of(small[4])[0], atol=1e-2)
    np.testing.assert_allclose(boxes_of(doubled[7]), 2 * boxes_of(small[7]), atol=1e-2)


def test_each_form_of_aliked_gives_one_picture(test_data):
    image, forms = test_data / "models" / "astronaut.png", ("standard", "mmcv", "unrolled")
    files = [test_data / "models" / f"aliked-t16.{form}.onnx" for form in forms]
    first, *others = (points_of(ortdeform.plot(f, image, [(256, 190)]).axes[1])[0] for f in files)
    assert len(first) > 9**2
    for other in others:
        np.testing.assert_allclose(other, first, atol=1e-2)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--point", "5"], "expected X,Y"),
        (["--point", "5000,5"], "off the image"),
        (["--layer", "2"], "there are 2 deformable"),
        (["--offset-group", "1"], "offset_group is 1"),
        (["--detection", "500"], "detection is 500"),
        (["--point", "100,50", "--depth", "1"], None),
    ],
)
def test_the_command(demo_model, tmp_path, options, cause):
    arguments = ["plot", str(demo_model), str(SCENES[0]), "--out", str(tmp_path / "a.png")]
    result = CliRunner().invoke(app, [*arguments, *options], catch_exceptions=False)
    assert result.exit_code == bool(cause)
    assert cause in result.stderr if cause else Image.open(tmp_path / "a.png").format == "PNG"
    assert len(list(tmp_path.iterdir())) == (not cause)


def test_a_plain_model_is_refused():
    with pytest.raises(ValueError, match="no deformable node"):
        ortdeform.plot(passthrough(), SCENES[0])


def test_position_sensitive_bins_take_the_cells_that_the_kernel_does(tmp_path):
    pool = DeformPSRoIPool(1, 1, 22, spatial_scale=0.5)
    offset = torch.zeros(1, 2, 22, 22)
    offset[0, 0] = torch.arange(22) / 100
    pool.forward = lambda x, rois: deform_psroi_pool(
        x[:, :1], rois, offset.expand(2, -1, -1, -1), 1, 1, 22, 0, 1, 0.5
    )
    figure = ortdeform.plot(exported(Pooled(pool), tmp_path), Image.new("RGB", (160, 128)))
    regular, moved = map(boxes_of, figure.axes)
    cells = (moved - regular)[:22, 0] / (0.1 * 41 / 100)
    np.testing.assert_allclose(cells, [*range(13), 12, *range(14, 22)], atol=1e-3)  # As in MXNet.
