"""An example's inputs, and what eager PyTorch made of them."""

import functools
import math
import textwrap
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from ..operators.node import Operator
from .intercept import Attributes, EagerInterceptor, NodeInputs
from .signature import Signature

OWN_KERNEL = "its own kernel"


@dataclass(frozen=True)
class Call:
    """One eager call of a deformable operator."""

    operator: Operator
    attributes: Attributes
    features: Tensor
    output: Tensor


class Reference(EagerInterceptor):
    """A library's own kernel is the better judge, where it has one for the CPU."""

    def __init__(self) -> None:
        super().__init__()
        self.references: dict[str, str] = {}

    def choose(
        self, function: str, run_ours: Callable[[], Tensor], run_its_own: functools.partial[Tensor]
    ) -> Tensor:
        try:
            theirs = run_its_own()
        except Exception as error:  # Each library has its own way to say that it needs a GPU.
            cause = textwrap.shorten(f"{type(error).__name__}: {error}", 120)
            self.references[function] = f"ortdeform's PyTorch operator, as its own raises {cause}"
            return run_ours()
        self.references.setdefault(function, OWN_KERNEL)
        return theirs


class Recorder(Reference):
    def __init__(self, most_steps: float = math.inf) -> None:
        super().__init__()
        self.calls: list[Call] = []
        self.tied_share = 0.0
        """The largest share of scores that repeat another, in a top-k or a suppression."""
        self.met_nan = False
        """Or a test of the model's own found an infinity."""
        self.steps, self._most_steps = 0, most_steps

    def handle(self, operator: Operator, inputs: NodeInputs, attributes: Attributes) -> Tensor:
        features, output = inputs[0], operator.eager(*inputs, **attributes)
        assert features is not None
        # Copies, because an in-place ReLU may follow.
        last = self.calls[-1].features if self.calls else None  # A layer may pool one map twice.
        kept = (
            last
            if last is not None and last.dtype == features.dtype and torch.equal(last, features)
            else features.clone()
        )
        self.calls.append(Call(operator, attributes, kept, output.clone()))
        return output

    def choose(
        self, function: str, run_ours: Callable[[], Tensor], run_its_own: functools.partial[Tensor]
    ) -> Tensor:
        count, ours = len(self.calls), run_ours()
        result = super().choose(function, lambda: ours, run_its_own)
        self.calls[count:] = [replace(call, output=result.clone()) for call in self.calls[count:]]
        return result

    def pass_on(self, func: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        self.steps += 1
        if self.steps > self._most_steps:
            raise RuntimeError("The model does not seem to end on this input")
        result = super().pass_on(func, *args, **kwargs)
        if getattr(func, "__name__", None) in ("isfinite", "isinf", "isnan") and args:
            self.met_nan |= not args[0].isfinite().all()
        if func in (torch.topk, Tensor.topk, torch.ops.torchvision.nms):
            scores = args[1] if func is torch.ops.torchvision.nms else result.values
            repeats = scores.numel() - scores.unique().numel()
            self.tied_share = max(self.tied_share, repeats / max(scores.numel(), 1))
        return result


class Example:
    def __init__(
        self,
        label: str,
        inputs: Sequence[Tensor],
        signature: Signature,
        recorder: Recorder | None = None,
    ) -> None:
        self.label, self.inputs, self.signature = label, inputs, signature
        recorder = recorder or Recorder()
        with recorder.active():
            self.outputs = signature.run_eager(inputs)
        self.calls, self.references = recorder.calls, recorder.references
        self.tied_share = recorder.tied_share
        results = [*self.outputs, *(call.output for call in self.calls)]
        self.has_nan = recorder.met_nan or any(result.isnan().any() for result in results)
        self.most_steps = 50 * recorder.steps + 10_000
        """For inputs made from these, on which a loop of the model's may never end."""

    def varied(self, label: str, inputs: Sequence[Tensor]) -> "Example":
        return Example(label, inputs, self.signature, Recorder(self.most_steps))

    def with_noise(self) -> "Example":
        """The same with noise on its images, which breaks the ties that flat regions cause."""
        generator = torch.Generator().manual_seed(0)

        def add_noise(image: Tensor) -> Tensor:
            noise = torch.rand(image.shape, generator=generator).to(image.dtype)
            contrast = image.max() - image.min()  # A real picture must keep its detections.
            return image + noise * (
                contrast / 32 if contrast else image.abs().max().clamp(min=1) / 4
            )

        return self.varied(self.label, [add_noise(x) if is_image(x) else x for x in self.inputs])


def is_image(tensor: Tensor) -> bool:
    return tensor.is_floating_point() and tensor.dim() >= 3 and tensor.numel() > 0
