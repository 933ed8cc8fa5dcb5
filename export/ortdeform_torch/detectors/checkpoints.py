"""The weights in a checkpoint, and giving a model all of them or none."""

import collections
import textwrap
from collections.abc import Callable, Collection, Mapping
from itertools import filterfalse
from pathlib import Path
from typing import Any

from torch import Tensor, nn
from torch.nn.modules.utils import consume_prefix_in_state_dict_if_present

from ..exporting.errors import ExportError
from .unpickling import Array, read_checkpoint

Weights = dict[str, Tensor]

_SECTIONS = ("state_dict", "model", "blobs")
_WRAPPERS = ("module.", "_orig_mod.", "module.")  # Of data parallelism and `torch.compile`.
_EXAMPLES = 2


class Checkpoint:
    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            self.content = read_checkpoint(path)
            self.weights = _weights_in(self.content)
        except (FileNotFoundError, IsADirectoryError, MemoryError, PermissionError):
            raise
        except Exception as error:  # A damaged pickle can raise anything.
            cause = textwrap.shorten(str(error) or type(error).__name__, 200)
            raise ExportError(f"{path} is not a checkpoint, or is cut short: {cause}") from error

    def entry(self, *keys: str) -> Any:
        """What else the trainer stored, or None."""
        value = self.content
        for key in keys:
            value = value.get(key) if isinstance(value, Mapping) else None
        return value

    def load_into(
        self, model: nn.Module, is_optional: Callable[[str], bool] = lambda name: False
    ) -> None:
        own, weights = model.state_dict(), collections.OrderedDict(self.weights)
        versions = getattr(self.weights, "_metadata", None)
        # Layers rename the weights of a file with no versions, which one that was edited has lost.
        vars(weights)["_metadata"] = (
            vars(own)["_metadata"] if own.keys() <= weights.keys() else versions
        )
        misshapen = [
            f"{name} is {list(weights[name].shape)} for {list(tensor.shape)}"
            for name, tensor in own.items()
            if name in weights and weights[name].shape != tensor.shape
        ]
        expect_a_fit(self.path, [], [], misshapen)
        try:
            missing, extra = model.load_state_dict(weights, strict=False)
        except RuntimeError as error:
            raise ExportError(f"{self.path} does not fit the config: {error}") from None
        needed, unused = (list(filterfalse(is_optional, names)) for names in (missing, extra))
        expect_a_fit(self.path, needed, unused, [])


def expect_a_fit(
    source: object,
    missing: Collection[str],
    extra: Collection[str],
    misshapen: Collection[str],
) -> None:
    def listed(fault: str, names: Collection[str]) -> str:
        real = sorted(name for name in names if not name.endswith("num_batches_tracked"))
        return f"{len(real)} {fault} ({', '.join(real[:_EXAMPLES])})" if real else ""

    faults = (
        listed("of another shape", misshapen),
        listed("missing", missing),
        listed("that the model has no place for", extra),
    )
    if any(faults):
        raise ExportError(
            f"{source} does not fit the config. Of its weights, there are "
            + " and ".join(filter(None, faults))
        )


def _weights_in(content: Any) -> Weights:
    for key in _SECTIONS:
        if isinstance(content, dict) and isinstance(content.get(key), dict):
            content = content[key]
    entries = content.items() if isinstance(content, dict) else ()
    weights = collections.OrderedDict(
        (str(name), value.tensor() if isinstance(value, Array) else value)
        for name, value in entries
        if isinstance(value, Tensor | Array)
    )
    if not weights:
        raise ValueError(f"it has no tensors, at its top or under {' or '.join(_SECTIONS)}")
    if isinstance(versions := getattr(content, "_metadata", None), dict):
        vars(weights)["_metadata"] = versions
    for prefix in _WRAPPERS:
        consume_prefix_in_state_dict_if_present(weights, prefix)
    return weights
