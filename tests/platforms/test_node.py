"""Node.js cannot load a plugin, and runs our files through their standard forms."""

import json
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest

from cases import assert_close
from stored_files import FILES, stored_case

FOLDER = Path(__file__).parents[2] / "build" / "node"
HOST = """
const ort = require("onnxruntime-node");
const given = JSON.parse(require("fs").readFileSync(0));
const arrays = {
  bool: Uint8Array, float16: Uint16Array, float32: Float32Array, int64: BigInt64Array
};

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


def test_its_sessions_have_no_option_for_a_plugin():
    """When this fails, the table of hosts in docs/building.md is out of date."""
    api = (FOLDER / "node_modules/onnxruntime-common/lib/inference-session.ts").read_text()
    options = re.findall(r"(\w+)\?:", api)
    assert "intraOpNumThreads" in options
    assert [name for name in options if re.search("(?i)custom|librar|plugin", name)] == []


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)
def test_each_stored_file(path):
    inputs, expected, tolerance = stored_case(path)
    given = [{"type": a.dtype.name, "shape": a.shape, "bytes": list(a.tobytes())} for a in inputs]
    answer = subprocess.check_output(
        ["node", "--eval", HOST, path],
        cwd=FOLDER,
        input=json.dumps(given).encode(),
    )
    shape, content = json.loads(answer)
    assert_close(np.frombuffer(bytes(content), expected.dtype).reshape(shape), expected, tolerance)
