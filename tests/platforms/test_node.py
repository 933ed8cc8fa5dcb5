"""Node.js cannot load a plugin, and runs our files through their standard forms."""

import json
import subprocess
from pathlib import Path

import numpy as np
import pytest

from cases import assert_close
from stored_files import FILES, stored_case

HOST = """
const ort = require("onnxruntime-node");
const given = JSON.parse(require("fs").readFileSync(0));
const arrays = { float32: Float32Array, float16: Uint16Array, int64: BigInt64Array };

ort.InferenceSession.create(process.argv[1]).then(async (session) => {
  const feed = {};
  given.forEach(({ type, shape, bytes }, index) => {
    const values = new arrays[type](new Uint8Array(bytes).buffer);
    feed[session.inputNames[index]] = new ort.Tensor(type, values, shape);
  });
  const { dims, data } = (await session.run(feed))[session.outputNames[0]];
  console.log(JSON.stringify([dims, [...new Uint8Array(data.buffer)]]));
});
"""


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)
def test_each_stored_file(path):
    inputs, expected, tolerance = stored_case(path)
    given = [{"type": a.dtype.name, "shape": a.shape, "bytes": list(a.tobytes())} for a in inputs]
    answer = subprocess.check_output(
        ["node", "--eval", HOST, path],
        cwd=Path(__file__).parents[2] / "build" / "node",
        input=json.dumps(given).encode(),
    )
    shape, content = json.loads(answer)
    assert_close(np.frombuffer(bytes(content), expected.dtype).reshape(shape), expected, tolerance)
