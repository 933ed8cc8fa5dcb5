#include "ort/node.h"

namespace ortdeform::ort {
namespace {

bool Succeeded(OrtStatus* status) { return Ort::Status(status).IsOK(); }

// The API fails alike for a missing attribute and for one of another type. Trying each type tells
// them apart, so that a mistyped attribute is refused rather than replaced by its default.
std::optional<Attributes::Value> FindAttribute(const OrtKernelInfo* info, const char* name) {
  const OrtApi& api = Ort::GetApi();
  if (int64_t value; Succeeded(api.KernelInfoGetAttribute_int64(info, name, &value))) return value;
  if (float value; Succeeded(api.KernelInfoGetAttribute_float(info, name, &value))) return value;
  size_t size = 0;
  const bool listed = Succeeded(api.KernelInfoGetAttributeArray_int64(info, name, nullptr, &size));
  if (listed && size > 0) return Ort::ConstKernelInfo(info).GetAttributes<int64_t>(name);
  if (listed || Succeeded(api.KernelInfoGetAttributeArray_float(info, name, nullptr, &size)) ||
      Succeeded(api.KernelInfoGetAttribute_string(info, name, nullptr, &size))) {
    return Attributes::OtherType{};
  }
  return std::nullopt;
}

std::optional<Tensor> ToTensor(Ort::ConstValue value) {
  if (!value) return std::nullopt;
  const Ort::TensorTypeAndShapeInfo info = value.GetTensorTypeAndShapeInfo();
  return Tensor{value.GetTensorRawData(), info.GetShape(), DataType(info.GetElementType())};
}

}  // namespace

Attributes AttributesOf(const OrtKernelInfo* info) {
  return Attributes([info](const char* name) { return FindAttribute(info, name); });
}

Inputs ConstantInputsOf(const OrtKernelInfo* info, OrtMemoryInfoDeviceType device) {
  const Ort::ConstKernelInfo node(info);
  Inputs inputs;
  for (size_t i = 0; i < node.GetInputCount(); ++i) {
    int is_constant = 0;
    const Ort::ConstValue value = node.GetTensorConstantInput(i, &is_constant);
    if (is_constant && value.GetTensorMemoryInfo().GetDeviceType() == device) {
      inputs[i] = ToTensor(value);
    }
  }
  return inputs;
}

Inputs InputsOf(Ort::KernelContext context) {
  Inputs inputs;
  for (size_t i = 0; i < context.GetInputCount(); ++i) inputs[i] = ToTensor(context.GetInput(i));
  return inputs;
}

}  // namespace ortdeform::ort
