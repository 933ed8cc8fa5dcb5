"""Checkpoints as trainers write them, and as an attacker might."""

import argparse
import collections
import io
import os
import pickle

import numpy as np
import pytest
import torch
from torch import nn

from ortdeform_torch import ExportError
from ortdeform_torch.detectors.checkpoints import Checkpoint


def network(width=4):
    return nn.Sequential(nn.Conv2d(3, width, 3), nn.BatchNorm2d(width))


def by_torch(content, **options):
    torch.save(content, file := io.BytesIO(), **options)
    return file.getvalue()


def as_arrays(content):
    def convert(value):
        if isinstance(value, dict):
            return {key: convert(entry) for key, entry in value.items()}
        return value.numpy().copy(order="F") if isinstance(value, torch.Tensor) else value

    return convert(content)


WRITERS = {
    "torch": by_torch,
    "old torch": lambda content: by_torch(content, _use_new_zipfile_serialization=False),
    "pickled tensors": pickle.dumps,
    **{f"arrays, protocol {n}": lambda x, n=n: pickle.dumps(as_arrays(x), n) for n in (2, 4, 5)},
}
BALLAST = {
    "arguments": argparse.Namespace(rate=np.float64(0.1)),
    "history": collections.defaultdict(list, loss=[np.arange(3), np.array([{}, None])]),
    "others": (collections.deque([1]), {2, 3}, collections.Counter("ab"), torch.float16, b""),
}
LAYOUTS = {
    "bare": lambda weights: weights,
    "mmengine": lambda weights: {"state_dict": weights, "message_hub": BALLAST},
    "detectron2": lambda weights: {"model": weights, "trainer": BALLAST},
    "data parallel": lambda weights: {f"module.{name}": x for name, x in weights.items()},
    "compiled": lambda weights: {f"_orig_mod.module.{name}": x for name, x in weights.items()},
}


@pytest.mark.parametrize("writer", WRITERS)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_form_gives_the_weights(writer, layout, tmp_path):
    weights, model = network().state_dict(), network()
    (path := tmp_path / "weights").write_bytes(WRITERS[writer](LAYOUTS[layout](weights)))
    Checkpoint(path).load_into(model)
    torch.testing.assert_close(model.state_dict(), weights, rtol=0, atol=0)


@pytest.mark.parametrize("writer", WRITERS)
def test_no_code_is_run(writer, tmp_path):
    class Call:
        def __init__(self, *call):
            self.call = call

        def __reduce__(self):
            return self.call

    mark = str(tmp_path / "ran")
    inner = Call(os.mkdir, (mark,))
    traps = [
        inner,
        Call(eval, (f"__import__('os').mkdir({mark!r})",)),
        Call(
            torch.storage._load_from_bytes, (by_torch(inner, _use_new_zipfile_serialization=False),)
        ),
        Call(pickle.loads, (pickle.dumps(inner),)),
    ]
    content = {"model": network().state_dict(), "traps": traps}
    (path := tmp_path / "weights").write_bytes(WRITERS[writer](content))
    Checkpoint(path).load_into(network())
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (network(5), r"6 of another shape \(0.bias is \[4\] for \[5\]"),
        (network()[:1], r"4 that the model has no place for \(1.bias, 1.running_mean\)"),
        (network().append(nn.Linear(2, 2)), r"2 missing \(2.bias, 2.weight\)"),
    ],
)
def test_weights_that_do_not_fit_are_refused(model, cause, tmp_path):
    torch.save(network().state_dict(), path := tmp_path / "weights.pth")
    with pytest.raises(ExportError, match=f"weights.pth does not fit the config.*{cause}"):
        Checkpoint(path).load_into(model)


@pytest.mark.parametrize(
    "content",
    [
        b"",
        b"<!doctype html>",
        b"version https://git-lfs.github.com/spec/v1",
        by_torch(network().state_dict())[:900],
        by_torch({"epoch": 3}),
        by_torch(network()),
    ],
    ids=["empty", "a web page", "a pointer", "cut short", "no weights", "a whole model"],
)
def test_what_is_no_checkpoint_is_refused(content, tmp_path):
    (path := tmp_path / "weights.pth").write_bytes(content)
    with pytest.raises(ExportError, match=r"weights\.pth is not a checkpoint"):
        Checkpoint(path)
