#include "cpu/deform_conv.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/deform_conv.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "cpu/conv/direct-inl.h"
#include "cpu/conv/gemm-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ortdeform::cpu::HWY_NAMESPACE {

// Images are framed a few at a time, so that their copy is still in cache when it is sampled and
// scratch memory does not grow with the batch.
constexpr int64_t kFramedFloatsPerThread = 1 << 19;

template <class Method>
void ConvolveBy(Context& context, const ConvProblem& problem, const PackedWeights& weights,
                const ConvTensors& tensors) {
  const FeatureMap& map = problem.map;
  const int64_t images_per_pass = std::clamp<int64_t>(
      context.ExpectedThreads() * kFramedFloatsPerThread / FramedInput::FloatsPerImage(map), 1,
      map.batch);
  FramedInput framed(context, map, images_per_pass);
  for (int64_t first = 0; first < map.batch; first += images_per_pass) {
    const int64_t images = std::min(images_per_pass, map.batch - first);
    framed.Fill(context, weights.slabs, tensors.x, first, images);
    Method::Run(context, ConvPass{problem, weights, tensors, framed, first, images});
  }
}

PackedWeights Pack(Context& context, Allocator& memory, const ConvLayer& layer,
                   const float* weights) {
  return DirectConv::Suits(layer) ? DirectConv::Pack(memory, layer, weights)
                                  : GemmConv::Pack(context, memory, layer, weights);
}

void Convolve(Context& context, const ConvProblem& problem, const PackedWeights& weights,
              const ConvTensors& tensors) {
  (DirectConv::Suits(problem.layer) ? ConvolveBy<DirectConv>
                                    : ConvolveBy<GemmConv>)(context, problem, weights, tensors);
}

}  // namespace ortdeform::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ortdeform::cpu {

ConvKernel::ConvKernel(Isa isa, const DeformConv& node, const Inputs& constants)
    : isa_(isa), has_constant_weights_(constants[Node::kWeights].has_value()) {
  if (has_constant_weights_)
    node.Layer(constants[Node::kWeights]->shape);  // Refuses bad ones early.
}

void ConvKernel::Run(Context& context, const ConvProblem& problem, FloatInputs& inputs,
                     float* output) const {
  const ConvTensors tensors{inputs[Node::kX], inputs[Node::kOffset], inputs[Node::kBias],
                            inputs[Node::MaskInput(problem)], output};
  const auto convolve = ORTDEFORM_FOR_ISA(isa_, Convolve);
  const auto pack_into = [&](Allocator& memory) {
    return ORTDEFORM_FOR_ISA(isa_, Pack)(context, memory, problem.layer, inputs[Node::kWeights]);
  };
  if (!has_constant_weights_) return convolve(context, problem, pack_into(context), tensors);
  std::call_once(packed_once_, [&] { constant_weights_ = pack_into(heap_); });
  convolve(context, problem, constant_weights_, tensors);
}

}  // namespace ortdeform::cpu
#endif
