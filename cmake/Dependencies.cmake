# Each dependency comes from the system if it is there, and else from a pinned release.
include(FetchContent)
include(${CMAKE_CURRENT_LIST_DIR}/PyPI.cmake)

find_package(Threads REQUIRED)

function(voxlace_fetch name repository tag)
  FetchContent_Declare(${name} GIT_REPOSITORY https://github.com/${repository}.git GIT_TAG ${tag}
                               GIT_SHALLOW ON SYSTEM ${ARGN})
  FetchContent_MakeAvailable(${name})
  set(${name}_SOURCE_DIR ${${name}_SOURCE_DIR} PARENT_SCOPE)
endfunction()

# Links the library to each target so that, once installed, it needs only those of the system that
# have code. What was fetched becomes part of it.
function(voxlace_use)
  foreach(name IN LISTS ARGN)
    get_target_property(type ${name} TYPE)
    get_target_property(is_imported ${name} IMPORTED)
    if(is_imported AND NOT type STREQUAL INTERFACE_LIBRARY)
      target_link_libraries(voxlace PRIVATE ${name})
      continue()
    endif()
    target_link_libraries(voxlace PRIVATE $<BUILD_INTERFACE:${name}>)
    if(type STREQUAL STATIC_LIBRARY AND NOT VOXLACE_SHARED)
      target_sources(voxlace PRIVATE $<TARGET_OBJECTS:${name}>)
    endif()
  endforeach()
endfunction()

find_package(nlohmann_json 3.11 QUIET)
if(NOT nlohmann_json_FOUND)
  voxlace_fetch(json nlohmann/json v3.11.3)
endif()

find_package(FastFloat QUIET)
if(NOT FastFloat_FOUND)
  set(FASTFLOAT_INSTALL OFF CACHE BOOL "")
  voxlace_fetch(fast_float fastfloat/fast_float v6.1.6)
endif()

find_package(CLI11 2.1 QUIET)
if(NOT CLI11_FOUND)
  voxlace_fetch(cli11 CLIUtils/CLI11 v2.4.2)
endif()

find_package(hwy 1.0.3 QUIET)
if(NOT hwy_FOUND)
  set(HWY_ENABLE_EXAMPLES OFF CACHE BOOL "")
  set(HWY_ENABLE_INSTALL OFF CACHE BOOL "")
  set(HWY_ENABLE_TESTS OFF CACHE BOOL "")
  set(HWY_FORCE_STATIC_LIBS ON CACHE BOOL "")
  voxlace_fetch(highway google/highway 1.2.0)
  add_library(hwy::hwy ALIAS hwy)
  add_library(hwy::hwy_contrib ALIAS hwy_contrib)
endif()

find_package(ZLIB QUIET)
if(NOT ZLIB_FOUND)
  set(ZLIB_BUILD_EXAMPLES OFF CACHE BOOL "")
  set(SKIP_INSTALL_ALL ON CACHE BOOL "")
  voxlace_fetch(zlib madler/zlib v1.3.1 OVERRIDE_FIND_PACKAGE)  # libzip looks for it too.
  add_library(ZLIB::ZLIB ALIAS zlibstatic)
endif()

# Debian's CMake package of libzip stops with an error unless libzip's tools are installed too.
find_path(LIBZIP_INCLUDE_DIR zipconf.h)
find_library(LIBZIP_LIBRARY zip)
if(LIBZIP_INCLUDE_DIR AND LIBZIP_LIBRARY)
  add_library(libzip::zip INTERFACE IMPORTED)
  target_include_directories(libzip::zip INTERFACE ${LIBZIP_INCLUDE_DIR})
else()
  block()
    set(CMAKE_POLICY_DEFAULT_CMP0077 NEW)
    set(CMAKE_COMPILE_WARNING_AS_ERROR OFF)
    foreach(option ENABLE_COMMONCRYPTO ENABLE_GNUTLS ENABLE_MBEDTLS ENABLE_OPENSSL
                   ENABLE_WINDOWS_CRYPTO ENABLE_BZIP2 ENABLE_LZMA ENABLE_ZSTD BUILD_TOOLS BUILD_DOC
                   BUILD_REGRESS BUILD_OSSFUZZ BUILD_EXAMPLES BUILD_SHARED_LIBS LIBZIP_DO_INSTALL)
      set(${option} OFF)
    endforeach()
    voxlace_fetch(libzip nih-at/libzip v1.11.4)
    install(FILES ${libzip_SOURCE_DIR}/LICENSE DESTINATION ${CMAKE_INSTALL_DOCDIR}
            RENAME LICENSE.libzip)
  endblock()
  set(LIBZIP_LIBRARY "")
endif()

# liblzf is two small files. They are compiled in where they can be had, as on Debian, so that the
# result needs no liblzf.so.
find_path(LZF_SOURCE_DIR lzf_d.c PATHS /usr/src/liblzf)
find_path(LZF_INCLUDE_DIR lzf.h PATH_SUFFIXES liblzf)
find_library(LZF_LIBRARY lzf)
if(NOT LZF_INCLUDE_DIR OR NOT (LZF_SOURCE_DIR OR LZF_LIBRARY))
  FetchContent_Declare(lzf URL http://dist.schmorp.de/liblzf/liblzf-3.6.tar.gz
    URL_HASH SHA256=9c5de01f7b9ccae40c3f619d26a7abec9986c06c36d260c179cedd04b89fb46a)
  FetchContent_MakeAvailable(lzf)
  set(LZF_SOURCE_DIR ${lzf_SOURCE_DIR})
  set(LZF_INCLUDE_DIR ${lzf_SOURCE_DIR})
endif()

include(${CMAKE_CURRENT_LIST_DIR}/LASzip.cmake)

find_path(STB_INCLUDE_DIR stb_image_write.h PATH_SUFFIXES stb)
if(NOT STB_INCLUDE_DIR)
  # stb tags no releases, and a shallow clone cannot reach a commit.
  FetchContent_Declare(stb GIT_REPOSITORY https://github.com/nothings/stb.git
                           GIT_TAG 5736b15f7ea0ffb08dd38af21067c314d6a3aae9)
  FetchContent_MakeAvailable(stb)
  set(STB_INCLUDE_DIR ${stb_SOURCE_DIR})
endif()
add_library(stb::stb INTERFACE IMPORTED)
target_include_directories(stb::stb INTERFACE ${STB_INCLUDE_DIR})
