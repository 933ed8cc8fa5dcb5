"""Real server processes on loopback."""

import contextlib
import socket
import subprocess
import sys
import time

import httpx

# Importing PyTorch fails in the server, as it would where it is not installed.
_COMMAND = "import sys; sys.modules['torch'] = None; from ortdeform.cli import app; app()"


@contextlib.contextmanager
def served(model, *options, python=sys.executable):
    command = [python, "-c", _COMMAND, "serve", model, "--port", "0", *options]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            earlier = []  # ONNX Runtime may speak first.
            while not (line := process.stderr.readline()).startswith("Serving on"):
                assert line, "".join(earlier)
                earlier.append(line)
            assert line.startswith("Serving on http://127.0.0.1:")
            assert not earlier or sys.platform == "win32"
            with httpx.Client(base_url=line.split()[-1], trust_env=False, timeout=60) as client:
                yield process, client
        finally:
            process.kill()


def start_upload(client, content, length=None):
    """Send all of a request but its last byte."""
    connection = socket.create_connection(("127.0.0.1", client.base_url.port), timeout=60)
    head = f"POST /detect HTTP/1.1\r\nHost: x\r\nContent-Length: {length or len(content)}\r\n\r\n"
    connection.sendall(head.encode() + content[:-1])
    return connection


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "It did not happen"
        time.sleep(0.05)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]
