"""A model's nested arguments and results, as the flat, named tensors of an ONNX graph."""

import copy
import inspect
import itertools
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils import _pytree as pytree

from .errors import ExportError
from .intercept import EagerInterceptor

KeyPath = tuple[Any, ...]


class Signature:
    """Runs the example once, on a private copy of the model, to learn what it returns."""

    def __init__(
        self,
        model: nn.Module,
        args: tuple[Any, ...] | Tensor,
        kwargs: Mapping[str, Any],
        input_names: Sequence[str] | None,
        output_names: Sequence[str] | None,
    ) -> None:
        model = getattr(model, "_orig_mod", model)  # Looks through torch.compile.
        if not isinstance(model, nn.Module) or isinstance(model, torch.jit.ScriptModule):
            raise TypeError(f"model is a {type(model).__name__}, expected an eager nn.Module")
        self._original = model
        self._reference = self.copy_model()
        self._parameters = inspect.signature(model.forward)
        self._kwargs = kwargs

        self.arguments = self._bind(args)
        leaves, self._structure = pytree.tree_flatten_with_path(self.arguments)
        self._leaves = [leaf for _, leaf in leaves]
        self.input_paths = [path for path, leaf in leaves if isinstance(leaf, Tensor)]
        self.inputs = self.flatten(args)
        self.input_names = _choose_names("input_names", input_names, _names(self.input_paths))

        with EagerInterceptor().active():
            results = self._run_reference(self.inputs)
        self.output_paths = [path for path, _ in results]
        self._output_types = {_expect_tensor(path, leaf).dtype for path, leaf in results}
        defaults = [
            f"{name}_out" if name in self.input_names else name
            for name in _names(self.output_paths)
        ]
        self.output_names = _choose_names("output_names", output_names, defaults)
        names = Counter([*self.input_names, *self.output_names])
        if repeated := [name for name, count in names.items() if count > 1]:
            raise ValueError(f"More than one input or output is named {repeated[0]!r}")

    def types(self) -> set[torch.dtype]:
        tensors = itertools.chain(self.inputs, self._reference.parameters())
        return self._output_types | {tensor.dtype for tensor in tensors}

    def copy_model(self) -> nn.Module:
        return private_copy(self._original)

    def flatten(self, args: tuple[Any, ...] | Tensor) -> list[Tensor]:
        """The graph's inputs for an example."""
        leaves, structure = pytree.tree_flatten(self._bind(args))
        if structure != self._structure:
            raise ValueError("Each of check_args must be nested as args is")
        return [_copy_to_cpu(leaf).detach() for leaf in leaves if isinstance(leaf, Tensor)]

    def call(self, model: nn.Module, inputs: Sequence[Tensor]) -> list[Tensor]:
        """Call a copy of the model with the graph's inputs, and return the graph's outputs."""
        return [leaf for _, leaf in self._call(model, inputs)]

    def run_eager(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        return [leaf for _, leaf in self._run_reference(inputs)]

    def _run_reference(self, inputs: Sequence[Tensor]) -> list[tuple[KeyPath, Any]]:
        with torch.no_grad():
            return self._call(self._reference, [tensor.clone() for tensor in inputs])

    def _bind(self, args: tuple[Any, ...] | Tensor) -> dict[str, Any]:
        positional = args if isinstance(args, tuple) else (args,)
        return dict(self._parameters.bind(*positional, **self._kwargs).arguments)

    def _call(self, model: nn.Module, inputs: Sequence[Tensor]) -> list[tuple[KeyPath, Any]]:
        tensors = iter(inputs)
        leaves = [next(tensors) if isinstance(leaf, Tensor) else leaf for leaf in self._leaves]
        bound = self._parameters.bind_partial()
        bound.arguments.update(pytree.tree_unflatten(leaves, self._structure))
        results, _ = pytree.tree_flatten_with_path(model(*bound.args, **bound.kwargs))
        return [(path, leaf) for path, leaf in results if leaf is not None]


def private_copy(model: nn.Module) -> nn.Module:
    """On the CPU and in evaluation mode. Tracing may leave its marks on it."""
    # Copying tensors ourselves spares GPU memory, and copes with computed ones (weight norm).
    copies = {id(tensor): _copy_to_cpu(tensor) for tensor in _tensors_of(model)}
    copied = copy.deepcopy(model, copies)
    copied.eval()  # A model's own `train` may return nothing.
    return copied


def key_of(entry: Any) -> Any:
    """The index, dictionary key or attribute name in one entry of a path."""
    return next(getattr(entry, field) for field in ("idx", "key", "name") if hasattr(entry, field))


def _names(paths: Sequence[KeyPath]) -> list[str]:
    """Join each path's keys, adding its indices only where the keys alone would repeat."""
    keys = [[key_of(entry) for entry in path] for path in paths]
    words = ["_".join(key for key in path if isinstance(key, str)) or "output" for path in keys]
    counts = Counter(words)
    return [
        "_".join([word, *(str(key) for key in path if not isinstance(key, str))])
        if counts[word] > 1
        else word
        for word, path in zip(words, keys, strict=True)
    ]


def _choose_names(argument: str, given: Sequence[str] | None, defaults: list[str]) -> list[str]:
    names = list(given or ())
    if len(names) > len(defaults):
        raise ValueError(f"{argument} has {len(names)} names, but the tensors are {defaults}")
    return names + defaults[len(names) :]


def _expect_tensor(path: KeyPath, leaf: object) -> Tensor:
    if not isinstance(leaf, Tensor):
        raise ExportError(
            f"The model's result{pytree.keystr(path)} is of type {type(leaf).__name__}, "
            "expected tensors, or lists, tuples and dictionaries of them"
        )
    return leaf


def _tensors_of(model: nn.Module) -> Iterator[Tensor]:
    yield from model.parameters()
    yield from model.buffers()
    for module in model.modules():
        yield from (value for value in vars(module).values() if isinstance(value, Tensor))


def _copy_to_cpu(tensor: Tensor) -> Tensor:
    copied = tensor.detach().to("cpu", copy=True)
    return (
        nn.Parameter(copied, tensor.requires_grad) if isinstance(tensor, nn.Parameter) else copied
    )
