cmake_minimum_required(VERSION 3.25)
project(voxlace VERSION 0.1.0 LANGUAGES C CXX)

include(CheckLanguage)
check_language(CUDA)
if(CMAKE_CUDA_COMPILER)
  set(have_nvcc ON)
else()
  set(have_nvcc OFF)
endif()

option(VOXLACE_CUDA "Build the CUDA back end" ${have_nvcc})
option(VOXLACE_SHARED "Build a shared library, in place of a static one" OFF)
option(VOXLACE_PYTHON "Build the Python module" OFF)
option(VOXLACE_TESTS "Build the C++ tests" OFF)
option(VOXLACE_SANITIZE "Build with AddressSanitizer and UBSan" OFF)
option(VOXLACE_FUZZ "Build the libFuzzer targets, with those sanitizers; needs Clang" OFF)
option(VOXLACE_WERROR "Treat warnings as errors" OFF)

if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_COMPILE_WARNING_AS_ERROR ${VOXLACE_WERROR})

find_program(CCACHE ccache)
if(CCACHE AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  set(CMAKE_CXX_COMPILER_LAUNCHER ${CCACHE})
  set(CMAKE_CUDA_COMPILER_LAUNCHER ${CCACHE})
endif()

if(VOXLACE_CUDA)
  if(NOT CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
    # Jetson Orin cannot run code for sm_80, and needs its PTX. The other PTX is for after Hopper.
    set(CMAKE_CUDA_ARCHITECTURES 80 90a-real 90-virtual)
  endif()
  if(CMAKE_VERSION VERSION_LESS 3.25.2)  # It does not know that nvcc has C++20.
    add_compile_options($<$<COMPILE_LANGUAGE:CUDA>:-std=c++20>)
  else()
    set(CMAKE_CUDA_STANDARD 20)
  endif()
  set(CMAKE_CUDA_RUNTIME_LIBRARY Static)
  set(CMAKE_CUDA_VISIBILITY_PRESET hidden)
  enable_language(CUDA)
endif()

# What is installed finds a shared libvoxlace beside itself, and other libraries where they are now.
include(GNUInstallDirs)
set(CMAKE_INSTALL_RPATH_USE_LINK_PATH ON)

include(cmake/Dependencies.cmake)
include(cmake/EmbedModels.cmake)
add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-Wshadow>")

if(VOXLACE_SANITIZE OR VOXLACE_FUZZ)
  include(cmake/Sanitizers.cmake)
endif()

add_subdirectory(src)
add_subdirectory(cli)
include(cmake/Install.cmake)

if(VOXLACE_PYTHON)
  add_subdirectory(python)
endif()

if(VOXLACE_FUZZ)
  add_subdirectory(fuzz)
endif()

if(VOXLACE_TESTS)
  enable_testing()
  add_subdirectory(tests/cpp)
endif()
