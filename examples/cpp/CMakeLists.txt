cmake_minimum_required(VERSION 3.25)
project(run_model LANGUAGES CXX)

find_path(ONNXRUNTIME_INCLUDE_DIR onnxruntime_cxx_api.h REQUIRED
  PATH_SUFFIXES onnxruntime onnxruntime/core/session)
find_library(ONNXRUNTIME_LIBRARY onnxruntime REQUIRED)

# The plugin is loaded at run time, so only ONNX Runtime is linked.
add_executable(run_model main.cc)
target_compile_features(run_model PRIVATE cxx_std_17)
target_include_directories(run_model SYSTEM PRIVATE "${ONNXRUNTIME_INCLUDE_DIR}")
target_link_libraries(run_model PRIVATE "${ONNXRUNTIME_LIBRARY}")
# conda-forge's build needs the C++ runtime that lies beside it.
cmake_path(GET ONNXRUNTIME_LIBRARY PARENT_PATH library_folder)
target_link_directories(run_model PRIVATE "${library_folder}")
