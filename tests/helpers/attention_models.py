"""Small models whose attention or DCNv3 is written with `grid_sample`, in the libraries' ways."""

import io

import onnx
import torch
import torch.nn.functional as F
from torch import nn

HEADS, CHANNELS = 3, 24


def stacked(value, planes, locations, weights, **sampling):
    """As in Deformable DETR: each level is cut off and then transposed."""
    batch, queries = locations.shape[:2]
    grids, samples = 2 * locations - 1, []
    for level, part in enumerate(value.split([h * w for h, w in planes], 1)):
        maps = part.flatten(2).transpose(1, 2).reshape(batch * HEADS, -1, *planes[level])
        grid = grids[:, :, :, level].transpose(1, 2).flatten(0, 1)
        samples.append(F.grid_sample(maps, grid, **{"align_corners": False, **sampling}))
    return weighted(torch.stack(samples, -2).flatten(-2), weights, batch, queries)


def concatenated(value, planes, locations, weights, points):
    """As in D-FINE: all is transposed and then cut."""
    batch, queries = locations.shape[:2]
    parts = value.permute(0, 2, 3, 1).flatten(0, 1).split([h * w for h, w in planes], -1)
    grids = (2 * locations - 1).transpose(1, 2).flatten(0, 1).split(points, -2)
    samples = [
        F.grid_sample(part.reshape(batch * HEADS, -1, *plane), grid, align_corners=False)
        for part, plane, grid in zip(parts, planes, grids, strict=True)
    ]
    return weighted(torch.cat(samples, -1), weights, batch, queries)


def weighted(samples, weights, batch, queries):
    gates = weights.transpose(1, 2).reshape(batch * HEADS, 1, queries, -1)
    return (samples * gates).sum(-1).view(batch, CHANNELS, queries).transpose(1, 2)


class Attention(nn.Module):
    """An encoder's layer on two levels of a picture. `points` is a count, or one for each level."""

    def __init__(self, points=2, boxes=False, core=None, returns=()):
        super().__init__()
        self.points, self.boxes, self.returns = points, boxes, returns
        self.axes = [2, points] if isinstance(points, int) else [sum(points)]
        count = HEADS * torch.Size(self.axes).numel()
        self.core = core or (stacked if isinstance(points, int) else self._concatenated)
        self.levels = nn.ModuleList(nn.Conv2d(3, CHANNELS, size, size) for size in (2, 4))
        self.value, self.reference = nn.Linear(CHANNELS, CHANNELS), nn.Linear(CHANNELS, 4)
        self.offsets, self.logits = nn.Linear(CHANNELS, 2 * count), nn.Linear(CHANNELS, count)

    def _concatenated(self, *operands):
        return concatenated(*operands, self.points)

    def forward(self, image):
        levels = [level(image) for level in self.levels]
        planes = [level.shape[2:] for level in levels]
        x = torch.cat([level.flatten(2) for level in levels], 2).transpose(1, 2)
        batch, queries = x.shape[:2]
        value = self.value(x).masked_fill(x[..., 0, None] > 0.5, 0)
        shares = self.logits(x).view(batch, queries, HEADS, self.logits.out_features // HEADS)
        weights = shares.softmax(-1).view(batch, queries, HEADS, *self.axes)
        offsets = self.offsets(x).view(batch, queries, HEADS, *self.axes, 2)
        reference = self.reference(x).sigmoid().view(batch, queries, 1, *[1] * len(self.axes), 4)
        if self.boxes:
            locations = reference[..., :2] + offsets / 2 * reference[..., 2:] * 0.5
        else:
            locations = reference[..., :2] + offsets / x.new_tensor([3.0, 5.0])
        sums = self.core(value.view(batch, queries, HEADS, -1), planes, locations, weights)
        others = {"value": value, "weights": weights, "locations": locations}
        return sums, *(others[name] for name in self.returns)


class ConvV3(nn.Module):
    """As in InternImage: one `grid_sample` of the padded map. `bend` spoils its regular grid."""

    def __init__(self, kernel=(3, 3), stride=1, pad=1, dilation=1, scale=1.0, removed=0, bend=0):
        super().__init__()
        self.stride, self.pad, self.scale, self.bend = stride, pad, scale, bend
        halves = [dilation * (size - 1) // 2 for size in kernel]
        rows, columns = (
            [dilation * i - h for i in range(n)] for n, h in zip(kernel, halves, strict=True)
        )
        self.taps = [(x, y) for x in columns for y in rows if not (removed and x == y == 0)]
        self.first = halves[::-1]
        self.value = nn.Conv2d(3, CHANNELS, 1)
        self.offset, self.logits = (
            nn.Conv2d(3, n * HEADS * len(self.taps), kernel, stride, pad, dilation) for n in (2, 1)
        )

    def forward(self, image):
        x, offset, logits = (
            f(image).permute(0, 2, 3, 1) for f in (self.value, self.offset, self.logits)
        )
        x = F.pad(x, (0, 0, *[self.pad] * 4))
        (batch, height, width, _), (rows, columns) = x.shape, offset.shape[1:3]
        count, size = len(self.taps), torch.cat([torch.full((1,), n) for n in (width, height)])
        pixels = torch.stack(
            torch.meshgrid(torch.arange(columns), torch.arange(rows), indexing="xy"), -1
        )
        centres = self.stride * pixels + torch.tensor(self.first) + 0.5 + self.bend * (pixels == 2)
        regular = (centres[:, :, None] + self.scale * torch.tensor(HEADS * self.taps)) / size
        locations = regular.flatten(2)[None] + offset * self.scale / size.repeat(HEADS * count)
        grid = (2 * locations - 1).reshape(batch, rows * columns, HEADS, count, 2)
        maps = x.reshape(batch, height * width, CHANNELS).transpose(1, 2)
        maps = maps.reshape(batch * HEADS, CHANNELS // HEADS, height, width)
        samples = F.grid_sample(maps, grid.transpose(1, 2).flatten(0, 1), align_corners=False)
        mask = logits.reshape(batch, rows, columns, HEADS, count).softmax(-1)
        mask = mask.reshape(batch, rows * columns, HEADS, count)
        sums = weighted(samples, mask, batch, rows * columns)
        return (sums.reshape(batch, rows, columns, CHANNELS),)


def plainly_exported(model, *examples, dynamo=False, free=False, **options):
    """By PyTorch alone. With `free`, the first input's batch, height and width are."""
    names = ["image", "text"][: len(examples)]
    options |= {"input_names": names, "dynamo": dynamo, "verbose": False}
    with torch.no_grad():
        if dynamo:
            axes = dict.fromkeys([0, 2, 3], torch.export.Dim.AUTO)
            shapes = (axes, None)[: len(examples)] if free else None
            return torch.onnx.export(model, examples, dynamic_shapes=shapes, **options).model_proto
        axes = {"image": {0: "batch", 2: "height", 3: "width"}} if free else None
        torch.onnx.export(model, examples, file := io.BytesIO(), dynamic_axes=axes, **options)
    return onnx.load_from_string(file.getvalue())
