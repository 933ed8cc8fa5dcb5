"""One layer, ready to run on the plugin and on each peer that is installed."""

from collections.abc import Callable, Mapping
from importlib.util import find_spec
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from packaging.version import Version

from ..graph.helpers.single_node import single_node_model
from ..library import import_onnxruntime
from ..runtime.sessions import session
from .grid_sample_graphs import grid_sample_model
from .layers import Array, Layer
from .poolings import Pooling
from .sample_sums import Attention, ConvV3
from .timing import timing_options

OURS = "ortdeform"
STOCK, OPENVINO = "ONNX Runtime", "OpenVINO"
PLAIN = "plain Conv"
_FIRST_STOCK_KERNEL = Version("1.25")

Engine = Callable[[], Array]
Inputs = Mapping[str, NDArray[Any] | None]


def convolution_engines(
    layer: Layer, threads: int, inputs: Inputs | None = None
) -> dict[str, Engine]:
    """Ours, the peers, and a plain convolution of the same shape. The peers agree with ours."""
    inputs = inputs or layer.random_inputs()
    model = single_node_model("DeformConv", inputs, layer.attributes(), domain="", constants={"W"})
    engines = {OURS: session_engine(session(model, timing_options(threads)), inputs)}
    if Version(import_onnxruntime().__version__) >= _FIRST_STOCK_KERNEL:
        engines[STOCK] = stock_engine(model, inputs, threads)
    if find_spec("openvino"):
        engines[OPENVINO] = _openvino_convolution(layer, inputs, threads)
    expect_agreement(engines)

    plain_inputs = {name: inputs[name] for name in ("X", "W")}
    plain = single_node_model("Conv", plain_inputs, layer.window(), domain="", constants={"W"})
    return {**engines, PLAIN: stock_engine(plain, inputs, threads)}


def pooling_engines(pooling: Pooling, threads: int) -> dict[str, Engine]:
    """Ours and its peer, if that is installed. Only ours has offsets to apply in RoI pooling."""
    inputs = pooling.random_inputs()

    def ours(given: Inputs) -> Engine:
        model = single_node_model(pooling.op_type, given, pooling.attributes())
        return session_engine(session(model, timing_options(threads)), given)

    engines = {OURS: ours(inputs)}
    if pooling.op_type == "DeformRoIPool":
        peer = engines["plain RoiAlign"] = _roi_align(pooling, inputs, threads)
        expect_agreement({OURS: ours({**inputs, "offset": None}), "RoiAlign": peer})
    elif find_spec("openvino"):
        engines[OPENVINO] = _openvino_pooling(pooling, inputs, threads)
        expect_agreement(engines)
    return engines


def sample_sum_engines(layer: Attention | ConvV3, threads: int) -> dict[str, Engine]:
    """No peer has these operators, so they run the graph of GridSample nodes."""
    inputs = layer.random_inputs()
    ours = single_node_model(layer.op_type, inputs, layer.attributes(), constants={"shapes"})
    theirs = grid_sample_model(layer, inputs)
    engines = {
        OURS: session_engine(session(ours, timing_options(threads)), inputs),
        STOCK: stock_engine(theirs, inputs, threads),
    }
    if find_spec("openvino"):
        import openvino

        request = openvino_request(openvino.Core().read_model(theirs.SerializeToString()), threads)
        engines[OPENVINO] = _inferring(request, [inputs[x.name] for x in theirs.graph.input])
    expect_agreement(engines)
    return engines


def expect_agreement(engines: Mapping[str, Engine]) -> None:
    ours = engines[OURS]()
    for name, engine in engines.items():
        np.testing.assert_allclose(engine(), ours, atol=1e-3, err_msg=f"{name} and {OURS} differ")


def session_engine(opened: Any, inputs: Inputs) -> Engine:
    feed = {entry.name: inputs[entry.name] for entry in opened.get_inputs()}
    return lambda: opened.run(None, feed)[0]


def stock_engine(model: onnx.ModelProto, inputs: Inputs, threads: int) -> Engine:
    """ONNX Runtime without the plugin."""
    opened = import_onnxruntime().InferenceSession(
        model.SerializeToString(), timing_options(threads)
    )
    return session_engine(opened, inputs)


def openvino_engine(build: Callable[..., Any], inputs: list[Array], threads: int) -> Engine:
    """`build` makes the graph's one output from a parameter for each input."""
    import openvino

    parameters = [openvino.opset8.parameter(array.shape, np.float32) for array in inputs]
    request = openvino_request(openvino.Model([build(*parameters)], parameters), threads)
    return _inferring(request, inputs)


def _inferring(request: Any, inputs: list[Array]) -> Engine:
    return lambda: request.infer(inputs, share_inputs=True, share_outputs=True)[0]


def openvino_request(model: Any, threads: int, **others: str) -> Any:
    import openvino

    settings = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": threads, **others}
    return openvino.Core().compile_model(model, "CPU", settings).create_infer_request()


def _openvino_convolution(layer: Layer, inputs: Inputs, threads: int) -> Engine:
    from openvino import opset8

    def build(x: Any, offset: Any, mask: Any = None) -> Any:
        return opset8.deformable_convolution(
            x,
            offset,
            opset8.constant(inputs["W"]),
            strides=[layer.stride] * 2,
            pads_begin=[layer.pad] * 2,
            pads_end=[layer.pad] * 2,
            dilations=[layer.dilation] * 2,
            mask=mask,
            group=layer.group,
            deformable_group=layer.offset_group,
            bilinear_interpolation_pad=True,
        )

    arrays = [inputs[name] for name in ("X", "offset", "mask")]
    return openvino_engine(build, [array for array in arrays if array is not None], threads)


def _roi_align(pooling: Pooling, inputs: Inputs, threads: int) -> Engine:
    rois = np.asarray(inputs["rois"])
    split = {"X": inputs["X"], "boxes": rois[:, 1:].copy(), "images": rois[:, 0].astype(np.int64)}
    attributes = {
        **dict.fromkeys(["output_height", "output_width"], pooling.bins),
        "spatial_scale": pooling.spatial_scale,
        "sampling_ratio": pooling.samples,
    }
    return stock_engine(single_node_model("RoiAlign", split, attributes, domain=""), split, threads)


def _openvino_pooling(pooling: Pooling, inputs: Inputs, threads: int) -> Engine:
    from openvino import opset8

    def build(x: Any, rois: Any, offset: Any) -> Any:
        return opset8.deformable_psroi_pooling(
            x,
            rois,
            pooling.channels,
            pooling.spatial_scale,
            group_size=pooling.bins,
            spatial_bins_x=pooling.samples,
            spatial_bins_y=pooling.samples,
            trans_std=0.1,
            part_size=pooling.bins,
            offsets=offset,
        )

    return openvino_engine(build, [np.asarray(array) for array in inputs.values()], threads)
