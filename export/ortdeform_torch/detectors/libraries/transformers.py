"""Transformers' detectors, with their image processors."""

import copy
from typing import Any, Self

import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from ortdeform import Preprocessing

from ...exporting.errors import ExportError
from ...exporting.signature import private_copy
from ..checkpoints import expect_a_fit
from ..library import Found, LibraryDetector, unsupported

_EVERY_SCORE = -1.0


class TransformersDetector(LibraryDetector):
    library = "Transformers"

    def __init__(self, model: Any, processor: Any) -> None:
        if not hasattr(processor, "post_process_object_detection"):
            raise unsupported(f"{type(processor).__name__}, which gives no boxes,")
        if hasattr(model.config, "text_config"):
            raise unsupported(f"{type(model).__name__}, which needs a text prompt,")
        if not type(model).__name__.endswith("ForObjectDetection"):
            raise unsupported(f"{type(model).__name__}, which is not for object detection,")
        self._processor = _reproducible(processor)
        super().__init__(model, _preprocessing(self._processor))

    @classmethod
    def load(cls, name: str) -> Self:
        from transformers import AutoModelForObjectDetection

        model, faults = AutoModelForObjectDetection.from_pretrained(
            name,
            dtype=torch.float32,
            trust_remote_code=False,
            ignore_mismatched_sizes=True,  # We name them.
            output_loading_info=True,
        )
        misshapen = [f"{key} is {list(a)} for {list(b)}" for key, a, b in faults["mismatched_keys"]]
        expect_a_fit(name, faults["missing_keys"], faults["unexpected_keys"], misshapen)
        return cls(model.eval(), _processor_of(name))

    @classmethod
    def from_model(cls, model: Any, config: Any) -> Self:
        if config is None and not model.name_or_path:
            raise ExportError("Pass the model's image processor as config")
        return cls(private_copy(model).float(), config or _processor_of(model.name_or_path))

    def infer(self, picture: Image.Image) -> Found:
        outputs = self.model(**self._processor(images=picture, return_tensors="pt"))
        found = self._decode(outputs, torch.tensor([picture.size[::-1]]))
        return Found(*(field.numpy() for field in found))

    def predict(self, model: Any, image: Tensor) -> list[Tensor]:
        height, width = image.shape[2:]
        inputs = {"pixel_values": image}
        if self._processor.do_pad and (frame := self._processor.pad_size):
            margins = 0, frame["width"] - width, 0, frame["height"] - height
            inside = F.pad(torch.ones_like(image[:, 0]), margins).long()
            inputs = {"pixel_values": F.pad(image, margins), "pixel_mask": inside}
        return self._decode(model(**inputs), torch.tensor([[height, width]]))

    def known_names(self) -> tuple[int, list[Any]]:
        names = self.model.config.id2label
        return len(names), [[names.get(label, str(label)) for label in range(len(names))]]

    def at_a_fixed_size(self, failure: ExportError) -> Self | None:
        steps = self.preprocessing
        if steps.size or not (side := steps.shorter_side or steps.longer_side):
            return None
        processor = copy.deepcopy(self._processor)
        processor.size, processor.pad_size = type(processor.size)(height=side, width=side), None
        fixed = type(self)(self.model, processor)
        fixed.class_names = self.class_names
        fixed.notes = [
            *self.notes,
            f"The file has the fixed size {side} x {side}, to which each picture is stretched, "
            f"where its processor would keep the picture's shape. With free sizes, {failure}.",
        ]
        return fixed

    def _decode(self, outputs: Any, sizes: Tensor) -> list[Tensor]:
        (found,) = self._processor.post_process_object_detection(outputs, _EVERY_SCORE, sizes)
        return [found["boxes"], found["scores"], found["labels"]]


def _processor_of(name: str) -> Any:
    from transformers import AutoImageProcessor

    return AutoImageProcessor.from_pretrained(name, trust_remote_code=False)


def _reproducible(processor: Any) -> Any:
    """Without AVX2, torchvision may resize in another way. The Pillow form is then used."""
    import transformers

    has_avx = torch.backends.cpu.get_cpu_capability().startswith("AVX")
    kind = getattr(transformers, f"{type(processor).__name__}Pil", None)
    return kind.from_dict(processor.to_dict()) if kind and not has_avx else processor


def _preprocessing(processor: Any) -> Preprocessing:
    fields: dict[str, Any] = {"max_value": 255.0}
    if processor.do_rescale:
        fields["max_value"] = round(255 * processor.rescale_factor, 9)
    if processor.do_normalize:
        fields |= {"mean": tuple(processor.image_mean), "std": tuple(processor.image_std)}
    if not processor.do_resize:
        return Preprocessing(**fields)
    if processor.resample != Image.Resampling.BILINEAR:
        raise unsupported(
            f"The processor's resample {processor.resample!r}, which is not bilinear,"
        )

    if processor.backend == "torchvision":
        fields["resize"] = "torchvision"
    match {name: side for name, side in dict(processor.size).items() if side}:
        case {"shortest_edge": shorter, "longest_edge": longer}:
            fields |= {"shorter_side": shorter, "longer_side": longer, "rounding": "transformers"}
        case {"height": height, "width": width}:
            fields |= {"size": (height, width), "keep_ratio": False}
        case {"max_height": height, "max_width": width} if height == width:
            fields |= {"longer_side": height, "rounding": "down"}
        case size:
            raise unsupported(f"The processor's size {size}")
    return Preprocessing(**fields)
