"""Which dimensions the user left free."""

import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from torch.export import Dim

from .signature import Signature, key_of


@dataclass(frozen=True, eq=False)
class FreeAxis:
    input: int
    axis: int
    size: int
    name: str
    spec: Any
    """As torch.export takes it: a string, a `Dim`, or a hint such as `Dim.AUTO`."""

    @property
    def symbol(self) -> str:
        """What the size follows. That is `n` for `32 * n`, and otherwise the axis's own name."""
        return str(self.spec.root.__name__) if hasattr(self.spec, "root") else self.name

    @property
    def is_optional(self) -> bool:
        return bool(getattr(self.spec, "type", None) == Dim.AUTO.type)

    def size_after(self, change: Callable[[int], int]) -> int:
        """`change` acts on the symbol's value, which then stays within its bounds."""
        root = getattr(self.spec, "root", self.spec)
        size_at = getattr(self.spec, "fn", int)
        value = (self.size - size_at(0)) // (size_at(1) - size_at(0))
        least = max(getattr(root, "min", None) or 0, 1)
        most = min(getattr(root, "max", None) or sys.maxsize, sys.maxsize)
        return int(size_at(min(max(change(value), least), most)))


def free_axes(
    signature: Signature,
    dynamic_shapes: Mapping[str, Any] | Sequence[Any] | None,
    dynamic_axes: Mapping[str, Mapping[int, str] | Sequence[int]] | None,
) -> list[FreeAxis]:
    if dynamic_shapes is not None and dynamic_axes is not None:
        raise ValueError("Give dynamic_shapes or dynamic_axes, not both")
    if dynamic_shapes is not None:
        specs = _specs_from_shapes(signature, dynamic_shapes)
    else:
        specs = _specs_from_axes(signature, dynamic_axes or {})

    axes = []
    for index, (name, spec) in enumerate(zip(signature.input_names, specs, strict=True)):
        shape = signature.inputs[index].shape
        for axis, dim in spec.items() if isinstance(spec, Mapping) else enumerate(spec or ()):
            if not isinstance(axis, int) or not -len(shape) <= axis < len(shape):
                raise ValueError(f"Input {name!r} of shape {list(shape)} has no axis {axis!r}")
            if dim is None or isinstance(dim, int) or dim == Dim.STATIC:
                continue
            axis %= len(shape)
            label = dim if isinstance(dim, str) else getattr(dim, "__name__", f"{name}_{axis}")
            axes.append(FreeAxis(index, axis, shape[axis], label, dim))
    return axes


def _specs_from_shapes(
    signature: Signature, shapes: Mapping[str, Any] | Sequence[Any]
) -> list[Any]:
    """`dynamic_shapes` is nested as the arguments are, so each tensor's path leads to its entry."""
    names = list(signature.arguments)
    if isinstance(shapes, Mapping):
        if unknown := [name for name in shapes if name not in names]:
            raise ValueError(f"dynamic_shapes names {unknown}, but the arguments are {names}")
        by_name = dict(shapes)
    elif len(shapes) == len(names):
        by_name = dict(zip(names, shapes, strict=True))
    else:
        raise ValueError(f"dynamic_shapes has {len(shapes)} entries, but the arguments are {names}")

    specs = []
    for path, name in zip(signature.input_paths, signature.input_names, strict=True):
        spec = by_name.get(key_of(path[0]))
        try:
            for key in map(key_of, path[1:]):
                spec = None if spec is None else spec[key]
        except (LookupError, TypeError):
            spec = ...
        if not (spec is None or isinstance(spec, Mapping | tuple | list)):
            raise ValueError(
                f"dynamic_shapes has no entry for the tensor {name!r}. It must be nested as the "
                "arguments are, as in ([{1: 'height', 2: 'width'}],) for one list of one image."
            )
        specs.append(spec)
    return specs


def _specs_from_axes(
    signature: Signature, axes: Mapping[str, Mapping[int, str] | Sequence[int]]
) -> list[Any]:
    names = [*signature.input_names, *signature.output_names]
    if unknown := [name for name in axes if name not in names]:
        raise ValueError(f"dynamic_axes names {unknown}, but the inputs and outputs are {names}")
    given = [(name, axes.get(name, {})) for name in signature.input_names]
    return [
        spec if isinstance(spec, Mapping) else {axis: f"{name}_{axis}" for axis in spec}
        for name, spec in given
    ]
