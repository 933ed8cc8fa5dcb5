"""ReduceSum(Concat(GridSample(level, grid) for each level) * weights) = DeformAttention(...)

That is the PyTorch form of multi-scale deformable attention, and with one level that of DCNv3.
`paths` follows each operand back through the nodes that only arrange it, `layouts` holds the sizes
that the graph states against attention's, and `miniature` tries the same nodes at a small size.
"""

import onnx_ir as ir
from onnx_ir.passes.common import RemoveUnusedNodesPass

from ....operators import DOMAIN, DOMAIN_VERSION
from ...helpers.editing import inline_functions_holding
from ...helpers.reading import is_standard
from ...helpers.shapes import infer_shapes
from ...report import Report
from ..doubts import Doubt, report_doubts
from .conv_v3 import as_conv_v3, settle_pads
from .layouts import match_of
from .miniature import expect_same_results
from .paths import landmarks_of
from .replacing import replace


def recover_attention(model: ir.Model, report: Report) -> bool:
    inline_functions_holding(model, _samples)
    if not any(map(_samples, model.graph.all_nodes())):
        return False
    candidates = list(filter(None, map(landmarks_of, model.graph.all_nodes())))
    opset, doubts, recovered = model.opset_imports.get("", 0), {}, []
    for maps in filter(None, (landmarks.samplers[0].inputs[0] for landmarks in candidates)):
        settle_pads(maps, opset)
    if candidates:
        infer_shapes(model)
    for landmarks in candidates:
        try:
            match = match_of(landmarks)
            expect_same_results(match, opset)
            recovered.append(replace(match))
        except Doubt as doubt:
            doubts[landmarks.samplers[0]] = f"it looks like deformable attention, but {doubt}"
    if recovered:
        model.opset_imports[DOMAIN] = DOMAIN_VERSION
        RemoveUnusedNodesPass()(model)
        for node in [as_conv_v3(attention, opset) or attention for attention in recovered]:
            report.add("converted", node, "from GridSample nodes")
        RemoveUnusedNodesPass()(model)

    report_doubts(doubts, report)
    seen = {sampler for landmarks in candidates for sampler in landmarks.samplers}
    if others := [node for node in filter(_samples, model.graph.all_nodes()) if node not in seen]:
        count = f"with {len(others) - 1} more, " * (len(others) > 1)
        report.add("left", others[0], f"{count}as no weighted sum follows in attention's way")
    return bool(recovered)


def _samples(node: ir.Node) -> bool:
    return is_standard(node, "GridSample")
