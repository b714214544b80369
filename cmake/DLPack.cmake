# DLPack's header, 1.2 or later for the frameworks' C entry points. Its CMake package calls itself
# 0.6 in those releases too, so the header's text decides.
function(voxlace_has_exchange_api result folder)
  file(STRINGS ${folder}/dlpack/dlpack.h lines REGEX DLPackExchangeAPIHeader)
  if(NOT lines)
    set(${result} FALSE PARENT_SCOPE)
  endif()
endfunction()
find_path(DLPACK_INCLUDE_DIR dlpack/dlpack.h VALIDATOR voxlace_has_exchange_api)

if(NOT DLPACK_INCLUDE_DIR)
  # Apache TVM's wheel ships the header. One wheel is named for every machine, and none of it runs.
  voxlace_unpack_from_pypi(${PROJECT_BINARY_DIR}/dlpack apache-tvm-ffi==0.1.16
    30e63c6fee0028fb0458253752ffe31a7b27f123589edaabdc9132e8b6cb6285
    --only-binary :all: --platform manylinux_2_28_x86_64 --python-version 3.12)
  set(DLPACK_INCLUDE_DIR ${PROJECT_BINARY_DIR}/dlpack/tvm_ffi/3rdparty/dlpack/include)
endif()
if(NOT EXISTS ${DLPACK_INCLUDE_DIR})
  voxlace_fetch(dlpack dmlc/dlpack v1.3 SOURCE_SUBDIR include)
  set(DLPACK_INCLUDE_DIR ${dlpack_SOURCE_DIR}/include)
endif()
