// A layer's weights: as they come, and in the order in which one instruction set's kernel reads
// them.
#pragma once

#include <atomic>
#include <mutex>
#include <vector>

#include "core/deform_conv.h"
#include "cpu/context.h"
#include "cpu/sampler/slabs.h"

namespace ortdeform::cpu {

struct Filters {
  const ConvLayer& layer;
  const float* values;  // [output][input][tap], or for a linear layer perhaps [input][output].
  bool has_outputs_last, is_deformable;

  int64_t depth() const { return layer.group_inputs() * layer.taps(); }
};

template <class Word>
struct PackedWords {
  std::vector<Slab> slabs;
  int64_t depth;  // The words for each output channel.
  Buffer<Word> values;
};

using PackedWeights = PackedWords<float>;

struct Int16Weights : PackedWords<int32_t> {
  std::vector<float> steps;  // For each output channel, what 1 stands for.
  std::vector<float>
      gains;  // For each value of each group's depth: the weights were divided by it.
};

struct Int8Weights : PackedWords<int32_t> {
  std::vector<float> steps;
  std::vector<int32_t> sums;  // Of each output channel's weights.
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

}  // namespace ortdeform::cpu
