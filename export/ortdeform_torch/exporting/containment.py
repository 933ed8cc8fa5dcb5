"""What an export does to the whole process, and keeping that from the rest of it."""

import contextlib
import functools
import logging
import sys
import textwrap
import threading
import warnings
from collections.abc import Callable, Iterator
from typing import Any, ParamSpec, TextIO, TypeVar

import torch

from .errors import ExportError

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

_EXPORTERS = ("onnx_ir", "onnxscript", "torch")
_lock = threading.RLock()


def one_at_a_time(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """PyTorch's exporters set global flags, which would also mislead another export's check."""

    @functools.wraps(function)
    def locked(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        with _lock:
            return function(*args, **kwargs)

    return locked


@contextlib.contextmanager
def contained(verbose: bool) -> Iterator[None]:
    """Turn any failure into an ExportError. An exporter that may be passed over stays quiet."""
    with keeping_torchs_state(), contextlib.nullcontext() if verbose else quiet():
        try:
            yield
        except Exception as error:
            cause: BaseException = error
            while cause.__cause__:
                cause = cause.__cause__
            summary = textwrap.shorten(str(cause).strip().partition("\n\n")[0], 400)
            raise ExportError(f"tracing failed with {type(cause).__name__}: {summary}") from error


@contextlib.contextmanager
def keeping_torchs_state() -> Iterator[None]:
    """A run that we break off may not get to the end of its own `no_grad`."""
    with torch.random.fork_rng(devices=[]), torch.set_grad_enabled(torch.is_grad_enabled()):
        yield


@contextlib.contextmanager
def quiet() -> Iterator[None]:
    """Other threads go on printing and logging."""
    with contextlib.ExitStack() as stack:
        stack.enter_context(warnings.catch_warnings(action="ignore"))
        for name in ("stdout", "stderr"):
            stream = getattr(sys, name)
            stack.callback(setattr, sys, name, stream)
            setattr(sys, name, stack.enter_context(_MutedForThisThread(stream)))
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
