"""The app on a local Ray cluster."""

import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
import ray
from ray import serve

from ortdeform import Detector
from ortdeform.serving.ray import application
from pictures import SCENES
from servers import free_port, wait_until

SCENE = SCENES[0].read_bytes()


@pytest.fixture
def client(demo_model, monkeypatch):
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    # Ray kills a proxy that misses three checks of 5 seconds, as one starting under load does.
    for check in ("READY", "HEALTH"):
        monkeypatch.setenv(f"RAY_SERVE_PROXY_{check}_CHECK_TIMEOUT_S", "120")
    ray.init("local", num_cpus=2, include_dashboard=False, _node_ip_address="127.0.0.1")
    try:
        serve.start(http_options={"host": "127.0.0.1", "port": (port := free_port())})
        serve.run(application(demo_model, replicas=2))
        with httpx.Client(
            base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=60
        ) as client:
            yield client
    finally:
        serve.shutdown()
        ray.shutdown()


def replica_processes():
    details = ray.get(
        serve.context._get_global_client()._controller.get_serve_instance_details.remote()
    )
    replicas = details["applications"]["default"]["deployments"]["detector"]["replicas"]
    return {replica["pid"] for replica in replicas if replica["state"] == "RUNNING"}


def test_the_service_outlives_a_replica_and_the_replica_comes_back(client, demo_model):
    expected, answers, stop = Detector(demo_model).describe(SCENE), [], threading.Event()
    assert client.post("/detect", content=b"text").status_code == 415

    def load():
        while not stop.is_set():
            answers.append(client.post("/detect", content=SCENE))

    with ThreadPoolExecutor(2) as pool:
        clients = [pool.submit(load) for _ in range(2)]
        try:
            wait_until(lambda: len(answers) > 20)
            ended, _ = replica_processes()
            os.kill(ended, signal.SIGKILL)
            before = len(answers)
            wait_until(lambda: len(replica_processes() - {ended}) == 2)
            meanwhile = len(answers) - before
            wait_until(lambda: len(answers) > before + meanwhile + 20)
        finally:
            stop.set()
    for finished in clients:
        finished.result()
    assert meanwhile > 0
    assert all(answer.json() == expected for answer in answers if answer.is_success)
    # Only a request that the replica held can fail.
    assert sum(not answer.is_success for answer in answers) <= len(clients)


def test_a_replica_can_reserve_a_gpu():
    deployment = application("model.onnx", gpus=1, threads=3)._bound_deployment
    assert deployment.ray_actor_options == {"num_cpus": 3, "num_gpus": 1}
