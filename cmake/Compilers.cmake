# Each compiler's options for ortdeform_kernels, and for all that links to it.

# Without contraction, coordinates round as PyTorch's do, and alike on every instruction set.
# Without traps, the compiler may vectorise the border tests, which use `&` for that.
set(arithmetic -ffp-contract=off -fno-trapping-math)

if(MSVC)
  set(options /bigobj /permissive- /utf-8)
  if(CMAKE_CXX_COMPILER_ID STREQUAL "Clang")
    list(TRANSFORM arithmetic PREPEND /clang:)
    list(APPEND options ${arithmetic})
  endif()  # From Visual Studio 2022 on, MSVC itself contracts only when asked to.
  # Without the last, locking crashes where the host has loaded an older msvcp140.dll.
  target_compile_definitions(ortdeform_kernels PUBLIC
    NOMINMAX _CRT_SECURE_NO_WARNINGS _DISABLE_CONSTEXPR_MUTEX_CONSTRUCTOR)
else()
  set(options -Wall -Wextra ${arithmetic})
endif()
target_compile_options(ortdeform_kernels PUBLIC
  "$<$<COMPILE_LANGUAGE:CXX>:${options}>"
  "$<$<COMPILE_LANG_AND_ID:CXX,Clang,AppleClang>:-Wno-bitwise-instead-of-logical>")

# With this pass, GCC keeps two copies of a microkernel's integer sums, and runs out of registers.
set_source_files_properties(ops/cpu/deform_conv.cc PROPERTIES
  COMPILE_OPTIONS "$<$<CXX_COMPILER_ID:GNU>:-fno-tree-pre>")
