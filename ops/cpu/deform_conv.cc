#include "cpu/deform_conv.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/deform_conv.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "cpu/conv/direct-inl.h"
#include "cpu/conv/float32-inl.h"
#include "cpu/conv/int8-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ortdeform::cpu::HWY_NAMESPACE {

// Images are framed a few at a time, so that their copy is still in cache when it is sampled and
// scratch memory does not grow with the batch.
constexpr int64_t kFramedFloatsPerThread = 1 << 19;

PackedWeights Pack(Context& context, Allocator& memory, const ConvLayer& layer,
                   const float* weights) {
  return DirectConv::Suits(layer) ? DirectConv::Pack(memory, layer, weights)
                                  : Float32Arithmetic::Pack(context, memory, layer, weights);
}

// For the images from `first` to before `end`.
void Convolve(Context& context, const ConvProblem& problem, const PackedWeights& weights,
              const ConvTensors& tensors, int64_t first, int64_t end) {
  const int64_t images_per_pass = std::clamp<int64_t>(
      context.expected_threads * kFramedFloatsPerThread / FramedMap::ValuesPerImage(problem.map), 1,
      end - first);
  FramedMap framed(context, problem.map, images_per_pass, sizeof(float));
  for (; first < end; first += images_per_pass) {
    const int64_t images = std::min(images_per_pass, end - first);
    framed.Fill<float>(context, weights.slabs, tensors.x, first, images,
                       Float32Arithmetic::CopyRow);
    const ConvPass pass{problem, weights.slabs, tensors, framed, first, images};
    if (DirectConv::Suits(problem.layer)) {
      DirectConv::Run(context, pass, weights);
    } else {
      GemmConv<Float32Arithmetic>::Run(context, pass, Float32Arithmetic(weights));
    }
  }
}

QuantizedWeights PackInt8(Context& context, Allocator& memory, const ConvLayer& layer,
                          const float* weights) {
  return Int8Arithmetic::Pack(context, memory, layer, weights);
}

// False, with nothing written, if bytes cannot stand for this image's values.
bool ConvolveInInt8(Context& context, const ConvProblem& problem, const QuantizedWeights& weights,
                    const ConvTensors& tensors, int64_t image) {
  const int64_t size = problem.map.channels * problem.map.height * problem.map.width;
  Range mask = kNoMask;
  if (tensors.mask) {
    mask = RangeOf(context, tensors.mask + problem.MaskPlane(image, 0) * problem.out_pixels(),
                   problem.layer.all_taps() * problem.out_pixels(), problem.mask_in_offset);
  }
  const std::optional<SampleScale> scale =
      ChooseScale(RangeOf(context, tensors.x + image * size, size), mask);
  if (!scale) return false;

  const Int8Arithmetic arithmetic(weights, *scale);
  FramedMap framed(context, problem.map, 1, sizeof(int16_t));
  framed.Fill<int16_t>(
      context, weights.slabs, tensors.x, image, 1,
      [&](const SlabRow& row, int16_t* to) HWY_ATTR { arithmetic.CopyRow(row, to); });
  GemmConv<Int8Arithmetic>::Run(context, {problem, weights.slabs, tensors, framed, image, 1},
                                arithmetic);
  return true;
}

}  // namespace ortdeform::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ortdeform::cpu {

ConvKernel::ConvKernel(Isa isa, const DeformConv& node, const Inputs& constants)
    : isa_(isa),
      has_constant_weights_(constants[Node::kWeights].has_value()),
      precision_(node.precision()) {
  if (has_constant_weights_)
    node.Layer(constants[Node::kWeights]->shape);  // Refuses bad ones early.
}

void ConvKernel::Run(Context& context, const ConvProblem& problem, FloatInputs& inputs,
                     float* output) const {
  const ConvTensors tensors{inputs[Node::kX], inputs[Node::kOffset], inputs[Node::kBias],
                            inputs[Node::MaskInput(problem)], output};
  const ConvLayer& layer = problem.layer;
  const auto packing_by = [&](auto pack) {
    return [&, pack](Allocator& memory) {
      return pack(context, memory, layer, inputs[Node::kWeights]);
    };
  };
  const auto in_float32 = [&](int64_t first, int64_t end) {
    const auto pack = packing_by(ORTDEFORM_FOR_ISA(isa_, Pack));
    const auto convolve = ORTDEFORM_FOR_ISA(isa_, Convolve);
    if (!has_constant_weights_)
      return convolve(context, problem, pack(context), tensors, first, end);
    convolve(context, problem, float_weights_.Get(pack), tensors, first, end);
  };
  if (precision_ == Precision::kFloat32 || !has_constant_weights_ ||
      Int8Obstacle(layer.group_inputs(), layer.offset_group_inputs(), layer.taps())) {
    return in_float32(0, problem.map.batch);
  }

  const auto& weights = int8_weights_.Get(packing_by(ORTDEFORM_FOR_ISA(isa_, PackInt8)));
  for (int64_t image = 0; image < problem.map.batch; ++image) {
    if (!ORTDEFORM_FOR_ISA(isa_, ConvolveInInt8)(context, problem, weights, tensors, image)) {
      in_float32(image, image + 1);
    }
  }
}

}  // namespace ortdeform::cpu
#endif
