"""torchvision's detectors, which resize and normalise for themselves."""

from typing import Any, Self

from PIL import Image
from torch import Tensor
from torchvision.models.detection import transform
from torchvision.transforms.functional import to_tensor

from ortdeform import Preprocessing
from ortdeform.detection.masks import Pasting

from ...exporting.signature import private_copy
from ...exporting.torchvision_detectors import trace_as_eager_runs
from ...intrusions import replaced
from ..library import Found, LibraryDetector, unsupported


class TorchvisionDetector(LibraryDetector):
    library = "torchvision"

    @classmethod
    def from_model(cls, model: Any, config: Any) -> Self:
        if not isinstance(getattr(model, "transform", None), transform.GeneralizedRCNNTransform):
            raise unsupported(f"{type(model).__name__}, which is no detector,")
        heads = getattr(model, "roi_heads", None)
        if getattr(heads, "keypoint_head", None) is not None:
            raise unsupported("The keypoint head")
        pasting = Pasting("torchvision") if getattr(heads, "mask_head", None) is not None else None
        return cls(private_copy(model).float(), Preprocessing(), pasting)

    def infer(self, picture: Image.Image) -> Found:
        (found,) = self.model([to_tensor(picture)])
        masks = (found["masks"][:, 0] >= self.pasting.threshold).numpy() if self.pasting else None
        return Found(
            found["boxes"].numpy(), found["scores"].numpy(), found["labels"].numpy(), masks
        )

    def predict(self, model: Any, image: Tensor) -> list[Tensor]:
        trace_as_eager_runs(model)
        with replaced(transform, paste_masks_in_image=lambda maps, *_: maps[:, 0]):
            (found,) = model([image[0]])
        return [found[name] for name in ("boxes", "scores", "labels", "masks") if name in found]

    def threshold_places(self, model: Any) -> list[tuple[Any, str]]:
        return [(getattr(model, "roi_heads", model), "score_thresh")]
