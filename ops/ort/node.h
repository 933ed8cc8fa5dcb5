// Reading a node's attributes and inputs from ONNX Runtime.
#pragma once

#include "core/attributes.h"
#include "core/tensor.h"
#include "ort/api.h"

namespace ortdeform::ort {

// Valid for as long as `info` is.
Attributes AttributesOf(const OrtKernelInfo* info);

// `names` has one entry for each input that the node may have.
Inputs ConstantInputsOf(const OrtKernelInfo* info, const char* const* names);
Inputs InputsOf(Ort::KernelContext context, const char* const* names);

}  // namespace ortdeform::ort
