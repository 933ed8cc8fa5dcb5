// Reading a node's attributes and inputs from ONNX Runtime.
#pragma once

#include "core/attributes.h"
#include "core/tensor.h"
#include "ort/api.h"

namespace ortdeform::ort {

// Valid for as long as `info` is.
Attributes AttributesOf(const OrtKernelInfo* info);

// `names` has one entry for each input that the node may have. A constant that is not on
// `device` is left out, and so is read in each run.
Inputs ConstantInputsOf(const OrtKernelInfo* info, const char* const* names,
                        OrtMemoryInfoDeviceType device);
Inputs InputsOf(Ort::KernelContext context, const char* const* names);

}  // namespace ortdeform::ort
