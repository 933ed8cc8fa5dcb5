"""Sparing a model that resizes its own input a large picture, with no change in its result.

Such a model, as any from torchvision, would hold the whole picture in floats three times over. But
bilinear resizing reads only four pixels for each that it makes, so we do that part for it.
"""

import contextlib
from collections.abc import Iterator
from typing import Any, Self

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray
from PIL import Image

from ..graph.helpers.reading import constant_of, input_at, ints_of, is_standard
from ..library import import_onnxruntime, is_runtime_error, quiet_options
from ..runtime.providers import CPU
from ..storage.models import to_proto
from .errors import ImageError
from .resizing import Size

_SIZES = 3
_LARGEST_STAND_IN = 4  # Times the model's own size.
_USUAL_RESIZE: dict[str, list[object]] = {  # The default comes first.
    "antialias": [0],
    "axes": [None],
    "coordinate_transformation_mode": ["half_pixel", "pytorch_half_pixel"],
    "keep_aspect_ratio_policy": ["stretch"],
}


class OwnResizing:
    def __init__(self, sizing: Any, has_batch: bool) -> None:
        self._sizing, self._batch = sizing, (1,) if has_batch else ()

    @classmethod
    def find(cls, model: ir.Model) -> Self | None:
        """If nothing but a bilinear Resize reads the input's pixels. `model` is used up."""
        (image,) = (value for value in model.graph.inputs if not value.is_initializer())
        readers = _readers_of_pixels(image)
        resizes = [node for node in readers if not (_moves_planes(node) or _normalises(node))]
        if len(resizes) != 1 or not _is_bilinear(resizes[0]) or image.shape is None:
            return None

        has_batch, sizing = len(image.shape) == 4, None
        with _if_it_runs():
            sizing = _sizing_session(model, image, readers, resizes[0])
        return sizing and cls(sizing, has_batch)

    def stand_in(self, picture: Image.Image, dtype: Any) -> NDArray[np.float32] | None:
        """Fewer pixels, `[3, height, width]` from 0 to 255, that the model resizes to the same."""
        full = picture.height, picture.width
        target = self._resized(full, dtype)
        if target is None or target[0] >= full[0] or target[1] >= full[1]:
            return None
        if min(target) < 1:
            raise ImageError(f"The model would resize an image of {full[1]} x {full[0]} to nothing")
        fitting = (s for s in _stand_in_sizes(target, full) if self._resized(s, dtype) == target)
        if (size := next(fitting, None)) is None:
            return None
        planes = _resize(picture, target)
        if size != target:
            rows, columns = (
                (2 * np.arange(n) + 1) * t // (2 * n) for n, t in zip(size, target, strict=True)
            )
            planes = planes.take(rows, axis=1).take(columns, axis=2)
        return planes

    def _resized(self, size: Size, dtype: Any) -> Size | None:
        feed = {
            entry.name: np.empty((*self._batch, 0, *size), dtype)
            for entry in self._sizing.get_inputs()
        }
        with _if_it_runs():
            *_, height, width = self._sizing.run(None, feed)[0].tolist()
            return height, width
        return None


def _stand_in_sizes(target: Size, full: Size) -> Iterator[Size]:
    """Rounding may keep a model from leaving its own size alone. It can then get each pixel as a
    block of at least 2 x 2, of which it reads the middle."""
    yield target
    longer = max(full)
    for side in range(2 * max(target), min(_LARGEST_STAND_IN * max(target), longer)):
        height, width = (round(whole * side / longer) for whole in full)
        if height >= 2 * target[0] and width >= 2 * target[1]:
            yield height, width


@contextlib.contextmanager
def _if_it_runs() -> Iterator[None]:
    """A model whose sizes cannot be had apart gets the whole picture, with the same result."""
    try:
        yield
    except Exception as error:
        if not (is_runtime_error(error) or isinstance(error, ValueError)):
            raise


def _sizing_session(
    model: ir.Model, image: ir.Value, readers: list[ir.Node], resize: ir.Node
) -> Any:
    """The part that computes the new size, which it can do for a picture of no channels."""
    for node in filter(_normalises, readers):
        if pixels := node.inputs[0]:
            node.outputs[0].replace_all_uses_with(pixels)
    sizes = resize.inputs[_SIZES]
    assert sizes is not None
    graph = ir.convenience.extract(model.graph, [image], [sizes])
    for value in (*graph.inputs, *(output for node in graph for output in node.outputs)):
        value.shape = None
    graph.outputs[0].dtype = ir.DataType.INT64
    part = to_proto(ir.Model(graph, ir_version=model.ir_version))
    return import_onnxruntime().InferenceSession(part.SerializeToString(), quiet_options(1), [CPU])


def _readers_of_pixels(image: ir.Value) -> list[ir.Node]:
    readers, pending = [], [image]
    while pending:
        for node in pending.pop().consumers():
            if not is_standard(node, "Shape") and node not in readers:
                readers.append(node)
                if _moves_planes(node) or _normalises(node):
                    pending += node.outputs
    return readers


def _moves_planes(node: ir.Node) -> bool:
    """Whether it only adds or takes away the batch axis."""
    if any(output.is_graph_output() for output in node.outputs):
        return False
    if is_standard(node, "Squeeze", "Unsqueeze"):
        return ints_of(node, 1, "axes", []) == [0]
    is_first_axis = node.attributes.get_int("axis", 0) == 0
    return (
        is_standard(node, "Gather", "Identity", "SequenceAt", "Split", "SplitToSequence")
        and is_first_axis
    )


def _normalises(node: ir.Node) -> bool:
    """Whether it scales or shifts each channel, which may as well follow the resizing."""
    if not is_standard(node, "Add", "Div", "Mul", "Sub") or node.outputs[0].is_graph_output():
        return False
    constant = constant_of(node.inputs[1])
    return constant is not None and set(constant.shape[-2:]) <= {1}


def _is_bilinear(node: ir.Node) -> bool:
    settings = {name: attribute.value for name, attribute in node.attributes.items()}
    return (
        is_standard(node, "Resize")
        and input_at(node, _SIZES) is not None
        and settings.get("mode") == "linear"
        and all(settings.get(name, usual[0]) in usual for name, usual in _USUAL_RESIZE.items())
    )


def _resize(picture: Image.Image, size: Size) -> NDArray[np.float32]:
    (tops, bottoms, downs), (lefts, rights, alongs) = map(_taps, picture.size[::-1], size)
    planes = np.empty((3, *size), np.float32)
    for row, (top, bottom, down) in enumerate(
        zip(tops.tolist(), bottoms.tolist(), downs, strict=True)
    ):
        pair = np.asarray(picture.crop((0, top, picture.width, bottom + 1))).transpose(0, 2, 1)
        line = pair.take(lefts, axis=2) * (1 - alongs) + pair.take(rights, axis=2) * alongs
        planes[:, row] = line[0] * (1 - down) + line[-1] * down
    return planes


def _taps(length: int, count: int) -> tuple[NDArray[Any], NDArray[Any], NDArray[np.float32]]:
    """Each new pixel's two neighbours, and the second one's share, in float32 as in PyTorch."""
    step = np.float32(length) / np.float32(count)
    centres = (np.arange(count, dtype=np.float32) + 0.5) * step - 0.5
    shares, firsts = np.modf(centres.clip(0, length - 1))
    return firsts.astype(int), np.minimum(firsts + 1, length - 1).astype(int), shares
