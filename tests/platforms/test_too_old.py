"""With ONNX Runtime 1.16 on the path."""

import onnxruntime
import pytest

import ortdeform
from cases import simple_conv


def test_the_library_and_session_say_what_they_need():
    assert onnxruntime.__version__.startswith("1.16.")
    with pytest.raises(Exception, match=r"needs ONNX Runtime 1\.17 or later"):
        onnxruntime.SessionOptions().register_custom_ops_library(ortdeform.library_path())
    with pytest.raises(Exception, match=r"needs ONNX Runtime 1\.17 or later"):
        ortdeform.session(simple_conv().model())
