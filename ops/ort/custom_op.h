// Presents one operator, for one provider and element type, as an ONNX Runtime custom operator.
#pragma once

#include "ort/node.h"

namespace ortdeform::ort {

template <class Operator, ONNXTensorElementDataType kType>
OrtCustomOp MakeCustomOp() {
  using Node = typename Operator::Node;
  using Op = const OrtCustomOp*;

  OrtCustomOp op{};
  op.version = kApiVersion;
  op.GetName = [](Op) { return Node::kName; };
  op.GetExecutionProviderType = [](Op) { return Operator::kProvider; };

  // X alone selects the kernel. We check the other types ourselves, to say which input is wrong.
  op.GetInputTypeCount = [](Op) { return Operator::kInputCount; };
  op.GetInputType = [](Op, size_t index) {
    return index == 0 ? kType : ONNX_TENSOR_ELEMENT_DATA_TYPE_UNDEFINED;
  };
  op.GetInputCharacteristic = [](Op, size_t index) {
    return Node::kInputs[index].presence == Presence::kRequired ? INPUT_OUTPUT_REQUIRED
                                                                : INPUT_OUTPUT_OPTIONAL;
  };
  op.GetInputMemoryType = [](Op, size_t) { return OrtMemTypeDefault; };
  op.GetOutputTypeCount = [](Op) { return size_t{1}; };
  op.GetOutputType = [](Op, size_t) { return kType; };
  op.GetOutputCharacteristic = [](Op, size_t) { return INPUT_OUTPUT_REQUIRED; };

  op.CreateKernelV2 = [](Op, const OrtApi*, const OrtKernelInfo* info, void** kernel) {
    return Guarded(Node::kName, [&] { *kernel = new Operator(info); });
  };
  op.KernelComputeV2 = [](void* kernel, OrtKernelContext* raw_context) {
    return Guarded(Node::kName, [&] {
      const Ort::KernelContext context(raw_context);
      const Operator& self = *static_cast<const Operator*>(kernel);
      auto lent = self.ContextOf(raw_context);
      self.Run(lent, InputsOf(context), [&](const Shape& shape) {
        return context.GetOutput(0, shape).GetTensorMutableRawData();
      });
    });
  };
  op.KernelDestroy = [](void* kernel) { delete static_cast<Operator*>(kernel); };
  return op;
}

}  // namespace ortdeform::ort
