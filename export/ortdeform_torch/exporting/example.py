"""An example's inputs, and what eager PyTorch made of them."""

import textwrap
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from ..operators.node import Operator
from .intercept import Attributes, Interceptor, NodeInputs
from .signature import Signature

OWN_KERNEL = "its own kernel"


@dataclass(frozen=True)
class Call:
    """One eager call of a deformable operator."""

    operator: Operator
    attributes: Attributes
    features: Tensor
    output: Tensor


class Example:
    def __init__(
        self, label: str, inputs: Sequence[Tensor], signature: Signature, is_resized: bool = False
    ) -> None:
        self.label, self.inputs, self.is_resized = label, inputs, is_resized
        self._signature = signature
        recorder = _Recorder()
        with recorder.active():
            self.outputs = signature.run_eager(inputs)
        self.calls, self.references = recorder.calls, recorder.references
        self.selects_among_ties = recorder.saw_ties

    def with_noise(self) -> "Example":
        """The same with noise on its images, which breaks the ties that a blank image causes."""
        generator = torch.Generator().manual_seed(0)

        def add_noise(image: Tensor) -> Tensor:
            noise = torch.rand(image.shape, generator=generator).to(image.dtype)
            return image + noise * image.abs().max().clamp(min=1) / 4

        inputs = [
            add_noise(tensor) if tensor.is_floating_point() and tensor.dim() >= 3 else tensor
            for tensor in self.inputs
        ]
        return Example(self.label, inputs, self._signature, self.is_resized)


class _Recorder(Interceptor):
    def __init__(self) -> None:
        super().__init__()
        self.calls: list[Call] = []
        self.references: dict[str, str] = {}
        self.saw_ties = False

    def handle(self, operator: Operator, inputs: NodeInputs, attributes: Attributes) -> Tensor:
        features, output = inputs[0], operator.eager(*inputs, **attributes)
        assert features is not None
        # Copies, because an in-place ReLU may follow.
        self.calls.append(Call(operator, attributes, features.clone(), output.clone()))
        return output

    def choose(self, function: str, ours: Tensor, run_its_own: Callable[[], Tensor]) -> Tensor:
        """A library's own kernel is the better judge, where it has one for the CPU."""
        index = len(self.calls) - 1
        try:
            theirs = run_its_own()
        except Exception as error:  # Each library has its own way to say that it needs a GPU.
            cause = textwrap.shorten(f"{type(error).__name__}: {error}", 120)
            self.references[function] = f"ortdeform's PyTorch operator, as its own raises {cause}"
            return ours
        self.references.setdefault(function, OWN_KERNEL)
        self.calls[index:] = [replace(self.calls[index], output=theirs.clone())]
        return theirs

    def pass_on(self, func: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        result = func(*args, **kwargs)
        if func in (torch.topk, Tensor.topk, torch.ops.torchvision.nms):
            scores = args[1] if func is torch.ops.torchvision.nms else result.values
            self.saw_ties |= scores.unique().numel() < scores.numel()
        return result
