# A toolchain for Windows or macOS: Zig's Clang, with its own libc++ and system headers.
# The environment has the program in ZIG, and a target such as x86_64-windows-gnu in ZIG_TARGET.
string(REGEX MATCH "^[^-]+" CMAKE_SYSTEM_PROCESSOR "$ENV{ZIG_TARGET}")
if("$ENV{ZIG_TARGET}" MATCHES windows)
  set(CMAKE_SYSTEM_NAME Windows)
else()
  set(CMAKE_SYSTEM_NAME Darwin)
  set(CMAKE_INSTALL_NAME_TOOL true)
endif()
set(CMAKE_CXX_COMPILER "$ENV{ZIG}" c++ -target "$ENV{ZIG_TARGET}")
set(CMAKE_CXX_ARCHIVE_CREATE "$ENV{ZIG} ar rcs <TARGET> <OBJECTS>")
set(CMAKE_CXX_ARCHIVE_FINISH "")
set(ORTDEFORM_CUDA OFF CACHE STRING "")
