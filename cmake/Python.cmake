# What a wheel holds: the plugin, the module ortdeform._kernels, and the licences of what is in them.
find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
find_package(pybind11 CONFIG REQUIRED)
pybind11_add_module(_kernels NO_EXTRAS ops/bindings/cpu.cc ops/bindings/module.cc
  $<$<BOOL:${ORTDEFORM_HAS_CUDA}>:ops/bindings/cuda.cc>)
target_link_libraries(_kernels PRIVATE ortdeform_kernels)
install(TARGETS ortdeform _kernels LIBRARY DESTINATION ortdeform RUNTIME DESTINATION ortdeform
  ARCHIVE DESTINATION "${SKBUILD_NULL_DIR}")

file(GLOB PYBIND11_LICENSE "${pybind11_DIR}/../../../../pybind11-*.dist-info/licenses/LICENSE")
ortdeform_install_licenses("${SKBUILD_METADATA_DIR}/licenses" highway onnxruntime pybind11)
