"""Time a whole ResNet-50 with DCNv2 on the GPU, with our convolution and with each peer's."""

import functools
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import typer
from torch import Tensor, nn

import ortdeform
import ortdeform_torch
from gpu_cases import Rehearse
from gpu_device import PRECISIONS, Gpu, Rehearsal, allow_tf32
from network_models import IMAGE_SHAPE, NETWORKS
from ortdeform.bench.engines import OURS, STOCK
from ortdeform.bench.errors import relative_error
from ortdeform.bench.report import print_comparison
from ortdeform.bench.timing import best_times
from ortdeform.library import import_onnxruntime
from ortdeform_torch.exporting.intercept import Attributes, Interceptor, NodeInputs
from ortdeform_torch.operators.node import Operator

NETWORK = "tuned/ResNet-50 with DCNv2"
LIMITS = {"float32": 1e-4, "TF32": 2e-2, "float16": 2e-2}  # Relative, from float32 eager.
Engines = dict[str, Callable[[], Any]]


class OnOurKernels(Interceptor):
    """PyTorch runs the plain layers, since the machine's ONNX Runtime may have no CUDA."""

    def __init__(self, gpu: Gpu, tf32: bool) -> None:
        super().__init__()
        self._gpu, self._tf32 = gpu, tf32
        self._kernels: dict[int, Callable[..., Tensor]] = {}  # By their weights.

    def handle(self, operator: Operator, inputs: NodeInputs, attributes: Attributes) -> Tensor:
        tensors = [None if t is None else t.detach().contiguous() for t in inputs]
        if (key := id(inputs[1])) not in self._kernels:
            self._kernels[key] = self._gpu.kernel(
                operator.op_type, attributes, [None, tensors[1]], self._tf32
            )
        return self._kernels[key](tensors)


def in_pytorch(gpu: Gpu, model: nn.Module, image: Tensor, precision: str) -> Engines:
    ours, x = OnOurKernels(gpu, precision == "TF32"), image.to(PRECISIONS[precision])
    run = functools.partial(model.to(x.dtype), x)
    return {OURS: lambda: ours.run_model(lambda: [run()], [x])[0], "torchvision": run}


def in_sessions(gpu: Gpu, model: nn.Module, image: Tensor) -> Engines:
    providers, feed = [(gpu.provider, {"use_tf32": 1})], {"image": image.cpu().numpy()}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "network.onnx"
        ortdeform_torch.export(model, image, path, input_names=["image"], dynamo=False, check=False)
        standard = ortdeform.optimize(path, standard=True).SerializeToString()
        sessions = {
            OURS: ortdeform.session(path, providers=providers),
            STOCK: import_onnxruntime().InferenceSession(standard, providers=providers),
        }
    return {name: functools.partial(_first_output, s, feed) for name, s in sessions.items()}


def _first_output(session: Any, feed: Any) -> Any:
    return session.run(None, feed)[0]


def checked(engines: Engines, expected: Tensor, precision: str) -> Engines:
    for name, run in engines.items():
        error = relative_error(torch.as_tensor(run()).float().cpu().numpy(), expected.cpu().numpy())
        print(f"{name} in {precision}: a relative error of {error:.1e}")
        if not error < LIMITS[precision]:
            raise ValueError(f"{name} is off by {error:.1e} in {precision}")
    return engines


@torch.no_grad()
def main(rehearse: Rehearse = False) -> None:
    gpu = Rehearsal() if rehearse else Gpu()
    torch.manual_seed(0)
    model = NETWORKS[NETWORK]().eval().to(gpu.device)
    image = torch.rand((1, 3, 32, 32) if rehearse else IMAGE_SHAPE, device=gpu.device)
    allow_tf32(False)
    expected, rows = model(image), {}
    if gpu.has_sessions():
        engines = checked(in_sessions(gpu, model, image), expected, "TF32")
        rows["Sessions, TF32, by the host's clock"] = best_times(engines, rounds=3)
    for precision in PRECISIONS:  # The last rounds the weights.
        allow_tf32(precision == "TF32")
        engines = checked(in_pytorch(gpu, model, image, precision), expected, precision)
        rows[f"In PyTorch, {precision}"] = gpu.seconds(engines, calls=5)
    print_comparison(Path(NETWORK).name, rows)


if __name__ == "__main__":
    typer.run(main)
