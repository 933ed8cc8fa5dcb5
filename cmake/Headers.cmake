# Sets ONNXRUNTIME_INCLUDE_DIR and HIGHWAY_INCLUDE_DIR. Only headers are needed from either.
# Where their licences came with them, it also sets ONNXRUNTIME_LICENSE and HIGHWAY_LICENSE.
#
# Each is looked for in CMAKE_PREFIX_PATH, in third_party and on the machine. Failing that, it is
# installed into the build folder with a conda client, or downloaded from its makers' releases.
include(FetchContent)

cmake_path(SET third_party NORMALIZE "${CMAKE_CURRENT_LIST_DIR}/../third_party")
set(ORTDEFORM_THIRD_PARTY "${third_party}" CACHE PATH "Where a source archive has its headers")
option(ORTDEFORM_FILL_THIRD_PARTY "Copy the headers and their licences there")
set(ORTDEFORM_ONNXRUNTIME_URL "" CACHE STRING "Another archive with ONNX Runtime's include/")
set(ORTDEFORM_HIGHWAY_URL "" CACHE STRING "Another archive of Highway's source")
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

# This and the next set `root` and `license`.
function(ortdeform_install_with_conda name package)
  set(root "${PROJECT_BINARY_DIR}/headers/${name}")
  message(STATUS "Installing ${package} with ${ORTDEFORM_CONDA}")
  execute_process(
    COMMAND "${ORTDEFORM_CONDA}" create --yes --quiet --no-deps --override-channels
            --channel conda-forge --prefix "${root}" "${package}"
    COMMAND_ERROR_IS_FATAL ANY)
  # A package's licence stays in the client's cache.
  file(GLOB record "${root}/conda-meta/*.json")
  file(READ "${record}" record)
  string(JSON unpacked GET "${record}" extracted_package_dir)
  cmake_path(SET license "${unpacked}/info/licenses/LICENSE")
  return(PROPAGATE root license)
endfunction()

function(ortdeform_download name url)
  message(STATUS "Downloading ${url}")
  # The subfolder does not exist, so the archive's own CMake project is not built.
  FetchContent_Declare(${name} URL "${url}" ${ARGN} SOURCE_SUBDIR headers-only)
  FetchContent_MakeAvailable(${name})
  set(root "${${name}_SOURCE_DIR}")
  set(license "${root}/LICENSE")
  return(PROPAGATE root license)
endfunction()

function(ortdeform_find_headers name)
  cmake_parse_arguments(PARSE_ARGV 1 "" "" "HEADER;CONDA;URL;SHA256" "")
  string(TOUPPER ${name} upper)
  set(search ${upper}_INCLUDE_DIR ${_HEADER} VALIDATOR ortdeform_is_recent_${name}
      PATH_SUFFIXES onnxruntime onnxruntime/core/session NO_CMAKE_FIND_ROOT_PATH)
  set(kept "${ORTDEFORM_THIRD_PARTY}/${name}")
  if(ORTDEFORM_FILL_THIRD_PARTY)  # The machine's are of any version, and have no licence at hand.
    list(APPEND search NO_DEFAULT_PATH)
  endif()
  find_path(${search} HINTS "${kept}")
  if(${upper}_INCLUDE_DIR PATH_EQUAL kept)
    set(${upper}_LICENSE "${kept}/LICENSE" CACHE INTERNAL "")
    return()
  endif()

  if(NOT ${upper}_INCLUDE_DIR)
    if(ORTDEFORM_${upper}_URL)
      ortdeform_download(${name} "${ORTDEFORM_${upper}_URL}")
    elseif(ORTDEFORM_CONDA)
      ortdeform_install_with_conda(${name} "${_CONDA}")
    else()
      ortdeform_download(${name} "${_URL}" URL_HASH SHA256=${_SHA256})
    endif()
    find_path(${search} PATHS "${root}" "${root}/include" "${root}/Library/include"
              NO_DEFAULT_PATH REQUIRED)
    set(${upper}_LICENSE "${license}" CACHE INTERNAL "")
  endif()
  if(ORTDEFORM_FILL_THIRD_PARTY)
    file(COPY "${${upper}_INCLUDE_DIR}/" "${${upper}_LICENSE}" DESTINATION "${kept}"
         FILES_MATCHING PATTERN *.h PATTERN LICENSE REGEX "/(examples|tests)$" EXCLUDE)
  endif()
endfunction()

ortdeform_find_headers(onnxruntime
  HEADER onnxruntime_cxx_api.h
  CONDA "onnxruntime-cpp=1.20.1=*cpu"
  URL https://github.com/microsoft/onnxruntime/releases/download/v1.20.1/onnxruntime-linux-x64-1.20.1.tgz
  SHA256 67db4dc1561f1e3fd42e619575c82c601ef89849afc7ea85a003abbac1a1a105)
ortdeform_find_headers(highway
  HEADER hwy/highway.h
  CONDA libhwy=1.4.0
  URL https://github.com/google/highway/archive/refs/tags/1.4.0.tar.gz
  SHA256 e72241ac9524bb653ae52ced768b508045d4438726a303f10181a38f764a453c)
