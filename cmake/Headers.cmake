# Sets ONNXRUNTIME_INCLUDE_DIR and HIGHWAY_INCLUDE_DIR. Only headers are needed from either.
#
# Each is looked for on the machine (CMAKE_PREFIX_PATH is honoured), then installed into the build
# folder with a conda client, or with no such client downloaded from its makers' releases.
include(FetchContent)

set(ORTDEFORM_ONNXRUNTIME_URL
  "https://github.com/microsoft/onnxruntime/releases/download/v1.20.1/onnxruntime-linux-x64-1.20.1.tgz"
  CACHE STRING "An archive with ONNX Runtime's headers under include/")
set(ORTDEFORM_HIGHWAY_URL
  "https://github.com/google/highway/archive/refs/tags/1.4.0.tar.gz"
  CACHE STRING "An archive of Highway's source")
find_program(ORTDEFORM_CONDA NAMES micromamba mamba conda)

# Headers that are too old are passed over.
function(ortdeform_is_recent_onnxruntime result folder)
  file(STRINGS "${folder}/onnxruntime_c_api.h" line REGEX "^#define ORT_API_VERSION ")
  string(REGEX MATCH "[0-9]+" version "${line}")
  if(NOT version GREATER_EQUAL 20)
    set(${result} FALSE PARENT_SCOPE)
  endif()
endfunction()

function(ortdeform_is_recent_highway result folder)
  file(STRINGS "${folder}/hwy/base.h" lines REGEX "^#define HWY_(MAJOR|MINOR) ")
  string(REGEX MATCHALL "[0-9]+" parts "${lines}")
  list(JOIN parts "." version)
  if(NOT version VERSION_GREATER_EQUAL 1.4)
    set(${result} FALSE PARENT_SCOPE)
  endif()
endfunction()

function(ortdeform_find_headers name header conda_package)
  string(TOUPPER ${name} upper)
  set(search ${header} VALIDATOR ortdeform_is_recent_${name}
      PATH_SUFFIXES onnxruntime onnxruntime/core/session)
  find_path(${upper}_INCLUDE_DIR ${search})
  if(${upper}_INCLUDE_DIR)
    return()
  endif()

  if(ORTDEFORM_CONDA)
    set(root "${PROJECT_BINARY_DIR}/headers/${name}")
    message(STATUS "Installing ${conda_package} with ${ORTDEFORM_CONDA}")
    execute_process(
      COMMAND "${ORTDEFORM_CONDA}" create --yes --quiet --no-deps --override-channels
              --channel conda-forge --prefix "${root}" "${conda_package}"
      COMMAND_ERROR_IS_FATAL ANY)
  else()
    message(STATUS "Downloading ${ORTDEFORM_${upper}_URL}")
    # The subfolder does not exist, so the archive's own CMake project is not built.
    FetchContent_Declare(${name} URL "${ORTDEFORM_${upper}_URL}" SOURCE_SUBDIR headers-only)
    FetchContent_MakeAvailable(${name})
    set(root "${${name}_SOURCE_DIR}")
  endif()
  find_path(${upper}_INCLUDE_DIR ${search} PATHS "${root}" "${root}/include"
            NO_DEFAULT_PATH NO_CMAKE_FIND_ROOT_PATH REQUIRED)
endfunction()

ortdeform_find_headers(onnxruntime onnxruntime_cxx_api.h "onnxruntime-cpp=1.20.1=*cpu")
ortdeform_find_headers(highway hwy/highway.h "libhwy=1.4.0")
