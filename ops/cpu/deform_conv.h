// DeformConv on the CPU.
#pragma once

#include <atomic>
#include <mutex>
#include <vector>

#include "core/deform_conv.h"
#include "cpu/float16.h"
#include "cpu/sampler/slabs.h"

namespace ortdeform::cpu {

// A layer's weights, in the order in which one instruction set's kernel reads them.
struct PackedWeights {
  std::vector<Slab> slabs;
  Buffer<float> values;
};

// The same in 8 bits, four to a word.
struct QuantizedWeights {
  std::vector<Slab> slabs;
  Buffer<int32_t> values;
  std::vector<float> steps;   // For each output channel, what 1 stands for.
  std::vector<int32_t> sums;  // And the sum of its weights.
};

// Constant weights are packed once, by the first run that needs them: only a run has threads.
template <class Weights>
class PackedOnce {
 public:
  template <class Pack>
  const Weights& Get(const Pack& pack) {
    if (!is_packed_) {
      const std::lock_guard lock(mutex_);
      if (!is_packed_) weights_ = pack(heap_), is_packed_ = true;
    }
    return weights_;
  }

 private:
  // Not std::call_once, which can hang after an exception on some platforms.
  std::atomic<bool> is_packed_ = false;
  std::mutex mutex_;
  Heap heap_;
  Weights weights_;
};

struct ConvTensors {
  const float *x, *offset, *bias, *mask;
  float* output;
};

class ConvKernel {
 public:
  using Node = DeformConv;

  ConvKernel(Isa isa, const DeformConv& node, const Inputs& constants);

  void Run(Context& context, const ConvProblem& problem, FloatInputs& inputs, float* output) const;

 private:
  Isa isa_;
  bool has_constant_weights_;
  Precision precision_;
  mutable PackedOnce<PackedWeights> float_weights_;
  mutable PackedOnce<QuantizedWeights> int8_weights_;
};

}  // namespace ortdeform::cpu
