// Presents one operator, for one provider and element type, as an ONNX Runtime custom operator.
#pragma once

#include "ort/node.h"

namespace ortdeform::ort {

template <class Provider, class Operator, ONNXTensorElementDataType kType>
OrtCustomOp MakeCustomOp() {
  using Node = typename Operator::Node;
  using Op = const OrtCustomOp*;

  OrtCustomOp op{};
  op.version = kApiVersion;
  op.GetName = [](Op) { return Node::kName; };
  op.GetExecutionProviderType = [](Op) { return Provider::kName; };

  // X alone selects the kernel. We check the other types ourselves, to say which input is wrong.
  op.GetInputTypeCount = [](Op) { return Node::kInputs.size(); };
  op.GetInputType = [](Op, size_t index) {
    return index == 0 ? kType : ONNX_TENSOR_ELEMENT_DATA_TYPE_UNDEFINED;
  };
  op.GetInputCharacteristic = [](Op, size_t index) {
    return index < Node::kRequiredInputs ? INPUT_OUTPUT_REQUIRED : INPUT_OUTPUT_OPTIONAL;
  };
  op.GetInputMemoryType = [](Op, size_t) { return OrtMemTypeDefault; };
  op.GetOutputTypeCount = [](Op) { return size_t{1}; };
  op.GetOutputType = [](Op, size_t) { return kType; };
  op.GetOutputCharacteristic = [](Op, size_t) { return INPUT_OUTPUT_REQUIRED; };

  op.CreateKernelV2 = [](Op, const OrtApi*, const OrtKernelInfo* info, void** kernel) {
    return Guarded(Node::kName, [&] {
      *kernel = Provider::template Create<Operator>(info, Node::kInputs.data());
    });
  };
  op.KernelComputeV2 = [](void* kernel, OrtKernelContext* raw_context) {
    return Guarded(Node::kName, [&] {
      const Ort::KernelContext context(raw_context);
      Provider provider(raw_context);
      static_cast<const Operator*>(kernel)->Run(
          provider, InputsOf(context, Node::kInputs.data()), [&](const Shape& shape) {
            return context.GetOutput(0, shape).GetTensorMutableRawData();
          });
    });
  };
  op.KernelDestroy = [](void* kernel) { delete static_cast<Operator*>(kernel); };
  return op;
}

}  // namespace ortdeform::ort
