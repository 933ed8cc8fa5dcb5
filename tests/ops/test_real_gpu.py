"""What only a real GPU can show."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnxruntime
import pytest
import torch

import ortdeform
from cases import RANDOM_CASES, assert_close, simple_case, simple_conv
from cuda_tensors import captured, cuda_kernel
from eager import EAGER
from gpu import cuda_session, needs_cuda_provider, needs_gpu, on_gpu


@needs_gpu
@pytest.mark.parametrize("op_type", RANDOM_CASES)
def test_matches_eager_on_the_gpu(op_type):
    for seed in range(20):
        case = RANDOM_CASES[op_type](seed)
        inputs = on_gpu(case)
        expected = EAGER[op_type](*inputs, **case.attributes)
        actual = cuda_kernel(op_type, case.attributes)(inputs)
        assert_close(actual.cpu().numpy(), expected.cpu().numpy())


@needs_gpu
@pytest.mark.parametrize("op_type", RANDOM_CASES)
def test_a_cuda_graph_replays_with_new_input(op_type):
    case = simple_case(op_type)
    inputs, kernel = on_gpu(case), cuda_kernel(op_type, case.attributes)
    graph, output = captured(lambda: kernel(inputs))
    inputs[0].neg_()
    graph.replay()
    assert_close(output.cpu().numpy(), case.with_inputs(X=-case.inputs["X"]).eager())


@needs_gpu
def test_a_batch_past_2_to_the_31():
    if torch.cuda.mem_get_info()[0] < 2**35:
        pytest.skip("Needs 32 GB of free GPU memory")
    case = simple_conv(batch=1, group_inputs=64, group_outputs=64, size=[64, 64]).astype(np.float16)
    inputs = on_gpu(case)
    for index in (0, 2, 4):
        inputs[index] = inputs[index].expand(2**13 + 1, -1, -1, -1).contiguous()
    output = cuda_kernel("DeformConv", case.attributes)(inputs)
    assert output.numel() > 2**31
    assert_close(output[-1:].float().cpu().numpy(), case.astype(np.float32).eager(), 5e-3)


@needs_cuda_provider
@pytest.mark.parametrize("op_type", RANDOM_CASES)
def test_many_threads_share_a_cuda_session(op_type):
    case = simple_case(op_type)
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    session = ortdeform.session(case.model(), options, [("CUDAExecutionProvider", {"use_tf32": 0})])
    cases = [case.with_inputs(X=case.inputs["X"] + shift / 64) for shift in range(64)]
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda each: session.run(None, each.feed())[0], cases))
    for each, result in zip(cases, results, strict=True):
        assert_close(result, each.eager())


@needs_cuda_provider
def test_a_session_with_cuda_graphs():
    case = simple_conv(constants=("W", "B"))
    session = cuda_session(case.model(), enable_cuda_graph=1, use_tf32=0)
    to_gpu = onnxruntime.OrtValue.ortvalue_from_numpy
    values = {name: to_gpu(array, "cuda") for name, array in case.feed().items()}
    output, binding = to_gpu(np.zeros_like(case.eager()), "cuda"), session.io_binding()
    for name, value in values.items():
        binding.bind_ortvalue_input(name, value)
    binding.bind_ortvalue_output("Y", output)
    for shift in range(4):
        moved = case.with_inputs(X=case.inputs["X"] + shift)
        values["X"].update_inplace(moved.inputs["X"])
        session.run_with_iobinding(binding)
        assert_close(output.numpy(), moved.eager())
