"""One machine: the app on Uvicorn."""

import socket
import sys

import uvicorn
from fastapi import FastAPI


def run_server(app: FastAPI, host: str, port: int) -> None:
    """On SIGTERM or SIGINT, Uvicorn stops listening and lets the requests in flight finish."""
    is_ipv6 = ":" in host
    listener = socket.create_server(
        (host, port), family=socket.AF_INET6 if is_ipv6 else socket.AF_INET
    )
    address = f"[{host}]" if is_ipv6 else host
    print(f"Serving on http://{address}:{listener.getsockname()[1]}", file=sys.stderr, flush=True)
    uvicorn.Server(uvicorn.Config(app, log_level="warning")).run([listener])
