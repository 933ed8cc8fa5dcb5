"""Transformers' models with deformable attention, exported by PyTorch alone and then optimized."""

import numpy as np
import pytest
import torch
import transformers
from test_transformers import deformable_detr, real_time, small_backbone
from torch import nn
from transformers.models.grounding_dino import modeling_grounding_dino

import ortdeform
from attention_models import plainly_exported
from graphs import op_types, plugin_nodes
from whole_detectors import with_lively_weights

TEXT = torch.tensor([[101, 5, 7, 1012, 9, 1012, 102]])
LAYERS = {"encoder_layers": 2, "decoder_layers": 2, "num_queries": 20}


def mask2former():
    config = transformers.Mask2FormerConfig(backbone_config=small_backbone(1, 2, 3, 4), **LAYERS)
    return transformers.Mask2FormerForUniversalSegmentation(config)


def grounding_dino():
    sizes = {"embed_dim": 24, "depths": [1] * 4, "num_heads": [1, 2, 3, 4]}
    words = {"hidden_size": 48, "intermediate_size": 64, "num_hidden_layers": 1, "vocab_size": 2000}
    config = transformers.GroundingDinoConfig(
        backbone_config=transformers.SwinConfig(**sizes, out_indices=[2, 3, 4]),
        text_config=transformers.BertConfig(**words),
        **LAYERS,
    )
    return transformers.GroundingDinoForObjectDetection(config)


# Each with its number of attention layers.
MODELS = {
    "Deformable DETR": (deformable_detr, 4),
    "Mask2Former": (mask2former, 2),
    "Grounding DINO": (grounding_dino, 4),
    "RT-DETR": (lambda: real_time("RTDetr"), 2),
    "D-FINE": (lambda: real_time("DFine"), 2),
}


class RawOutputs(nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, image):
        has_text = hasattr(self.model.config, "text_config")
        outputs = self.model(image, **{"input_ids": TEXT} if has_text else {})
        if "pred_boxes" in outputs:
            return outputs.logits.sigmoid(), outputs.pred_boxes
        return outputs.class_queries_logits, outputs.masks_queries_logits.sigmoid()


@pytest.fixture(autouse=True)
def _without_what_pytorch_cannot_export(monkeypatch):
    """Neither has to do with deformable attention: a check of sizes, and the masks of the text."""
    monkeypatch.setenv("TRANSFORMERS_DISABLE_TORCH_CHECK", "1")
    name = "generate_masks_with_special_tokens_and_transfer_map"
    masks = getattr(modeling_grounding_dino, name)(
        TEXT, special_tokens=torch.tensor([101, 102, 1012])
    )
    monkeypatch.setattr(modeling_grounding_dino, name, lambda *_, **__: masks)


@pytest.mark.parametrize(
    ("name", "dynamo"), [*((name, False) for name in MODELS), ("Deformable DETR", True)]
)
def test_no_grid_sample_is_left_and_the_outputs_stay(name, dynamo):
    build, layers = MODELS[name]
    model, image = RawOutputs(build()).eval(), torch.randn(1, 3, 192, 256)
    with_lively_weights(model, lambda _: model(image))
    optimized = ortdeform.optimize(plainly_exported(model, image, dynamo=dynamo))
    assert plugin_nodes(optimized) == ["DeformAttention"] * layers
    assert "GridSample" not in op_types(optimized)
    actual = ortdeform.session(optimized).run(None, {"image": image.numpy()})
    with torch.no_grad():
        for ours, eager in zip(actual, model(image), strict=True):
            print(f"{name}: differs by {np.abs(ours - eager.numpy()).max():.1e}")
            np.testing.assert_allclose(ours, eager, rtol=0, atol=5e-4)
