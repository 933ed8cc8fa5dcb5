"""What a failed export raises."""


class ExportError(RuntimeError):
    """The model could not be exported. Nothing was written."""


class ParityError(ExportError):
    """A file could be made, but it does not give what PyTorch gives. Nothing was written."""
