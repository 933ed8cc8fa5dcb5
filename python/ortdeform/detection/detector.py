"""`Detector`: a model file as a function from a picture to its boxes."""

import contextlib
import threading
from collections.abc import Sequence
from typing import Any

from PIL import Image

from ..library import import_onnxruntime, is_out_of_memory, is_runtime_error, quiet_options
from ..operators import DOMAIN, Precision
from ..runtime.providers import CPU, providers_for
from ..runtime.sessions import session
from ..storage.models import ModelSource, NotEditableError, load_model
from .depth import expect_bit_depth
from .detections import Detections, ranked_detections
from .errors import ImageError
from .heap import give_back
from .image_input import LARGE_PIXELS, ImageInput
from .images import MAX_PIXELS, ImageSource, read_image
from .metadata import ClassNames, Metadata, expect_normalised_once, read_class_names
from .outputs import Decoder, decode_mmdeploy, find_decoder
from .preprocessing import Preprocessing

DEFAULT_THRESHOLD = 0.5


class Detector:
    """Call it with a path, a file's bytes, a Pillow image or an RGB array, from any thread.

    Args:
        model: A path, bytes or a `ModelProto`.
        threshold: The lowest score that is returned.
        provider: `cpu`, `cuda`, or ONNX Runtime's name for another provider.
        threads: By default, one for each core.
        precision: As for `session`.
        preprocessing, class_names: These stand in for what the file's metadata says.
        decode: For outputs other than torchvision's and mmdeploy's. It takes the outputs by name
            and the input's height and width, and returns boxes in its pixels, scores, labels and
            perhaps masks.
        bit_depth: How many bits a 16-bit picture uses, if it does not say so itself.
    """

    def __init__(
        self,
        model: ModelSource,
        *,
        threshold: float = DEFAULT_THRESHOLD,
        provider: str = "cpu",
        device: int = 0,
        threads: int | None = None,
        precision: Precision = "float32",
        preprocessing: Preprocessing | None = None,
        class_names: ClassNames | None = None,
        decode: Decoder | None = None,
        max_pixels: int = MAX_PIXELS,
        bit_depth: int | None = None,
    ) -> None:
        expect_bit_depth(bit_depth)
        if not 0 <= threshold <= 1:
            raise ValueError(f"threshold is {threshold}, expected a score from 0 to 1")
        if threads is not None and threads < 1:
            raise ValueError(f"threads is {threads}, expected at least 1")
        options = quiet_options(threads or 0)
        # A waiting thread must not spin: other pictures need the cores.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        self.session = session(model, options, providers_for(provider, device), precision=precision)
        # Runs that overlap on a GPU can corrupt its arena. Decoding and resizing still overlap.
        is_on_cpu = self.session.get_providers() == [CPU]
        self._turn = contextlib.nullcontext() if is_on_cpu else threading.Lock()
        self.threshold, self.max_pixels, self.bit_depth = threshold, max_pixels, bit_depth
        # ONNX Runtime would keep for ever what its largest input needed.
        self._giving_back = import_onnxruntime().RunOptions()
        self._giving_back.add_run_config_entry("memory.enable_memory_arena_shrinkage", "cpu:0")

        stored = Metadata.read(self.session.get_modelmeta().custom_metadata_map)
        self.class_names = read_class_names(class_names) or stored.class_names
        self._pasting = stored.masks
        self._output_names = [entry.name for entry in self.session.get_outputs()]
        decoder = decode or find_decoder(self.session.get_outputs())
        if decoder is None:
            raise uninterpretable(
                self.session,
                "expected the outputs boxes, labels and scores, or dets and labels, or a function "
                "`decode` (`--decode module:function`). `ortdeform export` writes such a file",
            )
        self._decode = decoder
        self._input = image_input(model, self.session, preprocessing, max_pixels, decoder)
        if decode is None:  # A caller's own may count on outputs of the picture's size.
            self._input.heed_own_resizing(model)

    def __call__(self, image: ImageSource) -> Detections:
        return self._find(image)[0]

    def read(self, image: ImageSource) -> Image.Image:
        """The upright RGB picture in which the boxes lie."""
        return read_image(image, self.max_pixels, self.bit_depth)

    def describe(self, image: ImageSource) -> dict[str, Any]:
        """The same as plain data for JSON, with the picture's size and the classes' names."""
        return self.as_data(*self._find(image))

    def as_data(self, found: Detections, size: tuple[int, int]) -> dict[str, Any]:
        """What `describe` gives, for detections in a picture of that width and height."""
        detections = [
            {"box": box, "score": score, "label": label, "name": self.name_of(label)}
            for box, score, label in zip(*(array.tolist() for array in found), strict=True)
        ]
        if found.masks:
            for index, detection in enumerate(detections):
                detection["mask"] = found.masks.encode(index)
        return {"width": size[0], "height": size[1], "detections": detections}

    def name_of(self, label: int) -> str:
        if self.class_names is None:
            return str(label)
        if not 0 <= label < len(self.class_names):
            raise ValueError(
                f"The model gave label {label}, but there are {len(self.class_names)} class names. "
                "The first names label 0, which is the background in torchvision's detectors"
            )
        return self.class_names[label]

    def _find(self, image: ImageSource) -> tuple[Detections, tuple[int, int]]:
        picture = self.read(image)
        found, size = self._detect(picture), picture.size
        del picture
        give_back(size[0] * size[1])
        return found, size

    def _detect(self, picture: Image.Image) -> Detections:
        prepared = self._input.prepare(picture)
        is_large = prepared.size[0] * prepared.size[1] > LARGE_PIXELS
        try:
            with self._turn:
                options = self._giving_back if is_large else None
                results = self.session.run(None, prepared.feed, options)
        except Exception as error:
            if is_out_of_memory(error):
                raise MemoryError(
                    f"There is too little memory for an image of {picture.width} x {picture.height}"
                ) from error
            if not is_runtime_error(error):
                raise
            raise ImageError(
                f"The model failed on an image of {picture.width} x {picture.height}: {error}"
            ) from error
        outputs = dict(zip(self._output_names, results, strict=True))
        return ranked_detections(self._decode, outputs, prepared, self.threshold, self._pasting)


def image_input(
    model: ModelSource,
    opened: Any,
    given: Preprocessing | None,
    max_pixels: int,
    decode: Decoder | None,
) -> ImageInput:
    """With the preprocessing that was given, or else the file's, or else the usual one."""
    if given and any(given.mean):
        with contextlib.suppress(NotEditableError):
            expect_normalised_once(load_model(model), given)
    steps = given or Metadata.read(opened.get_modelmeta().custom_metadata_map).preprocessing
    if steps is None and decode is decode_mmdeploy:
        raise ValueError(
            "This file has mmdeploy's outputs, and does not say how its input is resized and "
            "normalised. Give its preprocessing"
        )
    usual = Preprocessing(pad_multiple=1 if decode else 32)  # A bare backbone may need that.
    try:
        return ImageInput(opened.get_inputs(), steps or usual, max_pixels)
    except ValueError as error:
        raise uninterpretable(opened, str(error)) from None


def uninterpretable(opened: Any, cause: str) -> ValueError:
    def listed(entries: Sequence[Any]) -> str:
        own = (entry for entry in entries if not entry.name.startswith(f"{DOMAIN}/"))
        return ", ".join(f"{entry.name!r} {entry.type} {entry.shape}" for entry in own)

    return ValueError(
        f"The model cannot be interpreted: {cause}. Its inputs are {listed(opened.get_inputs())}, "
        f"and its outputs {listed(opened.get_outputs())}"
    )
