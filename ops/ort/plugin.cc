// The library's entry points.
#include <cstdio>
#include <vector>

#include "cpu/operators.h"
#include "cuda/operators.h"
#include "ort/cpu_provider.h"
#include "ort/cuda_provider.h"
#include "ort/custom_op.h"
#include "ort/stay_loaded.h"

namespace ortdeform::ort {
namespace {

constexpr const char* kDomain = "ortdeform";
constexpr const char* kRegisteredKey = "ortdeform.registered";

// Release 1.N has API version N. Asking for a version that is not there would print a complaint.
uint32_t ApiVersionOf(const OrtApiBase& base) {
  unsigned major = 0, minor = 0;
  std::sscanf(base.GetVersionString(), "%u.%u", &major, &minor);
  return major > 1 ? UINT32_MAX : minor;
}

// ONNX Runtime keeps pointers to both members, so one instance lasts as long as the library.
struct Domain {
  std::vector<OrtCustomOp> ops;
  Ort::CustomOpDomain domain{kDomain};

  explicit Domain(const OrtApiBase& base) {
    StayLoaded();
    runtime_api_version = ApiVersionOf(base);
    cpu::ForEachOperator([this](auto tag) { Add<OnCpu>(tag); });
#ifdef ORTDEFORM_CUDA_ARCHITECTURES
    if (runtime_api_version >= kCudaApiVersion) {
      cuda::ForEachOperator([this](auto tag) { Add<OnCuda>(tag); });
    }
#endif
    for (const OrtCustomOp& op : ops) domain.Add(&op);
  }

  template <template <class> class On, class Operator>
  void Add(TypeTag<Operator>) {
    ops.push_back(MakeCustomOp<On<Operator>, ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT>());
    ops.push_back(MakeCustomOp<On<Operator>, ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT16>());
  }
};

void Register(Ort::UnownedSessionOptions options, const OrtApiBase& base) {
  static const Domain registered(base);
  // A second copy of the domain would fail the session, and users do reuse their options.
  if (options.HasConfigEntry(kRegisteredKey)) return;
  options.Add(registered.domain).AddConfigEntry(kRegisteredKey, "1");
}

}  // namespace
}  // namespace ortdeform::ort

#ifdef _WIN32
#define ORTDEFORM_EXPORT __declspec(dllexport)
#else
#define ORTDEFORM_EXPORT __attribute__((visibility("default")))
#endif

extern "C" ORTDEFORM_EXPORT OrtStatus* ORT_API_CALL RegisterCustomOps(OrtSessionOptions* options,
                                                                      const OrtApiBase* base) {
  using namespace ortdeform::ort;
  if (ApiVersionOf(*base) < kApiVersion) {
    return base->GetApi(1)->CreateStatus(ORT_FAIL, "ortdeform needs ONNX Runtime 1.17 or later");
  }
  [[maybe_unused]] static const bool initialised = (Ort::InitApi(base->GetApi(kApiVersion)), true);
  return Guarded(kDomain, [&] { Register(Ort::UnownedSessionOptions(options), *base); });
}

// The intra-op threads of the sessions that this thread opens from now on, or 0 if not known.
extern "C" ORTDEFORM_EXPORT void OrtDeformExpectThreads(int threads) {
  ortdeform::ort::hinted_pool_size = threads;
}
