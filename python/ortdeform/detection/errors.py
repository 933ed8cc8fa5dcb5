"""Why a picture cannot be used."""


class ImageError(ValueError):
    """The picture cannot be used."""


class NotAnImageError(ImageError):
    pass


class ImageTooLargeError(ImageError):
    pass
