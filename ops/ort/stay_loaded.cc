#include "ort/stay_loaded.h"

#include <stdexcept>

#ifdef _WIN32
#include <windows.h>
#else
#include <dlfcn.h>
#endif

namespace ortdeform::ort {

void StayLoaded() {
  static const char kInThisLibrary = 0;
#ifdef _WIN32
  constexpr DWORD kFlags = GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS | GET_MODULE_HANDLE_EX_FLAG_PIN;
  HMODULE library;
  const bool stays = GetModuleHandleExA(kFlags, &kInThisLibrary, &library);
#else
  Dl_info library;
  const bool stays = dladdr(&kInThisLibrary, &library) &&
                     dlopen(library.dli_fname, RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE);
#endif
  if (!stays) throw std::runtime_error("the library cannot keep itself loaded");
}

}  // namespace ortdeform::ort
