"""Relu(DeformConv(...)) = DeformConv<relu = 1>(...)"""

import onnx_ir as ir

from ..helpers.editing import absorb
from ..helpers.reading import is_standard, only_reader


def fuse_relu(conv: ir.Node) -> bool:
    reader = only_reader(conv.outputs[0])
    if reader is None or not is_standard(reader, "Relu"):
        return False
    conv.attributes.add(ir.AttrInt64("relu", 1))
    absorb(conv, reader)
    return True
