// libFuzzer's entry point.
#include "properties.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  ortdeform::testing::CheckProperties(data, size);
  return 0;
}
