#include "cpu/isa.h"

#include <hwy/detect_targets.h>

#include <cstdlib>

#if HWY_OS_LINUX && (HWY_TARGETS & HWY_NEON_BF16)
#include <sys/auxv.h>
#endif

#include "core/check.h"

namespace ortdeform::cpu {

const char* Name(Isa isa) {
  constexpr const char* kBaseline = HWY_ARCH_X86 ? "sse2" : HWY_ARCH_ARM_A64 ? "neon" : "baseline";
  constexpr std::array kNames{"avx512vnni", "avx512", "avx2", "sse4", "neondot", kBaseline};
  return kNames[static_cast<size_t>(isa)];
}

std::vector<Isa> AvailableIsas() {
  std::vector<Isa> isas;
#if HWY_ARCH_X86 && !HWY_COMPILER_MSVC
  const bool sse4 = __builtin_cpu_supports("sse4.2");
  const bool avx2 = sse4 && __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
                    __builtin_cpu_supports("bmi2");
  const bool avx512 = avx2 && __builtin_cpu_supports("avx512vl") &&
                      __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512bw");
  // Highway's target is Ice Lake's set. The rest of it came with these.
  const bool vnni = avx512 && __builtin_cpu_supports("avx512vnni") &&
                    __builtin_cpu_supports("avx512vbmi2") && __builtin_cpu_supports("gfni") &&
                    __builtin_cpu_supports("avx512bitalg") && __builtin_cpu_supports("vpclmulqdq");
  if (vnni) isas.push_back(Isa::kAvx512Vnni);
  if (avx512) isas.push_back(Isa::kAvx512);
  if (avx2) isas.push_back(Isa::kAvx2);
  if (sse4) isas.push_back(Isa::kSse4);
#elif HWY_OS_LINUX && (HWY_TARGETS & HWY_NEON_BF16)
  const auto has = [](unsigned long kind, unsigned long all) {
    return (getauxval(kind) & all) == all;
  };
  if (has(AT_HWCAP, HWCAP_AES | HWCAP_ASIMDDP | HWCAP_ASIMDHP) &&
      has(AT_HWCAP2, HWCAP2_BF16 | HWCAP2_I8MM)) {
    isas.push_back(Isa::kNeonDot);
  }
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
