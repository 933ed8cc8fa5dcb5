"""What the two poolings share: reading RoIs, and summing bilinear samples into bins."""

import torch
import torch.nn.functional as F
from torch import Tensor

from .node import expect_shape, widen


def split_rois(op_type: str, x: Tensor, rois: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return each RoI's image, its corners, and whether it is real rather than padding."""
    expect_shape(op_type, "input", x, ["N", "C", "H", "W"])
    expect_shape(op_type, "rois", rois, ["R", 5])
    index, corners = widen(rois[:, 0]), widen(rois[:, 1:])
    past_batch = ~((index < 0) | (index < x.shape[0]))
    if past_batch.any():
        roi = int(past_batch.nonzero()[0])
        raise ValueError(
            f"{op_type}: rois[{roi}] has batch index {float(index[roi]):g}, "
            f"expected less than {x.shape[0]}"
        )
    real = (index >= 0) & corners.isfinite().all(dim=1)
    return index.where(real, 0).long(), corners.where(real[:, None], 0), real


def sum_samples(
    planes: Tensor, plane: Tensor, y: Tensor, x: Tensor, inside: Tensor, bin_starts: Tensor
) -> Tensor:
    """Sum bilinear samples of channels-last `planes [..., H, W, C]` into `[bins, C]`.

    `plane`, `y`, `x` and `inside` have one entry for each sample, and each bin's samples follow
    one another from its entry in `bin_starts`. An embedding bag is exactly this weighted gather,
    and unlike indexing it stores nothing of size samples x channels for the backward pass.
    """
    *_, height, width, channels = planes.shape
    rows, row_weights = _neighbours(y.where(inside, 0), height)
    columns, column_weights = _neighbours(x.where(inside, 0), width)
    pixels = (plane[:, None, None] * height + rows[:, :, None]) * width + columns[:, None, :]
    weights = row_weights[:, :, None] * column_weights[:, None, :]

    # Outside samples read an added pixel of zeros, so that no NaN in the map can reach them.
    table = F.pad(widen(planes).reshape(-1, channels), (0, 0, 0, 1))
    pixels = pixels.where(inside[:, None, None], table.shape[0] - 1)
    return F.embedding_bag(
        pixels.flatten(),
        table,
        4 * bin_starts,
        mode="sum",
        per_sample_weights=weights.flatten().to(table.dtype),
    )


def _neighbours(coordinate: Tensor, length: int) -> tuple[Tensor, Tensor]:
    clamped = coordinate.clamp(0, length - 1)
    low = clamped.long()
    fraction = clamped - low
    high = (low + 1).clamp(max=length - 1)
    return torch.stack([low, high], dim=1), torch.stack([1 - fraction, fraction], dim=1)
