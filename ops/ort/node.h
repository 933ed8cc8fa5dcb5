// Reading a node's attributes and inputs from ONNX Runtime.
#pragma once

#include "core/attributes.h"
#include "core/tensor.h"
#include "ort/api.h"

namespace ortdeform::ort {

// Valid for as long as `info` is.
Attributes AttributesOf(const OrtKernelInfo* info);

// A constant that is not on `device` is left out, and so is read in each run.
Inputs ConstantInputsOf(const OrtKernelInfo* info, OrtMemoryInfoDeviceType device);
Inputs InputsOf(Ort::KernelContext context);

}  // namespace ortdeform::ort
