#include "cpu/isa.h"

#include <hwy/detect_compiler_arch.h>

#include <cstdlib>

#include "core/check.h"

namespace ortdeform::cpu {

const char* Name(Isa isa) {
  constexpr const char* kBaseline = HWY_ARCH_X86 ? "sse2" : HWY_ARCH_ARM_A64 ? "neon" : "baseline";
  constexpr std::array kNames{"avx512", "avx2", "sse4", kBaseline};
  return kNames[static_cast<size_t>(isa)];
}

std::vector<Isa> AvailableIsas() {
  std::vector<Isa> isas;
#if HWY_ARCH_X86
  const bool sse4 = __builtin_cpu_supports("sse4.2");
  const bool avx2 = sse4 && __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
                    __builtin_cpu_supports("bmi2");
  const bool avx512 = avx2 && __builtin_cpu_supports("avx512vl") &&
                      __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512bw");
  if (avx512) isas.push_back(Isa::kAvx512);
  if (avx2) isas.push_back(Isa::kAvx2);
  if (sse4) isas.push_back(Isa::kSse4);
#endif
  isas.push_back(Isa::kBaseline);
  return isas;
}

Isa ChosenIsa() {
  const char* variable = std::getenv("ORTDEFORM_ISA");
  const std::string wanted = variable ? variable : "";
  std::string available;
  for (Isa isa : AvailableIsas()) {
    if (wanted.empty() || wanted == Name(isa)) return isa;
    available += (available.empty() ? "" : ", ") + std::string(Name(isa));
  }
  Refuse("ORTDEFORM_ISA is '", wanted, "', expected one that this processor has: ", available);
}

}  // namespace ortdeform::cpu
