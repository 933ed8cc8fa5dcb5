#include "cuda/deform_conv.h"

#include "cuda/conv/direct.h"
#include "cuda/conv/gemm.h"

namespace ortdeform::cuda {
namespace {

// Calls body(T(), method) with the element type, and the method that suits the layer.
template <class Body>
auto WithMethod(DataType type, const ConvLayer& layer, const Body& body) {
  return WithType(type, [&](auto zero) {
    using T = decltype(zero);
    return DirectConv<T>::Suits(layer) ? body(zero, DirectConv<T>()) : body(zero, GemmConv<T>());
  });
}

Buffer<std::byte> Pack(Context& context, const ConvLayer& layer, const Tensor& weights) {
  return WithMethod(weights.type, layer, [&](auto zero, auto method) {
    using T = decltype(zero);
    return method.Pack(context,
                       {layer, method.SegmentsOf(layer), static_cast<const T*>(weights.data)});
  });
}

}  // namespace

ConvKernel::ConvKernel(const DeformConv& node, const Inputs& constants,
                       std::unique_ptr<Context> setup)
    : setup_(std::move(setup)), trial_(node.trial()) {
  if (const std::optional<Tensor>& weights = constants[Node::kWeights]) {
    UseDevice(setup_->device);
    constant_weights_ = Pack(*setup_, node.Layer(weights->shape), *weights);
    Synchronize(*setup_);  // Runs may then read them from any stream.
  }
}

void ConvKernel::Run(Context& context, const ConvProblem& problem, const Inputs& inputs,
                     void* output) const {
  UseDevice(context.device);
  context.trial = trial_;
  Buffer<std::byte> packed_now;
  if (!constant_weights_) packed_now = Pack(context, problem.layer, *inputs[Node::kWeights]);
  const std::byte* weights = (constant_weights_ ? constant_weights_ : packed_now).get();

  WithMethod(inputs[Node::kX]->type, problem.layer, [&](auto zero, auto method) {
    using T = decltype(zero);
    const Segments segments = method.SegmentsOf(problem.layer);
    const Frame frame{problem.map.height, problem.map.width};
    const Buffer<Chunk> copy = ToChannelsLast<T>(
        context, {DataOf<T>(inputs[Node::kX]), problem.map.batch, 1, segments, frame, true});
    const FramedMap framed(copy.get(), frame, segments);
    const Output<T> result{static_cast<T*>(output), problem.layer.out_channels,
                           problem.out_pixels(), DataOf<T>(inputs[Node::kBias]),
                           problem.activation};
    method.Run(context,
               {problem, segments, framed, reinterpret_cast<const Chunk*>(weights),
                DataOf<T>(inputs[Node::kOffset]), DataOf<T>(inputs[Node::MaskInput(problem)]),
                result, Divisor(problem.layer.x.kernel)});
  });
}

}  // namespace ortdeform::cuda
