"""A config's test pipeline and data preprocessor.

Resizing and normalising become a `Preprocessing`. Padding goes into the graph, which thus knows the
size before it, to which the heads clip their boxes.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ortdeform import Preprocessing

from ...library import unsupported

Sizes = dict[str, Any]
"""What the heads read from a sample's `metainfo`."""

_LOADERS = ("LoadImageFromFile", "LoadImageFromNDArray")
_WITHOUT_PIXELS = ("LoadAnnotations", "PackDetInputs")


class Pipeline:
    def __init__(self, config: Any, preprocessor: Any) -> None:
        from mmdet.registry import TRANSFORMS
        from mmdet.utils import get_test_pipeline_cfg

        if type(preprocessor).__name__ != "DetDataPreprocessor":
            raise unsupported(f"The data preprocessor {type(preprocessor).__name__}")
        self._preprocessor, self._is_float = preprocessor, False
        self._fields: dict[str, Any] = {}
        self._paddings: list[Callable[[Tensor, Sizes], Tensor]] = []
        readers = dict.fromkeys(_LOADERS, self._read_loader) | {
            "Pad": self._read_pad,
            "RandomCenterCropPad": self._read_centring,
            "Resize": self._read_resize,
        }
        for step in get_test_pipeline_cfg(config):
            name = getattr(step["type"], "__name__", step["type"]).rpartition(".")[2]
            if name not in (*readers, *_WITHOUT_PIXELS):
                raise unsupported(f"The test pipeline's transform {name}")
            if name in readers:
                readers[name](TRANSFORMS.build(step))

        if preprocessor._enable_normalize:
            for name in ("mean", "std"):
                values = getattr(preprocessor, name).flatten().expand(3).numpy()
                self._fields[name] = tuple(float(str(value)) for value in values)  # As written.
        order: Any = "RGB" if preprocessor._channel_conversion else "BGR"
        self.preprocessing = Preprocessing(channel_order=order, max_value=255, **self._fields)

    def pad(self, image: Tensor) -> tuple[Tensor, Sizes]:
        sizes: Sizes = {"ori_shape": tuple(image.shape[2:]), "scale_factor": (1.0, 1.0)}
        for padding in self._paddings:
            image = padding(image, sizes)
        sizes["img_shape"] = height, width = tuple(image.shape[2:])
        if (multiple := self._preprocessor.pad_size_divisor) > 1:
            margins = 0, _up_to(width, multiple) - width, 0, _up_to(height, multiple) - height
            image = F.pad(image, margins, value=self._preprocessor.pad_value)
        sizes["pad_shape"] = sizes["batch_input_shape"] = tuple(image.shape[2:])
        return image, sizes

    def _read_loader(self, step: Any) -> None:
        if step.color_type not in ("color", "color_ignore_orientation"):
            raise unsupported(f"Loading with the color_type {step.color_type!r}")
        self._is_float = step.to_float32

    def _read_resize(self, step: Any) -> None:
        if self._fields or self._paddings:
            raise unsupported("A Resize after another, or after padding,")
        if step.scale is None or step.interpolation != "bilinear":
            raise unsupported("A Resize by a scale_factor, or other than bilinear,")
        with_opencv = "opencv-float" if self._is_float else "opencv"
        self._fields = {"resize": "pillow" if step.backend == "pillow" else with_opencv}
        if step.keep_ratio:
            shorter, longer = sorted(step.scale)
            self._fields |= {"shorter_side": shorter, "longer_side": longer, "rounding": "half-up"}
        else:
            self._fields |= {"size": tuple(step.scale[::-1]), "keep_ratio": False}

    def _read_pad(self, step: Any) -> None:
        if step.padding_mode != "constant":
            raise unsupported(f"Pad in the mode {step.padding_mode!r}")
        self._paddings.append(functools.partial(self._pad_corner, step))

    def _read_centring(self, step: Any) -> None:
        if not step.test_mode:
            raise unsupported("RandomCenterCropPad outside its test_mode")
        mode, number = step.test_pad_mode
        if number < 1 or (mode == "logical_or" and number & (number + 1)):
            raise unsupported(f"The test_pad_mode {step.test_pad_mode}")
        self._paddings.append(functools.partial(self._pad_around, step))

    def _pad_corner(self, step: Any, image: Tensor, sizes: Sizes) -> Tensor:
        sides: Any = image.shape[2:]
        full: Any = [torch.maximum(*sides)] * 2 if step.pad_to_square else sides
        if step.size_divisor:
            full = [_up_to(side, step.size_divisor) for side in full]
        elif step.size:
            full = step.size[::-1]
        margins = 0, full[1] - sides[1], 0, full[0] - sides[0]
        return self._framed(image, margins, step.pad_val.get("img", 0))

    def _pad_around(self, step: Any, image: Tensor, sizes: Sizes) -> Tensor:
        (mode, number), sides = step.test_pad_mode, image.shape[2:]
        if mode == "logical_or":  # With a number of all ones, that is just under the next multiple.
            full = [_up_to(side + 1, number + 1) - 1 + step.test_pad_add_pix for side in sides]
        else:
            full = [_up_to(side, number) for side in sides]
        top, left = (whole // 2 - side // 2 for whole, side in zip(full, sides, strict=True))
        sizes["border"] = top, top + sides[0], left, left + sides[1]
        margins = left, full[1] - sides[1] - left, top, full[0] - sides[0] - top
        return self._framed(image, margins, list(step.mean))

    def _framed(self, image: Tensor, margins: Sequence[int], colour: Any) -> Tensor:
        """The pipeline pads in blue, green and red, before the pixels are normalised."""
        steps, values = self.preprocessing, torch.tensor(colour).float().expand(3)
        if steps.channel_order == "RGB":
            values = values.flip(0)
        normalised = (values - torch.tensor(steps.mean)) / torch.tensor(steps.std)
        inside = F.pad(torch.ones_like(image[:, :1]), margins)
        return F.pad(image, margins) + (1 - inside) * normalised[:, None, None]


def _up_to(length: int, multiple: int) -> int:
    return (length + multiple - 1) // multiple * multiple
