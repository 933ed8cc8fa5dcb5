#include "cpu/deform_conv.h"

#include "cpu/conv/broadcast.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/deform_conv.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "cpu/conv/direct-inl.h"
#include "cpu/conv/float32-inl.h"
#include "cpu/conv/int8-inl.h"
#include "cpu/conv/winograd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ortdeform::cpu::HWY_NAMESPACE {

// Images are framed a few at a time, so that their copy is still in cache when it is sampled and
// scratch memory does not grow with the batch.
constexpr int64_t kFramedFloatsPerThread = 1 << 19;

// Calls run(ConvPass) for the images from `first` to before `end`, as floats and channels-last.
template <class Run>
void ForEachPass(Context& context, const LayerProblem& problem, const std::vector<Slab>& slabs,
                 const ConvTensors& tensors, int64_t first, int64_t end, const Run& run) {
  if (!problem.is_deformable && problem.channels_last.x) {
    return run(ConvPass(problem, slabs, tensors, nullptr, first, end - first));
  }
  const FeatureMap& map = problem.conv.map;
  const int64_t images_per_pass = std::clamp<int64_t>(
      context.expected_threads * kFramedFloatsPerThread / FramedMap::ValuesPerImage(map), 1,
      end - first);
  FramedMap framed(context, map, images_per_pass, sizeof(float));
  for (; first < end; first += images_per_pass) {
    const int64_t images = std::min(images_per_pass, end - first);
    framed.Fill<float>(context, slabs, {tensors.x, problem.channels_last.x}, first, images,
                       [](const SlabRow& row, float* to) HWY_ATTR { row.Copy(0, row.pixels, to); });
    run(ConvPass(problem, slabs, tensors, &framed, first, images));
  }
}

PackedWeights Pack(Context& context, Allocator& memory, const Filters& filters) {
  return filters.is_deformable && DirectConv::Suits(filters.layer)
             ? DirectConv::Pack(memory, filters.layer, filters.values)
             : Float32Arithmetic::Pack(context, memory, filters);
}

void Convolve(Context& context, const LayerProblem& problem, const PackedWeights& weights,
              const ConvTensors& tensors, int64_t first, int64_t end) {
  const bool is_direct = problem.is_deformable && DirectConv::Suits(problem.conv.layer);
  ForEachPass(context, problem, weights.slabs, tensors, first, end,
              [&](const ConvPass& pass) HWY_ATTR {
                is_direct ? DirectConv::Run(context, pass, weights)
                          : RunGemm(context, pass, Float32Arithmetic(weights));
              });
}

Int16Weights PackForInt16(Context& context, Allocator& memory, const Filters& filters) {
  const bool is_winograd = SuitsWinograd(filters.layer, filters.is_deformable);
  return (is_winograd ? PackWinograd : PackInt16)(context, memory, filters);
}

template <class Pairs>
void ConvolveByPairs(Context& context, const LayerProblem& problem, const Int16Weights& weights,
                     const ConvTensors& tensors) {
  const bool is_winograd = SuitsWinograd(problem.conv.layer, problem.is_deformable);
  ForEachPass(context, problem, weights.slabs, tensors, 0, problem.conv.map.batch,
              [&](const ConvPass& pass) HWY_ATTR {
                is_winograd ? WinogradConv<Pairs>::Run(context, pass, weights)
                            : RunGemm(context, pass, Int16Arithmetic<Pairs>(weights));
              });
}

void ConvolveInInt16(Context& context, const LayerProblem& problem, const Int16Weights& weights,
                     const ConvTensors& tensors, [[maybe_unused]] bool has_vnni) {
  // Without VNNI, AVX-512 is not given int16.
  if constexpr (HWY_TARGET > HWY_AVX3) {
    if (!has_vnni) return ConvolveByPairs<PairProduct>(context, problem, weights, tensors);
  }
  ConvolveByPairs<VnniPairProduct>(context, problem, weights, tensors);
}

Int8Weights PackInt8(Context& context, Allocator& memory, const Filters& filters) {
  return Int8Arithmetic::Pack(context, memory, filters);
}

// False, with nothing written, if bytes cannot stand for this image's values.
bool ConvolveInInt8(Context& context, const LayerProblem& problem, const Int8Weights& weights,
                    const ConvTensors& tensors, int64_t image) {
  const ConvProblem& conv = problem.conv;
  const int64_t size = conv.map.channels * conv.map.height * conv.map.width;
  Range mask = kNoMask;
  if (tensors.mask) {
    mask = RangeOf(context, tensors.mask + conv.MaskPlane(image, 0) * conv.out_pixels(),
                   conv.layer.all_taps() * conv.out_pixels(), conv.mask_in_offset);
  }
  const std::optional<SampleScale> scale =
      ChooseScale(RangeOf(context, tensors.x + image * size, size), mask);
  if (!scale) return false;

  const Int8Arithmetic arithmetic(weights, *scale);
  FramedMap framed(context, conv.map, 1, sizeof(int16_t));
  framed.Fill<int16_t>(
      context, weights.slabs, {tensors.x, problem.channels_last.x}, image, 1,
      [&](const SlabRow& row, int16_t* to) HWY_ATTR { arithmetic.CopyRow(row, to); });
  GemmConv<Int8Arithmetic, DeformedTaps<int16_t>>::Run(
      context, {problem, weights.slabs, tensors, &framed, image, 1}, arithmetic);
  return true;
}

void Activate(const FusedActivation& activation, float* values, int64_t count) {
  Finish(activation, nullptr, {values, 0}, {}, {values, 0}, 1, count);
}

}  // namespace ortdeform::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ortdeform::cpu {

void Convolution::Run(Context& context, const LayerProblem& problem, const ConvTensors& tensors,
                      const std::function<const float*()>& weights) const {
  const ConvProblem& conv = problem.conv;
  if (problem.broadcasts()) {
    const Buffer<float> sums = Allocate<float>(context, conv.out_elements());
    LayerProblem bare = problem;
    bare.activation = {}, bare.residual_shape = bare.total_shape = bare.sums_shape;
    Run(context, bare, {tensors.x, tensors.offset, tensors.bias, tensors.mask, nullptr, sums.get()},
        weights);
    AddBroadcast(context, problem, sums.get(), tensors.residual, tensors.output);
    return ORTDEFORM_FOR_ISA(isa_, Activate)(problem.activation, tensors.output,
                                             ElementCount(problem.total_shape));
  }

  const ConvLayer& layer = conv.layer;
  const auto packing_by = [&](auto pack) {
    return [&, pack](Allocator& memory) {
      return pack(context, memory,
                  Filters{layer, weights(), problem.has_outputs_last, problem.is_deformable});
    };
  };
  const auto in_float32 = [&](int64_t first, int64_t end) {
    const auto pack = packing_by(ORTDEFORM_FOR_ISA(isa_, Pack));
    const auto convolve = ORTDEFORM_FOR_ISA(isa_, Convolve);
    if (!has_constant_weights_) {
      return convolve(context, problem, pack(context), tensors, first, end);
    }
    convolve(context, problem, float_weights_.Get(pack), tensors, first, end);
  };

  const Precision precision = has_constant_weights_ ? problem.precision : Precision::kFloat32;
  if (precision == Precision::kInt16 && GainsFromInt16(isa_)) {
    const auto& packed = int16_weights_.Get(packing_by(ORTDEFORM_FOR_ISA(isa_, PackForInt16)));
    ORTDEFORM_FOR_ISA(isa_, ConvolveInInt16)(context, problem, packed, tensors, HasVnni(isa_));
  } else if (precision == Precision::kInt8 &&
             !Int8Obstacle(layer.group_inputs(), layer.offset_group_inputs(), layer.taps())) {
    const auto& packed = int8_weights_.Get(packing_by(ORTDEFORM_FOR_ISA(isa_, PackInt8)));
    for (int64_t image = 0; image < conv.map.batch; ++image) {
      if (!ORTDEFORM_FOR_ISA(isa_, ConvolveInInt8)(context, problem, packed, tensors, image)) {
        in_float32(image, image + 1);
      }
    }
  } else {
    in_float32(0, conv.map.batch);
  }
}

}  // namespace ortdeform::cpu
#endif
