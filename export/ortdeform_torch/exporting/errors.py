"""What a failed export raises."""

import contextlib
import textwrap
from collections.abc import Iterator

from ..intrusions import keeping_torchs_state, quiet


class ExportError(RuntimeError):
    """The model could not be exported. Nothing was written."""


class ParityError(ExportError):
    """A file could be made, but it does not give what PyTorch gives. Nothing was written."""


class RoundingError(ParityError):
    """The file differs, but no more than rounding alone makes PyTorch's own results differ."""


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
