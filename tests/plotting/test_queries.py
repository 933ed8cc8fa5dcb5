"""The plotted query, against known reference points and offsets."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from PIL import Image
from torch import nn

import ortdeform
from ortdeform_torch import deform_attention, export

REFERENCES = torch.tensor([[0.2, 0.3], [0.7, 0.2], [0.5, 0.8]])
OFFSETS = (
    torch.tensor([[1.0, 0], [0, -2], [-1, 1], [2, 2]]) * torch.tensor([1, 2, 3])[:, None, None]
)
LOGITS = torch.tensor([0.0, 1, 2, 3])
SCORES = torch.tensor([[-1.0, 0.5], [-3, -2], [3, 1]])  # By query and class.
PADDED = np.array([80, 48])


class Queries(nn.Module):
    """On a picture of 64 x 48, which it pads on the right."""

    def __init__(self, ending):
        super().__init__()
        self.level, self.ending = nn.Conv2d(3, 4, 8, 8), ending

    def forward(self, image):
        value = self.level(F.pad(image, (0, 16))).flatten(2).transpose(1, 2)[:, :, None]
        zero = 0 * image.mean()
        offsets = (OFFSETS + zero).view(1, 3, 1, 1, 4, 2) / torch.tensor([10.0, 6])
        locations = REFERENCES.view(1, 3, 1, 1, 1, 2) + offsets
        weights = (LOGITS + zero).repeat(3).view(1, 3, 1, 4).softmax(-1)
        sums = deform_attention(value, [(6, 10)], locations, weights)
        logits, centres = SCORES + 0 * sums.mean(), REFERENCES * torch.tensor(PADDED)
        boxes = torch.cat([centres - 4, centres + 4], 1) + 0 * sums.mean()
        if self.ending == "features":
            return sums
        if self.ending == "all queries":
            scores, labels = logits.sigmoid().max(1)
            return {"boxes": boxes, "scores": scores, "labels": labels}
        best, places = logits.flatten().topk(3)
        return {"boxes": boxes[places // 2], "scores": best.sigmoid(), "labels": places % 2}


@pytest.mark.parametrize(
    ("ending", "options", "query"),
    [
        ("best pairs", {}, 2),
        ("best pairs", {"detection": 1}, 2),
        ("best pairs", {"detection": 2}, 0),
        ("all queries", {"detection": 2}, 1),
        ("features", {"points": [(110, 20)]}, 1),
    ],
)
def test_the_query_of_a_detection_or_a_point(ending, options, query, tmp_path):
    path = tmp_path / "model.onnx"
    export(Queries(ending), torch.rand(1, 3, 48, 64), path, dynamo=False, check=False)
    above, below = ortdeform.plot(path, Image.new("RGB", (128, 96)), **options).axes
    assert above.get_title() == f"Query {query}"
    samples, origins = (np.asarray(each.get_offsets()) for each in below.collections)
    centre = 2 * REFERENCES[query].numpy() * PADDED
    np.testing.assert_allclose(origins, [centre], atol=1e-3)
    np.testing.assert_allclose(samples, centre + 2 * 8 * OFFSETS[query].numpy(), atol=1e-3)
    np.testing.assert_allclose(below.collections[0].get_array(), np.exp(LOGITS.numpy() - 3), 1e-5)
    assert len(below.patches) == (ending != "features")
