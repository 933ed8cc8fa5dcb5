// DeformConv: its schema, its sizes, and where each tap samples.
#pragma once

#include "core/activation.h"
#include "core/attributes.h"
#include "core/check.h"

namespace ortdeform {

// The kernel's window along one axis.
struct ConvAxis {
  int32_t kernel, stride, dilation, pad_before, pad_after;

  // Before its offset, a tap lies at Origin(output position) + Reach(tap).
  ORTDEFORM_HOST_DEVICE float Origin(int64_t position) const {
    return static_cast<float>(position * stride - pad_before);
  }
  ORTDEFORM_HOST_DEVICE float Reach(int32_t tap) const {
    return static_cast<float>(tap) * static_cast<float>(dilation);
  }
};

// Of the output, for an input of `size` along the axis of that name.
int64_t ExpectOutputSize(const char* name, const ConvAxis& axis, int64_t size);

// The attributes that say how a kernel moves over its input.
class WindowSteps {
 public:
  explicit WindowSteps(const Attributes& attributes);

  ConvAxis Axis(size_t axis, const Shape& kernel) const;

 private:
  Shape strides_, dilations_, pads_;
};

// What the attributes and the weights' shape settle, and so all that packing may depend on.
struct ConvLayer {
  ConvAxis y, x;
  int64_t in_channels, out_channels, groups, offset_groups;

  ORTDEFORM_HOST_DEVICE int32_t taps() const { return y.kernel * x.kernel; }
  ORTDEFORM_HOST_DEVICE int64_t all_taps() const { return offset_groups * taps(); }
  ORTDEFORM_HOST_DEVICE int64_t group_inputs() const { return in_channels / groups; }
  ORTDEFORM_HOST_DEVICE int64_t group_outputs() const { return out_channels / groups; }
  ORTDEFORM_HOST_DEVICE int64_t offset_group_inputs() const { return in_channels / offset_groups; }
};

struct ConvProblem {
  ConvLayer layer;
  FeatureMap map;
  int64_t out_height, out_width;
  bool mask_in_offset;  // After its offsets, each image of `offset` holds the mask's logits.
  Activation activation;

  ORTDEFORM_HOST_DEVICE int64_t out_pixels() const { return out_height * out_width; }
  ORTDEFORM_HOST_DEVICE int64_t out_elements() const {
    return map.batch * layer.out_channels * out_pixels();
  }

  // `tap` counts those of all offset groups. Its x offsets follow its y offsets, one plane later.
  ORTDEFORM_HOST_DEVICE int64_t OffsetPlane(int64_t image, int64_t tap) const {
    return image * (mask_in_offset ? 3 : 2) * layer.all_taps() + 2 * tap;
  }
  // In the tensor `offset` if the mask is there.
  ORTDEFORM_HOST_DEVICE int64_t MaskPlane(int64_t image, int64_t tap) const {
    return (mask_in_offset ? 3 * image + 2 : image) * layer.all_taps() + tap;
  }

  Shape output_shape() const { return {map.batch, layer.out_channels, out_height, out_width}; }
};

// The attributes that a plain convolution has too.
class ConvWindow {
 public:
  ConvWindow(const Attributes& attributes, int64_t offset_groups);

  ConvLayer Layer(const Shape& weights) const;
  ConvProblem Problem(const Shape& x, const Shape& weights,
                      const std::optional<Tensor>& bias) const;

 private:
  std::optional<Shape> kernel_shape_;
  WindowSteps steps_;
  int64_t groups_, offset_groups_;
};

class DeformConv {
 public:
  static constexpr const char* kName = "DeformConv";
  enum Input { kX, kWeights, kOffset, kBias, kMask };
  static constexpr InputSchema kInputs[] = {
      {"X"}, {"W"}, {"offset"}, {"B", Presence::kOptional}, {"mask", Presence::kOptional}};

  explicit DeformConv(const Attributes& attributes);

  // The input that holds the mask, or its logits.
  static Input MaskInput(const ConvProblem& problem) {
    return problem.mask_in_offset ? kOffset : kMask;
  }

  Precision precision() const { return precision_; }
  // From 1 on, CUDA goes through its tiles by this number, so that small nodes can check them all.
  int32_t trial() const { return trial_; }

  ConvLayer Layer(const Shape& weights) const { return window_.Layer(weights); }
  ConvProblem Validate(const Inputs& inputs) const;

 private:
  ConvWindow window_;
  bool mask_in_offset_;
  Activation activation_;
  Precision precision_;
  int32_t trial_;
};

}  // namespace ortdeform
