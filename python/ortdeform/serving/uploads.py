"""Getting the image out of a request, within limits."""

import asyncio
from collections.abc import AsyncGenerator

from fastapi import HTTPException, Request
from starlette.datastructures import UploadFile
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import ClientDisconnect

from .limits import Limits

_MAX_FORM_FIELDS = 16
_BINARY = {"type": "string", "format": "binary"}
OPENAPI_BODY = {
    "required": True,
    "content": {
        "application/octet-stream": {"schema": _BINARY},
        "multipart/form-data": {"schema": {"type": "object", "properties": {"file": _BINARY}}},
    },
}


async def read_upload(request: Request, limits: Limits) -> bytes:
    """The raw body, or a form's one file under any name."""
    is_form = request.headers.get("content-type", "").lower().startswith("multipart/form-data")
    chunks = _chunks(request, limits.max_bytes)
    try:
        async with asyncio.timeout(limits.upload_seconds):
            image = await _file(request, chunks) if is_form else b"".join([c async for c in chunks])
    except TimeoutError:
        raise HTTPException(
            408, f"The upload took over {limits.upload_seconds:g} seconds"
        ) from None
    except ClientDisconnect:
        raise client_has_gone() from None
    if not image:
        raise HTTPException(400, "The upload is empty, expected an image")
    return image


async def until_disconnected(request: Request) -> None:
    """For a request whose body has been read."""
    while (await request.receive())["type"] != "http.disconnect":
        pass


def client_has_gone() -> HTTPException:
    """Only the metrics see this status, which is nginx's."""
    return HTTPException(499, "The client has gone")


async def _chunks(request: Request, max_bytes: int) -> AsyncGenerator[bytes, None]:
    too_large = HTTPException(413, f"The request is over the limit of {max_bytes:,} bytes")
    if int(request.headers.get("content-length", 0)) > max_bytes:
        raise too_large
    received = 0
    async for chunk in request.stream():
        received += len(chunk)
        if received > max_bytes:
            raise too_large
        yield chunk


async def _file(request: Request, chunks: AsyncGenerator[bytes, None]) -> bytes:
    parser = MultiPartParser(request.headers, chunks, max_files=1, max_fields=_MAX_FORM_FIELDS)
    try:
        form = await parser.parse()
    except (MultiPartException, ValueError) as error:
        raise HTTPException(400, f"The form cannot be read: {error}") from None
    try:
        for _, part in form.multi_items():
            if isinstance(part, UploadFile):
                return await part.read()
    finally:
        await form.close()
    raise HTTPException(400, "The form has no file, expected an image")
