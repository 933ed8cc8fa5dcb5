"""Pictures as files hold them, and a model that finds the bright part of one."""

import io
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from onnx import parser
from PIL import ExifTags, Image, ImageOps

ASSETS = Path(find_spec("ortdeform_torch").origin).parent / "demo" / "assets"  # Without PyTorch.
SCENES = sorted(ASSETS.glob("scene-*.jpg"))


def encode(image, format="PNG", **options):
    image.save(file := io.BytesIO(), format, **options)
    return file.getvalue()


def stored_turned(upright, format, orientation):
    """As a camera saves it: turned, with a tag that says how to turn it back."""
    (exif := Image.Exif())[ExifTags.Base.Orientation] = {6: 8, 8: 6}.get(orientation, orientation)
    turned = ImageOps.exif_transpose(Image.open(io.BytesIO(encode(upright, exif=exif))))
    exif[ExifTags.Base.Orientation] = orientation
    return encode(
        Image.fromarray(np.asarray(turned)),
        format,
        exif=exif.tobytes(),
        **{"quality": 95} if format != "TIFF" else {},
    )


def lit_box(box, size=(200, 120)):
    picture = Image.new("RGB", size)
    picture.paste("white", box)
    return picture


def passthrough(shape="1,3,h,w", element="float"):
    """Its output is its input, for `decode` to look at."""
    return parser.parse_model(f"""<ir_version: 9, opset_import: ["" : 19]>
        g ({element}[{shape}] image) => ({element}[{shape}] seen) {{ seen = Identity (image) }}""")


def mmdeploy_model():
    return parser.parse_model("""<ir_version: 9, opset_import: ["" : 19]>
        g (float[1,3,h,w] input) => (float[1,3,5] dets, int32[1,3] labels) {
        dets = Constant <value = float[1,3,5] {2,4,6,8,0.25, -8,10,900,20,0.75, 0,0,0,0,0}> ()
        labels = Constant <value = int32[1,3] {0, 7, 0}> () }""")


def find_lit_box(outputs, size):
    rows, columns = np.nonzero(outputs["seen"][0, 0] > 0.5)
    assert outputs["seen"].shape[2:] == size
    return [[columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]], [0.9], [1]


MASKED_SIZE = (120, 60)


def masked_model():
    """The best of its three has a mask in the left half of its box, and the next in all of it."""
    return parser.parse_model("""<ir_version: 9, opset_import: ["" : 19]>
        g (float[1,3,h,w] image) => (float[3,4] boxes, float[3] scores, int64[3] labels,
                                     float[3,1,2,2] masks) {
        boxes = Constant <value = float[3,4] {10,10,40,50, 0,0,5,5, 60,20,100,40}> ()
        scores = Constant <value = float[3] {0.5, 0.25, 0.75}> ()
        labels = Constant <value = int64[3] {1, 1, 2}> ()
        masks = Constant <value = float[3,1,2,2] {1,1,1,1, 0,0,0,0, 1,0,1,0}> () }""")
