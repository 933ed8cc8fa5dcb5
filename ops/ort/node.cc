#include "ort/node.h"

#include "core/check.h"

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

std::string TypeName(ONNXTensorElementDataType type) {
  constexpr std::array kNames{"undefined", "float32", "uint8",  "int8", "uint16",  "int16",
                              "int32",     "int64",   "string", "bool", "float16", "float64"};
  const size_t number = type;
  return number < kNames.size() ? kNames[number] : "of ONNX type " + std::to_string(number);
}

std::optional<Tensor> ToTensor(Ort::ConstValue value, const char* name) {
  if (!value) return std::nullopt;
  const Ort::TensorTypeAndShapeInfo info = value.GetTensorTypeAndShapeInfo();
  const ONNXTensorElementDataType type = info.GetElementType();
  const bool is_float32 = type == ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT;
  if (!is_float32 && type != ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT16) {
    Refuse(name, " is ", TypeName(type), ", expected float32 or float16");
  }
  return Tensor{value.GetTensorRawData(), info.GetShape(),
                is_float32 ? DataType::kFloat32 : DataType::kFloat16};
}

}  // namespace

Attributes AttributesOf(const OrtKernelInfo* info) {
  return Attributes([info](const char* name) { return FindAttribute(info, name); });
}

Inputs ConstantInputsOf(const OrtKernelInfo* info, const char* const* names,
                        OrtMemoryInfoDeviceType device) {
  const Ort::ConstKernelInfo node(info);
  Inputs inputs;
  for (size_t i = 0; i < node.GetInputCount(); ++i) {
    int is_constant = 0;
    const Ort::ConstValue value = node.GetTensorConstantInput(i, &is_constant);
    if (is_constant && value.GetTensorMemoryInfo().GetDeviceType() == device) {
      inputs[i] = ToTensor(value, names[i]);
    }
  }
  return inputs;
}

Inputs InputsOf(Ort::KernelContext context, const char* const* names) {
  Inputs inputs;
  for (size_t i = 0; i < context.GetInputCount(); ++i) {
    inputs[i] = ToTensor(context.GetInput(i), names[i]);
  }
  return inputs;
}

}  // namespace ortdeform::ort
