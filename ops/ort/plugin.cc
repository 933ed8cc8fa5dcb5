// The library's one entry point.
#include <deque>

#include "cpu/operator.h"
#include "ort/custom_op.h"

namespace ortdeform::ort {
namespace {

constexpr const char* kDomain = "ortdeform";
constexpr const char* kRegisteredKey = "ortdeform.registered";

// ONNX Runtime keeps pointers to both members, so one instance lasts as long as the library.
struct Domain {
  std::deque<OrtCustomOp> ops;
  Ort::CustomOpDomain domain{kDomain};

  Domain() {
    cpu::ForEachOperator([this](auto tag) {
      using Operator = typename decltype(tag)::Type;
      ops.push_back(MakeCustomOp<Operator, ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT>());
      ops.push_back(MakeCustomOp<Operator, ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT16>());
    });
    for (const OrtCustomOp& op : ops) domain.Add(&op);
  }
};

void Register(Ort::UnownedSessionOptions options) {
  static const Domain registered;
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
  static const OrtApi* const api = [&] {
    const OrtApi* found = base->GetApi(kApiVersion);
    Ort::InitApi(found);
    return found;
  }();
  if (!api) {
    return base->GetApi(1)->CreateStatus(ORT_FAIL, "ortdeform needs ONNX Runtime 1.17 or later");
  }
  return Guarded(kDomain, [&] { Register(Ort::UnownedSessionOptions(options)); });
}
