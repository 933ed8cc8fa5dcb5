from collections.abc import Callable, Mapping, Sequence
from typing import Any

from numpy.typing import NDArray

class _Operator:
    def __init__(
        self,
        attributes: Mapping[str, int | float | Sequence[int]],
        constants: Sequence[NDArray[Any] | None] = ...,
    ) -> None: ...
    def __call__(self, inputs: Sequence[NDArray[Any] | None], threads: int = 1) -> NDArray[Any]: ...

class DeformConv(_Operator): ...
class DeformRoIPool(_Operator): ...
class DeformPSRoIPool(_Operator): ...

def instruction_sets() -> list[str]: ...
def chosen_instruction_set() -> str: ...

# The rest exists only where `cuda_architectures` is not empty. Arrays are any objects with
# `__cuda_array_interface__`, and `empty(shape, type name)` makes one.
cuda_architectures: str

class _CudaOperator:
    def __init__(
        self,
        attributes: Mapping[str, int | float | Sequence[int]],
        constants: Sequence[Any],
        empty: Callable[[list[int], str], Any],
        device: int = 0,
        stream: int = 0,
    ) -> None: ...
    def __call__(
        self,
        inputs: Sequence[Any],
        empty: Callable[[list[int], str], Any],
        device: int = 0,
        stream: int = 0,
        tf32: bool = False,
    ) -> Any: ...

class CudaDeformConv(_CudaOperator): ...
class CudaDeformRoIPool(_CudaOperator): ...
class CudaDeformPSRoIPool(_CudaOperator): ...

def cuda_problem(device: int = 0) -> str: ...
