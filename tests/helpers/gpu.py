"""Running cases on a real GPU, where there is one."""

import pytest

import ortdeform
from ortdeform import _kernels

NO_KERNELS = _kernels.cuda_problem() if _kernels.cuda_architectures else "built without CUDA"
if not NO_KERNELS:  # Every test imports this, and few need PyTorch.
    import torch

    from cuda_tensors import cuda_kernel
NO_TENSORS = NO_KERNELS or ("" if torch.cuda.is_available() else "PyTorch sees no GPU")
NO_SESSIONS = ortdeform.info().cuda_problem

needs_gpu = pytest.mark.skipif(bool(NO_TENSORS), reason=f"No GPU: {NO_TENSORS}")
needs_cuda_provider = pytest.mark.skipif(bool(NO_SESSIONS), reason=f"No CUDA: {NO_SESSIONS}")


def on_gpu(case):
    return [None if a is None else torch.from_numpy(a).cuda() for a in case.inputs.values()]


def run_on_tensors(case, tf32=False, tiling=None):
    inputs = on_gpu(case)
    constants = [
        t if name in case.constants else None for name, t in zip(case.inputs, inputs, strict=True)
    ]
    kernel = cuda_kernel(case.op_type, case.attributes, constants, tf32)
    return kernel(inputs, tiling=tiling).cpu().numpy()


def cuda_session(model, **options):
    return ortdeform.session(model, providers=[("CUDAExecutionProvider", options)])


def run_in_cuda_session(case, tf32=False):
    return cuda_session(case.model(), use_tf32=int(tf32)).run(None, case.feed())[0]


GPU_BACK_ENDS = {
    **({} if NO_TENSORS else {"real_gpu_tensors": run_on_tensors}),
    **({} if NO_SESSIONS else {"real_gpu_session": run_in_cuda_session}),
}
