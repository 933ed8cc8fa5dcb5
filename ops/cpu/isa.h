// The instruction sets that the kernels are compiled for, and the choice among them at run time.
#pragma once

#include <vector>

namespace ortdeform::cpu {

// kBaseline is what the compiler may always use: SSE2 on x86-64, NEON on AArch64. kCascadeLake and
// kAvxVnni run the kernels of the set after them, but with VNNI for int16.
enum class Isa { kAvx512Vnni, kCascadeLake, kAvx512, kAvxVnni, kAvx2, kSse4, kNeonDot, kBaseline };

const char* Name(Isa isa);

bool HasVnni(Isa isa);
// Elsewhere a pair's product and its sum take as long as two multiply-adds of floats.
bool GainsFromInt16(Isa isa);

// Those that this processor can run, the fastest first.
const std::vector<Isa>& AvailableIsas();

// The fastest, unless the environment variable ORTDEFORM_ISA names another.
Isa ChosenIsa();

// `faster` is in the order of Isa.
template <class Function, class... Faster>
Function* SelectFor(Isa isa, Function* baseline, Faster... faster) {
  Function* const versions[] = {faster..., baseline};
  Function* const version = versions[static_cast<int>(isa)];
  // A version is left out when the compiler's flags already promise a faster one.
  return version ? version : baseline;
}

}  // namespace ortdeform::cpu

// The version of a Highway function for `isa`. Highway's own dispatch would need its compiled
// library, and makes one choice for the whole process.
#define ORTDEFORM_FOR_ISA(isa, function)                                                     \
  SelectFor(isa, &HWY_STATIC_DISPATCH(function), HWY_CHOOSE_AVX3_DL(function),               \
            HWY_CHOOSE_AVX3(function), HWY_CHOOSE_AVX3(function), HWY_CHOOSE_AVX2(function), \
            HWY_CHOOSE_AVX2(function), HWY_CHOOSE_SSE4(function), HWY_CHOOSE_NEON_BF16(function))
