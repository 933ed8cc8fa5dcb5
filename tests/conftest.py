import os
from pathlib import Path

import pytest
import torch

import ortdeform
from cases import run_in_session


@pytest.fixture(autouse=True)
def _seed_torch():
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def test_data():
    """Third-party models and numbers, which are not part of the repository."""
    if "ORTDEFORM_TEST_DATA" not in os.environ:
        pytest.skip("ORTDEFORM_TEST_DATA does not name a folder of third-party test data")
    return Path(os.environ["ORTDEFORM_TEST_DATA"])


@pytest.fixture(params=ortdeform.info().instruction_sets)
def isa(request, monkeypatch):
    monkeypatch.setenv("ORTDEFORM_ISA", request.param)
    return request.param


@pytest.fixture
def run(isa):
    """Runs a case through a real session, on each instruction set that the machine has."""
    return run_in_session
