// The one function of Windows 10 that pydantic needs, and Wine 8 lacks.
#include <windows.h>

extern "C" BOOLEAN NTAPI SystemFunction036(PVOID buffer, ULONG size);  // RtlGenRandom.

extern "C" __declspec(dllexport) BOOL WINAPI ProcessPrng(PBYTE buffer, SIZE_T size) {
  return SystemFunction036(buffer, static_cast<ULONG>(size));
}
