"""What a failed export raises."""


class ExportError(RuntimeError):
    """The model could not be exported. Nothing was written."""


class ParityError(ExportError):
    """A file could be made, but it does not give what PyTorch gives. Nothing was written."""


class RoundingError(ParityError):
    """The file differs, but no more than rounding alone makes PyTorch's own results differ."""
