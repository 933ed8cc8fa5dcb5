"""Detections in the form that COCO's evaluation reads."""

import json
from collections.abc import Mapping
from pathlib import Path, PureWindowsPath
from typing import Any


class CocoIds:
    """Those of an annotation file, by name. Without one, a file's stem and the model's label."""

    def __init__(self, annotations: Path | None, has_class_names: bool) -> None:
        self._images: dict[tuple[str, ...], Any] | None = None
        self._categories: dict[str, Any] | None = None
        if annotations is None:
            return
        try:
            content = json.loads(annotations.read_bytes())
            # That kind of path takes either slash.
            self._images = {
                PureWindowsPath(i["file_name"]).parts: i["id"] for i in content["images"]
            }
            if has_class_names:
                self._categories = {entry["name"]: entry["id"] for entry in content["categories"]}
        except (KeyError, RecursionError, TypeError, ValueError) as error:
            raise ValueError(f"{annotations} is not a COCO annotation file: {error!r}") from None

    def results(self, image: Path, description: Mapping[str, Any]) -> list[dict[str, Any]]:
        image_id = self.image_id(image)
        return [
            {
                "image_id": image_id,
                "category_id": self._category_id(found),
                "bbox": [x1, y1, x2 - x1, y2 - y1],
                "score": found["score"],
                **({"segmentation": found["mask"]} if "mask" in found else {}),
            }
            for found in description["detections"]
            for x1, y1, x2, y2 in [found["box"]]
        ]

    def image_id(self, image: Path) -> Any:
        if self._images is None:
            return int(image.stem) if image.stem.isdecimal() else str(image)
        parts = image.absolute().parts
        for start in range(len(parts)):
            if parts[start:] in self._images:
                return self._images[parts[start:]]
        raise ValueError("The annotation file does not list it")

    def _category_id(self, found: Mapping[str, Any]) -> Any:
        if self._categories is None:
            return found["label"]
        if found["name"] not in self._categories:
            raise ValueError(f"The annotation file has no category {found['name']!r}")
        return self._categories[found["name"]]
