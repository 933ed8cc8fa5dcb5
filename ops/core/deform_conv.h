// DeformConv: its schema, its sizes, and where each tap samples.
#pragma once

#include "core/attributes.h"
#include "core/check.h"
#include "core/sampling.h"

namespace ortdeform {

// The kernel's window along one axis.
struct ConvAxis {
  int32_t kernel, stride, dilation, pad_before, pad_after;

  // Before its offset, a tap lies at Origin(output position) + Reach(tap).
  ORTDEFORM_HOST_DEVICE float Origin(int64_t position) const {
    return static_cast<float>(position * stride - pad_before);
  }
  ORTDEFORM_HOST_DEVICE float Reach(int32_t tap) const {
    return static_cast<float>(int64_t{tap} * dilation);
  }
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

// What `optimize` has folded into the node.
struct ConvFusion {
  bool mask_in_offset;  // After its offsets, each image of `offset` holds the mask's logits.
  bool relu;

  // NaN stays NaN.
  ORTDEFORM_HOST_DEVICE float Activate(float sum) const {
    return (relu & (sum < 0.0f)) ? 0.0f : sum;
  }
};

struct ConvProblem {
  ConvLayer layer;
  FeatureMap map;
  int64_t out_height, out_width;
  ConvFusion fusion;

  ORTDEFORM_HOST_DEVICE int64_t out_pixels() const { return out_height * out_width; }
  ORTDEFORM_HOST_DEVICE int64_t out_elements() const {
    return map.batch * layer.out_channels * out_pixels();
  }

  // `tap` counts those of all offset groups. Its x offsets follow its y offsets, one plane later.
  ORTDEFORM_HOST_DEVICE int64_t OffsetPlane(int64_t image, int64_t tap) const {
    return image * (fusion.mask_in_offset ? 3 : 2) * layer.all_taps() + 2 * tap;
  }
  // In the tensor `offset` if the mask is there.
  ORTDEFORM_HOST_DEVICE int64_t MaskPlane(int64_t image, int64_t tap) const {
    return (fusion.mask_in_offset ? 3 * image + 2 : image) * layer.all_taps() + tap;
  }

  Shape output_shape() const { return {map.batch, layer.out_channels, out_height, out_width}; }
};

// Kernels read the map from a copy inside a frame of zeros, and so test no border per channel.
// One column of zeros serves both ends of a row. Two rows lie above, so that pixel 0 and its
// three neighbours are all zeros: outside samples go there, and touch no real pixel.
struct Frame {
  int32_t height, width;

  ORTDEFORM_HOST_DEVICE int32_t pitch() const { return width + 1; }
  ORTDEFORM_HOST_DEVICE int32_t Index(int32_t row, int32_t column) const {
    return (row + 2) * pitch() + column + 1;
  }
  ORTDEFORM_HOST_DEVICE int32_t pixels() const { return Index(height, width) + 1; }

  // The map's pixel that lies at `index`, or -1 for the frame itself.
  ORTDEFORM_HOST_DEVICE int32_t MapPixel(int32_t index) const {
    const int32_t past_origin = index - Index(0, 0);
    const int32_t row = past_origin / pitch(), column = past_origin % pitch();
    return past_origin >= 0 && row < height && column < width ? row * width + column : -1;
  }
};

// A sample is the weighted sum of a frame's `pixel`, the next one, and the two below them.
struct FramedSample {
  int32_t pixel;
  float top_left, top_right, bottom_left, bottom_right;
};

ORTDEFORM_HOST_DEVICE inline FramedSample Locate(Frame frame, float y, float x, float mask) {
  constexpr Border kBorder = Border::kZero;
  const bool inside = IsInside<kBorder>(y, frame.height) & IsInside<kBorder>(x, frame.width);
  const Neighbours rows = NeighboursOf<kBorder>(inside ? y : 0.0f, frame.height);
  const Neighbours columns = NeighboursOf<kBorder>(inside ? x : 0.0f, frame.width);
  const float scale = inside ? mask : 0.0f;
  const float top = scale * (1.0f - rows.fraction), bottom = scale * rows.fraction;
  const float left = 1.0f - columns.fraction, right = columns.fraction;
  return {inside ? frame.Index(rows.low, columns.low) : 0, top * left, top * right, bottom * left,
          bottom * right};
}

class DeformConv {
 public:
  static constexpr const char* kName = "DeformConv";
  enum Input { kX, kWeights, kOffset, kBias, kMask };
  static constexpr std::array kInputs{"X", "W", "offset", "B", "mask"};
  static constexpr size_t kRequiredInputs = 3;

  explicit DeformConv(const Attributes& attributes);

  // The input that holds the mask, or its logits.
  static Input MaskInput(const ConvProblem& problem) {
    return problem.fusion.mask_in_offset ? kOffset : kMask;
  }

  // A back end that has no int8 kernel for the layer computes in floating point.
  bool may_use_int8() const { return may_use_int8_; }

  ConvLayer Layer(const Shape& weights) const;
  ConvProblem Validate(const Inputs& inputs) const;

 private:
  std::optional<Shape> kernel_shape_;
  Shape strides_, dilations_, pads_;
  int64_t groups_, offset_groups_;
  ConvFusion fusion_;
  bool may_use_int8_;
};

}  // namespace ortdeform
