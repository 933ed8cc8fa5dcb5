"""Reading a checkpoint without running any of the code that it names.

Trainers store their own objects beside the weights, such as mmengine's message hub, so PyTorch's
`weights_only` refuses their files. Here each such object becomes an inert placeholder.
"""

import collections
import io
import pickle
import types
import zipfile
from pathlib import Path
from typing import IO, Any

import numpy as np
import torch
from torch import Tensor

_LEGACY_MAGIC = 0x1950A86A20F9469CFC6C


def read_checkpoint(path: Path) -> Any:
    """A file of `torch.save`, new or old, or a plain pickle. NumPy's arrays become `Array`."""
    with path.open("rb") as file:
        if file.read(2) != b"PK":
            file.seek(0)
            return _from_bytes(file.read())
        if any(name.endswith("/constants.pkl") for name in zipfile.ZipFile(file).namelist()):
            raise ValueError("it is a TorchScript program")
        file.seek(0)
        return _with_torch(file)


class Placeholder:
    """Takes all that a pickle may do to an object, and keeps none of it."""

    def __init__(self, *args: Any, **kwargs: Any) -> None: ...

    def __call__(self, *args: Any) -> "Placeholder":
        return self

    __setstate__ = __setitem__ = append = extend = add = __call__


class Array(Placeholder):
    """NumPy's own unpickling would also make arrays of objects, from any address."""

    def __init__(self, *state: Any) -> None:
        if len(state) == 4:  # Protocol 5 gives it all at once.
            content, element, shape, order = state
            self.__setstate__((1, shape, element, order == "F", content))

    def __setstate__(self, state: Any) -> None:  # type: ignore[override]
        _, self._shape, self._element, self._is_fortran, self._content = state

    def tensor(self) -> Tensor:
        content = self._content  # Python 2 wrote bytes as text.
        raw = content.encode("latin1") if isinstance(content, str) else content
        values = np.frombuffer(raw, np.dtype(self._element.code))
        return torch.tensor(values.reshape(self._shape, order="F" if self._is_fortran else "C"))


class _ElementType(Placeholder):
    def __init__(self, code: str, *_: object) -> None:
        self.code = str(code)


def _from_bytes(content: bytes) -> Any:
    first = _Unpickler(io.BytesIO(content), encoding="latin1").load()
    is_legacy = isinstance(first, int) and first == _LEGACY_MAGIC
    return _with_torch(io.BytesIO(content)) if is_legacy else first


def _with_torch(file: IO[bytes]) -> Any:
    module = types.ModuleType("inert_pickle")
    vars(module).update(
        Unpickler=_Unpickler, load=lambda file, **options: _Unpickler(file, **options).load()
    )
    return torch.load(file, "cpu", module, weights_only=False)


def _tensor(storage: Any, offset: int, shape: Any, strides: Any, *_: object) -> Tensor:
    return torch.empty(0, dtype=storage.dtype).set_(storage, offset, shape, strides)


_ALLOWED: dict[str, Any] = {
    "_codecs.encode": lambda text, _: str.encode(text, "latin1"),
    "collections.OrderedDict": collections.OrderedDict,
    "mmengine.config.config.ConfigDict": collections.OrderedDict,
    "numpy.core.multiarray._reconstruct": Array,
    "numpy.core.numeric._frombuffer": Array,
    "numpy.dtype": _ElementType,
    "torch._utils._rebuild_parameter": lambda tensor, *_: tensor,
    "torch._utils._rebuild_tensor_v2": _tensor,
    "torch.storage._load_from_bytes": _from_bytes,
}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        return _ALLOWED.get(f"{module.replace('numpy._core', 'numpy.core')}.{name}", Placeholder)
