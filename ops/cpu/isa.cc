#include "cpu/isa.h"

#include <hwy/detect_targets.h>
#include <hwy/x86_cpuid.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <string>

#if HWY_OS_LINUX && (HWY_TARGETS & HWY_NEON_BF16)
#include <sys/auxv.h>
#endif

#include "core/check.h"

namespace ortdeform::cpu {

#if HWY_ARCH_X86
// The bits of CPUID's leaf 1 in ECX, and of its leaf 7 in EBX and in ECX.
enum {
  kSse3,
  kSsse3 = 9,
  kFma = 12,
  kSse41 = 19,
  kSse42,
  kPopcnt = 23,
  kOsXsave = 27,
  kAvx,
  kF16c
};
enum { kBmi = 3, kAvx2 = 5, kBmi2 = 8, k512F = 16, k512Dq, k512Cd = 28, k512Bw = 30, k512Vl };
enum { kVbmi = 1, kVbmi2 = 6, kGfni = 8, kVaes, kVpclmul, kVnni, kBitalg, kVpopcnt = 14 };
enum { kAvxVnni = 4 };  // In EAX, of subleaf 1.

// MSVC gets no AVX-512 from Highway, and has no assembly for VNNI.
static constexpr bool IsCompiled(int64_t target) {
  return (HWY_TARGETS & target) || HWY_STATIC_TARGET < target;  // The better have lower bits.
}
static constexpr bool kHasAssembly = !HWY_COMPILER_MSVC;

static bool AreSaved(uint32_t registers) {
  uint32_t saved;
#if HWY_COMPILER_MSVC
  saved = static_cast<uint32_t>(_xgetbv(0));
#else
  asm volatile("xgetbv" : "=a"(saved) : "c"(0) : "edx");
#endif
  return (saved & registers) == registers;
}
#endif

const char* Name(Isa isa) {
  constexpr const char* kBaseline = HWY_ARCH_X86 ? "sse2" : HWY_ARCH_ARM_A64 ? "neon" : "baseline";
  constexpr std::array kNames{"avx512vnni", "cascadelake", "avx512",  "avxvnni",
                              "avx2",       "sse4",        "neondot", kBaseline};
  return kNames[static_cast<size_t>(isa)];
}

bool HasVnni(Isa isa) {
  return isa == Isa::kAvx512Vnni || isa == Isa::kCascadeLake || isa == Isa::kAvxVnni;
}

bool GainsFromInt16(Isa isa) { return HWY_ARCH_X86 && isa != Isa::kAvx512; }

static std::vector<Isa> DetectIsas() {
  std::vector<Isa> isas;
#if HWY_ARCH_X86
  enum { kEax, kEbx, kEcx };
  const auto has = [](uint32_t leaf, int reg, std::initializer_list<int> bits,
                      uint32_t subleaf = 0) {
    uint32_t abcd[4] = {};
    if (leaf <= hwy::x86::MaxLevel()) hwy::x86::Cpuid(leaf, subleaf, abcd);
    return std::all_of(bits.begin(), bits.end(), [&](int bit) { return abcd[reg] >> bit & 1; });
  };
  // All that Highway compiles each target for, and whether the system saves those registers.
  const bool sse4 = has(1, kEcx, {kSse3, kSsse3, kSse41, kSse42, kPopcnt});
  const bool avx2 = IsCompiled(HWY_AVX2) && sse4 && has(1, kEcx, {kFma, kOsXsave, kAvx, kF16c}) &&
                    has(7, kEbx, {kBmi, kAvx2, kBmi2}) && AreSaved(0b110);
  const bool avx512 = IsCompiled(HWY_AVX3) && avx2 &&
                      has(7, kEbx, {k512F, k512Dq, k512Cd, k512Bw, k512Vl}) && AreSaved(0b11100000);
  const bool vnni = IsCompiled(HWY_AVX3_DL) && avx512 &&
                    has(7, kEcx, {kVbmi, kVbmi2, kGfni, kVaes, kVpclmul, kVnni, kBitalg, kVpopcnt});
  if (vnni) isas.push_back(Isa::kAvx512Vnni);
  if (kHasAssembly && avx512 && has(7, kEcx, {kVnni})) isas.push_back(Isa::kCascadeLake);
  if (avx512) isas.push_back(Isa::kAvx512);
  if (kHasAssembly && avx2 && has(7, kEax, {kAvxVnni}, 1)) isas.push_back(Isa::kAvxVnni);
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

const std::vector<Isa>& AvailableIsas() {
  static const std::vector<Isa> isas = DetectIsas();  // A virtual machine is slow to answer.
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
