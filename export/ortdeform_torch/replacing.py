"""Standing in for another library's function while a model is traced."""

import contextlib
import sys
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock


@contextlib.contextmanager
def replaced_everywhere(
    function: Callable[..., Any], replacement: Callable[..., Any]
) -> Iterator[None]:
    """Each module that has imported the function holds a reference of its own."""
    name = getattr(function, "__name__", "")
    with contextlib.ExitStack() as stack:
        for module in list(sys.modules.values()):
            if getattr(module, "__dict__", {}).get(name) is function:
                stack.enter_context(mock.patch.object(module, name, replacement))
        yield
