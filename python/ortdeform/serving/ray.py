"""Many machines: the same app as a Ray Serve application."""

from typing import Any

from ..detection.detector import Detector
from ..library import needs_extra
from ..storage.models import ModelSource
from .limits import Limits

with needs_extra("ray"):
    from fastapi import FastAPI
    from ray import serve

    from .app import create_app

# Ray's own bounds lie well above the app's, so that refusals are the app's, with `Retry-After`.
_HEADROOM = 16


def application(
    model: ModelSource,
    *,
    replicas: int = 2,
    gpus: float = 0,
    threads: int = 1,
    limits: Limits | None = None,
    **options: Any,
) -> serve.Application:
    """For `serve.run`. Each replica reserves `threads` cores and `gpus` GPUs, and has its `limits`.

    `model` is a path that every node can read, or bytes. `options` are those of `Detector`.
    """
    options.setdefault("provider", "cuda" if gpus else "cpu")

    def build() -> FastAPI:
        return create_app(Detector(model, threads=threads, **options), limits)

    bound = _HEADROOM * (limits or Limits()).capacity
    deployment = serve.deployment(
        serve.ingress(build)(),
        name="detector",
        num_replicas=replicas,
        ray_actor_options={"num_cpus": threads, "num_gpus": gpus},
        max_ongoing_requests=bound,
        max_queued_requests=bound,
    )
    bound_application: serve.Application = deployment.bind()
    return bound_application
