"""All that an export changes for the whole process, behind one lock, and our uses of `torch._C`."""

import contextlib
import logging
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from typing import Any, TextIO
from unittest import mock

import torch
from torch import Tensor

_EXPORTERS = ("onnx_ir", "onnxscript", "torch")
_lock = threading.RLock()


@contextlib.contextmanager
def one_at_a_time() -> Iterator[None]:
    """PyTorch's exporters set global flags, which would also mislead another export's check."""
    with _lock:
        yield


@contextlib.contextmanager
def replaced(owner: object, **replacements: Any) -> Iterator[None]:
    with _lock, mock.patch.multiple(owner, create=True, **replacements):
        yield


@contextlib.contextmanager
def replaced_everywhere(function: Any, replacement: Callable[..., Any]) -> Iterator[None]:
    """Each module that has imported the function holds a reference of its own."""
    name = function.__name__
    with contextlib.ExitStack() as stack:
        for module in list(sys.modules.values()):
            if getattr(module, "__dict__", {}).get(name) is function:
                stack.enter_context(replaced(module, **{name: replacement}))
        yield


@contextlib.contextmanager
def removed(owner: type, name: str) -> Iterator[None]:
    with replaced(owner, **{name: None}):
        delattr(owner, name)
        yield


@contextlib.contextmanager
def untraced() -> Iterator[None]:
    state = torch._C._get_tracing_state()
    torch._C._set_tracing_state(None)  # type: ignore[attr-defined]
    try:
        yield
    finally:
        torch._C._set_tracing_state(state)  # type: ignore[attr-defined]


def base_of(view: Tensor) -> Tensor | None:
    return view._base


@contextlib.contextmanager
def keeping_torchs_state() -> Iterator[None]:
    """A run that we break off may not get to the end of its own `no_grad`."""
    with torch.random.fork_rng(devices=[]), torch.set_grad_enabled(torch.is_grad_enabled()):
        yield


@contextlib.contextmanager
def quiet() -> Iterator[None]:
    """Other threads go on printing and logging."""
    with _lock, warnings.catch_warnings(action="ignore"), contextlib.ExitStack() as stack:
        for name in ("stdout", "stderr"):
            muted = stack.enter_context(_MutedForThisThread(getattr(sys, name)))
            stack.enter_context(replaced(sys, **{name: muted}))
        for logger in _exporters_loggers():
            stack.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.CRITICAL)
        yield


def _exporters_loggers() -> list[logging.Logger]:
    """Their topmost, and those below that do not follow them."""
    below = [
        logger
        for name, logger in dict(logging.root.manager.loggerDict).items()
        if name.partition(".")[0] in _EXPORTERS
        and isinstance(logger, logging.Logger)
        and logger.level
    ]
    return [*map(logging.getLogger, _EXPORTERS), *below]


class _MutedForThisThread(contextlib.AbstractContextManager[Any]):
    """A log handler that is made meanwhile keeps this stream, so it works again afterwards."""

    def __init__(self, stream: TextIO | None) -> None:
        self._stream = stream
        self._muted: int | None = threading.get_ident()

    def __exit__(self, *_: object) -> None:
        self._muted = None

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        is_muted = threading.get_ident() == self._muted
        return len(text) if is_muted or self._stream is None else self._stream.write(text)
